"""The forecaster of LightGTS (Wang et al.): patches of one period, decoded in parallel."""

import math

import numpy as np
from numpy.typing import NDArray

from neuronet import constants as c
from neuronet import ops
from neuronet.description import MAX_SIZE, CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.forecast import LearnedToken
from neuronet.layers.neuron import get_block_indices, register
from neuronet.ops.embedding import apply_rotary_encoding
from neuronet.ops.sequence import LinearMap, apply_exact_gelu
from neuronet.ops.tables import apply_constant_matrix

REFERENCE_PERIOD, MAX_PERIOD = 48, 4096


def build_resize_matrix(length: int, new_length: int) -> NDArray[np.float64]:
    """(new_length, length): linear interpolation between cell centres."""
    positions = np.clip((np.arange(new_length) + 0.5) * length / new_length - 0.5, 0, length - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(length))))


def build_flex_matrix(period: int) -> NDArray[np.float64]:
    """(period, 48): converts weights for the reference period into weights for `period`."""
    if period > MAX_PERIOD:
        raise NeuroNetError(f"a patch has {period} values; the limit is {MAX_PERIOD}")
    return math.sqrt(period / REFERENCE_PERIOD) * np.linalg.pinv(build_resize_matrix(REFERENCE_PERIOD, period).T)


def _resize_rows(x: Tensor, matrix: NDArray[np.float64]) -> Tensor:
    return x if matrix.shape[0] == matrix.shape[1] else apply_constant_matrix(x, matrix)


@register(c.defNeuronFlexProjection)
class CNeuronFlexProjection(CNeuronBaseOCL):
    """A series, oldest first -> (count, window_out): tokens of its newest `count` patches of `window` values.

    The weights are those for patches of 48 for every `window`, so they transfer to any period.
    """

    fields = "count", "window", "window_out"
    gives = "count", "window_out"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.count * desc.window > inputs:
            raise NeuroNetError(f"count * window is {desc.count * desc.window}, but the layer below gives {inputs}")
        self.w: LinearMap = LinearMap(REFERENCE_PERIOD, desc.window_out)
        self.flex = build_flex_matrix(desc.window)

    def feedForward(self, x: Tensor) -> Tensor:
        size = self._description.count * self._description.window
        return self.w(_resize_rows(ops.columns(x, x.size - size, size), self.flex.T))


@register(c.defNeuronFlexResize)
class CNeuronFlexResize(CNeuronBaseOCL):
    """(count, window) -> (count, window_out, layers): each token becomes a patch of `layers` values a step.

    The weights are those for patches of 48 for every `window_out`.
    """

    fields = "count", "window", "window_out", "layers"
    takes = "count", "window"
    gives = "count", "window_out", "layers"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.flex, self.w = build_flex_matrix(desc.window_out), LinearMap(desc.window, desc.layers * REFERENCE_PERIOD)

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.transpose(_resize_rows(self.w(x), self.flex), self._description.layers, self._description.window_out)


