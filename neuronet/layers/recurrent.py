"""Layers that advance one time step per forward pass: the token stack and the LSTM."""

import functools
import itertools
import math

from neuronet import constants, ops
from neuronet.description import CLayerDescription
from neuronet.engine.recurrent import RecurrentState
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register

TOKEN_SCALE = math.sqrt(1e-5 / 1e-12)  # scaling the input turns the epsilon of `normalize`, 1e-5, into 1e-12


@register(constants.defNeuronEmbeddingOCL)
class CNeuronEmbeddingOCL(CNeuronBaseOCL):
    """(sum(windows)) -> (count, len(windows), window_out), newest first.

    Each slice of the input becomes a normalized token. The tokens are pushed onto a stack of depth `count`.
    """

    fields = "count", "window_out", "windows"

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return desc.count * len(desc.windows) * desc.window_out

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if sum(desc.windows) != inputs:
            raise NeuroNetError(f"windows sum to {sum(desc.windows)}, but the layer below gives {inputs}")
        self.w = [ops.Dense(window, desc.window_out) for window in desc.windows]
        self.stack = RecurrentState(self.compute_output_size(desc))
        self._slices = list(zip(itertools.accumulate(desc.windows, initial=0), desc.windows, strict=False))
        self._token_width = desc.window_out

    def feedForward(self, x: Tensor) -> Tensor:
        projections = (dense(ops.columns(x, *bounds)) for dense, bounds in zip(self.w, self._slices, strict=True))
        y = ops.normalize(functools.reduce(ops.concat, projections) * TOKEN_SCALE, self._token_width)
        if y.size < self.stack.size:
            y = ops.concat(y, ops.columns(self.stack.read(x.graph), 0, self.stack.size - y.size))
        self.stack.write(y)
        return y


@register(constants.defNeuronLSTMOCL)
class CNeuronLSTMOCL(CNeuronBaseOCL):
    """(layers, any width) -> (layers, count). The rows share the weights of the gates f, i, o, g on (hidden, input)."""

    fields = "count", "layers"
    gives = "layers", "count"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if inputs % desc.layers:
            raise NeuroNetError(f"layers is {desc.layers}, which does not divide the {inputs} values below")
        self.w = ops.Dense(desc.count + inputs // desc.layers, 4 * desc.count)
        self.hidden, self.cell = RecurrentState(desc.layers * desc.count), RecurrentState(desc.layers * desc.count)
        self._width, self._row_count = desc.count, desc.layers

    def feedForward(self, x: Tensor) -> Tensor:
        gates = self.w(ops.concat(self.hidden.read(x.graph), x, self._row_count))
        forget_gate, input_gate, output_gate, candidate = (
            ops.activate(ops.columns(gates, index * self._width, self._width, self._row_count), activation)
            for index, activation in enumerate([*[constants.SIGMOID] * 3, constants.TANH])
        )
        cell = forget_gate * self.cell.read(x.graph) + input_gate * candidate
        hidden = output_gate * ops.activate(cell, constants.TANH)
        self.cell.write(cell)
        self.hidden.write(hidden)
        return hidden
