"""Calibrate forecast intervals on the series' own earlier errors (rolling split conformal prediction)."""

import numpy as np

from trajectory.bars.series import Float64Array
from trajectory.forecasting.scoring import MIN_INDEPENDENT_FORECASTS, ForecastBatch, Origins, gather_outcomes

MAX_CALIBRATION_ORIGINS = 2000  # over the full series
WINDOW_LENGTH = 400  # the most recent of those calibrate one forecast


def sample_calibration_origins(first_origin: int, bar_count: int, horizon: int) -> Origins:
    """Return sorted origins from `first_origin` on. They are random, because a fixed stride could match a cycle."""
    candidate_count = max(bar_count - horizon - first_origin, 0)
    offsets = np.random.default_rng(0).choice(candidate_count, min(candidate_count, MAX_CALIBRATION_ORIGINS), False)
    return first_origin + np.sort(offsets)


def calibrate_intervals(
    values: Float64Array,
    origins: Origins,
    forecasts: ForecastBatch,
    calibration_origins: Origins,
    calibration_forecasts: ForecastBatch,
    level: float,
) -> ForecastBatch:
    """Return `forecasts` with the bounds set to quantiles of earlier errors, separately for each step ahead.

    Errors are measured in units of the model's own `high - mean`, so the model still sets the width relative to other
    origins. An origin uses only errors whose outcomes it knows, and keeps the model's bounds if they are too few.
    """
    horizon = forecasts.mean.shape[1]
    errors = gather_outcomes(values, calibration_origins, horizon) - calibration_forecasts.mean
    widths = calibration_forecasts.high - calibration_forecasts.mean
    scaled_errors = np.divide(errors, widths, out=np.zeros_like(errors), where=widths > 0)
    bounds = np.array([forecasts.low, forecasts.high])
    for row, end in enumerate(np.searchsorted(calibration_origins, origins - horizon, "right").tolist()):
        start = max(end - WINDOW_LENGTH, 0)
        span = calibration_origins.item(end - 1) - calibration_origins.item(start) if end else 0
        if (independent_count := min(span / horizon + 1, end - start)) >= MIN_INDEPENDENT_FORECASTS:
            coverage = min(level * (independent_count + 1) / independent_count, 1)  # the finite-sample correction
            quantiles = np.quantile(scaled_errors[start:end], [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
            bounds[:, row] = forecasts.mean[row] + quantiles * (forecasts.high[row] - forecasts.mean[row])
    is_non_negative = np.minimum.accumulate(values)[origins, None] >= 0  # a volume or a price
    low, high = np.maximum(bounds, np.where(is_non_negative, 0, -np.inf))
    return ForecastBatch(forecasts.mean, low, high, forecasts.others)
