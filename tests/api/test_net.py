import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from neuronet import SIGMOID, CBufferFloat, CNet, NeuroNetError, defNeuronConvOCL, list_devices
from tests.api import article
from tests.api.nets import CROSS, NOISY, PLAIN, X, Y, create_fed_net, describe_dense, find_changed_arrays, train_steps
from tests.layers.checker import assert_gradients, convert_to_float64, describe_layer
from tests.reference import Scope, run_forward


def test_an_articles_nets_decide_and_learn_one_sample_at_a_time():
    encoder, actor = CNet(article.describe_encoder(), seed=1), CNet(article.describe_actor(), seed=2)
    sizes = [1080, 1080, 2160, 960, 960, 768, 768, 768, 768, 64]
    assert [encoder.Layer(i).Neurons() for i in range(10)] == sizes
    state, account = CBufferFloat(np.sin(np.arange(1080))), CBufferFloat(np.cos(np.arange(13)))
    times, result, errors = CBufferFloat(1735689600 - 60 * np.arange(120)), CBufferFloat(), []
    target, before = np.array([0.9, 0.2, 0.7, 0.1, 0.5, 0.3]), encoder.weights()
    for _ in range(60):
        assert encoder.feedForward(state, 1, False, times)
        assert actor.feedForward(account, 1, False, encoder, -1)
        actor.getResults(result)
        errors.append(np.square(result.GetData() - target).mean())
        assert actor.backProp(target, encoder, -1)
        assert encoder.backPropGradient(times, None, -1, True)
    assert np.mean(errors[-20:]) < 0.9 * np.mean(errors[:20])
    assert actor.getRecentAverageError() == pytest.approx(np.mean(errors), rel=1e-5)
    assert {name.split(".")[0] for name in find_changed_arrays(before, encoder)} == set("13589")


def test_a_batch_matches_its_single_samples():
    net = create_fed_net()
    assert net.getResults().shape == (5, 4) and net.GetLayerOutput(1).shape == (5, 6)
    for sample, expected in zip(X, net.getResults(), strict=True):
        for representation in sample, list(sample), sample.reshape(2, 2), CBufferFloat(sample):
            net.feedForward(representation, 1, False)
            assert net.getResults().shape == (4,)
            assert_allclose(net.getResults(), expected, atol=1e-6)
    assert create_fed_net(x=X[:1]).getResults().shape == (1, 4)


def test_the_position_code_is_added_to_a_copy():
    net, x = CNet(PLAIN), np.zeros(4)
    net.feedForward(x, 2)
    assert_allclose(net.GetLayerOutput(0), [0, 1, np.sin(10000 ** (-1 / 3)), np.cos(1e-4)], rtol=1e-6)
    assert not x.any()


def test_predict_takes_any_number_of_samples_and_changes_nothing():
    net, samples = train_steps(CNet(NOISY, seed=0)), np.random.default_rng(1).normal(size=(2500, 4))
    before, last = net.weights(), net.getResults()
    expected = run_forward(Scope(convert_to_float64(before)), NOISY, samples)[-1]
    assert_allclose(net.predict(samples), expected, atol=1e-5)
    assert_allclose(net.predict(samples[7]), expected[7], atol=1e-5)
    assert not find_changed_arrays(before, net)
    assert_array_equal(net.getResults(), last)
    net.Layer(-1).SetActivationFunction(SIGMOID)
    assert_allclose(net.predict(samples[7]), 1 / (1 + np.exp(-np.arctanh(expected[7]))), atol=1e-5)


def test_a_seed_determines_weights_and_noise():
    first, repeated, other = (train_steps(CNet(NOISY, seed=seed), 3) for seed in (5, 5, 6))
    assert_equal(first.weights(), repeated.weights())
    assert "2" in find_changed_arrays(first.weights(), other) and "2" in find_changed_arrays(
        CNet(NOISY).weights(), CNet(NOISY)
    )


