"""The quantile heads."""

import numpy as np

from tests.reference.functions import LRELU, SIGMOID, apply_activation, apply_linear, apply_softmax
from tests.reference.scope import register_reference


def compute_distribution(s, d, x):
    """Return the probabilities and the quantiles, both (batch, count, window_out), and the embedded input."""
    p = apply_softmax(apply_linear(x, s["fraction"]).reshape(len(x), d.count, d.window_out))
    cosines = np.cos(np.pi * np.arange(d.window_out) * (p.cumsum(-1) - p / 2))
    z = x * apply_linear(cosines.reshape(len(x), -1), s["embedding"], LRELU)
    return p, apply_linear(apply_linear(z, s["hidden"], LRELU), s["quantile"]).reshape(p.shape), z


@register_reference(0x7895)
def forward_fqf(s, d, x, second=None):
    p, q, _ = compute_distribution(s, d, x)
    return (p * q).sum(-1)


def sample_actions(s, d, x):
    """Return the actions and their entropy terms. Noise: "r", uniform on (0, 1), like the actions."""
    p, q, z = compute_distribution(s, d, x)
    r = s.get_noise("r", len(x), d.count, 1) if s.train else 0.5
    index = (p.cumsum(-1)[..., :-1] < r).sum(-1, keepdims=True)
    alpha = apply_linear(np.concatenate([z, q.reshape(len(x), -1)], 1), s["alpha"], SIGMOID)
    selected_p, selected_q = (np.take_along_axis(values, index, -1)[..., 0] for values in (p, q))
    return apply_activation(selected_q, d.activation), -alpha * np.log(selected_p)


@register_reference(0x7899)
def forward_soft_actor_critic(s, d, x, second=None):
    return sample_actions(s, d, x)[0]
