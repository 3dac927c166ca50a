"""What a recorded training step uses besides layers: arithmetic, losses, copies, and memory that is reused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neuronet import NeuroNetError, Tensor, ops, register_kernels
from neuronet import constants as c
from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.plan import Plan
from tests.layers.checker import assert_close, assert_gradients, convert_to_float64, describe_layer, make_case
from tests.layers.layouts import get_default_device
from tests.reference import Scope, run_forward

BATCH, SIZE, COPIES = 17, 5, 3


def dispatch_by_type(on_tensors, on_arrays):
    return lambda x, *rest: (on_tensors if isinstance(x, Tensor) else on_arrays)(x, *rest)


maximum, minimum = dispatch_by_type(Tensor.maximum, np.maximum), dispatch_by_type(Tensor.minimum, np.minimum)
exp, log = dispatch_by_type(ops.exp, np.exp), dispatch_by_type(ops.log, np.log)
FORMULAS = {
    "sum": lambda a, b: a + b + 2,
    "difference": lambda a, b: (a - b) - 0.5,
    "reflected": lambda a, b: 1 + 3 * (2 - a),
    "product": lambda a, b: a * b * -1.5,
    "square": lambda a, b: a * a,
    "twice": lambda a, b: (a + a) * (b + a),
    "quotient": lambda a, b: a / (b * b + 1) / 4,
    "abs": lambda a, b: abs(a - b),
    "extremes": lambda a, b: maximum(a, b) + 2 * minimum(a, b) + maximum(a, 0.25) * minimum(b, -0.25),
    "comparisons": lambda a, b: (a > b) * a + (a < 0.5) * b + (b > 0),
    "exp and log": lambda a, b: log(exp(a) + b * b),
}


def create_graph():
    device = get_default_device()
    return Graph(device, 64, BufferView.from_array(device, np.uint32([7, 0])))


def test_arithmetic_and_losses():
    """b has copies and a has none, so a is repeated in every op on both."""
    graph, rng = create_graph(), np.random.default_rng(0)
    a, base, target = graph.create_input(SIZE, True), graph.create_input(SIZE, True), graph.create_input(SIZE)
    noise = ops.normal(graph, SIZE, COPIES).retain_values()
    results = {name: formula(a, base + noise).retain_values() for name, formula in FORMULAS.items()}
    means = {name: ops.Loss(y, weight=1 + i) for i, (name, y) in enumerate(results.items())}
    squares, detached = ops.Loss(results["product"], target, 0.3), ops.Loss(a.detach() * base)
    graph.record_backward()
    input_gradients = {"a": graph.gradients[a].retain_values(), "base": graph.gradients[base].retain_values()}
    plan = Plan(graph)
    values = {name: rng.normal(size=(BATCH, SIZE)).astype(np.float32) for name in ("a", "base", "target")}
    for tensor, value in zip((a, base, target), values.values(), strict=True):
        tensor.write(value)
    for _ in range(2):
        plan.run(BATCH)

    values, constant = convert_to_float64(values), values["a"]
    noise_values = noise.read(BATCH).reshape(BATCH, COPIES, SIZE)
    assert len(np.unique(noise_values)) == noise_values.size

    def compute_expected(name):
        return FORMULAS[name](values["a"][:, None], values["base"][:, None] + noise_values)

    def compute_squared_error():
        return np.square(compute_expected("product") - values["target"][:, None]).mean()

    def compute_loss():
        total = sum((1 + i) * compute_expected(name).mean() for i, name in enumerate(FORMULAS))
        return total + 0.3 * compute_squared_error() + (constant * values["base"]).mean()

    for name, y in results.items():
        assert_close(y.read(BATCH), compute_expected(name).reshape(BATCH, -1), name)
        assert_close(means[name].read_mean(BATCH, 2), compute_expected(name).mean(), f"the mean of {name}")
    assert_allclose(squares.read_mean(BATCH, 2), compute_squared_error(), rtol=1e-5)
    assert_close(detached.read_mean(BATCH, 2), (constant * values["base"]).mean(), "the detached product")
    assert squares.read_mean(BATCH, 1) == 0
    assert_gradients(compute_loss, values, {name: g.read(BATCH) for name, g in input_gradients.items()}, rng)


def test_a_long_row_that_starts_with_an_outlier_is_normalized_accurately():
    graph, width = create_graph(), 4096
    x = graph.create_input(width)
    y, values = (
        ops.normalize(x, width).retain_values(),
        np.random.default_rng(0).normal(size=(2, width)).astype(np.float32),
    )
    plan, values[0, 0] = Plan(graph), 1e4
    x.write(values)
    plan.run(2)
    exact = values - values.mean(axis=1, keepdims=True, dtype=float)
    assert_allclose(y.read(2), exact / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5), rtol=2e-4, atol=1e-5)


def test_a_custom_kernel_may_use_the_engines_argument_names():
    register_kernels("""
