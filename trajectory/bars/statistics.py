"""Scale estimates that equal the ordinary ones on clean data and ignore outliers."""

import numpy as np

from trajectory.bars.series import Bars, Float64Array

OUTLIER_FACTOR = 15  # times the 90th percentile of the magnitudes: 25 standard deviations of a normal distribution


def _remove_outliers(values: Float64Array) -> Float64Array:
    magnitudes = np.abs(values)
    nonzero = magnitudes[magnitudes > 0]
    if not len(nonzero):
        return values
    limit = OUTLIER_FACTOR * float(np.quantile(nonzero, 0.9, method="lower"))
    return np.asarray(values[magnitudes <= limit])


def compute_robust_mean(values: Float64Array) -> float:
    """Return the mean of ranges or price changes, without outliers."""
    return float(np.mean(_remove_outliers(values)))


def compute_robust_std(values: Float64Array) -> float:
    """Return the standard deviation of price changes, without outliers."""
    return float(np.std(_remove_outliers(values)))


def compute_local_ranges(bars: Bars, indices: np.ndarray, window_length: int = 50) -> Float64Array:
    """Return the median log true range of the `window_length` bars before each index (the first bars at the start)."""
    rows = np.maximum(indices - window_length, 0)[:, None] + np.arange(min(window_length, len(bars)))
    previous_close = bars.close[np.maximum(rows - 1, 0)]
    ranges = np.log(np.maximum(bars.high[rows], previous_close) / np.minimum(bars.low[rows], previous_close))
    return np.asarray(np.maximum(np.median(ranges, axis=1), bars.point / bars.open[indices]))
