"""The baseline agent: an agent's nets in PyTorch, with the Study losses of trajectory/learning."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch_baseline.components import RunningBatchNorm
from benchmarks.pytorch_baseline.layers import VAELayer, compute_kl_divergence
from benchmarks.pytorch_baseline.net import BaselineNet
from benchmarks.rows import build_dataset
from neuronet.training import SampleArrays
from trajectory.agent.alpha import POSITION_COLUMNS, blend_positions
from trajectory.agent.model import Agent
from trajectory.agent.nets import KL_WEIGHT
from trajectory.features.standard import BODY
from trajectory.learning.actor_critic.losses import (
    BEST_SIDE_WEIGHT,
    LOGIT_LIMIT,
    MISCALIBRATION_WEIGHT,
    POSITION_WINDOW_LENGTH,
    SATURATION_WEIGHT,
)
from trajectory.learning.actor_critic.residual import subtract_drift
from trajectory.learning.actor_critic.rollout import build_rollout_rows
from trajectory.learning.actor_critic.sampler import Sampler
from trajectory.learning.actor_critic.sampling import MIN_STOP_FRACTION
from trajectory.learning.dataset import TrainingDataset

POOL_SIZE = 1 << 16
PRICE_TOLERANCE = 1e-3


def create_frozen_view(net: BaselineNet) -> BaselineNet:
    """Return a net that shares `net`'s storage and propagates gradients, but updates no weights or statistics."""
    shared: dict[int, object] = {id(w): nn.Parameter(w.detach(), requires_grad=False) for w in net.parameters()}
    frozen_net = copy.deepcopy(net, shared | {id(buffer): buffer for buffer in net.buffers()})
    for module in frozen_net.modules():
        if isinstance(module, RunningBatchNorm):
            module.updates_statistics = False
    return frozen_net


def compute_action_features(action: Tensor) -> Tensor:
    net = action[..., :1] - action[..., 3:4]
    levels = F.pad((2 * torch.where(net > 0, action[..., 1:3], action[..., 4:6]) + 2e-3).log(), (1, 0), value=1.0)
    return torch.cat([net * levels, net.abs() * levels], -1)


def draw_sample_pool(agent: Agent, dataset: TrainingDataset) -> SampleArrays:
    return {
        **Sampler(agent, dataset, [0]).draw_samples(0, POOL_SIZE),
        "calibration_slope": np.full(POOL_SIZE, 0.8, np.float32),
    }


