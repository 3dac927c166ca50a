"""The data-quality check of every command: what the reader repaired, and what remains suspicious in a period."""

from collections.abc import Iterator

import numpy as np

from trajectory.bars.rollover import find_weekends
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.statistics import compute_local_ranges, compute_robust_mean
from trajectory.bars.symbols import is_forex_symbol
from trajectory.bars.time_zones import compute_week_schedules, describe_time_zone_shift
from trajectory.bars.timeframes import DAY, HOUR, SATURDAY, WEEK, compute_weekdays, format_time

MIN_SPIKE, SPIKE_RANGES = 0.01, 12  # a reverting move is reported from this log size and this many typical ranges
MIN_JUMP, JUMP_RANGES = 0.15, 8  # the same for a gap between two bars
MIN_OUTAGE, MAX_FOREX_HOLIDAY, MAX_HOLIDAY = 3 * HOUR, 40 * HOUR, 3 * DAY  # without the weekend
_MAX_CANDIDATES = 20_000


def describe_quality(bars: Bars, start: int = 0) -> list[str]:
    """Return one sentence for each repair by the reader and each kind of finding in `bars[start:]`."""
    period = bars[max(start - 1, 0) :]
    if len(period) < 3:
        return list(bars.notes)
    checks = (_describe_spikes, _describe_jumps, _describe_missing_bars, _describe_spreads, _describe_zone_change)
    return [*bars.notes, *(finding for check in checks for finding in check(period))]


def compute_adjacent_levels(bars: Bars, indices: np.ndarray) -> tuple[Float64Array, Float64Array]:
    """Return the median close of the three bars before and of the three bars after each index."""
    offsets = np.arange(1, 4)
    # The first bars use later closes on both sides, and the last bar earlier ones.
    before = np.where(indices[:, None] >= offsets, indices[:, None] - offsets, indices[:, None] + offsets)
    after = np.where(indices[:, None] < len(bars) - 1, indices[:, None] + offsets, before)
    return np.median(bars.close[np.minimum(before, len(bars) - 1)], axis=1), np.median(
        bars.close[np.minimum(after, len(bars) - 1)], axis=1
    )


def find_spikes(bars: Bars, min_size: float, min_ranges: float) -> np.ndarray:
    """Return the indices of bars whose high or low is far from the price level both before and after them.

    The log distance must exceed `min_size`, `min_ranges` typical ranges, and 4 times the change of the level.
    """
    ratios = bars.high / bars.low
    gaps = np.exp(np.abs(np.log(bars.open[1:] / bars.close[:-1])))
    ratios[1:] *= gaps
    ratios[:-1] *= gaps
    indices = _select_largest(ratios, np.exp(min_size))
    before, after = compute_adjacent_levels(bars, indices)
    upward, downward = bars.high[indices] / np.maximum(before, after), np.minimum(before, after) / bars.low[indices]
    limits = np.maximum(min_ranges * compute_local_ranges(bars, indices), 4 * np.abs(np.log(after / before)))
    return np.asarray(indices[np.log(np.maximum(upward, downward)) > np.maximum(limits, min_size)])


def find_jumps(bars: Bars, min_size: float, min_ranges: float) -> np.ndarray:
    """Return the indices of bars whose log gap to the last close exceeds `min_size` and `min_ranges` ranges."""
    ratios = np.maximum(bars.open[1:] / bars.close[:-1], bars.close[:-1] / bars.open[1:])
    indices = _select_largest(ratios, np.exp(min_size)) + 1
    return np.asarray(indices[np.log(ratios[indices - 1]) > min_ranges * compute_local_ranges(bars, indices)])


def _select_largest(values: np.ndarray, threshold: float) -> np.ndarray:
    indices = np.flatnonzero(values > threshold)
    return np.sort(indices[np.argsort(values[indices])[-_MAX_CANDIDATES:]])


def _describe_spikes(bars: Bars) -> Iterator[str]:
    if len(indices := find_spikes(bars, MIN_SPIKE, SPIKE_RANGES)):
        index = indices[np.argmax(bars.high[indices] / bars.low[indices])]
        yield (
            f"bars with a price spike that reverts at once, used as recorded: {len(indices):,} "
            f"(largest: {format_time(bars.time[index])}, low {bars.low[index]:.10g}, high {bars.high[index]:.10g})"
        )


def _describe_jumps(bars: Bars) -> Iterator[str]:
    if len(indices := find_jumps(bars, MIN_JUMP, JUMP_RANGES)):
        index = indices[0]
        yield (
            f"price jumps, traded as real moves: {len(indices):,} (first: {format_time(bars.time[index])}, "
            f"from {bars.close[index - 1]:.10g} to {bars.open[index]:.10g}); check for a split or a contract roll"
        )


def _describe_missing_bars(bars: Bars) -> Iterator[str]:
    """Report gaps longer than the market's holidays, and gaps of hours that end at an unusual time of day."""
    gaps = np.flatnonzero(np.diff(bars.time) > 1.5 * bars.timeframe)
    starts, ends = bars.time[gaps] + bars.timeframe, bars.time[gaps + 1]
    durations = ends - starts
    if np.mean(compute_weekdays(bars.time) == SATURDAY) > 0.1:
        is_missing = durations > MIN_OUTAGE
    else:
        durations = durations - 2 * DAY * np.isin(ends, find_weekends(bars)[1])
        is_missing = durations > (MAX_FOREX_HOLIDAY if is_forex_symbol(bars.symbol) else MAX_HOLIDAY)
        _, groups, counts = np.unique(ends % DAY // HOUR, return_inverse=True, return_counts=True)
        is_missing |= (durations > MIN_OUTAGE) & (counts[groups] < 3) & (counts.max(initial=0) >= 3)
    if is_missing.any():
        longest = np.argmax(durations * is_missing)
        yield (
            f"periods without bars that are not weekends or session breaks: {is_missing.sum():,} (longest: "
            f"{format_time(starts[longest])} to {format_time(ends[longest])}); positions are held through them"
        )


def _describe_spreads(bars: Bars) -> Iterator[str]:
    spread = float(np.median(bars.spread)) * bars.point
    if len(indices := np.flatnonzero(bars.spread * bars.point > np.maximum(50 * spread, 0.01 * bars.open))):
        yield (
            f"bars with an outlier spread, charged as recorded: {len(indices):,} "
            f"(first: {format_time(bars.time[indices[0]])}, {bars.spread[indices[0]]:g} points)"
        )
    if spread > max(0.005 * float(np.median(bars.close)), compute_robust_mean(bars.high - bars.low)):
        yield (
            f"at {bars.digits} digits the median spread is {spread:.6g}, more than a bar's range; "
            "if the symbol has more digits, set digits under [terms]"
        )


def _describe_zone_change(bars: Bars) -> Iterator[str]:
    duration = min(5 * WEEK, int(bars.time[-1] - bars.time[0]) // 2)
    first, last = bars[: bars.index(bars.time[0] + duration)], bars[bars.index(bars.time[-1] - duration) :]
    if duration >= 2 * WEEK:
        schedules = compute_week_schedules(last), compute_week_schedules(first)
        if shift := describe_time_zone_shift(schedules[0], "at the end of the bars", schedules[1], "at their start"):
            yield shift
