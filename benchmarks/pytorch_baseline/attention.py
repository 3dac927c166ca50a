"""Baseline relative attention, the feed-forward blocks that follow it, and their stacks.

The main input may have more leading axes than the context, so that several actions share the computation on one state.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    Linear,
    apply_gelu,
    copy_values,
    create_uniform_parameter,
    normalize_rows,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription


class RelativeAttentionModule(nn.Module):
    """Self-attention, or cross-attention to a second input of the width `context`."""

    def __init__(self, units: int, width: int, heads: int, key: int, context: int = 0) -> None:
        super().__init__()
        inner, self.heads, self.scale = heads * key, (heads, key), key**-0.5
        self.is_cross, self.is_scored = context > 0, context > 0 or units > 1
        pool, scale = (4 * key, 4 * width) if context else (width, 2 * width)
        self.value, self.bv1, self.bv2 = Linear(width, inner), Linear(units, width), Linear(width, inner)
        self.pool1, self.pool2 = Linear(inner, pool), Linear(pool, heads)
        self.scale1, self.scale2 = Linear(key, scale), Linear(scale, width)
        if self.is_cross:
            self.kv_proj = Linear(context, width)
        if self.is_scored:
            self.query, self.key = Linear(width, inner), Linear(width, inner)
            self.bk1, self.bk2 = Linear(units, width), Linear(width, inner)
            self.gc, self.gp = (
                create_uniform_parameter(1, units, inner, 2),
                create_uniform_parameter(1, units, inner, 2),
            )

    def _split_heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, self.heads)

    def _compute_attention(self, x: Tensor, z: Tensor, similarity: Tensor, values: Tensor) -> Tensor:
        def arrange_by_head(rows: Tensor) -> Tensor:
            return self._split_heads(rows).transpose(-3, -2).contiguous()

        activation = F.softplus if self.is_cross else apply_gelu
        q, k = activation(self.query(x)), activation(self.key(z))
        bk, qc, qp = F.softplus(self.bk2(self.bk1(similarity).tanh())), q + self.gc.sum(-1), q + self.gp.sum(-1)
        if x.shape[-2] == 1:  # broadcasting is faster than a matmul of one row
            t = self._split_heads(k * (qc + bk) + qp * bk).sum(-1, keepdim=True)
            return ((t * self.scale).softmax(-3) * self._split_heads(values)).sum(-3, keepdim=True).flatten(-2)
        k, bk = arrange_by_head(k), arrange_by_head(bk)
        t = arrange_by_head(qc) @ k.mT + arrange_by_head(qp) @ bk.mT + (k * bk).sum(-1).unsqueeze(-2)
        return ((t * self.scale).softmax(-1) @ arrange_by_head(values)).transpose(-3, -2).flatten(-2)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        z = F.softplus(self.kv_proj(context)) if self.is_cross else x
        similarity = (z * x).sum(-1, keepdim=True) if x.shape[-2] == 1 else z @ x.mT
        out = F.softplus(self.value(z)) + F.softplus(self.bv2(self.bv1(similarity).tanh()))
        if self.is_scored:
            out = self._compute_attention(x, z, similarity, out)
        mixing_weights = self.pool2(self.pool1(out).tanh()).softmax(-1)
        hidden = self.scale1((mixing_weights[..., None] * self._split_heads(out)).sum(-2))
        return normalize_rows(x + self.scale2(apply_gelu(hidden) if self.is_cross else F.leaky_relu(hidden)))


class SparseExpertsModule(nn.Module):
    """All the maps of the input are one product, and so are the experts' outputs."""

    MAPS = "experts_a", "experts_b", "router", "shared_a", "shared_b", "shared_gate"

    def __init__(self, width: int, size: int, experts: int, top: int) -> None:
        super().__init__()
        self.top, self.sizes = top, [experts * size] * 2 + [experts] * 2 + [size, size, width]
        self.maps, self.shared_out = Linear(width, sum(self.sizes)), Linear(size, width)
        self.out = create_uniform_parameter(experts * (size + 1) - 1, width, experts * (size + 1))

    def load(self, get_array: ArrayGetter) -> None:
        self.maps.load(lambda _="": np.concatenate([get_array(name) for name in self.MAPS]))
        self.shared_out.load(lambda _="": get_array("shared_out"))
        out = get_array("experts_out").swapaxes(0, 1)
        copy_values(self.out, np.concatenate([out[..., :-1].reshape(len(out), -1), out[..., -1]], 1))

    def forward(self, x: Tensor) -> Tensor:
        a, b, logit, noise_scale, shared_a, shared_b, gate = self.maps(x).split(self.sizes, -1)
        if self.training:
            logit = logit + torch.randn_like(logit) * F.softplus(noise_scale)
        top_logits, index = logit.topk(self.top)
        mixing_weights = torch.zeros_like(logit).scatter(-1, index, top_logits.softmax(-1))
        hidden = (apply_gelu(a) * b).unflatten(-1, (mixing_weights.shape[-1], -1)) * mixing_weights[..., None]
        mixed = F.linear(torch.cat([hidden.flatten(-2), mixing_weights], -1), self.out)
        return normalize_rows(x + mixed + self.shared_out(apply_gelu(shared_a) * shared_b) * gate.sigmoid())


