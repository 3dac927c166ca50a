"""CNet.fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from neuronet import CNet, NeuroNetError, defNeuronBatchNormOCL, defNeuronConcatenate, defNeuronSoftMaxOCL
from tests.api.nets import PLAIN, describe_dense, find_changed_arrays
from tests.layers.checker import describe_layer

X, NOISE = np.random.default_rng(0).normal(size=(2, 500, 4))
Y = 0.5 * X[:, ::-1]


def create_net(descriptions=PLAIN):
    net = CNet(descriptions, seed=0)
    net.learning_rate = 0.01
    return net


def test_an_epoch_without_shuffling_equals_back_prop_on_each_batch():
    actual, expected, errors = create_net(), create_net(), []
    history = actual.fit(X[:128], Y[:128], epochs=1, validation_fraction=0, shuffle=False, quiet=True)
    for rows in slice(0, 64), slice(64, 128):
        expected.feedForward(X[rows], 1, False)
        errors.append(np.square(expected.getResults() - Y[rows]).mean())
        expected.backProp(Y[rows])
    assert_allclose(history.training_loss, [np.mean(errors)], rtol=1e-5)
    for name, array in expected.weights().items():
        assert_allclose(actual.weights()[name], array, atol=1e-6)


def test_fit_learns_reproducibly_and_shows_progress(capsys):
    nets = [create_net() for _ in range(3)]
    history = nets[0].fit(X, Y, epochs=40)
    assert "320/320" in capsys.readouterr().err
    assert history.validation_loss[history.best_epoch] < 0.02 * Y.var()
    nets[1].fit(X, Y, epochs=40, quiet=True)
    nets[2].fit(X, Y, epochs=40, shuffle=False, quiet=True)
    assert not capsys.readouterr().err
    assert_equal(nets[1].weights(), nets[0].weights())
    assert find_changed_arrays(nets[0].weights(), nets[2])


def test_early_stopping_restores_the_best_epoch():
    net = create_net()
    history = net.fit(X, NOISE, epochs=500, early_stopping_epochs=3, quiet=True)
    assert history.best_epoch == np.argmin(history.validation_loss) == len(history.training_loss) - 4
    assert_allclose(np.square(net.predict(X[450:]) - NOISE[450:]).mean(), min(history.validation_loss), rtol=1e-5)


def test_the_validation_rows_are_not_trained_on():
    nets = [create_net(), create_net()]
    for net, targets in zip(nets, (Y, np.concatenate([Y[:450], NOISE[450:]])), strict=True):
        net.fit(X, targets, epochs=1, quiet=True)
    assert_equal(nets[0].weights(), nets[1].weights())


def test_a_classifier_with_unscaled_inputs_and_a_second_input():
    net = create_net(
        [
            describe_dense(4),
            describe_layer(defNeuronBatchNormOCL, count=4),
            describe_layer(defNeuronConcatenate, count=2, step=1),
            describe_layer(defNeuronSoftMaxOCL, count=2),
        ]
    )
    prices, labels = 2000 + 50 * X, (X[:, 0] + NOISE[:, 0] > 0).astype(int)
    history = net.fit(prices, np.eye(2)[labels], NOISE[:, :2], epochs=40, quiet=True)
    probabilities = net.predict(prices, NOISE[:, :2])[np.arange(500), labels]
    assert (probabilities > 0.5).mean() > 0.95
    assert_allclose(-np.log(probabilities[450:]).mean(), min(history.validation_loss), rtol=1e-4)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"epochs": 0}, "epochs must be an integer"),
        ({"batch_size": 2.5}, "batch_size must be an integer"),
        ({"validation_fraction": 1}, "validation_fraction must be"),
        ({"x": X[:1], "y": Y[:1]}, "leaves none of 1 samples"),
        ({"y": Y[1:]}, "y: expected 4 values for each of 500 samples"),
        ({"y": Y * 1e30}, "loss of epoch 0 is not finite"),
    ],
)
def test_invalid_arguments_leave_the_net_unchanged(arguments, message):
    net = create_net()
    before = net.weights()
    with pytest.raises(NeuroNetError, match=message):
        net.fit(**{"x": X, "y": Y, "quiet": True} | arguments)
    assert not find_changed_arrays(before, net)


def test_frozen_layers_do_not_change():
    net = create_net()
    before = net.weights()
    net.Layer(1).TrainMode(False)
    net.fit(X, Y, epochs=1, quiet=True)
    assert find_changed_arrays(before, net) == {"2"}
    net.SetWeightsUpdate(False)
    with pytest.raises(NeuroNetError, match="no layer has trainable weights"):
        net.fit(X, Y)
