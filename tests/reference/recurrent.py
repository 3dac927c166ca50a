"""Layers with recurrent state. `advance_*(scope, description, x, state)` returns the output and the new state."""

import numpy as np

from neuronet import constants as c
from tests.reference.functions import apply_linear, apply_sigmoid, normalize_rows
from tests.reference.scope import register_reference

STEP_FUNCTIONS = {}


def register_step(type_id):
    """Register a step function, and its first step as the layer's reference. A state of None is zero."""

    def register_function(function):
        STEP_FUNCTIONS[type_id] = function
        register_reference(type_id)(lambda scope, description, x, second: function(scope, description, x, None)[0])
        return function

    return register_function


@register_step(c.defNeuronEmbeddingOCL)
def advance_embedding(scope, description, x, stack):
    slices = np.split(x, np.cumsum(description.windows)[:-1], axis=1)
    z = np.stack([apply_linear(values, scope[str(index)]) for index, values in enumerate(slices)], axis=1)
    tokens = (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-12)
    stack = np.zeros((len(x), description.count, *z.shape[1:])) if stack is None else stack
    stack = np.concatenate([tokens[:, None], stack[:, :-1]], axis=1)
    return stack, stack


@register_step(c.defNeuronLSTMOCL)
def advance_lstm(scope, description, x, state):
    hidden, cell = np.zeros((2, len(x), description.layers, description.count)) if state is None else state
    inputs = np.concatenate([hidden, x.reshape(len(x), description.layers, -1)], axis=-1)
    forget_gate, input_gate, output_gate, candidate = np.split(apply_linear(inputs, scope.weights), 4, axis=-1)
    cell = apply_sigmoid(forget_gate) * cell + apply_sigmoid(input_gate) * np.tanh(candidate)
    hidden = apply_sigmoid(output_gate) * np.tanh(cell)
    return hidden, (hidden, cell)


def project_grid(scope, x):
    return apply_linear(apply_linear(x, scope["first"]).swapaxes(1, 2), scope["second"])


@register_step(c.defNeuron2DSSMOCL)
def advance_state_space(scope, description, x, state):
    x = x.reshape(len(x), description.units[0], description.windows[0])
    branches = scope / "time", scope / "variable"
    projections = (
        project_grid(branches[0] / "projection", x.swapaxes(1, 2)),
        project_grid(branches[1] / "projection", x),
    )
    state = np.zeros_like(projections) if state is None else state
    transitions = sum(apply_linear(state[axis], scope["a"][axis], c.MinusSoftPlus) for axis in range(2))
    y, new_state = 0, []
    for branch, projected, transition in zip(branches, projections, np.split(transitions, 2, axis=-1), strict=True):
        new_state.append(transition + apply_linear(projected, branch["b"], c.TANH) * projected)
        readout = apply_linear(projected, branch["c"], c.TANH) * apply_linear(projected, branch["delta"], c.SoftPlus)
        y = y + np.einsum("bin,bid->bnd", readout, new_state[-1])
    return y, new_state


@register_step(c.defNeuronChimera)
def advance_chimera(scope, description, x, states):
    (narrow, narrow_state), (wide, wide_state) = (
        advance_state_space(scope / "ssm" / index, description, x, state)
        for index, state in enumerate(states or (None, None))
    )
    transposed = x.reshape(len(x), description.units[0], description.windows[0]).swapaxes(1, 2)
    total = narrow + apply_linear(wide, scope["reduction"]) + project_grid(scope / "residual", transposed)
    return normalize_rows(scope, total), (narrow_state, wide_state)
