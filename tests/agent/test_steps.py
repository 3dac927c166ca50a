"""The loop of training steps on the device."""

import numpy as np
import pytest

from neuronet import NONE, CLayerDescription, CNet, defNeuronBaseOCL, defNeuronBatchNormOCL, ops
from neuronet.training import StepExecutor


def build_regression(batch):
    layers = [(defNeuronBaseOCL, 3), (defNeuronBatchNormOCL, 3), (defNeuronBaseOCL, 1)]
    net = CNet([CLayerDescription(kind, count, batch=1024, activation=NONE) for kind, count in layers], seed=0)
    steps = StepExecutor(net.GetOpenCL(), batch, 200, 0, {"x": 3, "y": 1, "counts": 1})
    x, y, counts = steps.inputs.values()
    steps.compile_step([net], {"error": ops.Loss(net.record_forward(x)[-1], y, sample_weights=counts)})
    return net, steps


def create_samples(count, mean=50.0):
    x = np.random.default_rng(0).normal(mean, 4, (count, 3)).astype(np.float32)
    return {"x": x, "y": (x[:, 0] - mean) / 4, "counts": np.ones(count, np.float32)}


def test_masked_samples_are_not_fitted():
    (net, steps), samples = build_regression(37), create_samples(200 * 37)
    samples["y"][::2], samples["counts"][::2] = 9, 0
    steps.initialize_statistics(samples)
    steps.run_steps(0, samples, np.linspace(0.1, 0, 200)[:, None])
    assert steps.read_losses()["error"] == pytest.approx((81 + 1) / 2, rel=0.05)
    np.testing.assert_allclose(net.predict(samples["x"][1::2])[:, 0], samples["y"][1::2], atol=0.1)


def test_initializing_statistics_changes_no_other_array():
    (net, steps), samples = build_regression(37), create_samples(37)
    before = net.export_state()[1]
    steps.initialize_statistics(samples)
    after = net.export_state()[1]
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {"1.mean", "1.var"}
    np.testing.assert_allclose(after["1.mean"], samples["x"].mean(0), rtol=1e-5)


@pytest.mark.parametrize("batch", [256, 2048])
def test_the_statistics_window_keeps_its_step_count_at_a_large_batch(batch):
    net, steps = build_regression(batch)
    steps.run_steps(0, create_samples(8 * batch, 0.0), 0.0)
    steps.run_steps(8, create_samples(batch, 100.0), 0.0)
    np.testing.assert_allclose(net.weights()["1.mean"], 100 * 256 / 1024, atol=0.5)
