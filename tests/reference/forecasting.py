"""Mamba4Cast's layers and LightGTS's forecaster. Their GELU is the exact one."""

from datetime import UTC, datetime

import numpy as np
from scipy.special import ndtr

from tests.reference.basic import apply_batch_norm
from tests.reference.functions import GELU, apply_activation, apply_linear, apply_sigmoid, apply_softmax, normalize_rows
from tests.reference.scope import register_reference


def apply_gelu(x):
    return x * ndtr(x)


def apply_silu(x):
    return x * apply_sigmoid(x)


def apply_exact_activation(x, activation):
    return apply_gelu(x) if activation == GELU else apply_activation(x, activation)


def reshape_steps(d, x):
    return x.reshape(len(x), d.count, d.window)


def delay_steps(x, lag):
    return np.concatenate([np.zeros_like(x[:, :lag]), x], 1)[:, : x.shape[1]]


def convolve_causally(x, filters, bias, dilation):
    taps = filters.shape[-1]
    return bias + sum(delay_steps(x, (taps - 1 - j) * dilation) @ filters[..., j].T for j in range(taps))


@register_reference(0x9100)
def forward_reverse(s, d, x, second=None):
    return reshape_steps(d, x)[:, ::-1]


@register_reference(0x9101)
def forward_layer_norm(s, d, x, second=None):
    return s["gamma"] * normalize_rows(s, reshape_steps(d, x)) + s["beta"]


@register_reference(0x9102)
def forward_causal_conv(s, d, x, second=None):
    return apply_exact_activation(
        convolve_causally(reshape_steps(d, x), s["filters"].reshape(-1, d.window, d.layers), s["bias"], d.step),
        d.activation,
    )


@register_reference(0x9103)
def forward_inception(s, d, x, second=None):
    parts = zip(np.split(s["conv.filters"], 4), np.split(s["conv.bias"], 4), (1, 2, 4, 8), strict=True)
    joined = np.concatenate([apply_gelu(convolve_causally(reshape_steps(d, x), *part)) for part in parts], -1)
    return apply_exact_activation(apply_linear(joined, s["mix"]), d.activation)


@register_reference(0x9104)
def forward_mamba2(s, d, x, second=None):
    u, inner = reshape_steps(d, x), 2 * d.window
    signal, taps = u @ s["signal"].T, s["conv"]
    signal = apply_silu(taps[:, 4] + sum(delay_steps(signal, 3 - j) * taps[:, j] for j in range(4)))
    x, b, c = np.split(signal, [inner, inner + d.window_out], -1)
    x = x.reshape(len(x), d.count, d.step, -1)
    delta = np.logaddexp(0, apply_linear(u, s["delta"]))
    state, y = np.zeros((len(x), *x.shape[2:], d.window_out)), []
    for t in range(d.count):
        decay = np.exp(-delta[:, t] * np.exp(s["decay"]))
        state = decay[..., None, None] * state + np.einsum("bh,bn,bhp->bhpn", delta[:, t], b[:, t], x[:, t])
        y.append(np.einsum("bn,bhpn->bhp", c[:, t], state) + s["skip"][:, None] * x[:, t])
    v = np.stack(y, 1).reshape(len(x), d.count, inner) * apply_silu(u @ s["gate"].T)
    return s["norm"] * v / np.sqrt((v**2).mean(-1, keepdims=True) + 1e-5) @ s["out"].T


@register_reference(0x9105)
def forward_min_max_scale(s, d, x, second=None):
    low, high = x.min(1, keepdims=True) - 0.001, x.max(1, keepdims=True) + 0.001
    s.noise[s.prefix + "range"] = low, high
    return (x - low) / (high - low)


@register_reference(0x9106)
def forward_min_max_denorm(s, d, x, second=None):
    low, high = s.noise[f"{d.layers}.range"]
    y = x.reshape(len(x), d.count, 5).copy()
    y[..., 0] = low + y[..., 0] * (high - low)
    y[..., 1] += np.log((high - low) ** 2)
    return y


def encode_calendar(time, last):
    date, current_date = (datetime.fromtimestamp(int(t), UTC) for t in (time, last))
    fields = [(date.minute, 60, 4), (date.hour, 24, 6), (min(max(current_date.year - date.year, 0), 10), 10, 4)]
    fields += [(date.month, 12, 4), (date.day, 31, 6), (date.isoweekday(), 7, 4)]
    angles = [np.pi * 2.0 ** np.arange(count) * (value - 1) / period for value, period, count in fields]
    return np.concatenate([wave(angle) for angle in angles for wave in (np.sin, np.cos)])


