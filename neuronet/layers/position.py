"""Position encodings that are added to the input."""

import numpy as np

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops.dense import Matrix, apply_affine_map


@register(c.defNeuronPEOCL)
class CNeuronPositionEncoder(CNeuronBaseOCL):
    """(count, window) -> the same, plus the sinusoidal encoding of each row's index (Vaswani et al.)."""

    fields = takes = gives = "count", "window"

    def feedForward(self, x: Tensor) -> Tensor:
        columns = np.arange(self._description.window)
        angles = np.outer(np.arange(self._description.count), 10000.0 ** (-2 * (columns // 2) / len(columns)))
        return x + ops.spread(x.graph, np.where(columns % 2, np.cos(angles), np.sin(angles)))


@register(c.defNeuronLearnabledPE)
class CNeuronLearnabledPE(CNeuronBaseOCL):
    """(count) -> the same, plus a learned offset between 0 and 1 for each element."""

    fields = takes = ("count",)

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = Matrix(1, desc.count)

    def feedForward(self, x: Tensor) -> Tensor:
        return x + apply_affine_map(ops.spread(x.graph, np.ones(1)), self.w, c.SIGMOID)
