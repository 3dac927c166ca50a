"""`CNet.fit`: supervised training on arrays that stay on the device, with shuffling and early stopping."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.plan import Plan
from neuronet.engine.recurrent import zero_states
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layer_plans import record_layers
from neuronet.ops import Loss
from neuronet.ops.sampling import gather_samples
from neuronet.runner import PREDICT_BATCH_SIZE, LayerRunner
from neuronet.training import StepExecutor, TrainableNet

ROUND_STEP_COUNT = 64  # the steps that are enqueued between two updates of the progress bar
RowIndices = NDArray[np.uint32]


@dataclass(frozen=True)
class FitOptions:
    """The keyword arguments of `CNet.fit`."""

    epochs: int
    batch_size: int
    validation_fraction: float
    early_stopping_epochs: int | None
    shuffle: bool
    quiet: bool

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "early_stopping_epochs":
            value = getattr(self, name)
            is_disabled = value is None and name == "early_stopping_epochs"
            if not is_disabled and not (isinstance(value, int | np.integer) and value >= 1):
                raise NeuroNetError(f"{name} must be an integer of at least 1, got {value!r}")
        if not 0 <= self.validation_fraction < 1:
            raise NeuroNetError(f"validation_fraction must be at least 0 and below 1, got {self.validation_fraction}")


@dataclass
class FitHistory:
    """The mean loss of each epoch. The net has the weights of `best_epoch`, which indexes both lists."""

    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int = 0


class _DeviceDataset:
    """The arrays "x", "y" and optionally "second", on the device."""

    def __init__(self, runner: LayerRunner, arrays: dict[str, NDArray[Any]]) -> None:
        self._runner = runner
        self._widths = {name: array.shape[1] for name, array in arrays.items()}
        self._tables = {name: BufferView.from_array(runner.weights.device, array) for name, array in arrays.items()}

    def record_loss(self, rows: Tensor, train: bool | None) -> tuple[Tensor, float]:
        """Return the loss terms of the samples `rows`, and the factor on their mean that gives `backProp`'s loss."""
        tensors = {name: gather_samples(self._tables[name], rows, width) for name, width in self._widths.items()}
        *_, last_input, output = record_layers(self._runner.layers, tensors["x"], tensors.get("second"), train)
        custom_loss = self._runner.layers[-1].record_loss(last_input, output, tensors["y"])
        if custom_loss is not None:
            return custom_loss, 1.0
        difference = output - tensors["y"]
        return difference * difference, output.size / 2


