from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet.layers.periodic import build_flex_matrix, build_resize_matrix
from tests.forecasting.conftest import SETTINGS, generate_weekday_bars
from trajectory.agent.model import Agent
from trajectory.bars.timeframes import HOUR
from trajectory.features.standard import bar_features
from trajectory.forecasting.agents import compute_agent_forecasts, convert_features_to_bars
from trajectory.forecasting.calibration import calibrate_intervals, sample_calibration_origins
from trajectory.forecasting.forecaster import Forecaster
from trajectory.forecasting.outlook import outlook
from trajectory.forecasting.scoring import ForecastBatch, gather_outcomes, score_forecasts, select_scored_origins
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market

BARS = generate_weekday_bars()
ORIGINS = np.array([29, 100, 599, 600])


@pytest.fixture(scope="module", params=list(SETTINGS))
def forecaster(request, model_files):
    return Forecaster.load(model_files[request.param])


@pytest.fixture(scope="module")
def agent(trained_agent_file):
    return Agent.load(trained_agent_file)


def stack_bounds(forecasts):
    return np.array([forecasts.low, forecasts.mean, forecasts.high])


def test_forecast_is_causal(forecaster):
    later = np.arange(len(BARS)) > 599
    first = stack_bounds(forecaster.predict(BARS.close, BARS.time, HOUR, ORIGINS, 24))
    other = stack_bounds(forecaster.predict(BARS.close + 100 * later, BARS.time + 7 * HOUR * later, HOUR, ORIGINS, 24))
    assert_array_equal(other[:, :-1], first[:, :-1])
    assert (other[:, -1] != first[:, -1]).all()


def test_forecast_is_equivariant_to_scale_and_offset(forecaster):
    expected = stack_bounds(forecaster.predict(BARS.close, BARS.time, HOUR, ORIGINS, 24))
    transformed = stack_bounds(forecaster.predict(1e-3 * BARS.close + 5000, BARS.time, HOUR, ORIGINS, 24))
    assert_allclose((transformed - 5000) * 1e3, expected, atol=1e-6)


def test_constant_series_has_constant_forecast(forecaster):
    assert_allclose(stack_bounds(forecaster.predict(np.full(len(BARS), -2.5), BARS.time, HOUR, ORIGINS, 24)), -2.5)


def test_zero_shot_forecast_of_daily_cycle_beats_last_value(forecaster):
    result = outlook(forecaster, BARS, "tick_volume", 12)
    assert result.score.last_value.verdict == "better"
    assert_allclose(sum(result.others.values()), 1)


