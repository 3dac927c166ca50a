"""The standard features and the account features as ONNX expressions, in float64.

A test holds them equal to trajectory/features and trajectory/orders/account.py. Every series is aligned at its end:
a function that reads earlier bars returns fewer values than it receives.
"""

import math
from typing import NamedTuple

import numpy as np

from neuronet.formats.onnx.builder import Value, concatenate, stack_last, where
from trajectory.bars.timeframes import DAY, MONTH, WEEK
from trajectory.features.indicators import compute_ema_decay, compute_window_length
from trajectory.features.standard import AppliedPrice, Indicators, get_price_columns
from trajectory.orders.account import YEAR, AccountState, compute_position_features

ACCOUNT_INPUT_SIZE = 10


class BarColumns(NamedTuple):
    """The columns of the input `bars`, oldest bar first."""

    time: Value
    open: Value
    high: Value
    low: Value
    close: Value
    tick_volume: Value


def _get_applied_price(bars: BarColumns, kind: AppliedPrice) -> Value:
    first, *others = (getattr(bars, name) for name in get_price_columns(kind))
    total: Value = sum(others, first)
    return total / (1 + len(others)) if others else total


def compute_decayed_sum(x: Value, decay: float, count: int, window_length: int | None = None) -> Value:
    """Return the last `count` values of y[t] = x[t] + decay * y[t-1], truncated as the indicators truncate it."""
    window_length, lag = window_length or compute_window_length(decay), 1
    y = x[-(count + window_length - 1) :]
    while lag < window_length:
        y = y[lag:] + decay**lag * y[:-lag]
        lag *= 2
    return y


def gather_windows(x: Value, period: int, count: int) -> Value:
    """Return (count, period): the windows that end at the last `count` values."""
    return x.take(len(x) - count - period + 1 + np.arange(count)[:, None] + np.arange(period))


def _compute_rsi(price: Value, period: int, count: int) -> Value:
    change = price[1:] - price[:-1]
    gain, total = (compute_decayed_sum(x, 1 - 1 / period, count) for x in (change.maximum(0), abs(change)))
    return 100 * where(total > 0, gain / total, 0.5)


def _compute_cci(price: Value, period: int, count: int) -> Value:
    windows = gather_windows(price, period, count)
    mean = windows.sum() / period
    deviation = abs(windows - mean.reshape(-1, 1)).sum()
    return where(deviation > 1e-13 * period * abs(mean), (price[-count:] - mean) / (0.015 / period * deviation), 0)


def _compute_macd(price: Value, indicators: Indicators, count: int) -> tuple[Value, Value]:
    change, signal_period = price[1:] - price[:-1], indicators.SignalPeriod
    decays = compute_ema_decay(indicators.FastPeriod), compute_ema_decay(indicators.SlowPeriod)
    fast_distance, slow_distance = (compute_decayed_sum(d * change, d, count + signal_period - 1) for d in decays)
    main = slow_distance - fast_distance
    return main[-count:], gather_windows(main, signal_period, count).mean()


def compute_bar_features(bars: BarColumns, indicators: Indicators, count: int) -> Value:
    """Return (count, 9): the standard features of the last `count` bars, oldest first."""
    true_range = bars.high[1:].maximum(bars.close[:-1]) - bars.low[1:].minimum(bars.close[:-1])
    columns = [
        *((price - bars.open)[-count:] for price in (bars.close, bars.high, bars.low)),
        bars.tick_volume[-count:] / 1000,
        _compute_rsi(_get_applied_price(bars, indicators.RSIPrice), indicators.RSIPeriod, count),
        _compute_cci(_get_applied_price(bars, indicators.CCIPrice), indicators.CCIPeriod, count),
        gather_windows(true_range, indicators.ATRPeriod, count).mean(),
        *_compute_macd(_get_applied_price(bars, indicators.MACDPrice), indicators, count),
    ]
    return stack_last(columns).astype(np.float32)


def compute_account_vector(account: Value, time: Value, feature_count: int) -> Value:
    """Return the Actor's account features from the input `account` and the int64 open `time` of the last bar."""
    balance, equity, previous_balance, previous_equity, *positions, max_lots = (
        account[0, index : index + 1] for index in range(ACCOUNT_INPUT_SIZE)
    )
    state = AccountState._make([balance, equity, *positions, time])
    periods = np.array([YEAR, MONTH, WEEK, DAY])
    # ONNX Runtime 1.14 has no Cos for float64, so the month's cosine is a shifted sine.
    angles = (time % periods).astype(np.float64) * (math.tau / periods) + [0, math.pi / 2, 0, 0]
    features = [
        *compute_position_features(state, previous_balance, previous_equity, max_lots, feature_count),
        angles.apply_unary("Sin"),
    ]
    return concatenate(features)[-feature_count:].astype(np.float32)
