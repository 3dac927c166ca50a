"""The kernels of affine maps and products, at sizes that exercise every tail, chunk and distributed call."""

import numpy as np
import pytest

from neuronet import GELU, ops
from neuronet.engine import graph as graph_module
from neuronet.engine.graph import Graph
from neuronet.engine.plan import Plan
from neuronet.engine.weights import Weights
from tests.layers.checker import assert_close, assert_gradients, convert_to_float64
from tests.layers.layouts import create_device_with_layout, get_default_device
from tests.reference.functions import apply_activation, apply_linear

ROWS, COPIES = 67, 2  # together more than one chunk of rows, also for a single sample
PRODUCT_SIZES = {"i": ROWS, "n": 11, "d": 19}


def compute_expected(arrays):
    x = arrays["x"].reshape(len(arrays["x"]), COPIES, 2, ROWS, 7)
    hidden = np.stack([apply_linear(x[:, :, index], arrays["0"][index], GELU) for index in range(2)], axis=2)
    pairs, weights = hidden.reshape(-1, ROWS, 11, 2) @ [1, 1j], arrays["1"] @ [1, 1j]
    rotated = (pairs @ weights[:, :-1].T + weights[:, -1]).view(float)
    left, right = apply_linear(rotated, arrays["2"]), apply_activation(apply_linear(rotated, arrays["3"]), GELU)
    return np.einsum("bin,bid->bnd", left, right).reshape(len(x), -1)


@pytest.mark.parametrize(
    "layout, batch_size, is_distributed",
    [(None, 1, False), (None, 1, True), (None, 37, False), ("gpu-full", 1, True), ("avx512", 1, False)],
)
def test_affine_maps_and_products_match_the_reference(layout, batch_size, is_distributed, monkeypatch):
    device = create_device_with_layout(layout) if layout else get_default_device()
    if layout == "avx512" and get_default_device().is_gpu:
        pytest.skip("the device is a GPU")
    monkeypatch.setattr(graph_module, "MIN_DISTRIBUTED_COST", 1 if is_distributed else np.inf)
    modules = (
        ops.Dense(7, 11, GELU, variables=2),
        ops.Dense(11, 9, is_complex=True),
        ops.Dense(18, 11),
        ops.Dense(18, 19, GELU),
    )
    weights, graph, rng = Weights(device, modules, 0), Graph(device, batch_size), np.random.default_rng(0)
    x = graph.create_input(COPIES * 2 * ROWS * 7, needs_gradient=True)
    with graph.use_mode(learn=True):
        rotated = modules[1](modules[0](ops.regroup_copies(x, COPIES)))
        y = ops.einsum("in,id->nd", modules[2](rotated), modules[3](rotated), **PRODUCT_SIZES).retain_values()
    ops.Loss(y * y)
    graph.record_backward()
    assert any(call.is_distributed for call in graph.calls) == (is_distributed and device.compute_unit_count > 1)
    input_gradient, plan = graph.gradients[x].retain_values(), Plan(graph)
    values = rng.normal(size=(batch_size, x.size)).astype(np.float32)
    x.write(values)
    for _ in range(2):
        plan.run()

    arrays = convert_to_float64(weights.read_arrays(weights.arrays) | {"x": values})
    assert_close(y.read(batch_size), compute_expected(arrays), "the output")
    gradients = {name: array / 2 for name, array in weights.read_arrays(weights.parameters, weights.gradient).items()}
    gradients["x"] = input_gradient.read(batch_size)
    assert_gradients(lambda: np.square(compute_expected(arrays)).mean(), arrays, gradients, rng)
