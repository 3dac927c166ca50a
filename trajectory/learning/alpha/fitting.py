"""From bars to a fitted alpha model: its targets, sufficient statistics and costs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from neuronet.formats.container import NamedArrays
from trajectory.agent.alpha import (
    TIME_BIN_COUNT,
    AlphaInputs,
    AlphaModel,
    compute_relative_volatility,
    compute_time_bins,
)
from trajectory.bars.series import Float64Array
from trajectory.features.groups import iterate_feature_chunks, iterate_feature_groups
from trajectory.learning.alpha.policy_search import PolicySample, search_policy
from trajectory.learning.alpha.regression import (
    CLIPPED,
    FOLD_COUNT,
    MIN_T_VALUE,
    RegressionResult,
    fit_calibrated_ridge,
)

TARGET_DELAY = 2  # a decision fills at the next open, and earns the move to the open after it
TARGET_LIMITS = np.array([[3], [25]])  # of the clipped and the full target, in volatilities
WIDE_COST_RATIO = 2  # of the median cost
POLICY_SAMPLE_LENGTH = 1 << 17


@dataclass
class AlphaStatistics:
    """The regression's sufficient statistics, which later training extends."""

    fold_grams: Float64Array  # (FOLD_COUNT, columns + 2, columns + 2); the two targets are last
    moment_variances: Float64Array  # (2, columns): the sums of (target * feature)^2
    row_count: float
    period: tuple[int, int]  # the open times of the first and the last row

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        first_time, last_time = arrays["period"].tolist()
        sums = arrays["fold_grams"].copy(), arrays["moment_variances"].copy()
        return cls(*sums, float(arrays["row_count"][0]), (first_time, last_time))

    def export_arrays(self) -> NamedArrays:
        period = np.array(self.period, np.int64)
        sums = {"fold_grams": self.fold_grams, "moment_variances": self.moment_variances}
        return sums | {"row_count": np.array([self.row_count]), "period": period}

    def scale_weights(self, factor: float) -> None:
        """Multiply the weight of every row so far by `factor`."""
        self.fold_grams *= factor
        self.moment_variances *= factor
        self.row_count *= factor

    def fit_regression(self, group_index: NDArray[np.int64]) -> RegressionResult:
        return fit_calibrated_ridge(self.fold_grams, self.moment_variances, self.row_count, group_index)

    def add_rows(
        self, fold: int, features: Float32Array, targets: NDArray[np.floating], mask: NDArray[np.bool_]
    ) -> None:
        """Add the rows under `mask`; `features` and `targets` have one row per column."""
        rows = np.concatenate([features, targets], dtype=np.float64)
        rows[:, ~mask] = 0
        self.fold_grams[fold] += rows @ rows.T
        self.moment_variances += np.square(rows[CLIPPED:]) @ np.square(rows[:CLIPPED]).T
        self.row_count += int(mask.sum())


@dataclass(frozen=True)
class FeatureLayout:
    group_names: list[str]
    group_index: NDArray[np.int64]  # of each column


def describe_layout(inputs: AlphaInputs) -> FeatureLayout:
    groups = list(iterate_feature_groups(inputs.bars[:2], {name: np.zeros(2) for name in inputs.custom_features}))
    sizes = [len(columns) for _, columns in groups]
    return FeatureLayout([name for name, _ in groups], np.repeat(np.arange(len(groups)), sizes))


def compute_targets(opens: Float64Array, volatility: Float64Array) -> Float64Array:
    """Return (2, bars - 2): the move that each bar's decision earns, in units of `volatility`, at both limits."""
    return (np.diff(opens)[1:] / volatility[:-TARGET_DELAY]).clip(-TARGET_LIMITS, TARGET_LIMITS)


def find_tradable_rows(costs: Float64Array, typical_cost: float) -> NDArray[np.bool_]:
    """Mark the rows whose move neither starts nor ends at a wide spread, where the bid moves but the ask does not."""
    is_normal = costs <= WIDE_COST_RATIO * typical_cost
    return is_normal[1:-1] & is_normal[2:]


