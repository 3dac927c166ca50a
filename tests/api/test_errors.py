"""Error messages name the layer, the field and both sizes."""

import numpy as np
import pytest

import neuronet
from neuronet import CLayerDescription, CNet, CNeuronRoPE, NeuroNetError, get_device
from neuronet import constants as c
from neuronet.layers.neuron import REGISTRY
from tests.api.nets import CROSS, NOISY, PLAIN, X, create_fed_net, describe_dense
from tests.layers.checker import describe_layer, load_cases

TIMED = [describe_dense(4), describe_layer(c.defNeuronTSPositionEncoder, count=2, window=2, window_out=1, windows=[60])]


@pytest.mark.parametrize(
    "description, message",
    [
        (
            describe_layer(c.defNeuronTransposeOCL, count=5, window=3),
            r"count \* window is 15, but the layer below gives 12",
        ),
        (describe_layer(c.defNeuronBatchNormOCL, count=11), "count is 11, but the layer below gives 12"),
        (describe_layer(c.defNeuronVAEOCL, count=12), r"2 \* count is 24, but the layer below gives 12"),
        (describe_layer(c.defNeuronRoPE, count=4, window=3), "window must be even, not 3"),
        (describe_layer(c.defNeuronConvOCL, count=2, window=2), "window_out must be at least 1, not 0"),
        (describe_layer(c.defNeuronConvOCL, count=2, window_out=1, layers=5), "layers is 5, .* the 12 values"),
        (
            describe_layer(c.defNeuronCrossDMHAttention, windows=[12], units=[1], window_out=2),
            r"windows\[1\] is missing",
        ),
        (
            describe_layer(c.defMamba4CastEmbeding, count=4, window=3, window_out=8),
            r"windows must be at least 1, not \[\]",
        ),
        (describe_dense(0), "count must be at least 1"),
        (describe_dense(-3), ">= 0 - at `count`"),
        (describe_dense(2.5), "`count`"),
        (describe_dense("many"), "`count`"),
        (describe_dense(2, activation=9), "9 - at `activation`"),
        (describe_dense(2, optimization=c.ADAM_MINI), "ADAM_MINI is not supported"),
        (describe_dense(2, optimization=c.LS), "LS is not supported"),
        (describe_layer(0x7905), "type 0x7905 is unknown; the nearest supported type is defNeuronCGConvOCL"),
        (describe_layer("defNeuronConv"), "nearest supported type is defNeuronConvOCL"),
        ({"count": 3}, "expected a CLayerDescription, got dict"),
    ],
)
def test_invalid_description_is_rejected(description, message):
    net = create_fed_net()
    with pytest.raises(NeuroNetError, match=f"^layer 1.*{message}"):
        net.Create([describe_dense(12), description])
    assert net.getResults().shape == (5, 4), "the net must not change"


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: CNet([describe_dense(3)]), "2 to 256 layers"),
        (lambda: CNet(NOISY[1:]), "layer 0 holds the input"),
        (lambda: CNet([describe_dense(10**6), describe_dense(10**6)]), "the limit is"),
        (lambda: CNet([*CROSS, TIMED[1]]), "layer 2 .* layer 1 .* different second inputs: 2 and 4"),
        (lambda: CNet(PLAIN, device="abacus"), "no OpenCL device matches 'abacus'"),
        (lambda: CNet().feedForward(X), "call Create or Load first"),
        (lambda: create_fed_net(x=np.zeros(5)), r"layer 0 \(count\): expected 4 values per sample, got 5"),
        (lambda: create_fed_net(x=X.T), "expected 4 values per sample, got 5"),
        (lambda: create_fed_net(x=np.zeros((0, 4))), r"shape \(0, 4\)"),
        (lambda: create_fed_net(x=[[1, 2, 3, 4], [1, 2]]), "is not an array"),
        (lambda: create_fed_net(x=list("abcd")), "must hold numbers"),
        (lambda: create_fed_net(x=[[0] * 4, [0, 0, np.nan, 0]]), "value 2 of sample 1 is nan"),
        (lambda: create_fed_net(x=[0, 1e39, 0, 0]), "not finite"),
        (lambda: create_fed_net(CROSS), "second input of layer 1 .* is missing"),
        (lambda: create_fed_net(CROSS, second=X[:4]), r"4 values for each of 5 samples, got shape \(4, 4\)"),
        (lambda: create_fed_net(TIMED, X[0], np.float32([1.7e9, 1.7e9])), "pass integers"),
        (lambda: create_fed_net(TIMED, X[0], [1.7e12, 1.7e12]), "Unix seconds"),
        (lambda: create_fed_net().backProp(X[:, :3]), "target of layer 2 .* expected 4 values"),
        (lambda: create_fed_net().backProp(X * np.inf), "target of layer 2 .* not finite"),
        (lambda: create_fed_net().backPropGradient(), "no gradient is pending in layer 2"),
        (lambda: create_fed_net().GetLayerOutput(3), "no layer 3: the net has 3"),
        (lambda: CNet(PLAIN).feedForward(CNet(PLAIN)), "call feedForward first"),
        (lambda: CNet(PLAIN).feedForward(create_fed_net(), 1), "expected 4 values per sample, got 6"),
        (lambda: create_fed_net().WeightsUpdate(CNet(PLAIN), 1.5), "between 0 and 1, got 1.5"),
        (lambda: create_fed_net().WeightsUpdate(CNet(NOISY), 0.5), "layer 1 .* 30 weights, does not match .* with 20"),
        (lambda: create_fed_net().WeightsUpdate(CNet(CROSS), 0.5), "2 layers after its input, got 1"),
        (lambda: create_fed_net().runner.update_weights(np.nan, 1), "learning_rate must be 0 or more"),
        (lambda: create_fed_net().runner.update_weights(0.1, 0), "max_norm above 0"),
        (lambda: create_fed_net().Save("never.nnw", time=2**40), "time must hold Unix seconds"),
        (lambda: CNeuronRoPE().FeedForward(create_fed_net().Layer(0)), "CNeuronRoPE has no size yet: call Init"),
        (lambda: create_fed_net().set_weights({"1": np.zeros(3)}), "array 1: expected 30 values, got 3"),
    ],
)
def test_invalid_call_is_rejected(call, message):
    with pytest.raises(NeuroNetError, match=message):
        call()


def test_an_unsupported_constant_names_the_nearest_type():
    with pytest.raises(AttributeError, match="defNeuronMLMHAttentionMLKV.* nearest supported type is defNeuronML"):
        _ = neuronet.defNeuronMLMHAttentionMLKV


def test_misspelled_field_is_rejected():
    with pytest.raises(AttributeError, match="windows_out"):
        CLayerDescription().windows_out = 3


@pytest.mark.parametrize("case", load_cases(), ids=str)
def test_extreme_fields_give_a_net_or_name_the_layer(case, monkeypatch):
    monkeypatch.setattr(get_device(), "max_buffer_bytes", 16 << 20)
    for description in case.descriptions[1:]:
        for name in REGISTRY[description.type].fields:
            for value in 0, 1 << 24:
                original = description.get_field(name)
                description.set_field(name, [value] if isinstance(original, list) else value)
                try:
                    CNet(case.descriptions)
                except NeuroNetError as error:
                    assert "layer " in str(error) or "weights; the limit" in str(error)
                else:
                    assert value or name in REGISTRY[description.type].optional_fields, f"{name} may be 0"
                finally:
                    description.set_field(name, original)
