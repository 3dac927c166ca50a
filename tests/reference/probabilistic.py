"""Attention of the most important queries only."""

import numpy as np

from tests.reference.basic import apply_residual_block
from tests.reference.functions import TANH, apply_linear, apply_softmax, normalize_rows
from tests.reference.scope import register_reference


def count_top_queries(count):
    return int(min(5 * max(np.log(count), 1), count))


def sample_keys(s, batch, count, heads):
    """(batch, kept, heads), one key from each stratum. Draws: "strata", uniform on [0, 1), of that shape."""
    shape = batch, count_top_queries(count), heads
    offset = s.get_noise("strata", *shape) if s.train and count_top_queries(count) < count else np.full(shape, 0.5)
    return ((np.arange(shape[1])[:, None] + offset) * count / shape[1]).astype(int)


def compute_attention(s, x, sampled):
    """Importance (batch, U, H), kept queries (batch, T, H), their heads (batch, T, H, K) and the normalised sum."""
    batch, count, _ = x.shape
    top_count, heads = sampled.shape[1:]
    z = apply_linear(x, s["qkv"], TANH)
    q, pairs = np.split(z, [z.shape[-1] // 3], -1)
    k, v = np.moveaxis(pairs.reshape(batch, count, heads, -1, 2), -1, 0)
    logits = np.einsum("buhd,bjhd->buhj", q.reshape(k.shape), k)
    probes = np.take_along_axis(logits, sampled.swapaxes(1, 2)[:, None], -1)
    importance = probes.max(-1) - probes.mean(-1)
    top = np.argsort(-importance, 1, kind="stable")[:, :top_count]
    out = np.einsum("bphj,bjhd->bphd", apply_softmax(np.take_along_axis(logits, top[..., None], 1)), v)
    pooled = apply_linear(out.reshape(batch, top_count, -1), s["pooling"], TANH)
    return importance, top, out, normalize_rows(s, x + apply_linear(pooled.swapaxes(1, 2), s["scaling"]).swapaxes(1, 2))


@register_reference(0x8044)
def forward_mh_prob_attention(s, d, x, second=None):
    sampled = sample_keys(s, len(x), d.count, max(d.step, 1))
    return apply_residual_block(
        s / "residual", compute_attention(s, x.reshape(len(x), d.count, d.window), sampled)[-1], d.batch
    )
