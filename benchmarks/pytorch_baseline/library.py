"""Baselines of the feed-forward layers in the SoftActorCritic, Conformer and Mamba4Cast articles' nets."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import BaselineLayer, Linear, apply_activation, register_baseline
from neuronet import constants as c
from neuronet.description import CLayerDescription


@register_baseline(c.defNeuronConcatenate)
class ConcatenateLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.w = Linear(input_count + description.step, description.count)
        self.activation, self.output_count = description.activation, description.count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return apply_activation(self.w(torch.cat([x, second], -1)), self.activation)


@register_baseline(c.defNeuronPEOCL)
class PositionEncoderLayer(BaselineLayer):
    table: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.output_count, columns = input_count, torch.arange(description.window, dtype=torch.float64)
        angles = torch.arange(description.count)[:, None] / 10000 ** ((columns - columns % 2) / description.window)
        table = torch.where(columns % 2 == 1, angles.cos(), angles.sin())
        self.register_buffer("table", table.flatten().float(), persistent=False)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return x + self.table


@register_baseline(c.defNeuronMultiWindowsConvWPadOCL)
class MultiWindowConvLayer(BaselineLayer):
    """All widths share one product: their filters are zero-padded to the widest window."""

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        widths, self.step, self.series_count = description.windows, description.step, description.layers
        self.filters = nn.ModuleList(Linear(width, description.window_out) for width in widths)
        self.span, left = max(widths), max(widths) // 2
        self.filter_padding = [(left - width // 2, self.span - width - left + width // 2) for width in widths]
        length = (description.count - 1) * self.step + self.span
        self.input_padding = left, length - left - input_count // self.series_count
        self.activation = description.activation
        self.output_count = description.layers * description.count * len(widths) * description.window_out

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        filters = [self.filters.get_parameter(f"{i}.w") for i in range(len(self.filters))]
        weights = torch.cat([F.pad(w, padding) for w, padding in zip(filters, self.filter_padding, strict=True)])
        biases = torch.cat([self.filters.get_parameter(f"{i}.b") for i in range(len(self.filters))])
        windows = F.pad(x.unflatten(1, (self.series_count, -1)), self.input_padding).unfold(-1, self.span, self.step)
        return apply_activation(F.linear(windows.contiguous(), weights, biases), self.activation).flatten(1)


@register_baseline(c.defNeuronSoftActorCritic)
class SoftActorCriticLayer(BaselineLayer):
    """`log_probs` holds the entropy terms of the last forward pass in train mode."""

    frequencies: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.activation, self.output_count = description.activation, description.count
        size = description.count * description.window_out
        self.fraction, self.embedding = Linear(input_count, size), Linear(size, input_count)
        self.hidden, self.quantile = Linear(input_count, 4 * size), Linear(4 * size, size)
        self.alpha = Linear(input_count + size, description.count)
        self.register_buffer("frequencies", math.pi * torch.arange(description.window_out), persistent=False)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        p = self.fraction(x).unflatten(1, (self.output_count, -1)).softmax(-1)
        cumulative = p.cumsum(-1)
        z = x * F.leaky_relu(self.embedding((self.frequencies * (cumulative - p / 2)).cos().flatten(1)))
        quantiles = self.quantile(F.leaky_relu(self.hidden(z)))
        draws = torch.rand_like(p[..., :1]) if self.training else 0.5
        index = (cumulative[..., :-1] < draws).sum(-1, keepdim=True)
        if self.training:
            alpha = self.alpha(torch.cat([z, quantiles], 1).detach()).sigmoid()
            self.log_probs = -alpha * p.detach().gather(2, index)[..., 0].log()
        return apply_activation(quantiles.view_as(p).gather(2, index)[..., 0], self.activation)
