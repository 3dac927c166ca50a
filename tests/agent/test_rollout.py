"""The kernel CheckAction, which computes Study's rewards, against the simulator."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from neuronet import get_device, ops
from neuronet.engine.graph import Graph
from neuronet.engine.plan import Plan
from trajectory.agent.inputs import DeviceTable
from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.learning.actor_critic.rollout import build_rollout_rows
from trajectory.ops.actions import check_action, encode_action
from trajectory.orders.rule import OrderRule, place_orders
from trajectory.synthetic import synthetic_market
from trajectory.terms.symbol_terms import SymbolTerms

FUTURE_BAR_COUNT, SAMPLE_COUNT, RULE = 30, 600, OrderRule(1.0, 256.0, 256.0)


def create_gapped_market():
    """Return bars with gaps and a varying spread."""
    bars, rng = synthetic_market("walk", 5, 2000), np.random.default_rng(5)
    jumps = np.cumsum(rng.integers(-60, 61, len(bars)) * (rng.random(len(bars)) < 0.15)) * bars.point
    prices = {name: (getattr(bars, name) + jumps).round(5) for name in ("open", "high", "low", "close")}
    return replace(bars, **prices, spread=rng.integers(2, 15, len(bars)).astype(float))


def run_rollout(bars, rows, actions, terms, gamma):
    graph = Graph(get_device(), len(rows), learns=False)
    row, action = graph.create_input(1), graph.create_input(6)
    future_bars = DeviceTable(graph.device, build_rollout_rows(bars, bars.spread, terms)).gather_rows(
        row, 1, FUTURE_BAR_COUNT
    )
    results = [x.retain_values() for x in check_action(action, future_bars, terms, RULE, gamma)]
    plan = Plan(graph)
    row.write(rows.astype(np.uint32)[:, None])
    action.write(actions)
    plan.run()
    return [x.read(len(rows))[:, 0] for x in results]


def simulate_trade(ticks, action, terms):
    """Return the gain of one lot in points before the spread, and the exit reason."""
    broker = Simulator(1e6, terms)
    for index, (time, price, spread, *rest) in enumerate(ticks):
        broker.open_bar("", time, price, spread)
        if index == 0:
            place_orders(broker, "", RULE, action, 60)
        broker.close_bar("", *rest, 60)
    broker.close_all()
    return broker.balance - 1e6 + sum(deal.spread for deal in broker.deals), broker.deals[
        -1
    ].reason if broker.deals else None


def sample_rows_and_actions(count):
    rng = np.random.default_rng(1)
    actions, buys = rng.random((count, 6), np.float32) ** 2, rng.random(count) < 0.5
    actions[:, 0], actions[:, 3] = buys, ~buys
    return rng.integers(1, 1900, count), actions


@pytest.mark.parametrize("changes", [{}, {"gap_fill": "level"}, {"stops_level": 12.0}])
def test_rollout_fills_match_the_simulator(changes):
    bars, terms, (rows, actions) = (
        create_gapped_market(),
        msgspec.structs.replace(SymbolTerms(), **changes),
        sample_rows_and_actions(SAMPLE_COUNT),
    )
    ticks = list(iterate_bar_rows(bars, bars.spread))
    gain, stopped, open_discount = run_rollout(bars, rows, actions, terms, 1.0)
    points, exit_reasons = zip(
        *(
            simulate_trade(ticks[t + 1 : t + 1 + FUTURE_BAR_COUNT], a.tolist(), terms)
            for t, a in zip(rows, actions, strict=True)
        ),
        strict=True,
    )
    assert set(exit_reasons) == {None, "sl", "tp", "end"}
    np.testing.assert_allclose(gain, points, atol=0.02)
    assert np.array_equal(open_discount, np.array(exit_reasons) == "end")
    assert np.array_equal(stopped, [reason in ("sl", "tp") for reason in exit_reasons])


def test_each_bar_is_discounted():
    bars, rows = synthetic_market("walk", 2, 2000), sample_rows_and_actions(SAMPLE_COUNT)[0]
    gain, _, open_discount = run_rollout(
        bars, rows, np.tile(np.float32([1, 1, 1, 0, 1, 1]), (SAMPLE_COUNT, 1)), SymbolTerms(), 0.9
    )
    expected = (
        np.diff(bars.close)[rows[:, None] + np.arange(FUTURE_BAR_COUNT)]
        / bars.point
        @ 0.9 ** np.arange(FUTURE_BAR_COUNT)
    )
    assert np.mean(open_discount > 0) > 0.9
    np.testing.assert_allclose(gain[open_discount > 0], expected[open_discount > 0], atol=0.01)
    np.testing.assert_allclose(open_discount[open_discount > 0], 0.9**FUTURE_BAR_COUNT, rtol=1e-5)


def test_mirrored_prices_and_sides_gain_the_same():
    bars, (rows, actions) = (
        replace(create_gapped_market(), spread=np.full(2000, 5.0)),
        sample_rows_and_actions(SAMPLE_COUNT),
    )
    mirror = replace(bars, open=3 - bars.open, high=3 - bars.low, low=3 - bars.high, close=3 - bars.close)
    gain = run_rollout(bars, rows, actions, SymbolTerms(), 0.9)[0]
    assert gain.std() > 10
    np.testing.assert_allclose(
        run_rollout(mirror, rows, np.roll(actions, 3, 1), SymbolTerms(), 0.9)[0], gain, atol=0.01
    )


def test_action_encoding_and_its_gradient():
    def encode_reference(a):
        net = a[:, :1] - a[:, 3:4]
        levels = np.column_stack([np.ones(len(a)), np.log(2 * np.where(net > 0, a[:, 1:3], a[:, 4:]) + 2e-3)])
        return np.column_stack([net * levels, np.abs(net) * levels])

    rng, graph = np.random.default_rng(3), Graph(get_device(), 17)
    actions, seed = rng.uniform(0.05, 1, (17, 6)).astype(np.float32), rng.normal(size=(17, 6)).astype(np.float32)
    x, dy = graph.create_input(6, needs_gradient=True), graph.create_input(6)
    y = ops.regroup_copies(ops.regroup_copies(encode_action(x), 2), 1).retain_values()
    graph.record_backward([(y, dy)])
    dx, plan = graph.gradients[x].retain_values(), Plan(graph)
    x.write(actions)
    dy.write(seed)
    plan.run()
    derivatives = [
        ((encode_reference(actions + step) - encode_reference(actions - step)) * seed).sum(1) / 2e-6
        for step in np.eye(6) * 1e-6
    ]
    np.testing.assert_allclose(y.read(17), encode_reference(actions), atol=1e-5)
    np.testing.assert_allclose(dx.read(17), np.transpose(derivatives), atol=1e-4)
