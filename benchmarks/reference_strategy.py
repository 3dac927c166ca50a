"""The reference strategy: it trades a synthetic market's known signal, and agents are measured against it."""

import numpy as np
from numpy.typing import NDArray

from trajectory.backtest.loop import Policy, position_policy


def build_reference_policy(signal: NDArray[np.floating], spread: float, sl: float = 1.0) -> Policy:
    """Hold a full position on the side of `signal` where it forecasts more points than `spread`, else the last side."""
    is_strong = np.abs(signal) > spread
    last_strong_index = np.maximum.accumulate(np.where(is_strong, np.arange(len(signal)), 0))
    return position_policy((np.sign(signal) * is_strong)[last_strong_index], sl=sl)
