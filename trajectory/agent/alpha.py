"""The alpha model as an agent stores and runs it: a linear value of holding a position, and thresholds on that value.

Values, costs and thresholds are fractions of the price. trajectory/learning/alpha/ fits the model.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import DAY
from trajectory.features.groups import compute_volatility, iterate_feature_chunks

TIME_BIN_COUNT = 96
MIN_ADVANTAGE_T_VALUE = 3.0
POSITION_COLUMNS = slice(-9, -7)  # of the account's features: the long and the short position
ALPHA_COLUMNS = slice(-4, -2)  # the phases of the year and the month, which the alpha model's outputs replace


class LinearPolicy(msgspec.Struct):
    """Both weight vectors apply to the columns of features/groups.py, and give multiples of the volatility."""

    drift_weights: list[float]  # the next bar's move
    value_weights: list[float]  # the later moves, discounted over `horizon` bars
    horizon: Annotated[int, Meta(ge=1)]
    entry_threshold: Annotated[float, Meta(gt=0)]
    exit_threshold: Annotated[float, Meta(ge=0)]  # a position is closed when the opposite side's value exceeds it


class AlphaModel(msgspec.Struct, kw_only=True):
    """`policy` is None if no predictability was found, or none that pays its costs; its position is then 0."""

    policy: LinearPolicy | None = None
    ridge_policy: LinearPolicy | None = None  # the report's baseline: the same inputs under one penalty
    context_symbols: list[str] = []
    t_value: float = 0.0  # of the out-of-fold predictions
    is_predictable: bool = False
    contributions: dict[str, float] = {}  # each feature group's fraction of the predicted variance
    break_even_points: float | None = None  # the highest cost of a round trip at which a policy still earns
    cost_points: float = 0.0  # the typical spread and commission of a round trip in training
    # By time of day, how much more than the typical cost an order pays. It raises both thresholds.
    excess_costs: Annotated[list[float], Meta(min_length=TIME_BIN_COUNT, max_length=TIME_BIN_COUNT)]
    advantage_t_value: float = 0.0  # of what the Actor's own positions add to the policy's on held-out bars
    advantage_sums: Annotated[list[float], Meta(min_length=3, max_length=3)] = msgspec.field(
        default_factory=lambda: [0.0] * 3
    )

    def describe_findings(self) -> str:
        """Return the findings of training as one or two sentences."""
        if not self.is_predictable:
            return f"No predictability was found out of fold in the training bars (t = {self.t_value:.1f})."
        groups = ", ".join(f"{name} {fraction:.0%}" for name, fraction in list(self.contributions.items())[:4])
        finding = (
            f"Predictable out of fold in the training bars (t = {self.t_value:.1f}; {groups or 'no single group'})"
        )
        costs = f"below a cost of {self.break_even_points or 0:,.1f} points; you pay {round(self.cost_points, 1):g}"
        if self.policy is None:
            return f"{finding}, but it pays only {costs}."
        return f"{finding}. It pays {costs}. Its horizon in bars is {self.policy.horizon}."

    def get_actor_weight(self, has_custom_reward: bool) -> float:
        """Return 1 if the Actor's own position counts, else 0. Profit cannot validate a custom reward's positions."""
        return float(has_custom_reward or self.advantage_t_value > MIN_ADVANTAGE_T_VALUE)

    def get_excess_costs(self, times: Any) -> Any:
        """Return the expected excess cost of orders at `times`."""
        return np.take(self.excess_costs, compute_time_bins(times))


class AlphaInputs(NamedTuple):
    bars: Bars  # with the model's context symbols
    custom_features: dict[str, Float32Array]  # standardized


@dataclass(frozen=True)
class AlphaSignals:
    """One value per bar, known at its close."""

    drift: NDArray[np.floating]
    value: NDArray[np.floating]
    excess_cost: NDArray[np.floating]


def compute_time_bins(times: Any) -> Any:
    return times % DAY // (DAY // TIME_BIN_COUNT)


def compute_relative_volatility(bars: Bars) -> Float64Array:
    return compute_volatility(bars.close) / bars.close


def apply_weights(weights: list[float], features: Float32Array) -> Float64Array:
    """Return `weights` @ `features`, summed in a fixed order so that a row's result does not depend on the others."""
    if len(weights) != len(features):
        raise NeuroNetError(f"the alpha model has {len(weights)} weights, but these bars give {len(features)} inputs")
    total = np.zeros(features.shape[1])
    for column in np.flatnonzero(weights):
        total += np.float64(weights[column]) * features[column]
    return total


def compute_signals(model: AlphaModel, policy: LinearPolicy, inputs: AlphaInputs, start: int = 0) -> AlphaSignals:
    """Return the signals of `policy` for every bar; drift and value are 0 before the index `start`."""
    bars = inputs.bars
    drift, value = np.zeros((2, len(bars)), np.float32)
    volatility = compute_relative_volatility(bars)
    for rows, features in iterate_feature_chunks(*inputs, start, len(bars)):
        drift[rows] = apply_weights(policy.drift_weights, features) * volatility[rows]
        value[rows] = apply_weights(policy.value_weights, features) * volatility[rows]
    return AlphaSignals(drift, value, model.get_excess_costs(bars.time + bars.timeframe).astype(np.float32))


def select_position(policy: LinearPolicy, value: Any, excess_cost: Any, current_position: Any) -> Any:
    """Return -1, 0 or 1, for numbers or arrays. A position under half of the maximum counts as none."""
    entry_level, exit_level = policy.entry_threshold + excess_cost, policy.exit_threshold + excess_cost
    is_long = (value > entry_level) | ((current_position > 0.5) & (value >= -exit_level))
    is_short = (value < -entry_level) | ((current_position < -0.5) & (value <= exit_level))
    return 1.0 * is_long - 1.0 * is_short


def compute_positions(
    value: NDArray[np.floating], excess_cost: NDArray[np.floating], entry_threshold: float, exit_threshold: float
) -> NDArray[np.int8]:
    """Return the positions that `select_position` gives bar after bar, starting flat."""
    positions, index = np.zeros(len(value), np.int8), np.arange(1, len(value) + 1, dtype=np.int32)
    for side in 1, -1:
        last_entry = np.maximum.accumulate(index * (side * value > entry_threshold + excess_cost))
        last_exit = np.maximum.accumulate(index * (side * value < -exit_threshold - excess_cost))
        positions += np.int8(side) * (last_entry > last_exit)
    return positions


def add_alpha_inputs(policy: LinearPolicy, account: Float32Array, value: Any, excess_cost: Any) -> Float32Array:
    """Return a copy of one or many `account` vectors that holds the policy's position and bounded value."""
    positions = account[..., POSITION_COLUMNS]
    long_position, short_position = positions.tolist() if account.ndim == 1 else positions.T  # floats are faster
    position = select_position(policy, value, excess_cost, long_position - short_position)
    account = account.copy()
    account[..., ALPHA_COLUMNS.start] = position
    account[..., ALPHA_COLUMNS.start + 1] = value / (abs(value) + policy.entry_threshold)
    return account


def blend_positions(actor_position: Any, alpha_position: Any) -> Any:
    """Return the Actor's own position plus the alpha model's, on the capacity that the Actor leaves unused."""
    return actor_position + (1 - abs(actor_position)) * alpha_position
