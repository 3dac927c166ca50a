"""Parsers for dates and times of day in common formats. Timestamps are local times, without their UTC offset."""

import re
from collections.abc import Callable
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY
from trajectory.reader.numbers import encode_dictionary, is_number, parse_number, parse_numbers
from trajectory.reader.table import Column

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MONTH_PREFIXES = (  # prefixes in English, the major Western European languages, and Russian
    "jan ene gen jän янв",
    "feb fev fév фев",
    "mar mär mrz мар",
    "apr abr avr апр",
    "may mai mag май мая",
    "jun juin giu июн",
    "jul juil lug июл",
    "aug ago aoû aou авг",
    "sep set сен",
    "oct out okt ott окт",
    "nov ноя",
    "dec dez dic déc дек",
)
_EPOCH, _SPREADSHEET_EPOCH = date(1970, 1, 1).toordinal(), 25569
_UNIX_SCALES = 1, 10**3, 10**6, 10**9
_UTC_OFFSET = r":\d\d(?:\.\d+)? ?(?:GMT|UTC)?(?P<offset>[-+]\d\d:?(?:\d\d)?)"
_WORD = r"[^\W\d_]{3,9}"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?:((?:19|20)\d\d)([01]\d)(\d\d)|(\d\d)({_WORD})(\d\d|\d{{4}})"
    rf"|(\d{{1,4}}|{_WORD})[-./ 年년]+(\d\d?|{_WORD})[-./, 月월]+(\d{{1,4}})[.日일]?)"
)
_PACKED_DATE = re.compile(r"(\d\d)(\d\d)((?:19|20)?\d\d)")
_TIME_OF_DAY = re.compile(
    r"(?:(?:1899-12-3[01]|19[07]0-01-01|0 days)[ t])?"  # placeholder dates of a time without a date
    r"(?:(\d\d?)(?:[:.](\d\d?)(?:[:.](\d\d))?)?|(\d\d)(\d\d)(\d\d)?)(?:(?<=\d\d)[.,:]\d+)?[-\s]*([ap]m)?"
    r"\s*(?:z|(?:utc|gmt|[a-z]{1,3}t)?\s*(?:[-+]\d\d?(?::?\d\d)?)?)(?: [a-z]+/[a-z_]+| \([a-z ]+\))?"
)
_TIMESTAMP_PATTERNS = tuple(
    re.compile(rf"\s*{pattern}\s*", re.DOTALL | re.IGNORECASE)
    for pattern in (
        r"(?P<date>\d{8})(?P<time>[-\sT_]+\d{4}.*?)",
        r"(?P<time>\d\d?:\d\d(?::\d\d)?(?: [AP]M)?),? (?P<date>\d+[-./].*?)",
        r"(?P<date>\d+[-./]\d+[-./]\d+)(?P<time>[-\sT_,]+\d.*?)",
        r"(?P<date>.*?)(?P<time>[\sT_,]+(?:\d\d?:\d\d.*?|\d{6}(?:\D.*?)?))?",
    )
)


def parse_date(text: str, order: str) -> float:
    """Return the timestamp of the date's midnight, or NaN. `order` applies only if the format is ambiguous."""
    match = _DATE.fullmatch(text.strip().lower()) or _PACKED_DATE.fullmatch(text.strip())
    if not match:
        return np.nan
    parts = [part for part in match.groups() if part]
    if len(parts[0]) == 4 and parts[0].isdecimal():
        order = "ymd"
    elif parts[0].isalpha() or parts[1].isalpha():
        order = "mdy" if parts[0].isalpha() else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    try:
        century = {4: 0, 2: 2000 if int(year) < 70 else 1900}[len(year)]
        matching_months = (i for i, names in enumerate(_MONTH_PREFIXES, 1) if month.startswith(tuple(names.split())))
        month_number = next(matching_months, 0) if month.isalpha() else int(month)
        parsed_date = date(century + int(year), month_number, int(day))
    except (KeyError, ValueError):
        return np.nan
    return (parsed_date.toordinal() - _EPOCH) * DAY if 1800 < parsed_date.year < 2200 else np.nan


def parse_time_of_day(text: str) -> float:
    """Return the seconds since midnight, or NaN. Empty `text` is midnight."""
    text = text.strip().lstrip("T_,- ").lower()
    match = _TIME_OF_DAY.fullmatch(text)
    if not match:
        return np.nan if text else 0
    hour, minute, second = (int(match[i] or match[i + 3] or 0) for i in (1, 2, 3))
    if match[7] and hour <= 12:
        hour = hour % 12 + 12 * (match[7] == "pm")
    seconds = 3600 * hour + 60 * minute + second
    return seconds if seconds <= DAY and minute < 60 and second < 60 else np.nan


