"""Validation of parsed rows. A few inconsistent bars are repaired and counted; a systematic error is rejected."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.series import PRICE_COLUMNS, Float64Array
from trajectory.bars.symbols import is_near_parity
from trajectory.bars.timeframes import DAY, HOUR, MONTH, WEEK, TimestampArray, format_time, format_timeframe

MAX_REPAIR_FRACTION = 0.1  # of the bars, for each kind of repair
_LOST_SEPARATOR = (
    "prices have lost their decimal point, as when a spreadsheet reads it as a thousands separator; export them again"
)
Columns = dict[str, Float64Array]
LocationFormatter = Callable[[int], str]  # bar or row index -> "line 12"


def is_repairable(invalid_count: int, bar_count: int) -> bool:
    return invalid_count <= max(MAX_REPAIR_FRACTION * bar_count, 1)


def validate_prices(data: Columns, has_price_names: bool, format_location: LocationFormatter) -> list[str]:
    """Validate and repair the price columns in place. Without `has_price_names`, open and close may be swapped."""
    notes = _repair_thousands(data, format_location)
    _validate_scale(data, format_location)
    notes += _repair_range(data, format_location)
    max_gap = 10 * np.mean(np.minimum(data["high"] - data["low"], 0.1 * data["low"]))  # so that no outlier decides
    forward_gaps = np.minimum(np.abs(data["open"][1:] - data["close"][:-1]), max_gap).sum()
    backward_gaps = np.minimum(np.abs(data["close"][1:] - data["open"][:-1]), max_gap).sum()
    if len(data["open"]) >= 10 and backward_gaps < forward_gaps / 2:
        if has_price_names:
            raise NeuroNetError(
                f"{format_bar(data, format_location, 1)}: the columns contradict their header: bars close at the "
                "previous bar's open, so open and close are swapped or the dates are reversed"
            )
        data["open"], data["close"] = data["close"], data["open"]
    return notes


def format_bar(data: Columns, format_location: LocationFormatter, index: int) -> str:
    return f"{format_location(index)} ({', '.join(f'{name} {data[name][index]:.10g}' for name in PRICE_COLUMNS)})"


def _reduce_prices(data: Columns, function: np.ufunc) -> Float64Array:
    result = function(data["open"], data["close"])
    return np.asarray(function(function(result, data["high"], out=result), data["low"], out=result))


def _repair_thousands(data: Columns, format_location: LocationFormatter) -> list[str]:
    """Restore 1.043 from 1043, which a spreadsheet writes while it keeps 1.04295. The bar's other prices show it."""
    min_prices = _reduce_prices(data, np.minimum)
    matches = {}
    for name in PRICE_COLUMNS:
        indices = np.flatnonzero(data[name] > 900 * min_prices)
        values = data[name][indices]
        matches[name] = indices[(values < 1100 * min_prices[indices]) & (values == values.round())]
    repaired = np.unique(np.concatenate(list(matches.values())))
    if not 0 < len(repaired) <= MAX_REPAIR_FRACTION / 2 * len(min_prices):
        return []
    for name, indices in matches.items():
        data[name][indices] /= 1000
    location = format_location(repaired[0])
    return [f"bars repaired where a price like 1.043 had become 1043: {len(repaired):,} (first: {location})"]


def validate_price_magnitude(symbol: str, price: float, digits: int, format_location: LocationFormatter) -> list[str]:
    """Detect a decimal separator that is missing from all prices: `price` must be below 10 for a major pair."""
    if not is_near_parity(symbol) or price < 10:
        return []
    if digits == 3:
        raise NeuroNetError(
            f"{format_location(0)}: expected a {symbol} price below 10, got {price:.10g}: {_LOST_SEPARATOR}"
        )
    return [f"{symbol} at {price:.10g} is not in its usual unit, so the pair's typical terms do not apply"]


def _validate_scale(data: Columns, format_location: LocationFormatter) -> None:
    """Reject prices that are powers of ten apart, unless they are rare and small enough to be outliers or splits."""

    def compute_powers(ratios: Float64Array) -> Float64Array:
        powers = np.abs(np.log10(ratios))
        return np.where(np.abs(powers - powers.round()) < 0.03, powers.round(), 0)

    wide = np.flatnonzero(_reduce_prices(data, np.maximum) > 8 * _reduce_prices(data, np.minimum))
    within = np.max([compute_powers(data[name][wide] / data["open"][wide]) for name in PRICE_COLUMNS[1:]], axis=0)
    ratios = data["open"][1:] / data["close"][:-1]
    jumps = np.flatnonzero((ratios > 8) | (ratios < 1 / 8))
    between = compute_powers(ratios[jumps])
    indices = np.union1d(wide[within > 0], jumps[between > 0] + 1)
    # A single step with bars on both sides may be a new currency unit, whatever its size.
    is_redenomination = len(indices) == 1 and not within.any() and 1 < indices[0] < len(ratios)
    is_systematic = len(indices) > max(2, len(ratios) / 200) or np.append(within, between).max(initial=0) >= 3
    if len(indices) and not is_redenomination and (is_systematic or len(ratios) < 50):
        raise NeuroNetError(f"{format_bar(data, format_location, int(indices[0]))}: {_LOST_SEPARATOR}")


