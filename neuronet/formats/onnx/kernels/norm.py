"""Translations of the normalisation kernels."""

import numpy as np

from neuronet.formats.onnx.builder import Value
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array

ROW_EPSILON = 1e-5


def _compute_deviation(mean: Array, variance: Array) -> Array:
    return np.asarray(np.sqrt(variance + 1e-8 * mean.astype(np.float64) ** 2 + 1e-12))


def _divide_by_rms(rows: Value, part_count: int = 1) -> Value:
    """Divide each row by the root mean square of its numbers, each of which has `part_count` floats."""
    mean_square = (rows * rows).mean(keepdims=True)
    return rows / ((mean_square if part_count == 1 else mean_square * part_count) + ROW_EPSILON).apply_unary("Sqrt")


@register_translation("Normalize")
def normalize_rows(a: Value, b: Value | None, scale: float, WIDTH: int, PARTS: int) -> Value:
    total = a if b is None else a + b if scale == 1 else (a + b) * scale
    rows = total.reshape(-1, WIDTH) if PARTS == 1 else total.reshape(-1, WIDTH, PARTS)
    return _divide_by_rms((rows - rows.mean(1, keepdims=True)).reshape(-1, WIDTH * PARTS), PARTS)


@register_translation("GatedNorm")
def normalize_gated_rows(x: Value, gate: Value, WIDTH: int) -> Value:
    return _divide_by_rms((x * (gate * gate.apply_unary("Sigmoid"))).reshape(-1, WIDTH))


@register_translation("ChannelAffine")
def scale_channels(x: Value, gamma: Array, beta: Array | None, WIDTH: int) -> Value:
    y = x.reshape(-1, WIDTH) * unpack_array(gamma, WIDTH)
    return y if beta is None else y + unpack_array(beta, WIDTH)


@register_translation("BatchFeedForward")
def apply_batch_norm(x: Value, mean: Array, var: Array, gamma: Array, beta: Array, size: int) -> Value:
    gain = gamma[:size] / _compute_deviation(mean[:size], var[:size])
    return (x.reshape(-1, size) - mean[:size]) * gain + beta[:size]


@register_translation("RevInFeedForward")
def invert_batch_norm(x: Value, mean: Array, var: Array, gamma: Array, beta: Array, size: int, period: int) -> Value:
    index = np.arange(size) % period
    gain = _compute_deviation(mean[index], var[index]) / np.maximum(gamma[index], 0.001)
    y: Value = (x.reshape(-1, size) - beta[index]) * gain + mean[index]
    return y
