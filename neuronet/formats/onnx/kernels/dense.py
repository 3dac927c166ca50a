"""Translations of cl/conv.cl and cl/products.cl."""

import math

import numpy as np

from neuronet.formats.onnx.builder import Value
from neuronet.formats.onnx.kernels.elementwise import apply_activation
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array


def _apply_matrices(x: Value, matrices: Array, biases: Array, row_count: int, activation: int) -> Value:
    """x (copies, variables, rows, inputs), matrices (variables, inputs, outputs), biases (variables, 1, outputs)."""
    variable_count, input_count, _ = matrices.shape
    if variable_count == 1:
        y = x.reshape(-1, input_count) @ matrices[0]
        return apply_activation(y + biases.ravel(), activation)
    y = x.reshape(-1, variable_count, row_count, input_count) @ matrices
    return apply_activation(y + biases, activation)


@register_translation("FeedForwardConv", "FeedForwardConvOne")
def apply_dense(
    x: Value, w: Array, IN: int, OUT: int, PARTS: int, ROWS: int, VARIABLES: int, PANEL: int, ACTIVATION: int
) -> Value:
    panels = unpack_array(w, VARIABLES, math.ceil(OUT * PARTS / PANEL), IN + 1, PANEL)
    weights = panels.swapaxes(1, 2).reshape(VARIABLES, IN + 1, -1)[..., : OUT * PARTS]
    matrices = weights[:, :IN]
    if PARTS == 2:  # the imaginary part of an input multiplies i * w
        times_i = matrices.reshape(VARIABLES, IN, OUT, 2)[..., ::-1] * [-1, 1]
        matrices = np.stack([matrices, times_i.reshape(matrices.shape)], 2).reshape(VARIABLES, 2 * IN, 2 * OUT)
    return _apply_matrices(x, matrices, weights[:, IN:], ROWS, ACTIVATION)


@register_translation("FeedForwardMHConv")
def apply_multi_head_dense(
    x: Value, w: Array, IN: int, OUT: int, HEAD_IN: int, HEAD_OUT: int, ROWS: int, VARIABLES: int, ACTIVATION: int
) -> Value:
    weights = unpack_array(w, VARIABLES, OUT, HEAD_IN + 1)
    input_index, output_index = np.ogrid[:IN, :OUT]
    is_same_head = input_index // HEAD_IN == output_index // HEAD_OUT
    matrices = weights[:, output_index, input_index % HEAD_IN] * is_same_head
    return _apply_matrices(x, matrices, weights[:, None, :, HEAD_IN], ROWS, ACTIVATION)


@register_translation("MatMult", "MatMultOne")
def multiply_matrices(a: Value, b: Value, **constants: int) -> Value:
    def sort_axes(operand: str, axes: str) -> list[str]:
        """Return `axes` in the order in which `operand` stores them."""
        return sorted(axes, key=lambda axis: -constants[f"{operand}_{axis}"])

    def arrange_axes(x: Value, operand: str, axes: str) -> Value:
        stored_axes = sort_axes(operand, axes)
        x = x.reshape(-1, *(constants[axis] for axis in stored_axes))
        return x.transpose(0, *(1 + stored_axes.index(axis) for axis in axes))

    product = arrange_axes(a, "A", "HMK") @ arrange_axes(b, "B", "HKN")
    return product.transpose(0, *(1 + "HMN".index(axis) for axis in sort_axes("C", "HMN")))


@register_translation("SoftMax_FeedForward")
def compute_softmax(x: Value, LENGTH: int, INNER: int) -> Value:
    if INNER == 1:
        return x.reshape(-1, LENGTH).apply_unary("Softmax", axis=1)
    return x.reshape(-1, LENGTH, INNER).apply_unary("Softmax", axis=1)
