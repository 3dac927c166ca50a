"""Extracts a layer's arrays, under neuronet's names, from the original's records."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.mapping import BATCH_NORMS, DENSE_TYPES, get_output_count
from neuronet.formats.nnw.records import Record, RecordType

type NamedArrays = Iterator[tuple[str, NDArray[Any]]]
MEAN, VAR, GAMMA, BETA = 0, 1, 3, 4  # columns of a BatchNorm's options


def get_option_count(optimization: int) -> int:
    return 9 if optimization else 7


def get_batch_norm_options(record: Record) -> NDArray[np.float64]:
    """Return a BatchNorm record's options, one row per element."""
    expected_count = get_output_count(record) * get_option_count(record["optimization"])
    if len(record["options"]) != expected_count:
        raise NeuroNetError(f"a BatchNorm record has {len(record['options'])} options, expected {expected_count}")
    return np.asarray(record["options"], np.float64).reshape(-1, get_option_count(record["optimization"]))


def compute_epsilon(mean: NDArray[Any]) -> NDArray[np.float64]:
    """Return the term that neuronet's BatchNorm adds to the variance and the original's does not."""
    return 1e-8 * np.asarray(mean, np.float64) ** 2 + 1e-12


def _iterate_statistics(record: Record, name: str) -> NamedArrays:
    mean, variance, gamma, beta = get_batch_norm_options(record).T[[MEAN, VAR, GAMMA, BETA]]
    yield f"{name}.seen", np.where(gamma == 0, 0, record["memory"])  # gamma is 0 until the layer has run
    variance, gamma = np.where(variance <= 0, 1, variance), np.where(gamma == 0, 1, gamma)
    floored_variance = np.maximum(variance, compute_epsilon(mean))
    yield f"{name}.mean", mean
    yield f"{name}.var", floored_variance - compute_epsilon(mean)
    yield f"{name}.gamma", gamma * np.sqrt(floored_variance / variance)
    yield f"{name}.beta", beta


def _select_weight_buffers(record: Record, field: str, group_count: int, map_count: int = 1) -> list[NDArray[Any]]:
    """Return the weights in a list of `group_count` groups, each of `map_count` weight buffers and their moments."""
    buffers, group_size = record[field], map_count * (3 if record["optimization"] else 2)
    if len(buffers) != group_count * group_size:
        raise NeuroNetError(f"expected {group_count * group_size} {field} buffers, got {len(buffers)}")
    return [buffer for index, buffer in enumerate(buffers) if index % group_size < map_count]


def _iterate_transformer_blocks(record: Record, name: str) -> NamedArrays:
    """The weights of w0, ff1 and ff2 are a prefix of each stored buffer."""
    width, block_count, is_mlkv = record["window"], record["layers"], record["type"] == RecordType.MLKV
    part_count = 2 if record["type"] == RecordType.COMPLEX_ATTENTION else 1
    shapes = {"w0": (width, record["heads"] * record["key_size"]), "ff1": (4 * width, width), "ff2": (width, 4 * width)}
    buffers = iter(_select_weight_buffers(record, "ff", block_count, len(shapes)))
    for block, projection in enumerate(_select_weight_buffers(record, "qkv", block_count)):
        yield f"{name}.blocks.{block}.{'q' if is_mlkv else 'qkv'}", projection
        for part, (output_count, input_count) in shapes.items():
            yield f"{name}.blocks.{block}.{part}", next(buffers)[: part_count * output_count * (input_count + 1)]
    if is_mlkv:
        blocks = range(0, block_count, record["step"])
        paths = (f"{name}.blocks.{block}.kv" for block in blocks)
        yield from zip(paths, _select_weight_buffers(record, "kv", len(blocks)), strict=True)


def _iterate_node_weights(record: Record, name: str) -> NamedArrays:
    if len(record["buffers"]) != 6:
        raise NeuroNetError(f"expected 6 buffers in a NODE record, got {len(record['buffers'])}")
    yield from zip((f"{name}.w1", f"{name}.w2"), record["buffers"][::3], strict=True)


def _iterate_lstm_weights(record: Record, name: str) -> NamedArrays:
    """In the original, gate k of unit n reads row k + n."""
    unit_count = get_output_count(record) // record["layers"]
    shape = 4 * unit_count, unit_count + record["window"] + 1
    if len(record["weights"]) != math.prod(shape):
        raise NeuroNetError(f"expected {math.prod(shape)} LSTM weights, got {len(record['weights'])}")
    yield name, record["weights"].reshape(shape)[np.arange(4)[:, None] + np.arange(unit_count)]


