"""Recurrent state from one forward pass to the next."""

import copy
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import CNet, NeuroNetError
from neuronet import constants as c
from tests.layers.cases_recurrent import CASES
from tests.layers.checker import assert_close, assert_gradients, convert_to_float64, describe_layer, make_case
from tests.layers.layouts import get_default_device
from tests.reference import Scope
from tests.reference.recurrent import STEP_FUNCTIONS

CASE = CASES[0]
SEQUENCE = np.random.default_rng(0).normal(size=(5, 17, 6)).astype(np.float32)


def run_reference_step(weights, x, states):
    """Return the last layer's output and every layer's new state."""
    new_states = []
    for index, (description, state) in enumerate(zip(CASE.descriptions[1:], states, strict=True), 1):
        y, state = STEP_FUNCTIONS[description.type](Scope(weights) / index, description, x, state)
        x = y.reshape(len(y), -1)
        new_states.append(state)
    return x, new_states


def feed_sequence(net, sequence):
    outputs = []
    for x in sequence:
        net.feedForward(x, 1, False)
        outputs.append(net.getResults())
    return np.array(outputs)


@pytest.mark.parametrize("batch_size", [1, 17])
def test_state_is_carried_across_modes_updates_and_second_backward_passes(batch_size):
    net, states, rng = CASE.build_net(), [None] * 4, np.random.default_rng(1)
    net.learning_rate = 0.02
    for x, is_training in zip(SEQUENCE[:, :batch_size], (True, False, True, True, True), strict=True):
        net.TrainMode(is_training)
        net.feedForward(x, 1, False)
        expected, new_states = run_reference_step(convert_to_float64(net.weights()), x.astype(float), states)
        assert_close(net.getResults(), expected, "the output")
        if is_training:
            target = rng.normal(size=expected.shape)
            net.backProp(target)
            net.backward(target)
            weights = convert_to_float64(net.weights())

            def compute_loss(weights=weights, x=x, states=states, target=target):
                return np.square(run_reference_step(weights, x.astype(float), states)[0] - target).sum(1).mean() / 2

            assert_gradients(compute_loss, weights, net.gradients(), rng)
            net.update()
        states = new_states


def test_clear_and_load_zero_the_state_and_copies_keep_it(tmp_path):
    net = CASE.build_net()
    expected = feed_sequence(net, SEQUENCE)
    with pytest.raises(NeuroNetError, match="batch of 17, but the input has 3: call Clear"):
        net.feedForward(SEQUENCE[0, :3], 1, False)
    net.Save(tmp_path / "net")
    net.Load(tmp_path / "net")
    assert_array_equal(feed_sequence(net, SEQUENCE[:1]), expected[:1])
    net.Clear()
    assert_array_equal(feed_sequence(net, SEQUENCE[:2]), expected[:2])
    clone = copy.deepcopy(net)
    net.WeightsUpdate(CASE.build_net(), 1)
    net.SetOpenCL(net.GetOpenCL())
    for continued in net, clone:
        assert_array_equal(feed_sequence(continued, SEQUENCE[2:]), expected[2:])


def test_predict_runs_one_stream_from_zero_and_leaves_the_state():
    net, stream = CASE.build_net(), SEQUENCE[:, 0]
    expected = feed_sequence(net, stream)
    net.Clear()
    feed_sequence(net, stream[:2])
    for _ in range(2):
        assert_allclose(net.predict(stream), expected, atol=1e-5)
    assert_array_equal(feed_sequence(net, stream[2:]), expected[2:])


def test_fit_learns_from_consecutive_rows():
    """The target is the sign of the input two steps earlier, which only the state holds."""
    embedding = describe_layer(c.defNeuronEmbeddingOCL, count=3, window_out=4, windows=[1])
    descriptions = make_case(1, embedding, describe_layer(c.defNeuronBaseOCL, count=1)).descriptions
    net, x = CNet(descriptions, get_default_device(), seed=0), np.random.default_rng(0).choice([-1, 1], (2000, 1))
    net.learning_rate = 0.01
    history = net.fit(x, np.roll(x, 2), epochs=5, batch_size=8, quiet=True)
    assert min(history.validation_loss) < 0.05
    assert_allclose(net.predict(x[:50])[2:], x[:48], atol=0.3)


def test_the_articles_chimera_has_the_specified_weight_count():
    chimera = describe_layer(c.defNeuronChimera, windows=[120, 60], units=[165, 330])
    weights = CNet(make_case(120 * 165, chimera).descriptions, seed=0).weights()
    assert sum(array.size for array in weights.values()) == 623_704
    assert 0.09 < np.abs(weights["1.ssm.0.a"]).max() * np.sqrt(61) <= 0.1


def test_the_outputs_match_the_originals_kernels(test_data):
    cases = json.loads((test_data / "spec/vectors/library_state.json").read_text())["cases"]
    assert {case["op"] for case in cases} == {"embedding", "lstm"}
    for case in cases:
        type_id = c.defNeuronLSTMOCL if case["op"] == "lstm" else c.defNeuronEmbeddingOCL
        fields = {name: case[name] for name in ("count", "layers", "window_out", "windows") if name in case}
        x, expected = (np.array([step[key] for step in case["steps"]]) for key in "xy")
        net = make_case(x.shape[1], describe_layer(type_id, **fields)).build_net()
        boundaries = np.cumsum([array.size for array in net.weights().values()])[:-1]
        net.set_weights(dict(zip(net.weights(), np.split(np.array(case["w"]), boundaries), strict=True)))
        assert_allclose(net.predict(x), expected, atol=2e-5)
