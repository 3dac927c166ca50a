"""Basic baseline layers, and those that convert a window of bars to tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    GroupedLinear,
    Linear,
    RunningBatchNorm,
    apply_activation,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription


def extract_windows(x: Tensor, count: int, window: int, step: int) -> Tensor:
    """(..., length) -> (..., count, window), with zeros past the end."""
    padding = (count - 1) * step + window - x.shape[-1]
    x = F.pad(x, (0, padding)) if padding else x
    return x.unflatten(-1, (count, window)) if step == window else x.unfold(-1, window, step)


@register_baseline(c.defNeuron)
@register_baseline(c.defNeuronBaseOCL)
class DenseLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.w, self.activation, self.output_count = (
            Linear(input_count, description.count),
            description.activation,
            description.count,
        )

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return apply_activation(self.w(x), self.activation)


@register_baseline(c.defNeuronConvOCL)
class ConvLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.series, self.window_shape, self.activation = (
            description.layers,
            (description.count, description.window, description.step),
            description.activation,
        )
        sizes = description.window, description.window_out
        self.w = Linear(*sizes) if description.layers == 1 else GroupedLinear(*sizes, description.layers)
        self.output_count = description.layers * description.count * description.window_out

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        if self.series == 1:
            return apply_activation(self.w(extract_windows(x, *self.window_shape)), self.activation).flatten(-2)
        rows = extract_windows(x.unflatten(1, (self.series, -1)), *self.window_shape).transpose(0, 1).flatten(1, 2)
        return apply_activation(self.w(rows), self.activation).view(self.series, len(x), -1).transpose(0, 1).flatten(1)


@register_baseline(c.defNeuronBatchNormOCL)
@register_baseline(c.defNeuronBatchNormWithNoise)
class BatchNormLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.w = RunningBatchNorm(input_count, description.batch, description.type == c.defNeuronBatchNormWithNoise)
        self.activation, self.output_count = description.activation, input_count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return apply_activation(self.w(x), self.activation)


@register_baseline(c.defNeuronTransposeOCL)
@register_baseline(c.defNeuronTransposeRCDOCL)
class TransposeLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        depth = (description.step,) if description.type == c.defNeuronTransposeRCDOCL else ()
        self.shape, self.output_count = (description.count, description.window, *depth), input_count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return x.unflatten(1, self.shape).transpose(1, 2).flatten(1)


def compute_kl_divergence(x: Tensor) -> Tensor:
    """Return each sample's KL divergence from N(0, 1); `x` holds means, then log-variances."""
    mean, log_var = x.chunk(2, -1)
    return 0.5 * (log_var.exp() + mean * mean - 1 - log_var).sum(-1)


@register_baseline(c.defNeuronVAEOCL)
class VAELayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.output_count = description.count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        mean, log_var = x.chunk(2, -1)
        return mean + (log_var / 2).exp() * torch.randn_like(mean) if self.training else mean


@register_baseline(c.defNeuronConcatDiff)
class ConcatDiffLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.count, self.step, self.output_count = description.count, description.step, 2 * input_count

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.unflatten(1, (self.count, -1))
        return torch.cat([x, F.pad(x[:, : -self.step] - x[:, self.step :], (0, 0, 0, self.step))], -1).flatten(1)


@register_baseline(c.defMamba4CastEmbeding)
class EmbeddingLayer(BaselineLayer):
    """Both branches share one product and one BatchNorm."""

    periods: Tensor
    angular_frequencies: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        pair, periods = 2 * len(description.windows), torch.tensor(description.windows)
        harmonics = max(1, math.ceil(description.window_out // 2 / pair))
        self.count, self.plain_width = description.count, description.window_out - harmonics * pair
        self.output_count = description.count * description.window_out
        self.conv, self.norm = (
            Linear(description.window, description.window_out),
            RunningBatchNorm(self.output_count, description.batch),
        )
        self.register_buffer("periods", periods, persistent=False)
        frequencies = math.tau * 2 ** torch.arange(harmonics)[:, None] / periods
        self.register_buffer("angular_frequencies", frequencies, persistent=False)

    def load(self, get_array: ArrayGetter) -> None:
        def join_branches(name: str, rows: int) -> Tensor:
            return torch.cat([torch.tensor(get_array(branch + name)).view(rows, -1) for branch in ("", "time.")], 1)

        self.conv.load(lambda _="": join_branches("conv", 1).numpy())
        self.norm.load(lambda name="": join_branches(f"norm.{name}", self.count).flatten().numpy())

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        angle = (time[..., None] % self.periods)[..., None, :] * self.angular_frequencies
        code = torch.stack([angle.sin(), angle.cos()], -1).flatten(-3)
        y: Tensor = self.norm(self.conv(x.unflatten(1, (self.count, -1))).tanh())
        return (y + F.pad(code, (self.plain_width, 0))).flatten(1)


@register_baseline(c.defNeuronAdaptConv)
class AdaptConvLayer(BaselineLayer):
    dft_matrix: Tensor
    lengths: Tensor
    taps: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.variables, self.length, self.count = (
            description.variables,
            input_count // description.variables,
            description.count,
        )
        self.stride, self.window = math.ceil(self.length / (description.count + 2)), description.window
        self.w = GroupedLinear(description.window, description.window_out, description.variables)
        self.output_count = description.variables * description.count * description.window_out
        frequency = torch.arange(1, self.length // 2 + 1, dtype=torch.float64)
        angle = math.tau / self.length * torch.arange(self.length, dtype=torch.float64)[:, None] * frequency
        period = (torch.full_like(frequency, self.length) / frequency).ceil()
        lengths = (period * (torch.full_like(period, self.stride) / period).ceil()).clamp(max=description.window)
        self.register_buffer("dft_matrix", torch.cat([angle.cos(), angle.sin()], 1).float(), persistent=False)
        self.register_buffer("lengths", lengths.long(), persistent=False)
        self.register_buffer("taps", torch.arange(description.window), persistent=False)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.unflatten(1, (self.variables, -1)).transpose(0, 1).contiguous()
        re, im = (x.detach() @ self.dft_matrix).chunk(2, -1)
        length = self.lengths[(re * re + im * im).argmax(-1, keepdim=True)]
        last = x.gather(2, (self.length - length + self.taps).clamp(0, self.length - 1))
        padded = F.pad(x, (0, max(0, (self.count - 2) * self.stride + self.window - self.length)))
        first = [padded[..., u * self.stride : u * self.stride + self.window] for u in range(self.count - 1)]
        patches = torch.stack([*first, last], 2) * (self.taps < length)[:, :, None]
        y: Tensor = self.w(patches.flatten(1, 2))
        return y.view(self.variables, x.shape[1], -1).transpose(0, 1).flatten(1)


@register_baseline(c.defNeuronRoPE)
class RoPELayer(BaselineLayer):
    cos: Tensor
    sin: Tensor

    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.variables, self.output_count = description.variables, input_count
        angle = torch.arange(description.count)[:, None] / 10000 ** (
            torch.arange(0, description.window, 2) / description.window
        )
        self.register_buffer("cos", angle.cos().flatten(), persistent=False)
        self.register_buffer("sin", angle.sin().flatten(), persistent=False)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        a, b = x.unflatten(1, (self.variables, -1, 2)).unbind(-1)
        return torch.stack([a * self.cos - b * self.sin, a * self.sin + b * self.cos], -1).flatten(1)
