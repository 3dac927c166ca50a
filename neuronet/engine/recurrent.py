"""Recurrent state: per-sample values that a layer carries from one forward pass to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError

if TYPE_CHECKING:
    from neuronet.engine.graph import Graph


@dataclass
class StateTensors:
    """One RecurrentState in one graph. `storage` is a graph input, which holds the state between runs."""

    storage: Tensor
    previous: Tensor
    next: Tensor | None = None


class RecurrentState:
    """A Module attribute of `size` values per sample. Each sample of a batch is a separate stream.

    `feedForward` calls `read` and then `write`. The state starts at zero, is a constant to the gradient, and is not
    saved. In a graph without `carries_state`, every run starts from zero.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.clear()

    def read(self, graph: Graph) -> Tensor:
        """Record the state that the previous forward pass wrote."""
        if self not in graph.recurrent_states:
            storage = previous = graph.create_input(self.size)
            if graph.carries_state:  # a copy, because the backward pass and a repeated run need it after `write`
                with graph.use_mode(runs_once=True):
                    previous = storage.apply_affine(1.0)
            graph.recurrent_states[self] = StateTensors(storage, previous)
        return graph.recurrent_states[self].previous

    def write(self, values: Tensor) -> None:
        """Record `values` as the state for the next forward pass."""
        graph = values.graph
        if values.size != self.size:
            raise NeuroNetError(f"expected a recurrent state of {self.size} values, got {values.size}")
        self.read(graph)
        tensors = graph.recurrent_states[self]
        tensors.next = values
        if graph.carries_state:
            with graph.use_mode(runs_once=True):
                graph.record_call("Affine", x=values, y=tensors.storage, scale=1.0, shift=0.0, size=self.size)

    def clear(self) -> None:
        self.stream_count = 0
        self._location: Tensor | Float32Array | None = None

    def export_values(self) -> Float32Array | None:
        """Return the (stream_count, size) values, or None if the state is cleared."""
        return self._location.read(self.stream_count) if isinstance(self._location, Tensor) else self._location

    def restore_values(self, values: Float32Array | None) -> None:
        self._location, self.stream_count = values, 0 if values is None else len(values)

    def move_to_storage(self, storage: Tensor, stream_count: int) -> None:
        """Make the compiled `storage` hold the state. It stays on the device while the same plan runs."""
        if self._location is not storage:
            values = self.export_values()
            storage.write(np.zeros((stream_count, self.size), np.float32) if values is None else values)
            self._location, self.stream_count = storage, stream_count


def zero_states(graph: Graph) -> None:
    """Reset the recurrent states of a compiled graph that runs independently of its layers' own states."""
    for state, tensors in graph.recurrent_states.items():
        tensors.storage.write(np.zeros((graph.batch_size, state.size), np.float32))
