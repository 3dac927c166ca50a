"""Baseline complex attention. A row holds all real parts, then all imaginary parts, so products are real."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    ArrayGetter,
    BaselineLayer,
    apply_gelu,
    copy_values,
    create_uniform_parameter,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription


def assemble_block_matrix(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.cat([torch.cat([a, b], -1), torch.cat([c, d], -1)], -2)


def normalize_complex_rows(x: Tensor) -> Tensor:
    x = x.unflatten(-1, (2, -1))
    x = (x - x.mean(-1, keepdim=True)).flatten(-2)
    return x * torch.rsqrt(2 * x.square().mean(-1, keepdim=True) + 1e-5)


class ComplexLinearModule(nn.Module):
    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__()
        self.w, self.b = (
            create_uniform_parameter(input_count, output_count, 2 * input_count),
            create_uniform_parameter(input_count, 2 * output_count),
        )

    def load(self, get_array: ArrayGetter) -> None:
        copy_values(self.w, get_array()[:, :-1].swapaxes(1, 2))
        copy_values(self.b, get_array()[:, -1].T)

    def forward(self, x: Tensor) -> Tensor:
        re, im = self.w.chunk(2, 1)
        return F.linear(x, assemble_block_matrix(re, -im, im, re), self.b)


class ComplexBlockModule(nn.Module):
    def __init__(self, width: int, heads: int, key: int) -> None:
        super().__init__()
        self.heads, self.key = heads, key
        self.qkv, self.w0 = ComplexLinearModule(width, 3 * heads * key), ComplexLinearModule(heads * key, width)
        self.ff1, self.ff2 = ComplexLinearModule(width, 4 * width), ComplexLinearModule(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        qr, kr, vr, qi, ki, vi = self.qkv(x).unflatten(-1, (6, self.heads, self.key)).permute(2, 0, 3, 1, 4).unbind(0)
        re, im = (torch.cat([qr, qi], -1) @ assemble_block_matrix(kr, -ki, ki, kr).mT * self.key**-0.5).chunk(2, -1)
        probabilities = re.softmax(-1)
        out = torch.cat([probabilities * im.cos(), probabilities * im.sin()], -1) @ assemble_block_matrix(
            vr, vi, -vi, vr
        )
        out = out.unflatten(-1, (2, self.key)).permute(0, 2, 3, 1, 4).flatten(2)
        x = normalize_complex_rows(0.5 * (x + self.w0(out)))
        return normalize_complex_rows(0.5 * (x + self.ff2(apply_gelu(self.ff1(x)))))


@register_baseline(c.defNeuronComplexMLMHAttentionOCL)
class ComplexAttentionLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.count, self.output_count = description.count, input_count
        blocks = (
            ComplexBlockModule(description.window, description.step, description.window_out)
            for _ in range(description.layers)
        )
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        y: Tensor = self.blocks(x.unflatten(1, (self.count, -1, 2)).mT.flatten(2))
        return y.unflatten(-1, (2, -1)).mT.flatten(1)