# Arrays that a record stores in another form than its `weights` field.
_EXTRACTORS: dict[int, Callable[[Record, str], NamedArrays]] = {
    **dict.fromkeys(BATCH_NORMS, _iterate_statistics),
    **dict.fromkeys(
        [RecordType.MLMH, RecordType.SPARSE_ATTENTION, RecordType.MLKV, RecordType.COMPLEX_ATTENTION],
        _iterate_transformer_blocks,
    ),
    RecordType.NODE: _iterate_node_weights,
    RecordType.LSTM: _iterate_lstm_weights,
    RecordType.VAE: lambda record, name: iter([(f"{name}.kl", np.array([record["kl_weight"]]))]),
    RecordType.MULTI_MODEL: lambda record, name: iter([(name, record["next_weights"])]),
}
# The array path of an inner record, where it differs from the field name.
_ARRAY_PATHS: dict[tuple[int, str], str] = {
    (RecordType.CROSS_ATTENTION, "pooling"): "",
    (RecordType.SPARSE_EXPERTS, "gates"): "",
    (RecordType.LEARNED_POSITION_CODE, "source"): "",
    (RecordType.CHIMERA, "s0"): ".ssm.0",
    (RecordType.CHIMERA, "s1"): ".ssm.1",
    (RecordType.CHIMERA, "q"): ".reduction",
    (RecordType.CHIMERA, "r"): ".residual",
    **{
        (RecordType.SSM_2D, f"{field}{index}"): f".{branch}.{part}"
        for index, branch in enumerate(("time", "variable"))
        for field, part in (("p", "projection"), ("b", "b"), ("c", "c"), ("delta", "delta"))
    },
    **{(RecordType.PROB_ATTENTION, f"{part}{i}"): f".residual.{part}{i}" for part in ("conv", "bn") for i in range(3)},
}


def _iterate_arrays(record: Record, name: str) -> NamedArrays:
    """Yield every array of `record`, including some that the layer does not use. Of equal names, the last is valid."""
    type_id = record.get("type", 0)
    if "weights" in record:
        yield name, record["weights"]
    if type_id in _EXTRACTORS:
        yield from _EXTRACTORS[type_id](record, name)
    for field, value in record.items():
        path = name + _ARRAY_PATHS.get((type_id, field), f".{field}")
        if field in ("blocks", "node", "encoder"):
            for index, inner_record in enumerate(value):
                yield from _iterate_arrays(inner_record, f"{path}.{index}")
        elif type_id == RecordType.SPARSE_EXPERTS and field in ("experts", "shared"):
            yield from ((f"{path}_{half}", value[half]["weights"]) for half in "ab")
        elif isinstance(value, dict):
            if value.get("type") == RecordType.BASE and value["holds_weights"]:
                yield path, value["next_weights"]
            yield from _iterate_arrays(value, path)


def extract_arrays(
    record: Record, previous_record: Record, name: str, sizes: Mapping[str, int]
) -> dict[str, NDArray[Any]]:
    """Return the flat arrays of the layer `name`. `sizes` has the element count of each, in the layer's order."""
    type_id, arrays = record["type"], dict(_iterate_arrays(record, name))
    if type_id in DENSE_TYPES and previous_record["holds_weights"]:
        if previous_record["type"] == RecordType.MULTI_MODEL:
            raise NeuroNetError("the file cannot store its weights, because it follows a MultiModel layer")
        first_name, matrix = next(iter(sizes)), previous_record["next_weights"]
        is_padded = previous_record["type"] == RecordType.REVIN_DENORM  # the original extends it at each load
        arrays[first_name] = matrix[: sizes[first_name]] if is_padded else matrix
    elif type_id == RecordType.CONCATENATE:  # a description's `window` that is too large leaves unused values
        arrays[name] = arrays[name][: sizes[name]]
    elif type_id in (RecordType.EMBEDDING_STACK, RecordType.MULTI_WINDOW_CONV):  # one buffer holds all matrices
        arrays |= zip(sizes, np.split(record["weights"], np.cumsum(list(sizes.values()))[:-1]), strict=True)
    return arrays
