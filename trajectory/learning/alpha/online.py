"""Updating the alpha model bar by bar, with gradual forgetting and a test for regime changes."""

from collections.abc import Mapping

import numpy as np

from neuronet.formats.container import NamedArrays
from trajectory.agent.alpha import AlphaModel
from trajectory.agent.model import Agent
from trajectory.learning.alpha.fitting import (
    TARGET_DELAY,
    AlphaStatistics,
    FeatureLayout,
    compute_targets,
    find_tradable_rows,
    refit_model,
)
from trajectory.learning.alpha.policy_search import PolicySample
from trajectory.learning.alpha.regression import CLIPPED, FOLD_COUNT

BLOCK_LENGTH = 256  # bars between updates of the statistics
MIN_WINDOW_LENGTH = 100_000  # with more rows than this, each new row displaces an equal weight of old ones
MIN_REFIT_INTERVAL, REFIT_FRACTION = 1024, 0.2  # in bars, and as a fraction of the rows in the statistics
REGIME_CHANGE_EVIDENCE = 12  # nats by which a forecast of 0 must beat the model's


class OnlineAlphaUpdater:
    """Adds blocks of closed bars to the agent's alpha statistics, and refits its alpha model when that is due."""

    def __init__(self, agent: Agent, model: AlphaModel, layout: FeatureLayout, state: NamedArrays) -> None:
        self._agent, self._model, self._layout = agent, model, layout
        self._statistics = AlphaStatistics.from_arrays(agent.alpha_statistics)
        counters: list[float] = state["alpha_counters"].tolist() if state else [0.0, 0.0]
        self._evidence, self._unfitted_count = counters

    def export_state(self) -> NamedArrays:
        return {"alpha_counters": np.array([self._evidence, self._unfitted_count])}

    def add_block(self, block: Mapping[str, np.ndarray], block_index: int) -> bool:
        """Add the replay buffer's last BLOCK_LENGTH + TARGET_DELAY bars. Return whether `refit_policy` is due."""
        statistics, policy, times = self._statistics, self._model.policy, block["time"][:-TARGET_DELAY]
        features = block["alpha_features"][:-TARGET_DELAY].T.astype(np.float32)
        targets = compute_targets(block["open"], block["volatility"] * block["close"])
        mask = find_tradable_rows(block["cost_points"], self._model.cost_points)
        mask &= block["contiguous_count"][TARGET_DELAY:] >= TARGET_DELAY
        mask &= (times < statistics.period[0]) | (times > statistics.period[1])
        if policy:
            predictions = np.array(policy.drift_weights) @ features * mask
            variance = max(statistics.fold_grams[:, CLIPPED, CLIPPED].sum() / max(statistics.row_count, 1), 1e-12)
            log_likelihood_ratio = predictions @ (predictions / 2 - targets[CLIPPED]) / variance
            self._evidence = max(self._evidence + float(log_likelihood_ratio), 0.0)  # a CUSUM test
        has_regime_changed = self._evidence > REGIME_CHANGE_EVIDENCE
        if has_regime_changed or statistics.row_count > MIN_WINDOW_LENGTH:
            statistics.scale_weights(0 if has_regime_changed else 1 - int(mask.sum()) / statistics.row_count)
        statistics.add_rows(block_index % FOLD_COUNT, features, targets, mask)
        statistics.period = statistics.period[0], max(statistics.period[1], times.item(-1))
        self._agent.alpha_statistics = statistics.export_arrays()
        self._unfitted_count += int(mask.sum())
        return has_regime_changed or self._unfitted_count >= max(
            MIN_REFIT_INTERVAL, REFIT_FRACTION * statistics.row_count
        )

    def refit_policy(self, recent: Mapping[str, np.ndarray], point: float) -> None:
        """Refit the model, selecting its policy on `recent`, all bars of the replay buffer."""
        model, rows, point_fractions = self._model, slice(-TARGET_DELAY), point / recent["close"]
        sample = PolicySample(
            recent["alpha_features"][rows].T.astype(np.float32, order="C"),
            recent["volatility"][rows],
            find_tradable_rows(recent["cost_points"], model.cost_points).astype(np.float64),
            (recent["cost_points"] * point_fractions)[1:-1],
            model.get_excess_costs(recent["time"][1:-1]),
        )
        horizon, point_fraction = self._agent.settings.Horizon, float(np.median(point_fractions))
        refit_model(model, self._statistics, self._layout, sample, horizon, point_fraction)
        if self._evidence > REGIME_CHANGE_EVIDENCE:
            self._evidence, model.advantage_sums, model.advantage_t_value = 0.0, [0.0] * 3, 0.0
        self._unfitted_count = 0.0
