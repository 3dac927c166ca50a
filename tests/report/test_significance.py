from dataclasses import replace

import numpy as np
import pytest

from experts.report import backtest_run, write_report
from experts.report.portfolio import Portfolio
from experts.report.significance import IN_SAMPLE_REASON, assess_significance, compute_shifted_profits
from tests.report.runs import build_reference_run, build_run, run_backtest
from trajectory.backtest.loop import position_policy
from trajectory.features.indicators import compute_decayed_sum
from trajectory.synthetic import synthetic_market


def create_random_policy(bars, seed):
    """Trend, mean reversion, slow noise, rare positions or long only; with far stops, a near TP or a near SL."""
    rng, move = np.random.default_rng(seed), bars.close - bars.open
    trend, noise = compute_decayed_sum(move, 0.95), compute_decayed_sum(rng.normal(size=len(bars)), 0.99)
    fractions = [np.sign(trend), -np.sign(trend), np.sign(noise), np.sign(noise) * (abs(noise) > 10), 1.0 * (trend > 0)]
    return position_policy(fractions[seed % 5], *[(1, 1), (0.05, 1), (1, 0.1)][seed % 3])


def test_at_most_8_percent_of_200_random_walks_are_called_an_edge():
    """The spread is 0, because costs alone would make nearly every run lose."""
    results = []
    for seed in range(200):
        bars = synthetic_market("walk", seed, 1500)
        results.append(
            Portfolio(
                [backtest_run(run_backtest(bars, create_random_policy(bars, seed), spread=0), bars)]
            ).compute_significance()
        )
    assert 70 < sum(significance.net_profit > 0 for significance in results) < 130
    assert sum(significance.edge for significance in results) <= 16


@pytest.mark.parametrize("kind", ["momentum", "reversion", "cycle", "flip", "stops"])
def test_finds_the_edge_of_each_synthetic_signal(kind):
    significance = Portfolio([build_reference_run(kind, 1, 16_000)]).compute_significance()
    assert significance.edge
    assert 0 < significance.low < significance.net_profit < significance.high
    assert significance.text.startswith("An edge")


def test_constant_position_in_a_trend_is_no_edge():
    bars = synthetic_market("walk", 3, 4000)
    drift = 2e-5 * np.arange(len(bars))
    bars = replace(bars, **{name: (getattr(bars, name) + drift).round(5) for name in ("open", "high", "low", "close")})
    significance = Portfolio([build_run(bars, 1.0)]).compute_significance()
    assert significance.p_profit < 0.01
    assert not significance.edge
    assert "other times" in significance.text


def test_seeds_that_agree_add_no_evidence():
    run = build_reference_run("momentum", 4, 600)
    one, five = (
        Portfolio([run]).compute_significance(),
        Portfolio([replace(run, seed=seed) for seed in range(5)]).compute_significance(),
    )
    assert 0.01 < one.p_value < 1
    assert five.p_value == pytest.approx(one.p_value, rel=0.01)
    assert five.low == pytest.approx(5 * one.low)


def test_variants_raise_the_p_value_and_widen_the_interval():
    portfolio = Portfolio([build_reference_run("momentum", 1, 4000)])
    uncorrected, corrected = portfolio.compute_significance(), portfolio.compute_significance(variants=200)
    assert uncorrected.edge
    assert not corrected.edge
    assert corrected.p_value == pytest.approx(min(1, 200 * uncorrected.p_value))
    assert corrected.low < uncorrected.low < uncorrected.high < corrected.high
    assert "200 variants" in corrected.text


def test_no_edge_in_sample_or_on_too_few_bars():
    assert (
        not Portfolio([build_reference_run("cycle", 1, 16_000)])
        .compute_significance(invalid_reason=IN_SAMPLE_REASON)
        .edge
    )
    bars = synthetic_market("walk", 0, 90)
    moves = bars.close - bars.open
    significance = assess_significance(np.abs(moves), 0, [(bars, np.sign(moves))])
    assert significance.p_value < 0.05
    assert not significance.edge


def test_shifts_equal_rolled_positions():
    bars, exposure = synthetic_market("walk", 0, 41), np.random.default_rng(0).normal(size=41)
    moves = np.append(bars.open[1:], bars.close[-1]) - bars.open
    assert compute_shifted_profits([(bars, exposure)]) == pytest.approx(
        [np.roll(exposure, k) @ moves for k in range(10, 31)]
    )


def test_the_smallest_detectable_edge_is_detected_with_the_stated_power():
    bars, rng = synthetic_market("walk", 0, 2100), np.random.default_rng(0)
    report = write_report(None, [build_run(bars, 0.0, max_lots=1)], {})
    edge, moves = report["detectable_edge"], np.diff(bars.open[100:], append=bars.close[-1]) * 100_000
    assert edge["net_profit"] == pytest.approx(edge["points_per_bar"]["SYNTHETIC"] * 2000, abs=0.01)
    detection_count = 0
    for _ in range(100):
        sides = rng.choice([-1.0, 1.0], 2000)
        profit = sides * moves + edge["net_profit"] / 2000
        detection_count += assess_significance(profit, 0, [(bars[100:], sides * 100_000)]).edge
    assert 70 <= detection_count <= 90
    corrected = write_report(None, report.portfolio.runs, {}, variants=20)["detectable_edge"]
    assert corrected["sharpe_ratio"] / edge["sharpe_ratio"] == pytest.approx(3.865 / 2.802, abs=0.001)
