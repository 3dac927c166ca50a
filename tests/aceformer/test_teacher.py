import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import get_device
from neuronet.engine.graph import Graph
from neuronet.engine.plan import Plan
from trajectory.ops.actions import CLOSE, GAP, HIGH, LOW, ROLLOUT_COLUMN_COUNT
from trajectory.ops.teacher import compute_teacher_action
from trajectory.orders.rule import OrderRule

BARS, SAMPLES, COST, RULE = 15, 2000, 5, OrderRule(1.0, 80.0, 50.0)


@pytest.fixture(scope="module")
def run_teacher():
    graph = Graph(get_device(), SAMPLES, learns=False)
    rows, cost = graph.create_input((BARS + 3) * ROLLOUT_COLUMN_COUNT), graph.create_input(1)
    action, plan = compute_teacher_action(rows, BARS, cost, RULE).retain_values(), Plan(graph)

    def run_kernel(future_bars):
        rows.write(future_bars.reshape(len(future_bars), -1))
        cost.write(np.full((len(future_bars), 1), COST, np.float32))
        plan.run(len(future_bars))
        return action.read(len(future_bars))

    return run_kernel


@pytest.fixture(scope="module")
def future_bars():
    """Integer points, so that closes tie and stops are reached exactly."""
    rng, rows = np.random.default_rng(0), np.zeros((SAMPLES, BARS + 3, ROLLOUT_COLUMN_COUNT), np.float32)
    gap, body, above, below = (rng.normal(size=(4, SAMPLES, BARS + 3)) * rng.uniform(1, 30, (SAMPLES, 1))).round()
    rows[..., GAP], rows[..., CLOSE] = gap // 4, body
    rows[..., HIGH], rows[..., LOW] = np.maximum(body, 0) + abs(above), np.minimum(body, 0) - abs(below)
    return rows


def find_first_swing(closes):
    """Return the side and the last bar index of the first clear swing."""
    top, bottom = closes.argmax(), closes.argmin()
    if not top or not bottom:
        return np.sign(top - bottom or closes[0]), max(top, bottom)
    side, end = (1, top) if top < bottom else (-1, bottom)
    is_clear = -side * closes[max(top, bottom)] < min(side * closes[end] / 2, RULE.max_sl)
    return (side, end) if is_clear else find_first_swing(closes[:end])


def compute_reference_action(rows):
    closes = np.cumsum(rows[:BARS, GAP] + rows[:BARS, CLOSE]) - rows[0, GAP]
    (side, end), gain, loss = find_first_swing(closes), 0, 0
    for close, row in zip(closes[: end + 1], rows, strict=False):
        worst, best = sorted(side * (close - row[CLOSE] + row[[HIGH, LOW]]))
        if -worst >= RULE.max_sl:
            break
        gain, loss = max(gain, best), max(loss, -worst)
    if gain <= COST:
        return np.zeros(6)
    tp, sl = min(gain / RULE.max_tp, 1), max(loss / RULE.max_sl, 0.01)
    return np.roll([1, tp, sl, 0, sl, tp], 0 if side > 0 else 3)


def test_kernel_matches_the_reference_search(run_teacher, future_bars):
    expected = np.array([compute_reference_action(rows) for rows in future_bars])
    assert np.bincount((expected[:, 0] + 2 * expected[:, 3]).astype(int)).min() > 100
    assert_allclose(run_teacher(future_bars), expected, rtol=1e-6)


def test_mirrored_prices_exchange_the_sides(run_teacher, future_bars):
    mirrored = -future_bars
    mirrored[..., [HIGH, LOW]] = mirrored[..., [LOW, HIGH]]
    assert_array_equal(run_teacher(mirrored), np.roll(run_teacher(future_bars), 3, axis=1))


@pytest.mark.parametrize(
    "bars, expected",
    [
        pytest.param([(12, -10, 10), (30, 0, 20)], [1, 0.5, 0.2, 0, 0.2, 0.5], id="the extreme bar counts"),
        pytest.param([(20, 0, 10), (60, -60, 50)], [1, 0.25, 0.01, 0, 0.01, 0.25], id="the stop comes first"),
        pytest.param([(0, -4, -4), (0, -36, -36), (50, 0, 50)], [0, 0.01, 0.5, 1, 0.5, 0.01], id="a clear fall"),
        pytest.param([(2, 0, 2), (3, 0, 3)], [0] * 6, id="a gain within the cost"),
    ],
)
def test_teacher_examples(run_teacher, bars, expected):
    rows = np.zeros((1, BARS + 3, ROLLOUT_COLUMN_COUNT), np.float32)
    rows[0, : len(bars), [HIGH, LOW, CLOSE]] = np.transpose(bars)
    assert_allclose(run_teacher(rows)[0], expected, rtol=1e-6)
