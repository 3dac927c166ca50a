"""The nine features of a bar. Study, Test, Research and live trading share this implementation."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Bars, Float64Array
from trajectory.features.indicators import (
    compute_atr,
    compute_cci,
    compute_ema_decay,
    compute_macd,
    compute_rsi,
    compute_window_length,
)
from trajectory.reader import BarSource, convert_bars

FEATURE_NAMES = (
    "close - open",
    "high - open",
    "low - open",
    "tick volume / 1000",
    "RSI",
    "CCI",
    "ATR",
    "MACD",
    "signal",
)
BODY, HIGH, LOW, VOLUME, RSI, CCI, ATR, MACD, SIGNAL = range(len(FEATURE_NAMES))
MIN_WARM_UP_BARS = 300
_CHUNK_SIZE = 1 << 15  # bars whose intermediate arrays stay in the cache

Period = Annotated[int, msgspec.Meta(ge=1, le=1000)]
AppliedPrice = Literal[
    "PRICE_CLOSE", "PRICE_OPEN", "PRICE_HIGH", "PRICE_LOW", "PRICE_MEDIAN", "PRICE_TYPICAL", "PRICE_WEIGHTED"
]
_PRICE_COMPONENTS = {
    "PRICE_MEDIAN": ("high", "low"),
    "PRICE_TYPICAL": ("high", "low", "close"),
    "PRICE_WEIGHTED": ("high", "low", "close", "close"),
}


class Indicators(msgspec.Struct, forbid_unknown_fields=True):
    RSIPeriod: Period = 14
    RSIPrice: AppliedPrice = "PRICE_CLOSE"
    CCIPeriod: Period = 14
    CCIPrice: AppliedPrice = "PRICE_TYPICAL"
    ATRPeriod: Period = 14
    FastPeriod: Period = 12
    SlowPeriod: Period = 26
    SignalPeriod: Period = 9
    MACDPrice: AppliedPrice = "PRICE_CLOSE"


def compute_warm_up(indicators: Indicators) -> int:
    """Return the first row whose features do not depend on where the series starts."""
    return max(
        MIN_WARM_UP_BARS,
        indicators.RSIPeriod + compute_window_length(1 - 1 / indicators.RSIPeriod),
        indicators.SignalPeriod
        + compute_window_length(compute_ema_decay(max(indicators.FastPeriod, indicators.SlowPeriod))),
        indicators.CCIPeriod,
        indicators.ATRPeriod,
    )


def get_price_columns(price_type: AppliedPrice) -> tuple[str, ...]:
    """Return the names of the `Bars` columns whose mean is `price_type`."""
    return _PRICE_COMPONENTS.get(price_type, (price_type.removeprefix("PRICE_").lower(),))


def compute_applied_price(bars: Bars, price_type: AppliedPrice) -> Float64Array:
    parts = [getattr(bars, name) for name in get_price_columns(price_type)]
    return np.asarray(sum(parts) / len(parts))


def bar_features(bars: BarSource, indicators: Indicators | None = None) -> NDArray[np.float32]:
    """Return shape (bars, 9), oldest first. Row i uses no later bar; rows before `compute_warm_up` are invalid."""
    bars, indicators = convert_bars(bars), indicators or Indicators()
    features, warm_up_bars = np.empty((len(bars), len(FEATURE_NAMES)), np.float32), compute_warm_up(indicators)
    for start in range(0, len(bars), _CHUNK_SIZE):
        first = max(start - warm_up_bars, 0)
        for index, column in enumerate(_compute_columns(bars[first : start + _CHUNK_SIZE], indicators)):
            features[start : start + _CHUNK_SIZE, index] = column[start - first :]
    return features


def _compute_columns(bars: Bars, indicators: Indicators) -> tuple[Float64Array, ...]:
    return (
        bars.close - bars.open,
        bars.high - bars.open,
        bars.low - bars.open,
        bars.tick_volume / 1000,
        compute_rsi(compute_applied_price(bars, indicators.RSIPrice), indicators.RSIPeriod),
        compute_cci(compute_applied_price(bars, indicators.CCIPrice), indicators.CCIPeriod),
        compute_atr(bars.high, bars.low, bars.close, indicators.ATRPeriod),
        *compute_macd(
            compute_applied_price(bars, indicators.MACDPrice),
            indicators.FastPeriod,
            indicators.SlowPeriod,
            indicators.SignalPeriod,
        ),
    )