class MultiHeadLinear(Linear):
    """A block-diagonal map, expanded to a dense matrix, which is faster at these sizes."""

    mask: Tensor

    def __init__(self, input_count: int, output_count: int, heads: int) -> None:
        heads = min(heads, input_count)
        head_size = math.ceil(input_count / heads)
        super().__init__(head_size, output_count)
        head = torch.arange(output_count) // math.ceil(output_count / heads)
        self.input_count, self.active_count = (
            input_count,
            int((head * head_size <= input_count).sum()),
        )  # a head without inputs outputs 0
        self.register_buffer("mask", (head[:, None] == torch.arange(heads))[..., None].float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        unused_count = len(self.b) - self.active_count
        bias = F.pad(self.b[: self.active_count], (0, unused_count)) if unused_count else self.b
        return F.linear(x, (self.w[:, None] * self.mask).flatten(1)[:, : self.input_count], bias)


class MHFeedForwardModule(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.ff1, self.ff2 = MultiHeadLinear(width, 2 * width, heads), MultiHeadLinear(2 * width, width, heads)

    def forward(self, x: Tensor) -> Tensor:
        return normalize_rows(x + self.ff2(apply_gelu(self.ff1(x))))


@register_baseline(c.defNeuronDMHAttention)
@register_baseline(c.defNeuronCrossDMHAttention)
@register_baseline(c.defNeuronTimeMoEAttention)
class AttentionStackLayer(BaselineLayer):
    """Blocks of self-attention, then cross-attention if there is a context, then a map of each token."""

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.has_experts = description.type == c.defNeuronTimeMoEAttention
        is_self_attention = description.type == c.defNeuronDMHAttention
        units, width = (
            (description.count, description.window)
            if is_self_attention
            else (description.units[0], description.windows[0])
        )
        self.width, self.context, self.output_count = (
            width,
            0 if is_self_attention else description.windows[1],
            units * width,
        )

        def create_block() -> nn.ModuleDict:
            parts = nn.ModuleDict(
                {"own": RelativeAttentionModule(units, width, description.step, description.window_out)}
            )
            if self.context:
                parts["cross"] = RelativeAttentionModule(
                    units, width, description.step, description.window_out, self.context
                )
            if self.has_experts:
                parts["moe"] = SparseExpertsModule(
                    width, description.windows[2], description.units[2], description.windows[3]
                )
            else:
                parts["ff"] = MHFeedForwardModule(width, description.step)
            return parts

        self.blocks = nn.ModuleList(create_block() for _ in range(description.layers))

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        if self.has_experts:
            x, second = x[:, : self.output_count], x
        x = x.unflatten(-1, (-1, self.width))
        block: Any
        for block in self.blocks:
            x = block.own(x)
            if self.context:
                x = block.cross(x, second.unflatten(-1, (-1, self.context)))
            x = block.moe(x) if self.has_experts else block.ff(x)
        return x.flatten(-2)