def refit_model(
    model: AlphaModel,
    statistics: AlphaStatistics,
    layout: FeatureLayout,
    sample: PolicySample,
    horizon: int,
    point_fraction: float,
) -> None:
    """Set the policies and findings of `model`. `point_fraction` is one point as a fraction of the price."""
    result = statistics.fit_regression(layout.group_index)
    model.policy, break_even_cost = search_policy(result.weights, sample, horizon)
    model.break_even_points = None if break_even_cost is None else break_even_cost / point_fraction
    model.t_value, model.is_predictable = result.t_value, result.t_value >= MIN_T_VALUE
    contributions: dict[str, float] = {}
    for index in np.flatnonzero(result.contributions):
        name = layout.group_names[index]
        contributions[name] = contributions.get(name, 0) + float(result.contributions[index])
    model.contributions = dict(sorted(contributions.items(), key=lambda item: -item[1]))
    ridge = statistics.fit_regression(np.zeros_like(layout.group_index))
    model.ridge_policy = search_policy(ridge.weights, sample, horizon)[0]


def fit_alpha_model(
    inputs: AlphaInputs,
    cost_points: Float64Array,
    start: int,
    horizon: int = 0,
    statistics: AlphaStatistics | None = None,
) -> tuple[AlphaModel, AlphaStatistics]:
    """Fit on the bars from `start` on. `cost_points` is the cost of a round trip that starts at each bar's open.

    Earlier `statistics` are extended by the rows outside their period. A `horizon` of 0 is selected from the data.
    """
    bars, layout, stop = inputs.bars, describe_layout(inputs), len(inputs.bars) - TARGET_DELAY
    first_time, last_time = int(bars.time[start:stop].min()), int(bars.time[start:stop].max())
    if statistics is None:
        size = len(layout.group_index) + 2
        statistics = AlphaStatistics(
            np.zeros((FOLD_COUNT, size, size)), np.zeros((2, size - 2)), 0, (first_time, last_time)
        )
        is_new = np.ones(stop, bool)
    else:
        is_new = ((bars.time < statistics.period[0]) | (bars.time > statistics.period[1]))[:stop]
        statistics.period = min(first_time, statistics.period[0]), max(last_time, statistics.period[1])

    volatility, costs = compute_relative_volatility(bars), cost_points * bars.point / bars.close
    targets = compute_targets(bars.open, volatility * bars.close)
    typical_points = float(np.median(cost_points[start:]))
    is_tradable = find_tradable_rows(cost_points, typical_points)
    # The segments of a trajectory pool may overlap. A bar in two folds would predict itself.
    is_first, is_ascending = np.zeros(len(bars), bool), np.diff(bars.time) > 0
    is_first[np.unique(bars.time, return_index=True)[1]] = True
    is_fitted = is_tradable & is_new & is_first[:stop] & is_ascending[:-1] & is_ascending[1:]
    sample_rows = slice(max(start, stop - POLICY_SAMPLE_LENGTH), stop)
    fold_starts, sample_chunks = np.linspace(start, stop, FOLD_COUNT + 1).astype(int).tolist(), []
    for fold in range(FOLD_COUNT):
        for rows, features in iterate_feature_chunks(*inputs, *fold_starts[fold : fold + 2]):
            statistics.add_rows(fold, features, targets[:, rows], is_fitted[rows])
            if rows.stop > sample_rows.start:
                sample_chunks.append(features[:, max(sample_rows.start - rows.start, 0) :])

    # Costs are compared in points here, because a trend in the price is no change of the spread.
    bins = compute_time_bins(bars.time[start:])
    bin_counts = np.bincount(bins, minlength=TIME_BIN_COUNT).clip(1)
    excess_points = np.bincount(bins, cost_points[start:] - typical_points, TIME_BIN_COUNT) / bin_counts
    point_fraction = bars.point / float(np.median(bars.close[sample_rows]))
    model = AlphaModel(
        excess_costs=(excess_points.clip(0) * point_fraction).tolist(),
        cost_points=typical_points,
        context_symbols=list(bars.context),
    )
    sample = PolicySample(
        np.concatenate(sample_chunks, axis=1),
        volatility[sample_rows],
        is_tradable[sample_rows].astype(np.float64),
        costs[1:][sample_rows],
        model.get_excess_costs(bars.time[sample_rows] + bars.timeframe),
    )
    refit_model(model, statistics, layout, sample, horizon, point_fraction)
    return model, statistics
