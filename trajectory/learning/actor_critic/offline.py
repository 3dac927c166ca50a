"""Study's training step, for every architecture."""

import math

import numpy as np

from neuronet import ops
from neuronet.engine.tensor import Tensor
from neuronet.ops import Loss
from neuronet.training import SampleArrays, StepExecutor
from trajectory.agent.inputs import DeviceHistory, DeviceTable
from trajectory.agent.metadata import TrainingRun
from trajectory.agent.model import Agent
from trajectory.architectures import get_learning_rate_factor
from trajectory.features.standard import BODY
from trajectory.learning.actor_critic.calibration import (
    HOLDOUT_INTERVAL,
    SUM_NAMES,
    estimate_calibration_slope,
    record_calibration_sums,
    update_calibration_sums,
)
from trajectory.learning.actor_critic.losses import MeanPosition, compute_actor_losses, compute_reward
from trajectory.learning.actor_critic.residual import ADVANTAGE_NAMES, ALPHA_FIELDS, subtract_drift, update_advantage
from trajectory.learning.actor_critic.rollout import build_rollout_rows, compute_outcome
from trajectory.learning.actor_critic.sampler import Sampler
from trajectory.learning.actor_critic.sampling import SAMPLED_ACTION_COUNT
from trajectory.learning.dataset import TrainingDataset
from trajectory.ops.actions import encode_action
from trajectory.ops.teacher import compute_teacher_action
from trajectory.settings import NActions

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 32, 256
BARS_PER_STEP = 20
WARM_UP_STEPS = 50
CALIBRATION_WARM_UP_FRACTION = 0.6  # of a run
PRIOR_SLOPE, PRIOR_STD, FULL_PRIOR_BAR_COUNT = (
    0.75,
    0.3,
    20_000,
)  # the prior slope is proportionally lower with fewer bars
CALIBRATION_WINDOW_FRACTION = 0.15  # of a run
ROUND_SAMPLE_COUNT = 4096  # samples, but at least 16 steps
CURVE_POINTS = 200


