"""Converts one table to bars in time order. Dropped rows and assumptions get a note; ambiguous input is rejected."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.series import PRICE_COLUMNS, Bars, Float64Array, compute_max_digits, infer_digits
from trajectory.bars.symbols import SYNTHETIC_SYMBOL, is_forex_symbol, is_same_symbol, parse_symbol
from trajectory.bars.timeframes import DAY, HOUR, format_time
from trajectory.reader import checks
from trajectory.reader.checks import Columns, LocationFormatter
from trajectory.reader.dates import parse_timestamps, parse_utc_offsets
from trajectory.reader.layout import TableLayout, infer_layout
from trajectory.reader.numbers import encode_dictionary, parse_numbers
from trajectory.reader.options import ReadOptions
from trajectory.reader.repairs import drop_filled_bars, repair_outliers
from trajectory.reader.table import Column, Table

Mask = NDArray[np.bool_]
MAX_DUPLICATE_FRACTION = 0.05  # of the bars, which may repeat a time with different prices
_NINJATRADER_NAME = re.compile(r"\.(Last|Bid|Ask)\.txt", re.IGNORECASE)  # its times mark each bar's close


@dataclass
class SourceBars:
    """One table's bars. The timeframe of a single bar is 0."""

    name: str
    bars: Bars


def read_part(table: Table, name: str, options: ReadOptions) -> SourceBars:
    layout = infer_layout(table, options.columns, options.all_columns)
    cells = _read_cells(table, layout)
    notes = layout.notes + table.notes

    def format_row(row: int) -> str:
        return f"row {row + 1}" if table.is_typed else f"line {layout.first_row + row + 1}"

    times = parse_timestamps(
        cells["date"], cells.get("time_of_day"), layout.decimal_separator, layout.day_first, format_row
    )
    _remove_daylight_saving(times, cells.get("time_of_day", cells["date"]), notes)
    has_close_times = layout.has_close_times or bool(_NINJATRADER_NAME.search(name))
    has_close_times = has_close_times if options.bar_time is None else options.bar_time == "close"
    # No price of a later row is used.
    is_retained = np.ones(len(times), bool) if options.end is None else ~(times >= options.end + has_close_times)
    data: Columns = {}
    for role in [role for role in cells if role not in ("date", "time_of_day", "symbol", "synthetic")]:
        column = cells.pop(role)
        pa.default_memory_pool().release_unused()  # free the previous column's text, to halve the peak memory
        data[role] = parse_numbers(column, layout.decimal_separator)
        if not (options.all_columns and role.startswith("column ")):
            is_invalid = is_retained & np.isfinite(times) & (np.abs(data[role]) > 1e18)
            _reject_rows(is_invalid, format_row, column, f"is not a number ({role.replace('_', ' ')})")
    is_retained = _select_complete_rows(is_retained, times, data, cells, format_row, notes)
    is_retained = _select_positive_rows(is_retained, times, data, format_row, notes)
    is_synthetic = "synthetic" in cells
    symbol = SYNTHETIC_SYMBOL if is_synthetic else table.symbol or parse_symbol(name)
    if "symbol" in cells:
        is_retained, symbol = _select_symbol(is_retained, cells["symbol"], options.symbol, symbol)
    del cells, column
    pa.default_memory_pool().release_unused()

    rows = _sort_rows(np.flatnonzero(is_retained), times, data, format_row, notes)
    if len(rows) < len(times) or np.any(np.diff(rows) < 0):
        times = times[rows]
        for role in data:
            data[role] = data[role][rows]
    if not len(rows):
        return SourceBars(name, Bars(rows, times, times, times, times, times, times, symbol, notes=tuple(notes)))

    def format_location(index: int) -> str:
        return format_row(int(rows[index]))

    bars = _build_bars(times, data, options.symbol or symbol, layout, format_location, notes)
    bars = replace(bars, symbol=symbol, synthetic=is_synthetic)
    if has_close_times and 0 < bars.timeframe < DAY:
        note = "the times mark each bar's close and were moved to its open (--bar-time open keeps them)"
        close_times = bars.time + bool(np.all(bars.time % 60 == 59))  # 09:59:59 closes the same bar as 10:00:00
        bars = replace(bars, time=close_times - bars.timeframe, notes=(*bars.notes, note))
    if bars.timeframe and not is_synthetic:
        bars = drop_filled_bars(repair_outliers(bars, format_location))
    return SourceBars(name, bars)


def _read_cells(table: Table, layout: TableLayout) -> dict[str, Column]:
    """Return the column of each role, with the parts of a date or a time joined."""
    roles = layout.columns | {f"column {name}": index for name, index in layout.extra_columns.items()}
    indices = sorted(set(roles.values()))
    columns = dict(zip(indices, table.read_columns(layout.first_row, indices), strict=True))
    cells = {role: columns[index] for role, index in roles.items()}
    for role, parts, separator in (("date", ("month", "day"), "-"), ("time_of_day", ("minute",), ":")):
        if parts[0] in cells:
            texts = (pc.utf8_trim_whitespace(cells.pop(part).cast("string")) for part in (role, *parts))
            cells[role] = pc.binary_join_element_wise(*texts, separator)
    return cells


