"""Study's seeded sampler of training rows."""

import functools

import numpy as np
from numpy.typing import NDArray

from neuronet.training import SampleArrays
from trajectory.agent.model import Agent
from trajectory.agent.policy import compute_alpha_signals
from trajectory.features.standard import ATR
from trajectory.learning.actor_critic.calibration import compute_holdout_masks
from trajectory.learning.actor_critic.residual import add_alpha_fields
from trajectory.learning.actor_critic.rollout import compute_unit_and_cost
from trajectory.learning.actor_critic.sampling import insert_recorded_actions, sample_accounts, sample_actions
from trajectory.learning.dataset import TrainingDataset, compute_cost_points


class Sampler:
    """Samples bars in shuffled epochs, and recorded steps in proportion to their weights."""

    def __init__(self, agent: Agent, dataset: TrainingDataset, seed: list[int]) -> None:
        self._agent, self._dataset, self._seed = agent, dataset, seed
        self.signals = compute_alpha_signals(agent.metadata, dataset.bars, dataset.features)
        self._times = np.unique(dataset.bars.time) if dataset.recorded else dataset.bars.time
        self._get_permutation = functools.lru_cache(maxsize=1)(self._shuffle_rows)
        self._cumulative_weights = np.cumsum(dataset.recorded.weights) if dataset.recorded else None

    def _shuffle_rows(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self._seed, 0, epoch]).permutation(self._dataset.rows)

    def draw_samples(self, first_sample: int, count: int) -> SampleArrays:
        """Return `count` samples, which depend only on the seed, `first_sample` and `count`."""
        agent, dataset, rng = self._agent, self._dataset, np.random.default_rng([*self._seed, 1, first_sample])
        sampled_actions = sample_actions(rng, count)
        if dataset.recorded and self._cumulative_weights is not None:
            steps = np.searchsorted(self._cumulative_weights[:-1], rng.random(count))
            rows = dataset.rows[steps]
            insert_recorded_actions(rng, sampled_actions, dataset.recorded.get_actions(steps, agent.metadata.rule))
        else:
            epochs, offsets = np.divmod(np.arange(first_sample, first_sample + count), len(dataset.rows))
            rows = np.concatenate(
                [self._get_permutation(int(epoch))[offsets[epochs == epoch]] for epoch in np.unique(epochs)]
            )
        bars, metadata = dataset.bars, agent.metadata
        cost_points = compute_cost_points(dataset.spreads[rows + 1], bars.close[rows], bars.time[rows], metadata.terms)
        atr, mean_atr = dataset.features[rows, ATR], metadata.feature_means[ATR]
        unit, cost = compute_unit_and_cost(atr, cost_points, mean_atr, metadata.terms)
        time_ranks = np.searchsorted(self._times, bars.time[rows])  # a pool's segments may repeat a bar
        training_mask, validation_mask = compute_holdout_masks(time_ranks, len(self._times), agent.settings.DiscFactor)
        samples: dict[str, np.ndarray] = {
            "row": rows.astype(np.uint32),
            "training_mask": training_mask,
            "validation_mask": validation_mask,
            "unit": unit,
            "cost": cost,
            "sampled_actions": sampled_actions,
            "account": sample_accounts(rng, agent, bars.close, bars.time, rows),
        }
        add_alpha_fields(samples, metadata, self.signals, rows, bars.close[rows] / bars.point)
        return samples
