"""The nets of three articles at their published sizes: they build, learn, and survive Save and Load."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from examples import article_nets, soft_actor_critic
from neuronet import CArrayObj, CBufferFloat, CNet, NeuroNetError, defNeuronBatchNormOCL
from neuronet.summary import count_weights
from tests.api.nets import create_fed_net, find_changed_arrays

BARS, TARGETS = np.random.default_rng(0).normal(size=(2, 30)), np.array([[0.9, 0.1] * 3, [0.1, 0.9] * 3])
ORDER = np.random.default_rng(0).permuted(np.tile([0, 1], (60, 1)), axis=1).ravel()


def assert_separates_targets(outputs):
    """No constant output can reach half the targets' variance."""
    assert np.square(np.array(outputs) - TARGETS[:, : len(outputs[0])]).mean() < 0.5 * TARGETS.var(), outputs


def create_net(descriptions, output_sizes, weight_count, seed=0):
    net = CNet(descriptions, seed=seed)
    assert [layer.Neurons() for layer in net.layers] == output_sizes
    assert sum(count_weights(layer) for layer in net.layers if layer.Type() != defNeuronBatchNormOCL) == weight_count
    return net


def assert_survives_save_and_load(net, path, x, second=None):
    loaded = CNet()
    net.Save(path)
    loaded.Load(path)
    net.Clear()
    assert_equal(loaded.weights(), net.weights())
    for instance in net, loaded:
        instance.feedForward(x, 1, False, second)
    assert_array_equal(loaded.getResults(), net.getResults())


@pytest.fixture
def soft_actor_critic_nets():
    actor, critic = CArrayObj(), CArrayObj()
    soft_actor_critic.CreateDescriptions(actor, critic)
    return (
        create_net(actor, [180, 180, 1432, 1432, 256, 128, 256, 256, 256, 6], 1_013_990, seed=1),
        create_net(critic, [256, 128, 128, 128, 1], 66_817, seed=2),
    )


def test_soft_actor_critic_learns(soft_actor_critic_nets, tmp_path):
    (actor, critic), rng = soft_actor_critic_nets, np.random.default_rng(0)
    assert abs(soft_actor_critic.evaluate_actor(actor, rng)) < 0.1
    soft_actor_critic.Train(actor, critic, rng)
    assert soft_actor_critic.evaluate_actor(actor, rng) > 0.35
    assert_survives_save_and_load(actor, tmp_path / "actor", *soft_actor_critic.sample_market(rng, 2)[:2])
    assert_survives_save_and_load(critic, tmp_path / "critic", actor.GetLayerOutput(6), actor.getResults())


def test_log_probabilities_and_the_gradient_of_the_temperatures(soft_actor_critic_nets):
    actor, critic = soft_actor_critic_nets
    state, account, _ = soft_actor_critic.sample_market(np.random.default_rng(0), 1)
    actor.feedForward(np.tile(state, (2, 1)), 1, False, np.tile(account, (2, 1)))
    log_probabilities, actions = CBufferFloat(), CBufferFloat(actor.getResults())
    assert (actor.GetLogProbs(log_probabilities) > 0).all()
    assert_allclose(actor.CalcLogProbs(actor.getResults()).ravel(), log_probabilities, rtol=1e-4)
    critic.feedForward(actor, 6, actor)
    with pytest.raises(NeuroNetError, match="call its backProp first"):
        critic.AlphasGradient(actor)
    critic.backProp(critic.getResults() + 1, actor)
    before = actor.weights()
    critic.AlphasGradient(actor)
    actor.update()
    assert find_changed_arrays(before, actor) == {"9.alpha"}
    actor.last_pass.refresh_outputs()
    assert (actor.GetLogProbs().ravel() < log_probabilities.GetData()).all(), "a positive error lowers the temperatures"
    assert_array_equal(actor.getResults().ravel(), actions)
    assert critic.AlphasGradient(create_fed_net())
    with pytest.raises(NeuroNetError, match="GetLogProbs needs a net that ends in SoftActorCritic"):
        critic.GetLogProbs()


def test_the_decision_transformer_learns(tmp_path):
    net = create_net(
        article_nets.describe_decision_transformer(), [30, 30, 8000, 8000, 512, 512, 512, 12, 6], 4_654_268
    )
    net.Layer(-1).TrainMode(False)  # the VAE's noise would need many more steps
    for index in ORDER[:64]:
        net.Clear()
        net.feedForward(BARS[index], 1, False)
        net.backProp(TARGETS[index])
    assert_separates_targets([net.predict(bar) for bar in BARS])
    net.TrainMode(True)
    assert_survives_save_and_load(net, tmp_path / "net", BARS[0])


def test_the_conformer_learns(tmp_path):
    """The Actor and the Critic see the bars only through the Encoder, which both train."""
    encoder = create_net(article_nets.describe_conformer_encoder(), [9, 9, 2000, *[4000] * 7], 20_496)
    actor = create_net(article_nets.describe_conformer_actor(), [12, 8, 8, 8, 8, 512, 12, 6], 19_268)
    critic = create_net(article_nets.describe_conformer_critic(), [6, 8, 8, 8, 8, 512, 512, 3], 277_259)
    actor.Layer(-1).TrainMode(False)
    encoder.learning_rate = actor.learning_rate = critic.learning_rate = 1e-3
    (stack,), histories, initial_weights = encoder.runner.recurrent_states, [], encoder.weights()
    for bar in BARS[:, :9]:
        for _ in range(100):
            encoder.feedForward(bar, 1, False)
        histories.append(stack.export_values())

    def feed_history(index):
        stack.restore_values(histories[index])  # instead of 100 calls per step
        encoder.feedForward(BARS[index, :9], 1, False)
        actor.feedForward(np.zeros(12), 1, False, encoder)
        critic.feedForward(np.zeros(6), 1, False, encoder)
        return actor.getResults(), critic.getResults()

    for index in ORDER:
        feed_history(index)
        actor.backProp(TARGETS[index], encoder)
        critic.backProp(TARGETS[index, :3], encoder)
        encoder.backPropGradient()
    for outputs in zip(feed_history(0), feed_history(1), strict=True):
        assert_separates_targets(outputs)
    assert find_changed_arrays(initial_weights, encoder) == set(initial_weights)
    assert_survives_save_and_load(actor, tmp_path / "actor", np.zeros(12), encoder.getResults())
    assert_survives_save_and_load(critic, tmp_path / "critic", np.zeros(6), encoder.getResults())
    assert_survives_save_and_load(encoder, tmp_path / "encoder", BARS[0, :9])