__kernel void OwnNames(__global const V *x, __global const V *y_saved, __global V *y, const int fresh) {
    EACH(i, 2) y[i] = x[i] * y_saved[i] + (float)fresh;
}
""")
    graph = create_graph()
    x, y = graph.create_input(2), graph.tensor(2).retain_values()
    graph.record_call("OwnNames", x=x, y_saved=x, y=y, fresh=5)
    plan = Plan(graph)
    x.write(np.float32([[3, -2]]))
    plan.run(1)
    assert y.read(1).tolist() == [[14, 9]]


def test_invalid_tensor_operations_are_rejected():
    graph = create_graph()
    with pytest.raises(NeuroNetError, match="3 and 4 values"):
        graph.create_input(3) + graph.create_input(4)
    with pytest.raises(NeuroNetError, match="no value while"):
        bool(graph.create_input(3) > 0)


@pytest.mark.parametrize("keys", [3, 96], ids=["few keys", "chunked keys"])
def test_a_net_trains_on_copies_and_passes_gradients_while_frozen(keys):
    """As a Critic in one step: it trains on several actions per state, and evaluates the Actor's while frozen."""
    critic = make_case(
        6,
        describe_layer(c.defNeuronBatchNormWithNoise, count=6, batch=200),
        describe_layer(c.defNeuronCrossDMHAttention, units=[1, keys], windows=[6, 5], window_out=3, step=4),
        describe_layer(c.defNeuronConvOCL, window=2, step=1, count=2, window_out=2, layers=2, activation=c.GELU),
        describe_layer(c.defNeuronVAEOCL, count=4),
        describe_layer(c.defNeuronBaseOCL, count=1, activation=c.SIGMOID),
    )
    net, rng = critic.build_net(), np.random.default_rng(1)
    before, graph = convert_to_float64(net.weights()), create_graph()
    state, action, target = graph.create_input(5 * keys, True), graph.create_input(6, True), graph.create_input(1)
    sampled_actions = ops.uniform(graph, 6, COPIES)
    sampled_values = net.record_forward(sampled_actions, state)[-1].retain_values()
    frozen = net.record_forward(action, state.detach(), train=False, frozen=True)[-1].retain_values()
    ops.Loss(sampled_values, target)
    ops.Loss(frozen, weight=-1)
    graph.record_backward()
    inputs = {"state": state, "action": action, "target": target}
    input_gradients = {name: graph.gradients[inputs[name]].retain_values() for name in ("state", "action")}
    noise = [tensor.retain_values() for tensor in graph.noise]
    plan = Plan(graph)
    values = {name: rng.normal(size=(BATCH, x.size)).astype(np.float32) for name, x in inputs.items()}
    for name, x in inputs.items():
        x.write(values[name])
    plan.run(BATCH)

    values, (actions, *draws) = convert_to_float64(values), (x.read(BATCH).reshape(BATCH * COPIES, -1) for x in noise)
    scope = Scope(before, noise_source=iter(draws), train=True)
    expected = run_forward(scope, critic.descriptions, actions, values["state"].repeat(COPIES, 0))[-1]
    assert_close(sampled_values.read(BATCH), expected.reshape(BATCH, COPIES), "the values")
    for name, array in net.weights().items():
        assert_close(array, scope[name], f"{name} after the step")
    frozen_weights_scope, states = Scope({name: w.copy() for name, w in scope.values.items()}), values["state"].copy()
    assert_close(
        frozen.read(BATCH),
        run_forward(frozen_weights_scope, critic.descriptions, values["action"], states)[-1],
        "the frozen call",
    )

    def compute_loss():
        frozen_scope = Scope(scope.values, scope.noise, train=True, updates_statistics=False)
        y = run_forward(frozen_scope, critic.descriptions, actions, values["state"].repeat(COPIES, 0))[-1]
        critic_loss = np.square(y - values["target"].repeat(COPIES, 0)).mean() + np.mean(frozen_scope.losses)
        return critic_loss - run_forward(frozen_weights_scope, critic.descriptions, values["action"], states)[-1].mean()

    gradients = net.gradients() | {name: g.read(BATCH) for name, g in input_gradients.items()}
    assert_gradients(compute_loss, scope.values | values, gradients, rng)
