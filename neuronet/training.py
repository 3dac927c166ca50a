"""Training steps that run back to back on the device, while the host prepares the next round of samples."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.engine.device import Device
from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView, align_size
from neuronet.engine.optimizer import WeightUpdate, record_updates
from neuronet.engine.plan import Plan
from neuronet.engine.recurrent import zero_states
from neuronet.engine.tensor import Tensor
from neuronet.ops import Loss
from neuronet.ops.sampling import advance_schedule, take_samples
from neuronet.runner import LayerRunner

SampleArrays = Mapping[str, NDArray[Any]]
LARGE_BATCH_SIZE = 256  # above it the statistics' window is a fixed number of steps, or they would track each update
INITIALIZATION_STEP_COUNT = 6  # at least the longest chain of BatchNorms in the agents


class TrainableNet(Protocol):
    """The part of CNet that a training step needs."""

    @property
    def runner(self) -> LayerRunner: ...

    def describe_update(self, learning_rate: BufferView) -> WeightUpdate: ...


class StepExecutor:
    """Record nets and losses on `inputs`, call `compile_step`, then `run_steps` for up to `max_step_count` steps.

    `fields` gives each input's size, or its (copies, size). A batch is normalized with the statistics of the earlier
    batches and updates them afterwards, so that a tile runs forward and backward in one launch and stays in cache.
    """

    def __init__(
        self,
        device: Device,
        batch_size: int,
        max_step_count: int,
        seed: int,
        fields: Mapping[str, int | tuple[int, int]],
        carries_state: bool = False,
    ) -> None:
        self.batch_size, self.max_step_count, self._seed = batch_size, max_step_count, seed % 2**32
        shapes = {name: (1, field) if isinstance(field, int) else field for name, field in fields.items()}
        self._field_word_counts = {
            name: align_size(max_step_count * batch_size * copies * size) for name, (copies, size) in shapes.items()
        }
        self._sample_buffer = BufferView.create_zeros(device, sum(self._field_word_counts.values()))
        self._counters = BufferView.create_zeros(device, 3)
        self.graph = graph = Graph(device, batch_size, self._counters.get_slice(0, 2), carries_state=carries_state)
        graph.deferred_statistics_updates, graph.window_scale = [], max(batch_size / LARGE_BATCH_SIZE, 1)
        self.inputs: dict[str, Tensor] = {}
        offset = 0
        for name, (copies, size) in shapes.items():
            table = self._sample_buffer.get_slice(offset, self._field_word_counts[name])
            self.inputs[name] = take_samples(graph, table, self._counters.get_slice(2, 1), size, copies)
            offset += table.size
        self._queued_step_count = 0

    def compile_step(self, nets: Sequence[TrainableNet], losses: Mapping[str, Loss]) -> None:
        """Record the backward pass and one update of each of `nets`, and compile the step."""
        graph, self._nets, self._losses = self.graph, nets, losses
        graph.record_backward()
        for record_statistics_update in graph.deferred_statistics_updates or ():
            record_statistics_update()
        schedule_size = self.max_step_count * len(nets)
        self._schedule = BufferView.create_zeros(graph.device, schedule_size + len(nets))
        table, rates = self._schedule.get_slice(0, schedule_size), self._schedule.get_slice(schedule_size, len(nets))
        advance_schedule(graph, table, rates, self._counters)
        record_updates(graph, [net.describe_update(rates.get_slice(index, 1)) for index, net in enumerate(nets)])
        self.plan = Plan(graph)

    def run_steps(self, first_step: int, samples: SampleArrays, learning_rates: ArrayLike) -> None:
        """Enqueue the steps from `first_step` on. The step number seeds the noise.

        Each field has one row of 32-bit values per sample. `learning_rates` broadcasts to (steps, nets).
        """
        step_count = len(next(iter(samples.values()))) // self.batch_size
        words, offset = np.empty(self._sample_buffer.size, np.uint32), 0
        for name, word_count in self._field_word_counts.items():
            words[offset : offset + samples[name].size] = samples[name].view(np.uint32).ravel()
            offset += word_count
        self._sample_buffer.write(words)
        self._schedule.write(np.full((step_count, len(self._nets)), learning_rates, np.float32))
        self._counters.write(np.array([self._seed, first_step % 2**32, 0], np.uint32))
        for _ in range(step_count):
            self.plan.run()
        self.graph.device.queue.flush()
        self._queued_step_count += step_count
        for net in self._nets:
            net.runner.weights.increment_versions(range(len(net.runner.weights.spans)))

    def read_losses(self) -> dict[str, float]:
        """Wait for the enqueued steps, and return each loss's mean since the last call."""
        step_count, self._queued_step_count = self._queued_step_count, 0
        return {name: loss.read_mean(self.batch_size, step_count) for name, loss in self._losses.items()}

    def initialize_statistics(self, samples: SampleArrays) -> None:
        """Set the running statistics of new nets from the first batch of `samples`, and change nothing else."""
        first_batch = {name: values[: self.batch_size] for name, values in samples.items()}
        all_weights = [net.runner.weights for net in self._nets]
        snapshots = [weights.storage.read() for weights in all_weights]
        for _ in range(INITIALIZATION_STEP_COUNT):
            self.run_steps(0, first_batch, 0.0)
            for weights, snapshot in zip(all_weights, snapshots, strict=True):
                statistics = {name: array for name, array in weights.arrays.items() if name.endswith((".mean", ".var"))}
                values = weights.read_arrays(statistics)
                weights.storage.write(snapshot)
                weights.write_arrays(statistics, values)
            zero_states(self.graph)
        self.read_losses()