class BaselineAgent(nn.Module):
    """All bars and a pool of samples are on the device in advance, so a step only indexes them."""

    def __init__(self, agent: Agent, device: str) -> None:
        super().__init__()
        self.agent = agent
        self.nets = nn.ModuleDict({name: BaselineNet.from_net(net) for name, net in agent.nets.items()})
        self.nets.to(device)
        self.frozen_evaluators = nn.ModuleDict(
            {name: create_frozen_view(self.get_net(name)) for name in ("critic", "director")}
        )
        self.heads = sorted(name for name in agent.nets if name.startswith("frc"))
        self.samplers = [i for i, layer in enumerate(self.get_net("actor").layers) if isinstance(layer, VAELayer)]

        def to_tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values.astype(np.float32 if values.dtype.kind == "f" else np.int64), device=device)

        dataset, settings, terms = build_dataset(agent), agent.settings, agent.metadata.terms
        self.pool = {name: to_tensor(values) for name, values in draw_sample_pool(agent, dataset).items()}
        self.features, self.times = to_tensor(dataset.features), to_tensor(dataset.bars.time)
        rollout_rows = build_rollout_rows(dataset.bars, dataset.spreads, terms)
        if signals := Sampler(agent, dataset, [0]).signals:
            subtract_drift(rollout_rows[1:], signals.drift[:-1] * dataset.bars.close[:-1] / dataset.bars.point)
        self.prices = to_tensor(rollout_rows)
        self.past_offsets, self.future_offsets = (
            to_tensor(np.arange(settings.HistoryBars)),
            to_tensor(1 + np.arange(agent.horizon)),
        )
        self.discount, self.position = (
            to_tensor(settings.DiscFactor ** np.arange(agent.horizon)),
            to_tensor(np.zeros(1)),
        )
        self.mean, self.scale = (
            to_tensor(np.tile(v, settings.NForecast))
            for v in (agent.metadata.feature_means, 1 / np.array(agent.metadata.feature_stds))
        )
        move = np.outer(settings.DiscFactor ** np.arange(settings.NForecast), np.arange(settings.BarDescr) == BODY)
        self.move = to_tensor(move.ravel() / np.linalg.norm(move))
        self.full_lots, self.levels = to_tensor(np.eye(6)[::3, None]), to_tensor(np.array([0.0, 1, 1, 0, 1, 1]))

        # Plain numbers, which torch.compile takes as constants.
        self.latent_layer = settings.LatentLayer % len(agent.nets["encoder"].layers)
        names = "Forecast", "Move", "Cost", "Veto", "Drift", "Stops", "Teacher"
        self.weights = {name: getattr(settings, f"{name}Weight") for name in names}
        self.position_column, self.max_stop_distances = (
            POSITION_COLUMNS.start,
            (agent.metadata.rule.max_tp, agent.metadata.rule.max_sl),
        )
        self.tick, self.stops_level = terms.tick_size * 10**terms.digits or 1.0, max(terms.stops_level, 1)
        self.gap_at_open, self.forecast_bars = terms.gap_fill == "open", settings.NForecast

    def get_net(self, name: str) -> BaselineNet:
        return self.nets[name]  # type: ignore[return-value]

    def gather_window(self, row: Tensor) -> tuple[Tensor, Tensor]:
        rows = row[:, None] - self.past_offsets
        return self.features[rows].flatten(1), self.times[rows]

    def encode_window(self, window: Tensor, times: Tensor) -> Tensor:
        z: Tensor = self.get_net("latent")(
            self.get_net("encoder").compute_outputs(window, times, self.latent_layer)[-1]
        )
        return z

    def compute_action(self, account: Tensor, window: Tensor, times: Tensor) -> Tensor:
        action: Tensor = self.get_net("actor")(account, self.encode_window(window, times))
        return action

    def compute_gain(self, row: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """cl/rollout.cl's gain and stopped for actions (copies, batch, 6), vectorised over the future bars."""
        gap, high, low, close, spreads, tie_breaker = self.prices[row[:, None] + self.future_offsets].unbind(-1)
        is_buy = action[..., :1] > action[..., 3:4]
        side, levels = torch.where(is_buy, 1.0, -1.0), torch.where(is_buy, action[..., 1:3], action[..., 4:6])
        tp, sl = (
            (levels[..., i, None] * self.max_stop_distances[i] / self.tick + 0.5).floor() * self.tick for i in range(2)
        )
        min_distance, spread = (
            self.stops_level + spreads[:, :1] + PRICE_TOLERANCE,
            torch.where(is_buy, spreads[:, :1], spreads),
        )
        take_profit_level, stop_loss_level, gap = (
            spread + tp,
            spread - sl,
            torch.where(self.future_offsets > 1, gap, 0.0),
        )
        closed = side * (gap + close).cumsum(-1)
        opened = closed - side * close
        hits_take_profit = opened + torch.where(is_buy, high, -low) >= take_profit_level - PRICE_TOLERANCE
        hits_stop_loss = opened + torch.where(is_buy, low, -high) <= stop_loss_level + PRICE_TOLERANCE
        level_distance = take_profit_level - stop_loss_level
        walk_probability = (opened - stop_loss_level) / level_distance
        span = level_distance / (high - low).clamp(min=PRICE_TOLERANCE)
        take_profit_probability = walk_probability * (1 - 2 * (1 - walk_probability) * span**3)
        exit_level = torch.where(
            hits_stop_loss & ((tie_breaker >= take_profit_probability) | ~hits_take_profit),
            stop_loss_level,
            torch.where(hits_take_profit, take_profit_level, closed),
        )
        exit_level = torch.where(
            opened <= stop_loss_level + PRICE_TOLERANCE, opened if self.gap_at_open else stop_loss_level, exit_level
        )
        exit_level = torch.where(
            opened >= take_profit_level - PRICE_TOLERANCE, opened if self.gap_at_open else take_profit_level, exit_level
        )
        hit = (hits_take_profit | hits_stop_loss).float()
        is_open = (hit.cumsum(-1) == hit) & (tp > 2 * min_distance) & (sl > min_distance)
        weight = is_open * self.discount
        return ((exit_level - opened + side * gap) * weight).sum(-1), (hit * weight).sum(-1)

    def _compute_actor_losses(self, samples: dict[str, Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Actor loss that Study reports, and the sum of the unreported regularisers."""
        account, cost, calibration_slope, weight = (
            samples["account"],
            samples["cost"],
            samples["calibration_slope"],
            self.weights,
        )
        outputs = self.get_net("actor").compute_outputs(account, z)
        action = outputs[-1]
        net, current_position = (
            action[:, 0] - action[:, 3],
            account[:, self.position_column] - account[:, self.position_column + 1],
        )
        buy, sell = self.frozen_evaluators["critic"](compute_action_features(action * self.levels + self.full_lots), z)[
            ..., 0
        ]
        veto_penalty = (0.5 - self.frozen_evaluators["director"](compute_action_features(action), z)[:, 0]).relu()
        mean_position = torch.lerp(self.position, net.detach().mean(), min(1.0, len(net) / POSITION_WINDOW_LENGTH))
        self.position.copy_(mean_position)
        has_alpha_model = "alpha_position" in samples
        position = blend_positions(net, samples["alpha_position"]) if has_alpha_model else net
        loss = (
            weight["Cost"] * cost * (position - current_position).abs()
            + net.abs()
            * (weight["Veto"] * veto_penalty + MISCALIBRATION_WEIGHT * cost * (1 - calibration_slope).square())
            + 2 * weight["Drift"] * mean_position * net
            - calibration_slope * (position.relu() * buy + (-position).relu() * sell)
        )
        if has_alpha_model:
            loss = loss - position * samples["alpha_value"]
        stops = (2 * action.unflatten(1, (2, 3))[..., 1:] + 2e-6).log()
        regularizers = [
            4 * weight["Stops"] * stops.square() + (math.log(4 * MIN_STOP_FRACTION) - stops).relu().square(),
            SATURATION_WEIGHT * (action[:, ::3].logit(1e-6).abs() - LOGIT_LIMIT).relu().square(),
            -BEST_SIDE_WEIGHT * torch.maximum(buy, sell),
            *[KL_WEIGHT * compute_kl_divergence(outputs[i]) for i in self.samplers],
        ]
        if weight["Teacher"]:  # the baseline skips the teacher's search and uses a sampled action
            regularizers.append(
                weight["Teacher"] * calibration_slope[:, None] * (action - samples["sampled_actions"][:, 0]).square()
            )
        return loss.mean(), torch.stack([term.mean() for term in regularizers]).sum()

    def compute_losses(self, sample_indices: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the total loss and the reported losses for the pool's rows `sample_indices`."""
        samples = {name: values[sample_indices] for name, values in self.pool.items()}
        row, sampled_actions = samples["row"], samples["sampled_actions"].transpose(0, 1)
        outputs = self.get_net("encoder").compute_outputs(*self.gather_window(row))
        raw = outputs[self.latent_layer]
        future = (
            self.features[row[:, None] + self.future_offsets[: self.forecast_bars]].flatten(1) - self.mean
        ) * self.scale
        forecasts = [self.get_net(name)(raw) for name in self.heads] or [(outputs[-1] - self.mean) * self.scale]
        residuals = [forecast - future[:, : forecast.shape[1]] for forecast in forecasts]
        errors, move = (
            torch.stack([residual.square().mean(1) for residual in residuals]),
            (residuals[-1] @ self.move).square(),
        )

        z, action_features, (points, stopped) = (
            self.get_net("latent")(raw),
            compute_action_features(sampled_actions),
            self.compute_gain(row, sampled_actions),
        )
        gain = points / samples["unit"]
        reward = (sampled_actions[..., 0] - sampled_actions[..., 3]).abs() * (gain - samples["cost"] * stopped)
        critic = (self.get_net("critic")(action_features, z)[..., 0] - reward).square()
        director = (
            self.get_net("director")(action_features, z.detach())[..., 0] - (gain > samples["cost"]).float()
        ).square()
        fitted = self.weights["Forecast"] * errors.sum(0) + self.weights["Move"] * move + (critic + director).mean(0)
        actor, regularizers = self._compute_actor_losses(samples, z.detach())
        reported = {"forecast": errors[-1].mean(), "critic": critic.mean(), "director": director.mean(), "actor": actor}
        return (samples["training_mask"] * fitted).mean() + actor + regularizers, reported
