"""The alpha model's inputs: dimensionless, causal features in named groups.

Every feature reads at most LOOKBACK_BARS bars and treats earlier moves as 0, so any slice with that much history gives
the same values as the full series.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import DAY
from trajectory.features.indicators import compute_decayed_sum

FeatureGroup = tuple[str, list[Float64Array]]

MAX_WINDOW_LENGTH = 2048  # also bounds the total memory of nested averages
LOOKBACK_BARS = MAX_WINDOW_LENGTH + 1
VOLATILITY_SPAN, LONG_VOLATILITY_SPAN = 60, 1024
MIN_RELATIVE_VOLATILITY = 5e-6  # of the price
FEATURE_LIMIT = 10
CHUNK_LENGTH = 1 << 15
TREND_SPANS = {"fast_trend": (1, 2, 4), "medium_trend": (8, 16, 32, 64), "slow_trend": (128, 256, 512, 1024)}
INTERACTION_SPANS = 2, 8, 32, 128
EVENT_SPANS = 1, 4, 16, 64
RANGE_LENGTHS = 16, 64, 256
CYCLE_PERIODS = 7, 10, 14, 20, 28, 40, 56, 80
LAG_COUNT = 12
TAIL_INTERVALS = {"large_moves": (2, 3.5), "extreme_moves": (3.5, 5)}  # in volatilities
ROUND_LEVEL_HARMONICS = 1, 2, 10
HOUR = 3600


def compute_window_length(span: float) -> int:
    """Return the number of bars, a power of 2, at which a moving average of `span` is truncated."""
    return min(1 << math.ceil(math.log2(6 * span)), MAX_WINDOW_LENGTH)


def compute_ema(values: Float64Array, span: float) -> Float64Array:
    """Return the truncated exponential moving average, which starts from 0."""
    return compute_decayed_sum(values / span, 1 - 1 / span, compute_window_length(span))


@functools.singledispatch  # the ONNX export registers a version for padded windows
def compute_mean(values: Float64Array, span: float) -> Float64Array:
    """Return `compute_ema` divided by the sum of its weights, so that it is unbiased on the first bars too."""
    weight_sums = 1 - (1 - 1 / span) ** np.arange(1, min(len(values), compute_window_length(span)) + 1)
    divisors: Float64Array = np.pad(weight_sums, (0, len(values) - len(weight_sums)), "edge")
    return compute_ema(values, span) / divisors


def compute_moves(close: Float64Array) -> Float64Array:
    moves: Float64Array = np.diff(close, prepend=close[0])
    return moves


def compute_volatility(close: Float64Array, span: float = VOLATILITY_SPAN) -> Float64Array:
    """Return the recent mean absolute close-to-close move, in price units."""
    return compute_mean(np.abs(compute_moves(close)), span) + MIN_RELATIVE_VOLATILITY * close


def _smooth_values(values: Float64Array, spans: tuple[int, ...]) -> list[Float64Array]:
    """Return moving averages that are scaled to about the standard deviation of independent `values`."""
    return [compute_ema(values, span) * span**0.5 for span in spans]


def _shift_values(values: Float64Array, lag: int, fill_value: float = 0.0) -> Float64Array:
    return np.concatenate([np.full(min(lag, len(values)), fill_value), values[:-lag]])


def _compute_rolling_max(values: Float64Array, length: int) -> Float64Array:
    """`length` must be a power of 2."""
    for exponent in range(length.bit_length() - 1):
        values = np.maximum(values, _shift_values(values, 1 << exponent, -np.inf))
    return values


def _encode_categories(index: NDArray[np.int64], category_count: int, scale: Float64Array) -> list[Float64Array]:
    """Return centred one-hot columns, which cannot express a constant drift."""
    offset = scale / category_count
    return [np.where(index == category, scale, 0) - offset for category in range(category_count)]


def iterate_feature_groups(bars: Bars, custom_features: dict[str, Float64Array]) -> Iterator[FeatureGroup]:
    """Yield each group's name and columns. `custom_features` holds standardized columns, one group each."""
    close, moves = bars.close, compute_moves(bars.close)
    volatility, long_volatility = compute_volatility(close), compute_volatility(close, LONG_VOLATILITY_SPAN)
    inverse_ratio = long_volatility / volatility
    standardized_moves = moves / _shift_values(volatility, 1, np.inf)
    bounded_moves = standardized_moves.clip(-4, 4)

    trends: dict[int, Float64Array] = {}
    for name, spans in TREND_SPANS.items():
        trends |= {
            span: average / volatility for span, average in zip(spans, _smooth_values(moves, spans), strict=True)
        }
        yield name, [trends[span] for span in spans]
    base_trends = [trends[span] for span in INTERACTION_SPANS]
    yield "strong_trend", [trend - trend.clip(-1.5, 1.5) for trend in base_trends]
    yield "lagged_moves", [_shift_values(bounded_moves, lag) for lag in range(1, LAG_COUNT + 1)]
    yield "direction", _smooth_values(np.tanh(2 * standardized_moves), EVENT_SPANS)
    for name, (lower, upper) in TAIL_INTERVALS.items():
        yield (
            name,
            _smooth_values(
                standardized_moves.clip(-upper, upper) - standardized_moves.clip(-lower, lower), EVENT_SPANS
            ),
        )
    yield "wicks", _smooth_values((bars.high + bars.low - bars.open - close) / volatility, EVENT_SPANS)
    for period in CYCLE_PERIODS:
        decay = (1 - 1 / period) * np.exp(2j * np.pi / period)
        wave = compute_decayed_sum(moves.astype(np.complex128), decay, compute_window_length(period))
        yield f"cycle_{period}", [part / (volatility * period**0.5) for part in (wave.real, wave.imag)]

    range_positions, breakouts = [], []
    for length in RANGE_LENGTHS:
        highest, lowest = _compute_rolling_max(bars.high, length), -_compute_rolling_max(-bars.low, length)
        range_positions.append((2 * close - highest - lowest) / (highest - lowest + volatility))
        breakout = (close > _shift_values(highest, 1, np.inf)) * 1.0 - (close < _shift_values(lowest, 1, -np.inf))
        breakouts += _smooth_values(breakout, (2, 16))
    yield "range_position", range_positions
    yield "range_extreme", [position - position.clip(-0.6, 0.6) for position in range_positions]
    yield "breakout", breakouts

    regime = np.tanh(-4 * np.log(inverse_ratio))
    relative_volume = np.log((bars.tick_volume + 1) / (compute_mean(bars.tick_volume, VOLATILITY_SPAN) + 1))
    yield "activity", [regime, *_smooth_values(relative_volume, (1, 16))]
    yield "trend_by_volatility", [trend * regime for trend in base_trends]
    yield "trend_by_volume", _smooth_values(bounded_moves * relative_volume.clip(-2, 2), EVENT_SPANS)
    yield "volume_spikes", _smooth_values(np.sign(moves) * (relative_volume - 0.5).clip(0, 1), EVENT_SPANS)
    pairs = [(trends[fast], np.tanh(trends[slow])) for fast, slow in ((2, 32), (8, 128), (32, 512))]
    yield "trend_by_trend", [fast * slow for fast, slow in pairs]
    yield "trend_by_trend_strength", [fast * (np.abs(slow) - 0.5) for fast, slow in pairs]
    level_phase = 2 * np.pi * close / 10 ** np.floor(np.log10(close / 50))
    yield "round_levels", [np.sin(harmonic * level_phase) for harmonic in ROUND_LEVEL_HARMONICS]

    # Calendar features describe the next bar. Those that would be constant on this timeframe are 0.
    next_time = bars.time + bars.timeframe
    is_intraday, is_intrahour, is_intraweek = (bars.timeframe < period for period in (DAY, HOUR, 7 * DAY))
    day_phase = 2 * np.pi * (next_time % DAY) / DAY
    waves = [wave(harmonic * day_phase) * is_intraday for harmonic in (1, 2, 3, 4) for wave in (np.sin, np.cos)]
    yield "trend_by_time", [trend * wave for wave in waves[:4] for trend in base_trends]
    yield "session", [wave * inverse_ratio for wave in waves]
    yield "hour", _encode_categories(next_time // HOUR % 24, 24, inverse_ratio * is_intraday)
    yield "minute", _encode_categories(next_time // 300 % 12, 12, inverse_ratio * is_intrahour)
    yield "weekday", _encode_categories(next_time // DAY % 7, 7, inverse_ratio * is_intraweek)

    for name, column in custom_features.items():
        yield name, [column, column * inverse_ratio, np.tanh(2 * column), np.abs(column) - 0.8]
    for symbol, other in bars.context.items():
        is_known = np.isfinite(other.close)
        other_close = np.where(is_known, other.close, other.close[is_known.argmax()] if is_known.any() else 1)
        other_moves = compute_moves(other_close) / compute_volatility(other_close)
        yield symbol, [other_moves, _shift_values(other_moves, 1), _shift_values(other_moves, 2)]
        yield symbol, _smooth_values(other_moves, EVENT_SPANS[1:])


def iterate_feature_chunks(
    bars: Bars, custom_features: dict[str, Float32Array], start: int, stop: int
) -> Iterator[tuple[slice, Float32Array]]:
    """Yield (rows, features) for the rows from `start` to `stop`; `features` has the shape (columns, rows)."""
    for first in range(start, stop, CHUNK_LENGTH):
        history = slice(max(first - LOOKBACK_BARS + 1, 0), min(first + CHUNK_LENGTH, stop))
        custom_chunk = {name: column[history].astype(np.float64) for name, column in custom_features.items()}
        groups = iterate_feature_groups(bars[history], custom_chunk)
        features = np.array([column[first - history.start :] for _, group in groups for column in group], np.float32)
        yield slice(first, history.stop), features.clip(-FEATURE_LIMIT, FEATURE_LIMIT, out=features)
