"""The reward and the Actor's loss, which Study and StudyOnline share."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from neuronet import ops
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Weights
from neuronet.errors import NeuroNetError
from neuronet.ops import Loss
from trajectory import ideas
from trajectory.agent.alpha import POSITION_COLUMNS, blend_positions
from trajectory.agent.model import Agent
from trajectory.learning.actor_critic.residual import record_advantage_sums, replace_position
from trajectory.learning.actor_critic.rollout import (
    ActionOutcome,
    compute_default_reward,
    compute_net_position,
    compute_outcome,
)
from trajectory.learning.actor_critic.sampling import MIN_STOP_FRACTION
from trajectory.ops.actions import encode_action
from trajectory.settings import NActions, Settings

POSITION_WINDOW_LENGTH = 256
LOGIT_LIMIT, SATURATION_WEIGHT = 4, 0.003  # penalizes logits beyond the limit, where the gradient vanishes
BEST_SIDE_WEIGHT, MISCALIBRATION_WEIGHT = 0.3, 2.0
CriticFunction = Callable[[Tensor], Tensor]


def compute_reward(settings: Settings, outcome: ActionOutcome) -> Tensor:
    reward = (ideas.reward[settings.Reward] if settings.Reward else compute_default_reward)(outcome)
    if not isinstance(reward, Tensor) or reward.size != 1:
        raise NeuroNetError(
            f"the reward {settings.Reward} must return one value per sample, computed from its outcome argument"
        )
    return reward


class MeanPosition:
    """The running mean of the Actor's net position."""

    def __init__(self, agent: Agent, value: float = 0.0) -> None:
        self.statistics = ops.RunningStatistics(1, POSITION_WINDOW_LENGTH)
        weights = Weights(agent.nets.device, [self.statistics], 0)
        weights.write_arrays(weights.arrays, {"0.mean": value, "0.seen": POSITION_WINDOW_LENGTH})

    def read_value(self) -> float:
        return float(self.statistics.mean.view.read()[0])


def _compute_action_values(action: Tensor, critic: CriticFunction, is_linear: bool) -> tuple[Tensor, Tensor]:
    """Return the value of `action`, and the larger value of a full buy and a full sell with its TP and SL.

    If the reward `is_linear` in the lots, those two values determine that of every size exactly.
    """
    copies = 2 if is_linear else 3
    lots, levels = np.zeros((copies, NActions)), np.ones((copies, NActions))
    lots[0, 0], lots[1, 3], levels[:2, ::3] = 1, 1, 0
    full_lots, level_mask = (ops.regroup_copies(ops.spread(action.graph, table), copies) for table in (lots, levels))
    values, net_position = (
        ops.regroup_copies(critic(encode_action(action * level_mask + full_lots)), 1),
        compute_net_position(action),
    )
    buy, sell = ops.columns(values, 0), ops.columns(values, 1)
    action_value = (
        net_position.maximum(0) * buy + (-net_position).maximum(0) * sell if is_linear else ops.columns(values, 2)
    )
    return action_value, buy.maximum(sell)


def _add_range_penalties(action: Tensor, stops_weight: float) -> None:
    """Penalize stops that leave half their range or the sampled interval, and lots that saturate."""
    stops = ops.log(ops.windows(action, NActions, 2, 2, 3, 1) + 1e-6) - math.log(0.5)
    shortfall = (math.log(2 * MIN_STOP_FRACTION / 0.5) - stops).maximum(0)
    Loss(stops * stops * (4 * stops_weight) + shortfall * shortfall)
    lots = ops.windows(action, NActions, 2, 1, 3).apply_affine(1 - 2e-6, 1e-6)
    excess = (abs(ops.log(lots / (1 - lots))) - LOGIT_LIMIT).maximum(0)
    Loss(excess * excess, weight=SATURATION_WEIGHT)


def compute_actor_losses(
    agent: Agent,
    action: Tensor,
    z: Tensor,
    inputs: Mapping[str, Tensor],
    future_bars: Tensor,
    critic: CriticFunction,
    mean_position: MeanPosition,
) -> dict[str, Loss]:
    """Return the Actor's loss through the frozen Critic and Director, which do not see the account or its costs.

    With an alpha model, also return the sums that measure the Actor's advantage over it on `future_bars`.
    """
    settings, actor_position = agent.settings, compute_net_position(action)
    account, cost, slope = inputs["account"], inputs["cost"], inputs["calibration_slope"]
    offset = account.size + POSITION_COLUMNS.start
    current_position = ops.columns(account, offset) - ops.columns(account, offset + 1)
    position, final_action = actor_position, action
    if settings.AlphaModel:
        position = blend_positions(actor_position, inputs["alpha_position"])
        final_action = replace_position(action, position)
    value, best_value = _compute_action_values(final_action, critic, not settings.Reward)
    veto = (0.5 - agent.nets["director"].record_forward(encode_action(action), z, frozen=True)[-1]).maximum(0)
    mean_position.statistics.update_statistics(actor_position)
    drift = ops.spread(action.graph, mean_position.statistics.mean) * actor_position

    _add_range_penalties(action, settings.StopsWeight)
    # A flat Actor's stops get no gradient from its own value, so they are also trained on the better full position.
    Loss(-best_value, weight=BEST_SIDE_WEIGHT)
    loss = (
        cost * abs(position - current_position) * settings.CostWeight
        + abs(actor_position) * (veto * settings.VetoWeight + cost * (1 - slope) * (1 - slope) * MISCALIBRATION_WEIGHT)
        + drift * (2 * settings.DriftWeight)
        - slope * value
    )
    if not settings.AlphaModel:
        return {"actor": Loss(loss)}

    def compute_gains(position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the realized residual reward of `position`, and its alpha value less the cost of taking it."""
        final_action = replace_position(action.detach(), position)
        outcome = compute_outcome(final_action, future_bars, inputs["unit"], cost, agent)[0]
        trading_cost = cost * abs(position - current_position) * settings.CostWeight
        return compute_default_reward(outcome), position * inputs["alpha_value"] - trading_cost

    # Modelled gains count only against the Actor: on random accounts it could show some without predicting anything.
    reward, modelled_gain = compute_gains(position.detach())
    alpha_reward, alpha_modelled_gain = compute_gains(inputs["alpha_position"])
    advantage = reward - alpha_reward + (modelled_gain - alpha_modelled_gain).minimum(0)
    losses = {"actor": Loss(loss - position * inputs["alpha_value"])}
    return losses | record_advantage_sums(advantage, inputs["validation_mask"])
