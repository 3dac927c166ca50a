"""Compares a net with the float64 reference, forward and backward.

To cover a new layer, write its reference with `register_reference`, and add a `make_case(...)` to the `CASES` of a
module here whose name begins with "cases_". test_layers.py runs every case.
"""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from neuronet import CLayerDescription, CNet, defNeuronBaseOCL
from neuronet.layers.neuron import REGISTRY
from tests.layers.layouts import get_default_device
from tests.reference import Scope, run_forward
from tests.reference.training import compute_directional_derivative

BATCH_SIZES = 1, 3, 17, 64
OUTPUT_TOLERANCE = 2e-5
KERNEL_PRECISION = 5e-7  # of the elementary functions in cl/maths.cl


def describe_layer(type, **fields):
    """A description that has no activation unless it is given one."""
    return CLayerDescription(type, **{"activation": None} | fields)


@dataclass(frozen=True)
class LayerCase:
    descriptions: list
    tolerance: float = 1.0  # a multiple of the default tolerance
    family: str = ""
    is_ill_conditioned: bool = False  # each pass derives its tolerance from its inputs

    def __str__(self):
        names = (REGISTRY[d.type].__name__ if d.type in REGISTRY else hex(d.type) for d in self.descriptions[1:])
        return f"{self.family}-" + "+".join(dict.fromkeys(name.removeprefix("CNeuron") for name in names))

    def build_net(self, seed=0, device=None):
        """Build the net with weights and statistics far from the initial ones, which hide many bugs."""
        net, rng = CNet(self.descriptions, device or get_default_device(), seed), np.random.default_rng(seed)
        value_ranges = {"gamma": (0.5, 1.5), "beta": (-1, 1), "mean": (-1, 1), "var": (0.5, 2), "seen": (5, 5)}
        weights, gradients = net.weights(), net.gradients()
        for name, w in weights.items():
            if limits := value_ranges.get(name.rpartition(".")[2]):
                weights[name] = rng.uniform(*limits, w.shape).astype(np.float32)
        net.set_weights({name: 1.5 * w if name in gradients else w for name, w in weights.items()})
        return net


def make_case(inputs, *layers, tolerance=1.0):
    """A net of `inputs` values under `layers`. Each case costs several kernel builds, so chain layers that fit."""
    return LayerCase([describe_layer(defNeuronBaseOCL, count=inputs), *layers], tolerance)


def load_cases():
    names = sorted(path.stem for path in Path(__file__).parent.glob("cases_*.py"))
    modules = {name.removeprefix("cases_"): import_module(f"{__package__}.{name}") for name in names}
    return [replace(case, family=family) for family, module in modules.items() for case in module.CASES]


def sample_inputs(net, batch, rng):
    """The input, and the second input or None."""

    def sample_normal(size):
        return rng.normal(size=(batch, size)).astype(np.float32).astype(float)

    x, size = sample_normal(net.Layer(0).Neurons()), net.runner.second_size
    if net.runner.second_is_time:
        return x, rng.integers(1_700_000_000, 2_300_000_000, (batch, size))
    return x, sample_normal(size) if size else None


def convert_to_float64(arrays):
    return {name: array.astype(float) for name, array in arrays.items()}


def assert_close(actual, expected, label, tolerance=1.0):
    scale = max(1.0, np.abs(expected).max())
    assert_allclose(actual, expected, rtol=0, atol=OUTPUT_TOLERANCE * tolerance * scale, equal_nan=False, err_msg=label)


