"""Activations and the small routines that layers share."""

import numpy as np

NONE, TANH, SIGMOID, LRELU, SOFTPLUS, GELU, MINUS_SOFTPLUS, ELU = range(-1, 7)


def apply_sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


ACTIVATIONS = {
    NONE: lambda x: x,
    TANH: np.tanh,
    SIGMOID: apply_sigmoid,
    LRELU: lambda x: np.where(x.real < 0, 0.01 * x, x),
    SOFTPLUS: lambda x: np.logaddexp(0, x),
    GELU: lambda x: x * apply_sigmoid(1.702 * x),
    MINUS_SOFTPLUS: lambda x: -np.logaddexp(0, x),
    ELU: lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
}


def apply_activation(x, activation):
    return ACTIVATIONS[NONE if activation is None else int(activation)](x)


def apply_linear(x, weights, activation=NONE):
    """The last axis of x through weights (outputs, inputs + 1), bias last."""
    w = weights.reshape(-1, x.shape[-1] + 1)
    return apply_activation(x @ w[:, :-1].T + w[:, -1], activation)


def apply_softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def normalize_rows(s, x):
    """Each row of the last axis, centred and scaled."""
    centred = x - x.mean(-1, keepdims=True)
    squares = (centred**2).sum(-1, keepdims=True)
    if s.has_bug("norm_by_variance"):
        return centred / np.maximum(squares / max(x.shape[-1] - 1, 1), 1)
    return centred / np.sqrt(squares / x.shape[-1] + 1e-5)


def extract_windows(x, count, window, step, fill=0.0):
    """(..., length) -> (..., count, window); positions past the end read `fill`."""
    padded = np.concatenate([x, np.full((*x.shape[:-1], 1), fill)], -1)
    return padded[..., np.minimum(np.arange(count)[:, None] * step + np.arange(window), x.shape[-1])]


def divide_ceiling(a, b):
    return -(-a // b)
