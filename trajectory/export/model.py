"""The agent's ONNX graph."""

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.formats.onnx.builder import Value, concatenate
from neuronet.formats.onnx.translator import GraphTranslator
from trajectory.agent.alpha import ALPHA_COLUMNS
from trajectory.agent.model import Agent
from trajectory.export.alpha import blend_action, compute_alpha_inputs
from trajectory.export.features import ACCOUNT_INPUT_SIZE, BarColumns, compute_account_vector, compute_bar_features


def get_window_length(agent: Agent) -> int:
    """Return the number of bars in the model's input."""
    alpha = agent.metadata.alpha
    return agent.lookback_bars if alpha and alpha.policy else agent.warm_up_bars


def _validate_inputs(agent: Agent) -> None:
    if features := agent.settings.Features:
        raise NeuroNetError(f"the custom Features ({', '.join(features)}) cannot be exported to ONNX")
    if symbols := agent.metadata.context_symbols:
        raise NeuroNetError(f"the context symbols ({', '.join(symbols)}) cannot be exported to ONNX")


def _translate_encoder(translator: GraphTranslator, agent: Agent, columns: BarColumns) -> Value:
    settings, layers = agent.settings, agent.nets["encoder"].layers
    recent_columns = BarColumns(*(column[-agent.warm_up_bars :] for column in columns))
    features = compute_bar_features(recent_columns, settings, settings.HistoryBars)
    newest_first = -1 - np.arange(settings.HistoryBars)
    window, times = (x.take(newest_first % len(x)) for x in (features, columns.time))
    encoded = translator.translate_layers(layers[1 : settings.LatentLayer % len(layers) + 1], window, times)
    return translator.translate_layers(agent.nets["latent"].layers[1:], encoded)


def build_agent_model(agent: Agent) -> bytes:
    """Return a model with the inputs `bars` and `account` and the output `action`, as docs/onnx.md describes them."""
    _validate_inputs(agent)
    translator, alpha = GraphTranslator(agent.nets.device), agent.metadata.alpha
    bars = translator.builder.add_input("bars", (get_window_length(agent), len(BarColumns._fields)), np.float64)
    account = translator.builder.add_input("account", (1, ACCOUNT_INPUT_SIZE), np.float64)
    table = bars.transpose(1, 0)
    columns = BarColumns(table[0].astype(np.int64), *(table[index] for index in range(1, len(table))))
    latent = _translate_encoder(translator, agent, columns)
    account_vector = compute_account_vector(account, columns.time[-1], agent.account_size)
    actor_layers = agent.nets["actor"].layers[1:]
    alpha_position = account_vector[:1] * 0
    if alpha and alpha.policy:
        alpha_inputs = compute_alpha_inputs(alpha, alpha.policy, columns, agent.metadata.timeframe, account_vector)
        parts = account_vector[: ALPHA_COLUMNS.start], alpha_inputs, account_vector[ALPHA_COLUMNS.stop :]
        account_vector, alpha_position = concatenate(parts), alpha_inputs[:1]
    action = translator.translate_layers(actor_layers, account_vector, latent)
    if alpha:
        action = blend_action(action, alpha.get_actor_weight(bool(agent.settings.Reward)), alpha_position)
    return translator.builder.serialize_model({"action": action.reshape(1, -1)})
