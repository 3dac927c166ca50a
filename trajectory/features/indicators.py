"""MetaTrader's RSI, CCI, ATR and MACD, in float64. Before its first valid bar an indicator holds 0.

Every value is computed from a fixed number of earlier bars in a fixed order. After the warm-up it is therefore
bit-identical wherever the series starts or ends, so live trading and a back-test get the same values.
"""

import math
from functools import singledispatch

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Float64Array

NEGLIGIBLE_WEIGHT = 1e-8  # below the resolution of float32 features


def compute_window_length(decay: complex) -> int:
    """Return the number of terms that `compute_decayed_sum` adds for `decay`."""
    term_count = math.log(NEGLIGIBLE_WEIGHT) / math.log(abs(decay)) if decay else 1
    return 1 << (math.ceil(term_count) - 1).bit_length()


@singledispatch
def compute_decayed_sum[Number: (np.float64, np.complex128)](
    x: NDArray[Number], decay: complex, window_length: int | None = None
) -> NDArray[Number]:
    """Return y with y[t] = x[t] + decay * y[t-1], by recursive doubling instead of a loop over t.

    The sum has `window_length` terms, a power of 2; by default all whose weight is not negligible.
    """
    y, offset = x.copy(), 1
    while offset < min(window_length or compute_window_length(decay), len(y)):
        y[offset:] += np.array(decay**offset, x.dtype) * y[:-offset]
        offset *= 2
    return y


def _get_lagged_views(x: Float64Array, period: int) -> list[Float64Array]:
    """Return `period` views whose i-th items form the window that ends at bar i + period - 1."""
    return [x[lag : lag + max(len(x) - period + 1, 0)] for lag in range(period)]


def compute_moving_mean(x: Float64Array, period: int) -> Float64Array:
    mean = np.zeros(len(x))
    for lagged in _get_lagged_views(x, period):
        mean[period - 1 :] += lagged
    return mean / period


def compute_rsi(price: Float64Array, period: int = 14) -> Float64Array:
    result = np.zeros(len(price))
    if len(price) <= period:
        return result

    def apply_wilder_smoothing(x: Float64Array) -> Float64Array:
        return compute_decayed_sum(np.append(x[:period].sum(), x[period:]), 1 - 1 / period)

    change = np.diff(price)
    gain, total = apply_wilder_smoothing(np.maximum(change, 0)), apply_wilder_smoothing(np.abs(change))
    result[period:] = 100 * np.divide(gain, total, out=np.full_like(gain, 0.5), where=total > 0)
    return result


def compute_cci(price: Float64Array, period: int = 14) -> Float64Array:
    result, mean = np.zeros(len(price)), compute_moving_mean(price, period)[period - 1 :]
    deviation = np.zeros(len(mean))
    for lagged in _get_lagged_views(price, period):
        deviation += np.abs(lagged - mean)
    # On a flat window only the mean's rounding error remains, and dividing by it would give ±66.67.
    is_varying = deviation > 1e-13 * period * np.abs(mean)
    np.divide(price[period - 1 :] - mean, 0.015 / period * deviation, out=result[period - 1 :], where=is_varying)
    return result


def compute_atr(high: Float64Array, low: Float64Array, close: Float64Array, period: int = 14) -> Float64Array:
    """Return the simple moving mean of the true range, as MetaTrader does; most libraries use Wilder's smoothing."""
    result = np.zeros(len(close))
    result[1:] = compute_moving_mean(np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1]), period)
    return result


def compute_ema_decay(period: int) -> float:
    return 1 - 2 / (period + 1)


def compute_macd(
    price: Float64Array, fast: int = 12, slow: int = 26, signal: int = 9
) -> tuple[Float64Array, Float64Array]:
    """Return the main line and its simple moving mean. Each EMA is stored as price - EMA, which starts at 0."""
    change = np.diff(price, prepend=price[:1])
    fast_distance, slow_distance = (
        compute_decayed_sum(decay * change, decay) for decay in (compute_ema_decay(fast), compute_ema_decay(slow))
    )
    main = slow_distance - fast_distance
    return main, compute_moving_mean(main, signal)
