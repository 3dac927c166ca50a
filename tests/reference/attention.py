"""Complex and relative attention, the multi-head convolution, and the stacks made of them."""

import numpy as np

from tests.reference.functions import (
    GELU,
    LRELU,
    NONE,
    SOFTPLUS,
    TANH,
    apply_activation,
    apply_linear,
    apply_softmax,
    divide_ceiling,
    extract_windows,
    normalize_rows,
)
from tests.reference.scope import register_reference


def convert_to_complex(x):
    return x[..., 0::2] + 1j * x[..., 1::2]


def convert_to_floats(z):
    return np.stack([z.real, z.imag], -1).reshape(*z.shape[:-1], -1)


def project_complex(s, z, weights, outputs, activation=NONE):
    """(batch, tokens, inputs) complex -> (batch, tokens, outputs) complex; the activation acts on each float."""
    size = outputs * (z.shape[-1] + 1)
    if s.has_bug("real_projection"):
        halves = convert_to_floats(z).reshape(len(z), -1, z.shape[-1])
        return convert_to_complex(apply_linear(halves, weights.ravel()[:size], activation).reshape(*z.shape[:2], -1))
    y = apply_linear(z, convert_to_complex(weights.ravel()[: 2 * size]))
    return y if s.has_bug("no_complex_gelu") else convert_to_complex(apply_activation(convert_to_floats(y), activation))


def normalize_complex(s, z):
    has_bug = s.has_bug("last_as_mean")
    centred = z - (z[..., -1:] if has_bug else z.sum(-1, keepdims=True)) / z.shape[-1]
    return centred / np.sqrt((np.abs(centred) ** 2).mean(-1, keepdims=True) + (0 if has_bug else 1e-5))


def compute_complex_scores(s, t):
    if s.has_bug("complex_sum"):
        e = np.exp(np.clip(t.real, -20, 20) + 1j * t.imag)
        return e / e.sum(-1, keepdims=True)
    e = np.exp(t - t.real.max(-1, keepdims=True))
    return e / np.abs(e).sum(-1, keepdims=True)


@register_reference(0x7927)
def forward_complex_attention(s, d, x, second=None):
    batch, width, heads, key = len(x), d.window, d.step, d.window_out
    z = convert_to_complex(x.reshape(batch, d.count, 2 * width))
    for block in (s / "blocks" / i for i in range(d.layers)):
        qkv = project_complex(s, z, block["qkv"], 3 * heads * key)
        q, k, v = np.moveaxis(qkv.reshape(batch, d.count, 3, heads, key), 2, 0)
        scores = compute_complex_scores(s, np.einsum("buhd,bjhd->buhj", q, k) / np.sqrt(key))
        out = np.einsum("buhj,bjhd->buhd", scores, v).reshape(batch, d.count, -1)
        z = normalize_complex(s, (z + project_complex(s, out, block["w0"], width)) / 2)
        hidden = project_complex(s, z, block["ff1"], 4 * width, GELU)
        z = normalize_complex(s, (z + project_complex(s, hidden, block["ff2"], width)) / 2)
    return convert_to_floats(z)


def compute_relative_heads(s, x, z, heads, activation):
    """Queries from x (batch, U, W), keys from z (batch, N, W) -> (batch, U, heads, K)."""

    def split_heads(rows):
        return rows.reshape(*rows.shape[:2], heads, -1)

    def compute_bias(name):
        return split_heads(
            apply_linear(apply_linear(z @ x.swapaxes(1, 2), s[name + "1"], TANH), s[name + "2"], SOFTPLUS)
        )

    values = split_heads(apply_linear(z, s["value"], SOFTPLUS)) + compute_bias("bv")
    if z.shape[1] == 1 and "key" not in s:  # a softmax over one key is 1, whatever the weights that were left out
        return values.repeat(x.shape[1], 1)
    q, k, bk = (
        split_heads(apply_linear(x, s["query"], activation)),
        split_heads(apply_linear(z, s["key"], activation)),
        compute_bias("bk"),
    )
    gc, gp = (s[name].reshape(1, *q.shape[1:], 2).sum(-1) for name in ("gc", "gp"))
    q, gc, gp, k, bk = q[:, :, None], gc[:, :, None], gp[:, :, None], k[:, None], bk[:, None]
    t = (q * k + q * bk + k * bk + gc * k + gp * bk).sum(-1) / np.sqrt(q.shape[-1])
    return np.einsum("bujh,bjhd->buhd", apply_softmax(t, 2), values)