def _split_into_streams(start: int, stop: int, stream_count: int) -> RowIndices:
    """Return (steps, streams) indices in which each column is a run of consecutive rows. Together they cover all."""
    step_count = -(-(stop - start) // stream_count)
    first_rows = np.linspace(start, stop - step_count, stream_count).round()
    return np.asarray(first_rows + np.arange(step_count)[:, None], np.uint32)


class _Validator:
    """Computes the mean loss of the rows `start` to `stop` out of train mode."""

    def __init__(self, runner: LayerRunner, dataset: _DeviceDataset, start: int, stop: int, batch_size: int) -> None:
        self._indices = _split_into_streams(start, stop, min(batch_size, stop - start))
        self._graph = Graph(runner.weights.device, self._indices.shape[1], learns=False, carries_state=True)
        self._rows = self._graph.create_input(1)
        self._loss_terms = dataset.record_loss(self._rows, train=False)[0].retain_values()
        self._plan = Plan(self._graph)

    def compute_loss(self) -> float:
        zero_states(self._graph)
        losses = np.empty(self._indices.shape)
        for step, rows in enumerate(self._indices):
            self._rows.write(rows[:, None])
            self._plan.run()
            losses[step] = self._loss_terms.read(len(rows)).mean(axis=1)
        first_occurrences = np.unique(self._indices, return_index=True)[1]  # streams can overlap by a row
        return float(losses.ravel()[first_occurrences].mean())


class _EpochTrainer:
    """Trains on the first `row_count` rows. For recurrent layers, each sample of a batch follows consecutive rows."""

    def __init__(self, net: TrainableNet, dataset: _DeviceDataset, row_count: int, options: FitOptions) -> None:
        weights = net.runner.weights
        self._is_recurrent = bool(net.runner.recurrent_states)
        self._shuffles, self._row_count = options.shuffle, row_count
        self.batch_size = min(options.batch_size, row_count)
        self.step_count = -(-row_count // self.batch_size)
        self._completed_steps = int(weights.steps.read(np.uint32).max())
        seed = int(weights.random.read(np.uint32)[0])
        self._rng = np.random.default_rng([seed, self._completed_steps])
        self._executor = StepExecutor(weights.device, self.batch_size, ROUND_STEP_COUNT, seed, {"rows": 1}, True)
        loss_terms, weight = dataset.record_loss(self._executor.inputs["rows"], train=None)
        self._executor.compile_step([net], {"loss": Loss(loss_terms, weight=weight)})
        counts = weights.read_arrays({name: array for name, array in weights.arrays.items() if name.endswith(".seen")})
        if counts and not any(count.any() for count in counts.values()):
            self._executor.initialize_statistics({"rows": self._choose_row_order()})

    def _choose_row_order(self) -> RowIndices:
        if self._is_recurrent:
            return _split_into_streams(0, self._row_count, self.batch_size).ravel()
        rows = self._rng.permutation(self._row_count) if self._shuffles else np.arange(self._row_count)
        return np.resize(rows.astype(np.uint32), self.step_count * self.batch_size)  # wraps around to fill the batch

    def train_epoch(self, learning_rate: float, progress_bar: "tqdm[Any]") -> float:
        """Return the mean training loss."""
        zero_states(self._executor.graph)
        rows, round_size = self._choose_row_order(), ROUND_STEP_COUNT * self.batch_size
        for start in range(0, len(rows), round_size):
            round_rows = rows[start : start + round_size]
            self._executor.run_steps(self._completed_steps, {"rows": round_rows}, learning_rate)
            self._completed_steps += len(round_rows) // self.batch_size
            progress_bar.update(len(round_rows) // self.batch_size)
        return self._executor.read_losses()["loss"]


def fit_net(
    net: TrainableNet, arrays: dict[str, NDArray[Any]], learning_rate: float, options: FitOptions
) -> FitHistory:
    """Train `net` on the validated `arrays`. However training ends, the net keeps the state of its best epoch."""
    runner, weights, row_count = net.runner, net.runner.weights, len(arrays["x"])
    training_count = row_count - math.ceil(round(options.validation_fraction * row_count, 6))
    if training_count < 1:
        raise NeuroNetError(f"validation_fraction {options.validation_fraction} leaves none of {row_count} samples")
    if not net.describe_update(weights.learning_rate).layer_indices:
        raise NeuroNetError("no layer has trainable weights: call TrainMode(True) and SetWeightsUpdate(True) first")
    dataset = _DeviceDataset(runner, arrays)
    trainer, validator = _EpochTrainer(net, dataset, training_count, options), None
    if training_count < row_count:
        stream_count = -(-(row_count - training_count) // trainer.step_count)  # streams as long as in training
        batch_size = stream_count if runner.recurrent_states else PREDICT_BATCH_SIZE
        validator = _Validator(runner, dataset, training_count, row_count, batch_size)

    history, best_loss, best_storage = FitHistory(), math.inf, weights.storage.read()
    try:
        with tqdm(total=options.epochs * trainer.step_count, unit="step", disable=options.quiet) as progress_bar:
            for epoch in range(options.epochs):
                losses = {"loss": trainer.train_epoch(learning_rate, progress_bar)}
                history.training_loss.append(losses["loss"])
                if validator:
                    losses["validation"] = validator.compute_loss()
                    history.validation_loss.append(losses["validation"])
                if not np.isfinite(list(losses.values())).all():
                    raise NeuroNetError(
                        f"the loss of epoch {epoch} is not finite: scale the data or lower learning_rate"
                    )
                progress_bar.set_postfix(losses, refresh=False)
                if not validator or losses["validation"] < best_loss:
                    history.best_epoch, best_storage = epoch, weights.storage.read()
                    best_loss = losses.get("validation", math.inf)
                elif epoch - history.best_epoch == options.early_stopping_epochs:
                    break
    finally:
        weights.storage.write(best_storage)
    return history
