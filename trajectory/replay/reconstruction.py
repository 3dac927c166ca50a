"""Reconstructs bars from a .bd file, which holds only features: no prices, and times rounded to float32."""

import math

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, Float64Array, infer_digits
from trajectory.bars.symbols import SYNTHETIC_SYMBOL
from trajectory.bars.timeframes import DAY, TimestampArray, format_timeframe
from trajectory.features.indicators import compute_ema_decay
from trajectory.features.standard import BODY, HIGH, LOW, MACD, RSI, VOLUME, Indicators, bar_features, compute_warm_up
from trajectory.replay.passes import FeatureSeries, Float32Array, Int64Array
from trajectory.terms.symbol_terms import APPROXIMATE_USD_RATES

DEFAULT_PRICE_LEVEL = 200_000  # points: the first price, unless the symbol is a currency pair
SHIFTED_INDICATORS_NOTE = (
    "the indicators in this file are one bar ahead of their bars, as the original records them, and were aligned"
)
RECOMPUTED_INDICATORS_NOTE = (
    "the file's indicators do not have this model's settings, and were recomputed from its bars"
)
NO_GAPS_NOTE = (
    "the file's MACD does not have this model's periods, so each bar is assumed to open at the previous close"
)


class WindowAccumulator:
    """Receives a pass's windows in blocks, and retains only the rows that the previous window did not hold."""

    def __init__(self, window_length: int) -> None:
        self.window_length = window_length
        self.newest_rows: list[Float32Array] = []  # rows 0 and 1 of every window
        self.full_windows: dict[int, Float32Array] = {}  # by step: the windows that do not continue the one before
        self._last: Float32Array | None = None
        self._steps = 0

    def add_block(self, block: Float32Array) -> None:
        is_discontinuous = np.ones(len(block), bool)
        is_discontinuous[1:] = (block[1:, 1:, :RSI][:, :8] != block[:-1, :-1, :RSI][:, :8]).any((1, 2))
        is_discontinuous[0] = self._last is None or (block[0, 1:, :RSI][:8] != self._last[:-1, :RSI][:8]).any()
        self.full_windows |= {self._steps + int(step): block[step].copy() for step in np.flatnonzero(is_discontinuous)}
        self.newest_rows.append(block[:, :2].copy())
        self._last, self._steps = block[-1].copy(), self._steps + len(block)


def reconstruct_series(
    windows: WindowAccumulator, timestamps: Float32Array, symbol: str, timeframe: int, indicators: Indicators
) -> tuple[FeatureSeries, Int64Array, list[str]]:
    """Return one pass's series, each step's row in it, and notes on the assumptions made."""
    newest, preceding_count = np.concatenate(windows.newest_rows), windows.window_length - 1
    starts = np.array(list(windows.full_windows))
    is_continuation = np.ones(len(newest), bool)
    is_continuation[starts] = False
    # The original takes row 0's indicators from the bar still forming, so they change in the next window's row 1.
    has_changed = ~np.isclose(newest[1:, 1, RSI:], newest[:-1, 0, RSI:], 1e-4, 0)[is_continuation[1:]].all(1)
    indicator_shift = int(2 * has_changed.sum() > has_changed.size)
    step_features = np.column_stack([newest[:, 0, :RSI], newest[:, indicator_shift, RSI:]])
    rows = np.arange(len(step_features)) + preceding_count * np.cumsum(~is_continuation)
    features, time = np.empty((rows[-1] + 1, step_features.shape[1]), np.float32), np.empty(rows[-1] + 1, np.int64)
    features[rows], time[rows] = step_features, _recover_times(timestamps, timeframe)
    lags = np.arange(1, preceding_count + 1)
    for step, window in windows.full_windows.items():
        features[rows[step] - lags, :RSI] = window[1:, :RSI]
        features[rows[step] - lags, RSI:] = window[np.minimum(lags + indicator_shift, preceding_count), RSI:]
        time[rows[step] - lags] = time[rows[step]] - lags * timeframe
    discontinuities = rows[starts] - preceding_count

    bar_shapes = features[:, :RSI].astype(np.float64)
    digits = infer_digits(np.abs(bar_shapes[:, BODY]), np.abs(bar_shapes[:, HIGH]), np.abs(bar_shapes[:, LOW]))
    body, high, low = ((bar_shapes[:, column] * 10**digits).round() for column in (BODY, HIGH, LOW))
    close_changes = _recover_close_changes(
        features[:, MACD].astype(np.float64) * 10**digits, body, discontinuities, indicators
    )
    close = np.cumsum(body if close_changes is None else close_changes)
    opens = close - body
    opens += max(_estimate_price_level(symbol, digits), -2 * float((opens + np.minimum(low, body)).min()))
    open_prices, high_prices, low_prices, close_prices = (
        (opens + offset) / 10**digits
        for offset in (0, np.maximum(high, np.maximum(body, 0)), np.minimum(low, np.minimum(body, 0)), body)
    )
    synthetic = symbol.upper() == SYNTHETIC_SYMBOL
    bars = Bars(
        time,
        open_prices,
        high_prices,
        low_prices,
        close_prices,
        bar_shapes[:, VOLUME] * 1000,
        np.zeros(len(time)),
        symbol,
        timeframe,
        digits,
        synthetic,
    )
    notes = [SHIFTED_INDICATORS_NOTE] * indicator_shift + [NO_GAPS_NOTE] * (close_changes is None)
    warm_up_count = compute_warm_up(indicators) if _has_different_periods(bars, features, indicators) else 0
    if warm_up_count:
        features, notes = bar_features(bars, indicators), [*notes, RECOMPUTED_INDICATORS_NOTE]
    return FeatureSeries(bars, features, windows.window_length, warm_up_count, discontinuities[1:]), rows, notes


