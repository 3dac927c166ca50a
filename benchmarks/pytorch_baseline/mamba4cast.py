"""Baseline layers that only the Mamba4Cast agent's encoder uses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    Linear,
    apply_activation,
    copy_values,
    create_uniform_parameter,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription

CHUNK_LENGTH = 12


class SequenceLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.shape, self.output_count = (description.count, description.window), input_count


@register_baseline(c.defNeuronReverse)
class ReverseLayer(SequenceLayer):
    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape).flip(1).flatten(1)


@register_baseline(c.defNeuronLayerNorm)
class LayerNormLayer(SequenceLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__(description, input_count)
        self.gamma, self.beta = (
            nn.Parameter(torch.ones(description.window)),
            nn.Parameter(torch.zeros(description.window)),
        )

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        return F.layer_norm(x.reshape(-1, *self.shape), self.shape[1:], self.gamma, self.beta).flatten(1)


def apply_causal_conv(x: Tensor, filters: Tensor, bias: Tensor, dilation: int = 1, groups: int = 1) -> Tensor:
    """(batch, steps, channels), as a channels-last image of one row: the layout of the fastest convolutions."""
    image, lag = x.transpose(1, 2)[:, :, None], (filters.shape[-1] - 1) * dilation
    y = F.conv2d(image, filters[:, :, None], bias, 1, (0, lag), (1, dilation), groups)
    return y[:, :, 0, : x.shape[1]].transpose(1, 2)


@register_baseline(c.defNeuronInception)
class InceptionLayer(SequenceLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__(description, input_count)
        width, self.activation, self.output_count = (
            description.window_out,
            description.activation,
            description.count * description.window_out,
        )
        self.filters, self.bias = (
            create_uniform_parameter(5 * description.window, width, description.window, 5),
            create_uniform_parameter(5 * description.window, width),
        )
        self.mix = Linear(width, width)

    def load(self, get_array: ArrayGetter) -> None:
        copy_values(self.filters, get_array("conv.filters"))
        copy_values(self.bias, get_array("conv.bias"))
        self.mix.load(lambda _="": get_array("mix"))

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x, parts = x.reshape(-1, *self.shape), zip(self.filters.chunk(4), self.bias.chunk(4), (1, 2, 4, 8), strict=True)
        y = self.mix(F.gelu(torch.cat([apply_causal_conv(x, *part) for part in parts], -1)))
        return (F.gelu(y) if self.activation == c.GELU else apply_activation(y, self.activation)).flatten(1)


def compute_decay_matrix(cumulative_log_decay: Tensor) -> Tensor:
    """(..., n) cumulative log-decays -> (..., n, n): the fraction of step j's state that remains at step i >= j."""
    return (cumulative_log_decay[..., :, None] - cumulative_log_decay[..., None, :]).clamp(-60, 0).exp().tril()


def compute_chunked_scan(x: Tensor, log_decay: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Mamba-2's state-space duality: products within chunks, and a state that is carried between them.

    x (batch, chunks, heads, CHUNK, head)   log_decay (batch, chunks, heads, CHUNK)   b, c (batch, chunks, CHUNK, state)
    """
    cumulative_log_decay = log_decay.cumsum(-1)
    intra_chunk = ((c @ b.mT)[:, :, None] * compute_decay_matrix(cumulative_log_decay)) @ x
    chunk_states = torch.einsum(
        "bkhtp,bktn->bhkpn", x * (cumulative_log_decay[..., -1:] - cumulative_log_decay).exp()[..., None], b
    )
    states = compute_decay_matrix(cumulative_log_decay[..., -1].mT.cumsum(-1)) @ chunk_states.flatten(3)
    initial_states = F.pad(states[:, :, :-1], (0, 0, 1, 0)).view_as(chunk_states)
    return intra_chunk + torch.einsum("bhkpn,bktn->bkhtp", initial_states, c) * cumulative_log_decay.exp()[..., None]


@register_baseline(c.defNeuronMamba2)
class Mamba2Layer(SequenceLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__(description, input_count)
        width, inner, self.state, self.heads = (
            description.window,
            2 * description.window,
            description.window_out,
            description.step,
        )
        mixed = inner + 2 * self.state
        self.gate, self.signal = (
            create_uniform_parameter(width, inner, width),
            create_uniform_parameter(width, mixed, width),
        )
        self.delta, self.out = Linear(width, self.heads), create_uniform_parameter(inner, width, inner)
        self.conv, self.norm = create_uniform_parameter(4, mixed, 5), nn.Parameter(torch.ones(inner))
        self.decay, self.skip = nn.Parameter(torch.zeros(self.heads)), nn.Parameter(torch.ones(self.heads))

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        steps, inner, sequence = self.shape[0], len(self.norm), x.reshape(-1, *self.shape)
        u = F.pad(sequence, (0, 0, 0, -steps % CHUNK_LENGTH)) if steps % CHUNK_LENGTH else sequence
        signal = F.silu(
            apply_causal_conv(F.linear(u, self.signal), self.conv[:, None, :4], self.conv[:, 4], 1, len(self.conv))
        )
        x, b, c = torch.split(torch.unflatten(signal, 1, (-1, CHUNK_LENGTH)), [inner, self.state, self.state], -1)
        x, delta = (
            torch.unflatten(x, -1, (self.heads, -1)),
            F.softplus(self.delta(u)).view(len(u), -1, CHUNK_LENGTH, self.heads),
        )
        y = compute_chunked_scan(
            (x * delta[..., None]).transpose(2, 3), (delta * -self.decay.exp()).mT, b, c
        ).transpose(2, 3)
        y = (self.skip[:, None] * x + y).reshape(len(u), -1, inner)[:, :steps] * F.silu(F.linear(sequence, self.gate))
        return F.linear(F.rms_norm(y, (inner,), self.norm, 1e-5), self.out).flatten(1)
