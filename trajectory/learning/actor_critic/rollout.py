"""Rollouts: the result of an action on the bars that follow it, and the reward derived from that result."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from trajectory.agent.model import Agent
from trajectory.bars.series import Bars
from trajectory.ops.actions import CLOSE, GAP, HIGH, LOW, ROLLOUT_COLUMN_COUNT, SPREAD, TIE_BREAKER, check_action
from trajectory.orders.fills import compute_tie_breaker
from trajectory.terms.symbol_terms import SymbolTerms

UNIT_ATRS = 3


@dataclass(frozen=True)
class ActionOutcome:
    """A sampled action and its result, one value per sample. `gain` and `cost` are in units of 3 ATR."""

    position: Tensor  # the net fraction of the maximum position, from -1 to 1
    gain: Tensor  # of a full position on that side: discounted, before costs
    cost: Tensor  # the spread and commission of opening a full position
    stopped: Tensor  # the discount at the bar where its TP or SL filled, or 0 if neither did


def compute_default_reward(outcome: ActionOutcome) -> Tensor:
    """Return the position's gain, less one `cost` if it was closed by its TP or SL and must be reopened."""
    return abs(outcome.position) * (outcome.gain - outcome.cost * outcome.stopped)


def build_rollout_rows(bars: Bars, spreads: NDArray[np.float64], terms: SymbolTerms) -> Float32Array:
    """Return the (bars, 6) input of CheckAction. Price differences in points keep their precision in float32."""
    rows, scale = np.zeros((len(bars), ROLLOUT_COLUMN_COUNT), np.float32), 10.0**terms.digits
    rows[1:, GAP] = (bars.open[1:] - bars.close[:-1]) * scale
    for column, price in (HIGH, bars.high), (LOW, bars.low), (CLOSE, bars.close):
        rows[:, column] = (price - bars.open) * scale
    rows[:, SPREAD], rows[:, TIE_BREAKER] = spreads, compute_tie_breaker(bars.time)
    return rows


def compute_unit_and_cost(
    atr: Float32Array, cost_points: NDArray[np.float64], mean_atr: float, terms: SymbolTerms
) -> tuple[Float32Array, Float32Array]:
    """Return the reward's unit in points, and the trading cost in that unit.

    The unit has a lower bound, a tenth of `mean_atr`, so that rewards stay small when prices barely move.
    """
    unit = np.maximum(UNIT_ATRS * np.maximum(atr, mean_atr / 10) / terms.point, 1)
    return unit.astype(np.float32), (cost_points / unit).astype(np.float32)


def compute_net_position(action: Tensor) -> Tensor:
    return ops.columns(action, 0) - ops.columns(action, 3)


def compute_outcome(
    action: Tensor, bars: Tensor, unit: Tensor, cost: Tensor, agent: Agent
) -> tuple[ActionOutcome, Tensor]:
    """Return the outcome of `action` on `bars`, and the discount on later bars if its position is still open."""
    points, stopped, open_discount = check_action(
        action, bars, agent.metadata.terms, agent.metadata.rule, agent.settings.DiscFactor
    )
    return ActionOutcome(compute_net_position(action), points / unit, cost, stopped), open_discount