def _build_bars(
    times: Float64Array,
    data: Columns,
    symbol: str,
    layout: TableLayout,
    format_location: LocationFormatter,
    notes: list[str],
) -> Bars:
    max_digits = compute_max_digits(data["close"])
    if np.median(data["close"][:1000]) < 1000 * 10.0**-max_digits:
        raise NeuroNetError(
            f"{format_location(0)}: prices below {1000 * 10.0**-max_digits:g} are not supported; rescale them"
        )
    for name in PRICE_COLUMNS:  # 1.0695000000000001 becomes 1.0695
        np.round(data[name], max_digits, out=data[name])
        np.maximum(data[name], 10.0**-max_digits, out=data[name])
    notes += checks.validate_prices(data, layout.has_price_names, format_location)
    opens, high, low, close = (data[name] for name in PRICE_COLUMNS)
    digits = infer_digits(opens, high, low, close)
    notes += checks.validate_price_magnitude(symbol, opens[0], digits, format_location)
    volume = _get_non_negative_column(data, "tick_volume", format_location, notes)
    open_spread = _get_non_negative_column(data, "open_spread", format_location, []) if "open_spread" in data else None
    if "exact_spread" in data:
        spread = _get_non_negative_column(data, "exact_spread", format_location, notes)
    elif "ask" in data:
        spread = open_spread = (np.fmax(data["ask"] - opens, 0) * 10**digits).round()
    else:
        spread = _convert_spread(data, digits, format_location, notes)
        # With a tick of 0.5, the terminal writes 4900.500 and counts the spread in points of 0.001.
        padding = layout.written_digits - digits
        if padding > 0 and spread.any() and not np.any(spread % 10**padding) and not is_forex_symbol(symbol):
            digits = layout.written_digits if spread is data["spread"] else digits
    timestamps = times.astype(np.int64)
    timeframe = checks.infer_timeframe(timestamps, notes)
    return Bars(
        timestamps,
        opens,
        high,
        low,
        close,
        volume,
        spread,
        timeframe=timeframe,
        digits=digits,
        notes=tuple(notes),
        extra={name: data[f"column {name}"] for name in layout.extra_columns},
        open_spread=open_spread,
        exact_spreads="exact_spread" in data,
    )


def _remove_daylight_saving(times: Float64Array, column: Column, notes: list[str]) -> None:
    """If a change of the UTC offset repeats local times, convert `times` in place to the smallest offset."""
    steps = np.diff(times)
    if not pa.types.is_string(column.type) or not (np.any(steps <= 0) and np.any(steps >= 0)):
        return
    candidates = np.flatnonzero((steps <= 0) if np.sum(steps > 0) >= np.sum(steps < 0) else (steps >= 0))[:1000]
    if not np.any(
        np.abs(parse_utc_offsets(column.take(candidates)) - parse_utc_offsets(column.take(candidates + 1))) > 0
    ):
        return
    offsets = parse_utc_offsets(column)
    standard_offset = np.nanmin(offsets)
    times -= np.nan_to_num(offsets - standard_offset)
    notes.append(
        f"the UTC offset changes and repeats local times, so all times were converted to UTC{standard_offset / HOUR:+g}"
    )


def _reject_rows(is_invalid: Mask, format_row: LocationFormatter, column: Column, reason: str) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise NeuroNetError(f"{format_row(row)}: {(column[row].cast('string').as_py() or '')[:60]!r} {reason}")


def _select_complete_rows(
    is_retained: Mask,
    times: Float64Array,
    data: Columns,
    cells: dict[str, Column],
    format_row: LocationFormatter,
    notes: list[str],
) -> Mask:
    """Select the rows with a time and four prices. Blank lines, repeated headers and footers are skipped."""
    has_time = np.isfinite(times)
    price_counts = np.asarray(
        sum((np.isfinite(data[name]) & (data[name] != 0)).view(np.int8) for name in PRICE_COLUMNS)
    )
    rows = np.flatnonzero(~has_time)
    if len(rows):
        texts, indices = encode_dictionary(cells["date"].take(rows).cast("string"))
        starts_with_digit = np.array([(text or "").strip(' "')[:1].isdigit() for text in texts])[indices]
        has_prices = price_counts[rows] > 0
        is_footer = rows > len(times) - 1 - has_time[::-1].argmax()
        is_invalid = np.zeros(len(times), bool)
        is_invalid[rows] = starts_with_digit | (has_prices & ~is_footer)
        if "time_of_day" in cells and is_invalid.any():
            row = int(is_invalid.argmax())
            text = f"{cells['date'][row].cast('string')} {cells['time_of_day'][row].cast('string')}"
            raise NeuroNetError(f"{format_row(row)}: {text[:60]!r} is not a date and time like those of the other bars")
        _reject_rows(is_invalid, format_row, cells["date"], "is not a date like those of the other bars")
        if has_prices.any():
            notes.append(f"a footer row without a date was dropped: {format_row(int(rows[has_prices][0]))}")
    is_incomplete = is_retained & has_time & (price_counts < 4)
    if is_incomplete.any():
        location = format_row(int(is_incomplete.argmax()))
        notes.append(f"rows dropped for an empty, null or zero price: {is_incomplete.sum():,} (first: {location})")
    return np.asarray(is_retained & has_time & ~is_incomplete)


