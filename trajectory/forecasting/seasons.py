"""Mamba4Cast's second prior, after ForecastPFN: a trend and calendar seasonality, with Weibull noise."""

import math

import numpy as np

from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, MONTH, WEEK, TimestampArray
from trajectory.forecasting.gaussian import get_calendar_unit

# The maximum seasonal amplitude of each calendar field, by the timeframe's unit.
AMPLITUDES = {
    MINUTE: {"minute": 1.0, "hour": 0.2},
    HOUR: {"minute": 0.1, "hour": 1.0, "weekday": 0.4},
    DAY: {"weekday": 1.0, "day": 0.4, "month": 0.2},
    WEEK: {"day": 0.3, "month": 0.8},
    MONTH: {"weekday": 0.1, "month": 1.0},
}
PERIODS_AND_HARMONICS = {"minute": (60, 8), "hour": (24, 8), "weekday": (7, 3), "day": (30.5, 8), "month": (12, 5)}
NOISE_RANGES = np.array([(0, 0.1), (0.2, 0.5), (0.7, 0.9)])


def _extract_calendar_field(name: str, times: TimestampArray) -> TimestampArray:
    if name in ("day", "month"):
        months = times.astype("datetime64[s]").astype("datetime64[M]")
        days = times // DAY - months.astype("datetime64[D]").astype(np.int64)
        return np.asarray(1 + (days if name == "day" else months.astype(np.int64) % 12))
    return {"minute": times // MINUTE % 60, "hour": times // HOUR % 24, "weekday": (times // DAY + 3) % 7}[name]


def sample_periodic_functions(
    rng: np.random.Generator, phases: TimestampArray, period: float, decay: Float64Array, harmonics: int
) -> Float64Array:
    """Evaluate one random periodic function per row at the integer `phases`. Harmonic k has weight k^-decay."""
    k = np.arange(1, harmonics + 1)
    weights = rng.normal(size=(len(phases), 2 * harmonics)) * np.tile(k, 2) ** -decay
    angles = 2 * np.pi / period * np.outer(k, np.arange(phases.max() + 1))
    table = weights / np.linalg.norm(weights, axis=1, keepdims=True) @ np.vstack([np.sin(angles), np.cos(angles)])
    return np.take_along_axis(table, phases, 1)


def sample_seasonal_series(rng: np.random.Generator, timeframe: int, times: TimestampArray) -> Float64Array:
    column_shape = len(times), 1
    days, seasons = (times - times[:, :1]) // DAY, np.ones(times.shape)
    trend = 1 + rng.normal(0, 0.01, column_shape) * (days - rng.uniform(-0.1, 0.5, column_shape) * days[:, -1:])
    decay = (rng.random(column_shape) < 0.4).astype(np.float64)
    for name, max_amplitude in AMPLITUDES[get_calendar_unit(timeframe)].items():
        period, harmonics = PERIODS_AND_HARMONICS[name]
        amplitude = rng.uniform(0, max_amplitude, column_shape)
        seasons = seasons * (
            1
            + amplitude * sample_periodic_functions(rng, _extract_calendar_field(name, times), period, decay, harmonics)
        )
    weibull = (rng.exponential(size=times.shape) / math.log(2)) ** (1 / rng.uniform(1, 5, column_shape))
    noise = rng.uniform(*NOISE_RANGES[rng.choice(3, len(times), p=[0.6, 0.3, 0.1])].T).reshape(column_shape)
    return np.asarray((trend + seasons) * (1 + noise * (weibull - 1)))
