"""An agent's decision: the Actor's action, combined with the position of the alpha model."""

import dataclasses

import numpy as np

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from trajectory.agent.alpha import (
    ALPHA_COLUMNS,
    AlphaInputs,
    AlphaSignals,
    add_alpha_inputs,
    blend_positions,
    compute_positions,
    compute_signals,
)
from trajectory.agent.inference import DecisionPlan
from trajectory.agent.metadata import AgentMetadata
from trajectory.agent.nets import AgentNets
from trajectory.bars.series import Bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.features.standard import FEATURE_NAMES


def build_alpha_inputs(metadata: AgentMetadata, bars: Bars, features: Float32Array) -> AlphaInputs:
    """Return `bars` with the model's context symbols in their training order, and the standardized custom features."""
    custom_features = {}
    for index, name in enumerate(metadata.settings.custom_column_names, len(FEATURE_NAMES)):
        column = (features[:, index] - metadata.feature_means[index]) / metadata.feature_stds[index]
        custom_features[name] = np.nan_to_num(column, posinf=0, neginf=0)  # warm-up rows may have no value
    context = {}
    for symbol in metadata.alpha.context_symbols if metadata.alpha else bars.context:
        matches = [name for name in bars.context if is_same_symbol(name, symbol)]
        if not matches:
            raise NeuroNetError(f"the model reads the bars of {symbol}: give them with --context")
        context[symbol] = bars.context[matches[0]]
    return AlphaInputs(dataclasses.replace(bars, context=context), custom_features)


def compute_alpha_signals(
    metadata: AgentMetadata, bars: Bars, features: Float32Array, start: int = 0
) -> AlphaSignals | None:
    """Return the alpha policy's signals from the index `start` on, or None if the agent has no alpha policy."""
    if metadata.alpha is None or metadata.alpha.policy is None:
        return None
    return compute_signals(metadata.alpha, metadata.alpha.policy, build_alpha_inputs(metadata, bars, features), start)


def compute_ridge_positions(metadata: AgentMetadata, bars: Bars, features: Float32Array, start: int) -> np.ndarray:
    """Return the ridge baseline's position, -1, 0 or 1, after each bar. It is flat before the index `start`."""
    alpha = metadata.alpha
    if alpha is None or (policy := alpha.ridge_policy) is None:
        return np.zeros(len(bars), np.int8)
    signals = compute_signals(alpha, policy, build_alpha_inputs(metadata, bars, features), start)
    return compute_positions(signals.value, signals.excess_cost, policy.entry_threshold, policy.exit_threshold)


class ActionSelector:
    """Computes an action from the account, z and the alpha model's signals. The Actor always sets TP and SL."""

    def __init__(self, nets: AgentNets, metadata: AgentMetadata) -> None:
        self._actor, self._metadata = DecisionPlan(nets, includes_encoder=False), metadata

    def select_action(
        self, account: Float32Array, z: Float32Array, signals: AlphaSignals | None, index: int
    ) -> Float32Array:
        """`index` is the row of `signals` that belongs to the last closed bar."""
        alpha, alpha_position = self._metadata.alpha, 0.0
        if alpha is None:
            return self._actor(account, z)
        if alpha.policy and signals:
            value, excess_cost = signals.value.item(index), signals.excess_cost.item(index)
            account = add_alpha_inputs(alpha.policy, account, value, excess_cost)
            alpha_position = account.item(ALPHA_COLUMNS.start)
        action = self._actor(account, z)
        actor_weight = alpha.get_actor_weight(bool(self._metadata.settings.Reward))
        position = blend_positions(actor_weight * (action.item(0) - action.item(3)), alpha_position)
        action[0], action[3] = max(position, 0), max(-position, 0)
        return action