def test_a_deep_copy_trains_identically_and_independently():
    net = train_steps(CNet(NOISY))
    net.learning_rate = 0.1
    before, clone = net.weights(), train_steps(copy.deepcopy(net))
    assert not find_changed_arrays(before, net)
    assert_equal(clone.weights(), train_steps(net).weights())


def test_layers_out_of_train_mode_do_not_change():
    net = train_steps(CNet(NOISY, seed=0))
    net.Layer(1).TrainMode(False)
    before, moments = net.weights(), net.export_state()[1]["m/1.gamma"]
    assert find_changed_arrays(before, train_steps(net)) == {"2"}
    assert_array_equal(net.export_state()[1]["m/1.gamma"], moments)
    net.TrainMode(False)
    before, error = net.weights(), net.getRecentAverageError()
    first = train_steps(net).getResults()
    assert_array_equal(train_steps(net).getResults(), first)
    assert not find_changed_arrays(before, net) and net.getRecentAverageError() == error


def test_gradients_accumulate_across_nets():
    """The encoder feeds the Actor and the Critic as their second input, and the Actor feeds the Critic."""
    encoder, actor, critic = create_fed_net(seed=1), CNet(CROSS, seed=2), CNet(CROSS, seed=3)
    actor.feedForward(Y, 1, False, encoder, -1)
    critic.feedForward(actor, -1, encoder, -1)
    critic.backward(X)
    actor.backward()
    encoder.backward()
    nets = {"encoder": encoder, "actor": actor, "critic": critic}
    scopes = {name: Scope(convert_to_float64(net.weights())) for name, net in nets.items()}

    def compute_loss():
        z = run_forward(scopes["encoder"], PLAIN, X)[-1]
        action = run_forward(scopes["actor"], CROSS, Y, z)[-1]
        return np.square(run_forward(scopes["critic"], CROSS, action, z)[-1] - X).sum(1).mean() / 2

    for name, net in nets.items():
        assert_gradients(compute_loss, scopes[name].values, net.gradients(), np.random.default_rng(0))


def test_a_net_learns_from_a_hidden_layer_down():
    encoder, head = create_fed_net(), CNet([describe_dense(6), describe_dense(4)])
    before = encoder.weights()
    head.feedForward(encoder, 1)
    head.backProp(Y)
    assert not find_changed_arrays(before, encoder)
    assert_array_equal(encoder.Layer(1).getGradient(), head.Layer(0).getGradient())
    encoder.backPropGradient(None, None, 1)
    assert find_changed_arrays(before, encoder) == {"1"}


def test_the_gradient_of_the_second_input_is_returned():
    net, gradient = create_fed_net(CROSS, second=Y), CBufferFloat()
    net.backProp(X, Y, gradient)
    assert net.getSecondGradient().any()
    assert_array_equal(gradient.GetData(), net.getSecondGradient().ravel())


def test_gradients_accumulate_until_an_update():
    net = create_fed_net()
    before = net.weights()
    net.backward(Y)
    single_pass = net.gradients()
    net.feedForward(X, 1, False)
    net.backward(Y)
    assert_allclose(net.gradients()["1"], 2 * single_pass["1"], rtol=1e-6)
    assert not find_changed_arrays(before, net)
    net.update()
    assert find_changed_arrays(before, net) == {"1", "2"} and not net.gradients()["1"].any()


def test_a_second_backward_pass_repeats_the_forward_pass_with_the_new_weights():
    net = CNet(NOISY, seed=0)
    net.learning_rate = 0.1
    net.feedForward(X, 1, False)
    noise, first_output = net.last_pass.read_noise(), net.getResults()
    net.backProp(Y)
    weights, random_state = net.weights(), net.export_state()[1]["random"]
    net.backward(Y)
    assert not find_changed_arrays(weights, net), "the statistics must not advance repeated"
    assert_array_equal(net.export_state()[1]["random"], random_state)
    scope = Scope(convert_to_float64(weights), noise_source=iter(noise), train=True, updates_statistics=False)
    assert_allclose(net.getResults(), run_forward(scope, NOISY, X)[-1], atol=1e-5)
    assert np.abs(net.getResults() - first_output).max() > 0.05

    def compute_loss():
        return np.square(run_forward(scope, NOISY, X)[-1] - Y).sum(1).mean() / 2

    assert_gradients(compute_loss, scope.values, net.gradients(), np.random.default_rng(0))
    net.feedForward(X, 1, False)
    assert "1.seen" in find_changed_arrays(weights, net), "a new forward pass must update the statistics"


