"""Variants of the dense layer and the convolution, position encodings, dropout and the output layers."""

import numpy as np

from tests.reference.basic import apply_convolution
from tests.reference.functions import LRELU, SIGMOID, apply_activation, apply_linear, apply_sigmoid, apply_softmax
from tests.reference.scope import register_reference


@register_reference(0x7898)
def forward_concatenate(s, d, x, second):
    return apply_linear(np.concatenate([x, second[:, : d.step]], 1), s.weights, d.activation)


@register_reference(0x7894)
def forward_softmax(s, d, x, second=None):
    return apply_softmax(x.reshape(len(x), d.step, d.count))


@register_reference(0x7890)
def forward_dropout(s, d, x, second=None):
    """Noise: "mask", uniform on (0, 1), like x."""
    if not s.train or d.probability == 0:
        return x
    return np.where(s.get_noise("mask", *x.shape) > d.probability, x / (1 - d.probability), 0)


@register_reference(0x7897)
def forward_multi_model(s, d, x, second=None):
    rows, weights = x.reshape(len(x), d.step, d.window), s.weights.reshape(d.step, -1)
    return np.stack([apply_linear(rows[:, model], weights[model], d.activation) for model in range(d.step)], 1)


@register_reference(0x7904)
def forward_cg_conv(s, d, x, second=None):
    return apply_linear(x, s["gate"], SIGMOID) * apply_linear(x, s["signal"], LRELU)


@register_reference(0x7901)
def forward_position_encoder(s, d, x, second=None):
    table = np.zeros((d.count, d.window))
    for u, j in np.ndindex(table.shape):
        table[u, j] = (np.cos if j % 2 else np.sin)(u / 10000 ** ((j - j % 2) / d.window))
    return x + table.ravel()


@register_reference(0x7919)
def forward_learned_position_encoder(s, d, x, second=None):
    return x + apply_sigmoid(s.weights.reshape(-1, 2).sum(1))


@register_reference(0x7921)
def forward_patching(s, d, x, second=None):
    series = x.reshape(len(x), -1, d.layers).swapaxes(1, 2)
    return apply_convolution(series, s.weights, d.layers, d.count, d.window, d.step, d.activation).swapaxes(1, 2)


@register_reference(0x7983)
def forward_base_sam(s, d, x, second=None):
    return apply_linear(x, s.weights, d.activation)


@register_reference(0x7984)
def forward_conv_sam(s, d, x, second=None):
    return apply_convolution(x, s.weights, 1, d.count, d.window, d.step, d.activation)


@register_reference(0x7926)
def forward_fredf(s, d, x, second=None):
    return x


@register_reference(0x8047)
def forward_multi_window_conv(s, d, x, second=None):
    series = x.reshape(len(x), d.layers, -1)
    y = np.zeros((len(x), d.layers, d.count, len(d.windows), d.window_out))
    for k, width in enumerate(d.windows):
        w = s[f"filters.{k}"]
        y[..., k, :] = w[:, -1]
        for u, j in np.ndindex(d.count, width):
            if 0 <= (index := u * d.step - width // 2 + j) < series.shape[-1]:
                y[:, :, u, k] += series[..., index, None] * w[:, j]
    return apply_activation(y, d.activation)
