"""Pre-training on rounds of newly sampled synthetic series, with three losses."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.engine.device import Device
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from neuronet.layers.forecast import HEAD_WIDTH, REGIME_COUNT, CNeuronMinMaxScale, split_heads
from neuronet.training import SampleArrays, StepExecutor
from trajectory.bars.series import Float64Array
from trajectory.forecasting.forecaster import MIN_HISTORY, Forecaster, standardise_windows
from trajectory.forecasting.models import (
    TRAINING_SETTINGS,
    TRAINING_TIMEFRAMES,
    ForecasterSettings,
    build_forecaster_settings,
)
from trajectory.forecasting.priors import sample_series
from trajectory.learning.checkpoints import merge_settings, validate_model_path, validate_resume, validate_seed
from trajectory.learning.loop import run_training

ROUND_SAMPLE_COUNT = 2048  # series that are sampled and shuffled together
SHORT_HISTORY_FRACTION = 0.2
MAX_TARGET_STD = 12  # in standard deviations of the history; a larger target would dominate the batch's gradient
AUXILIARY_LOSS_WEIGHT = 0.1


def classify_regimes(past: Float64Array, future: Float64Array) -> NDArray[np.int64]:
    """Return 0 (down), 1 (flat) or 2 (up). Flat is a move within half the standard deviation of a random walk."""
    threshold = 0.5 * np.diff(past).std(1, keepdims=True) * np.sqrt(1 + np.arange(future.shape[1]))
    move = future - past[:, -1:]
    return np.asarray(1 + (move > threshold) - (move < -threshold))


def sample_examples(
    rng: np.random.Generator, settings: ForecasterSettings, count: int, history: int, horizon: int
) -> SampleArrays:
    """Sample `count` training examples. Some histories are truncated and padded, like those of a short file."""
    values, times = sample_series(
        rng, count, history + horizon, TRAINING_TIMEFRAMES[settings.arch], settings.MarketShare
    )
    first_index = rng.integers(0, history - MIN_HISTORY, (count, 1)) * (rng.random((count, 1)) < SHORT_HISTORY_FRACTION)
    indices = np.maximum(np.arange(history + horizon), first_index)
    values, times = np.take_along_axis(values, indices, 1), np.take_along_axis(times, indices, 1)
    values[:, 0] += rng.uniform(0.1, 1, count) * (np.ptp(values[:, :history], axis=1) == 0)
    past, window_mean, window_std = standardise_windows(values[:, :history])
    future = ((values[:, history:] - window_mean) / window_std).clip(-MAX_TARGET_STD, MAX_TARGET_STD)
    labels = np.eye(REGIME_COUNT, dtype=np.float32)[classify_regimes(past, future)].reshape(count, -1)
    float_fields = {"past": past.astype(np.float32), "future": future.astype(np.float32), "labels": labels}
    return float_fields | {"times": times.astype(np.uint32)}


def _compute_losses(heads: Tensor, future: Tensor, labels: Tensor, squared: bool) -> dict[str, ops.Loss]:
    mean, log_variance, logits = split_heads(heads)
    error = mean - future
    negative_log_likelihood = 0.5 * (log_variance + error * error * ops.exp(-log_variance) + math.log(2 * math.pi))
    cross_entropy = -REGIME_COUNT * labels * ops.log(ops.softmax(logits, REGIME_COUNT) + 1e-12)
    return {
        "mean": ops.Loss(error * error if squared else abs(error)),
        "interval": ops.Loss(negative_log_likelihood, weight=AUXILIARY_LOSS_WEIGHT),
        "regime": ops.Loss(cross_entropy, weight=AUXILIARY_LOSS_WEIGHT),
    }


class Pretraining:
    """Trains a forecaster up to `settings.Samples`, with a learning rate that decays linearly to 0.

    The seed and the completed sample count determine a round's series, so a resumed run equals an uninterrupted one.
    """

    def __init__(self, forecaster: Forecaster) -> None:
        net, self.batch = forecaster.net, forecaster.settings.Batch
        self.forecaster, self.nets, self.total_samples = forecaster, [net], forecaster.settings.Samples
        self._sizes = history, horizon = net.runner.input_size, net.Layer(-1).Neurons() // HEAD_WIDTH
        fields = {"past": history, "future": horizon, "labels": REGIME_COUNT * horizon, "times": history + horizon}
        self.steps = StepExecutor(
            net.GetOpenCL(), self.batch, -(-ROUND_SAMPLE_COUNT // self.batch), forecaster.seed, fields
        )
        self.steps.compile_step(self.nets, self._record_losses(**self.steps.inputs))
        self._next_samples = self._sample_round(self.completed_samples)
        if not self.completed_samples:
            self.steps.initialize_statistics(self._next_samples)

    @property
    def completed_samples(self) -> int:
        return self.forecaster.samples

    def _record_losses(self, past: Tensor, future: Tensor, labels: Tensor, times: Tensor) -> dict[str, ops.Loss]:
        """Use the papers' losses: squared error on the scaled values for Mamba4Cast, absolute error for LightGTS."""
        net = self.forecaster.net
        if isinstance(scaler := net.Layer(1), CNeuronMinMaxScale):
            return _compute_losses(
                net.record_forward(past, times, last=-2)[-1], scaler.scale_values(future), labels, squared=True
            )
        return _compute_losses(net.record_forward(past)[-1], future, labels, squared=False)

    def _sample_round(self, completed_samples: int) -> SampleArrays:
        steps = min(self.steps.max_step_count, max(1, -(-(self.total_samples - completed_samples) // self.batch)))
        rng = np.random.default_rng([self.forecaster.seed, completed_samples])
        return sample_examples(rng, self.forecaster.settings, steps * self.batch, *self._sizes)

    def train_round(self) -> dict[str, float]:
        self._pending_sample_count = self.completed_samples + len(self._next_samples["past"])
        progress = (
            np.arange(self.completed_samples, self._pending_sample_count, self.batch)[:, None] / self.total_samples
        )
        self.steps.run_steps(
            self.completed_samples // self.batch,
            self._next_samples,
            self.forecaster.settings.LearningRate * (1 - progress),
        )
        self._next_samples = self._sample_round(self._pending_sample_count)
        return self.steps.read_losses()

    def commit_round(self, losses: dict[str, float]) -> None:
        self.forecaster.samples, self.forecaster.losses = self._pending_sample_count, losses


def pretrain_forecaster(
    path: StrPath, overrides: dict[str, Any], seed: int | None, device: Device | str | None, quiet: bool
) -> Forecaster:
    """Resume the forecaster at `path`, or create it, and train it to `Samples`."""
    validate_seed(seed)
    validate_model_path(path)
    with lock_output(path):
        forecaster = _load_or_create_forecaster(path, overrides, seed, device)
        if forecaster.samples >= forecaster.settings.Samples:
            message, job = f"{path} has finished {forecaster.samples:,} samples; --samples adds more.", None
        else:
            message, job = f"{forecaster.settings.arch} on {forecaster.net.GetOpenCL().name}.", Pretraining(forecaster)
        if not quiet:
            print(message, file=sys.stderr)
        if job:
            run_training(job, lambda: forecaster.save(path), None if quiet else "Pretrain")
    return forecaster


def _load_or_create_forecaster(
    path: StrPath, overrides: dict[str, Any], seed: int | None, device: Device | str | None
) -> Forecaster:
    if not Path(path).exists():
        return Forecaster(build_forecaster_settings(overrides), seed or 0, device)
    forecaster = Forecaster.load(path, device)
    validate_resume({"seed": forecaster.seed}, {"seed": seed})
    stored = forecaster.settings
    forecaster.settings = merge_settings(stored, overrides, TRAINING_SETTINGS)
    changed_names = [name for name in overrides if getattr(forecaster.settings, name) != getattr(stored, name)]
    if changed_names and forecaster.samples >= forecaster.settings.Samples:
        raise NeuroNetError(
            f"{changed_names[0]} would have no effect: {path} has finished {forecaster.samples:,} samples. "
            "Give a larger --samples, or use a new --model path"
        )
    return forecaster
