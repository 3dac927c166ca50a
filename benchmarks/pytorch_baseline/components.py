"""The modules that baseline layers are composed of, the registry of layer types, and weight loading."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from neuronet import constants as c
from neuronet.description import CLayerDescription


class ArrayGetter(Protocol):
    def __call__(self, path: str = "", /) -> NDArray[Any]:
        """Return the engine's array at `path`, relative to the module's path."""


class BaselineLayer(nn.Module):
    """(..., inputs) and the net's second input -> (..., outputs). Attributes are named as the engine's arrays are."""

    output_count: int

    def connect_layers(self, previous_layers: nn.ModuleList) -> None:
        """Receive the preceding layers, starting at layer 1."""


Builder = Callable[[CLayerDescription, int], BaselineLayer]
B = TypeVar("B", bound=Builder)
REGISTRY: dict[int, Builder] = {}


def register_baseline(type_id: int) -> Callable[[B], B]:
    def add_builder(builder: B) -> B:
        REGISTRY[type_id] = builder
        return builder

    return add_builder


def copy_values(tensor: Tensor, values: Any) -> None:
    tensor.detach().copy_(torch.tensor(values).reshape(tensor.shape))


def load_module(module: nn.Module, arrays: Mapping[str, NDArray[Any]], path: str = "") -> None:
    """Load weights with the module's `load` method, else by attribute name. `w` has the path of its owner."""

    def join_path(name: str) -> str:
        return path if name in ("", "w") else f"{path}.{name}".lstrip(".")

    if callable(load_function := getattr(module, "load", None)):
        load_function(lambda name="": arrays[join_path(name)])
        return
    for name, tensor in module.state_dict().items():
        if "." not in name:
            copy_values(tensor, arrays[join_path(name)])
    for name, child in module.named_children():
        load_module(child, arrays, join_path(name))


def apply_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def normalize_rows(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-5)


ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    c.TANH: torch.tanh,
    c.SIGMOID: torch.sigmoid,
    c.LReLU: F.leaky_relu,
    c.SoftPlus: F.softplus,
    c.GELU: apply_gelu,
    c.MinusSoftPlus: lambda x: -F.softplus(x),
    c.ELU: F.elu,
}


def apply_activation(x: Tensor, activation: int | None) -> Tensor:
    return x if activation is None or activation == c.NONE else ACTIVATIONS[activation](x)


def create_uniform_parameter(fan_in: int, *shape: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(shape) - 1) / math.sqrt(fan_in + 1))


class Linear(nn.Module):
    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__()
        self.w, self.b = (
            create_uniform_parameter(input_count, output_count, input_count),
            create_uniform_parameter(input_count, output_count),
        )

    def load(self, get_array: ArrayGetter) -> None:
        rows = get_array().reshape(len(self.b), -1)
        copy_values(self.w, rows[:, :-1])
        copy_values(self.b, rows[:, -1])

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.w, self.b)


class GroupedLinear(nn.Module):
    """(variables, rows, n_in) -> (variables, rows, n_out): each variable has its own map."""

    def __init__(self, input_count: int, output_count: int, variables: int) -> None:
        super().__init__()
        self.w, self.b = (
            create_uniform_parameter(input_count, variables, input_count, output_count),
            create_uniform_parameter(input_count, variables, 1, output_count),
        )

    def load(self, get_array: ArrayGetter) -> None:
        columns = get_array().reshape(len(self.b), self.b.shape[-1], -1).swapaxes(1, 2)
        copy_values(self.w, columns[:, :-1])
        copy_values(self.b, columns[:, -1])

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.b, x, self.w)


class RunningBatchNorm(nn.Module):
    """Normalises each of a sample's `size` values by running statistics, which are constants to the gradient."""

    mean: Tensor
    var: Tensor
    seen: Tensor

    def __init__(self, size: int, window_length: int, noisy: bool = False) -> None:
        super().__init__()
        self.size, self.window_length, self.noisy, self.updates_statistics = size, window_length, noisy, True
        self.gamma, self.beta = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("var", torch.ones(size))
        self.register_buffer("seen", torch.zeros(()))

    def load(self, get_array: ArrayGetter) -> None:
        for name, tensor in self.state_dict().items():
            copy_values(tensor, get_array(name)[: tensor.numel()])

    def forward(self, values: Tensor) -> Tensor:
        if self.window_length <= 1:
            return values
        x, mean, var = values.reshape(-1, self.size), self.mean, self.var
        if self.training and self.updates_statistics:
            detached, seen = x.detach(), (self.seen + len(x)).clamp(max=self.window_length)
            w, m = (len(x) / seen).clamp(max=1), detached.mean(0)
            var = (1 - w) * (var + w * (m - mean).square()) + w * (detached - m).square().mean(0)
            mean = torch.lerp(mean, m, w)
            for old, new in (self.mean, mean), (self.var, var), (self.seen, seen):
                old.copy_(new)
        x = (x - mean) * torch.rsqrt(var + 1e-8 * mean.square() + 1e-12)
        if self.training and self.noisy:
            noise_fraction = 0.01 * torch.rand_like(x[:, :1])
            x = (1 - noise_fraction).sqrt() * x + noise_fraction.sqrt() * torch.randn_like(x).abs() * x.sign()
        return torch.addcmul(self.beta, x, self.gamma).view_as(values)
