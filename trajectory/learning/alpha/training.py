"""Study's first stage: fit an agent's alpha model on the training dataset."""

from trajectory.agent.model import Agent
from trajectory.agent.policy import build_alpha_inputs
from trajectory.learning.alpha.fitting import AlphaStatistics, fit_alpha_model
from trajectory.learning.dataset import TrainingDataset, compute_cost_points


def train_alpha_model(agent: Agent, dataset: TrainingDataset, extend_statistics: bool) -> None:
    """Fit the alpha model if the settings ask for one. Repeating the call on the same `dataset` changes nothing.

    With `extend_statistics`, the bars that the model has learned from earlier still count.
    """
    metadata, previous, bars = agent.metadata, agent.metadata.alpha, dataset.bars
    if not agent.settings.AlphaModel:
        return
    statistics = AlphaStatistics.from_arrays(agent.alpha_statistics) if previous and extend_statistics else None
    inputs = build_alpha_inputs(metadata, bars, dataset.features)
    cost_points = compute_cost_points(dataset.spreads, bars.close, bars.time, metadata.terms)
    model, statistics = fit_alpha_model(
        inputs, cost_points, int(dataset.rows.min()), agent.settings.Horizon, statistics
    )
    if previous and previous.policy == model.policy:
        model.advantage_sums, model.advantage_t_value = previous.advantage_sums, previous.advantage_t_value
    metadata.alpha, agent.alpha_statistics = model, statistics.export_arrays()
