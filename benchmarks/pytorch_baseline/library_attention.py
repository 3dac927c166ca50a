"""Baselines of the attention layers in the Decision Transformer and Conformer articles' nets."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    GroupedLinear,
    Linear,
    apply_activation,
    copy_values,
    create_uniform_parameter,
    normalize_rows,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription
from neuronet.layers.conformer import CONFORMER_ODE_COUNT
from neuronet.layers.transformer import count_sparse_keys
from neuronet.ops.ode import SOLUTION_WEIGHTS, STAGE_WEIGHTS


class BaselineTransformerBlock(BaselineLayer):
    def __init__(self, width: int, description: CLayerDescription) -> None:
        super().__init__()
        self.width, self.head_count, self.key_size = width, description.step, description.window_out
        self.w0 = Linear(self.head_count * self.key_size, width)
        self.ff1, self.ff2 = Linear(width, 4 * width), Linear(4 * width, width)

    def split_heads(self, projected: Tensor) -> Tensor:
        """(batch, tokens, parts * heads * key) -> (parts, batch, heads, tokens, key)"""
        return projected.unflatten(2, (-1, self.head_count, self.key_size)).permute(2, 0, 3, 1, 4)

    def compute_output(self, x: Tensor, heads: Tensor, hidden_activation: int, activation: int | None) -> Tensor:
        x = normalize_rows((x + self.w0(heads.transpose(1, 2).flatten(2))) / 2)
        hidden = apply_activation(self.ff1(x), hidden_activation)
        return normalize_rows((x + apply_activation(self.ff2(hidden), activation)) / 2)


class BaselineSparseBlock(BaselineTransformerBlock):
    def __init__(self, description: CLayerDescription) -> None:
        super().__init__(description.window, description)
        self.qkv = Linear(description.window, 3 * description.step * description.window_out)
        self.top_count, self.activation = count_sparse_keys(description), description.activation

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.split_heads(self.qkv(x))
        scores = (q * self.key_size**-0.5) @ k.mT
        top_scores, indices = scores.topk(self.top_count, sorted=False)
        weights = torch.zeros_like(scores).scatter_(-1, indices, top_scores.softmax(-1))
        return self.compute_output(x, weights @ v, c.GELU, self.activation)


@register_baseline(c.defNeuronMLMHSparseAttentionOCL)
class SparseAttentionLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(BaselineSparseBlock(description) for _ in range(description.layers)))
        self.token_count, self.output_count = description.count, input_count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        y: Tensor = self.blocks(x.unflatten(1, (self.token_count, -1)))
        return y.flatten(1)


@register_baseline(c.defNeuronCrossAttenOCL)
class CrossAttentionLayer(BaselineTransformerBlock):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__(description.windows[0], description)
        heads_size, self.context_width = description.step * description.window_out, description.windows[1]
        self.q, self.kv = Linear(self.width, heads_size), Linear(self.context_width, 2 * heads_size)
        self.output_count = input_count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.unflatten(1, (-1, self.width))
        k, v = self.split_heads(self.kv(second.unflatten(1, (-1, self.context_width))))
        heads = F.scaled_dot_product_attention(self.split_heads(self.q(x))[0], k, v)
        return self.compute_output(x, heads, c.LReLU, c.NONE).flatten(1)


class TimedLinear(GroupedLinear):
    """The time weights join the bias, so that time costs no further pass over the rows."""

    def __init__(self, width: int, variable_count: int) -> None:
        super().__init__(width, width, variable_count)
        self.time_weights = create_uniform_parameter(width + 1, variable_count, 1, width)

    def load(self, get_array: ArrayGetter) -> None:
        super().load(lambda _="": np.delete(get_array(), -2, axis=2))
        copy_values(self.time_weights, get_array()[..., -2])

    def forward(self, x: Tensor, time: float = 0.0) -> Tensor:
        return torch.baddbmm(torch.add(self.b, self.time_weights, alpha=time), x, self.w)


class BaselineOde(nn.Module):
    def __init__(self, width: int, variable_count: int) -> None:
        super().__init__()
        self.w1, self.w2 = TimedLinear(width, variable_count), TimedLinear(width, variable_count)

    def forward(self, x: Tensor) -> Tensor:
        stages: list[Tensor] = []

        def add_stages(start: Tensor, weights: tuple[float, ...]) -> Tensor:
            for weight, stage in zip(weights, stages, strict=True):
                start = torch.add(start, stage, alpha=weight) if weight else start
            return start

        for weights in STAGE_WEIGHTS:
            stages.append(self.w2(F.leaky_relu(self.w1(add_stages(x, weights), sum(weights))), sum(weights)))
        return normalize_rows(add_stages(2 * x, SOLUTION_WEIGHTS))


@register_baseline(c.defNeuronConformerOCL)
class ConformerLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        width, heads_size = description.window, description.step * description.window_out
        self.shape, self.output_count = (description.count, description.layers, width), input_count
        self.head_count, self.key_size = description.step, description.window_out
        self.qkv, self.w0 = Linear(width, 3 * heads_size), Linear(heads_size, width)
        self.node = nn.Sequential(*(BaselineOde(width, description.layers) for _ in range(CONFORMER_ODE_COUNT)))
        self.ff1, self.ff2 = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.unflatten(1, self.shape)
        qkv = F.leaky_relu(self.qkv(x)).unflatten(-1, (3, self.head_count, self.key_size))
        qkv = qkv.permute(3, 0, 2, 4, 1, 5).flatten(2, 3)
        (q, k, v), (dq, dk) = qkv, torch.gradient(qkv[:2], dim=3)[0]
        v = v if v.is_cuda else F.pad(v, (0, self.key_size))  # the CPU's fused attention needs values as wide as keys
        heads = F.scaled_dot_product_attention(
            torch.cat([q, dq], -1), torch.cat([dk, k], -1), v, scale=self.key_size**-0.5
        )
        x = normalize_rows(
            x + F.leaky_relu(self.w0(heads[..., : self.key_size].transpose(1, 2).reshape(*x.shape[:3], -1)))
        )
        solution = self.node(x.flatten(0, 1).transpose(0, 1).contiguous())
        x = normalize_rows(x + solution.transpose(0, 1).reshape(x.shape))
        return normalize_rows(x + F.leaky_relu(self.ff2(F.leaky_relu(self.ff1(x))))).flatten(1)
