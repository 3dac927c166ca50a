"""What the comparison with the reference on random inputs does not cover in the series' shared layers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import ADAM, CNet, CNeuronBaseOCL, CNeuronSoftMaxOCL, NeuroNetError
from neuronet import constants as c
from neuronet.engine.graph import MIN_DISTRIBUTED_COST
from tests.layers.cases_library import QUANTILE_CASE, SPARSE_CASE
from tests.layers.checker import check_pass, convert_to_float64, describe_layer, make_case
from tests.reference import Scope
from tests.reference.functions import apply_softmax
from tests.reference.quantile import sample_actions

SOFTMAX_CASE = make_case(6, describe_layer(c.defNeuronSoftMaxOCL, count=3, step=2))


@pytest.mark.parametrize("batch_size", [1, 17])
def test_sparse_attention_selects_the_lower_index_among_tied_scores(batch_size):
    net, rng = SPARSE_CASE.build_net(), np.random.default_rng(0)
    repeated_tokens = rng.normal(size=(batch_size, 4, 5))[:, rng.integers(4, size=19)].reshape(batch_size, -1)
    check_pass(SPARSE_CASE, net, batch_size, train=True, backward=False, inputs=(repeated_tokens, None))

    weights = net.weights()
    for name in "1.blocks.0.qkv", "1.blocks.1.qkv":
        weights[name][:6] = 0  # with zero queries all scores tie, but the values differ
    net.set_weights(weights)
    check_pass(SPARSE_CASE, net, batch_size, train=False, backward=batch_size > 1)


def test_large_attention_on_one_sample_is_distributed_over_compute_units():
    fields = {"window": 5, "window_out": 16, "step": 2, "count": 133, "probability": 0.3}
    assert MIN_DISTRIBUTED_COST <= 2 * 133**2 * 32
    case = make_case(665, describe_layer(c.defNeuronMLMHSparseAttentionOCL, **fields))
    check_pass(case, case.build_net(), 1, train=True)


@pytest.mark.parametrize("logit_scale", [1, 300], ids=["moderate", "saturated"])
def test_softmax_as_the_last_layer_descends_the_cross_entropy(logit_scale):
    net, rng = SOFTMAX_CASE.build_net(), np.random.default_rng(0)
    logits, target = np.float32(logit_scale * rng.normal(size=(2, 3))), rng.normal(size=(2, 3))
    net.feedForward(logits.ravel(), 1, False)
    net.backProp(target.ravel())
    expected_gradient = target - apply_softmax(logits) * target.sum(1, keepdims=True)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    assert_allclose(net.Layer(0).getGradient(), expected_gradient.ravel(), atol=1e-5)
    assert net.getRecentAverageError() == pytest.approx(-(np.abs(target) * log_probabilities).sum() / 2, rel=1e-5)


def test_standalone_softmax_with_set_heads():
    input_layer, layer = CNeuronBaseOCL(), CNeuronSoftMaxOCL()
    input_layer.Init(0, 0, None, 6, ADAM, 1)
    layer.Init(0, 1, None, 6, ADAM, 1)
    with pytest.raises(NeuroNetError, match="must divide its 6 values, not 4"):
        layer.SetHeads(4)
    layer.SetHeads(2)
    logits, target = np.array([[1.0, -20, 3], [0, 2, -1]]), np.array([[0, 1, 0], [0, 0, 1]])
    input_layer.SetOutput(logits.ravel())
    layer.FeedForward(input_layer)
    layer.calcOutputGradients(target.ravel())
    input_layer.CalcHiddenGradients(layer)
    assert_allclose(input_layer.getGradient(), (target - apply_softmax(logits)).ravel(), atol=1e-5)


def test_soft_actor_critic_reports_the_entropy_terms_of_its_actions():
    net = QUANTILE_CASE.build_net()
    net.feedForward(np.random.default_rng(0).normal(size=(17, 6)), 1, False)
    scope = Scope(convert_to_float64(net.weights()), noise_source=iter(net.last_pass.read_noise()), train=True)
    _, expected = sample_actions(scope / 2, QUANTILE_CASE.descriptions[2], net.GetLayerOutput(1).astype(float))
    layer, actions = net.Layer(2), net.getResults()
    assert_allclose(layer.GetLogProbs(), expected, atol=2e-5)
    assert_allclose(layer.CalcLogProbs(actions), expected, atol=2e-5)
    layer.SetOutput(1 - actions)
    assert_array_equal(layer.GetLogProbs(), layer.CalcLogProbs(1 - actions))


def test_entropy_terms_of_given_actions_match_the_originals(test_data):
    vector = json.loads((test_data / "spec/vectors/library_quantile.json").read_text())["cases"][1]
    fields = {"count": vector["count"], "window_out": vector["window_out"], "activation": c.SIGMOID}
    net = make_case(len(vector["x"]), describe_layer(c.defNeuronSoftActorCritic, **fields)).build_net()
    net.set_weights({f"1.{name}": values for name, values in vector["params"].items()})
    net.feedForward(vector["x"], 1, False)
    for example in vector["given"]:
        assert_allclose(net.Layer(1).CalcLogProbs(example["a"]), example["log_probs"], atol=2e-4)


@pytest.mark.parametrize(
    "type_id, fields, message",
    [
        (c.defNeuronDropoutOCL, {"count": 12, "probability": 1}, "probability must be at least 0 and below 1, not 1"),
        (c.defNeuronBaseSAMOCL, {"count": 2, "probability": np.nan}, "probability must be finite, not nan"),
        (c.defNeuronTiDEOCL, {"window": 4, "window_out": 2, "count": 3, "windows": [5, 0]}, r"not \[5, 0\]"),
        (c.defNeuronMultiModels, {"window": 5, "count": 2, "step": 3}, r"step \* window is 15, but .* gives 12"),
        (c.defNeuronMLMHAttentionOCL, {"window": 4, "count": 3, "window_out": 1025}, "1025; the limit is 1024"),
        (c.defNeuronMultiWindowsConvWPadOCL, {"windows": [1 << 30], "window_out": 1, "count": 1}, "the limit is"),
    ],
)
def test_invalid_description_is_rejected(type_id, fields, message):
    with pytest.raises(NeuroNetError, match=f"^layer 1 .*{message}"):
        CNet(make_case(12, describe_layer(type_id, **fields)).descriptions)


def test_description_accepts_numpy_values():
    description = describe_layer(c.defNeuronTiDEOCL, count=np.int64(3), windows=np.array([5, 6])).copy_validated()
    assert (description.count, description.windows) == (3, [5, 6])
