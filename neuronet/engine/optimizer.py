"""Records weight updates: each net's gradient is clipped by its norm, applied and cleared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neuronet.constants import ADAM, ENUM_OPTIMIZATION
from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.weights import NORM_CHUNK_COUNT, Weights


@dataclass(frozen=True)
class WeightUpdate:
    """`layers` maps the indices of the layers to update to their optimizers. Every run reads `learning_rate` anew."""

    weights: Weights
    layers: Mapping[int, ENUM_OPTIMIZATION]
    learning_rate: BufferView
    max_norm: float = 1.0

    @property
    def layer_indices(self) -> list[int]:
        """The indices in `layers` that have parameters, ascending."""
        return [index for index in sorted(self.layers) if self.weights.spans[index][1]]


def _record_squared_norm(graph: Graph, update: WeightUpdate) -> None:
    weights, indices = update.weights, update.layer_indices
    start, end = weights.spans[indices[0]][0], sum(weights.spans[indices[-1]])
    gradient = weights.gradient.get_slice(start, end - start)
    graph.record_call(
        "SquareGradient", gradient=gradient, squares=weights.squared_norms, size=gradient.size, PARTS=NORM_CHUNK_COUNT
    )


def _record_clipping(graph: Graph, update: WeightUpdate) -> None:
    graph.record_call(
        "ClipGradient",
        squares=update.weights.squared_norms,
        layers=np.array(update.layer_indices, np.int32),
        steps=update.weights.steps,
        scale=update.weights.gradient_scale,
        count=len(update.layer_indices),
        max_norm=update.max_norm,
        PARTS=NORM_CHUNK_COUNT,
    )


def _record_optimizer_steps(graph: Graph, update: WeightUpdate) -> None:
    weights = update.weights
    for index in update.layer_indices:
        span = weights.spans[index]
        graph.record_call(
            "UpdateWeightsAdam" if update.layers[index] == ADAM else "UpdateWeightsMomentum",
            w=weights.values.get_slice(*span),
            m=weights.first_moments.get_slice(*span),
            v=weights.second_moments.get_slice(*span),
            gradient=weights.gradient.get_slice(*span),
            step=weights.steps.get_slice(index, 1),
            scale=weights.gradient_scale,
            rate=update.learning_rate,
            size=span[1],
        )


def record_updates(graph: Graph, updates: Sequence[WeightUpdate]) -> None:
    """Record one step of each net. If a net's gradient is not finite, its weights stay and `gradient_scale` reads 0.

    Each phase covers all nets, so that any number of nets takes three launches.
    """
    for record_phase in _record_squared_norm, _record_clipping, _record_optimizer_steps:
        for update in updates:
            if update.layer_indices:
                record_phase(graph, update)


def record_blend(graph: Graph, target: Weights, source: BufferView, tau: float) -> None:
    """Record target = tau * source + (1 - tau) * target, for the weights and the running statistics."""
    graph.record_call("SoftUpdate", w=target.values, source=source, tau=tau, size=target.values.size)
