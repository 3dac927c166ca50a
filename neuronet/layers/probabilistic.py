"""ACEFormer's attention of the most important queries only, and the residual block that ends it."""

import math

import numpy as np
from numpy.typing import NDArray

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.device import Device
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops.dense import apply_affine_map
from neuronet.ops.matrices import StackedMatrix
from neuronet.ops.probabilistic import select_top_queries

MAX_TOKENS = 4096


class ResidualConv(Module):
    """(rows, inputs) -> (rows, outputs): the mean of a two-layer map and a learned shortcut, normalised."""

    def __init__(self, inputs: int, outputs: int, rows: int, window_length: int) -> None:
        self.width = outputs
        self.conv0, self.bn0 = ops.Dense(inputs, outputs), ops.BatchNorm(rows * outputs, window_length)
        self.conv1, self.bn1 = ops.Dense(outputs, outputs), ops.BatchNorm(rows * outputs, window_length)
        self.conv2, self.bn2 = ops.Dense(inputs, outputs), ops.BatchNorm(rows * outputs, window_length)

    def __call__(self, x: Tensor) -> Tensor:
        hidden = ops.activate(self.bn0(self.conv0(x)), c.GELU)
        return ops.normalize(self.bn1(self.conv1(hidden)), self.width, self.bn2(self.conv2(x)), 0.5)


@register(c.defResidualConv)
class CResidualConv(CNeuronBaseOCL):
    """(count, window) -> (count, window_out), through batch norms with a window of about `batch` samples."""

    fields = "window", "window_out", "count"
    takes, gives = ("count", "window"), ("count", "window_out")
    w: ResidualConv

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = ResidualConv(desc.window, desc.window_out, desc.count, desc.batch)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)


class QkvMatrix(StackedMatrix):
    """(3 * size, inputs + 1): the rows of the queries, then those of keys and values interleaved."""

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        query, key, value = self.compute_offset_grid(device)[..., 0]
        return np.concatenate([query, np.stack([key, value], axis=1).reshape(-1, self.inputs + 1)])


@register(c.defNeuronMHProbAttention)
class CNeuronMHProbAttention(CNeuronBaseOCL):
    """(count, window) -> the same, by `step` heads with keys of max(`window_out`, 5) values.

    About 5 ln(count) keys, one from each stratum, rank the queries, and as many top queries attend to all keys.
    Out of train mode the middle key of each stratum is used.
    """

    fields = "window", "window_out", "step", "count"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.count > MAX_TOKENS:
            raise NeuroNetError(f"count is {desc.count}; the limit is {MAX_TOKENS}")
        self.units, self.width, self.heads, self.key = desc.count, desc.window, desc.step, max(5, desc.window_out)
        self.top_count = int(min(5 * max(math.log(self.units), 1), self.units))
        self.residual = ResidualConv(self.width, self.width, self.units, desc.batch)
        self.qkv = QkvMatrix(self.width, self.heads * self.key, 3)
        self.pooling = ops.Dense(self.heads * self.key, self.width, c.TANH)
        self.scaling = ops.Dense(self.top_count, self.units)

    def feedForward(self, x: Tensor) -> Tensor:
        sizes = {"p": self.top_count, "h": self.heads, "j": self.units, "d": self.key}
        q, k = (apply_affine_map(x, self.qkv.get_submatrix(i), c.TANH) for i in range(2))
        top_queries = select_top_queries(q, k, self.heads, self.key, self.top_count)
        attention = ops.softmax(ops.einsum("phd,jhd->phj", top_queries, k, **sizes), self.units)
        heads = ops.einsum("phj,jhd->phd", attention, apply_affine_map(x, self.qkv.get_submatrix(2), c.TANH), **sizes)
        upsampled = self.scaling(ops.transpose(self.pooling(heads), self.top_count, self.width))
        return self.residual(ops.normalize(x, self.width, ops.transpose(upsampled, self.width, self.units)))
