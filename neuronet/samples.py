"""Converts and validates users' arrays as batches for the device. `label` names the argument in error messages."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError


def _convert_to_array(values: ArrayLike, label: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise NeuroNetError(f"{label} is not an array: {error}") from None
    if array.dtype.kind not in "fiubM":
        raise NeuroNetError(f"{label} must hold numbers, got {array.dtype}")
    return array


def _convert_to_finite_floats(rows: NDArray[Any], label: str) -> Float32Array:
    with np.errstate(over="ignore"):
        floats = rows.astype(np.float32)
    if not np.isfinite(floats).all():
        row, column = np.argwhere(~np.isfinite(floats))[0]
        raise NeuroNetError(f"{label} is not finite: value {column} of sample {row} is {rows[row, column]}")
    return floats


def convert_to_batch(values: ArrayLike, size: int, label: str) -> tuple[Float32Array, bool]:
    """Return (batch, size) values, and whether `values` was one sample without a batch axis."""
    array = _convert_to_array(values, label)
    sample_size = array[0].size if array.ndim > 1 and len(array) else array.size
    has_batch_axis = array.ndim > 1 and sample_size == size
    if not has_batch_axis and array.size != size:
        raise NeuroNetError(f"{label}: expected {size} values per sample, got {sample_size} (shape {array.shape})")
    return _convert_to_finite_floats(array.reshape(-1, size), label), not has_batch_axis


def _reshape_to_rows(
    values: ArrayLike, batch_size: int, size: int, label: str, truncates: bool = False
) -> NDArray[Any]:
    array = _convert_to_array(values, label)
    has_valid_size = array.size >= batch_size * size if truncates else array.size == batch_size * size
    if not has_valid_size or (batch_size > 1 and len(array) != batch_size):
        raise NeuroNetError(
            f"{label}: expected {size} values for each of {batch_size} samples, got shape {array.shape}"
        )
    return array.reshape(batch_size, -1)[:, :size]


def convert_to_rows(values: ArrayLike, batch_size: int, size: int, label: str, truncates: bool = False) -> Float32Array:
    """Return (batch_size, size) values. With `truncates`, longer samples are cut to `size`."""
    return _convert_to_finite_floats(_reshape_to_rows(values, batch_size, size, label, truncates), label)


def convert_to_timestamps(values: ArrayLike, batch_size: int, size: int, label: str) -> NDArray[np.uint32]:
    """Return (batch_size, size) Unix seconds."""
    array = _reshape_to_rows(values, batch_size, size, label)
    if array.dtype.kind == "M":
        array = array.astype("datetime64[s]").astype(np.int64)
    if array.dtype == np.float32 and array.max() > 1 << 24:
        raise NeuroNetError(f"{label} holds timestamps as float32, which rounds them to 128 s: pass integers")
    if not (array.min() >= 0 and array.max() < 1 << 32):
        raise NeuroNetError(f"{label} must hold Unix seconds from 1970 to 2106")
    return array.astype(np.uint32)