@register_reference(0x9107)
def forward_calendar_tokens(s, d, x, second):
    future = np.broadcast_to(np.tile(s["task"], 2), (len(x), d.count - d.window, 112))
    tokens = np.concatenate([x[..., None] * s["scale"] + s["shift"], future], 1)
    tokens[..., 56:] += [[encode_calendar(time, times[d.window - 1]) for time in times] for times in second]
    return tokens


@register_reference(0x9108)
def forward_forecast_heads(s, d, x, second=None):
    y = apply_linear(reshape_steps(d, x)[:, -d.window_out :], s.weights)
    y[..., 1] = np.clip(y[..., 1], -10, 10)
    return y


def build_resize_matrix(a, b):
    matrix = np.zeros((b, a))
    for j in range(b):
        at = min(max((j + 0.5) * a / b - 0.5, 0), a - 1)
        matrix[j, int(at)] += 1 - at % 1
        matrix[j, min(int(at) + 1, a - 1)] += at % 1
    return matrix


def build_flex_matrix(period):
    return np.sqrt(period / 48) * np.linalg.pinv(build_resize_matrix(48, period).T)


@register_reference(0x9109)
def forward_flex_projection(s, d, x, second=None):
    return reshape_steps(d, x[:, -d.count * d.window :]) @ (build_flex_matrix(d.window) @ s.weights.T)


@register_reference(0x910A)
def forward_flex_resize(s, d, x, second=None):
    return np.einsum(
        "lpw,buw->bupl", build_flex_matrix(d.window_out) @ s.weights.reshape(d.layers, 48, -1), reshape_steps(d, x)
    )


def rotate_pairs(x, first_position):
    """(batch, tokens, heads, width) as complex pairs, rotated by the token's position."""
    angle = np.outer(first_position + np.arange(x.shape[1]), 10000.0 ** (-np.arange(0, x.shape[-1], 2) / x.shape[-1]))
    return (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * angle)[:, None]


def apply_rotary_attention(s, d, x, source, first_position=0, score_bias=0.0):
    q, k, v = (
        apply_linear(tokens, s[name]).reshape(*tokens.shape[:2], d.step, -1)
        for name, tokens in (("query", x), ("key", source), ("value", source))
    )
    scores = (
        np.einsum("buhd,bjhd->bhuj", rotate_pairs(q, first_position), rotate_pairs(k, 0).conj()).real
        / np.sqrt(q.shape[-1])
        + score_bias
    )
    return apply_linear(np.einsum("bhuj,bjhd->buhd", apply_softmax(scores), v).reshape(x.shape), s["out"]), scores


def normalize_tokens(s, d, x):
    return apply_batch_norm(s, x.reshape(-1, d.window), d.batch).reshape(x.shape)


def apply_feed_forward(s, x):
    return apply_linear(apply_gelu(apply_linear(x, s["ff1"])), s["ff2"])


@register_reference(0x910B)
def forward_periodic_encoder(s, d, x, second=None):
    x, scores = np.concatenate([np.broadcast_to(s["token"], (len(x), 1, d.window)), reshape_steps(d, x)], 1), 0.0
    for block in (s / "blocks" / i for i in range(d.layers)):
        attended, scores = apply_rotary_attention(block / "own", d, x, x, 0, scores)
        x = normalize_tokens(block / "own_norm", d, x + attended)
        x = normalize_tokens(block / "ff_norm", d, x + apply_feed_forward(block, x))
    return x


@register_reference(0x910C)
def forward_periodic_decoder(s, d, x, second=None):
    x = reshape_steps(d, x)
    q = x[:, -1:] * 2.0 ** -np.arange(d.window_out)[:, None]
    mask = np.where(np.tri(d.window_out), 0, -np.inf)
    for block in (s / "blocks" / i for i in range(d.layers)):
        a = q + normalize_tokens(block / "own_norm", d, apply_rotary_attention(block / "own", d, q, q, 0, mask)[0])
        b = a + normalize_tokens(block / "cross_norm", d, apply_rotary_attention(block / "cross", d, a, x, d.count)[0])
        q = b + normalize_tokens(block / "ff_norm", d, apply_feed_forward(block, b))
    return q