def mix_heads(s, x, out, activation):
    head_weights = apply_softmax(
        apply_linear(apply_linear(out.reshape(*out.shape[:2], -1), s["pool1"], TANH), s["pool2"])
    )
    pooled = np.einsum("buh,buhd->bud", head_weights, out)
    return normalize_rows(s, x + apply_linear(apply_linear(pooled, s["scale1"], activation), s["scale2"]))


def apply_self_attention(s, x, heads):
    return mix_heads(s, x, compute_relative_heads(s, x, x, heads, GELU), LRELU)


def apply_cross_attention(s, x, context, heads):
    return mix_heads(
        s, x, compute_relative_heads(s, x, apply_linear(context, s["kv_proj"], SOFTPLUS), heads, SOFTPLUS), GELU
    )


def reshape_streams(d, x, context):
    """The main and the cross tokens of a description with `windows` and `units`."""
    main = x[:, : d.units[0] * d.windows[0]]
    return main.reshape(len(x), d.units[0], d.windows[0]), context.reshape(len(x), d.units[1], d.windows[1])


@register_reference(0x7967)
def forward_relative_self_attention(s, d, x, second=None):
    return apply_self_attention(s, x.reshape(len(x), d.count, d.window), d.step)


@register_reference(0x7973)
def forward_relative_cross_attention(s, d, x, second):
    return apply_cross_attention(s, *reshape_streams(d, x, second), d.step)


def apply_multi_head_linear(s, x, weights, heads, activation=NONE):
    """A block-diagonal linear map of the last axis."""
    heads = min(max(heads, 1), x.shape[-1])
    a = divide_ceiling(x.shape[-1], heads)
    w = weights.reshape(-1, a + 1)
    b = divide_ceiling(len(w), heads)
    y = np.zeros((*x.shape[:-1], len(w)))
    for o, row in enumerate(w):
        h = o // b
        inputs = x[..., h * a : (h + 1) * a]
        n, bias = inputs.shape[-1], row[-1]
        if h * a > x.shape[-1]:
            continue
        if s.has_bug("stray_bias") and n % 4 == 3:
            bias = w[o + h * b, 0] if o + h * b < len(w) else 0
        y[..., o] = inputs @ row[:n] + bias
        if s.has_bug("running_sum") and o > h * b:
            y[..., o] += y[..., o - 1]
    return apply_activation(y, activation)


def apply_feed_forward(s, x, heads, ff1, ff2):
    return normalize_rows(
        s, x + apply_multi_head_linear(s, apply_multi_head_linear(s, x, ff1, heads, GELU), ff2, heads)
    )


@register_reference(0x7997)
def forward_mh_conv(s, d, x, second=None):
    variables, heads = d.heads
    rows = extract_windows(x.reshape(len(x), variables, -1), d.count, d.window, d.step)
    weights = s.weights.reshape(variables, -1)
    return np.stack(
        [apply_multi_head_linear(s, rows[:, v], weights[v], heads, d.activation) for v in range(variables)], 1
    )


@register_reference(0x7998)
def forward_mh_feed_forward(s, d, x, second=None):
    variables, heads = d.heads
    rows = x.reshape(len(x), variables, d.count, d.window)
    ff1, ff2 = s["ff1"].reshape(variables, -1), s["ff2"].reshape(variables, -1)
    return np.stack([apply_feed_forward(s, rows[:, v], heads, ff1[v], ff2[v]) for v in range(variables)], 1)


@register_reference(0x7999)
def forward_dmh_attention(s, d, x, second=None):
    x = x.reshape(len(x), d.count, d.window)
    for block in (s / "blocks" / i for i in range(d.layers)):
        x = apply_feed_forward(
            s, apply_self_attention(block / "own", x, d.step), d.step, block["ff.ff1"], block["ff.ff2"]
        )
    return x


@register_reference(0x8000)
def forward_cross_dmh_attention(s, d, x, second):
    x, context = reshape_streams(d, x, second)
    for block in (s / "blocks" / i for i in range(d.layers)):
        x = apply_cross_attention(block / "cross", apply_self_attention(block / "own", x, d.step), context, d.step)
        x = apply_feed_forward(s, x, d.step, block["ff.ff1"], block["ff.ff2"])
    return x
