"""Relative self- and cross-attention: scores and values are biased by the similarity of the tokens."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Parameter
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import Factors, register, second_input
from neuronet.ops.attention import ChunkedAttention, count_chunks
from neuronet.ops.relative import add_global_biases
from neuronet.ops.shape import split_tensor

MAIN_STREAM: Factors = "units[0]", "windows[0]"
CROSS_STREAM: Factors = "units[1]", "windows[1]"
CROSS_FIELDS = "windows[0]", "window_out", "units[0]", "step", "windows[1]", "units[1]"


class RelativeAttention(Module):
    """(units, width) -> the same. With `cross` = (tokens, their width), keys and values come from a context.

    With a single key the softmax is 1, so the weights that compute scores are omitted.
    """

    def __init__(self, units: int, width: int, heads: int, key: int, cross: tuple[int, int] | None = None) -> None:
        self.units, self.width, self.heads, self.size = units, width, heads, key
        self.keys, inner = cross[0] if cross else units, heads * key
        self.is_scored = self.keys > 1 or cross is not None
        if self.is_scored:
            activation = c.SoftPlus if cross else c.GELU
            self.query, self.key = ops.Dense(width, inner, activation), ops.Dense(width, inner, activation)
        self.value = ops.Dense(width, inner, c.SoftPlus)
        if self.is_scored:
            self.bk1, self.bk2 = ops.Dense(units, width, c.TANH), ops.Dense(width, inner, c.SoftPlus)
        self.bv1, self.bv2 = ops.Dense(units, width, c.TANH), ops.Dense(width, inner, c.SoftPlus)
        if self.is_scored:
            self.gc, self.gp = Parameter(units * inner, 2, fan_in=1), Parameter(units * inner, 2, fan_in=1)
        pool, scale = (4 * key, 4 * width) if cross else (width, 2 * width)
        self.pool1, self.pool2 = ops.Dense(inner, pool, c.TANH), ops.Dense(pool, heads)
        self.scale1, self.scale2 = ops.Dense(key, scale, c.GELU if cross else c.LReLU), ops.Dense(scale, width)
        if cross:
            self.kv_proj = ops.Dense(cross[1], width, c.SoftPlus)

    def _compute_similarity(self, z: Tensor, x: Tensor) -> Tensor:
        return ops.einsum("jw,uw->ju", z, x, j=z.size // self.width, u=self.units, w=self.width)

    def _compute_heads(self, x: Tensor, context: Tensor | None) -> Tensor:
        graph, q, source = x.graph, self.query(x), x if context is None else context
        queries = add_global_biases(q, self.gc, self.gp)
        chunk_count = count_chunks(graph, self.keys, self.heads * self.size) if source.copies == 1 else 1
        queries = graph.repeat_tensor(queries, max(x.copies, source.copies))
        attention = ChunkedAttention(queries, self.units, self.heads, self.size, self.keys // chunk_count, chunk_count)
        for chunk in split_tensor(source, chunk_count):
            z = chunk if context is None else self.kv_proj(chunk)
            similarity = self._compute_similarity(z, x)
            attention.record_scores(self.key(z), self.bk2(self.bk1(similarity)))
            attention.record_weighted_sum(self.value(z), self.bv2(self.bv1(similarity)))
        return attention.y

    def __call__(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        u, h, d = self.units, self.heads, self.size
        heads = (
            self._compute_heads(x, context)
            if self.is_scored
            else self.value(x) + self.bv2(self.bv1(self._compute_similarity(x, x)))
        )
        head_weights = ops.softmax(self.pool2(self.pool1(heads)), h)
        pooled = ops.einsum("uh,uhd->ud", head_weights, heads, u=u, h=h, d=d)
        return ops.normalize(x, self.width, self.scale2(self.scale1(pooled)))


def build_main_attention(desc: CLayerDescription, cross: bool) -> RelativeAttention:
    """Build the main stream's self-attention, or with `cross` its attention to the context stream."""
    context = (desc.units[1], desc.windows[1]) if cross else None
    return RelativeAttention(desc.units[0], desc.windows[0], desc.step, desc.window_out, context)


@register(c.defNeuronRelativeSelfAttention)
class CNeuronRelativeSelfAttention(CNeuronBaseOCL):
    """(count, window) -> the same, by `step` heads with keys of `window_out`."""

    w: RelativeAttention
    fields = "window", "window_out", "count", "step"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = RelativeAttention(desc.count, desc.window, desc.step, desc.window_out)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)


@register(c.defNeuronRelativeCrossAttention)
class CNeuronRelativeCrossAttention(CNeuronBaseOCL):
    """(units[0], windows[0]) and a second input (units[1], windows[1]) -> (units[0], windows[0])"""

    w: RelativeAttention
    fields = CROSS_FIELDS
    takes = gives = MAIN_STREAM
    takes_second = CROSS_STREAM

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = build_main_attention(desc, cross=True)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x, second_input(x))
