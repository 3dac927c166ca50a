"""The layers that turn a window of bars into tokens."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.basic import compute_series_length
from neuronet.layers.neuron import register, second_input, validate_size
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.embedding import (
    add_time_encoding,
    apply_rotary_encoding,
    concat_differences,
    extract_periodic_patches,
)

MAX_SERIES_LENGTH = 4096  # AdaptConv's Fourier transform is a matrix of this size squared


@register(c.defNeuronConcatDiff)
class CNeuronConcatDiff(CNeuronBaseOCL):
    """(count, layers) -> (count, 2, layers): each row, and its difference from the row `step` indices later."""

    fields = "count", "layers", "step"
    takes = "count", "layers"
    gives = "count", 2, "layers"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.step >= desc.count:
            raise NeuroNetError(f"step is {desc.step}, but must be below count, which is {desc.count}")

    def feedForward(self, x: Tensor) -> Tensor:
        return concat_differences(x, self._description.layers, self._description.step)


class NormalizedProjection(Module):
    """(count, window) -> (count, width), through tanh and a BatchNorm."""

    def __init__(self, desc: CLayerDescription, width: int) -> None:
        self.conv, self.norm = ops.Dense(desc.window, width, c.TANH), ops.BatchNorm(desc.count * width, desc.batch)

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class TimeProjection(NormalizedProjection):
    """A NormalizedProjection plus the sine and cosine of each row's time, for each harmonic of each period."""

    def __init__(self, desc: CLayerDescription, harmonics: int) -> None:
        super().__init__(desc, 2 * harmonics * len(desc.windows))
        self.periods = desc.windows

    def __call__(self, x: Tensor) -> Tensor:
        return add_time_encoding(super().__call__(x), second_input(x), self.periods)


@register(c.defNeuronTSPositionEncoder)
class CNeuronTSPositionEncoder(CNeuronBaseOCL):
    """(count, window) and (count) times -> (count, window_out harmonics, periods, 2). `windows` are in seconds."""

    w: TimeProjection
    fields = "window", "count", "windows", "window_out"
    takes = "count", "window"
    takes_second = ("count",)
    second_is_time = True

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return desc.count * desc.window_out * len(desc.windows) * 2

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = TimeProjection(desc, desc.window_out)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)


@register(c.defMamba4CastEmbeding)
class CMamba4CastEmbeding(CNeuronBaseOCL):
    """(count, window) and (count) times -> (count, window_out): two projections, the second with a time encoding."""

    fields = "window", "window_out", "count", "windows"
    takes = "count", "window"
    gives = "count", "window_out"
    takes_second = ("count",)
    second_is_time = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        harmonic_width = 2 * len(desc.windows)
        harmonics = max(1, -(-(desc.window_out // 2) // harmonic_width))
        if desc.window_out <= harmonics * harmonic_width:
            raise NeuroNetError(
                f"window_out is {desc.window_out}, but the time encoding alone needs {harmonics * harmonic_width}"
            )
        self.w, self.time = (
            NormalizedProjection(desc, desc.window_out - harmonics * harmonic_width),
            TimeProjection(desc, harmonics),
        )

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.concat(self.w(x), self.time(x), self._description.count)


@register(c.defNeuronAdaptConv)
class CNeuronAdaptConv(CNeuronBaseOCL):
    """(variables, length) -> (variables, count, window_out), from patches as long as each series' main period.

    LightGTS's periodical patching. A patch is at most `window` long and uses as many filter taps.
    """

    fields = "window", "window_out", "count", "variables"
    gives = "variables", "count", "window_out"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        length = compute_series_length(inputs, desc, "variables")
        validate_size("variables * count * window", desc.variables * desc.count * desc.window)
        if not 2 <= length <= MAX_SERIES_LENGTH:
            raise NeuroNetError(f"each of its variables has {length} values; it takes 2 to {MAX_SERIES_LENGTH}")
        self.w = Matrix(desc.window, desc.window_out, desc.variables)

    def feedForward(self, x: Tensor) -> Tensor:
        desc = self._description
        return apply_affine_map(extract_periodic_patches(x, desc.variables, desc.count, desc.window), self.w)


@register(c.defNeuronRoPE)
class CNeuronRoPE(CNeuronBaseOCL):
    """(variables, count, window) -> the same, with adjacent pairs rotated by their token's position."""

    fields = "count", "window", "variables"
    takes = gives = "variables", "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.window % 2:
            raise NeuroNetError(f"window must be even, not {desc.window}")

    def feedForward(self, x: Tensor) -> Tensor:
        return apply_rotary_encoding(x, self._description.count, self._description.window)