def _split_timestamp(cell: str) -> tuple[str, str]:
    match = next(match for pattern in _TIMESTAMP_PATTERNS if (match := pattern.fullmatch(cell)))
    return match["date"], match["time"] or ""


def is_date(cell: str) -> bool:
    """Return whether `cell` is a date, or a number in the range of a numeric timestamp."""
    if len(cell) > 80:
        return False
    if is_number(cell):
        return not cell.startswith("0") and any(
            np.isfinite(_convert_numeric_timestamps(np.array([parse_number(cell, decimal_separator)]))[0])
            for decimal_separator in ".,"
        )
    return any(np.isfinite(parse_date(_split_timestamp(cell)[0], order)) for order in DATE_ORDERS)


def is_packed_date(cell: str) -> bool:
    """Match 010324 or 01032024, which only the column name distinguishes from a number."""
    return bool(_PACKED_DATE.fullmatch(cell)) and any(np.isfinite(parse_date(cell, order)) for order in DATE_ORDERS)


def is_time_of_day(cell: str) -> bool:
    return ":" in cell and bool(np.isfinite(parse_time_of_day(cell)))


def parse_timestamps(
    dates: Column,
    times_of_day: Column | None,
    decimal_separator: str,
    day_first: bool,
    format_location: Callable[[int], str],
) -> Float64Array:
    """Return each row's timestamp, or NaN where its cells do not parse."""
    if pa.types.is_timestamp(dates.type):
        timestamps = parse_numbers(dates.cast(pa.timestamp("s"), safe=False).cast(pa.int64()))
        timestamps[np.abs(timestamps) > 7e9] = np.nan
    elif not pa.types.is_string(dates.type) or _is_numeric_column(
        [cell or "" for cell in dates.slice(0, 200).to_pylist()]
    ):
        timestamps = _convert_numeric_timestamps(parse_numbers(dates, decimal_separator))
    else:
        timestamps = _parse_text_timestamps(dates, day_first, format_location)
    return (
        timestamps
        if times_of_day is None
        else timestamps // DAY * DAY + _parse_times_of_day(times_of_day, decimal_separator)
    )


def parse_utc_offsets(column: Column) -> Float64Array:
    """Return each row's UTC offset in seconds, or NaN where the cell has none."""

    def parse_offset(text: str) -> float:
        digits = text[1:].replace(":", "")
        return int(f"{text[0]}1") * (3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)) if text else np.nan

    return _parse_distinct(pc.struct_field(pc.extract_regex(column.cast(pa.string()), _UTC_OFFSET), 0), parse_offset)


def _is_numeric_column(cells: list[str]) -> bool:
    numeric_cells = [cell for cell in map(str.strip, cells) if is_number(cell)]
    is_packed = all(map(is_packed_date, numeric_cells)) and not all(map(is_date, numeric_cells))
    return 2 * len(numeric_cells) > sum(any(map(str.isdigit, cell)) for cell in cells) and not is_packed


def _parse_distinct(column: Column, parse: Callable[[str], float]) -> Float64Array:
    cells, indices = encode_dictionary(column)
    return np.array([parse(cell or "") for cell in cells], np.float64)[indices]


