"""Runs a list of layers from the host, on cached plans. CNet and the layers' own methods both use it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView, Float32Array
from neuronet.engine.optimizer import WeightUpdate, record_blend, record_updates
from neuronet.engine.plan import Plan
from neuronet.engine.weights import Module, State, Weights
from neuronet.errors import NeuroNetError
from neuronet.layer_plans import BackwardPlan, ForwardPlan, OutputKey, PredictionPlan, get_cached
from neuronet.samples import convert_to_rows, convert_to_timestamps

if TYPE_CHECKING:
    from neuronet.layers.base import CNeuronBaseOCL

LEARNING_RATE = 3e-4
PREDICT_BATCH_SIZE = 1024


class ForwardPass:
    """One forward pass. Position 0 is its input, and position i the output of the runner's layer i - 1.

    Gradients are per sample and point in the direction of descent, as target - output does.
    """

    def __init__(self, runner: LayerRunner, plan: ForwardPlan, batch_size: int, is_single_sample: bool) -> None:
        self._runner, self._plan, self.batch_size, self.is_single_sample = runner, plan, batch_size, is_single_sample
        self.train_flags = plan.train_flags
        self._weight_versions = runner.weight_versions
        self._backward_plan: BackwardPlan | None = None

    @property
    def has_gradients(self) -> bool:
        return self._backward_plan is not None

    @property
    def is_stale(self) -> bool:
        """Whether the weights have changed since the outputs were computed."""
        return self._weight_versions != self._runner.weight_versions

    def _validate_is_latest(self) -> None:
        if self._runner.latest_pass is not self:
            raise NeuroNetError("these values have been overwritten by a later forward pass")

    def read_output(self, position: OutputKey) -> Float32Array:
        self._validate_is_latest()
        return self._plan.outputs[position].read(self.batch_size)

    def read_named_output(self, layer: Module, name: str) -> Float32Array:
        """Return the tensor that `layer` passed to `Graph.name_output`."""
        return self.read_output((layer, name))

    def read_noise(self) -> list[Float32Array]:
        """Return the random draws, in the order in which the layers made them."""
        return [tensor.read(self.batch_size) for tensor in self._plan.graph.noise]

    def read_gradient(self, position: int | None) -> Float32Array:
        """Return the gradient at `position`, or with None at the second input; 0 if no backward pass reached it."""
        self._validate_is_latest()
        x = self._plan.second if position is None else self._plan.outputs[position]
        if x is None or self._backward_plan is None or x not in self._backward_plan.gradients:
            return np.zeros((self.batch_size, 0 if x is None else x.size), np.float32)
        return self._backward_plan.gradients[x].read(self.batch_size) * np.float32(-self.batch_size)

    def refresh_outputs(self) -> None:
        """If the weights have changed, recompute the outputs with the same inputs, noise and previous state."""
        self._validate_is_latest()
        if self.is_stale:
            self._plan.plan.repeat_run()
            self._weight_versions = self._runner.weight_versions

    def run_backward(self, gradients: Mapping[Any, Float32Array]) -> None:
        """Backpropagate `gradients`, keyed by OutputKey, and add the batch mean to the weights' gradients."""
        self.refresh_outputs()
        self._backward_plan = self._plan.get_backward_plan(list(gradients))
        padding = -self.batch_size % self._plan.graph.lanes
        for key, seed in self._backward_plan.seeds.items():
            values = gradients[key] / np.float32(-self.batch_size)
            seed.write(np.pad(values, ((0, padding), (0, 0))) if padding else values)
        self._backward_plan.plan.run(self.batch_size)


