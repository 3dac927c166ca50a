"""The forward, backward and prediction plans of a list of layers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from neuronet.engine.graph import Graph
from neuronet.engine.memory import Float32Array
from neuronet.engine.plan import Plan
from neuronet.engine.recurrent import zero_states
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Weights
from neuronet.ops.sampling import advance_noise
from neuronet.ops.shape import columns

if TYPE_CHECKING:
    from neuronet.layers.base import CNeuronBaseOCL

MAX_CACHED_PLANS = 8
OutputKey = int | tuple[Module, str]
"""A position in a forward pass, or the (layer, name) of a named output."""


def get_cached[Value](cache: dict[Hashable, Value], key: Hashable, create_value: Callable[[], Value]) -> Value:
    """Return `cache[key]`, creating it on a miss and evicting the least recently used entry."""
    cache[key] = cache.pop(key) if key in cache else create_value()
    if len(cache) > MAX_CACHED_PLANS:
        del cache[next(iter(cache))]
    return cache[key]


def record_layers(
    layers: Sequence[CNeuronBaseOCL], x: Tensor, second: Tensor | None, train: bool | None = None, frozen: bool = False
) -> list[Tensor]:
    """Return `x` and each layer's output. `train` overrides their flags; `frozen` fixes weights and statistics."""
    outputs = [x]
    for layer in layers:
        is_training = layer.is_training if train is None else train
        learns = is_training and not frozen
        layer_second = second
        if second is not None and layer.truncates_second_input:
            layer_second = columns(second, 0, layer.second_size)
        with x.graph.use_mode(train=is_training, update_statistics=learns, learn=learns, second=layer_second):
            outputs.append(layer.record_forward(outputs[-1]))
    return outputs


class ForwardPlan:
    """A forward plan that retains all its tensors, so that backward plans can be recorded on it."""

    def __init__(
        self, weights: Weights, layers: Sequence[CNeuronBaseOCL], input_size: int, second_size: int, capacity: int
    ) -> None:
        self.graph = graph = Graph(weights.device, capacity, weights.random, carries_state=True)
        self.train_flags = [layer.is_training for layer in layers]
        x = graph.create_input(input_size, needs_gradient=True)
        second_is_time = any(layer.second_is_time for layer in layers)
        self.second = graph.create_input(second_size, not second_is_time) if second_size else None
        self.outputs: dict[OutputKey, Tensor] = dict(enumerate(record_layers(layers, x, self.second)))
        self.outputs.update(graph.named_outputs.items())
        for tensor in (*self.outputs.values(), *graph.noise):
            tensor.retain_values()
        if graph.noise:
            advance_noise(graph)
        self.plan = Plan(graph, retains_all=True)
        self._backward_plans: dict[Hashable, BackwardPlan] = {}

    def run_forward(self, x: Float32Array, second: Any) -> None:
        for state, tensors in self.graph.recurrent_states.items():
            state.move_to_storage(tensors.storage, len(x))
        self.outputs[0].write(x)
        if self.second is not None:
            self.second.write(second)
        self.plan.run(len(x))

    def get_backward_plan(self, seed_keys: Sequence[OutputKey]) -> BackwardPlan:
        keys = tuple(key for key in self.outputs if key in seed_keys)
        return get_cached(self._backward_plans, keys, lambda: BackwardPlan(self, keys))


class BackwardPlan:
    """The backward pass of `forward_plan` from gradients at `seed_keys`."""

    def __init__(self, forward_plan: ForwardPlan, seed_keys: Sequence[OutputKey]) -> None:
        graph, outputs = forward_plan.graph, forward_plan.outputs
        self.seeds = {key: graph.create_input(outputs[key].size) for key in seed_keys}
        graph.record_backward([(outputs[key], seed) for key, seed in self.seeds.items()])
        readable_tensors = [*outputs.values(), forward_plan.second]
        self.gradients = {x: graph.gradients[x].retain_values() for x in readable_tensors if x in graph.gradients}
        self.plan = Plan(graph)


class PredictionPlan:
    """A plan out of train mode that retains only its last output."""

    def __init__(
        self, weights: Weights, layers: Sequence[CNeuronBaseOCL], input_size: int, second_size: int, capacity: int
    ) -> None:
        self._graph = graph = Graph(weights.device, capacity, learns=False, carries_state=True)
        self._x = graph.create_input(input_size)
        self._second = graph.create_input(second_size) if second_size else None
        self._y = record_layers(layers, self._x, self._second, train=False)[-1].retain_values()
        self._plan = Plan(graph)

    def predict_rows(self, x: Float32Array, second: Any) -> Float32Array:
        """Run consecutive batches of the rows of `x`, starting from a zero recurrent state."""
        zero_states(self._graph)
        outputs = []
        for start in range(0, len(x), self._plan.capacity):
            rows = slice(start, start + self._plan.capacity)
            self._x.write(x[rows])
            if self._second is not None:
                self._second.write(second[rows])
            self._plan.run(len(x[rows]))
            outputs.append(self._y.read(len(x[rows])))
        return np.concatenate(outputs)
