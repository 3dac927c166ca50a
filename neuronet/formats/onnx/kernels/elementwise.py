"""Translations of the kernels that process each value independently."""

import math
from collections.abc import Callable

import numpy as np

from neuronet import constants
from neuronet.formats.onnx.builder import Value
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array

MAX_EXPONENT = 88.0
ACTIVATIONS: dict[int, Callable[[Value], Value]] = {
    constants.NONE: lambda x: x,
    constants.TANH: lambda x: x.apply_unary("Tanh"),
    constants.SIGMOID: lambda x: x.apply_unary("Sigmoid"),
    constants.LReLU: lambda x: x.apply_unary("LeakyRelu", alpha=0.01),
    constants.SoftPlus: lambda x: x.apply_unary("Softplus"),
    constants.GELU: lambda x: x * (1.702 * x).apply_unary("Sigmoid"),
    constants.MinusSoftPlus: lambda x: -x.apply_unary("Softplus"),
    constants.ELU: lambda x: x.apply_unary("Elu"),
}


@register_translation("Activation")
def apply_activation(x: Value, ACTIVATION: int) -> Value:
    return ACTIVATIONS[ACTIVATION](x)


@register_translation("ExactGELU")
def apply_exact_gelu(x: Value) -> Value:
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply_unary("Erf"))


@register_translation("Affine")
def apply_affine(x: Value, scale: float, shift: float) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled + shift if shift else scaled


@register_translation("Combine")
def combine_values(a: Value, b: Value, HOW: int) -> Value:
    op_type = ("Mul", "Div", "Add", "Max", "Greater")[HOW]
    return (a > b).astype(np.float32) if op_type == "Greater" else a.apply_binary(op_type, b)


@register_translation("Exponent")
def compute_exponent(x: Value) -> Value:
    return x.minimum(MAX_EXPONENT).apply_unary("Exp")


@register_translation("Logarithm")
def compute_logarithm(x: Value) -> Value:
    return x.apply_unary("Log")


@register_translation("FQF_Cosine")
def compute_cosine(x: Value) -> Value:
    return ((x - x.apply_unary("Round")) * math.tau).apply_unary("Cos")


@register_translation("Spread")
def get_shared_values(values: Array, size: int) -> Array:
    return unpack_array(values, size)
