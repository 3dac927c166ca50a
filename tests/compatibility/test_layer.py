"""A layer file of format version 1: a convolution after two SGD steps, with no description field at its default."""

import json
from pathlib import Path

import msgspec
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from neuronet import ADAM, CNeuronBaseOCL, CNeuronConvOCL

DATA_DIRECTORY = Path(__file__).parent / "data"


def test_layer_file_restores_every_field_and_resumes_training(tmp_path):
    expected = json.loads((DATA_DIRECTORY / "layer.json").read_text(encoding="utf-8"))
    input_layer, layer = CNeuronBaseOCL(), CNeuronConvOCL()
    input_layer.Init(0, 0, None, expected["inputs"], ADAM, 1)
    input_layer.SetOutput(expected["x"])
    layer.Load(DATA_DIRECTORY / "layer.model")

    description = msgspec.to_builtins(layer.GetLayerInfo())
    assert {name: description[name] for name in expected["description"]} == expected["description"]
    assert layer.TrainMode() is expected["is_training"]
    layer.Save(tmp_path / "layer")
    arrays = load_file(tmp_path / "layer")
    for name, values in expected["arrays"].items():
        assert_array_equal(arrays[name], values, err_msg=name)

    layer.TrainMode(True)
    layer.FeedForward(input_layer)
    assert_allclose(layer.getOutput(), expected["output"], atol=2e-6)
    layer.calcOutputGradients(np.ones(layer.Neurons()))
    layer.UpdateInputWeights(input_layer)
    assert_allclose(layer.getWeights(), expected["weights_after_step"], atol=2e-7, rtol=0)
