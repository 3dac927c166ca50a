"""Assigns roles to columns: by the header where its names are known, otherwise by the cell values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import PRICE_COLUMNS, Float64Array
from trajectory.reader.dates import is_date, is_packed_date, is_time_of_day
from trajectory.reader.names import (
    MULTIPLE_SYMBOLS_MESSAGE,
    TIME_NAME,
    TIME_OF_DAY_NAMES,
    find_named_columns,
    normalize_name,
)
from trajectory.reader.numbers import MISSING_VALUES, infer_decimal_separator, is_number, parse_number
from trajectory.reader.table import NoTableError, Table

TIME_PARTS = ("date", "month", "day", "time_of_day", "minute")


@dataclass
class TableLayout:
    first_row: int
    columns: dict[str, int]  # TIME_PARTS, the fields of Bars, ask, symbol, synthetic
    extra_columns: dict[str, int]
    decimal_separator: str
    day_first: bool  # the vendor's format is known to be day first
    has_price_names: bool  # whether the header identifies the open or the close
    has_close_times: bool  # whether the header names the time as the bar's close
    written_digits: int  # the decimals that every price is written with; 0 if they vary
    notes: list[str]


def infer_layout(table: Table, extra: Sequence[str] = (), all_columns: bool = False) -> TableLayout:
    head = table.head
    data_rows = [i for i, row in enumerate(head) if i >= table.is_typed and _is_data_row(row)]
    # Without a date cell, the header may still name year, month and day columns.
    data_rows = data_rows or [i for i, row in enumerate(head) if i and sum(map(is_number, row)) >= 4]
    first_data_row, rows = data_rows[0] if data_rows else len(head), [head[i] for i in data_rows]
    header_row = max(
        range(first_data_row), key=lambda i: (len(find_named_columns(head[i])), sum(map(bool, head[i]))), default=None
    )
    cells = [list(column) for column in zip(*rows, strict=True)]
    labels = [""] * len(head[0]) if header_row is None else _align_header(head[header_row], cells)
    names, columns, notes = [normalize_name(label) for label in labels], find_named_columns(labels), []
    has_all_prices = all(price in columns for price in PRICE_COLUMNS)
    has_price_names = "open" in columns or "close" in columns
    if not has_all_prices and any(name.startswith(("bid", "ask")) for name in names) and "high" not in columns:
        raise NeuroNetError(
            f"line {(header_row or 0) + 1}: these are ticks (bid and ask quotes), not bars; export bars"
        )
    if not rows:
        raise NoTableError(_describe_empty_table(head, header_row if has_all_prices else None))
    if has_all_prices and all(names.count(names[columns[price]]) > 1 for price in PRICE_COLUMNS):
        tickers = next(
            (set(row[1:]) for row in head[:first_data_row] if normalize_name(row[0]) in ("ticker", "symbols")), set()
        )
        if len(tickers) > 1:
            raise NeuroNetError(MULTIPLE_SYMBOLS_MESSAGE.format(_format_names(sorted(tickers))))
        notes.append("the header names the four prices more than once; the first of each was read")
    columns |= _find_time_columns(
        names, cells, {i for role, i in columns.items() if has_all_prices or role != "close"}, first_data_row + 1
    )
    if not has_all_prices:
        columns = _infer_columns_from_values(columns, names, cells, table.separator, first_data_row + 1)
        if any(names[columns[price]] for price in PRICE_COLUMNS):
            notes.append("the price columns have unknown names and were identified by their values")
        if "tick_volume" in columns.keys() - find_named_columns(labels) and names[columns["tick_volume"]]:
            notes.append(f"the column {labels[columns['tick_volume']][:30]!r} was read as the volume")
        if not any(names) and "spread" in columns:
            notes.append(f"there is no header: column {columns['spread'] + 1} was read as the spread")
    elif "ask" in names[columns["open"]]:
        notes.append("the prices are ask prices, and are used as if they were bids")
    prices = [cell for price in PRICE_COLUMNS for cell in cells[columns[price]]]
    decimal_separator = infer_decimal_separator(prices, (cell for row in rows for cell in row), table.separator)
    for name in extra:
        if normalize_name(name) not in names:
            raise NeuroNetError(f"there is no column {name!r}; the header has {_format_names(labels)}")
    extra_columns = {name: names.index(normalize_name(name)) for name in extra}
    if all_columns:
        unused = set(table.numeric_columns) - {0, *columns.values()}  # column 0 is the DataFrame's index
        extra_columns |= {labels[i]: i for i in sorted(unused)}
    # Rows between a header and the first complete bar may be invalid bars, which must be reported.
    first_row = header_row + 1 if header_row is not None and has_all_prices else first_data_row
    is_dukascopy = names[columns["date"]] in ("gmttime", "localtime") and "." in cells[columns["date"]][0][:3]
    has_close_times = bool(
        re.fullmatch(r"(bar)?(close|end)(time|timestamp|date|datetime)|time(close|end)", names[columns["date"]])
    )
    decimals = {len(cell.partition(decimal_separator)[2]) for cell in prices if is_number(cell)}
    written_digits = decimals.pop() if len(decimals) == 1 else 0
    return TableLayout(
        first_row,
        columns,
        extra_columns,
        decimal_separator,
        is_dukascopy,
        has_price_names,
        has_close_times,
        written_digits,
        notes,
    )


def _format_names(labels: list[str]) -> str:
    return ", ".join(repr(label[:30]) for label in labels[:20] if label) or "no names"


def _is_data_row(row: list[str]) -> bool:
    return sum(map(is_number, row)) >= 2 and any(map(is_date, row))


def _describe_empty_table(head: list[list[str]], header: int | None) -> str:
    if header is not None and not any(map(any, head[header + 1 :])):
        return "the table has a header but no bars"
    line = next((i for i, row in enumerate(head) if any(map(str.isdigit, "".join(row))) and i != header), 0)
    return f"no line holds a date and four prices, each in a column; line {line + 1} is {' '.join(head[line])[:60]!r}"


def _align_header(labels: list[str], cells: list[list[str]]) -> list[str]:
    """Shift a header that lacks a name for the first column (R) or for the time. Discard a header of numbers."""
    if all(label.isdecimal() or label in ("", "index") for label in labels):
        return [""] * len(labels)
    columns = find_named_columns(labels)
    first_price = min((columns[price] for price in PRICE_COLUMNS if price in columns), default=None)
    if not cells or first_price is None or labels[-1] or not any(cells[-1]):
        return labels
    is_time = _is_majority(
        lambda cell: not is_number(cell) or (len(cell) >= 8 and cell.isdecimal()), cells[first_price]
    )
    return ["", *labels[:-1]] if is_time else labels


def _is_majority(predicate: Callable[[str], bool], cells: list[str]) -> bool:
    sample = [cell for cell in cells[:20] if cell.lower() not in MISSING_VALUES]
    return 2 * sum(map(predicate, sample)) > len(sample)


def _find_time_columns(names: list[str], cells: list[list[str]], assigned: set[int], line: int) -> dict[str, int]:
    def rank_column(i: int) -> tuple[bool, bool, bool, int, int]:
        is_text, is_open_time = not is_number(cells[i][0]), not re.search("close|end|updat|creat|modif", names[i])
        return i in named or is_text, is_open_time, i in named, len(set(cells[i])) if i in named else 0, -i

    unassigned = [i for i in range(len(names)) if i not in assigned]
    named = [i for i in unassigned if TIME_NAME.search(names[i])]
    dates = [
        i for i in unassigned if _is_majority(is_date, cells[i]) and (i in named or not _is_index_or_volume(cells[i]))
    ]
    dates = dates or [i for i in named if _is_majority(is_packed_date, cells[i])]
    # Beside a date, a column called "time" holds the time of day even if it is written as 93000.
    times_of_day = [i for i in unassigned if _is_majority(is_time_of_day, cells[i])] or [
        i
        for i in unassigned
        if names[i] in TIME_OF_DAY_NAMES and _is_majority(lambda cell: _is_in_range(cell, 240_000), cells[i])
    ]
    if dates:
        columns = {"date": max([i for i in dates if i not in times_of_day] or dates, key=rank_column)}
    elif {"year", "month", "day"} <= set(names):
        columns = {"date": names.index("year"), "month": names.index("month"), "day": names.index("day")}
    else:
        cell = cells[[*named, *unassigned, 0][0]][0][:60]
        raise (NeuroNetError if len(assigned) >= 4 else NoTableError)(
            f"line {line}: no column holds dates, and {cell!r} does not parse as one; "
            "expected a format like 2024-03-01 14:30"
        )
    times_of_day = [i for i in times_of_day if i != columns["date"]]
    has_time = any(":" in cell and not re.search(r"\b0?0:00(:00)?(\.0+)?$", cell) for cell in cells[columns["date"]])
    if times_of_day and not has_time:
        columns["time_of_day"] = times_of_day[0]
        if names[times_of_day[0]] == "hour" and "minute" in names:
            columns["minute"] = names.index("minute")
    return columns


def _is_index_or_volume(cells: list[str]) -> bool:
    """Detect row numbers (steps of 1) and volumes (not monotonic), which can have the magnitude of a timestamp."""
    values = np.array([parse_number(cell.replace(",", "."), ".") for cell in cells if is_number(cell)])
    steps = np.diff(values[np.isfinite(values)])
    if len(steps) < 3:
        return False
    return bool(np.all(np.abs(steps) == 1) and values[0] < 1e7 or min(np.mean(steps > 0), np.mean(steps < 0)) > 0.25)


def _is_in_range(cell: str, limit: int) -> bool:
    return 0 <= parse_number(cell.replace(",", "."), ".") <= limit


def _infer_columns_from_values(
    named_columns: dict[str, int], names: list[str], cells: list[list[str]], separator: str, line: int
) -> dict[str, int]:
    """Find four adjacent columns of which one is always the highest and one the lowest, then volume and spread."""
    numeric = [
        i
        for i in range(len(cells))
        if i not in map(named_columns.get, TIME_PARTS) and _is_majority(is_number, cells[i]) and any(cells[i])
    ]
    numeric_cells = [cell for i in numeric for cell in cells[i]]
    decimal_separator = infer_decimal_separator(numeric_cells, (), separator)
    values = {i: np.array([parse_number(cell, decimal_separator) for cell in cells[i]]) for i in numeric}
    candidates = (numeric[offset : offset + 4] for offset in range(len(numeric) - 3))
    prices = next((match for candidate in candidates if (match := _match_price_columns(candidate, values))), None)
    missing = [price for price in PRICE_COLUMNS if price not in named_columns]
    if len(missing) < 4 and any(
        prices is None or named_columns[p] not in prices.values() for p in PRICE_COLUMNS if p in named_columns
    ):
        hint = "; ticks, trades and single prices are not bars" if len(missing) == 3 else ""
        raise NoTableError(f"line {line - 1}: no column is named {' or '.join(missing)}{hint}")
    if prices is None:
        reason = "no four columns fit as open, high, low and close; ticks and single prices are not bars"
        raise (NeuroNetError if len(numeric) >= 4 else NoTableError)(f"line {line}: {reason}")
    if (
        "open" in named_columns
        and named_columns["open"] == prices["close"]
        or "close" in named_columns
        and named_columns["close"] == prices["open"]
    ):
        prices["open"], prices["close"] = prices["close"], prices["open"]
    columns = (
        named_columns | prices | {price: named_columns[price] for price in PRICE_COLUMNS if price in named_columns}
    )
    start, end = min(prices.values()), max(prices.values())
    if (
        "time_of_day" not in columns
        and start == named_columns["date"] + 2
        and all(cell.isdecimal() for cell in cells[start - 1])
    ):
        columns["time_of_day"] = start - 1
    remaining = (
        [i for i in numeric if i > end] if named_columns["date"] < start else [i for i in numeric[::-1] if i < start]
    )
    if remaining and names[remaining[0]] and len(missing) >= 3 and remaining[0] not in columns.values():
        # A header in another language. A volume is not negative, not a price and not a percentage.
        ratio = np.nan_to_num(values[remaining[0]]) / np.nan_to_num(values[start], nan=1, posinf=1).clip(1e-9)
        if ratio.min() >= 0 and np.mean(np.abs(ratio - 1) < 0.5) < 0.5 and "%" not in "".join(cells[remaining[0]]):
            columns.setdefault("tick_volume", remaining[0])
    elif remaining and not any(names[i] for i in numeric):
        columns["tick_volume"] = remaining[0]
        # MetaTrader puts real volume and spread in either order, and in Forex the first is always 0.
        nonzero = [i for i in remaining[1:] if values[i].any()]
        if len(remaining) == 3 and len(nonzero) == 1 and np.nanmedian(values[nonzero[0]]) < 1000:
            columns["spread"] = nonzero[0]
    return columns


def _match_price_columns(indices: list[int], values: dict[int, Float64Array]) -> dict[str, int] | None:
    block = np.array([values[i] for i in indices])
    block = block[:, (np.isfinite(block) & (block > 0)).all(0)]
    if not block.size or np.mean(block.max(0) / 2 > block.min(0)) > 0.5:
        return None
    high_fractions, low_fractions = (block == block.max(0)).mean(1), (block == block.min(0)).mean(1)
    high = max((1, 2, 0, 3), key=lambda i: high_fractions[i])
    low = max((i for i in (2, 1, 3, 0) if i != high), key=lambda i: low_fractions[i])
    if min(high_fractions[high], low_fractions[low]) < 0.8:
        return None
    first, second = (indices[i] for i in range(4) if i not in (high, low))
    # `validate_prices` swaps open and close if needed, once the rows are sorted.
    return {"open": first, "high": indices[high], "low": indices[low], "close": second}