def _split_column(column: Column, remaining_attempts: int = 6) -> tuple[list[str], NDArray[np.int32], Float64Array]:
    """Return the distinct dates, each row's index among them, and each row's time of day."""
    if not remaining_attempts:
        days, time_texts = zip(*(_split_timestamp((cell or "")[:80]) for cell in column.to_pylist()), strict=True)
        return *encode_dictionary(pa.array(days)), _parse_distinct(pa.array(time_texts), parse_time_of_day)
    # A file's dates have few distinct lengths, and slicing is much faster than a regular expression.
    length = len(_split_timestamp((column[len(column) // 2].as_py() or "")[:80])[0])
    cells, indices = encode_dictionary(pc.utf8_slice_codeunits(column, 0, length))
    times_of_day = _parse_distinct(
        pc.utf8_slice_codeunits(column, length), lambda text: np.nan if text[:1].isdigit() else parse_time_of_day(text)
    )
    texts = ((cell or "").strip().lower() for cell in cells)
    is_complete = np.array([bool(_DATE.fullmatch(text) or _PACKED_DATE.fullmatch(text)) for text in texts])
    unparsed_rows = np.flatnonzero(np.isnan(times_of_day) | ~is_complete[indices])
    if not len(unparsed_rows):
        return cells, indices, times_of_day
    other_cells, other_indices, times_of_day[unparsed_rows] = _split_column(
        column.take(unparsed_rows), remaining_attempts - 1 if len(unparsed_rows) > 100 else 0
    )
    indices = indices.copy()
    indices[unparsed_rows] = len(cells) + other_indices
    return cells + other_cells, indices, times_of_day


def _parse_text_timestamps(column: Column, day_first: bool, format_location: Callable[[int], str]) -> Float64Array:
    cells, indices, times_of_day = _split_column(column)
    is_used = np.bincount(indices, minlength=len(cells)) > 0
    cells = [cell if cell and used else "" for cell, used in zip(cells, is_used, strict=True)]
    return (
        _parse_dates(cells, day_first, lambda cell: format_location(int(np.argmax(indices == cell))))[indices]
        + times_of_day
    )


def _parse_dates(cells: list[str], day_first: bool, format_location: Callable[[int], str]) -> Float64Array:
    """Parse `cells` in the one order of day, month and year that fits them all; raise if several fit."""
    candidates = {order: np.array([parse_date(cell, order) for cell in cells], np.float64) for order in DATE_ORDERS}
    match_counts = {order: int(np.isfinite(days).sum()) for order, days in candidates.items()}
    orders = [order for order in DATE_ORDERS if match_counts[order] == max(match_counts.values())]
    if len(orders) > 1 and "ymd" in orders and match_counts["ymd"]:
        # In the wrong order, the days of 24.01.02 become years, so the dates span a longer period.
        spans = {order: np.nanmax(candidates[order]) - np.nanmin(candidates[order]) for order in orders}
        if spans["ymd"] != min(spans[order] for order in orders[:-1]):
            orders = ["ymd"] if spans["ymd"] == min(spans.values()) else orders[:-1]
    timestamps = candidates[orders[0]]
    for other_order in () if day_first else orders[1:]:
        differing = np.flatnonzero(
            (timestamps != candidates[other_order]) & ~(np.isnan(timestamps) & np.isnan(candidates[other_order]))
        )
        if len(differing):
            raise NeuroNetError(
                f"{format_location(differing[0])}: day and month are ambiguous in {cells[differing[0]]!r}, "
                "and no other date resolves the order; write the dates year first, as in 2024-03-01"
            )
    return timestamps


def _convert_numeric_timestamps(values: Float64Array) -> Float64Array:
    """Convert spreadsheet serial days, YYYYMMDD[HH[MM[SS]]], or Unix time in s, ms, µs or ns."""
    finite_values = values[np.isfinite(values)]
    typical = finite_values[len(finite_values) // 2] if len(finite_values) else 0
    all_values = values
    values = np.where((values >= typical / 10) & (values <= typical * 10), values, np.nan)
    if 10_000 < typical < 80_000:
        seconds = (values - _SPREADSHEET_EPOCH) * DAY
        minutes = (seconds / 60).round() * 60  # five decimals of a day resolve only one second
        return np.where(np.abs(seconds - minutes) < 0.9, minutes, seconds.round())
    for scale in (1, 10**2, 10**4, 10**6):
        if 1900_0000 < typical / scale < 2100_0000:
            days, indices = np.unique(values // scale, return_inverse=True)
            midnights = np.array([parse_date(f"{day:.0f}", "ymd") for day in days], np.float64)
            timestamps: Float64Array = midnights[indices] + _convert_packed_time(values % scale * 10**6 / scale)
            if scale != 10**2 or np.isfinite(timestamps).sum() > 0.9 * len(
                finite_values
            ):  # otherwise Unix seconds from 2030 on
                return timestamps
    timestamps = np.full(len(values), np.nan)
    if any(3e8 < typical / scale < 5e9 for scale in _UNIX_SCALES):
        for scale in _UNIX_SCALES:  # the unit may change within a file, as Binance's did in 2025
            in_unit = (all_values > 3e8 * scale) & (all_values < 5e9 * scale)
            timestamps[in_unit] = np.floor(all_values[in_unit] / scale + 1e-4)
    return timestamps


def _convert_packed_time(hhmmss: Float64Array) -> Float64Array:
    hour, minute, second = hhmmss // 10_000, hhmmss // 100 % 100, hhmmss % 100
    return np.where(
        (hour >= 0) & (hour <= 24) & (minute < 60) & (second < 60), 3600 * hour + 60 * minute + second, np.nan
    )


def _parse_times_of_day(column: Column, decimal_separator: str) -> Float64Array:
    """Parse a time column: `09:30`, a spreadsheet's fraction of a day, or HH, HHMM or HHMMSS without padding."""
    first_cells = column.slice(0, 20).cast(pa.string()).to_pylist()
    if not any(is_number(cell or "") for cell in first_cells):
        return _parse_distinct(
            column.cast(pa.string()), lambda cell: parse_time_of_day(cell) if cell.strip() else np.nan
        )
    values = parse_numbers(column, decimal_separator)
    values[np.isinf(values)] = np.nan
    max_value = np.nanmax(values, initial=0)
    if max_value < 1:
        return (values * DAY).round()
    is_padded = min(len(cell) for cell in first_cells if cell and is_number(cell)) == 6
    return _convert_packed_time(values * (1 if max_value > 2400 or is_padded else 100 if max_value > 24 else 10_000))