def _select_positive_rows(
    is_retained: Mask, times: Float64Array, data: Columns, format_row: LocationFormatter, notes: list[str]
) -> Mask:
    is_negative = is_retained & np.logical_or.reduce([data[name] < 0 for name in PRICE_COLUMNS])
    if count := int(is_negative.sum()):
        row = int(is_negative.argmax())
        if not checks.is_repairable(count, int(is_retained.sum())):
            raise NeuroNetError(
                f"{checks.format_bar(data, format_row, row)}: prices must be above 0, and {count:,} bars have one below"
            )
        notes.append(
            f"bars dropped for a price below 0, so no position is marked to them: {count:,} "
            f"(first: {format_row(row)}, {format_time(times[row])})"
        )
    return np.asarray(is_retained & ~is_negative)


def _select_symbol(is_retained: Mask, column: Column, requested: str | None, default: str) -> tuple[Mask, str]:
    texts, indices = encode_dictionary(column.cast("string"))
    names = [(text or "").strip() for text in texts]
    present = sorted({names[index] for index in np.unique(indices[is_retained])} - {""})
    if len(present) <= 1:
        return is_retained, (parse_symbol(present[0]) or present[0][:32]) if present else default
    matches = [name for name in present if name == requested]
    matches = matches or [name for name in present if requested and is_same_symbol(name, requested)]
    if len(matches) != 1:
        raise NeuroNetError(f"the table holds several symbols ({', '.join(map(repr, present[:8]))}); set --symbol")
    return is_retained & np.array([name == matches[0] for name in names])[indices], matches[0]


def _sort_rows(
    rows: NDArray[np.intp], times: Float64Array, data: Columns, format_row: LocationFormatter, notes: list[str]
) -> NDArray[np.intp]:
    """Sort oldest first. Of rows with equal times the last is retained, since it may complete an earlier one."""
    steps = np.diff(times[rows])
    if np.all(steps > 0):
        return rows
    if np.sum(steps < 0) > np.sum(steps > 0):
        rows, steps = rows[::-1], -steps
    if backward_count := int(np.sum(steps < 0)):
        notes.append(f"the rows were sorted by time; backward steps: {backward_count:,}")
        file_rows, rows = rows, rows[np.argsort(times[rows], kind="stable")]
        checks.validate_order(data, times, file_rows, rows, format_row)
    duplicates = np.flatnonzero(np.diff(times[rows]) == 0)
    if not len(duplicates):
        return rows
    earlier, later = rows[duplicates], rows[duplicates + 1]
    conflicts = later[np.any([data[name][earlier] != data[name][later] for name in PRICE_COLUMNS], axis=0)]
    if len(conflicts) > max(MAX_DUPLICATE_FRACTION * len(rows), 1):
        raise NeuroNetError(
            f"{format_row(conflicts[0])}: {format_time(times[conflicts[0]])} is repeated with different prices, as are "
            f"{len(conflicts) - 1:,} more times; the times have lost their hours or digits, or the file mixes series"
        )
    note = f"bars dropped for repeating a time: {len(duplicates):,}, of which {len(conflicts):,} had different prices"
    if len(conflicts):
        note += f" (first: {format_time(times[conflicts[0]])}; if daylight saving repeats an hour, export in UTC)"
    notes.append(note)
    return np.delete(rows, duplicates)


def _get_non_negative_column(
    data: Columns, role: str, format_location: LocationFormatter, notes: list[str]
) -> Float64Array:
    column, label = data.get(role), role.replace("_", " ")
    if column is None or np.all(column == -1):  # some brokers write -1 for "unknown"
        return np.zeros(len(data["open"]))
    if not checks.is_repairable(int(np.sum(column < 0)), len(column)):
        raise NeuroNetError(f"{format_location(int(np.argmax(column < 0)))}: the {label} is negative")
    is_missing = ~(column >= 0)
    if is_missing.any() and not is_missing.all():
        location = format_location(int(is_missing.argmax()))
        notes.append(f"bars with an empty or negative {label}, read as 0: {is_missing.sum():,} (first: {location})")
    column[is_missing] = 0
    return column


def _convert_spread(data: Columns, digits: int, format_location: LocationFormatter, notes: list[str]) -> Float64Array:
    """Return the spread column in points."""
    spread = _get_non_negative_column(data, "spread", format_location, notes)
    if np.any(spread != spread.round()):
        if np.median(spread[spread > 0]) < 1e-3 * np.median(data["close"]):
            notes.append("the spread has decimals and is small, so it was read as a price difference")
            return np.asarray((spread * 10**digits).round())
        notes.append("the spread has decimals and was read as points; if it is in pips, set --spread")
    return spread
