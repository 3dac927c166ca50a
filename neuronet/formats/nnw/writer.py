"""Writes a net as a .nnw file, provided that the original computes the same outputs from it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from neuronet.builder import build_layers
from neuronet.constants import ADAM, NONE, SIGMOID
from neuronet.description import CLayerDescription
from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from neuronet.formats.content import NetContent
from neuronet.formats.nnw import arrays, mapping
from neuronet.formats.nnw.records import Record, RecordType, serialize_file
from neuronet.layers.base import CNeuronBaseOCL

type WeightsByName = Mapping[str, Float32Array]
ADAM_ONLY_TYPES = RecordType.CONCATENATE, RecordType.MULTI_MODEL, RecordType.PATCHING, RecordType.EMBEDDING_STACK


def _find_incompatibility(layer: CNeuronBaseOCL, previous_type: int) -> str | None:
    if layer.Type() not in mapping.FIELDS:
        return "has no such layer type"
    if layer.Type() in mapping.BATCH_NORMS and layer.GetLayerInfo().batch <= 1 and layer.Activation() != NONE:
        return "skips the activation when batch is 1"
    if layer.Type() in mapping.DENSE_TYPES and previous_type == RecordType.MULTI_MODEL:
        return "cannot store a dense layer after a MultiModel layer"
    return mapping.DIFFERENCES.get(layer.Type())


def list_incompatibilities(layers: Sequence[CNeuronBaseOCL]) -> list[str]:
    """Return one line for each layer whose output would differ in the original."""
    reasons = ((layer, _find_incompatibility(layer, previous.Type())) for previous, layer in pairwise(layers))
    return [f"{layer.label}: the original {reason}" for layer, reason in reasons if reason]


def _create_zero_moments(weights: Float32Array, optimization: int) -> list[Float32Array]:
    return [np.zeros_like(weights)] * (2 if optimization else 1)


def _build_batch_norm_fields(description: CLayerDescription, index: int, weights: WeightsByName) -> Record:
    mean, variance, gamma, beta = (weights[f"{index}.{name}"] for name in ("mean", "var", "gamma", "beta"))
    options = np.zeros((description.count, arrays.get_option_count(description.optimization)))
    options[:, arrays.MEAN], options[:, arrays.VAR] = mean, variance + arrays.compute_epsilon(mean)
    options[:, arrays.GAMMA] = np.where(gamma == 0, 1e-30, gamma)  # the original reads 0 as 1
    options[:, arrays.BETA] = beta
    return {"memory": description.batch, "options": options, "optimization": description.optimization}


def _build_base_fields(output_count: int, optimization: int, matrix: Float32Array | None) -> Record:
    """Return the fields with which every record begins. `matrix` belongs to the dense layer that follows."""
    ones = np.ones(output_count)
    moments = None if matrix is None else _create_zero_moments(matrix, optimization)
    return {
        **{"type": RecordType.BASE, "activation": NONE, "optimization": optimization, "batch": 1, "t": 1, "train": 1},
        **{"output": ones, "previous_output": ones, "gradient": 0 * ones},
        **{"holds_weights": int(matrix is not None), "next_weights": matrix, "next_moments": moments},
    }


def _build_type_fields(layers: Sequence[CNeuronBaseOCL], index: int, weights: WeightsByName) -> Record:
    """Return the fields of layer `index`'s record that are not fields of its description."""
    layer = layers[index]
    description, type_id, output_count = layer.GetLayerInfo(), layer.Type(), layer.Neurons()
    if type_id in mapping.BATCH_NORMS:
        return _build_batch_norm_fields(description, index, weights)
    if type_id in mapping.TABLES:
        return {"table": mapping.TABLES[type_id](description.count, description.window)}
    matrices = [weights[name].ravel() for name, _ in layer.iterate_arrays(str(index))]
    matrix = np.concatenate([np.zeros(0, np.float32), *matrices])
    optimization = ADAM if type_id in ADAM_ONLY_TYPES else description.optimization
    fields = {"weights": matrix, "moments": _create_zero_moments(matrix, optimization), "optimization": optimization}
    match type_id:
        case RecordType.CONV:
            return fields | {"variables": description.layers}
        case RecordType.CONV_SAM | RecordType.BASE_SAM:
            return fields | {"variables": 1, "rho": abs(description.probability)}
        case RecordType.REVIN_DENORM:
            source = description.layers
            return _build_batch_norm_fields(layers[source].GetLayerInfo(), source, weights) | {"source": source}
        case RecordType.SOFTMAX:
            return {"rows": description.step}
        case RecordType.FREDF:
            length = description.count if description.step else description.window
            return {"fft_length": 1 << (length - 1).bit_length(), "step": int(description.step > 0)}
        case RecordType.LEARNED_POSITION_CODE:
            source_record = _build_base_fields(1, optimization, matrix)
            code_record = _build_base_fields(output_count, optimization, None) | {"activation": SIGMOID}
            return {"source": source_record, "code": code_record}
        case RecordType.MULTI_MODEL:
            gradient = np.zeros(output_count + description.step)
            return fields | {
                "holds_weights": 1,
                "next_weights": matrix,
                "next_moments": fields["moments"],
                "gradient": gradient,
            }
        case RecordType.EMBEDDING_STACK:  # the stored output is the recurrent state
            return fields | dict.fromkeys(("output", "previous_output"), np.zeros(output_count))
    return fields


def _build_record(layers: Sequence[CNeuronBaseOCL], index: int, weights: WeightsByName) -> Record:
    """Return a superset of the fields of layer `index`'s record. The optimizer is reset: zero moments, step 1."""
    layer, type_fields = layers[index], _build_type_fields(layers, index, weights)
    description = layer.GetLayerInfo()
    precedes_dense = index + 1 < len(layers) and layers[index + 1].Type() in mapping.DENSE_TYPES
    optimization = type_fields.get("optimization", description.optimization)
    return (
        _build_base_fields(layer.Neurons(), optimization, weights[str(index + 1)] if precedes_dense else None)
        | {name: getattr(description, name) for name in description.__struct_fields__}
        | {"type": layer.Type(), "activation": layer.Activation()}
        | type_fields
    )


def write_nnw(path: StrPath, content: NetContent, weights: WeightsByName) -> None:
    """Write the net atomically. `weights` has the names of `CNet.weights`."""
    layers = build_layers(content.layers)
    if reasons := list_incompatibilities(layers):
        raise NeuroNetError(
            f"{path} was not written, because its outputs would differ in MetaTrader ({'; '.join(reasons)}). "
            "Use the suffix .onnx to run the net in MetaTrader, or .safetensors to store it"
        )
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise NeuroNetError(f"{path} was not written: array {name} has values that are not finite")
    records = [_build_record(layers, index, weights) | {"train": flag} for index, flag in enumerate(content.training)]
    with write_atomically(path) as file:
        file.write(serialize_file(content.header._asdict(), records))
