"""Parsers for localized numbers: `1.0843`, `1,0843`, `38 123,5`, `48.39K`, `null`."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Float64Array
from trajectory.reader.table import Column

MISSING_VALUES = {"", "-", "--", ".", "null", "nan", "none", "na", "n/a", "#n/a", "<na>", "nat", "\x1a"}
INVALID = math.inf  # an invalid cell; NaN is an empty one
_SUFFIX_FACTORS = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}
_SPACES = " '\xa0\u202f\u2019\ufffd"
_NUMBER_PATTERNS = {
    decimal_separator: re.compile(
        rf"[$€£¥]?\s*([-+]?(?:[1-9]\d{{0,2}}(?:[{group_separator}{_SPACES}]\d{{3}})+|\d+|"
        rf"(?=[{decimal_separator}]\d))"
        rf"(?:[{decimal_separator}]\d*)?(?:[eE][-+]?\d{{1,3}})?)\s*([KMB]?)\s*[$€£¥%]?"
    )
    for decimal_separator, group_separator in (".,", ",.")
}
_TRANSLATIONS = {
    decimal_separator: str.maketrans({decimal_separator: "."} | dict.fromkeys(group_separator + _SPACES))
    for decimal_separator, group_separator in (".,", ",.")
}


def parse_number(cell: str | None, decimal_separator: str) -> float:
    """Parse `cell`. Of point and comma, the one that is not `decimal_separator` may group thousands."""
    text = (cell or "").strip()
    if re.fullmatch(r"\d+[.,]\d\d?[KMB]", text):  # a spreadsheet does not localize this form
        decimal_separator = "." if "." in text else ","
    if match := _NUMBER_PATTERNS[decimal_separator].fullmatch(text):
        return float(match[1].translate(_TRANSLATIONS[decimal_separator])) * _SUFFIX_FACTORS[match[2]]
    is_corporate_action = text.endswith(("Dividend", "Split", "Splits"))  # corporate actions between the bars
    return math.nan if is_corporate_action or text.lower() in MISSING_VALUES else INVALID


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values())


def infer_decimal_separator(prices: Iterable[str], other_cells: Iterable[str], separator: str) -> str:
    """Return the decimal separator under which more cells parse. `1,234` parses under both."""
    prices = list(prices)
    for cells in (prices, list(other_cells)):
        point_count, comma_count = (
            sum(bool(_NUMBER_PATTERNS[decimal_separator].fullmatch(cell)) for cell in cells)
            for decimal_separator in ".,"
        )
        if point_count != comma_count:
            return "." if point_count > comma_count else ","
    ambiguous_cell = next((cell for cell in prices if "," in cell and is_number(cell)), None)
    if ambiguous_cell and separator != ";":  # locales with a decimal comma separate cells by semicolons
        raise NeuroNetError(
            f"the comma in {ambiguous_cell!r} may separate decimals or thousands; save with a decimal point"
        )
    return "," if ambiguous_cell else "."


def get_numpy_view(array: Column, dtype: type[np.generic]) -> NDArray[Any]:
    """Return a view of an Arrow array without nulls. Arrow's `to_numpy` would import pandas."""
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def encode_dictionary(column: Column) -> tuple[list[Any], NDArray[np.int32]]:
    """Return the distinct cells and each row's index among them, so that each value is parsed once."""
    encoded = column.dictionary_encode(null_encoding="encode")
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary.to_pylist(), get_numpy_view(encoded.indices, np.int32)


def parse_numbers(column: Column, decimal_separator: str = ".") -> Float64Array:
    return np.concatenate([np.zeros(0), *(_parse_chunk(chunk, decimal_separator) for chunk in column.chunks)])


def _parse_chunk(chunk: Column, decimal_separator: str) -> Float64Array:
    if not pa.types.is_string(chunk.type):
        floats = chunk.cast(pa.float64(), safe=False)
        return np.array(floats.to_pylist(), np.float64) if floats.null_count else get_numpy_view(floats, np.float64)
    if decimal_separator == "." and not chunk.null_count:
        try:
            return get_numpy_view(chunk.cast(pa.float64()), np.float64)
        except pa.ArrowInvalid:
            pass
    cells, indices = encode_dictionary(chunk)
    return np.array([parse_number(cell, decimal_separator) for cell in cells], np.float64)[indices]
