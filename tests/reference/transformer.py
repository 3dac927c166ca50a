"""Transformer blocks, the neural ODE and Conformer."""

import numpy as np

from tests.reference.attention import reshape_streams
from tests.reference.functions import GELU, LRELU, NONE, apply_linear, apply_softmax, normalize_rows
from tests.reference.scope import register_reference

# The Dormand-Prince tableau: each stage's time, then the weights of the earlier stages.
TABLEAU = [
    (0, []),
    (1 / 5, [1 / 5]),
    (3 / 10, [3 / 40, 9 / 40]),
    (4 / 5, [44 / 45, -56 / 15, 32 / 9]),
    (8 / 9, [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729]),
    (1, [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656]),
]
FINAL_WEIGHTS = [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]


def project_heads(x, weights, count, key_size, activation=NONE):
    """(..., width) -> `count` arrays (..., heads, key_size)."""
    return np.moveaxis(apply_linear(x, weights, activation).reshape(*x.shape[:-1], count, -1, key_size), -3, 0)


def count_sparse_keys(count, probability):
    return min(max(int(np.float32(count) * np.float32(probability)), min(count, 3)), count)


def compute_attention_weights(q, k, top_count=None):
    """(batch, queries, heads, keys). Head h reads the key head h modulo their number."""
    t = (q[:, :, :, None] * k[:, :, np.arange(q.shape[2]) % k.shape[2]].swapaxes(1, 2)[:, None]).sum(-1)
    if top_count:
        t = np.where(np.argsort(-t, -1, kind="stable").argsort(-1) < top_count, t, -np.inf)
    return apply_softmax(t / np.sqrt(q.shape[-1]))


def apply_block(s, x, q, k, v, hidden_activation, output_activation=NONE, top_count=None):
    v = v[:, :, np.arange(q.shape[2]) % v.shape[2]]
    heads = np.einsum("buhj,bjhd->buhd", compute_attention_weights(q, k, top_count), v).reshape(*x.shape[:2], -1)
    x = normalize_rows(s, (x + apply_linear(heads, s["w0"])) / 2)
    hidden = apply_linear(x, s["ff1"], hidden_activation)
    return normalize_rows(s, (x + apply_linear(hidden, s["ff2"], output_activation)) / 2)


@register_reference(0x7889)
def forward_mlmh_attention(s, d, x, second=None, top_count=None):
    x = x.reshape(len(x), d.count, d.window)
    for block in (s / "blocks" / i for i in range(d.layers)):
        x = apply_block(block, x, *project_heads(x, block["qkv"], 3, d.window_out), GELU, d.activation, top_count)
    return x


@register_reference(0x7896)
def forward_sparse_attention(s, d, x, second=None):
    return forward_mlmh_attention(s, d, x, top_count=count_sparse_keys(d.count, d.probability))


def apply_cross_block(s, d, x, context, kv_weights, hidden_activation):
    (q,), (k, v) = project_heads(x, s["q"], 1, d.window_out), project_heads(context, kv_weights, 2, d.window_out)
    return apply_block(s, x, q, k, v, hidden_activation)


@register_reference(0x7903)
def forward_mh2_attention(s, d, x, second=None):
    x = x.reshape(len(x), d.count, d.window)
    return apply_cross_block(s, d, x, x.swapaxes(1, 2), s["kv"], NONE)


@register_reference(0x7909)
def forward_cross_attention(s, d, x, second):
    return apply_cross_block(s, d, *reshape_streams(d, x, second), s["kv"], LRELU)


@register_reference(0x7931)
def forward_mlkv_cross_attention(s, d, x, second):
    x, context = reshape_streams(d, x, second)
    for i in range(d.layers):
        x = apply_cross_block(s / "blocks" / i, d, x, context, s[f"blocks.{i - i % d.step}.kv"], LRELU)
    return x


def solve_ode(s, x):
    """x is (batch, count, variables, width)."""

    def apply_timed_linear(name, rows, time, activation):
        weights = s[name].reshape(x.shape[2], -1)
        rows = np.concatenate([rows, np.full((*rows.shape[:-1], 1), time)], -1)
        return np.stack([apply_linear(rows[:, :, v], w, activation) for v, w in enumerate(weights)], 2)

    stages = []
    for time, weights in TABLEAU:
        point = x + sum(weight * stage for weight, stage in zip(weights, stages, strict=True))
        stages.append(apply_timed_linear("w2", apply_timed_linear("w1", point, time, LRELU), time, NONE))
    return normalize_rows(s, 2 * x + np.tensordot(FINAL_WEIGHTS, stages, 1))


@register_reference(0x7915)
def forward_node(s, d, x, second=None):
    return solve_ode(s, x.reshape(len(x), d.count, d.step, d.window))


@register_reference(0x7916)
def forward_conformer(s, d, x, second=None):
    x = x.reshape(len(x), d.count, d.layers, d.window)
    q, k, v = project_heads(x, s["qkv"], 3, d.window_out, LRELU)
    dq, dk = (np.gradient(values, axis=1) if d.count > 1 else 0 * values for values in (q, k))
    t = (np.einsum("buvhd,bjvhd->buvhj", q, dk) + np.einsum("buvhd,bjvhd->buvhj", dq, k)) / np.sqrt(d.window_out)
    heads = np.einsum("buvhj,bjvhd->buvhd", apply_softmax(t), v).reshape(*x.shape[:3], -1)
    x = solution = normalize_rows(s, x + apply_linear(heads, s["w0"], LRELU))
    for i in range(3):
        solution = solve_ode(s / "node" / i, solution)
    x = normalize_rows(s, x + solution)
    return normalize_rows(s, x + apply_linear(apply_linear(x, s["ff1"], LRELU), s["ff2"], LRELU))
