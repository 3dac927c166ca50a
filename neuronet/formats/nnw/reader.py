"""Reads a .nnw file into validated descriptions and weights, without using a device."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neuronet.builder import build_layers
from neuronet.constants import ADAM, ENUM_OPTIMIZATION
from neuronet.description import CLayerDescription
from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.content import NetContent, SaveHeader
from neuronet.formats.nnw import arrays, mapping
from neuronet.formats.nnw.records import HEADER, Record, RecordType, parse_file, parse_header
from neuronet.layers.base import CNeuronBaseOCL

MAX_BYTES = 1 << 30


@dataclass(frozen=True)
class OriginalNet:
    """`differences` has one line for each layer whose output differs between neuronet and the original."""

    content: NetContent
    weights: dict[str, Float32Array]
    differences: list[str]


def _build_description(record: Record, index: int) -> CLayerDescription:
    # The original may save a layer of another net as layer 0. Only its output count is used.
    type_id = record["type"] if index else RecordType.BASE
    if type_id not in mapping.FIELDS:
        raise NeuroNetError(f"layer {index} has type {type_id:#x}, which is supported only inside other layers")
    defaults = {"activation": None, "batch": record["batch"], "optimization": min(record["optimization"], ADAM)}
    try:
        return CLayerDescription(int(type_id), **defaults | mapping.FIELDS[type_id](record)).copy_validated()
    except NeuroNetError as error:
        raise NeuroNetError(f"layer {index}: {error}") from None


def _extract_weights(layer: CNeuronBaseOCL, index: int, records: list[Record]) -> dict[str, Float32Array]:
    record, previous_record = records[index], records[index - 1]
    if layer.Neurons() != (output_count := mapping.get_output_count(record)):
        raise NeuroNetError(f"expected {layer.Neurons()} stored outputs from the layer's sizes, got {output_count}")
    shapes = {name: array.shape for name, array in layer.iterate_arrays(str(index))}
    sizes, weights = {name: math.prod(shape) for name, shape in shapes.items()}, {}
    stored_arrays = arrays.extract_arrays(record, previous_record, str(index), sizes)
    for name, shape in shapes.items():
        values = np.asarray(stored_arrays.get(name, ()), np.float32)
        if values.size != sizes[name]:
            raise NeuroNetError(f"expected {sizes[name]} values for array {name}, got {values.size}")
        if not np.isfinite(values).all():
            raise NeuroNetError(f"array {name} has values that are not finite")
        weights[name] = values.reshape(shape)
    return weights


def _find_difference(record: Record, description: CLayerDescription, records: list[Record]) -> str | None:
    type_id = record["type"]
    if type_id in mapping.DIFFERENCES:
        return mapping.DIFFERENCES[type_id]
    if record["optimization"] > ADAM:
        return f"uses the optimizer {ENUM_OPTIMIZATION(record['optimization']).name}, which is replaced by ADAM"
    if type_id in mapping.TABLES:
        expected, actual = mapping.TABLES[type_id](description.count, description.window), record["table"]
        # The original computes the angles in float32, so the rounding error grows with the position.
        if actual.size != expected.size or not np.allclose(actual, expected, 0, 1e-6 * description.count):
            return "stores a non-standard table of angles"
    if type_id == RecordType.REVIN_DENORM and records[record["source"]]["memory"] > 1:
        options = arrays.get_batch_norm_options(records[record["source"]])
        if (options[:, arrays.VAR] <= 0).any() or not options[:, arrays.GAMMA].all():
            return "outputs a constant where its BatchNorm has zero variance"
    return None


def _decode_net(data: bytes) -> OriginalNet:
    header_record, records = parse_file(data)
    header = SaveHeader(*(header_record[name] for name in SaveHeader._fields))
    if not np.isfinite(header[:3]).all():
        raise NeuroNetError(f"the header's error, undefine and forecast must be finite, got {header[:3]}")
    descriptions = [_build_description(record, index) for index, record in enumerate(records)]
    weights, differences = {}, []
    for index, layer in enumerate(build_layers(descriptions)[1:], 1):
        try:
            weights.update(_extract_weights(layer, index, records))
        except NeuroNetError as error:
            raise NeuroNetError(f"{layer.label}: {error}") from None
        if reason := _find_difference(records[index], descriptions[index], records):
            differences.append(f"{layer.label}: the original {reason}")
    train_flags = [bool(record["train"]) for record in records]
    return OriginalNet(NetContent(descriptions, train_flags, max(header.error, 0.0), 0, header), weights, differences)


def read_net(path: StrPath) -> OriginalNet:
    if not Path(path).is_file():
        raise NeuroNetError(f"there is no .nnw file {path}")
    try:
        with Path(path).open("rb") as file:
            parse_header(file.read(HEADER.sizeof()))
        if Path(path).stat().st_size > MAX_BYTES:
            raise NeuroNetError(f"the file exceeds the size limit of {MAX_BYTES >> 30} GB")
        with np.errstate(all="ignore"):  # non-finite values are reported by array name instead
            return _decode_net(Path(path).read_bytes())
    except NeuroNetError as error:
        raise NeuroNetError(f"{path}: {error}") from None


def validate_equivalence(path: StrPath, differences: list[str], warm_start: bool) -> None:
    """Raise if there are `differences` from the original's outputs; with `warm_start`, warn instead."""
    if differences:
        message = f"the outputs of {path} differ between neuronet and MetaTrader ({'; '.join(differences)})"
        if not warm_start:
            raise NeuroNetError(f"{message}. To train from its weights, pass --warm-start or warm_start=True")
        warnings.warn(f"{message}. Train the net before use", skip_file_prefixes=(str(Path(__file__).parents[2]),))


def read_nnw(path: StrPath, warm_start: bool = False) -> tuple[NetContent, dict[str, Float32Array]]:
    """Return the net's content, and its weights under the names of `CNet.weights`."""
    original = read_net(path)
    validate_equivalence(path, original.differences, warm_start)
    return original.content, original.weights
