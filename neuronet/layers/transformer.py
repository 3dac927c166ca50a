"""Transformer blocks (Vaswani et al.) without a mask: self-attention, its sparse variant, and cross-attention."""

import math
from typing import ClassVar

import numpy as np

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import get_block_indices, register, second_input, validate_size
from neuronet.layers.relative import CROSS_STREAM, MAIN_STREAM
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.matrices import StackedMatrix
from neuronet.ops.transformer import AttentionShape, apply_attention

MAX_KEY_SIZE = 1024  # a worker holds one key in private memory
MIN_SPARSE_KEY_COUNT = 3


class HeadProjections(Module):
    """(tokens, width) -> `count` tensors (head_count, tokens, key_size), each by its own affine map."""

    def __init__(self, width: int, head_count: int, key_size: int, count: int, activation: int = c.NONE) -> None:
        validate_size("window_out", key_size, MAX_KEY_SIZE)
        self.w, self.key_size, self.activation = (
            StackedMatrix(width, head_count * key_size, count),
            key_size,
            activation,
        )

    def __call__(self, x: Tensor, token_count: int) -> list[Tensor]:
        """If a token has several rows, the heads of each row count as further heads."""
        outputs = (apply_affine_map(x, self.w.get_submatrix(i), self.activation) for i in range(self.w.variables))
        return [ops.transpose(y, token_count, y.size // (token_count * self.key_size), self.key_size) for y in outputs]


def merge_heads(q: Tensor, k: Tensor, v: Tensor, shape: AttentionShape, key_size: int) -> Tensor:
    """Apply attention, and return its output as (queries, heads, key_size)."""
    heads = apply_attention(q, k, v, shape, 1 / math.sqrt(key_size))
    return ops.transpose(heads, shape.head_count, shape.query_count, key_size)


class BlockOutput(Module):
    """The part of a block after its attention: the output projection and the feed-forward map, each with a residual."""

    def __init__(self, width: int, heads_size: int, hidden_activation: int) -> None:
        self.w0, self.ff1 = ops.Dense(heads_size, width), ops.Dense(width, 4 * width, hidden_activation)
        self.ff2 = Matrix(4 * width, width)

    def __call__(self, x: Tensor, heads: Tensor, activation: int = c.NONE) -> Tensor:
        x = ops.normalize(x, self.ff2.outputs, self.w0(heads), 0.5)
        return ops.normalize(x, self.ff2.outputs, apply_affine_map(self.ff1(x), self.ff2, activation), 0.5)


class SelfAttentionBlock(Module):
    def __init__(self, desc: CLayerDescription) -> None:
        self.qkv = HeadProjections(desc.window, desc.step, desc.window_out, 3)
        self.w = BlockOutput(desc.window, desc.step * desc.window_out, c.GELU)

    def __call__(self, x: Tensor, shape: AttentionShape, activation: int) -> Tensor:
        q, k, v = self.qkv(x, shape.query_count)
        return self.w(x, merge_heads(q, k, v, shape, self.qkv.key_size), activation)


class CrossAttentionBlock(Module):
    """With `context_width` 0 the block has no key and value projection, and reads those of an earlier block."""

    def __init__(self, width: int, context_width: int, key_size: int, shape: AttentionShape, activation: int) -> None:
        self.shape, self.q = shape, HeadProjections(width, shape.head_count, key_size, 1)
        if context_width:
            self.kv = HeadProjections(context_width, shape.group_count, key_size, 2)
        self.w = BlockOutput(width, shape.head_count * key_size, activation)

    def project_context(self, context: Tensor) -> list[Tensor]:
        return self.kv(context, self.shape.key_count)

    def __call__(self, x: Tensor, keys_and_values: list[Tensor]) -> Tensor:
        (q,), (k, v) = self.q(x, self.shape.query_count), keys_and_values
        return self.w(x, merge_heads(q, k, v, self.shape, self.q.key_size))


@register(c.defNeuronMLMHAttentionOCL)
class CNeuronMLMHAttentionOCL(CNeuronBaseOCL):
    """(count, window) -> the same, through `layers` blocks of `step` heads with keys of `window_out`."""

    fields: ClassVar[tuple[str, ...]] = "window", "window_out", "step", "count", "layers"
    takes = gives = "count", "window"
    has_activation = True

    def count_attended_keys(self, desc: CLayerDescription) -> int:
        return desc.count

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.shape = AttentionShape(desc.step, desc.step, desc.count, desc.count, self.count_attended_keys(desc))
        self.blocks = [SelfAttentionBlock(desc) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, self.shape, self.activation)
        return x


def count_sparse_keys(desc: CLayerDescription) -> int:
    count = int(np.float32(desc.count) * np.float32(np.clip(desc.probability, 0, 1)))  # the original's rounding
    return min(max(count, MIN_SPARSE_KEY_COUNT), desc.count)


@register(c.defNeuronMLMHSparseAttentionOCL)
class CNeuronMLMHSparseAttention(CNeuronMLMHAttentionOCL):
    """Self-attention in which each query attends to the highest-scoring fraction `probability` of the keys."""

    fields = *CNeuronMLMHAttentionOCL.fields, "probability"
    optional_fields = ("probability",)

    def count_attended_keys(self, desc: CLayerDescription) -> int:
        return count_sparse_keys(desc)


@register(c.defNeuronMH2AttentionOCL)
class CNeuronMH2AttentionOCL(CNeuronBaseOCL):
    """(count, window) -> the same: the rows attend to the columns, by `step` heads with keys of `window_out`."""

    w: CrossAttentionBlock
    fields = "window", "window_out", "step", "count"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        shape = AttentionShape(desc.step, desc.step, desc.count, desc.window, desc.window)
        self.w = CrossAttentionBlock(desc.window, desc.count, desc.window_out, shape, c.NONE)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x, self.w.project_context(ops.transpose(x, self._description.count, self._description.window)))


@register(c.defNeuronCrossAttenOCL)
class CNeuronCrossAttention(CNeuronBaseOCL):
    """(units[0], windows[0]) and a second input (units[1], windows[1]) -> (units[0], windows[0]), by `step` heads."""

    w: CrossAttentionBlock
    fields = "windows[0]", "window_out", "step", "units[0]", "windows[1]", "units[1]"
    takes = gives = MAIN_STREAM
    takes_second = CROSS_STREAM

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        shape = AttentionShape(desc.step, desc.step, desc.units[0], desc.units[1], desc.units[1])
        self.w = CrossAttentionBlock(desc.windows[0], desc.windows[1], desc.window_out, shape, c.LReLU)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x, self.w.project_context(second_input(x)))


@register(c.defNeuronMLCrossAttentionMLKV)
class CNeuronMLCrossAttentionMLKV(CNeuronBaseOCL):
    """`layers` blocks of cross-attention, of which each `step` share their keys and values (Zuhri et al., MLKV).

    There are heads[0] query heads and heads[1] key and value heads.
    """

    fields = "windows[0]", "window_out", "heads[0]", "windows[1]", "heads[1]", "units[0]", "units[1]", "layers", "step"
    takes = gives = MAIN_STREAM
    takes_second = CROSS_STREAM

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        shape = AttentionShape(desc.heads[0], desc.heads[1], desc.units[0], desc.units[1], desc.units[1])
        context_widths = [0 if index % desc.step else desc.windows[1] for index in get_block_indices(desc)]
        self.blocks = [
            CrossAttentionBlock(desc.windows[0], width, desc.window_out, shape, c.LReLU) for width in context_widths
        ]

    def feedForward(self, x: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            if index % self._description.step == 0:
                keys_and_values = block.project_context(second_input(x))
            x = block(x, keys_and_values)
        return x
