"""TiDE, FEDformer's wavelet block, and the other stack of residual convolutions, RMAT."""

import numpy as np
from scipy.special import eval_legendre

from tests.reference.attention import apply_self_attention
from tests.reference.basic import apply_batch_norm, apply_residual_block
from tests.reference.functions import LRELU, TANH, apply_linear, apply_softmax, normalize_rows
from tests.reference.scope import register_reference


@register_reference(0x7922)
def forward_tide(s, d, x, second):
    def append_covariates(rows, name):
        projected = apply_residual_block(s / name, second[:, None], d.batch)
        return np.concatenate([rows, projected.reshape(rows.shape)], -1)

    x = x.reshape(len(x), d.count, d.window)
    encoded = append_covariates(x, "past")
    for i in range(len(d.windows) + 1):
        encoded = apply_residual_block(s / "encoder" / i, encoded, d.batch)
    decoded = apply_residual_block(s / "decoder", append_covariates(encoded, "future"), d.batch)
    return normalize_rows(s, (decoded + apply_linear(x, s["residual"], TANH)) / 2)


@register_reference(0x7924)
def forward_fedw(s, d, x, second=None):
    x = x.reshape(len(x), d.count, d.window)
    basis = eval_legendre(np.arange(1, d.window_out + 1)[:, None], np.linspace(-1, 1, d.window, endpoint=False))
    x = normalize_rows(s, x + apply_softmax(apply_batch_norm(s / "norm", x @ basis.T, 1000)) @ basis)
    return normalize_rows(s, x + apply_linear(apply_linear(x, s["ff1"], LRELU), s["ff2"], LRELU))


@register_reference(0x7968)
def forward_rmat(s, d, x, second=None):
    x = x.reshape(len(x), d.count, d.window)
    for block in (s / "blocks" / i for i in range(d.layers)):
        x = apply_residual_block(block / "residual", apply_self_attention(block / "own", x, d.step), d.batch)
    return x
