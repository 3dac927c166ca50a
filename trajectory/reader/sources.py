"""Opens sources of bars (files, archives, workbooks, DataFrames, the terminal's rates) as tables."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from neuronet.errors import NeuroNetError
from trajectory.reader.paths import expand_pattern
from trajectory.reader.table import (
    MAX_BYTES,
    MAX_LINES,
    NoTableError,
    Table,
    build_text_table,
    build_typed_table,
    decode_stream,
)

type TableReader[T] = Callable[[Table, str], T]  # (table, the name of its file or sheet)

MAX_MEMBERS, MAX_NESTING, MAX_CELLS = 10_000, 2, 30_000_000
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, UnicodeError)


def read_tables[T](sources: Any, read: TableReader[T]) -> list[T]:
    """Apply `read` to every table in one source or a list of them. Errors are prefixed with the source's name."""
    results: list[T] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if not isinstance(source, str | os.PathLike):
            with _prefix_errors("the table"):
                symbol = str(getattr(source, "attrs", {}).get("symbol", ""))
                results.append(read(build_typed_table(_convert_to_arrow(source), symbol), ""))
            continue
        for path in expand_pattern(source):
            with _prefix_errors(str(path)), path.open("rb") as file:
                results += _read_stream(file if file.seekable() else io.BytesIO(file.read()), path.name, read, 0)
    if not results:
        raise NeuroNetError("no bar file was given")
    return results


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except NeuroNetError as error:
        raise type(error)(f"{name}: {error}") from None
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"corrupt or truncated ({' '.join(str(error).split())[:200]})"
        raise NeuroNetError(f"{name}: {reason}") from None


def _convert_to_arrow(source: Any) -> Any:
    if isinstance(source, np.ndarray) and source.dtype.names:
        return pa.table({name: source[name] for name in source.dtype.names})
    if hasattr(source, "reset_index"):  # pandas: the time is often the index, and a column may mix types
        frame = source.reset_index(allow_duplicates=True)
        columns = [column.astype(str) if column.dtype.kind == "O" else column for _, column in frame.items()]
        names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns]
        return pa.table([pa.array(column) for column in columns], names=names)
    if isinstance(source, dict) or hasattr(source, "__arrow_c_stream__"):
        return pa.table(source)
    raise NeuroNetError(f"expected a path, a DataFrame or an array of rates, got {type(source).__name__}")


def _read_stream[T](stream: IO[bytes], name: str, read: TableReader[T], depth: int) -> list[T]:
    if depth > MAX_NESTING:
        raise NeuroNetError(f"archives are nested more than {MAX_NESTING} deep; unpack the file first")
    magic = stream.read(8)
    stream.seek(0)
    for signature, decompress in _DECOMPRESSORS.items():
        if magic.startswith(signature):
            with decompress(stream) as decompressed:
                return _read_stream(decompressed, name, read, depth + 1)
    if magic.startswith(b"PAR1"):
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(stream)
        if file.metadata.num_rows > MAX_LINES:
            raise NeuroNetError(f"more than {MAX_LINES:,} rows; split the table")
        return [read(build_typed_table(file.read(use_threads=False)), name)]
    if magic.startswith(b"PK\x03\x04"):
        return _read_zip(stream, name, read, depth)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise NeuroNetError("the legacy .xls format and encrypted workbooks are not supported; save it as .xlsx or CSV")
    with decode_stream(stream) as text:
        return [read(build_text_table(text), name)]


def _read_zip[T](stream: IO[bytes], name: str, read: TableReader[T], depth: int) -> list[T]:
    def read_member(member_name: str) -> list[T]:
        with archive.open(member_name) as file:
            return _read_stream(file, f"{Path(member_name).name} {name}", read, depth + 1)

    try:
        with zipfile.ZipFile(stream) as archive:
            names = [
                member_name
                for member_name in archive.namelist()
                if not member_name.endswith("/") and "__MACOSX" not in member_name
            ]
            if len(names) > MAX_MEMBERS or sum(info.file_size for info in archive.infolist()) > MAX_BYTES:
                raise NeuroNetError(f"the archive exceeds the limit of {MAX_MEMBERS:,} files or 4 GB")
            is_workbook = "[Content_Types].xml" in names or "mimetype" in names
            return _read_workbook(stream, name, read) if is_workbook else _read_members(names, read_member)
    except (RuntimeError, ValueError) as error:  # zipfile: encryption, an unknown method or a bad offset
        raise error if isinstance(error, NeuroNetError) else NeuroNetError(f"cannot be unpacked: {error}") from None


def _read_workbook[T](stream: IO[bytes], name: str, read: TableReader[T]) -> list[T]:
    from python_calamine import CalamineError, CalamineWorkbook

    def read_sheet(sheet_name: str) -> list[T]:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
            raise NeuroNetError(f"the sheet spans more than {MAX_CELLS:,} cells; clear the unused range or save as CSV")
        # Convert to text, so that a sheet with a CSV line in each cell of its first column is parsed too.
        rows = sheet.to_python(skip_empty_area=False)
        lines = ("\t".join(map(_format_cell, row)).replace("\n", " ").replace("\r", " ") for row in rows)
        return [read(build_text_table(io.StringIO("\n".join(lines))), f"{sheet_name} {name}")]

    stream.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        return _read_members(workbook.sheet_names, read_sheet)
    except CalamineError as error:
        raise NeuroNetError(f"the workbook is corrupt or too large ({error})") from None


def _format_cell(cell: object) -> str:
    """Format an integer without a decimal point, because other prices may be text with a decimal comma."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read_members[T](names: list[str], read: Callable[[str], list[T]]) -> list[T]:
    """Read the members or sheets that hold bars, and skip the others."""
    results, first_failure = [], None
    for name in names:
        try:
            with _prefix_errors(name):
                results += read(name)
        except NoTableError as error:
            first_failure = first_failure or error
    if not results:
        raise first_failure or NoTableError("the archive or workbook is empty")
    return results
