"""Mamba4Cast's first prior: Gaussian processes whose kernel is a random sum and product of base kernels."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, MONTH, WEEK
from trajectory.forecasting.disturbances import apply_spikes, sample_spikes

KERNEL_WEIGHTS = {"periodic": 5.0, "matern": 1.5, "linear": 1.0}
GENERIC_PERIODS = 4, 5, 7, 21, 24, 30, 60, 120
CALENDAR_PERIODS = {
    MONTH: (3, 4, 6, 12, 24, 36, 60),
    WEEK: (2, 4, 8, 12, 24, 52),
    DAY: (7, 14, 28, 30, 90, 180, 365),
    HOUR: (3, 6, 12, 24, 48, 72, 168),
    MINUTE: (5, 15, 30, 60, 120, 240, 360),
}


def get_calendar_unit(timeframe: int) -> int:
    return next(unit for unit in CALENDAR_PERIODS if timeframe % unit == 0)


def _extend_periods(periods: list[int], length: int) -> list[int]:
    max_period = max(periods)
    if length > 200:
        return [*periods, *range(length // 2 if max_period < length // 2 else max_period + 100, length, 100)]
    return periods + [period for period in (length // 2, length) if max_period < period]


def _sample_periods(rng: np.random.Generator, timeframe: int, length: int, count: int) -> list[int]:
    unit, is_calendar = get_calendar_unit(timeframe), rng.random() < 0.5
    multiple, is_jittered, periods = timeframe // unit, not is_calendar or rng.random() < 0.2, []
    for remaining in range(count, 0, -1):
        centres = (
            [p // multiple for p in CALENDAR_PERIODS[unit] if p >= multiple] if is_calendar else list(GENERIC_PERIODS)
        )
        if not is_calendar or remaining > 2:
            centres = _extend_periods(centres, length)
        elif multiple == 1:
            centres = centres[:-3]
        centres = [centre for centre in centres if centre <= length]
        centre = centres[rng.integers(len(centres))]
        period = rng.normal(centre, centre**0.6) if is_jittered else centre
        periods.append(int(period) if period >= 1 else math.ceil(abs(period)))
    return periods


def _sample_kernel(rng: np.random.Generator, kind: str, t: Float64Array, period: int) -> Float64Array:
    scale, length_scale = math.log(2) if rng.random() < 0.5 else 1.0, rng.uniform(0.1, 5)
    if kind == "linear":
        return np.asarray(np.outer(scale * math.log(2) * t, t), np.float64)
    if kind == "periodic":
        by_lag = np.exp(-2 * np.sin(np.pi * np.arange(len(t)) / period) ** 2 / length_scale)
    else:
        order = int(rng.integers(3))
        r = math.sqrt(2 * order + 1) * t / length_scale
        by_lag = (1 + (order > 0) * r + (order > 1) * r * r / 3) * np.exp(-r)
    return sliding_window_view(scale * np.concatenate([by_lag[:0:-1], by_lag]), len(t))[::-1]


def sample_gaussian_processes(rng: np.random.Generator, timeframe: int, count: int, length: int) -> Float64Array:
    """Return (count, length) samples that share one kernel, because its factorisation dominates the cost."""
    t, weights = np.linspace(0, 1, length), np.array(list(KERNEL_WEIGHTS.values()))
    kinds = rng.choice(list(KERNEL_WEIGHTS), rng.integers(1, 7), p=weights / weights.sum()).tolist()
    periods = _sample_periods(rng, timeframe, length, kinds.count("periodic"))
    remaining_periods = iter(periods)
    first_kernel, *other_kernels = (
        _sample_kernel(rng, kind, t, next(remaining_periods) if kind == "periodic" else 0) for kind in kinds
    )
    covariance = first_kernel.copy()
    for kernel in other_kernels:
        (np.add if rng.random() < 0.5 else np.multiply)(covariance, kernel, out=covariance)
    covariance[np.diag_indices(length)] += rng.choice([0.1, 0.01, 0.001], p=[0.1, 0.2, 0.7])
    slope, level = rng.normal(size=(2, count, 1)) * (rng.random((count, 1)) < 0.5)
    series: Float64Array = slope * t + level + rng.normal(size=(count, length)) @ np.linalg.cholesky(covariance).T
    for row in np.flatnonzero(rng.random(count) < 0.1 * bool(periods)):
        max_period = max(periods)
        peaks = np.arange(series[row, :max_period].argmax(), length, max_period)
        series[row] = apply_spikes(
            series[row], sample_spikes(rng, length, peaks, is_intermittent=rng.random() < 0.7), scale_up=True
        )
    return series