def create_run(agent: Agent, dataset: TrainingDataset) -> TrainingRun:
    """Return a new run of the configured size. By default a GPU takes larger batches and fewer steps."""
    settings = agent.settings
    batch = settings.Batch or (GPU_BATCH_SIZE if agent.nets.device.is_gpu else CPU_BATCH_SIZE)
    steps = -(-settings.Samples // batch) or math.ceil(settings.Steps * math.sqrt(CPU_BATCH_SIZE / batch))
    return TrainingRun(dataset.checksum, batch, steps)


def compute_peak_learning_rate(agent: Agent, net_name: str, run: TrainingRun, bar_count: int) -> float:
    """Scale `LearningRate` with the batch size. The encoder's is lowered on few bars per step, against overfitting."""
    scale = min(run.batch_size / CPU_BATCH_SIZE, 16) ** 0.25
    if net_name == "encoder":
        scale = min(scale, bar_count / (BARS_PER_STEP * run.total_steps))
    return float(agent.settings.LearningRate * scale * get_learning_rate_factor(agent.metadata.arch, net_name))


class OfflineTrainer:
    """Advances a Study run by one round of steps at a time."""

    def __init__(self, agent: Agent, dataset: TrainingDataset, run: TrainingRun) -> None:
        self.agent, self.run, self.batch, self._dataset = agent, run, run.batch_size, dataset
        names = [name for name in agent.nets if name != "twin"]
        self.nets = [agent.nets[name] for name in names]
        self._rates = np.array([compute_peak_learning_rate(agent, name, run, len(dataset.bars)) for name in names])
        self._previous_sample_count = (
            int(agent.metadata.loss_curves.get("samples", [0])[-1]) - run.completed_steps * run.batch_size
        )
        self._sampler = Sampler(agent, dataset, [agent.metadata.seed, self._previous_sample_count])
        self._mean_position = MeanPosition(agent, run.mean_position)
        fields: dict[str, int | tuple[int, int]] = dict.fromkeys(
            ("row", "training_mask", "validation_mask", "calibration_slope", "unit", "cost"), 1
        )
        fields |= {"sampled_actions": (SAMPLED_ACTION_COUNT, NActions), "account": agent.account_size}
        fields |= ALPHA_FIELDS if agent.settings.AlphaModel else {}
        max_step_count = max(16, ROUND_SAMPLE_COUNT // run.batch_size)
        self.steps = StepExecutor(
            agent.nets.device, run.batch_size, max_step_count, agent.metadata.seed + self._previous_sample_count, fields
        )
        self.steps.compile_step(self.nets, self._record_losses(self.steps.inputs))
        self._next_samples = self._draw_round(run.completed_steps)
        if not agent.metadata.loss_curves:
            self.steps.initialize_statistics(self._add_calibration_slope(self._next_samples))

    @property
    def completed_samples(self) -> int:
        return self.run.completed_steps * self.batch

    @property
    def total_samples(self) -> int:
        return self.run.total_steps * self.batch

    def _record_losses(self, inputs: dict[str, Tensor]) -> dict[str, Loss]:
        agent, nets, settings, bars = self.agent, self.agent.nets, self.agent.settings, self._dataset.bars
        row, unit, cost, training_mask = inputs["row"], inputs["unit"], inputs["cost"], inputs["training_mask"]
        history = DeviceHistory(nets.device, self._dataset.features, bars.time)
        rollout_rows = build_rollout_rows(bars, self._dataset.spreads, agent.metadata.terms)
        if signals := self._sampler.signals:
            subtract_drift(rollout_rows[1:], signals.drift[:-1] * bars.close[:-1] / bars.point)
        future_bars = DeviceTable(nets.device, rollout_rows).gather_rows(row, 1, agent.horizon)
        z, forecasts = nets.encode_and_forecast(*history.gather_window(row, settings.HistoryBars), train=True)
        future_features = history.features.gather_rows(row, 1, settings.NForecast)
        losses = {"forecast": self._record_forecast_loss(forecasts, future_features, training_mask)}

        outcome = compute_outcome(inputs["sampled_actions"], future_bars, unit, cost, agent)[0]
        reward, encoded_action = compute_reward(settings, outcome), encode_action(inputs["sampled_actions"])
        value, z = nets["critic"].record_forward(encoded_action, z)[-1], z.detach()
        losses["critic"] = Loss(value, reward, sample_weights=training_mask)
        probability = nets["director"].record_forward(encoded_action, z)[-1]
        losses["director"] = Loss(probability, outcome.gain > cost, sample_weights=training_mask)

        def compute_value(encoded_action: Tensor) -> Tensor:
            return nets["critic"].record_forward(encoded_action, z, frozen=True)[-1]

        action = nets["actor"].record_forward(inputs["account"], z)[-1]
        losses |= compute_actor_losses(agent, action, z, inputs, future_bars, compute_value, self._mean_position)
        if settings.TeacherWeight:
            teacher_action = compute_teacher_action(future_bars, settings.NForecast, cost * unit, agent.metadata.rule)
            losses["teacher"] = Loss(action, teacher_action, settings.TeacherWeight, inputs["calibration_slope"])
        return losses | record_calibration_sums(value, reward, inputs["validation_mask"])

    def _record_forecast_loss(self, forecasts: list[Tensor], future: Tensor, training_mask: Tensor) -> Loss:
        """Fit each head to its standardized future bars, and the longest also to their discounted total move."""
        agent, settings, graph = self.agent, self.agent.settings, future.graph
        shift = ops.spread(graph, -np.tile(agent.metadata.feature_means, settings.NForecast))
        scale = ops.spread(graph, 1 / np.tile(agent.metadata.feature_stds, settings.NForecast))
        future = (future + shift) * scale
        if not agent.nets.heads:
            forecasts = [(forecasts[0] + shift) * scale]
        discount = np.zeros((settings.NForecast, settings.BarDescr))
        discount[:, BODY] = settings.DiscFactor ** np.arange(settings.NForecast)
        weights = ops.spread(graph, discount / np.linalg.norm(discount))
        move_error = ops.einsum("mk,nk->mn", forecasts[-1] - future, weights, m=1, n=1, k=weights.size)
        Loss(move_error * move_error, weight=settings.MoveWeight, sample_weights=training_mask)
        return [Loss(y, ops.columns(future, 0, y.size), settings.ForecastWeight, training_mask) for y in forecasts][-1]

    def _draw_round(self, step: int) -> SampleArrays:
        count = min(self.steps.max_step_count, self.run.total_steps - step)
        return self._sampler.draw_samples(step * self.batch, max(count, 1) * self.batch)

    def _add_calibration_slope(self, samples: SampleArrays) -> SampleArrays:
        """Add the slope to `samples`. It starts at 1, because an Actor that ignores the Critic does not recover."""
        calibration_slope = max(
            self.agent.metadata.calibration_slope,
            1 - (self.run.completed_steps / self.run.total_steps / CALIBRATION_WARM_UP_FRACTION) ** 2,
        )
        return {**samples, "calibration_slope": np.full(len(samples["row"]), calibration_slope, np.float32)}

    def train_round(self) -> dict[str, float]:
        """Run one round and return its mean losses. The run advances only in `commit_round`."""
        run, self._round_step_count = self.run, len(self._next_samples["row"]) // self.batch
        step = run.completed_steps + np.arange(self._round_step_count)
        schedule = np.minimum(1 - step / run.total_steps, (step + 1) / WARM_UP_STEPS)
        self.steps.run_steps(
            run.completed_steps, self._add_calibration_slope(self._next_samples), schedule[:, None] * self._rates
        )
        self._next_samples = self._draw_round(run.completed_steps + self._round_step_count)
        self._means = self.steps.read_losses()
        self._sums = update_calibration_sums(run.calibration_sums, self._means, *self._get_round_and_window_lengths())
        bar_count, gamma = len(self._dataset.bars), self.agent.settings.DiscFactor
        prior_slope = PRIOR_SLOPE * min(bar_count / FULL_PRIOR_BAR_COUNT, 1)
        slope = estimate_calibration_slope(prior_slope, PRIOR_STD, self._sums, gamma, bar_count / HOLDOUT_INTERVAL)
        losses = {name: value for name, value in self._means.items() if name not in SUM_NAMES + ADVANTAGE_NAMES}
        return losses | {"trust": slope}

    def _get_round_and_window_lengths(self) -> tuple[int, float]:
        """Return the last round's sample count, and the sample count over which held-out evidence decays."""
        return self._round_step_count * self.batch, self.total_samples * CALIBRATION_WINDOW_FRACTION

    def commit_round(self, losses: dict[str, float]) -> None:
        run, metadata, curves = self.run, self.agent.metadata, self.agent.metadata.loss_curves
        run.completed_steps += self._round_step_count
        run.mean_position, run.calibration_sums = self._mean_position.read_value(), self._sums
        metadata.calibration_slope = losses["trust"]
        validation_bar_count = len(self._dataset.bars) / HOLDOUT_INTERVAL
        update_advantage(metadata, self._means, *self._get_round_and_window_lengths(), validation_bar_count)
        for name, value in {"samples": self._previous_sample_count + self.completed_samples, **losses}.items():
            curve = curves.setdefault(name, [])
            curve.append(float(value))
            if len(curve) > 2 * CURVE_POINTS:
                del curve[-2::-2]