def test_a_gradient_for_an_earlier_forward_pass_is_rejected():
    net, head = create_fed_net(), CNet(PLAIN)
    head.feedForward(net)
    net.feedForward(Y, 1, False)
    head.backProp(Y)
    with pytest.raises(NeuroNetError, match="earlier forward pass"):
        net.backPropGradient()


@pytest.mark.parametrize("method", [CNet.SetWeightsUpdate, CNet.TrainMode])
def test_a_disabled_update_passes_gradients_and_leaves_none_behind(method):
    net = create_fed_net()
    before = net.weights()
    method(net, False)
    net.backProp(-Y)
    assert net.Layer(0).getGradient().any() and not find_changed_arrays(before, net)
    assert net.WeightsUpdateEnabled() != net.Layer(1).TrainMode()
    method(net, True)
    assert_equal(train_steps(net).weights(), train_steps(CNet(PLAIN, seed=0)).weights())


def test_set_result_replaces_the_output_for_other_nets():
    net, head = create_fed_net(), CNet(PLAIN)
    net.SetResult(Y)
    head.feedForward(net)
    assert_allclose(head.GetLayerOutput(0), Y)


def test_repr_lists_layers_shapes_and_weight_counts():
    conv = describe_layer(defNeuronConvOCL, count=2, window=2, step=2, window_out=600)
    assert repr(CNet([describe_dense(4), conv])).splitlines() == [
        "CNet: 2 layers, 1,800 weights",
        "   layer            output  weights",
        "0  CNeuronBaseOCL        4        0",
        "1  CNeuronConvOCL  2 x 600    1,800",
    ]
    assert repr(CNet()) == "CNet: no layers"


def test_an_overflow_skips_the_update_and_training_continues():
    net = create_fed_net()
    before = net.weights()
    with pytest.raises(NeuroNetError, match="gradient is not finite"):
        net.backProp(np.full((5, 4), 3e38))
    assert not find_changed_arrays(before, net)
    assert find_changed_arrays(before, train_steps(net)) == {"1", "2"}
    assert_equal(net.weights(), train_steps(CNet(PLAIN, seed=0)).weights())
    assert net.getRecentAverageError() < 10


@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.spec)
def test_weights_update_blends_weights_and_statistics(device):
    target, source = CNet(NOISY, seed=1), train_steps(CNet(NOISY, seed=2))
    source.SetOpenCL(device)
    expected = target.weights()
    for tau in 0.25, 0.25, 0, 1:
        target.WeightsUpdate(source, tau)
        for name, array in source.weights().items():
            expected[name] = tau * array + (1 - tau) * expected[name]
            assert_allclose(target.weights()[name], expected[name], atol=1e-6)
        source.set_weights({"2": 2 * source.weights()["2"]})


@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.spec)
def test_training_continues_after_a_move_to_another_device(device):
    moved = train_steps(CNet(NOISY, seed=0), 2)
    moved.SetOpenCL(device)
    assert moved.GetOpenCL() is device
    train_steps(moved, 2)
    for name, array in train_steps(CNet(NOISY, seed=0), 4).weights().items():
        assert_allclose(moved.weights()[name], array, atol=1e-5)


def test_clear_discards_the_pass_and_keeps_the_weights():
    net = create_fed_net()
    before = net.weights()
    net.Clear()
    assert not net.getResults().any() and not find_changed_arrays(before, net)
    with pytest.raises(NeuroNetError, match="no forward pass"):
        net.backProp(Y)