def _repair_range(data: Columns, format_location: LocationFormatter) -> list[str]:
    """Make each bar's low and high enclose its open and close."""
    opens, high, low, close = (data[name] for name in PRICE_COLUMNS)
    indices = np.flatnonzero((opens > high) | (close > high) | (opens < low) | (close < low))
    if not len(indices):
        return []
    if not is_repairable(len(indices), len(high)):
        raise NeuroNetError(
            f"{format_bar(data, format_location, indices[0])}: the columns contradict their header: in "
            f"{len(indices):,} of {len(high):,} bars the open or close is not between the low and the high"
        )
    upper, lower = np.maximum(high[indices], low[indices]), np.minimum(high[indices], low[indices])
    tolerance = 2 * np.maximum(upper - lower, np.median(np.abs(high - low)))
    previous_close, next_open = close[np.maximum(indices - 1, 0)], opens[np.minimum(indices + 1, len(high) - 1)]
    clipped_count = 0
    for prices, neighbor in ((opens, previous_close), (close, next_open)):
        # A price far outside the range that the adjacent bar contradicts would be a fill that never existed.
        actual, clipped = prices[indices], np.clip(prices[indices], lower, upper)
        is_wrong = (np.abs(actual - clipped) > tolerance) & (np.abs(neighbor - clipped) < np.abs(neighbor - actual))
        prices[indices] = np.where(is_wrong, clipped, actual)
        clipped_count += int(is_wrong.sum())
    high[indices] = np.maximum.reduce([upper, opens[indices], close[indices]])
    low[indices] = np.minimum.reduce([lower, opens[indices], close[indices]])
    note = f"bars repaired so that the range encloses the open and close: {len(indices):,}"
    note += f" (first: {format_location(indices[0])})"
    return [note + (f"; distant prices moved into the range: {clipped_count:,}" if clipped_count else "")]


def validate_order(
    data: Columns,
    times: Float64Array,
    file_rows: NDArray[np.intp],
    sorted_rows: NDArray[np.intp],
    format_location: LocationFormatter,
) -> None:
    """Reject dates whose sorting breaks a price series that is continuous in the file's order."""

    def compute_gaps(rows: NDArray[np.intp], mask: NDArray[np.bool_]) -> Float64Array:
        return np.asarray(np.abs(data["open"][rows[1:][mask]] - data["close"][rows[:-1][mask]]))

    is_backward = np.diff(times[file_rows]) < -DAY
    next_rows = np.empty(len(times), np.int64)
    next_rows[file_rows] = np.append(file_rows[1:], -1)
    is_reordered = (next_rows[sorted_rows[:-1]] != sorted_rows[1:]) & (np.diff(times[sorted_rows]) > 0)
    if not is_backward.any() or not is_reordered.any():
        return
    half_range = np.mean(data["high"][file_rows] - data["low"][file_rows]) / 2
    file_gap, sorted_gaps = np.median(compute_gaps(file_rows, is_backward)), compute_gaps(sorted_rows, is_reordered)
    if (
        file_gap < half_range
        and sorted_gaps.mean() > max(half_range, 5 * file_gap)
        and np.median(sorted_gaps) >= file_gap
    ):
        previous_row, row = file_rows[is_backward.argmax() :][:2]
        raise NeuroNetError(
            f"{format_location(row)}: the dates step back from {format_time(times[previous_row])} to "
            f"{format_time(times[row])} while the prices are continuous; a date is mistyped, or day and month are "
            "swapped in some rows"
        )


def infer_timeframe(times: TimestampArray, notes: list[str]) -> int:
    """Return the shortest frequent time step in seconds, or 0 for a single bar."""
    if len(times) < 2:
        return 0
    steps = np.diff(times)
    lengths, counts = np.unique(_normalize_steps(steps[:: len(steps) // 200_000 + 1]), return_counts=True)
    timeframe = int(lengths[np.argmax(counts >= counts.max() / 5)])
    aligned_fraction = counts[(lengths % timeframe == 0) | (lengths > DAY)].sum() / counts.sum()
    if timeframe < 60 and len(lengths) > 2 and counts.max() < counts.sum() / 2 or aligned_fraction < 0.8:
        raise NeuroNetError("the rows have uneven times; expected bars of one timeframe, not ticks or range bars")
    if DAY < timeframe < WEEK and len(times) < 5:  # a few daily bars around a weekend
        timeframe = DAY
    # The terminal fills the oldest part of a minute history with hourly or daily bars.
    regular = np.flatnonzero(_normalize_steps(steps[:200_000]) <= timeframe)
    if len(regular) and regular[0] > 20:
        first_time = format_time(times[regular[0]])
        notes.append(f"the bars before {first_time} are longer than {format_timeframe(timeframe)}; set --from")
    return timeframe


def _normalize_steps(steps: TimestampArray) -> TimestampArray:
    """Round steps to a day, a week or a month, whose lengths vary."""
    for nominal, tolerance in ((DAY, HOUR), (WEEK, DAY + HOUR), (MONTH, 3 * DAY + HOUR)):
        steps = np.where(np.abs(steps - nominal) <= tolerance, nominal, steps)
    return steps
