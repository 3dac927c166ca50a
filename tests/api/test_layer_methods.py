"""Standalone layers, and custom layers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neuronet
from neuronet import (
    ADAM,
    SIGMOID,
    TANH,
    CNet,
    CNeuronBaseOCL,
    CNeuronConvOCL,
    CNeuronRoPE,
    LReLU,
    NeuroNetError,
    ops,
    register,
    register_kernels,
)
from neuronet import constants as c
from neuronet.layers.neuron import REGISTRY
from tests.api.nets import PLAIN, X, Y, create_fed_net, describe_dense, train_steps
from tests.layers.checker import check_pass, describe_layer, load_cases, make_case
from tests.reference import REFERENCE_LAYERS
from tests.reference.functions import apply_linear


def create_standalone_layers():
    """PLAIN's layers, outside a net, after a forward pass."""
    layers = [CNeuronBaseOCL() for _ in PLAIN]
    for index, (item, description) in enumerate(zip(layers, PLAIN, strict=True)):
        item.Init(0, index, None, description.count, ADAM, 100)
        item.SetActivationFunction(description.activation)
        item.max_norm = np.inf
    layers[0].SetOutput(X)
    layers[1].FeedForward(layers[0])
    layers[2].FeedForward(layers[1])
    return layers


def test_standalone_layers_train_like_a_net():
    first, hidden, last = create_standalone_layers()
    net = CNet(PLAIN)
    net.max_norm = np.inf
    net.set_weights({"1": hidden.getWeights(), "2": last.getWeights()})
    for learns in False, True, True:  # a pass without an update must leave no gradient
        hidden.FeedForward(first)
        last.FeedForward(hidden)
        error = last.calcOutputGradients(Y if learns else -Y)
        hidden.CalcHiddenGradients(last)
        first.calcHiddenGradients(hidden)
        if learns:
            last.UpdateInputWeights(hidden)
            hidden.UpdateInputWeights(first)
            train_steps(net)
    assert error == pytest.approx(np.square(net.getResults() - Y).mean())
    for index, item in enumerate([hidden, last], 1):
        assert_allclose(item.getOutput(), net.Layer(index).getOutput(), atol=1e-6)
        assert_allclose(item.getWeights(), net.Layer(index).getWeights(), atol=1e-6)
        assert_allclose(item.getGradient(), net.Layer(index).getGradient(), atol=1e-6)
    assert_allclose(first.getGradient(), net.Layer(0).getGradient(), atol=1e-6)
    with pytest.raises(NeuroNetError, match="has been updated since"):
        last.UpdateInputWeights(hidden)


def test_a_new_gradient_replaces_the_previous_one():
    _, hidden, last = create_standalone_layers()
    for gradient in X, Y:
        last.SetGradient(gradient)
        hidden.CalcHiddenGradients(last)
        assert_allclose(hidden.getGradient(), gradient @ last.getWeights().reshape(4, 7)[:, :6], atol=1e-5)


def test_init_takes_the_originals_arguments(tmp_path):
    input_layer, conv, rope, loaded = create_standalone_layers()[0], CNeuronConvOCL(), CNeuronRoPE(), CNeuronConvOCL()
    assert conv.Init(0, 1, None, 2, 2, 4, 2, ADAM, 100) and rope.Init(0, 2, None, 2, 4, 1, ADAM, 100)
    assert (conv.Neurons(), conv.Type(), conv.Activation(), conv.Optimization()) == (8, 0x7885, c.NONE, ADAM)
    conv.FeedForward(input_layer)
    rope.FeedForward(conv)
    assert_allclose(conv.getOutput(), apply_linear(X.reshape(5, 2, 2), conv.getWeights()).reshape(5, 8), atol=1e-6)
    assert_allclose(np.linalg.norm(rope.getOutput()), np.linalg.norm(conv.getOutput()), rtol=1e-6)
    conv.Save(tmp_path / "conv")
    loaded.Load(tmp_path / "conv")
    loaded.FeedForward(input_layer)
    assert_array_equal(loaded.getOutput(), conv.getOutput())
    with pytest.raises(NeuroNetError, match="type 0x7885, not a CNeuronRoPE"):
        rope.Load(tmp_path / "conv")
    with pytest.raises(NeuroNetError, match="Init takes count, window, variables, optimization and batch"):
        rope.Init(0, 2, None, 2)
    with pytest.raises(NeuroNetError, match=r"count \* window is 8, but the layer below gives 4"):
        rope.Init(0, 2, None, 2, 4, 1, ADAM, 100)
        rope.FeedForward(input_layer)


