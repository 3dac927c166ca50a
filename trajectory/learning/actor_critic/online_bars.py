"""The rows that online learning stores for each bar of a series."""

from typing import Any

import numpy as np

from neuronet.engine.memory import Float32Array
from trajectory.agent.alpha import compute_relative_volatility
from trajectory.agent.model import Agent
from trajectory.agent.policy import build_alpha_inputs
from trajectory.bars.series import Bars, Float64Array
from trajectory.features.groups import iterate_feature_chunks
from trajectory.features.standard import ATR
from trajectory.learning.actor_critic.rollout import build_rollout_rows
from trajectory.learning.alpha.fitting import FeatureLayout, describe_layout
from trajectory.learning.dataset import compute_cost_points


class OnlineBars:
    """`features` are the agent's input features of `bars`, and `spreads` the spreads that orders pay, in points."""

    def __init__(self, agent: Agent, bars: Bars, features: Float32Array, spreads: Float64Array) -> None:
        self.bars, terms = bars, agent.metadata.terms
        self._columns: dict[str, np.ndarray] = {
            "time": bars.time,
            "open": bars.open,
            "close": bars.close,
            "atr": features[:, ATR],
            "rollout_row": build_rollout_rows(bars, spreads, terms),
            "cost_points": compute_cost_points(spreads, bars.close, bars.time, terms),
            "volatility": compute_relative_volatility(bars),
        }
        self._has_alpha_model = agent.metadata.alpha is not None
        self._alpha_inputs = build_alpha_inputs(agent.metadata, bars, features)
        self._chunk_start, self._chunk = 0, np.empty((0, 0), np.float16)

    def describe_layout(self) -> FeatureLayout:
        return describe_layout(self._alpha_inputs)

    def get_row(self, index: int) -> dict[str, Any]:
        """Return the values of the bar at `index`. The alpha features of the following bars are cached with its own."""
        row = {name: column[index] for name, column in self._columns.items()}
        if self._has_alpha_model:
            if not 0 <= index - self._chunk_start < len(self._chunk):
                _, features = next(iterate_feature_chunks(*self._alpha_inputs, index, len(self.bars)))
                self._chunk_start, self._chunk = index, features.T.astype(np.float16, order="C")  # halves the file
            row["alpha_features"] = self._chunk[index - self._chunk_start]
        return row
