"""SEAL's state vector."""

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Bars, Float64Array
from trajectory.seal.indicators import IndicatorValues

STATE_SIZE = 11


def compute_states(bars: Bars, indicators: IndicatorValues, index: NDArray[np.int64]) -> Float64Array:
    """Return shape (len(index), STATE_SIZE), not standardised. Distances are in ATRs, a scale common to all symbols."""
    current = IndicatorValues(*(column[index] for column in indicators))
    unit = np.maximum(current.atr, bars.point)
    distances = (
        current.macd,
        current.macd - current.macd_signal,
        current.ema_50 - current.price,
        current.ema_200 - current.price,
        current.move,
    )
    return np.column_stack(
        [
            current.rsi,
            np.log(unit / current.price),
            np.log1p(current.vol_ratio),
            current.bb_position,
            current.stoch_k,
            current.stoch_d,
            *(distance / unit for distance in distances),
        ]
    )
