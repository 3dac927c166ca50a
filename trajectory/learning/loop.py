"""The loop of every long training: progress, checkpoints, interrupts, and rollback after a non-finite loss."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tqdm import tqdm

from neuronet.errors import NeuroNetError
from neuronet.net import CNet
from trajectory.interrupts import DeferredInterrupt, defer_interrupts

CHECKPOINT_INTERVAL_SECONDS = 30


class TrainingJob(Protocol):
    @property
    def nets(self) -> Sequence[CNet]: ...

    @property
    def completed_samples(self) -> int: ...

    @property
    def total_samples(self) -> int: ...

    def train_round(self) -> dict[str, float]:
        """Run a short round of training steps and return its mean losses."""

    def commit_round(self, losses: dict[str, float]) -> None:
        """Record the progress of the last `train_round`, whose `losses` are finite."""


class Checkpointer:
    """Saves at intervals and on an interrupt. Call `commit_state` whenever the nets are in a consistent state."""

    def __init__(self, nets: Iterable[CNet], save: Callable[[], None], interrupt: DeferredInterrupt) -> None:
        self._weights, self._save, self._interrupt = [net.runner.weights for net in nets], save, interrupt
        self._committed_values = [weights.storage.read() for weights in self._weights]
        self._last_save_time = time.monotonic()

    def commit_state(self, losses: dict[str, float], commit_progress: Callable[[dict[str, float]], None]) -> None:
        """Call `commit_progress` if all `losses` are finite; otherwise save the last committed weights and raise."""
        if non_finite_names := [name for name, value in losses.items() if not math.isfinite(value)]:
            for weights, values in zip(self._weights, self._committed_values, strict=True):
                weights.storage.write(values)
            self._save()
            raise NeuroNetError(
                f"the {non_finite_names[0]} loss is not finite; the model keeps its last finite weights. "
                "Check the costs and any custom reward or feature, or lower the learning rate"
            )
        commit_progress(losses)
        self._committed_values = [weights.storage.read() for weights in self._weights]
        is_interrupted = self._interrupt.is_requested
        if is_interrupted or time.monotonic() - self._last_save_time > CHECKPOINT_INTERVAL_SECONDS:
            self._save()
            self._last_save_time = time.monotonic()
        if is_interrupted:
            self._interrupt.raise_if_requested()


@contextmanager
def manage_checkpoints(nets: Iterable[CNet], save: Callable[[], None]) -> Iterator[Checkpointer]:
    """Defer interrupts to the next `commit_state`, and call `save` once more when the block ends."""
    with defer_interrupts() as interrupt:
        yield Checkpointer(nets, save, interrupt)
        save()


def run_training(job: TrainingJob, save: Callable[[], None], label: str | None = None, unit: str = "samples") -> None:
    """Run `job` to completion. With a `label`, its progress in `unit` is shown on stderr."""
    progress_bar = tqdm(
        desc=label,
        total=job.total_samples,
        initial=job.completed_samples,
        unit=f" {unit}",
        unit_scale=job.total_samples >= 1000,
        mininterval=1,
        disable=not label,
    )
    with progress_bar, manage_checkpoints(job.nets, save) as checkpointer:
        while job.completed_samples < job.total_samples:
            losses = job.train_round()
            checkpointer.commit_state(losses, job.commit_round)
            progress_bar.set_postfix(losses, refresh=False)
            progress_bar.update(job.completed_samples - progress_bar.n)
