"""Ten complete training steps, compared with the reference."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from neuronet import CNet
from neuronet import constants as c
from tests.layers.checker import convert_to_float64, describe_layer
from tests.layers.layouts import get_default_device
from tests.reference import Scope, run_forward
from tests.reference.training import apply_adam, apply_sgd, clip_norm, compute_gradient

LAYERS = [
    describe_layer(c.defNeuronBaseOCL, count=6),
    describe_layer(c.defNeuronBatchNormWithNoise, count=6, batch=20),
    describe_layer(c.defNeuronConvOCL, window=2, step=2, count=3, window_out=2, activation=c.GELU, optimization=c.SGD),
    describe_layer(c.defNeuronRoPE, count=3, window=2),
    describe_layer(c.defNeuronBaseOCL, count=4, activation=c.TANH),
    describe_layer(c.defNeuronVAEOCL, count=2),
    describe_layer(c.defNeuronBaseOCL, count=2),
]
LEARNING_RATE, MAX_NORM = 0.05, 2.0
PINNED_LOSSES = [3.0691, 2.4465, 2.7265, 2.4766, 3.1463, 1.6924, 1.5773, 1.3424, 1.6542, 1.2973]  # from the reference


def test_ten_steps_match_the_reference_and_the_pinned_losses():
    net, rng = CNet(LAYERS, get_default_device(), seed=3), np.random.default_rng(3)
    net.learning_rate, net.max_norm = LEARNING_RATE, MAX_NORM
    values = convert_to_float64(net.weights())
    moments, actual_losses, expected_losses, norms = dict.fromkeys(net.gradients(), (0, 0)), [], [], []
    for step in range(1, 11):
        x = rng.normal(size=(17, 6))
        target = x[:, :2] + 1
        net.feedForward(x, 1, False)
        actual_losses.append(np.square(net.getResults() - target).mean())
        scope = Scope(values, noise_source=iter(net.last_pass.read_noise()), train=True)
        net.backProp(target)
        expected_losses.append(np.square(run_forward(scope, LAYERS, x)[-1] - target).mean())

        def compute_loss(scope=scope, x=x, target=target):
            frozen_scope = replace(scope, updates_statistics=False, losses=[])
            return np.square(run_forward(frozen_scope, LAYERS, x)[-1] - target).sum(1).mean() / 2 + np.mean(
                frozen_scope.losses
            )

        gradients = {name: compute_gradient(compute_loss, values[name]) for name in moments}
        norms.append(np.sqrt(sum(np.square(gradient).sum() for gradient in gradients.values())))
        for name, gradient in clip_norm(gradients, MAX_NORM).items():
            if name == "2":
                values[name], *moments[name] = apply_sgd(values[name], gradient, moments[name][0], LEARNING_RATE)
            else:
                values[name], *moments[name] = apply_adam(values[name], gradient, *moments[name], step, LEARNING_RATE)

    assert min(norms) < MAX_NORM < max(norms), "the run must have steps with and without clipping"
    assert_allclose(actual_losses, expected_losses, rtol=1e-4, equal_nan=False)
    for name, array in net.weights().items():
        assert_allclose(array, values[name], atol=1e-4, err_msg=name)
    assert_allclose(net.getRecentAverageError(), np.mean(expected_losses), rtol=1e-4)
    assert_allclose(actual_losses, PINNED_LOSSES, rtol=1e-3, err_msg="a seed no longer gives the same run")
