"""Layers on series: denoising, max pooling and denormalisation."""

from neuronet import constants as c
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.basic import CNeuronBatchNormOCL
from neuronet.layers.neuron import register
from neuronet.ops.series import apply_max_pooling, denoise_series, invert_batch_norm


@register(c.defNeuronACEEMD)
class CNeuronACEEMD(CNeuronBaseOCL):
    """(count, window) -> the same: each of `window` series, newest value first, without its highest-frequency mode.

    It depends only on the sample, and no gradient passes through it.
    """

    fields = takes = gives = "count", "window"

    def feedForward(self, x: Tensor) -> Tensor:
        return denoise_series(x, self._description.window)


@register(c.defNeuronProofOCL)
class CNeuronProofOCL(CNeuronBaseOCL):
    """Any inputs -> (count): the largest value of each window. Windows lie `step` apart and may overrun the input."""

    fields = "window", "step", "count"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if (start := (desc.count - 1) * desc.step) >= inputs:
            raise NeuroNetError(f"(count - 1) * step is {start}, but the layer below gives only {inputs} values")

    def feedForward(self, x: Tensor) -> Tensor:
        desc = self._description
        return apply_max_pooling(x, desc.count, desc.window, desc.step)


@register(c.defNeuronRevInDenormOCL)
class CNeuronRevINDenormOCL(CNeuronBaseOCL):
    """(count) -> (count): inverts the BatchNorm at index `layers`. Output i has the scale of its input i."""

    fields = "count", "layers"
    takes = ("count",)

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        source = self._previous_layers[desc.layers] if desc.layers < len(self._previous_layers) else None
        if not isinstance(source, CNeuronBatchNormOCL):
            raise NeuroNetError(f"layers is {desc.layers}, which is not the number of an earlier BatchNorm of its net")
        self._source = source

    def feedForward(self, x: Tensor) -> Tensor:
        return invert_batch_norm(x, self._source.w)
