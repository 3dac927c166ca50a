"""SEAL's indicators. Its RSI and MACD signal differ from MetaTrader's, which the other agents use.

Every value depends only on the last `LOOKBACK` bars, so live trading computes the same values as a back-test.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trajectory.bars.series import Bars, Float64Array
from trajectory.features.indicators import compute_atr, compute_moving_mean

LOOKBACK = 600


class IndicatorValues(NamedTuple):
    """One array per indicator, a value for each bar. Those before bar `LOOKBACK - 1` are still warming up."""

    price: Float64Array
    move: Float64Array
    atr: Float64Array
    rsi: Float64Array
    macd: Float64Array
    macd_signal: Float64Array
    bb_position: Float64Array
    stoch_k: Float64Array
    stoch_d: Float64Array
    vol_ratio: Float64Array
    ema_50: Float64Array
    ema_200: Float64Array

    def get_row(self, index: int) -> dict[str, float]:
        return {name: float(column[index]) for name, column in zip(self._fields, self, strict=True)}


def _build_windows(values: Float64Array, period: int) -> Float64Array:
    return sliding_window_view(np.pad(values, (period - 1, 0), "edge"), period)


def _compute_ema(values: Float64Array, period: int) -> Float64Array:
    """Return an exponential average, truncated where its weights are negligible or at `LOOKBACK` bars."""
    weights = (1 - 2 / (period + 1)) ** np.arange(min(10 * period, LOOKBACK))
    return np.convolve(np.pad(values, (len(weights) - 1, 0), "edge"), weights / weights.sum(), "valid")


def _compute_ratio(
    numerator: Float64Array, denominator: Float64Array, default: float, epsilon: float = 0.0
) -> Float64Array:
    return np.asarray(
        np.divide(numerator, denominator, out=np.full(len(numerator), default), where=denominator > epsilon)
    )


def compute_indicators(bars: Bars) -> IndicatorValues:
    close = bars.close
    move = np.diff(close, prepend=close[:1])
    macd = _compute_ema(close, 12) - _compute_ema(close, 26)
    lowest, highest = _build_windows(bars.low, 14).min(axis=1), _build_windows(bars.high, 14).max(axis=1)
    stoch_k = 100 * _compute_ratio(close - lowest, highest - lowest, 0.5)
    band = 4 * _build_windows(close, 20).std(axis=1, ddof=1)
    return IndicatorValues(
        price=close,
        move=move,
        atr=compute_atr(bars.high, bars.low, close, 14),
        rsi=100
        * _compute_ratio(compute_moving_mean(np.maximum(move, 0), 14), compute_moving_mean(np.abs(move), 14), 0.5),
        macd=macd,
        macd_signal=_compute_ema(macd, 9),
        # Twenty equal closes have a deviation of rounding noise, not of zero.
        bb_position=0.5 + _compute_ratio(close - compute_moving_mean(close, 20), band, 0.0, epsilon=bars.point / 1000),
        stoch_k=stoch_k,
        stoch_d=compute_moving_mean(stoch_k, 3),
        vol_ratio=_compute_ratio(bars.tick_volume, compute_moving_mean(bars.tick_volume, 20), 1.0),
        ema_50=_compute_ema(close, 50),
        ema_200=_compute_ema(close, 200),
    )


def select_decision_bars(bars: Bars, start: int, interval: int) -> NDArray[np.int64]:
    """Return the indices of the warmed-up bars from `start` on at whose close a decision is due.

    They are selected by timestamp, so they do not depend on where a file, a test or a live run begins.
    """
    index = np.arange(max(start, LOOKBACK - 1), len(bars))
    return np.asarray(index[(bars.time[index] // bars.timeframe + 1) % interval == 0])
