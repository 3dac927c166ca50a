"""The weak-signal benchmark's scoring, and its baselines: ridge regression, gradient boosting and an oracle.

A baseline selects its horizon, penalty and entry threshold on the last quarter of its training bars, and stays flat
unless its t value there exceeds MIN_VALIDATION_T.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.weak_markets import compute_ema
from trajectory.bars.series import Bars, Float64Array

HORIZONS = 3, 12, 60, 300
MIN_VALIDATION_T = 1.5
Predictor = Callable[[Float64Array], Float64Array]


class Score(NamedTuple):
    points_per_bar: float  # net, for a full position
    t_value: float  # over days


def score_net_points(net_points: Float64Array, times: np.ndarray) -> Score:
    daily = pd.Series(net_points).groupby(times // 86400).sum()
    return Score(float(net_points.mean()), float(daily.mean() / (daily.std() + 1e-9) * len(daily) ** 0.5))


def score_positions(bars: Bars, positions: Float64Array, period: slice) -> Score:
    """Orders fill at the next open, and wait while the spread is wide."""
    spread = np.roll(bars.spread, -1)
    positions = pd.Series(positions).where(spread <= 2 * np.median(spread)).ffill().fillna(0).to_numpy()
    moves = np.append(np.diff(bars.open)[1:], [0, 0]) / bars.point
    net_points = positions * moves - np.maximum(np.diff(positions, prepend=0), 0) * spread
    return score_net_points(net_points[period], bars.time[period])


def compute_threshold_positions(signal: Float64Array, threshold: float) -> Float64Array:
    """Enter when |signal| exceeds `threshold`, and exit when the signal changes sign."""
    segment = np.cumsum(np.diff(np.sign(signal), prepend=0) != 0)
    return np.asarray(np.sign(signal) * pd.Series(np.abs(signal) > threshold).groupby(segment).cummax().to_numpy())


def fit_ridge(features: Float64Array, targets: Float64Array, penalty: float) -> Predictor:
    gram = features.T @ features + penalty * len(features) * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, features.T @ targets)
    return lambda rows: rows @ weights


def fit_boosting(features: Float64Array, targets: Float64Array, leaf_count: int) -> Predictor:
    sizes = {"max_iter": 60, "max_leaf_nodes": leaf_count, "min_samples_leaf": 2000}
    model = HistGradientBoostingRegressor(**sizes, early_stopping=False, random_state=0).fit(features, targets)
    return lambda rows: model.predict(rows)


def score_baseline(fit: Callable[..., Predictor], parameters: Sequence[Any], bars: Bars, split: int) -> Score:
    moves = np.diff(bars.close, prepend=bars.close[0]) / bars.point
    volatility = compute_ema(np.abs(moves), 60) + 1
    trends = [compute_ema(moves, 2**power) * 2 ** (power / 2) / volatility for power in range(11)]
    regime = np.log(volatility / (compute_ema(volatility, 1440) + 0.1))
    relative_range = (bars.high - bars.low) / bars.point / volatility
    features = np.column_stack([*trends, regime, relative_range, np.eye(24)[bars.time // 3600 % 24]]).clip(-6, 6)
    is_tradable = bars.spread[:split] <= 2 * np.median(bars.spread[:split])
    tradable_moves = np.append((np.diff(bars.open[:split]) * is_tradable[1:] * is_tradable[:-1])[1:], [0, 0])
    validation, candidates = slice(split * 3 // 4, split - 2), []
    for horizon in HORIZONS:
        limit, end = 6 * horizon**0.5, max(validation.start - 3 * horizon, 1000)
        future_moves = horizon * compute_ema(tradable_moves[::-1] / bars.point, horizon)[::-1]
        targets = (future_moves / volatility[:split]).clip(-limit, limit)
        for parameter in parameters:
            signal = fit(features[:end], targets[:end], parameter)(features) * volatility
            for multiple in 0.5, 1, 2, 4:
                positions = compute_threshold_positions(signal, multiple * np.median(bars.spread))
                candidates.append((score_positions(bars, positions, validation).t_value, positions))
    t_value, positions = max(candidates, key=lambda candidate: candidate[0])
    return score_positions(bars, positions * (t_value > MIN_VALIDATION_T), slice(split, None))


def score_oracle(bars: Bars, drift: Float64Array, split: int) -> Score:
    """Score a rule that is given the drift, at the threshold that is best in hindsight."""
    candidates = (compute_threshold_positions(np.roll(drift, -1), threshold) for threshold in (0.05, 0.2, 0.4, 0.8))
    return max(score_positions(bars, positions, slice(split, None)) for positions in candidates)
