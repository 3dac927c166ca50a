"""Repairs of valid rows that are not market moves: outliers, forward-filled bars, splits and partial days.

Each function returns the repaired bars with a note appended.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from trajectory.bars.quality import compute_adjacent_levels, find_jumps, find_spikes
from trajectory.bars.series import MAX_DIGITS, PRICE_COLUMNS, Bars, aggregate_bars
from trajectory.bars.statistics import compute_local_ranges
from trajectory.bars.symbols import is_forex_symbol, is_stock_symbol
from trajectory.bars.timeframes import DAY, HOUR, SATURDAY, SUNDAY, compute_weekdays, format_time
from trajectory.reader.checks import LocationFormatter

MIN_OUTLIER, OUTLIER_RANGES = 0.25, 25  # a reverting move is an outlier from this log size and this many typical ranges
MIN_FILLED_DURATION = 12 * HOUR  # of repeated prices that are dropped whatever their volume
SPLIT_RATIOS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
MAX_SPLIT_DEVIATION = 0.05


def _append_note(bars: Bars, note: str, **changes: Any) -> Bars:
    return replace(bars, notes=(*bars.notes, note), **changes)


def repair_outliers(bars: Bars, format_location: LocationFormatter) -> Bars:
    """Replace isolated prices that are far from the bars on both sides with the bar's other prices."""
    indices = find_spikes(bars, MIN_OUTLIER, OUTLIER_RANGES)
    if not len(indices):
        return bars
    level = compute_adjacent_levels(bars, indices)[0]
    prices = {name: getattr(bars, name).copy() for name in PRICE_COLUMNS}
    original = np.array([prices[name][indices] for name in PRICE_COLUMNS])
    distances = np.abs(np.log(original / level))
    opens, high, low, close = np.where(distances > distances.max(0) / 2, np.nan, original)
    opens = np.where(np.isnan(opens), level, opens)
    close = np.where(np.isnan(close), opens, close)
    repaired = opens, np.fmax.reduce([opens, high, close]), np.fmin.reduce([opens, low, close]), close
    for name, values in zip(PRICE_COLUMNS, repaired, strict=True):
        prices[name][indices] = values
    example = f"{original[distances[:, 0].argmax(), 0]:.10g} between prices near {level[0]:.10g}"
    location = f"{format_location(indices[0])}, {format_time(bars.time[indices[0]])}"
    return _append_note(
        bars, f"bars with an outlier price, repaired: {len(indices):,} (first: {location}, {example})", **prices
    )


def drop_filled_bars(bars: Bars) -> Bars:
    """Drop the bars that repeat the previous close or the previous bar while the market is closed."""
    is_flat = bars.high == bars.low
    is_copy = np.logical_and.reduce([getattr(bars, name)[1:] == getattr(bars, name)[:-1] for name in PRICE_COLUMNS])
    is_repeat = np.append(False, is_copy | is_flat[1:] & (bars.close[1:] == bars.close[:-1]))
    is_repeat[: np.argmin(is_flat)] = False  # no earlier bar was carried forward
    rows = np.flatnonzero(is_repeat)
    if not 0 < len(rows) <= 0.95 * len(bars):
        return bars
    run_lengths = np.diff(np.flatnonzero(np.diff(rows, prepend=-2) > 1), append=len(rows))
    # One unchanged daily bar may be a quiet day.
    is_filled = np.repeat(run_lengths >= max(MIN_FILLED_DURATION / bars.timeframe, 2), run_lengths)
    if np.mean(bars.tick_volume[~is_repeat] > 0) > 0.9:
        is_filled |= bars.tick_volume[rows] == 0
    rows = rows[is_filled]
    if not len(rows):
        return bars
    note = f"forward-filled bars of a closed market, dropped: {len(rows):,} (first: {format_time(bars.time[rows[0]])})"
    return _append_note(bars[np.delete(np.arange(len(bars)), rows)], note)


def adjust_splits(bars: Bars) -> Bars:
    """Undo each overnight gap of a share at a split ratio. Later prices are scaled, so no earlier bar changes."""
    if bars.synthetic or not is_stock_symbol(bars.symbol):
        return bars
    indices = find_jumps(bars, math.log(SPLIT_RATIOS[0]) - MAX_SPLIT_DEVIATION, 5)
    indices = indices[bars.time[indices] // DAY != bars.time[indices - 1] // DAY]
    gaps = np.log(bars.close[indices - 1] / bars.open[indices])
    ratios = SPLIT_RATIOS[np.abs(np.abs(gaps)[:, None] - np.log(SPLIT_RATIOS)).argmin(1)] ** np.sign(gaps)
    # A real crash can land near a small ratio, so those must match within a day's typical move.
    daily_ranges = compute_local_ranges(bars, indices) * math.sqrt(max(1, 8 * HOUR / bars.timeframe))
    tolerances = np.where(np.abs(gaps) < 0.5, np.minimum(daily_ranges, 0.02), MAX_SPLIT_DEVIATION)
    is_split = (np.abs(gaps - np.log(ratios)) < tolerances) & (bars.time[indices] - bars.time[indices - 1] < 10 * DAY)
    if not is_split.any():
        return bars
    indices, ratios = indices[is_split], ratios[is_split]
    steps = np.ones(len(bars))
    steps[indices] = ratios
    factors = np.cumprod(steps)
    digits = min(bars.digits + math.ceil(-math.log10(factors.min()) - 1e-9), MAX_DIGITS)
    point_factors = factors * 10 ** (digits - bars.digits)
    splits = ", ".join(
        f"{max(ratio, 1):g} for {max(1 / ratio, 1):g} on {format_time(bars.time[index])[:10]}"
        for index, ratio in zip(indices[:5], ratios, strict=False)
    )
    return _append_note(
        bars,
        f"splits: {len(indices):,} ({splits}); later prices were scaled to the earlier shares "
        "(--keep-splits trades the gaps)",
        **{name: (getattr(bars, name) * factors).round(digits) for name in PRICE_COLUMNS},
        tick_volume=bars.tick_volume / factors,
        spread=(bars.spread * point_factors).round(),
        open_spread=None if bars.open_spread is None else (bars.open_spread * point_factors).round(),
        digits=digits,
    )


def merge_partial_days(bars: Bars) -> Bars:
    """Merge the hours that a five-day market trades on Sunday into Monday, or those on Saturday into Friday."""
    if bars.timeframe != DAY or np.any(bars.time % DAY):
        return bars
    weekdays, ranges = compute_weekdays(bars.time), bars.high - bars.low
    counts = np.bincount(weekdays, minlength=7)
    for weekday, other_weekday, shift, name in (
        (SUNDAY, SATURDAY, DAY, "Sunday"),
        (SATURDAY, SUNDAY, -DAY, "Saturday"),
    ):
        is_partial = weekdays == weekday
        has_six_days = counts[weekday] and not counts[other_weekday] and counts[1:6].min() >= counts[weekday] / 2
        if has_six_days and (is_forex_symbol(bars.symbol) or np.median(ranges[is_partial]) < 0.75 * np.median(ranges)):
            note = f"partial daily bars on {name}, merged into the adjacent weekday: {counts[weekday]:,}"
            return _append_note(aggregate_bars(bars, bars.time + shift * is_partial, DAY), note)
    return bars
