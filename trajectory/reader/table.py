"""Tables of cells without column roles, from delimited text or from typed columns."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from neuronet.errors import NeuroNetError

Column = Any  # a pyarrow array, chunked or not
HEAD_ROWS, MAX_LINE_LENGTH, MAX_COLUMNS, MAX_LINES, MAX_BYTES = 200, 50_000, 2000, 30_000_000, 4 << 30
_BLOCK_SIZE = 1 << 22
_VALUE = re.compile(r"[-+]?\d[\d.,:/ \xa0\u202f\ufffd'TZeE+-]*")
# A spreadsheet that expects another separator treats each line as one cell, and saves it quoted or padded.
_WRAPPED_LINE = re.compile(r'^(?:"((?:[^"\n]|"")*)"[;,\t]*|([^;\n]*);+)$', re.MULTILINE)


class NoTableError(NeuroNetError):
    """The source holds no table of bars. A workbook or an archive skips such a sheet or member."""


@dataclass
class Table:
    head: list[list[str]]  # the first rows, including titles and header, padded to one width
    read_columns: Callable[[int, Sequence[int]], list[Column]]  # (first row, column indices) -> the full columns
    separator: str = ""
    is_typed: bool = False  # row 0 holds the column names, and messages cite rows instead of lines
    symbol: str = ""  # from a DataFrame's attrs
    numeric_columns: Sequence[int] = ()  # of a typed table
    notes: list[str] = field(default_factory=list)  # added by `read_columns`


def build_typed_table(table: Any, symbol: str = "") -> Table:
    """Wrap a pyarrow table."""
    if table.num_rows > MAX_LINES:
        raise NeuroNetError(f"more than {MAX_LINES:,} rows; split the table")
    columns = [_normalize_column(column) for column in table.columns]
    texts = [column.slice(0, HEAD_ROWS).cast(pa.string()).to_pylist() for column in columns]
    numeric_tests = pa.types.is_integer, pa.types.is_floating
    numeric_columns = [i for i, column in enumerate(table.columns) if any(test(column.type) for test in numeric_tests)]
    head = [table.column_names, *([cell or "" for cell in row] for row in zip(*texts, strict=True))]
    return Table(
        head,
        lambda first_row, column_indices: [columns[i].slice(max(first_row - 1, 0)) for i in column_indices],
        is_typed=True,
        symbol=symbol,
        numeric_columns=numeric_columns,
    )


def _normalize_column(column: Column) -> Column:
    """Keep numbers, convert timestamps to local time, and cast every other type to text."""
    data_type = column.type
    if pa.types.is_timestamp(data_type):
        local_times = column if data_type.tz in (None, "UTC") else pc.local_timestamp(column)
        if local_times is not column and len(pc.unique(local_times)) < len(pc.unique(column)):
            return column.cast(pa.string())  # daylight saving repeats an hour, which only the UTC offset resolves
        return local_times.cast(pa.timestamp(data_type.unit))
    if pa.types.is_duration(data_type):  # a time of day
        return column.cast(pa.int64()).cast(pa.timestamp(data_type.unit))
    if pa.types.is_nested(data_type):
        return pa.chunked_array([pa.nulls(len(column), pa.string())])
    return column if pa.types.is_integer(data_type) or pa.types.is_float64(data_type) else column.cast(pa.string())


def decode_stream(stream: IO[bytes]) -> IO[str]:
    """Decode UTF-8 or UTF-16; MetaTrader writes both. Prices and dates are ASCII, so invalid bytes are replaced."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="replace")


def build_text_table(text: IO[str]) -> Table:
    lines = list(islice(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), HEAD_ROWS))
    if not "".join(lines).strip():
        raise NoTableError("the file is empty")
    if any(len(line) == MAX_LINE_LENGTH or "\0" in line.rstrip("\0") for line in lines):
        raise NoTableError(
            f"expected delimited text, but the file is binary or a line has {MAX_LINE_LENGTH:,} characters or more"
        )
    is_wrapped = 2 * sum(bool(_WRAPPED_LINE.match(line)) and len(line) > 20 for line in lines) > len(lines)
    head = [_unwrap_lines(line) for line in lines] if is_wrapped else lines
    separator = _infer_separator(head)
    rows = [split_line(line, separator) for line in head]
    width = max(map(len, rows))
    if width > MAX_COLUMNS:
        raise NoTableError(f"a line has more than {MAX_COLUMNS:,} columns")

    notes: list[str] = []

    def read_columns(first_row: int, column_indices: Sequence[int]) -> list[Column]:
        parts, line_number = [], first_row + 1
        for block in _read_blocks("".join(lines[first_row:]), text):
            block = _drop_truncated_cell(_unwrap_lines(block) if is_wrapped else block, separator)
            parts.append(_parse_block(block, separator, width, column_indices, line_number, notes))
            line_number += block.count("\n")
        return [
            pa.chunked_array(chain.from_iterable(part[i] for part in parts), pa.string())
            for i in range(len(column_indices))
        ]

    return Table([row + [""] * (width - len(row)) for row in rows], read_columns, separator, notes=notes)


