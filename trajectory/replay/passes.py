"""A recorded pass. It indexes a shared series of bars, where the original copies a full window at every step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import COLUMNS, Bars, Float64Array
from trajectory.features.standard import Indicators, bar_features, compute_warm_up

Float32Array = NDArray[np.float32]
Int64Array = NDArray[np.int64]
ACCOUNT_SIZE, ACTION_SIZE, REWARD_SIZE = 7, 6, 3
BALANCE_COLUMN, EQUITY_COLUMN = 0, 1
LOT_COLUMNS, STOP_COLUMNS = [0, 3], [1, 2, 4, 5]


@dataclass(frozen=True, eq=False)
class FeatureSeries:
    """The bars that several passes share, with the charged spread and their features."""

    bars: Bars
    features: Float32Array  # (bars, 9)
    window_length: int  # bars in a state
    warm_up_count: int  # rows before this index only warm up the indicators
    discontinuities: Int64Array = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # rows that do not continue the previous row

    @classmethod
    def from_bars(cls, bars: Bars, indicators: Indicators, window_length: int) -> "FeatureSeries":
        return cls(replace(bars, notes=()), bar_features(bars, indicators), window_length, compute_warm_up(indicators))

    def is_prefix_of(self, other: "FeatureSeries") -> bool:
        """Return whether `other` equals this series or extends it."""
        bar_count = len(self.bars)
        return (
            (self.window_length, self.warm_up_count) == (other.window_length, other.warm_up_count)
            and all(np.array_equal(getattr(self.bars, name), getattr(other.bars, name)[:bar_count]) for name in COLUMNS)
            and np.array_equal(self.features, other.features[:bar_count])
            and np.array_equal(self.discontinuities, other.discontinuities[other.discontinuities < bar_count])
        )


class SState(NamedTuple):
    """One step, with the original's four arrays."""

    state: Float32Array  # (HistoryBars, 9), newest bar first
    account: Float64Array  # the fields of AccountState
    action: Float32Array  # lots, TP and SL in points to buy; the same to sell
    rewards: Float32Array  # discounted returns


@dataclass(frozen=True, eq=False)
class STrajectory:
    """A sequence of `SState`. Actions are in lots and points, so they do not depend on the order rule."""

    series: FeatureSeries
    rows: Int64Array  # each step's last closed bar in the series
    accounts: Float32Array  # (steps, 7): the fields of AccountState except the time
    actions: Float32Array  # (steps, 6), netted; a TP or SL of 0 is none
    returns: Float32Array  # (steps, 3): balance gained, equity gained, and the penalty for being flat
    DiscountFactor: float

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, step: int) -> SState:
        row = self.rows[step]
        state = self.series.features[row - self.series.window_length + 1 : row + 1][::-1]
        account = np.append(self.accounts[step], self.series.bars.time[row])
        return SState(state, account, self.actions[step], self.returns[step])

    @property
    def profit(self) -> float:
        """The equity at the last step minus the initial balance."""
        return float(self.accounts[-1, EQUITY_COLUMN]) - float(self.accounts[0, BALANCE_COLUMN])


def deduplicate_series(trajectory: STrajectory, others: list[STrajectory]) -> STrajectory:
    """Return `trajectory` sharing an equal series of `others`, which are updated if its own series is longer."""
    new_series = trajectory.series
    for series in {other.series: None for other in others}:
        if series is new_series or new_series.is_prefix_of(series):
            return replace(trajectory, series=series)
        if series.is_prefix_of(new_series):
            others[:] = [replace(other, series=new_series) if other.series is series else other for other in others]
    return trajectory


def compute_pass_weights(trajectories: Sequence[STrajectory], smoothing: float = 0.1) -> Float64Array:
    """Return each pass's sampling probability by the original's rule, which favours the best fifth by return."""
    gains = np.array([trajectory.returns[0].sum(dtype=np.float64) for trajectory in trajectories])
    best_gain = gains.max()
    lower_bound = gains.min() - 0.1 * abs(best_gain)
    if best_gain <= lower_bound:
        return np.full(len(gains), 1 / len(gains))
    normalized_gains = (gains - lower_bound) / (best_gain - lower_bound)
    weights = (
        normalized_gains
        / (normalized_gains + smoothing)
        * np.exp((gains - best_gain) / (best_gain - np.percentile(gains, 80) or 1))
    )
    return np.asarray(weights / weights.sum())