def test_lightgts_generalises_to_another_period(model_files):
    forecaster = Forecaster.load(model_files["lightgts"])
    result = outlook(forecaster, generate_weekday_bars(3000, HOUR // 4), "tick_volume")
    assert result.period == 96
    assert result.score.model.mae < result.score.last_value.mae / 3


@pytest.mark.parametrize("period", [48, 50, 96, 144])
def test_resized_patch_gives_the_same_token(period):
    patch = np.random.default_rng(0).normal(size=48)
    assert_allclose(
        build_resize_matrix(48, period) @ patch @ build_flex_matrix(period), np.sqrt(period / 48) * patch, atol=1e-9
    )


def test_real_hourly_volume_zero_shot(model_files, test_data):
    bars = read_bars(test_data / "data/bars/EURUSD_H1_2024-2025Q1_mt5export.csv.xz")
    result = outlook(Forecaster.load(model_files["lightgts"]), bars, "tick_volume", 24).score
    assert result.last_value.verdict == "better"


def test_scores_match_manual_calculation():
    values, mean = np.array([1.0, 5, 2, 7, 3, 8, 6]), np.array([[4.0, 8, 5]])
    result = score_forecasts(values, np.array([3]), mean, mean - 1, mean + 0.5, period=2)
    assert (result.model.mae, result.last_value.mae, result.seasonal_naive.mae) == pytest.approx((2 / 3, 2, 2))
    assert (result.model.mase, result.coverage) == pytest.approx((1 / 3, 2 / 3))
    assert "too few" in result.last_value.verdict


@pytest.mark.parametrize(
    ("signal_fraction", "verdict"), [(0.5, "better"), (0.001, "not clearly different"), (-0.5, "worse")]
)
def test_significance_requires_two_standard_errors(signal_fraction, verdict):
    origins, rng = select_scored_origins(24, len(BARS), 12), np.random.default_rng(0)
    last = BARS.close[origins, None]
    mean = (
        last
        + signal_fraction * (gather_outcomes(BARS.close, origins, 12) - last)
        + rng.normal(0, 1e-4, (len(origins), 1))
    )
    assert score_forecasts(BARS.close, origins, mean, mean, mean, 24).last_value.verdict == verdict


def test_actual_features_convert_to_actual_bars(agent):
    bars, origins = synthetic_market("walk", count=500), np.array([400, 450])
    columns = convert_features_to_bars(
        agent, gather_outcomes(bar_features(bars).astype(float), origins, 15), bars.close[origins]
    )
    for name in "open", "high", "low", "close", "tick_volume":
        assert_allclose(columns[name], gather_outcomes(getattr(bars, name), origins, 15), rtol=1e-6)


def test_agent_forecast_is_causal(agent):
    bars, origins = synthetic_market("momentum", 1, 6000), np.array([700, 4990, 4999, 5000])
    factor = np.where(np.arange(len(bars)) < 5000, 1, 1.5)
    changed = replace(bars, close=bars.close * factor, high=bars.high * factor, tick_volume=bars.tick_volume * factor)
    first, other = (stack_bounds(compute_agent_forecasts(agent, b, "close", b.close, origins)) for b in (bars, changed))
    assert_array_equal(other[:, :-1], first[:, :-1])
    assert (other[:, -1] != first[:, -1]).all()


def calibrate_unit_intervals(values, origins, level):
    """Calibrate forecasts of 0 with bounds of -1 and 1, six steps ahead."""
    calibration_origins = sample_calibration_origins(0, len(values), 6)
    forecasts, calibration_forecasts = (
        ForecastBatch(*np.multiply.outer([0, -1, 1], np.ones((len(rows), 6))))
        for rows in (origins, calibration_origins)
    )
    return calibrate_intervals(values, origins, forecasts, calibration_origins, calibration_forecasts, level)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_calibration_reaches_its_level_on_skewed_errors(level):
    values, origins = 5 * np.random.default_rng(0).exponential(size=8000) - 3, select_scored_origins(1000, 8000, 6)
    calibrated, actual = calibrate_unit_intervals(values, origins, level), gather_outcomes(values, origins, 6)
    tails = np.mean(actual < calibrated.low), np.mean(actual > calibrated.high)
    assert tails == pytest.approx([(1 - level) / 2] * 2, abs=0.02)


def test_calibration_is_causal_and_needs_earlier_errors():
    values, origins = np.random.default_rng(0).normal(size=1500), np.array([40, 995, 999, 1499])
    changed = values * np.where(np.arange(1500) < 1000, 1, 3)
    first, other = (stack_bounds(calibrate_unit_intervals(series, origins, 0.8)) for series in (values, changed))
    assert_array_equal(other[:, :-1], first[:, :-1])
    assert (other[2, -1] > 2 * first[2, -1]).all() and (first[2, 0] == 1).all()


@pytest.mark.parametrize("column", ["tick_volume", "close"])
@pytest.mark.parametrize("name", ["XAUUSD_M1_2024_mt5", "EURUSD_H1_2024-2025Q1_mt5export"])
def test_real_coverage_is_within_5_points_of_the_level(model_files, test_data, name, column):
    bars = read_bars(test_data / f"data/bars/{name}.csv.xz", timeframe="H1")
    result = outlook(Forecaster.load(model_files["lightgts"]), bars, column, 24)
    assert result.score.coverage == pytest.approx(0.8, abs=0.05)


def test_forecast_takes_and_returns_frames(forecaster):
    expected = outlook(forecaster, BARS, "tick_volume", 12, start=1000)
    frame = BARS.to_frame()
    actual = outlook(forecaster, frame, "tick_volume", 12, start=frame.index[1000])
    assert actual.score == expected.score
    forecast = actual.to_frame()
    assert_array_equal(forecast[["lower", "forecast", "upper"]].T, stack_bounds(expected))
    assert forecast.index[0] > frame.index[-1]


def test_agent_is_scored_only_out_of_sample(agent):
    bars = synthetic_market("momentum", count=30_000)
    assert outlook(agent, bars[:20_000]).score is None
    assert outlook(agent, bars[:20_100]).score.origins == 100 - 15 + 1
    assert 0.7 <= outlook(agent, bars).score.coverage <= 0.9