def assert_gradients(compute_loss, arrays, gradients, rng, tolerance=1.0):
    """Each gradient must give the derivative of `compute_loss()` along random directions in its array.

    A wrong entry shows along almost every direction, so a few directions replace one difference for each entry.
    All arrays are perturbed together, and separately only to locate a failure.
    """
    total_norm = np.sqrt(sum(np.square(g, dtype=float).sum() for g in gradients.values()))
    tolerances = {
        name: tolerance * (2e-4 * np.linalg.norm(g) + 2e-6 * total_norm) + 1e-8 for name, g in gradients.items()
    }

    def measure_error(names):
        """Return the error in units of the tolerance, so that a small array weighs as much as a large one."""
        min_tolerance = min(tolerances[name] for name in names)
        directions = {name: rng.normal(size=arrays[name].shape) * min_tolerance / tolerances[name] for name in names}
        actual = sum(np.vdot(gradients[name], directions[name]) for name in names)
        return (
            abs(
                actual
                - compute_directional_derivative(
                    compute_loss, [arrays[name] for name in names], list(directions.values())
                )
            )
            / min_tolerance
        )

    if all(measure_error(gradients) <= 1 for _ in range(3)):
        return
    for name in gradients:
        error = max(measure_error([name]), measure_error([name]))
        assert error <= 1, f"the gradient of {name} is off by {error:.3g} times the tolerance"


def derive_tolerance(scope, descriptions, x, second):
    """Return the multiple of the default tolerance that the conditioning of this pass requires, at least 1.

    It is the largest change of the reference's output when inputs and weights change by KERNEL_PRECISION, and so
    depends on neither the device nor the product's result. `scope` has been through the forward pass.
    """
    rng, scope = np.random.default_rng(0), replace(scope, updates_statistics=False, losses=[])

    def perturb_values(values):
        return values * (1 + KERNEL_PRECISION * rng.choice([-1, 1], np.shape(values)))

    def compute_perturbed_output():
        values = {name: perturb_values(array) for name, array in scope.values.items()}
        return run_forward(replace(scope, values=values), descriptions, perturb_values(x), second)[-1]

    output = run_forward(scope, descriptions, x, second)[-1]
    change = max(np.abs(compute_perturbed_output() - output).max() for _ in range(8))
    return max(1.0, change / (OUTPUT_TOLERANCE * max(1.0, np.abs(output).max())))


def check_pass(case, net, batch, train, backward=True, inputs=None):
    rng = np.random.default_rng(batch)
    x, second = inputs or sample_inputs(net, batch, rng)
    before, previous_gradients = convert_to_float64(net.weights()), convert_to_float64(net.gradients())
    net.TrainMode(train)
    net.Clear()
    net.feedForward(x, 1, False, second)
    scope = Scope(before, noise_source=iter(net.last_pass.read_noise()), train=train)
    expected_outputs = run_forward(scope, case.descriptions, x, second)
    if case.is_ill_conditioned:
        case = replace(case, tolerance=derive_tolerance(scope, case.descriptions, x, second))
    for i, expected in enumerate(expected_outputs):
        assert_close(net.GetLayerOutput(i), expected, f"the output of layer {i}", case.tolerance)
    assert next(scope.noise_source, None) is None, "the net drew random numbers that the reference does not use"
    for name, array in net.weights().items():
        assert_close(array, scope[name], f"{name} after the forward pass", case.tolerance)
    if not backward:
        return

    output_gradient = rng.normal(size=net.getResults().shape)
    net.Layer(-1).SetGradient(-output_gradient)
    net.backward()
    gradients = {name: g - previous_gradients[name] for name, g in net.gradients().items()}
    if not train:
        assert not any(g.any() for g in gradients.values()), "weights actual gradients out of train mode"
        gradients = {}
    gradients["input"] = -net.Layer(0).getGradient() / batch
    if second is not None and not net.runner.second_is_time:
        gradients["second input"] = -net.getSecondGradient() / batch

    def compute_loss():
        frozen_scope = replace(scope, updates_statistics=False, losses=[])
        return (
            (run_forward(frozen_scope, case.descriptions, x, second)[-1] * output_gradient).sum()
            + np.sum(frozen_scope.losses)
        ) / batch

    assert_gradients(compute_loss, scope.values | {"input": x, "second input": second}, gradients, rng, case.tolerance)


def check_case(case, batch_sizes=BATCH_SIZES):
    """Every batch size, in and out of train mode. Gradients out of train mode, one more build, are taken once."""
    net = case.build_net()
    for batch in batch_sizes:
        for train in True, False:
            try:
                check_pass(case, net, batch, train, backward=train or batch == batch_sizes[-1])
            except AssertionError as error:
                error.add_note(f"at batch {batch}, {'in' if train else 'out of'} train mode")
                raise
