"""Ops that turn a window of bars into tokens. cl/embedding.cl has the formulas."""

from collections.abc import Sequence

import numpy as np

from neuronet.engine.tensor import Tensor
from neuronet.ops.tables import apply_constant_matrix


def concat_differences(x: Tensor, width: int, step: int) -> Tensor:
    """(units, width) -> (units, 2, width): each row, and its difference from the row `step` indices later."""
    y = x.graph.tensor(2 * x.size)
    x.graph.op("ConcatDiff", "ConcatDiffGrad", x=x, y=y, UNITS=x.size // width, WIDTH=width, STEP=step)
    return y


def add_time_encoding(x: Tensor, time: Tensor, periods: Sequence[int]) -> Tensor:
    """Add the sine and cosine of each row's `time` to x (units, harmonics, periods, 2). `periods` are in seconds."""
    graph, y = x.graph, x.graph.tensor(x.size)
    sizes = {"UNITS": time.size, "HARMONICS": x.size // (2 * time.size * len(periods)), "PERIODS": len(periods)}
    graph.record_call("TSPositonEncoder", x=x, time=time, periods=np.array(periods, np.int32), y=y, **sizes)
    graph.tape_identity(y, x)
    return y


def extract_periodic_patches(x: Tensor, variable_count: int, patch_count: int, window: int) -> Tensor:
    """(variables, length) -> (variables, patch_count, window): zero-padded patches of each series' main period."""
    graph, length = x.graph, x.size // variable_count
    step, frequencies = -(-length // (patch_count + 2)), np.arange(1, length // 2 + 1)
    angles = 2 * np.pi / length * np.outer(frequencies, np.arange(length))
    spectrum = apply_constant_matrix(x.detach(), np.stack([np.cos(angles), np.sin(angles)], 1).reshape(-1, length))
    periods = np.ceil(length / frequencies)
    lengths = np.minimum(periods * np.ceil(step / periods), window)
    patch, y = graph.tensor(variable_count), graph.tensor(variable_count * patch_count * window)
    sizes = {"VARIABLES": variable_count, "LENGTH": length, "UNITS": patch_count, "WINDOW": window, "STEP": step}
    graph.record_call("MainFreq", spectrum=spectrum, lengths=lengths, patch=patch, BINS=len(frequencies), **sizes)
    graph.op("FeedForwardAdaptConv", "CalcHiddenGradientAdaptConv", x=x, patch=patch, y=y, **sizes)
    return y


def apply_rotary_encoding(x: Tensor, token_count: int, width: int, first_position: int = 0) -> Tensor:
    """Rotary position encoding (Su et al., RoFormer) of (..., token_count, width), from `first_position` on."""
    angle = np.outer(first_position + np.arange(token_count), 10000.0 ** (-np.arange(0, width, 2) / width))
    angles, y = np.stack([np.cos(angle), np.sin(angle)], -1), x.graph.tensor(x.size)
    sizes = {"VARIABLES": x.size // (token_count * width), "UNITS": token_count, "WIDTH": width}
    x.graph.op("RoPE", "CalcHiddenGradRoPE", x=x, angles=angles, y=y, **sizes)
    return y
