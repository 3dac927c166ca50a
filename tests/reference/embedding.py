"""The layers that turn a window of bars into tokens."""

import numpy as np

from tests.reference.basic import apply_batch_norm
from tests.reference.functions import TANH, apply_linear, divide_ceiling, normalize_rows
from tests.reference.scope import register_reference


@register_reference(0x8048)
def forward_concat_diff(s, d, x, second=None):
    values = x.reshape(len(x), d.count, d.layers)
    differences = np.zeros_like(values)
    differences[:, : -d.step] = values[:, : -d.step] - values[:, d.step :]
    rows = np.stack([values, differences], 2)
    return normalize_rows(s, rows) if s.has_bug("normalized_differences") else rows


def encode_time(times, periods, harmonics):
    """(batch, count) integer seconds -> (batch, count, harmonics * periods * 2)."""
    periods = np.asarray(periods, dtype=np.int64)
    turns = np.asarray(times, dtype=np.int64)[..., None, None] % periods / periods
    angle = 2 * np.pi * 2.0 ** np.arange(harmonics)[:, None] * turns
    return np.stack([np.sin(angle), np.cos(angle)], -1).reshape(*angle.shape[:2], -1)


def project_rows(s, d, x):
    return apply_batch_norm(s / "norm", apply_linear(x.reshape(len(x), d.count, d.window), s["conv"], TANH), d.batch)


@register_reference(0x8045)
def forward_ts_position_encoder(s, d, x, second):
    return project_rows(s, d, x) + encode_time(second, d.windows, d.window_out)


@register_reference(0x8046)
def forward_mamba4cast_embedding(s, d, x, second):
    harmonics = divide_ceiling(d.window_out // 2, 2 * len(d.windows))
    return np.concatenate(
        [project_rows(s, d, x), project_rows(s / "time", d, x) + encode_time(second, d.windows, harmonics)], -1
    )


def find_main_frequency(series):
    return 1 + np.abs(np.fft.rfft(series))[..., 1:].argmax(-1)


def compute_patches(length, count, window, frequency):
    """The stride, the patch length and each patch's start."""
    stride = divide_ceiling(length, count + 2)
    period = divide_ceiling(length, frequency)
    size = min(period * divide_ceiling(stride, period), window)
    return stride, size, [u * stride for u in range(count - 1)] + [length - size]


@register_reference(0x8057)
def forward_adapt_conv(s, d, x, second=None, frequencies=None):
    series = x.reshape(len(x), d.variables, -1)
    length = series.shape[-1]
    frequencies = find_main_frequency(series) if frequencies is None else frequencies
    taps = np.zeros((len(x), d.variables, d.count, d.window))
    for b, v in np.ndindex(frequencies.shape):
        _, size, starts = compute_patches(length, d.count, d.window, int(frequencies[b, v]))
        for u, start in enumerate(starts):
            patch = series[b, v, start : start + size]
            taps[b, v, u, : len(patch)] = patch
    w = s.weights.reshape(d.variables, d.window_out, d.window + 1)
    return np.einsum("bvuj,vfj->bvuf", taps, w[..., :-1]) + w[:, None, :, -1]


@register_reference(0x8058)
def forward_rope(s, d, x, second=None):
    a, b = np.moveaxis(x.reshape(len(x), d.variables, d.count, -1, 2), -1, 0)
    angle = np.arange(d.count)[:, None] / 10000 ** (np.arange(0, d.window, 2) / d.window)
    return np.stack([a * np.cos(angle) - b * np.sin(angle), a * np.sin(angle) + b * np.cos(angle)], -1)
