"""The alpha model as ONNX expressions. A test holds them equal to trajectory/agent/policy.py."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.formats.onnx.builder import Value, concatenate
from trajectory.agent import alpha
from trajectory.export.features import BarColumns
from trajectory.export.tracing import TracedSeries, count_real_bars, evaluate_last_values
from trajectory.features.groups import FEATURE_LIMIT, iterate_feature_groups


def compute_alpha_value(
    policy: alpha.LinearPolicy, columns: BarColumns, timeframe: int, trace: Callable[[Value], Any]
) -> Value:
    """Return the policy's value at the last bar. Features with a weight of 0 are not computed."""
    series = {name: trace(column) for name, column in columns._asdict().items()}
    bars: Any = SimpleNamespace(**series, timeframe=timeframe, context={})
    features = [column for _, group in iterate_feature_groups(bars, {}) for column in group]
    if len(features) != len(policy.value_weights):
        raise NeuroNetError(f"expected {len(features)} weights in the alpha model, got {len(policy.value_weights)}")
    used_indices = np.flatnonzero(policy.value_weights).tolist() or [0]
    values = evaluate_last_values([*(features[i] for i in used_indices), alpha.compute_relative_volatility(bars)])
    bounded_features = values[:-1].maximum(-FEATURE_LIMIT).minimum(FEATURE_LIMIT)
    return (bounded_features * np.take(policy.value_weights, used_indices)).sum(keepdims=True) * values[-1:]


def compute_alpha_inputs(
    model: alpha.AlphaModel, policy: alpha.LinearPolicy, columns: BarColumns, timeframe: int, account_vector: Value
) -> Value:
    """Return the two values that replace the ALPHA_COLUMNS of `account_vector`: the position and the bounded value."""
    trace = functools.partial(TracedSeries.from_value, bar_counts=count_real_bars(columns.time))
    value = compute_alpha_value(policy, columns, timeframe, trace)
    time_bin = alpha.compute_time_bins(trace(columns.time[-1:] + timeframe))
    excess_cost = value.builder.to_value(model.excess_costs, np.float64).take(evaluate_last_values([time_bin]))
    positions = account_vector[alpha.POSITION_COLUMNS]
    arguments = map(trace, (value, excess_cost, positions[:1] - positions[1:]))
    position = evaluate_last_values([alpha.select_position(policy, *arguments)])
    return concatenate([position, value / (abs(value) + policy.entry_threshold)]).astype(np.float32)


def blend_action(action: Value, actor_weight: float, alpha_position: Value) -> Value:
    """Return `action` with the lots of the blended position. Take profit and stop loss remain the Actor's."""
    position = alpha.blend_positions(actor_weight * (action[:1] - action[3:4]), alpha_position)
    return concatenate([position.maximum(0), action[1:3], (-position).maximum(0), action[4:]])
