"""Forecast errors against the actual values, compared with two naive baselines."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Float64Array

Origins = NDArray[np.int64]  # for each forecast, the index of its last input bar
MAX_ORIGINS = 1000
MIN_INDEPENDENT_FORECASTS = 10


@dataclass(frozen=True)
class ForecastBatch:
    """Arrays of (origins, horizon). `others` holds the model's additional outputs for each future bar."""

    mean: Float64Array
    low: Float64Array
    high: Float64Array
    others: dict[str, Float64Array] = field(default_factory=dict)

    def select_rows(self, rows: NDArray[np.intp], horizon: int) -> "ForecastBatch":
        """Return the first `horizon` steps of the forecasts at the indices `rows`."""
        others = {name: array[rows, :horizon] for name, array in self.others.items()}
        return ForecastBatch(self.mean[rows, :horizon], self.low[rows, :horizon], self.high[rows, :horizon], others)


@dataclass(frozen=True)
class ErrorMetrics:
    mae: float
    mase: float | None  # None if the series repeats exactly
    verdict: str = ""  # for a baseline: whether the model is significantly better or worse


@dataclass(frozen=True)
class ForecastScore:
    origins: int
    coverage: float
    model: ErrorMetrics
    last_value: ErrorMetrics
    seasonal_naive: ErrorMetrics


def select_scored_origins(first: int, count: int, horizon: int) -> Origins:
    """Return evenly spaced origins from `first` on, each followed by `horizon` of the `count` bars."""
    last = count - 1 - horizon
    return np.linspace(first, last, min(max(last - first + 1, 0), MAX_ORIGINS)).round().astype(np.int64)


def gather_outcomes(values: Float64Array, origins: Origins, horizon: int) -> Float64Array:
    return np.asarray(values[origins[:, None] + 1 + np.arange(horizon)])


def _describe_significance(gains: Float64Array, independent_count: float) -> str:
    """Test the mean of `gains` against 0. Overlapping forecasts share outcomes, so they count as one."""
    if independent_count < MIN_INDEPENDENT_FORECASTS:
        return "unproven: too few bars"
    if abs(gains.mean()) <= 2 * gains.std() / np.sqrt(min(independent_count, len(gains))):
        return "not clearly different"
    return "better" if gains.mean() > 0 else "worse"


def score_forecasts(
    values: Float64Array, origins: Origins, mean: Float64Array, low: Float64Array, high: Float64Array, period: int
) -> ForecastScore:
    """Compute coverage, MAE and MASE. All `origins` must be at least `period`.

    MASE is the mean absolute error divided by the mean absolute change over one `period` up to the origins.
    """
    horizon = mean.shape[1]
    actual, history = gather_outcomes(values, origins, horizon), values[origins[0] - period : origins[-1] + 1]
    scale = np.abs(history[period:] - history[:-period]).mean()
    seasonal = values[origins[:, None] + 1 - period + np.arange(horizon) % period]
    model_errors, *baseline_errors = (
        np.abs(forecast - actual).mean(1) for forecast in (mean, values[origins, None], seasonal)
    )

    def build_metrics(errors: Float64Array, significance_result: str = "") -> ErrorMetrics:
        return ErrorMetrics(float(errors.mean()), float(errors.mean() / scale) if scale else None, significance_result)

    independent_count = (origins[-1] - origins[0]) / horizon + 1
    baselines = (
        build_metrics(errors, _describe_significance(errors - model_errors, independent_count))
        for errors in baseline_errors
    )
    return ForecastScore(
        len(origins), float(np.mean((low <= actual) & (actual <= high))), build_metrics(model_errors), *baselines
    )
