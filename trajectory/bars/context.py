"""Other symbols' bars as inputs, aligned with the traded symbol's rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, aggregate_bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.time_zones import compute_week_schedules, describe_time_zone_shift
from trajectory.bars.timeframes import compute_close_times


def attach_context(bars: Bars, context: Mapping[str, Bars]) -> Bars:
    """Return `bars` with each series of `context` aligned to its rows, as `bars.context[symbol]`."""
    schedules = compute_week_schedules(bars)
    aligned, notes = dict(bars.context), list(bars.notes)
    for symbol, other in context.items():
        if not symbol:
            raise NeuroNetError("a context series has no symbol; name its file like GBPUSD_M15.csv")
        if is_same_symbol(symbol, bars.symbol):
            raise NeuroNetError(f"the context symbol {symbol} is the traded symbol; expected another symbol")
        # A clock that runs behind would deliver the context's bars before they have closed.
        if shift := describe_time_zone_shift(compute_week_schedules(other), f"in {symbol}", schedules, "in the bars"):
            raise NeuroNetError(f"{shift}; context bars must be in the time zone of the traded bars")
        aligned[symbol] = align_bars(replace(other, symbol=symbol), bars)
        notes += [f"{symbol}: {note}" for note in other.notes]
        for is_outside, side in (
            (np.isnan(aligned[symbol].close), "before its first bar"),
            (bars.time > other.time[-1] + other.timeframe, "after its last bar"),
        ):
            if is_outside.mean() > 0.01:
                notes.append(f"the context symbol {symbol} has no data for {is_outside.sum():,} bars {side}")
    return replace(bars, context=aligned, notes=tuple(notes))


def align_bars(other: Bars, bars: Bars) -> Bars:
    """Return `other` with the rows of `bars`.

    Row i aggregates the bars of `other` that closed after row i - 1 and no later than row i. Without such a bar it is
    flat at the last close, with volume 0. Prices are NaN until the first bar of `other` has closed.
    """
    close_times = compute_close_times(bars.time, bars.timeframe)
    other_close_times = compute_close_times(other.time, other.timeframe)
    if not len(other) or not len(bars) or other_close_times[0] > close_times[-1] or other.time[-1] < bars.time[0]:
        raise NeuroNetError(f"the context ({other}) does not overlap the traded bars ({bars})")
    first, end = np.searchsorted(other_close_times, [bars.time[0], close_times[-1]], "right")
    target_rows = np.searchsorted(close_times, other_close_times[first:end])
    last_closed = np.searchsorted(other_close_times, close_times, "right") - 1
    close = np.where(last_closed < 0, np.nan, other.close[last_closed])
    aligned = replace(
        Bars(bars.time, close.copy(), close.copy(), close.copy(), close, np.zeros(len(bars)), np.zeros(len(bars))),
        symbol=other.symbol,
        timeframe=bars.timeframe,
        digits=other.digits,
        synthetic=other.synthetic,
    )
    if len(target_rows):
        merged = aggregate_bars(other[first:end], target_rows, bars.timeframe)
        for name in ("open", "high", "low", "tick_volume", "spread"):
            getattr(aligned, name)[merged.time] = getattr(merged, name)
    return aligned
