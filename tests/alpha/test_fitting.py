"""The alpha model's regression and policy, without any net."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.weak_markets import compute_ema
from trajectory.agent.alpha import AlphaInputs, LinearPolicy, compute_positions, compute_signals, select_position
from trajectory.bars.context import attach_context
from trajectory.bars.series import concatenate_bars
from trajectory.learning.alpha.fitting import fit_alpha_model
from trajectory.learning.alpha.regression import fit_calibrated_ridge
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for
from trajectory.terms.costs import compute_spreads

WALK = synthetic_market("walk", 7, 40_000)


def add_offsets(bars, points):
    """Shift each bar's close, and the next bar's open, by `points`."""
    close = (bars.close + points * bars.point).round(5)
    opens = np.append(bars.open[0], close[:-1])
    return replace(bars, open=opens, close=close, high=np.maximum(opens, close), low=np.minimum(opens, close))


def fit_model(bars, cost_points=5.0, custom_features=None, **options):
    inputs = AlphaInputs(bars, custom_features or {})
    return fit_alpha_model(inputs, np.broadcast_to(cost_points, len(bars)), 300, **options)


def fit_column_pairs(features, target):
    targets = np.column_stack([target.clip(-3, 3), target])
    fold_grams = np.array([rows.T @ rows for rows in np.array_split(np.column_stack([features, targets]), 5)])
    return fit_calibrated_ridge(fold_grams, targets.T**2 @ features**2, len(target), np.arange(features.shape[1]) // 2)


def test_a_drift_that_rare_jumps_take_back_is_not_an_edge():
    rng = np.random.default_rng(3)
    features, noise = rng.choice([-1.0, 1.0], (50_000, 2)), rng.normal(size=50_000)
    assert fit_column_pairs(features, noise + 0.2 * features[:, 0]).weights.any()
    jumps = 20 * (rng.random(50_000) < 0.01)
    assert not fit_column_pairs(features, noise + (0.2 - jumps) * features[:, 0]).weights.any()


def test_regression_finds_one_weak_group_among_twenty():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50_000, 40)) * np.arange(1, 41)
    targets = 0.04 * features[:, 6] / 7 + rng.normal(size=50_000)
    result = fit_column_pairs(features, targets)
    assert result.t_value > 5 and result.contributions[3] > 0.8
    assert result.weights[6] == pytest.approx(0.04 / 7, rel=0.3)


def test_regression_seldom_finds_anything_in_heteroskedastic_noise():
    rng, detected_count = np.random.default_rng(1), 0
    for _ in range(40):
        volatility = np.exp(rng.normal(0, 0.5, (2000, 1)))
        rows = rng.normal(size=(2000, 21)) * volatility
        detected_count += fit_column_pairs(rows[:, :-1], rows[:, -1]).weights.any()
    assert detected_count <= 3


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 3)), min_size=1), st.integers(1, 4), st.integers(0, 4))
def test_vectorized_positions_equal_those_selected_bar_by_bar(rows, entry_threshold, exit_threshold):
    policy, position, expected = LinearPolicy([], [], 1, entry_threshold, min(exit_threshold, entry_threshold)), 0, []
    for value, excess_cost in rows:
        expected.append(position := select_position(policy, value, excess_cost, position))
    actual = compute_positions(*np.transpose(rows), policy.entry_threshold, policy.exit_threshold)
    assert actual.tolist() == expected


def test_a_random_walk_has_no_policy():
    model, _ = fit_model(WALK)
    assert model.policy is None and model.ridge_policy is None and not model.is_predictable
    assert model.describe_findings().startswith("No predictability")


def test_a_signal_that_does_not_pay_reports_its_break_even_cost():
    moves = np.diff(WALK.close, prepend=WALK.close[0]) / WALK.point
    bars = add_offsets(WALK, np.cumsum(np.append(0, -0.08 * moves[:-1])))
    model, _ = fit_model(bars, cost_points=20.0)
    assert model.is_predictable and model.policy is None and 2 < model.break_even_points < 10
    assert "pays only below" in model.describe_findings() and "you pay 20" in model.describe_findings()
    assert fit_model(bars, cost_points=model.break_even_points * 0.8)[0].policy is not None


def test_the_horizon_follows_the_signal_unless_it_is_set():
    moves = np.diff(WALK.close, prepend=WALK.close[0]) / WALK.point
    bars = add_offsets(WALK, np.cumsum(np.append(0, compute_ema(moves, 100)[:-1] * 0.6)))
    model, _ = fit_model(bars)
    signals = compute_signals(model, model.policy, AlphaInputs(bars, {}))
    positions = compute_positions(
        signals.value, signals.excess_cost, model.policy.entry_threshold, model.policy.exit_threshold
    )
    assert len(bars) / np.count_nonzero(np.diff(positions)) > 50
    assert fit_model(bars, horizon=7)[0].policy.horizon == 7


def test_the_informative_custom_feature_carries_the_prediction():
    rng, next_moves = np.random.default_rng(2), np.append(np.diff(WALK.close), 0)
    custom_features = {f"noise{index}": rng.normal(size=len(WALK)).astype(np.float32) for index in range(20)}
    custom_features["noise13"] += 0.2 * next_moves / next_moves.std()
    assert fit_model(WALK, custom_features=custom_features)[0].contributions["noise13"] > 0.95


@pytest.mark.parametrize("lead", [0, 1])
def test_a_context_symbol_predicts_only_if_it_leads(lead):
    other = replace(add_offsets(WALK, (np.roll(WALK.close, -lead) - WALK.close) / WALK.point), symbol="OTHER")
    model, _ = fit_model(attach_context(WALK[:-1], {"OTHER": other[:-1]}))
    assert (model.contributions.get("OTHER", 0) > 0.95) == (model.policy is not None) == bool(lead)


def test_overlapping_segments_do_not_predict_each_other():
    model, statistics = fit_model(concatenate_bars([WALK[:10_000], WALK[:10_000]]))
    assert model.policy is None and statistics.row_count < 10_000


def test_statistics_take_each_bar_once():
    _, statistics = fit_model(WALK[:20_000])
    assert fit_model(WALK[:20_000], statistics=statistics)[1].row_count == 20_000 - 302
    assert fit_model(WALK[:30_000], statistics=statistics)[1].row_count == 30_000 - 302


@pytest.mark.parametrize("utc_offset_hours", [0, -7])
def test_a_dip_of_the_bid_at_the_rollover_is_not_learned(utc_offset_hours):
    minutes = np.arange(len(WALK))
    times = 1_704_067_200 + 60 * (minutes + minutes // 7200 * 2880)  # five-day weeks from a Monday
    bars = add_offsets(WALK, -12 * (20 - abs((minutes + 720) % 1440 - 720)).clip(0))  # deep, since the series is short
    bars = replace(bars, time=times + 3600 * utc_offset_hours, symbol="EURUSD", synthetic=False)
    assert fit_model(bars)[0].is_predictable
    model, _ = fit_model(bars, compute_spreads(bars, terms_for(bars)))
    assert model.policy is None
