"""A baseline net, built from the same layer descriptions as a CNet."""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import Self

from torch import Tensor, nn

from benchmarks import pytorch_baseline
from benchmarks.pytorch_baseline.components import REGISTRY, load_module
from neuronet.description import CLayerDescription
from neuronet.net import CNet

NON_LAYER_MODULES = "agent", "net", "timing"


class BaselineNet(nn.Module):
    def __init__(self, descriptions: Sequence[CLayerDescription]) -> None:
        super().__init__()
        for module in pkgutil.iter_modules(pytorch_baseline.__path__):
            if module.name not in NON_LAYER_MODULES:
                import_module(f"{pytorch_baseline.__name__}.{module.name}")
        self.layers, size = nn.ModuleList(), descriptions[0].count
        for description in descriptions[1:]:
            layer = REGISTRY[description.type](description, size)
            layer.connect_layers(self.layers)
            self.layers.append(layer)
            size = layer.output_count

    @classmethod
    def from_net(cls, net: CNet) -> Self:
        """Return a baseline with the layers and weights of `net`."""
        baseline, weights = cls(net.descriptions()), net.weights()
        for index, layer in enumerate(baseline.layers, 1):
            load_module(layer, weights, str(index))
        return baseline

    def compute_outputs(self, x: Tensor, second: Tensor | None = None, last: int | None = None) -> list[Tensor]:
        """Return the input, then each layer's output up to `last`."""
        outputs = [x]
        for layer in list(self.layers)[:last]:
            outputs.append(layer(outputs[-1], second))
        return outputs

    def forward(self, x: Tensor, second: Tensor | None = None) -> Tensor:
        return self.compute_outputs(x, second)[-1]
