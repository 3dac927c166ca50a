"""Joins the bars of several files into one series, after checking that they are one series."""

from dataclasses import replace

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, concatenate_bars
from trajectory.bars.time_zones import compute_week_schedules, describe_time_zone_shift
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, compute_open_times, format_time, format_timeframe
from trajectory.reader.options import ReadOptions
from trajectory.reader.repairs import adjust_splits, merge_partial_days
from trajectory.reader.rows import SourceBars

MAX_ZONE_OFFSET = 24 * HOUR
_MIN_SHARED_BARS, _MAX_COMPARED_BARS = 5, 2000


def join_parts(parts: list[SourceBars], symbol: str, timeframe: int | None, options: ReadOptions) -> Bars:
    """Join `parts` and resample them to `timeframe`. Where files overlap, the one that ends later wins."""
    for first, second in zip(parts, parts[1:], strict=False):
        if first.bars.synthetic != second.bars.synthetic and len(first.bars) and len(second.bars):
            raise NeuroNetError(f"{first.name} and {second.name} cannot be joined: only one of them is synthetic")
    notes = [f"; {note}" for part in parts for note in part.bars.notes]
    parts = sorted((part for part in parts if len(part.bars)), key=lambda part: int(part.bars.time[-1]))
    timeframes = sorted({part.bars.timeframe for part in parts} - {0})
    if not timeframes:
        raise NeuroNetError(
            f"too few bars to infer the timeframe: expected at least 2, got {len(parts)}{''.join(notes[:3])}"
        )
    if len(timeframes) > 1 and not timeframe:
        names = " and ".join(map(format_timeframe, timeframes))
        raise NeuroNetError(
            f"the files hold {names} bars; set --timeframe {format_timeframe(timeframes[-1])} to join them"
        )
    # Files of one timeframe are joined first, so that a resampled bar may span two of them.
    series = []
    for source_timeframe in timeframes:
        group = [part for part in parts if (part.bars.timeframe or timeframes[0]) == source_timeframe]
        bars = _merge_parts([SourceBars(part.name, replace(part.bars, timeframe=source_timeframe)) for part in group])
        bars = replace(bars, symbol=symbol)
        bars = bars if options.keep_splits else adjust_splits(bars)
        series.append(SourceBars(group[0].name, _resample_bars(bars, timeframe or source_timeframe)))
    bars = merge_partial_days(_merge_parts(sorted(series, key=lambda part: int(part.bars.time[-1]))))
    return bars if options.end is None else bars[: bars.index(options.end)]


def _resample_bars(bars: Bars, timeframe: int) -> Bars:
    resampled = bars.resample(timeframe)
    if 2 < len(resampled) < len(bars):
        counts = np.unique(compute_open_times(bars.time, timeframe), return_counts=True)[1]
        notes = tuple(
            f"the {name} {format_timeframe(timeframe)} bar is partial: it holds {counts[index]:,} shorter bars, "
            f"and a typical one {np.median(counts):,.0f}"
            for name, index in (("first", 0), ("last", -1))
            if counts[index] <= 0.75 * np.median(counts)
        )
        return replace(resampled, notes=bars.notes + notes)
    return resampled


def _merge_parts(parts: list[SourceBars]) -> Bars:
    if len(parts) == 1:
        return parts[0].bars
    notes = [f"{part.name}: {note}" if part.name else note for part in parts for note in part.bars.notes]
    for earlier, later in zip(parts, parts[1:], strict=False):
        _validate_continuity(earlier, later)
    if len({bool(part.bars.tick_volume.any()) for part in parts}) > 1:
        notes.append("only some of the files have volume")
    digits = max(part.bars.digits for part in parts)
    if any(part.bars.digits != digits for part in parts):
        notes.append(f"the files' prices have different numbers of decimals; a point is that of {digits} decimals")
    bars = concatenate_bars([part.bars for part in parts])
    order = np.argsort(bars.time, kind="stable")
    rows = order[np.append(np.diff(bars.time[order]) > 0, True)]
    if len(rows) < len(bars):
        notes.append(f"bars that are in more than one file, used once: {len(bars) - len(rows):,}")
    return replace(bars[rows], digits=digits, notes=tuple(notes))


