"""SwiGLU and the sparse mixture of experts."""

import numpy as np

from tests.reference.attention import apply_cross_attention, apply_self_attention, reshape_streams
from tests.reference.basic import apply_convolution
from tests.reference.functions import (
    GELU,
    SIGMOID,
    SOFTPLUS,
    apply_activation,
    apply_linear,
    apply_softmax,
    normalize_rows,
)
from tests.reference.scope import register_reference


def multiply_elementwise(s, a, b):
    if s.has_bug("half_product"):
        return np.where(np.arange(a[0].size).reshape(a.shape[1:]) % 8 < 4, a * b, 1)
    return a * b


@register_reference(0x8053)
def forward_swiglu(s, d, x, second=None):
    sizes = d.variables, d.count, d.window, d.step
    return multiply_elementwise(s, apply_convolution(x, s["a"], *sizes, GELU), apply_convolution(x, s["b"], *sizes))


def compute_gates(s, routed, top):
    """(..., 2 * experts) logits and noise scales -> (..., experts) gates. Draws: "noise", like the result."""
    logits, scale = np.split(routed, 2, -1)
    if s.train:
        logits = logits + s.get_noise("noise", *logits.shape) * apply_activation(scale, SOFTPLUS)
    rank = np.argsort(-logits, -1, kind="stable").argsort(-1)
    return apply_softmax(np.where(rank < top + s.has_bug("extra_expert"), logits, -np.inf))


def apply_mixture(s, x, top):
    """x is (batch, variables, tokens, width); each variable has its own weights."""
    batch, variables, count, width = x.shape

    def apply_dense(name, rows, activation=None):
        w = s[name].reshape(variables, -1)
        return np.stack([apply_linear(rows[:, v], w[v], activation) for v in range(variables)], 1)

    def apply_gated_unit(name):
        return multiply_elementwise(s, apply_dense(name + "_a", x, GELU), apply_dense(name + "_b", x))

    gates = compute_gates(s, apply_dense("router", x), top)
    hidden = apply_gated_unit("experts").reshape(*gates.shape, -1)
    w = s["experts_out"].reshape(variables, gates.shape[-1], width, -1)
    outputs = np.einsum("bvund,vnod->bvuno", hidden, w[..., :-1]) + w[:, None, ..., -1]
    shared = multiply_elementwise(
        s, apply_dense("shared_out", apply_gated_unit("shared")), apply_dense("shared_gate", x, SIGMOID)
    )
    return normalize_rows(s, x + np.einsum("bvun,bvuno->bvuo", gates, outputs) + shared)


@register_reference(0x8055)
def forward_sparse_experts(s, d, x, second=None):
    return apply_mixture(s, x.reshape(len(x), d.variables, d.count, d.window), d.step)


@register_reference(0x8056)
def forward_time_moe_attention(s, d, x, second=None):
    x, context = reshape_streams(d, x, x)
    for block in (s / "blocks" / i for i in range(d.layers)):
        x = apply_cross_attention(block / "cross", apply_self_attention(block / "own", x, d.step), context, d.step)
        x = apply_mixture(block / "moe", x[:, None], d.windows[3])[:, 0]
    return x
