"""When and where stops fill. Study's outcome kernel restates these rules, and a test holds the two equal.

Bars hold bids, and ask = bid + the bar's spread. A buy opens at the ask and is valued and closed at the bid; a sell
opens at the bid and is valued and closed at the ask. A bar is four ticks: the open, the two extremes in the order of
`is_low_first`, the close. That order does not tell which level a bar reached first, so a position whose SL and TP are
both within the bar gets its TP if `compute_tie_breaker` is below `compute_tp_probability`, and else its SL.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Bars
from trajectory.orders.broker import DealReason
from trajectory.terms.symbol_terms import SymbolTerms

PRICE_TOLERANCE = 1e-3  # points: prices are decimal, so touching a level must survive binary rounding
_HASH_MODULUS = 2**31 - 1


def is_low_first(bars: Bars) -> NDArray[np.bool_]:
    """Return whether each bar visits its low before its high. A rising bar does; a doji inverts the previous bar."""
    index = np.arange(len(bars))
    last_non_doji = np.maximum.accumulate(np.where(bars.close != bars.open, index, 0))
    return np.asarray((bars.close >= bars.open)[last_non_doji] ^ ((index - last_non_doji) % 2 == 1))


def compute_stop_distances(terms: SymbolTerms, spread: float, tp: float, sl: float) -> tuple[float, float]:
    """Round `tp` and `sl`, in points from the entry price, to whole ticks. A distance that is too small becomes 0."""
    tick_points = terms.tick_size * 10**terms.digits or 1.0
    tp, sl = int(tp / tick_points + 0.5) * tick_points, int(sl / tick_points + 0.5) * tick_points
    min_distance = (terms.stops_level if terms.stops_level > 1 else 1.0) + spread + PRICE_TOLERANCE
    return tp if tp > 2 * min_distance else 0.0, sl if sl > min_distance else 0.0


def find_stop_fill(
    side: int, price: float, sl: float, tp: float, is_gap: bool, tolerance: float
) -> tuple[DealReason, float] | None:
    """Return the level that a tick at the closing-side `price` triggers and its fill price, or None.

    The fill is at the level, or at `price` if `is_gap`.
    """
    if sl and side * (price - sl) <= tolerance:
        return "sl", price if is_gap else sl
    if tp and side * (tp - price) <= tolerance:
        return "tp", price if is_gap else tp
    return None


def compute_tp_probability(tp_distance: float, sl_distance: float, bar_range: float) -> float:
    """Return the probability that the TP fills first in a bar that reaches both levels. It can be negative.

    The distances are from the bar's open. In a wide bar the probability is a random walk's. Where the levels span most
    of `bar_range` it is reduced, so that no pair of distances earns on a random walk.
    """
    span = tp_distance + sl_distance
    probability = sl_distance / span
    return probability * (1 - 2 * (1 - probability) * (span / bar_range) ** 3)


def compute_tie_breaker(time: Any) -> Any:
    """Return a pseudo-random number in [0, 1) for the bar that opens at `time`, an int or an int64 array."""
    residue = time % _HASH_MODULUS
    return residue * residue % _HASH_MODULUS * residue % _HASH_MODULUS / _HASH_MODULUS
