"""Variants of the convolution."""

from functools import partial, reduce

import msgspec

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.basic import CNeuronConvOCL, SlidingWindows
from neuronet.layers.neuron import register


@register(c.defNeuronConvSAMOCL)
class CNeuronConvSAMOCL(CNeuronConvOCL):
    """(length) -> (count, window_out). `probability`, the sharpness-aware radius, is stored but has no effect."""

    fields = "window", "step", "window_out", "count", "probability"
    optional_fields = ("probability",)

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return desc.count * desc.window_out

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        super().build(msgspec.structs.replace(desc, layers=1), inputs)


@register(c.defNeuronPatchingOCL)
class CNeuronPatching(CNeuronConvOCL):
    """(length, layers) -> (count, layers, window_out): a convolution over time of `layers` interleaved series."""

    def feedForward(self, x: Tensor) -> Tensor:
        desc = self._description
        y = super().feedForward(ops.transpose(x, x.size // desc.layers, desc.layers))
        return ops.transpose(y, desc.layers, desc.count, desc.window_out)


@register(c.defNeuronMultiWindowsConvWPadOCL)
class CNeuronMultiWindowsConvWPadOCL(CNeuronBaseOCL):
    """(layers, length) -> (layers, count, len(windows), window_out): centred, zero-padded convolutions of each width.

    All `layers` series share the filters.
    """

    fields = "windows", "step", "window_out", "count", "layers"
    has_activation = True

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return desc.layers * desc.count * len(desc.windows) * desc.window_out

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.extractors = [SlidingWindows(inputs, desc, "layers", width, -(width // 2)) for width in desc.windows]
        self.filters = [ops.Dense(width, desc.window_out) for width in desc.windows]

    def feedForward(self, x: Tensor) -> Tensor:
        outputs = [dense(extract(x)) for extract, dense in zip(self.extractors, self.filters, strict=True)]
        row_count = self._description.layers * self._description.count
        return ops.activate(reduce(partial(ops.concat, rows=row_count), outputs), self.activation)
