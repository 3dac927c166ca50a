"""Translations of the kernels that only move values."""

import numpy as np

from neuronet.formats.onnx.builder import Value, concatenate
from neuronet.formats.onnx.kernels.registry import Array, register_translation


def gather_or_zero(x: Value, indices: Array, is_valid: Array) -> Value:
    """Return x.flat[indices] where `is_valid`, and 0 elsewhere."""
    x, is_valid = x.reshape(-1), np.broadcast_to(is_valid, indices.shape)
    return x.take(indices) if is_valid.all() else concatenate([x, [0]]).take(np.where(is_valid, indices, x.size))


@register_translation("Repeat")
def repeat_copies(x: Value, size: int, copies: int) -> Value:
    return x.broadcast_to(copies, size)


@register_translation("Transpose")
def transpose_rows(x: Value, ROWS: int, COLUMNS: int, DEPTH: int) -> Value:
    return x.reshape(-1, ROWS, COLUMNS, DEPTH).transpose(0, 2, 1, 3)


@register_translation("ConcatenateBuffers")
def concatenate_rows(a: Value, b: Value, LEFT: int, RIGHT: int) -> Value:
    return concatenate([a.reshape(-1, LEFT), b.reshape(-1, RIGHT)], 1)


@register_translation("Windows")
def extract_windows(x: Value, LENGTH: int, COUNT: int, WINDOW: int, STEP: int, START: int) -> Value:
    if COUNT == 1 and 0 <= START <= LENGTH - WINDOW:
        return x.reshape(-1, LENGTH)[:, START : START + WINDOW]
    row, window, offset = np.ogrid[: x.size // LENGTH, :COUNT, :WINDOW]
    position = START + window * STEP + offset
    return gather_or_zero(x, row * LENGTH + position, (position >= 0) & (position < LENGTH))


@register_translation("ReverseSteps")
def reverse_steps(x: Value, STEPS: int, WIDTH: int) -> Value:
    return x.reshape(STEPS, WIDTH).take(np.arange(STEPS)[::-1])


@register_translation("FeedForwardProof")
def pool_maxima(x: Value, LENGTH: int, COUNT: int, WINDOW: int, STEP: int) -> Value:
    row, window, offset = np.ogrid[: x.size // LENGTH, :COUNT, :WINDOW]
    return x.take(row * LENGTH + np.minimum(window * STEP + offset, LENGTH - 1)).max()