def _has_different_periods(bars: Bars, features: Float32Array, indicators: Indicators) -> bool:
    """Return whether `features` differ from those that `indicators` give. False if `bars` are too few to tell."""
    rows = slice(compute_warm_up(indicators), min(compute_warm_up(indicators) + 2000, len(bars)))
    if rows.stop - rows.start < 200:
        return False
    expected, actual = bar_features(bars[: rows.stop], indicators)[rows, RSI:], features[rows, RSI:]
    return bool(np.any(np.quantile(np.abs(expected - actual), 0.25, axis=0) > 0.005 * actual.std(0)))


def _estimate_price_level(symbol: str, digits: int) -> int:
    base, profit = symbol[:3].upper(), symbol[3:6].upper()
    return (
        round(APPROXIMATE_USD_RATES[base] / APPROXIMATE_USD_RATES[profit] * 10**digits)
        if base in APPROXIMATE_USD_RATES and profit in APPROXIMATE_USD_RATES
        else DEFAULT_PRICE_LEVEL
    )


def _recover_close_changes(
    macd: Float64Array, body: Float64Array, discontinuities: Int64Array, indicators: Indicators
) -> Float64Array | None:
    """Return the close-to-close changes in points, gaps included, by inverting MACD's linear filter."""
    fast, slow = compute_ema_decay(indicators.FastPeriod), compute_ema_decay(indicators.SlowPeriod)
    if indicators.MACDPrice != "PRICE_CLOSE" or fast == slow:
        return None
    close_changes = body.copy()
    close_changes[2:] = (macd[2:] - (fast + slow) * macd[1:-1] + fast * slow * macd[:-2]) / (slow - fast)
    unknown_rows = np.minimum(discontinuities[:, None] + np.arange(3), len(body) - 1)
    close_changes[unknown_rows] = body[unknown_rows]
    # The changes are whole points only if the periods are correct.
    return close_changes.round() if np.mean(np.abs(close_changes - close_changes.round()) < 0.1) > 0.9 else None


def _recover_times(timestamps: Float32Array, timeframe: int) -> TimestampArray:
    """Return the earliest bar times that round to `timestamps` and are a bar apart. At a gap, M1 can be 120 s off."""
    if not (timestamps.min() > 0 and timestamps.max() < 5e9):
        raise NeuroNetError("the times in the .bd file are not dates: it is damaged, or has another account layout")
    tolerance, grid = np.spacing(timestamps).astype(np.float64) / 2, math.gcd(timeframe, 1800)
    earliest = (np.ceil((timestamps - tolerance) / grid) * grid).astype(np.int64)
    min_offsets = np.arange(len(timestamps)) * min(timeframe, 28 * DAY)
    time = np.maximum.accumulate(earliest - min_offsets) + min_offsets
    steps = np.diff(timestamps.astype(np.float64))
    is_too_sparse = len(steps) > 10 and np.quantile(steps, 0.1) > 1.1 * timeframe + 2 * tolerance.max()
    if is_too_sparse or np.mean(time > timestamps + tolerance) > 0.05:
        interval = np.mean(steps[steps <= np.quantile(steps, 0.8)]) if len(steps) else 0
        raise NeuroNetError(
            f"the .bd file's steps are about {interval:,.0f} s apart, not {format_timeframe(timeframe)} bars"
        )
    return np.asarray(time, np.int64)
