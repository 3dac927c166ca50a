"""The replay buffer of online learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.formats.container import NamedArrays

Indices = NDArray[np.int64]


class ReplayBuffer:
    """A ring buffer of named columns. A bar's transition is closed once `span` contiguous bars follow it.

    It holds `size` transitions. The column "contiguous_count" counts the bars before each one since the last gap.
    """

    def __init__(self, size: int, span: int) -> None:
        self._capacity, self._span = size + span, span
        self.columns: NamedArrays = {}
        self.count = self._contiguous_count = self._stored_count = 0

    @property
    def last_time(self) -> int:
        return int(self.columns["time"][(self.count - 1) % self._capacity])

    def append_bar(self, values: Mapping[str, Any]) -> None:
        """Store the next bar. The first call fixes the columns' names, shapes and types."""
        values = {**values, "contiguous_count": self._contiguous_count}
        if not self.columns:
            self._allocate_columns({name: np.asarray(value)[None] for name, value in values.items()})
        for name, value in values.items():
            self.columns[name][self.count % self._capacity] = value
        self.count, self._contiguous_count = self.count + 1, self._contiguous_count + 1
        self._stored_count = min(self._stored_count + 1, self._capacity)

    def _allocate_columns(self, examples: NamedArrays) -> None:
        self.columns = {
            name: np.zeros((self._capacity, *rows.shape[1:]), rows.dtype) for name, rows in examples.items()
        }

    def mark_gap(self) -> None:
        """Record that bars are missing, so that no transition spans the gap."""
        self._contiguous_count = 0

    def get_recent_indices(self, max_count: int | None = None) -> Indices:
        """Return the indices of the last `max_count` bars, or of all, oldest first."""
        count = min(max_count or self._stored_count, self._stored_count)
        return np.arange(self.count - count, self.count) % self._capacity

    def get_recent_bars(self, max_count: int | None = None) -> NamedArrays:
        indices = self.get_recent_indices(max_count)
        return {name: column[indices] for name, column in self.columns.items()}

    def get_closed_indices(self) -> Indices:
        """Return the indices of the closed transitions, oldest first."""
        indices = self.get_recent_indices()
        return indices[: -self._span][self.columns["contiguous_count"][indices[self._span :]] >= self._span]

    def get_successors(self, indices: Indices) -> Indices:
        """Return (len(indices), span): the indices of the bars after each of `indices`."""
        return (indices[:, None] + np.arange(1, self._span + 1)) % self._capacity

    def export_state(self) -> NamedArrays:
        return self.get_recent_bars() | {"counters": np.array([self.count, self._contiguous_count], np.int64)}

    def restore_state(self, state: NamedArrays) -> None:
        """Restore `export_state`'s result, or its most recent bars if this buffer is smaller."""
        self.count, self._contiguous_count = state["counters"].tolist()
        stored = {name: rows[-self._capacity :] for name, rows in state.items() if name != "counters"}
        self._stored_count = len(stored["time"]) if stored else 0
        self._allocate_columns(stored)
        for name, rows in stored.items():
            self.columns[name][self.get_recent_indices()] = rows
