"""Convolution, batch normalisation, transposition and the variational layer."""

import numpy as np

from neuronet import constants as c
from neuronet import ops
from neuronet.description import MAX_SIZE, CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import State
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register, validate_size
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.variational import sample_gaussian


def compute_series_length(inputs: int, desc: CLayerDescription, field: str) -> int:
    """Return the length of each input series. The description's `field` is the number of series."""
    if inputs % desc.get_field(field):
        raise NeuroNetError(f"{field} is {desc.get_field(field)}, which does not divide the {inputs} values below")
    return int(inputs // desc.get_field(field))


class SlidingWindows:
    """Extracts `count` windows from each series, `step` apart, with zero padding past its end."""

    def __init__(self, inputs: int, desc: CLayerDescription, field: str, window: int = 0, start: int = 0) -> None:
        """A `window` other than 0 replaces the description's. The first window begins at index `start`."""
        window = window or desc.window
        validate_size(f"{field} * count * window", desc.get_field(field) * desc.count * window)
        self.sizes = compute_series_length(inputs, desc, field), desc.count, window, desc.step, start
        if (desc.count - 1) * desc.step > 2 * MAX_SIZE:
            raise NeuroNetError(f"count * step exceeds the limit of {2 * MAX_SIZE}")

    def __call__(self, x: Tensor) -> Tensor:
        return ops.windows(x, *self.sizes)


@register(c.defNeuronConvOCL)
class CNeuronConvOCL(CNeuronBaseOCL):
    """(layers, length) -> (layers, count, window_out). Each of the `layers` series has its own filters."""

    fields = "window", "step", "window_out", "count", "layers"
    gives = "layers", "count", "window_out"
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.extract_windows, self.w = (
            SlidingWindows(inputs, desc, "layers"),
            Matrix(desc.window, desc.window_out, desc.layers),
        )

    def feedForward(self, x: Tensor) -> Tensor:
        return apply_affine_map(self.extract_windows(x), self.w, self.activation)


@register(c.defNeuronBatchNormOCL)
class CNeuronBatchNormOCL(CNeuronBaseOCL):
    """(count) -> (count), normalised by running statistics over about `batch` samples."""

    fields = takes = ("count",)
    has_activation = True
    adds_noise = False

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = ops.BatchNorm(inputs, desc.batch, self.adds_noise)

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.activate(self.w(x), self.activation)


@register(c.defNeuronBatchNormWithNoise)
class CNeuronBatchNormWithNoise(CNeuronBatchNormOCL):
    """A BatchNorm that, in train mode, replaces up to 1% of the variance by noise with the sign of the value."""

    adds_noise = True


@register(c.defNeuronDropoutOCL)
class CNeuronDropoutOCL(CNeuronBaseOCL):
    """(count) -> (count). In train mode each value is zeroed with `probability`, and the others are scaled up."""

    fields = "count", "probability"
    optional_fields = ("probability",)
    takes = ("count",)

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if not 0 <= desc.probability < 1:
            raise NeuroNetError(f"probability must be at least 0 and below 1, not {desc.probability}")

    def feedForward(self, x: Tensor) -> Tensor:
        probability = self._description.probability
        if not x.graph.mode.train or probability == 0:
            return x
        return x * ((ops.uniform(x.graph, x.size, x.copies) > probability) / (1 - probability))


@register(c.defNeuronTransposeOCL)
class CNeuronTransposeOCL(CNeuronBaseOCL):
    """(count, window) -> (window, count)"""

    fields = takes = gives = "count", "window"

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.transpose(x, self._description.count, self._description.window)


@register(c.defNeuronTransposeRCDOCL)
class CNeuronTransposeRCDOCL(CNeuronBaseOCL):
    """(count, window, step) -> (window, count, step)"""

    fields = takes = gives = "count", "window", "step"

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.transpose(x, self._description.count, self._description.window, self._description.step)


@register(c.defNeuronVAEOCL)
class CVAE(CNeuronBaseOCL):
    """(2, count) means and log-variances -> (count): a sample in train mode, else the mean (Kingma and Welling).

    Its gradient includes that of the Kullback-Leibler divergence from N(0, 1), at the weight 0.01.
    """

    fields = ("count",)
    takes = 2, "count"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.kl = State(1, value=0.01)

    def feedForward(self, x: Tensor) -> Tensor:
        return sample_gaussian(x, self.kl) if x.graph.mode.train else ops.columns(x, 0, x.size // 2)

    def SetKLDMult(self, weight: float) -> None:
        self._get_runner().weights.write_arrays({"kl": self.kl}, {"kl": np.float32(weight)})
