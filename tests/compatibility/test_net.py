"""Nets and buffers that release 0.1.1 saved, in format version 1. The expected values come from that release."""

import hashlib
import json
from pathlib import Path

import msgspec
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import CBufferFloat, CLayerDescription, CNet

DATA_DIRECTORY = Path(__file__).with_name("data")
EXPECTED = json.loads((DATA_DIRECTORY / "net.json").read_text())


def test_every_field_and_array_of_a_net_is_loaded():
    net = CNet()
    content, arrays = net.export_state(net.Load(DATA_DIRECTORY / "net.model"))
    assert json.loads(msgspec.json.encode(content)) == EXPECTED["content"]
    digests = {name: hashlib.sha256(array.tobytes()).hexdigest()[:16] for name, array in arrays.items()}
    assert digests == EXPECTED["array_digests"]


def test_a_loaded_net_predicts_and_trains_as_before():
    net = CNet()
    net.Load(DATA_DIRECTORY / "net.model")
    assert_allclose(net.predict(EXPECTED["input"]), EXPECTED["output"], atol=1e-5)
    net.learning_rate = 0.03
    for _ in range(2):
        net.feedForward(EXPECTED["input"], 1, False)
        net.backProp(EXPECTED["target"])
    assert_allclose(net.predict(EXPECTED["input"]), EXPECTED["output_after_two_steps"], atol=1e-5)


def test_every_released_layer_type_keeps_its_array_names_and_shapes():
    for expected in json.loads((DATA_DIRECTORY / "net_array_shapes.json").read_text()):
        net = CNet([CLayerDescription(**fields) for fields in expected["layers"]])
        assert {name: list(array.shape) for name, array in net.weights().items()} == expected["shapes"]


def test_a_buffer_is_loaded():
    buffer = CBufferFloat()
    buffer.Load(DATA_DIRECTORY / "buffer.model")
    assert_array_equal(buffer, [0.1, 1735689601])
