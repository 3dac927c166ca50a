"""A compact encoding of the numeric columns that a page embeds. assets/data.js decodes it."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experts.report.metrics import JsonObject


class ColumnEncoder:
    """Stores zigzag-encoded integer differences in byte planes, so that a price compresses to about one byte."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def add_column(self, values: NDArray[Any], digits: int = 0) -> JsonObject:
        """Append `values`, rounded to `digits` decimals, and return the descriptor that locates them."""
        integers = np.rint(values * 10.0**digits).astype(np.int64)
        differences = np.diff(integers, prepend=integers[:1])
        codes = ((differences << 1) ^ (differences >> 63)).astype("<u8")
        plane_count, offset = (int(codes.max(initial=0)).bit_length() + 7) // 8, len(self.buffer)
        self.buffer += codes.view(np.uint8).reshape(-1, 8)[:, :plane_count].T.tobytes()
        first = int(integers[0]) if len(integers) else 0
        return {"offset": offset, "length": len(integers), "planes": plane_count, "first": first, "scale": 10**digits}

    def encode_base64(self) -> str:
        return base64.b64encode(zlib.compress(self.buffer, 3)).decode()


def sample_indices(count: int, max_count: int) -> NDArray[np.int64]:
    """Return at most `max_count` evenly spaced indices below `count`, including the first and the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)
