"""Heads that learn a distribution by its quantiles (Yang et al., FQF)."""

import numpy as np
from numpy.typing import ArrayLike

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops.quantile import compute_cosine
from neuronet.ops.tables import apply_constant_matrix, repeat_elements, sum_rows
from neuronet.runner import ForwardPass
from neuronet.samples import convert_to_rows

MIN_ACTION_PROBABILITY = 0.001
MIN_SAMPLED_PROBABILITY = 1e-30  # keeps the logarithm finite


class QuantileFunction(Module):
    """`count` distributions of `window_out` quantiles each."""

    def __init__(self, desc: CLayerDescription, inputs: int) -> None:
        self.quantile_count, size = desc.window_out, desc.count * desc.window_out
        self.fraction, self.embedding = ops.Dense(inputs, size), ops.Dense(size, inputs, c.LReLU)
        self.hidden, self.quantile = ops.Dense(inputs, 4 * size, c.LReLU), ops.Dense(4 * size, size)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the probabilities, the quantiles, and the input times the embedding of the fractions."""
        count = self.quantile_count
        probabilities = ops.softmax(self.fraction(x), count)
        midpoints = np.tri(count) - np.eye(count) / 2
        turns = apply_constant_matrix(probabilities, np.arange(count)[:, None] / 2 * midpoints)
        embedded = x * self.embedding(compute_cosine(turns))
        return probabilities, self.quantile(self.hidden(embedded)), embedded


@register(c.defNeuronFQF)
class CNeuronFQF(CNeuronBaseOCL):
    """Any inputs -> (count): for each action the mean of a distribution of `window_out` quantiles."""

    w: QuantileFunction
    fields = "count", "window_out"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = QuantileFunction(desc, inputs)

    def feedForward(self, x: Tensor) -> Tensor:
        probabilities, quantiles, _ = self.w(x)
        return sum_rows(probabilities * quantiles, self.w.quantile_count)


def sample_one_hot(probabilities: Tensor, width: int) -> Tensor:
    """Sample an index from each row of `width` probabilities; out of train mode, the median. No gradient passes."""
    graph, row_count = probabilities.graph, probabilities.size // width
    lower_bounds = apply_constant_matrix(probabilities.detach(), np.tri(width, k=-1))
    draws = repeat_elements(ops.uniform(graph, row_count, probabilities.copies), width) if graph.mode.train else 0.5
    is_reached = lower_bounds < draws
    return is_reached - ops.columns(is_reached, 1, width, row_count)


@register(c.defNeuronSoftActorCritic)
class CNeuronSoftActorCritic(CNeuronBaseOCL):
    """Any inputs -> (count): for each action one of `window_out` quantiles, sampled by its probability p.

    The original's "log probability" of an action is the entropy term -alpha ln p, with a learned temperature alpha.
    """

    w: QuantileFunction
    fields = "count", "window_out"
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = QuantileFunction(desc, inputs)
        self.alpha = ops.Dense(inputs + desc.count * desc.window_out, desc.count, c.SIGMOID)

    def feedForward(self, x: Tensor) -> Tensor:
        graph, width = x.graph, self.w.quantile_count
        probabilities, quantiles, embedded = self.w(x)
        one_hot, actions = sample_one_hot(probabilities, width), ops.activate(quantiles, self.activation)
        if graph.learns:
            alpha = self.alpha(ops.concat(embedded.detach(), quantiles.detach()))
            selected = sum_rows(one_hot * probabilities.detach(), width).maximum(MIN_SAMPLED_PROBABILITY)
            graph.name_output(self, "log_probs", alpha * -ops.log(selected))
            for name, tensor in ("alpha", alpha), ("probabilities", probabilities), ("actions", actions):
                graph.name_output(self, name, tensor)
        return sum_rows(one_hot * actions, width)

    def bind_pass(self, forward_pass: ForwardPass, position: int) -> None:
        super().bind_pass(forward_pass, position)
        self._is_output_replaced = False

    def SetOutput(self, values: ArrayLike) -> bool:
        super().SetOutput(values)
        self._is_output_replaced = True
        return True

    def GetLogProbs(self) -> Float32Array:
        """Return the entropy term of each action in the output."""
        forward_pass, _ = self._get_bound_pass()
        if self._is_output_replaced:
            return self.CalcLogProbs(self._output())
        return self._restore_shape(forward_pass.read_named_output(self, "log_probs"))

    def CalcLogProbs(self, actions: ArrayLike) -> Float32Array:
        """Return the entropy terms of `actions`, with p interpolated between the last forward pass's quantiles."""
        forward_pass, _ = self._get_bound_pass()
        alpha = forward_pass.read_named_output(self, "alpha")
        values = convert_to_rows(actions, len(alpha), self._output_size, f"the actions of {self.label}")
        points, probabilities = (
            forward_pass.read_named_output(self, name).reshape(alpha.size, -1) for name in ("actions", "probabilities")
        )
        order = np.argsort(points, axis=1, kind="stable")
        rows = zip(values.ravel(), *(np.take_along_axis(a, order, 1) for a in (points, probabilities)), strict=True)
        interpolated = np.clip([np.interp(*row) for row in rows], MIN_ACTION_PROBABILITY, 1).reshape(alpha.shape)
        return self._restore_shape(np.asarray(-alpha * np.log(interpolated), np.float32))
