"""Diagnostics of an agent's actions, rejected orders and forecasts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trajectory.features.standard import FEATURE_NAMES

StatisticsTable = dict[str, dict[str, float]]
ACTOR_OUTPUT_NAMES = ("buy lots", "buy TP", "buy SL", "sell lots", "sell TP", "sell SL")
NET_POSITION = "buy minus sell"
MIN_POSITION_STD = 0.005
SATURATION_MARGIN = 0.01
DOMINANT_FRACTION = 0.95
REJECTION_FRACTION = 0.25
MAX_FORECAST_COUNT = 1024
REJECTION_MESSAGES = {
    "below minimum lot": "the requested position was below the minimum lot: raise --max-lots or --deposit",
    "bad stops": "the TP or SL was nearer than the spread and the stops level allow: check --spread, MaxTP and MaxSL",
    "no margin": "there was no free margin: lower --max-lots or raise --deposit",
    "refused": "the broker rejected the order: check the symbol's terms",
}


def summarize_actions(actions: NDArray[np.float32]) -> StatisticsTable:
    columns = dict(zip(ACTOR_OUTPUT_NAMES, actions.T, strict=True)) | {NET_POSITION: actions[:, 0] - actions[:, 3]}
    table = {}
    for name, values in columns.items():
        is_saturated = np.abs(values) >= 1 - SATURATION_MARGIN
        if name != NET_POSITION:
            is_saturated |= values <= SATURATION_MARGIN
        table[name] = {
            "mean": float(values.mean(dtype=np.float64)),
            "deviation": float(values.std(dtype=np.float64)),
            "lowest": float(values.min()),
            "highest": float(values.max()),
            "at_limit": float(is_saturated.mean()),
        }
    return table


def diagnose_trading(
    actor_statistics: StatisticsTable,
    reason_counts: Mapping[str, int],
    long_lots: float,
    short_lots: float,
    has_discrete_positions: bool,
) -> list[str]:
    """Return warnings. They contain no measured values, so that equal warnings of several runs can be counted.

    `has_discrete_positions`: the alpha model sets positions of 0 or 1, which is not saturation.
    """
    warnings, total_lots = [], long_lots + short_lots
    if actor_statistics:
        if actor_statistics[NET_POSITION]["deviation"] < MIN_POSITION_STD:
            position = "the same position" if total_lots else "no position"
            warnings.append(f"The Actor is constant: it requests {position} on every bar.")
        names = [name for name in ACTOR_OUTPUT_NAMES if not (has_discrete_positions and name.endswith("lots"))]
        saturated = [name for name in names if actor_statistics[name]["at_limit"] >= DOMINANT_FRACTION]
        if saturated:
            warnings.append(
                f"The Actor is saturated: on nearly every bar it outputs 0 or 1 for {', '.join(saturated)}."
            )
    if total_lots and max(long_lots, short_lots) >= DOMINANT_FRACTION * total_lots:
        side = "long" if long_lots > short_lots else "short"
        warnings.append(f"The agent is one-sided: nearly all its volume is {side}, so its result depends on the drift.")
    for reason, message in REJECTION_MESSAGES.items():
        if reason_counts.get(reason, 0) > REJECTION_FRACTION * sum(reason_counts.values()):
            warnings.append(f"On over a quarter of the bars {message}.")
    return warnings


def explain_no_trade(reason_counts: Mapping[str, int], predictability: Mapping[str, Any] | None) -> str:
    """Return the cause of a run without trades, and what to try."""
    reason = max(REJECTION_MESSAGES, key=lambda name: reason_counts.get(name, 0))
    if count := reason_counts.get(reason, 0):
        return f"No order was filled. On {count:,} bars {REJECTION_MESSAGES[reason]}."
    if predictability and predictability["is_predictable"] and not predictability["horizon"]:
        return (
            "The agent chose no position on every bar: the predictable moves are smaller than the costs of training. "
            "Try a longer timeframe, or train with your broker's real costs if they are lower (--spread, [terms])."
        )
    return (
        "The agent chose no position on every bar: it expects no move that exceeds the costs. "
        "Try a longer training period, a longer timeframe, other symbols as --context, or your own Features."
    )


def compute_forecast_errors(
    forecast: Callable[[NDArray[np.int64]], NDArray[np.floating]],
    features: NDArray[np.float32],
    start_index: int,
    window_length: int,
    horizon: int,
) -> StatisticsTable:
    """Return each standard feature's mean absolute error over the horizon, for the model and three naive forecasts.

    `forecast(rows)` returns (rows, horizon, features) for the bars after each row. No row is below `start_index`.
    """
    if len(features) - horizon <= start_index:
        return {}
    rows = np.unique(np.linspace(start_index, len(features) - horizon - 1, MAX_FORECAST_COUNT).astype(np.int64))
    standard_features = features[:, : len(FEATURE_NAMES)]
    actual = standard_features[rows[:, None] + np.arange(1, horizon + 1)]
    predictions = {
        "model": forecast(rows)[..., : len(FEATURE_NAMES)],
        "last_value": standard_features[rows, None],
        "window_mean": standard_features[rows[:, None] - np.arange(window_length)].mean(1, keepdims=True),
        "past_mean": (standard_features.cumsum(0, np.float64)[rows] / (rows[:, None] + 1))[:, None],
    }
    errors = {name: np.abs(values - actual).mean((0, 1), dtype=np.float64) for name, values in predictions.items()}
    return {
        feature_name: {name: float(errors[name][index]) for name in errors}
        for index, feature_name in enumerate(FEATURE_NAMES)
    }