def test_a_layer_in_a_net_loads_only_a_matching_layer(tmp_path):
    net = create_fed_net()
    net.Layer(1).Save(tmp_path / "layer")
    with pytest.raises(NeuroNetError, match="layer 2 .* count is 4, but 6 in"):
        net.Layer(2).Load(tmp_path / "layer")
    with pytest.raises(NeuroNetError, match=r"needs the shape \(6, 4\), but the stored one is \(6, 5\)"):
        CNet([describe_dense(3), describe_dense(6)]).Layer(1).Load(tmp_path / "layer")


def test_weights_update_blends_one_layer():
    net, source = create_fed_net(), create_standalone_layers()[2]
    before = net.weights()
    net.Layer(2).WeightsUpdate(source, 0.25)
    assert_allclose(net.Layer(2).getWeights(), 0.75 * before["2"].ravel() + 0.25 * source.getWeights(), atol=1e-6)
    assert_array_equal(net.weights()["1"], before["1"])


def test_outputs_swap():
    first = create_standalone_layers()[0]
    first.SwapOutputs()
    assert_allclose(first.getPrevOutput(), X)
    assert not first.getOutput().any()


def test_every_layer_is_exported_and_returns_its_description():
    for item in load_cases():
        net = CNet(item.descriptions)
        for index, description in enumerate(item.descriptions):
            layer = net.Layer(index)
            assert getattr(neuronet, type(layer).__name__) is type(layer)
            assert (layer.Type(), layer.GetLayerInfo()) == (description.type, description.copy_validated())
    assert [CNet(PLAIN).Layer(i).getConnections() for i in range(3)] == [6, 4, 0]


GATED, CUBED = 0x10001, 0x10002
KERNELS = """
__kernel void Cube(__global const V *x, __global V *y, const int size) {
    EACH(i, size) y[i] = x[i] * x[i] * x[i];
}

__kernel void CubeGrad(__global const V *x, __global const V *dy, __global V *dx, const int size) {
    EACH(i, size) GIVE(dx, i, 3.0f * x[i] * x[i] * dy[i]);
}
"""


@pytest.fixture
def custom_layers(monkeypatch):
    @register(GATED)
    class CGated(CNeuronBaseOCL):
        fields = ("count",)

        def build(self, desc, inputs):
            self.gate, self.signal = ops.Dense(inputs, desc.count, SIGMOID), ops.Dense(inputs, desc.count, LReLU)

        def feedForward(self, x):
            return self.gate(x) * self.signal(x)

    @register(CUBED)
    class CCubed(CNeuronBaseOCL):
        def feedForward(self, x):
            y = x.graph.tensor(x.size)
            x.graph.op("Cube", "CubeGrad", x=x, y=y, size=x.size)
            return y

    register_kernels(KERNELS)
    monkeypatch.setitem(
        REFERENCE_LAYERS,
        GATED,
        lambda s, d, x, _: apply_linear(x, s["gate"], SIGMOID) * apply_linear(x, s["signal"], LReLU),
    )
    monkeypatch.setitem(REFERENCE_LAYERS, CUBED, lambda s, d, x, _: x**3)
    yield make_case(
        4, describe_layer(GATED, count=5), describe_layer(CUBED, count=5), describe_dense(4, activation=TANH)
    )
    REGISTRY.pop(GATED, None)
    del REGISTRY[CUBED]


def test_custom_layers_get_gradients_and_are_saved(custom_layers, tmp_path):
    net, loaded = custom_layers.build_net(), CNet()
    check_pass(custom_layers, net, 5, train=True)
    net.Save(tmp_path / "net")
    loaded.Load(tmp_path / "net")
    assert_array_equal(train_steps(loaded).getResults(), train_steps(net).getResults())
    with pytest.raises(NeuroNetError, match="CGated.* has no such layer"):
        net.Save(tmp_path / "net.nnw")
    del REGISTRY[GATED]
    with pytest.raises(NeuroNetError, match="type 0x10001 is unknown; .* custom layer, import its module"):
        loaded.Load(tmp_path / "net")


def test_invalid_custom_layers_are_rejected(custom_layers):
    with pytest.raises(NeuroNetError, match=r"layer 1 \(CCubed\): feedForward gives 4 values, but it declares 9"):
        create_fed_net([describe_dense(4), describe_layer(CUBED, count=9)])
    with pytest.raises(NeuroNetError, match="0x8058 is already CNeuronRoPE"):
        register(c.defNeuronRoPE)(REGISTRY[CUBED])