class LayerRunner:
    """Runs `layers`, which are the layers of `weights` from `first_index` on, on `input_size` values per sample."""

    def __init__(self, weights: Weights, layers: Sequence[CNeuronBaseOCL], first_index: int, input_size: int) -> None:
        self.weights, self.layers, self.first_index, self.input_size = weights, layers, first_index, input_size
        self.latest_pass: ForwardPass | None = None
        self.recurrent_states = [state for layer in layers for _, state in layer.iterate_states("")]
        readers = [layer for layer in layers if layer.second_size]
        widest = max(readers, key=lambda layer: layer.second_size, default=None)
        self.second_size, self.second_is_time = (widest.second_size, widest.second_is_time) if widest else (0, False)
        self._second_label = f"the second input of {widest.label}" if widest else ""
        self._truncates_second = all(layer.truncates_second_input for layer in readers)
        for layer in readers:
            has_valid_size = layer.second_size == self.second_size or layer.truncates_second_input
            if widest and (not has_valid_size or layer.second_is_time != self.second_is_time):
                sizes = f"{layer.second_size} and {self.second_size} values"
                raise NeuroNetError(f"{layer.label} and {widest.label} read different second inputs: {sizes}")
        self._forward_plans: dict[Hashable, ForwardPlan] = {}
        self._prediction_plans: dict[Hashable, PredictionPlan] = {}
        self._update_plans: dict[Hashable, Plan] = {}

    @property
    def weight_versions(self) -> list[int]:
        return self.weights.versions[self.first_index : self.first_index + len(self.layers)]

    def convert_second_input(self, second: ArrayLike | None, batch_size: int) -> Any:
        """Return (batch_size, second_size) floats or timestamps, or None if no layer has a second input."""
        if not self.second_size:
            return None
        if second is None:
            raise NeuroNetError(f"{self._second_label} is missing: expected {self.second_size} values per sample")
        if self.second_is_time:
            return convert_to_timestamps(second, batch_size, self.second_size, self._second_label)
        return convert_to_rows(second, batch_size, self.second_size, self._second_label, self._truncates_second)

    def run_forward(self, x: Float32Array, second: ArrayLike | None, is_single_sample: bool) -> ForwardPass:
        batch_size, second_rows = len(x), self.convert_second_input(second, len(x))
        for state in self.recurrent_states:
            if state.stream_count not in (0, batch_size):
                raise NeuroNetError(
                    f"the recurrent state has a batch of {state.stream_count}, but the input has {batch_size}: "
                    "call Clear before changing the batch size"
                )
        capacity = max(64, 1 << (batch_size - 1).bit_length()) if 1 < batch_size <= 1024 else batch_size
        plan = get_cached(
            self._forward_plans,
            (capacity, *((layer.is_training, layer.Activation()) for layer in self.layers)),
            lambda: ForwardPlan(self.weights, self.layers, self.input_size, self.second_size, capacity),
        )
        plan.run_forward(x, second_rows)
        self.latest_pass = ForwardPass(self, plan, batch_size, is_single_sample)
        return self.latest_pass

    def run_prediction(self, x: Float32Array, second: ArrayLike | None) -> Float32Array:
        """With recurrent layers, the rows of `x` are consecutive steps of one stream."""
        second_rows = self.convert_second_input(second, len(x))
        capacity = 1 if len(x) == 1 or self.recurrent_states else PREDICT_BATCH_SIZE
        plan = get_cached(
            self._prediction_plans,
            (capacity, *(layer.Activation() for layer in self.layers)),
            lambda: PredictionPlan(self.weights, self.layers, self.input_size, self.second_size, capacity),
        )
        return plan.predict_rows(x, second_rows)

    def _clear_gradient_range(self, first_index: int, layer_count: int) -> None:
        spans = self.weights.spans[first_index : first_index + layer_count]
        if size := sum(size for _, size in spans):
            self.weights.gradient.get_slice(spans[0][0], size).write(np.zeros(size, np.float32))

    def clear_gradients(self) -> None:
        """Discard the gradients that backward passes have accumulated for these layers' weights."""
        self._clear_gradient_range(self.first_index, len(self.layers))

    def describe_update(
        self, learning_rate: BufferView, max_norm: float, layer_count: int | None = None
    ) -> WeightUpdate:
        """Return the update of those of the first `layer_count` layers that are in train mode."""
        indexed_layers = enumerate(self.layers[:layer_count], self.first_index)
        optimizers = {index: layer.Optimization() for index, layer in indexed_layers if layer.is_training}
        return WeightUpdate(self.weights, optimizers, learning_rate, max_norm)

    def update_weights(self, learning_rate: float, max_norm: float, layer_count: int | None = None) -> None:
        def compile_update() -> Plan:
            graph = Graph(weights.device, 1)
            record_updates(graph, [update])
            return Plan(graph)

        validate_optimizer_settings(learning_rate, max_norm)
        weights, update = self.weights, self.describe_update(self.weights.learning_rate, max_norm, layer_count)
        for offset, was_training in enumerate(self.latest_pass.train_flags if self.latest_pass else ()):
            if was_training and not self.layers[offset].is_training:  # its gradient must not reach a later update
                self._clear_gradient_range(self.first_index + offset, 1)
        plan = get_cached(self._update_plans, (*update.layers.items(), max_norm), compile_update)
        if plan.launch_count:
            weights.learning_rate.write(np.array([learning_rate], np.float32))
            plan.run()
            if weights.gradient_scale.read()[0] == 0:
                raise NeuroNetError("the gradient is not finite, so the weights were not updated")
            weights.increment_versions(update.layers)

    def blend_weights(self, source: LayerRunner, tau: float) -> None:
        """Set these layers' weights and statistics to tau * source + (1 - tau) * current."""

        def compile_blend() -> Plan:
            target_arrays, source_arrays = self._match_arrays(source)
            source_values = source.weights.values
            if not has_same_layout:
                source_values = BufferView.from_array(weights.device, weights.values.read())
                weights.write_arrays(target_arrays, source.weights.read_arrays(source_arrays), source_values)
            graph = Graph(weights.device, 1)
            record_blend(graph, weights, source_values, tau)
            return Plan(graph)

        if not 0 <= tau <= 1:
            raise NeuroNetError(f"tau must be between 0 and 1, got {tau}")
        weights = self.weights
        # Two complete nets on one device have the same memory layout, so the source needs no copy.
        has_same_layout = self.first_index == source.first_index == 1 and weights.device is source.weights.device
        has_same_layout &= len(self.layers) + 1 == len(weights.spans) == len(source.weights.spans)
        plan = get_cached(self._update_plans, (source, tau), compile_blend) if has_same_layout else compile_blend()
        plan.run()
        weights.increment_versions(range(self.first_index, self.first_index + len(self.layers)))

    def _match_arrays(self, source: LayerRunner) -> tuple[dict[str, State], dict[str, State]]:
        """Return this runner's arrays and those of `source` under the same names. Raise if their shapes differ."""
        if len(self.layers) != len(source.layers):
            raise NeuroNetError(
                f"expected a source with {len(self.layers)} layers after its input, got {len(source.layers)}"
            )
        for layer_pair in zip(self.layers, source.layers, strict=True):
            shapes = [{name: array.shape for name, array in layer.iterate_arrays("")} for layer in layer_pair]
            if layer_pair[0].Type() != layer_pair[1].Type() or shapes[0] != shapes[1]:
                sizes = [sum(map(math.prod, layer_shapes.values())) for layer_shapes in shapes]
                raise NeuroNetError(
                    f"{layer_pair[0].label}, with {sizes[0]} weights, "
                    f"does not match the source's {layer_pair[1].label}, with {sizes[1]}"
                )
        return (
            self.weights.get_layer_arrays(self.first_index, len(self.layers)),
            source.weights.get_layer_arrays(source.first_index, len(source.layers)),
        )


def validate_optimizer_settings(learning_rate: float, max_norm: float) -> None:
    if not (0 <= learning_rate < math.inf and max_norm > 0):
        raise NeuroNetError(f"learning_rate must be 0 or more and max_norm above 0, got {learning_rate} and {max_norm}")
