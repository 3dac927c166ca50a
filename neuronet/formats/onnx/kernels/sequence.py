"""Translations of the causal convolutions, the time derivative and the selective scan."""

import numpy as np

from neuronet.formats.onnx.builder import Value, concatenate
from neuronet.formats.onnx.kernels.elementwise import MAX_EXPONENT, apply_exact_gelu
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array

MIN_LOG_DECAY = -80.0


def _delay_rows(rows: Value, lag: int) -> Value:
    """Return rows[t - lag], which is 0 for t < lag."""
    step_count, width = rows.shape
    return concatenate([np.zeros((lag, width)), rows])[:step_count] if lag else rows


@register_translation("CausalConvTaps")
def sum_causal_taps(
    z: Value, bias: Array, STEPS: int, WIDTH: int, TAPS: int, DILATION: int, GROUP: int, WITH_GELU: int
) -> Value:
    products, groups = z.reshape(STEPS, TAPS, WIDTH), []
    for index, start in enumerate(range(0, WIDTH, GROUP)):
        lags = [min((TAPS - 1 - tap) * (DILATION << index), STEPS) for tap in range(TAPS)]
        terms = [_delay_rows(products[:, tap, start : start + GROUP], lag) for tap, lag in enumerate(lags)]
        groups.append(sum(terms[1:], terms[0]))
    y = concatenate(groups, 1) + bias[:WIDTH]
    return apply_exact_gelu(y) if WITH_GELU else y


@register_translation("ChannelConv")
def convolve_channels(x: Value, w: Array, STEPS: int, WIDTH: int, TAPS: int) -> Value:
    filters, rows = unpack_array(w, WIDTH, TAPS + 1).T, x.reshape(STEPS, WIDTH)
    terms = [_delay_rows(rows, TAPS - 1 - tap) * filters[tap] for tap in range(TAPS)]
    y: Value = sum(terms[1:], terms[0] + filters[TAPS])
    return y * y.apply_unary("Sigmoid")


@register_translation("TimeDerivative")
def append_time_derivative(x: Value, STEPS: int, WIDTH: int, SLOT: int) -> Value:
    rows, step = x.reshape(-1, STEPS, 1, WIDTH), np.arange(STEPS)
    by_step = rows.transpose(1, 0, 2, 3)
    difference = by_step.take(np.minimum(step + 1, STEPS - 1)) - by_step.take(np.maximum(step - 1, 0))
    derivative = difference.transpose(1, 0, 2, 3) * np.where(np.isin(step, (0, STEPS - 1)), 1, 0.5)[:, None, None]
    return concatenate([rows, derivative] if SLOT else [derivative, rows], 2)


@register_translation("ScanDecay")
def compute_decay(delta: Value, a: Array, HEADS: int) -> Value:
    rates: Array = np.exp(np.minimum(a[:HEADS], MAX_EXPONENT))
    return (delta.reshape(-1, HEADS) * -rates).maximum(MIN_LOG_DECAY).apply_unary("Exp")


@register_translation("SelectiveScan")
def compute_scan(
    q: Value, delta: Value, decay: Value, skip: Array, STEPS: int, HEADS: int, KEYS: int, VALUES: int
) -> Value:
    """The forward scan, whose q, k and v are columns of one tensor, as a product with a triangular matrix."""
    rows, inner_size = q.reshape(STEPS, -1), HEADS * VALUES
    x = rows[:, :inner_size].reshape(STEPS, HEADS, VALUES)
    b, c = rows[:, inner_size : inner_size + KEYS], rows[:, inner_size + KEYS :]
    levels = decay.astype(np.float64).apply_unary("Log").reshape(STEPS, HEADS).cumsum().transpose(1, 0)
    log_weights = (levels.reshape(HEADS, STEPS, 1) - levels.reshape(HEADS, 1, STEPS)).astype(np.float32)
    # The lower bound keeps denormal numbers, which are slow, out of the products.
    weights = log_weights.minimum(0).maximum(-40).apply_unary("Exp") * (c @ b.transpose(1, 0) * np.tri(STEPS))
    y = weights @ (x * delta.reshape(STEPS, HEADS, 1)).transpose(1, 0, 2)
    return y.transpose(1, 0, 2) + x * skip[:HEADS, None]
