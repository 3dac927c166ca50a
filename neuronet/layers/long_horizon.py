"""Blocks of long-horizon forecasters: TiDE (Das et al.) and FEDformer's wavelet block (Zhou et al.)."""

from itertools import pairwise

import numpy as np

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register, second_input, validate_size
from neuronet.layers.probabilistic import ResidualConv
from neuronet.ops.tables import apply_constant_matrix

FEDW_WINDOW_LENGTH = 1000


@register(c.defNeuronTiDEOCL)
class CNeuronTiDEOCL(CNeuronBaseOCL):
    """(count, window) histories and a second input of `step` covariates -> (count, window_out) forecasts.

    `windows` are the hidden widths of the encoder, and may be empty.
    """

    fields = "window", "window_out", "count", "step", "windows"
    optional_fields = ("windows",)
    takes, gives = ("count", "window"), ("count", "window_out")
    takes_second = ("step",)

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        widths = 2 * desc.window, *desc.windows, desc.window_out
        self.encoder = [
            ResidualConv(width, next_width, desc.count, desc.batch) for width, next_width in pairwise(widths)
        ]
        self.residual = ops.Dense(desc.window, desc.window_out, c.TANH)
        self.past, self.future = (ResidualConv(desc.step, size, 1, desc.batch) for size in (inputs, self._output_size))
        self.decoder = ResidualConv(2 * desc.window_out, desc.window_out, desc.count, desc.batch)

    def feedForward(self, x: Tensor) -> Tensor:
        desc, covariates = self._description, second_input(x)
        encoded = ops.concat(x, self.past(covariates), desc.count)
        for block in self.encoder:
            encoded = block(encoded)
        decoded = self.decoder(ops.concat(encoded, self.future(covariates), desc.count))
        return ops.normalize(decoded, desc.window_out, self.residual(x), 0.5)


@register(c.defNeuronFEDW)
class CNeuronFEDW(CNeuronBaseOCL):
    """(count, window) -> the same: each row gains a softmax mixture of `window_out` Legendre polynomials."""

    fields = "window", "count", "window_out"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        validate_size("window * window_out", desc.window * desc.window_out)
        self.ff1 = ops.Dense(desc.window, 4 * desc.window, c.LReLU)
        self.ff2 = ops.Dense(4 * desc.window, desc.window, c.LReLU)
        self.norm = ops.BatchNorm(desc.count * desc.window_out, FEDW_WINDOW_LENGTH)

    def feedForward(self, x: Tensor) -> Tensor:
        width, degree = self._description.window, self._description.window_out
        basis = np.polynomial.legendre.legvander(2 * np.arange(width) / width - 1, degree)[:, 1:]
        mixture = ops.softmax(self.norm(apply_constant_matrix(x, basis.T)), degree)
        x = ops.normalize(x, width, apply_constant_matrix(mixture, basis))
        return ops.normalize(x, width, self.ff2(self.ff1(x)))
