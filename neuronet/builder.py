"""Builds layer objects from a list of descriptions, and validates their sizes against each other."""

import difflib
from collections.abc import Sequence
from typing import cast

from neuronet import constants
from neuronet.description import CLayerDescription
from neuronet.errors import NeuroNetError
from neuronet.formats.content import MAX_LAYERS
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import REGISTRY

INPUT_CLASS_NAMES = "CNeuronBaseOCL", "CNeuronBaseSAMOCL"


def suggest_layer_type(layer_type: object) -> str:
    """Name the supported type that is nearest to `layer_type`: by id for an integer, otherwise by spelling."""
    type_ids = {name: value for name, value in vars(constants).items() if name.startswith("def") and value in REGISTRY}
    if isinstance(layer_type, int):
        nearest = min(type_ids, key=lambda name: abs(type_ids[name] - layer_type))
    else:
        nearest = difflib.get_close_matches(str(layer_type).replace("CNeuron", "defNeuron"), type_ids, 1, 0)[0]
    return f"the nearest supported type is {nearest} ({type_ids[nearest]:#x}, {REGISTRY[type_ids[nearest]].__name__})"


def _create_layer(description: CLayerDescription, index: int) -> CNeuronBaseOCL:
    if not isinstance(description, CLayerDescription):
        raise NeuroNetError(f"layer {index}: expected a CLayerDescription, got {type(description).__name__}")
    type_id = constants.defNeuronBaseOCL if description.type == constants.defNeuron else description.type
    if type_id not in REGISTRY:
        type_text = f"{type_id:#x}" if isinstance(type_id, int) else repr(type_id)
        raise NeuroNetError(
            f"layer {index}: type {type_text} is unknown; {suggest_layer_type(type_id)}. "
            "For a custom layer, import its module first"
        )
    class_name = REGISTRY[type_id].__name__
    if index == 0 and class_name not in INPUT_CLASS_NAMES:
        raise NeuroNetError(f"layer 0 holds the input: expected type defNeuronBaseOCL, got {class_name}")
    return cast(CNeuronBaseOCL, REGISTRY[type_id]())


def build_layers(descriptions: Sequence[CLayerDescription]) -> list[CNeuronBaseOCL]:
    """Return one connected layer per description. No device memory is allocated."""
    if not 2 <= len(descriptions) <= MAX_LAYERS:
        raise NeuroNetError(f"expected 2 to {MAX_LAYERS} layers, including the input, got {len(descriptions)}")
    layers: list[CNeuronBaseOCL] = []
    for index, description in enumerate(descriptions):
        layer = _create_layer(description, index)
        layer.set_description(description, index)
        if layers:
            layer.connect_input(layers[-1].Neurons(), tuple(layers))
        layers.append(layer)
    return layers
