import numpy as np
import pytest
from numpy.testing import assert_allclose

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

torch = pytest.importorskip("torch")

from benchmarks.pytorch_baseline.library_recurrent import clear_states  # noqa: E402
from benchmarks.pytorch_baseline.net import BaselineNet  # noqa: E402

CASE = make_case(
    5,
    describe_layer(c.defNeuronEmbeddingOCL, count=3, window_out=5, windows=[3, 2]),
    describe_layer(c.defNeuronPEOCL, count=6, window=5),
    describe_layer(
        c.defNeuronMLMHSparseAttentionOCL, window=5, window_out=3, step=2, count=6, probability=0.7, activation=c.TANH
    ),
    describe_layer(c.defNeuronConformerOCL, window=5, window_out=3, step=2, layers=2, count=3),
    describe_layer(c.defNeuronCrossAttenOCL, windows=[5, 2], units=[6, 3], window_out=3, step=2),
    describe_layer(
        c.defNeuronMultiWindowsConvWPadOCL,
        windows=[3, 4],
        step=3,
        window_out=2,
        count=5,
        layers=2,
        activation=c.SoftPlus,
    ),
    describe_layer(c.defNeuronChimera, windows=[8, 5], units=[5, 3]),
    describe_layer(c.defNeuronConcatenate, count=7, step=6, activation=c.TANH),
    describe_layer(c.defNeuronSoftActorCritic, count=3, window_out=5, activation=c.SIGMOID),
)


def test_each_baseline_layer_matches_over_successive_calls():
    net, rng = CASE.build_net(), np.random.default_rng(0)
    baseline = BaselineNet.from_net(net).eval()
    clear_states(baseline, 3)
    net.TrainMode(False)
    for _ in range(3):
        x, second = (np.float32(rng.normal(size=(3, size))) for size in (5, 6))
        net.feedForward(x, 1, False, second)
        outputs = baseline.compute_outputs(torch.tensor(x), torch.tensor(second))
        outputs[-1].sum().backward()  # fails if writing a state overwrote a value that the gradient needs
        for index, output in enumerate(outputs):
            assert_allclose(output.detach().numpy(), net.GetLayerOutput(index), atol=1e-4, err_msg=f"layer {index}")
