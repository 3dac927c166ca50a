"""Sweeps the layer cases: ONNX Runtime must reproduce the engine's outputs."""

import numpy as np
import pytest

from neuronet import NeuroNetError
from neuronet import constants as c
from neuronet.layers.neuron import REGISTRY
from tests.layers.checker import assert_close, describe_layer, load_cases, make_case, sample_inputs
from tests.layers.layouts import create_device_with_layout

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from neuronet.formats.onnx import build_net_model  # noqa: E402

CASES = [case for case in load_cases() if all(d.type != c.defNeuronACEEMD for d in case.descriptions)]


def assert_export_matches(case, net, path):
    net.Save(path)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (7, [13])
    session = onnxruntime.InferenceSession(path)
    x, second = sample_inputs(net, 3, np.random.default_rng(0))
    state = {i.name: np.zeros(i.shape, np.float32) for i in session.get_inputs() if i.name.startswith("state.")}
    for index, expected in enumerate(net.predict(x, second)):  # `predict` treats the samples as one stream
        inputs = {"input": x[[index]].astype(np.float32), **state}
        if second is not None:
            inputs["second_input"] = second[[index]].astype(np.int64 if net.runner.second_is_time else np.float32)
        output, *next_state = session.run(["output", *(f"next_{name}" for name in state)], inputs)
        state = dict(zip(state, next_state, strict=True))
        assert_close(output[0], expected, f"output {index}", case.tolerance)


def test_cases_cover_every_exportable_layer_type():
    built_in_types = {type_id for type_id, cls in REGISTRY.items() if cls.__module__.startswith("neuronet.")}
    assert built_in_types - {d.type for case in CASES for d in case.descriptions} == {c.defNeuronACEEMD}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_onnxruntime_matches_engine(case, tmp_path):
    assert_export_matches(case, case.build_net(), tmp_path / "net.onnx")


def test_untranslatable_layer_is_named_and_no_file_is_written(tmp_path):
    net = next(case for case in load_cases() if case not in CASES).build_net()
    with pytest.raises(NeuroNetError, match=r"layer 1 \(CNeuronACEEMD\) cannot be exported"):
        net.Save(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_model_does_not_depend_on_the_device_layout():
    """A GPU stores weights in other panels, and splits attention and the scan into chunks."""
    case = make_case(
        2048,
        describe_layer(c.defNeuronRelativeSelfAttention, count=64, window=32, window_out=8, step=4),
        describe_layer(c.defNeuronMamba2, count=64, window=32, window_out=4, step=2),
    )
    x, outputs = np.random.default_rng(0).normal(size=(1, 2048)).astype(np.float32), []
    for device in None, create_device_with_layout("gpu-narrow"):
        net = case.build_net(device=device)
        outputs.append(onnxruntime.InferenceSession(build_net_model(net.layers, net.runner)).run(None, {"input": x}))
    np.testing.assert_array_equal(*outputs)
