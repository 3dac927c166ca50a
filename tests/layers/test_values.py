"""Extreme input values, and the distribution of the noise that the reference reads from the net."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neuronet import constants as c
from tests.layers.checker import check_pass, convert_to_float64, describe_layer, load_cases, make_case, sample_inputs
from tests.reference import Scope, run_forward

NOISY = make_case(6, describe_layer(c.defNeuronBatchNormWithNoise, count=6, batch=10_000))


@pytest.mark.parametrize("case", load_cases(), ids=str)
def test_flat_and_huge_inputs_give_finite_outputs_and_gradients(case):
    net = case.build_net()
    x, second = sample_inputs(net, 17, np.random.default_rng(0))
    x[0], x[1], x[2], x[3] = 0, 1.1, 1e4 * x[2], 1e-20 * x[3]
    net.feedForward(x, 1, False, second)
    net.backward(np.zeros_like(net.getResults()))
    for name, values in (net.gradients() | {"output": net.getResults(), "input": net.Layer(0).getGradient()}).items():
        assert np.isfinite(values).all(), name


def test_activations_far_from_zero():
    x = np.array([-1e4, -90, -20, -5, -1e-3, 0, 1e-3, 5, 20, 90, 1e4]).repeat(2).reshape(-1, 2)
    identity = make_case(2, describe_layer(c.defNeuronBatchNormOCL, count=2, batch=1))
    net = identity.build_net()
    for activation in c.ENUM_ACTIVATION:
        net.Layer(1).SetActivationFunction(activation)
        assert_allclose(
            net.predict(x), run_forward(Scope(), net.descriptions(), x)[-1], 1e-5, 2e-7, err_msg=activation.name
        )


def test_statistics_of_prices_keep_their_small_variance():
    """A float32 sum of squares would lose the variance of a price of 60,000 that moves by 20, or 1.1 by 0.0003."""
    net, rng = NOISY.build_net(), np.random.default_rng(0)
    net.set_weights({"1.seen": np.zeros(6)})
    scope = Scope(convert_to_float64(net.weights()), train=True)
    for batch in 64, 17, 1, 3:
        x = np.float32(rng.normal([6e4, 1.1, 150, 0, -2e3, 1e-5], [20, 3e-4, 0.02, 1, 1, 1e-6], (batch, 6)))
        net.feedForward(x, 1, False)
        run_forward(
            Scope(scope.values, noise_source=iter(net.last_pass.read_noise()), train=True), NOISY.descriptions, x
        )
        assert_allclose(net.weights()["1.var"], scope["1.var"], rtol=2e-3)
        assert_allclose(net.weights()["1.mean"], scope["1.mean"], rtol=1e-6, atol=1e-6)


def test_noise_has_its_distribution_and_is_independent_across_values_samples_and_steps():
    net, steps = NOISY.build_net(), []
    for _ in range(200):
        net.feedForward(np.zeros((64, 6)), 1, False)
        steps.append(net.last_pass.read_noise())
    normal, uniform = (np.stack(draws).astype(float) for draws in zip(*steps, strict=True))
    assert_allclose([normal.mean(), normal.var(), np.mean(normal**4) / 3], [0, 1, 1], atol=0.03)
    assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 0.75, 1]), [0, 0.25, 0.5, 0.75, 1], atol=0.015)
    for axis in range(3):
        assert abs(np.mean(normal * np.roll(normal, 1, axis))) < 0.015
    assert abs(np.mean(normal[..., :1] * (uniform - 0.5))) < 0.01


def test_a_batch_of_many_tiles():
    check_pass(NOISY, NOISY.build_net(), 1100, train=True)
