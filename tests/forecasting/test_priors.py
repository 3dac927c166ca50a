import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forecasting.conftest import generate_weekday_bars
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, MONTH, WEEK, format_time, parse_time
from trajectory.forecasting import disturbances, gaussian, seasons
from trajectory.forecasting.models import TRAINING_TIMEFRAMES, ForecasterSettings
from trajectory.forecasting.priors import sample_series
from trajectory.forecasting.timeline import TIMESTAMP_LIMIT, compute_future_times, infer_period, sample_times
from trajectory.forecasting.training import classify_regimes, sample_examples

SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.sampled_from([33, 64, 119, 201, 260]), st.sampled_from(TRAINING_TIMEFRAMES["mamba4cast"]))
def test_series_are_finite_and_not_constant(seed, length, timeframe):
    values, times = sample_series(np.random.default_rng(seed), 50, length, [timeframe], 0.3)
    assert values.shape == times.shape == (50, length)
    assert np.isfinite(values).all()
    assert np.mean(values.std(1) > 0) > 0.9


@given(SEEDS, st.sampled_from(TRAINING_TIMEFRAMES["mamba4cast"]))
def test_times_of_longest_series_fit_uint32(seed, timeframe):
    times = sample_times(np.random.default_rng(seed), timeframe, 1024 + 256 + 64)
    assert times[0] >= 0 and times[-1] < TIMESTAMP_LIMIT
    assert np.diff(times).min() == (28 * DAY if timeframe == MONTH else timeframe)


@given(SEEDS, st.integers(33, 400))
def test_steps_and_spikes_support_any_length(seed, length):
    rng = np.random.default_rng(seed)
    factors, shape = disturbances.sample_step_factors(rng, length), disturbances.sample_spikes(rng, length)
    assert factors.shape == shape.shape == (length,)
    assert factors.min() >= 0.1 and factors.max() <= 2 and np.ptp(factors) > 0
    assert np.abs(shape).min() >= 1 and len(set(np.sign(shape))) == 1


def test_periodic_kernel_repeats_with_its_period(monkeypatch):
    monkeypatch.setattr(gaussian, "KERNEL_WEIGHTS", {"periodic": 1.0})
    monkeypatch.setattr(gaussian, "_sample_periods", lambda rng, timeframe, length, count: [12] * count)
    series = np.vstack([gaussian.sample_gaussian_processes(np.random.default_rng(s), HOUR, 8, 120) for s in range(10)])
    change = {lag: np.median(np.abs(series[:, lag:] - series[:, :-lag])) for lag in range(3, 21)}
    assert min(change, key=change.get) == 12


def test_hourly_seasonality_has_period_24():
    times = np.tile(parse_time("2024-01-01") + HOUR * np.arange(240), (200, 1))
    series = seasons.sample_seasonal_series(np.random.default_rng(0), HOUR, times)
    change = {lag: np.median(np.abs(series[:, lag:] - series[:, :-lag])) for lag in range(3, 40)}
    assert min(change, key=change.get) == 24


def test_regime_threshold_grows_with_square_root_of_horizon():
    past, future = np.array([[0.0, 2, 0, 2, 0]]), np.array([[1.1, 1.1, -1.8, -1.9]])  # the threshold is sqrt(steps)
    assert classify_regimes(past, future).tolist() == [[2, 1, 0, 1]]


def test_examples_are_scaled_by_history_only():
    examples = sample_examples(np.random.default_rng(0), ForecasterSettings(), 256, 48, 12)
    np.testing.assert_allclose(examples["past"].mean(1), 0, atol=1e-5)
    np.testing.assert_allclose(examples["past"].std(1), 1, atol=1e-5)


@pytest.mark.parametrize("timeframe", [15 * MINUTE, HOUR, 4 * HOUR, DAY])
def test_future_times_skip_the_weekend(timeframe):
    time = generate_weekday_bars(2000, timeframe).time
    for known_count in range(1000, 1500, 37):
        assert (
            compute_future_times(time[:known_count], timeframe, np.arange(1, 257))
            == time[known_count : known_count + 256]
        ).all()


def test_future_months_open_on_the_first():
    future_times = compute_future_times(
        np.array([parse_time("2023-11"), parse_time("2023-12")]), MONTH, np.arange(1, 4)
    )
    assert [format_time(time)[:10] for time in future_times] == ["2024-01-01", "2024-02-01", "2024-03-01"]


def test_inferred_period_counts_only_trading_bars():
    hourly = generate_weekday_bars().time
    assert infer_period(hourly, HOUR) == 24
    assert infer_period(hourly[hourly % DAY > 0], HOUR) == 23
    assert infer_period(generate_weekday_bars(100, DAY).time, DAY) == 5
    assert infer_period(generate_weekday_bars(500, 5 * MINUTE).time, 5 * MINUTE) == 12
    assert infer_period(WEEK * np.arange(40), WEEK) == 52