def _measure_disagreement(first: Bars, second: Bars, offset: int) -> float:
    """Return the median price difference with `offset` subtracted from `second`'s times; inf for few shared bars."""
    indices = np.minimum(np.searchsorted(second.time, first.time + offset), len(second) - 1)
    is_shared = second.time[indices] == first.time + offset
    if is_shared.sum() < _MIN_SHARED_BARS:
        return np.inf
    differences = np.abs(first.open - second.open[indices]) + np.abs(first.close - second.close[indices])
    return float(np.median(differences[is_shared]))


def _describe_zone_offset(earlier: SourceBars, later: SourceBars) -> str:
    """Compare the time zones by the prices of shared bars or, without any, by the week's open."""
    first, second = earlier.bars, later.bars
    if first.timeframe >= DAY:
        return ""
    tail, step = first[-_MAX_COMPARED_BARS:], max(min(first.timeframe, HOUR), 30 * MINUTE)
    offsets = sorted(range(-MAX_ZONE_OFFSET, MAX_ZONE_OFFSET + 1, step), key=abs)
    differences = {offset: _measure_disagreement(tail, second, offset) for offset in offsets}
    offset = min(differences, key=differences.__getitem__)
    if differences[offset] < min(differences[0] / 3, float(np.median(tail.high - tail.low)) / 4):
        direction, name = "later" if offset > 0 else "earlier", later.name or "the second table"
        return f"the time zone differs: the same bars are {abs(offset) / HOUR:g} h {direction} in {name}"
    if differences[0] < np.inf:
        return ""
    schedules = compute_week_schedules(second[:200_000]), compute_week_schedules(first[-200_000:])
    return describe_time_zone_shift(schedules[0], "in the later file", schedules[1], "in the earlier one")


def _validate_continuity(earlier: SourceBars, later: SourceBars) -> None:
    """Check that the times and prices agree, because file names may be missing or wrong."""
    first, second = earlier.bars, later.bars
    prefix = f"{earlier.name or 'one table'} and {later.name or 'another'} are not one series"
    if offset := _describe_zone_offset(earlier, later):
        raise NeuroNetError(f"{prefix}: {offset}; convert them to one time zone")
    _, first_rows, second_rows = np.intersect1d(first.time, second.time, assume_unique=True, return_indices=True)
    if len(first_rows) > 2:
        differences = np.abs(first.open[first_rows] - second.open[second_rows])
        if np.median(differences) > np.mean(first.high[first_rows] - first.low[first_rows]) / 2 + first.point:
            first_row, second_row = first_rows[differences.argmax()], second_rows[differences.argmax()]
            raise NeuroNetError(
                f"{prefix}: at {format_time(first.time[first_row])} they open at {first.open[first_row]:.10g} and "
                f"{second.open[second_row]:.10g}; check the symbol and the time zone"
            )
        return
    next_row = min(second.index(int(first.time[-1])), len(second) - 1)
    # The bound on the move over the gap is 3%, plus a term that grows with the gap like a random walk.
    gap = abs(int(second.time[next_row]) - int(first.time[-1]))
    mean_range = float(np.mean(np.log(first.high[-1000:] / first.low[-1000:])))
    max_move = 0.03 + max(0.01 * (gap / DAY) ** 0.5, 4 * mean_range * (gap / first.timeframe + 6) ** 0.5)
    move = abs(np.log(second.open[next_row] / first.close[-1]))
    if move > (max_move + 1 if first.symbol and second.symbol else max_move):
        raise NeuroNetError(
            f"{prefix}: one ends at {first.close[-1]:.10g} and the other continues at {second.open[next_row]:.10g}; "
            "check the symbol and the price scale"
        )
