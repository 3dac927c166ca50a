"""Attention between tokens of complex numbers."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import get_block_indices, register
from neuronet.ops.complex import apply_complex_attention


class ComplexBlock(Module):
    def __init__(self, units: int, width: int, heads: int, key: int) -> None:
        self.width, self.sizes = width, (units, heads, key)
        self.qkv = ops.Dense(width, 3 * heads * key, is_complex=True)
        self.w0 = ops.Dense(heads * key, width, is_complex=True)
        self.ff1 = ops.Dense(width, 4 * width, c.GELU, is_complex=True)
        self.ff2 = ops.Dense(4 * width, width, is_complex=True)

    def __call__(self, x: Tensor) -> Tensor:
        attended = self.w0(apply_complex_attention(self.qkv(x), *self.sizes))
        x = ops.normalize(x, self.width, attended, 0.5, is_complex=True)
        return ops.normalize(x, self.width, self.ff2(self.ff1(x)), 0.5, is_complex=True)


@register(c.defNeuronComplexMLMHAttentionOCL)
class CNeuronComplexMLMHAttention(CNeuronBaseOCL):
    """(count, window, 2) -> the same, through `layers` blocks of `step` heads with keys of `window_out`."""

    fields = "window", "window_out", "step", "count", "layers"
    takes = gives = "count", "window", 2

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.blocks = [
            ComplexBlock(desc.count, desc.window, desc.step, desc.window_out) for _ in get_block_indices(desc)
        ]

    def feedForward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x