def _unwrap_lines(text: str) -> str:
    return _WRAPPED_LINE.sub(lambda match: match[2] or (match[1] or "").replace('""', '"'), text)


def _drop_truncated_cell(block: str, separator: str) -> str:
    """Drop the last cell if `block` ends in the middle of a line, because it may have lost digits."""
    if block.endswith("\n"):
        return block
    *_, previous_line, last_line = ["", *block[-2 * MAX_LINE_LENGTH :].split("\n")]
    if last_line.count(separator) < previous_line.count(separator) and separator != " ":
        block = block.removesuffix(last_line.rpartition(separator)[2])
    return block + "\n"


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    return [cell.strip() for cell in cells or line.split(separator)]


def _infer_separator(lines: list[str]) -> str:
    """Return the separator that yields the most numbers and dates. Space is the fallback: it splits timestamps."""

    def count_values(separator: str) -> int:
        rows = (split_line(line, separator) for line in lines[-30:] + lines[:30])
        counts = (sum(bool(_VALUE.fullmatch(cell)) for cell in row) for row in rows)
        return sum(count for count in counts if count > 1)

    best = max("\t;,|", key=lambda separator: (count_values(separator), lines[0].count(separator)))
    return best if count_values(best) or not count_values(" ") else " "


def _read_blocks(prefix: str, text: IO[str]) -> Iterator[str]:
    """Yield complete lines in blocks of about `_BLOCK_SIZE` characters."""
    character_count = line_count = 0
    while block := prefix + text.read(_BLOCK_SIZE):
        prefix, line_end = "", text.readline(MAX_LINE_LENGTH)
        character_count, line_count = character_count + len(block), line_count + block.count("\n")
        if len(line_end) == MAX_LINE_LENGTH or character_count > MAX_BYTES or line_count > MAX_LINES:
            raise NeuroNetError(
                f"exceeds the limit of {MAX_LINES:,} lines, 4 GB or {MAX_LINE_LENGTH:,} characters a line"
            )
        yield block + line_end


def _parse_block(
    block: str, separator: str, width: int, column_indices: Sequence[int], first_line: int, notes: list[str]
) -> list[list[Column]]:
    """Return the chunks of each requested column, with one row per line so that messages can cite line numbers."""

    def parse_with_arrow(
        text: str, delimiter: str, quote: str | bool, column_count: int, included_indices: Sequence[int]
    ) -> Any:
        names = [f"f{i}" for i in included_indices]
        return pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=[f"f{i}" for i in range(column_count)]),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
        )

    line_count, table = block.count("\n"), None
    # Arrow would pad every empty line to the full width.
    if separator != " " and f'{separator} "' not in block[:MAX_LINE_LENGTH] and line_count * width <= len(block):
        with suppress(pa.ArrowInvalid):
            table = parse_with_arrow(block, separator, '"', width, column_indices)
    if table is None or table.num_rows != line_count:  # rows of uneven width, or a stray quote
        rows, normalized_lines = block.split("\n")[:-1], {}
        wide_lines = {}
        for line in dict.fromkeys(rows):
            cells = split_line(line.replace("\x1f", " "), separator) if len(line) < MAX_LINE_LENGTH else [line]
            if any(cells[width:]) or len(line) >= MAX_LINE_LENGTH:
                wide_lines[line] = len(cells)
            normalized_lines[line] = "\x1f".join([cells[i] if i < len(cells) else "" for i in column_indices]) + "\n"
        if wide_lines:
            _validate_wide_lines([wide_lines.get(line, 0) for line in rows], width, first_line, notes)
        table = parse_with_arrow(
            "".join(map(normalized_lines.__getitem__, rows)),
            "\x1f",
            False,
            len(column_indices),
            range(len(column_indices)),
        )
    return [column.chunks for column in table.columns]


def _validate_wide_lines(widths: list[int], width: int, first_line: int, notes: list[str]) -> None:
    """Accept a column that later lines add. An isolated wide line has shifted cells; `widths` is 0 for normal lines."""
    padded = [widths[0] if notes else 0, *widths, 0]
    for index, actual in enumerate(widths):
        if actual and (actual < width or actual not in (padded[index], padded[index + 2])):
            raise NeuroNetError(f"line {first_line + index} has more than the {width} columns of the lines above it")
    if not notes:
        line = first_line + next(index for index, actual in enumerate(widths) if actual)
        notes.append(f"from line {line} on, rows have more than {width} columns; the further ones were ignored")
