"""Stacks of relative attention and a feed-forward map, `layers` blocks deep, with `step` heads."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.feedforward import MHFeedForward, SparseExperts
from neuronet.layers.neuron import get_block_indices, register, second_input
from neuronet.layers.probabilistic import ResidualConv
from neuronet.layers.relative import CROSS_FIELDS, CROSS_STREAM, MAIN_STREAM, RelativeAttention, build_main_attention


class SelfBlock(Module):
    def __init__(self, desc: CLayerDescription) -> None:
        self.own = RelativeAttention(desc.count, desc.window, desc.step, desc.window_out)
        self.ff = MHFeedForward(desc.window, 2 * desc.window, desc.step)


class ResidualBlock(Module):
    def __init__(self, desc: CLayerDescription) -> None:
        self.own = RelativeAttention(desc.count, desc.window, desc.step, desc.window_out)
        self.residual = ResidualConv(desc.window, desc.window, desc.count, desc.batch)


class CrossBlock(Module):
    def __init__(self, desc: CLayerDescription) -> None:
        self.own, self.cross = build_main_attention(desc, cross=False), build_main_attention(desc, cross=True)
        self.ff = MHFeedForward(desc.windows[0], 2 * desc.windows[0], desc.step)


class ExpertBlock(Module):
    def __init__(self, desc: CLayerDescription) -> None:
        self.own, self.cross = build_main_attention(desc, cross=False), build_main_attention(desc, cross=True)
        self.moe = SparseExperts(desc.windows[0], desc.windows[2], desc.units[2], desc.windows[3])


@register(c.defNeuronDMHAttention)
class CNeuronDMHAttention(CNeuronBaseOCL):
    """(count, window) -> the same."""

    fields = "window", "window_out", "count", "step", "layers"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.blocks = [SelfBlock(desc) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block.ff(block.own(x))
        return x


@register(c.defNeuronRMAT)
class CNeuronRMAT(CNeuronBaseOCL):
    """(count, window) -> the same. The feed-forward map of each block is a residual convolution."""

    fields = "window", "window_out", "count", "step", "layers"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.blocks = [ResidualBlock(desc) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block.residual(block.own(x))
        return x


@register(c.defNeuronCrossDMHAttention)
class CNeuronCrossDMHAttention(CNeuronBaseOCL):
    """(units[0], windows[0]) and a second input (units[1], windows[1]) -> (units[0], windows[0])"""

    fields = *CROSS_FIELDS, "layers"
    takes = gives = MAIN_STREAM
    takes_second = CROSS_STREAM

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.blocks = [CrossBlock(desc) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block.ff(block.cross(block.own(x), second_input(x)))
        return x


@register(c.defNeuronTimeMoEAttention)
class CNeuronTimeMoEAttention(CNeuronBaseOCL):
    """(units[1], windows[1]) -> (units[0], windows[0]): the input's first values attend to all of it.

    Each block ends in units[2] experts of size windows[2], of which a token uses windows[3].
    """

    fields = *CROSS_FIELDS, "layers", "units[2]", "windows[2]", "windows[3]"
    takes, gives = CROSS_STREAM, MAIN_STREAM

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if self._output_size > inputs:
            raise NeuroNetError(
                f"units[0] * windows[0] is {self._output_size}, but the layer below gives only {inputs}"
            )
        self.blocks = [ExpertBlock(desc) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        context, x = x, ops.columns(x, 0, self._output_size)
        for block in self.blocks:
            x = block.moe(block.cross(block.own(x), context))
        return x
