"""Writes a net as an ONNX model for one sample."""

from collections.abc import Sequence

import numpy as np

from neuronet.files import StrPath, write_atomically
from neuronet.formats.onnx.translator import GraphTranslator
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.runner import LayerRunner


def build_net_model(layers: Sequence[CNeuronBaseOCL], runner: LayerRunner) -> bytes:
    """Return a model that computes `CNet.predict`. `layers` includes the input layer."""
    translator = GraphTranslator(runner.weights.device, carries_state=True)
    builder, second_dtype = translator.builder, np.int64 if runner.second_is_time else np.float32
    x = builder.add_input("input", (1, runner.input_size))
    second = builder.add_input("second_input", (1, runner.second_size), second_dtype) if runner.second_size else None
    output = translator.translate_layers(layers[1:], x, second)
    return builder.serialize_model({"output": output.reshape(1, -1), **translator.state_outputs})


def write_onnx(path: StrPath, layers: Sequence[CNeuronBaseOCL], runner: LayerRunner) -> None:
    model = build_net_model(layers, runner)
    with write_atomically(path) as file:
        file.write(model)