class TokenNorm(ops.BatchNorm):
    """A BatchNorm of each channel over samples and tokens. Its window length counts tokens."""

    def __call__(self, x: Tensor) -> Tensor:
        return ops.regroup_copies(super().__call__(ops.regroup_copies(x, x.size * x.copies // self.size)), x.copies)


class RotaryAttention(Module):
    def __init__(self, width: int, heads: int) -> None:
        self.width, self.heads = width, heads
        self.query, self.key, self.value, self.out = (ops.Dense(width, width) for _ in range(4))

    def _rotate_heads(self, x: Tensor, first_position: int) -> Tensor:
        count, size = x.size // self.width, self.width // self.heads
        return apply_rotary_encoding(ops.transpose(x, count, self.heads, size), count, size, first_position)

    def __call__(
        self, x: Tensor, source: Tensor, first_position: int = 0, score_bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the output and the scores, `score_bias` included. Only the queries start at `first_position`."""
        sizes = {"h": self.heads, "u": x.size // self.width, "j": source.size // self.width}
        sizes["d"] = self.width // self.heads
        queries, keys = self._rotate_heads(self.query(x), first_position), self._rotate_heads(self.key(source), 0)
        scores = ops.einsum("hud,hjd->huj", queries, keys, **sizes) / math.sqrt(sizes["d"])
        scores = scores if score_bias is None else scores + score_bias
        mixed = ops.einsum("huj,jhd->uhd", ops.softmax(scores, sizes["j"]), self.value(source), **sizes)
        return self.out(mixed), scores


class PeriodicBlock(Module):
    """The parts of an encoder layer, or with `is_decoder` of a decoder layer."""

    def __init__(self, desc: CLayerDescription, is_decoder: bool) -> None:
        width, heads = desc.window, desc.step
        if width % (2 * heads):
            raise NeuroNetError(f"window is {width}, which does not give each of the {heads} heads an even width")
        if heads * max(desc.count + 1, desc.window_out * is_decoder) ** 2 > MAX_SIZE:
            raise NeuroNetError(
                f"step is {heads} and count is {desc.count}, which gives more than {MAX_SIZE} attention scores"
            )
        self.own, self.own_norm = RotaryAttention(width, heads), TokenNorm(width, desc.batch)
        if is_decoder:
            self.cross, self.cross_norm = RotaryAttention(width, heads), TokenNorm(width, desc.batch)
        self.ff1, self.ff2 = ops.Dense(width, 2 * width), ops.Dense(2 * width, width)
        self.ff_norm = TokenNorm(width, desc.batch)

    def apply_feed_forward(self, x: Tensor) -> Tensor:
        return self.ff2(apply_exact_gelu(self.ff1(x)))


@register(c.defNeuronPeriodicEncoder)
class CNeuronPeriodicEncoder(CNeuronBaseOCL):
    """(count, window) -> (count + 1, window), after a learned token: `layers` of attention with `step` heads.

    Each layer adds the scores of the previous layer to its own.
    """

    fields = "count", "window", "step", "layers"
    takes = "count", "window"

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return (desc.count + 1) * desc.window

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.token, self.blocks = (
            LearnedToken(desc.window),
            [PeriodicBlock(desc, is_decoder=False) for _ in get_block_indices(desc)],
        )

    def feedForward(self, x: Tensor) -> Tensor:
        x, scores = ops.concat(ops.spread(x.graph, self.token), x), None
        for block in self.blocks:
            attended, scores = block.own(x, x, score_bias=scores)
            x = block.own_norm(x + attended)
            x = block.ff_norm(x + block.apply_feed_forward(x))
        return x


@register(c.defNeuronPeriodicDecoder)
class CNeuronPeriodicDecoder(CNeuronBaseOCL):
    """(count, window) -> (window_out, window): periodical parallel decoding, by `layers` with `step` heads.

    The query for future period j is the last token times 2^-j. Nothing is fed back.
    """

    fields = "count", "window", "window_out", "step", "layers"
    takes = "count", "window"
    gives = "window_out", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.blocks = [PeriodicBlock(desc, is_decoder=True) for _ in get_block_indices(desc)]

    def feedForward(self, x: Tensor) -> Tensor:
        desc, graph, count = self._description, x.graph, self._description.window_out
        last = ops.columns(x, x.size - desc.window, desc.window)
        q = ops.einsum("k,w->kw", ops.spread(graph, 0.5 ** np.arange(count)), last, k=count, w=desc.window)
        causal = ops.spread(graph, np.tile(np.triu(np.full((count, count), -1e30), 1), (desc.step, 1)))
        for block in self.blocks:
            q = q + block.own_norm(block.own(q, q, score_bias=causal)[0])
            q = q + block.cross_norm(block.cross(q, x, first_position=desc.count)[0])
            q = q + block.ff_norm(block.apply_feed_forward(q))
        return q
