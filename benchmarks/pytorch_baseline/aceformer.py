"""Baseline layers that only ACEFormer uses. ACEEMD, which is off by default, has no baseline."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    Linear,
    RunningBatchNorm,
    apply_gelu,
    normalize_rows,
    register_baseline,
)
from benchmarks.pytorch_baseline.layers import extract_windows
from neuronet import constants as c
from neuronet.description import CLayerDescription


class ResidualConvModule(nn.Module):
    def __init__(self, rows: int, width: int, window_length: int) -> None:
        super().__init__()
        self.conv0, self.conv1, self.conv2 = (Linear(width, width) for _ in range(3))
        self.bn0, self.bn1, self.bn2 = (RunningBatchNorm(rows * width, window_length) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(apply_gelu(self.bn0(self.conv0(x)))))
        return normalize_rows(0.5 * (hidden + self.bn2(self.conv2(x))))


class QKVProjection(Linear):
    """Queries, keys and values in one product. The engine stores keys and values interleaved."""

    def load(self, get_array: ArrayGetter) -> None:
        queries, pairs = np.split(get_array(), [len(self.b) // 3])
        super().load(lambda _="": np.concatenate([queries, pairs[::2], pairs[1::2]]))


@register_baseline(c.defNeuronMHProbAttention)
class ProbAttentionLayer(BaselineLayer):
    strata: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.units, self.heads, self.key, self.output_count = (
            description.count,
            description.step,
            max(5, description.window_out),
            input_count,
        )
        self.top_count, inner = int(min(5 * max(math.log(self.units), 1), self.units)), self.heads * self.key
        self.qkv, self.pooling = QKVProjection(description.window, 3 * inner), Linear(inner, description.window)
        self.scaling, self.residual = (
            Linear(self.top_count, self.units),
            ResidualConvModule(self.units, description.window, description.batch),
        )
        self.register_buffer("strata", torch.arange(self.top_count) * self.units, persistent=False)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.view(len(x), self.units, -1)
        q, k, v = self.qkv(x).tanh().unflatten(-1, (3, self.heads, self.key)).permute(2, 0, 3, 1, 4).contiguous()
        logits, shape = (
            q @ k.mT,
            (len(x), self.heads, 1, self.top_count),
        )  # one full product is faster than two gathered ones
        offset = torch.randint(self.units, shape, device=x.device) if self.training else self.units // 2
        sampled_logits = logits.detach().gather(3, ((self.strata + offset) // self.top_count).expand(*q.shape[:3], -1))
        top_queries = (sampled_logits.amax(-1) - sampled_logits.mean(-1)).topk(self.top_count).indices
        attention = logits.gather(2, top_queries[..., None].expand(-1, -1, -1, self.units)).softmax(-1)
        pooled = self.pooling((attention @ v).transpose(1, 2).flatten(2)).tanh()
        y: Tensor = self.residual(normalize_rows(x + self.scaling.w @ pooled + self.scaling.b[:, None]))
        return y.flatten(1)


@register_baseline(c.defNeuronProofOCL)
class MaxPoolLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.window_shape, self.output_count = (
            (description.count, description.window, description.step),
            description.count,
        )

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return extract_windows(x, *self.window_shape).max(-1).values


@register_baseline(c.defNeuronRevInDenormOCL)
class RevINDenormLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.source, self.output_count = description.layers, input_count

    def connect_layers(self, previous_layers: nn.ModuleList) -> None:
        self.source_norm = (
            previous_layers[self.source - 1].get_submodule("w"),
        )  # a tuple, so that it is not registered as a submodule twice

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        names = "mean", "var", "gamma", "beta"
        mean, var, gamma, beta = (getattr(self.source_norm[0], name)[: self.output_count] for name in names)
        gain = (var + 1e-8 * mean.square() + 1e-12).sqrt() / gamma.clamp(min=0.001)
        return torch.addcmul(mean, x - beta, gain)
