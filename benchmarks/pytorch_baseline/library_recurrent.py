"""Baselines of the layers that carry state from one forward pass to the next."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import (
    BaselineLayer,
    GroupedLinear,
    Linear,
    normalize_rows,
    register_baseline,
)
from neuronet import constants as c
from neuronet.description import CLayerDescription


class BaselineState(nn.Module):
    """(batch, size) values that are updated in place, as CUDA graphs require."""

    values: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(1, size), persistent=False)

    def write_values(self, values: Tensor) -> None:
        self.values.copy_(values.detach())


def clear_states(net: nn.Module, batch_size: int) -> None:
    """Zero the states of `net` for `batch_size` streams. Call it before the first forward pass."""
    for module in net.modules():
        if isinstance(module, BaselineState):
            module.values = module.values.new_zeros(batch_size, module.values.shape[1])


@register_baseline(c.defNeuronEmbeddingOCL)
class TokenStackLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        self.widths = description.windows
        self.output_count = description.count * len(self.widths) * description.window_out
        self.w = nn.ModuleList(Linear(width, description.window_out) for width in self.widths)
        self.stack = BaselineState(self.output_count)

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        projections = torch.stack(
            [linear(part) for linear, part in zip(self.w, x.split(self.widths, 1), strict=True)], 1
        )
        tokens = F.layer_norm(projections, projections.shape[-1:], eps=1e-12).flatten(1)
        y = torch.cat([tokens, self.stack.values[:, : -tokens.shape[1]]], 1)
        self.stack.write_values(y)
        return y


class BaselineGridProjection(nn.Module):
    def __init__(self, row_count: int, column_count: int, unit_count: int, width: int) -> None:
        super().__init__()
        self.first, self.second = Linear(column_count, unit_count), Linear(row_count, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x).mT)
        return y


class BaselineStateSpaceBranch(nn.Module):
    def __init__(self, row_count: int, column_count: int, unit_count: int, width: int) -> None:
        super().__init__()
        self.projection = BaselineGridProjection(row_count, column_count, unit_count, width)
        self.b, self.c, self.delta = Linear(width, 1), Linear(width, unit_count), Linear(width, unit_count)

    def forward(self, x: Tensor, transition: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.projection(x)
        state = torch.addcmul(transition, self.b(projected).tanh(), projected)
        return state, (self.c(projected).tanh() * F.softplus(self.delta(projected))).mT @ state


class BaselineStateSpace(nn.Module):
    def __init__(self, row_count: int, column_count: int, unit_count: int, width: int) -> None:
        super().__init__()
        self.time = BaselineStateSpaceBranch(column_count, row_count, unit_count, width)
        self.variable = BaselineStateSpaceBranch(row_count, column_count, unit_count, width)
        self.a, self.state = GroupedLinear(width, 2 * width, 2), BaselineState(2 * unit_count * width)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        previous = self.state.values.view(len(x), 2, -1).transpose(0, 1).clone(memory_format=torch.contiguous_format)
        transitions = -F.softplus(self.a(previous.view(2, -1, self.width))).sum(0).view(len(x), -1, 2, self.width)
        time_state, time_output = self.time(x.mT, transitions[:, :, 0])
        variable_state, variable_output = self.variable(x, transitions[:, :, 1])
        self.state.write_values(torch.cat([time_state, variable_state], 1).flatten(1))
        y: Tensor = time_output + variable_output
        return y


@register_baseline(c.defNeuronChimera)
class ChimeraLayer(BaselineLayer):
    def __init__(self, description: CLayerDescription, input_count: int) -> None:
        super().__init__()
        (row_count, unit_count), (column_count, width) = description.units[:2], description.windows[:2]
        self.ssm = nn.ModuleList(BaselineStateSpace(row_count, column_count, unit_count, n * width) for n in (1, 2))
        self.reduction = Linear(2 * width, width)
        self.residual = BaselineGridProjection(column_count, row_count, unit_count, width)
        self.row_count, self.output_count = row_count, unit_count * width

    def forward(self, x: Tensor, second: Tensor) -> Tensor:
        x = x.unflatten(1, (self.row_count, -1))
        return normalize_rows(self.ssm[0](x) + self.reduction(self.ssm[1](x)) + self.residual(x.mT)).flatten(1)
