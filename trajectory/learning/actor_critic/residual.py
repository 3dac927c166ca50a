"""How the Actor and the Critic learn beside an alpha model.

The Critic learns the residual: rewards on bars from which the predicted drift is subtracted. The Actor's position is
blended with the alpha policy's, and maximizes the sum of both values. It counts in trading only if it has an advantage
over the alpha policy on held-out bars.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neuronet import ops
from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.formats.container import NamedArrays
from neuronet.ops import Loss
from trajectory.agent.alpha import ALPHA_COLUMNS, AlphaSignals, add_alpha_inputs
from trajectory.agent.metadata import AgentMetadata
from trajectory.learning.actor_critic.calibration import compute_overlap_factor, update_calibration_sums
from trajectory.ops.actions import CLOSE
from trajectory.settings import NActions

ALPHA_FIELDS = {"alpha_position": 1, "alpha_value": 1}
ADVANTAGE_NAMES = "advantage", "advantage_square", "validation_count"


def subtract_drift(rollout_rows: Float32Array, drift_points: np.ndarray) -> None:
    """Subtract from each bar's close the move that was predicted for it, in place."""
    rollout_rows[..., CLOSE] -= drift_points


def add_alpha_fields(
    samples: NamedArrays, metadata: AgentMetadata, signals: AlphaSignals | None, rows: Any, price_points: np.ndarray
) -> None:
    """Add ALPHA_FIELDS for `rows` of `signals` to `samples`, and the alpha policy's outputs to their accounts."""
    alpha, zeros = metadata.alpha, np.zeros(len(price_points), np.float32)
    if metadata.settings.AlphaModel:
        samples |= dict.fromkeys(ALPHA_FIELDS, zeros)
    if signals is None or alpha is None or alpha.policy is None:
        return
    value = signals.value[rows]
    samples["account"] = add_alpha_inputs(alpha.policy, samples["account"], value, signals.excess_cost[rows])
    samples["alpha_position"] = samples["account"][:, ALPHA_COLUMNS.start].copy()
    # A short horizon understates the value of a position that is held for longer. The scale makes the Actor's loss
    # break even where the policy enters.
    scale = np.maximum(price_points, metadata.settings.CostWeight * alpha.cost_points / alpha.policy.entry_threshold)
    samples["alpha_value"] = (value * scale / samples["unit"]).astype(np.float32)


def replace_position(action: Tensor, position: Tensor) -> Tensor:
    """Return an action with the net `position` and the TP and SL of `action`."""
    lots = ops.concat(position.maximum(0), (-position).maximum(0))
    return ops.concat(lots, ops.windows(action, NActions, 2, 2, 3, 1), rows=2)


def record_advantage_sums(advantage: Tensor, validation_mask: Tensor) -> dict[str, Loss]:
    advantage = validation_mask * advantage
    return {"advantage": Loss(advantage), "advantage_square": Loss(advantage * advantage)}


def update_advantage(
    metadata: AgentMetadata, means: Mapping[str, float], sample_count: int, window_length: float, bar_count: float
) -> None:
    """Add a round's `means` to the t test of the Actor's advantage, whose samples come from `bar_count` bars."""
    if (alpha := metadata.alpha) is None:
        return
    sums = update_calibration_sums(alpha.advantage_sums, means, sample_count, window_length, ADVANTAGE_NAMES)
    total, square_total, validation_count = alpha.advantage_sums = sums
    overlap = compute_overlap_factor(validation_count, bar_count, metadata.settings.DiscFactor)
    alpha.advantage_t_value = total / max(square_total * overlap, 1e-30) ** 0.5
