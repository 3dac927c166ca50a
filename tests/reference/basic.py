"""Dense, convolution, pooling, normalisation, transposition and the VAE."""

import numpy as np

from tests.reference.functions import GELU, NONE, apply_activation, apply_linear, extract_windows, normalize_rows
from tests.reference.scope import register_reference


@register_reference(0x7784)
@register_reference(0x7883)
def forward_dense(s, d, x, second=None):
    return apply_linear(x, s.weights, d.activation)


def apply_convolution(x, weights, variables, count, window, step, activation=NONE):
    """(batch, variables * length) -> (batch, variables, count, filters); each variable has its own filters."""
    patches = extract_windows(x.reshape(len(x), variables, -1), count, window, step)
    w = weights.reshape(variables, -1, window + 1)
    return apply_activation(np.einsum("bvuj,vfj->bvuf", patches, w[..., :-1]) + w[:, None, :, -1], activation)


@register_reference(0x7885)
def forward_conv(s, d, x, second=None):
    return apply_convolution(x, s.weights, d.layers, d.count, d.window, d.step, d.activation)


@register_reference(0x7886)
def forward_proof(s, d, x, second=None):
    return extract_windows(x, d.count, d.window, d.step, -np.inf).max(-1)


def compute_deviation(s):
    if s.has_bug("original_statistics"):
        return np.sqrt(np.where(s["var"] > 0, s["var"], 1))
    return np.sqrt(s["var"] + 1e-8 * s["mean"] ** 2 + 1e-12)


def update_statistics(s, x, window_length):
    s["seen"] = np.minimum(s["seen"] + len(x), window_length)
    w = np.minimum(len(x) / s["seen"], 1)
    difference = x.mean(0) - s["mean"]
    s["var"] = (1 - w) * (s["var"] + w * difference**2) + w * x.var(0)
    s["mean"] = s["mean"] + w * difference


def update_original_statistics(s, x, window_length, noisy):
    """Returns False on the first call, which does nothing."""
    (sample,) = x
    s["seen"] = s["seen"] + 1
    c = min(s["seen"].item(), window_length)
    if c > 1:
        s["mean"] = ((c - 1) * s["mean"] + sample) / c
        var = ((c - 1) * s["var"] + (sample - s["mean"]) ** 2) / c
        s["var"] = var if noisy else np.where(var > 0, var, 1)
    return c > 1


def apply_batch_norm(s, x, window_length, activation=NONE, noisy=False):
    """BatchNorm of (batch, ...) per element. Noise: "noise", like x, and a uniform "share" a sample."""
    flat = x.reshape(len(x), -1)
    if window_length <= 1:
        return apply_activation(x, activation)
    if s.train and s.updates_statistics:
        if not s.has_bug("original_statistics"):
            update_statistics(s, flat, window_length)
        elif not update_original_statistics(s, flat, window_length, noisy):
            return s["stale_output"].reshape(x.shape)
    unit = (flat - s["mean"]) / compute_deviation(s)
    if noisy and s.train:
        noise, alpha = s.get_noise("noise", *flat.shape), 1 - 0.01 * s.get_noise("share", len(x), 1)
        unit = np.sqrt(alpha) * unit + np.sqrt(1 - alpha) * np.abs(noise) * np.sign(unit)
    return apply_activation(s["gamma"] * unit + s["beta"], activation).reshape(x.shape)


@register_reference(0x7891)
def forward_batch_norm(s, d, x, second=None):
    return apply_batch_norm(s, x, d.batch, d.activation)


@register_reference(0x7978)
def forward_batch_norm_with_noise(s, d, x, second=None):
    return apply_batch_norm(s, x, d.batch, d.activation, noisy=True)


@register_reference(0x7917)
def forward_revin_denorm(s, d, x, second=None):
    if s.descriptions[d.layers].batch <= 1:
        return x
    source = s.get_root() / d.layers
    k = np.arange(d.count) % source["mean"].size
    return (
        compute_deviation(source)[k] * (x - source["beta"][k]) / np.maximum(source["gamma"][k], 0.001)
        + source["mean"][k]
    )


@register_reference(0x7902)
def forward_transpose(s, d, x, second=None):
    return x.reshape(len(x), d.count, d.window).swapaxes(1, 2)


@register_reference(0x7950)
def forward_transpose_rcd(s, d, x, second=None):
    return x.reshape(len(x), d.count, d.window, d.step).swapaxes(1, 2)


@register_reference(0x7892)
def forward_vae(s, d, x, second=None):
    """Noise: "eps", like the output."""
    mean, log_var = x[:, : d.count], x[:, d.count :]
    if not s.train:
        return mean
    s.losses.append(0.01 * (np.exp(log_var) + mean**2 - 1 - log_var).sum(-1) / 2)
    return mean + np.exp(log_var / 2) * s.get_noise("eps", *mean.shape)


def apply_residual_block(s, x, window_length):
    """(batch, rows, inputs) -> (batch, rows, outputs)."""
    hidden = apply_batch_norm(s / "bn0", apply_linear(x, s["conv0"]), window_length, GELU)
    main = apply_batch_norm(s / "bn1", apply_linear(hidden, s["conv1"]), window_length)
    shortcut = apply_batch_norm(s / "bn2", apply_linear(x, s["conv2"]), window_length)
    return normalize_rows(s, (main + shortcut) / 2)


@register_reference(0x7911)
def forward_residual_conv(s, d, x, second=None):
    return apply_residual_block(s, x.reshape(len(x), d.count, d.window), d.batch)
