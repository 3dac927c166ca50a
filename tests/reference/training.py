"""Gradients by finite differences, and the update rules."""

import numpy as np


def compute_directional_derivative(function, arrays, directions, step=1e-6):
    """The derivative of `function()`, which reads `arrays`, as each moves along its direction."""
    starts, values = [array.copy() for array in arrays], []
    for distance in step, -step:
        for array, start, direction in zip(arrays, starts, directions, strict=True):
            array[...] = start + distance * direction
        values.append(function())
    for array, start in zip(arrays, starts, strict=True):
        array[...] = start
    return (values[0] - values[1]) / (2 * step)


def compute_gradient(function, array):
    """The same along every axis of one array."""
    units = np.eye(array.size).reshape(-1, *array.shape)
    return np.reshape([compute_directional_derivative(function, [array], [unit]) for unit in units], array.shape)


def clip_norm(gradients, limit):
    total = np.sqrt(sum((g**2).sum() for g in gradients.values()))
    return {name: g * limit / max(total, limit) for name, g in gradients.items()}


def apply_adam(w, g, m, v, t, rate=3e-4):
    """Run step t (from 1) on the gradient g, and return w, m, v."""
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return w - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def apply_sgd(w, g, last, rate=3e-4):
    """Returns w and the step taken."""
    step = 0.9 * last - rate * g
    return w + step, step
