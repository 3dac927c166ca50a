"""Online learning: temporal differences on closed bars, with twin critics and their target nets."""

import copy

import numpy as np

from neuronet.engine.graph import Graph
from neuronet.engine.memory import Float32Array
from neuronet.engine.optimizer import record_blend
from neuronet.engine.plan import Plan
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.formats.container import NamedArrays, nest_arrays, unnest_arrays
from neuronet.ops import Loss
from neuronet.training import StepExecutor
from trajectory.agent.alpha import AlphaSignals
from trajectory.agent.model import Agent
from trajectory.agent.nets import create_net
from trajectory.agent.policy import ActionSelector
from trajectory.bars.series import Bars
from trajectory.features.standard import ATR
from trajectory.learning.actor_critic.calibration import (
    SUM_NAMES,
    estimate_calibration_slope,
    record_calibration_sums,
    update_calibration_sums,
)
from trajectory.learning.actor_critic.losses import MeanPosition, compute_actor_losses, compute_reward
from trajectory.learning.actor_critic.online_bars import OnlineBars
from trajectory.learning.actor_critic.replay_buffer import ReplayBuffer
from trajectory.learning.actor_critic.residual import (
    ADVANTAGE_NAMES,
    ALPHA_FIELDS,
    add_alpha_fields,
    subtract_drift,
    update_advantage,
)
from trajectory.learning.actor_critic.rollout import compute_outcome, compute_unit_and_cost
from trajectory.learning.actor_critic.sampling import SAMPLED_ACTION_COUNT, sample_accounts, sample_actions
from trajectory.learning.alpha.fitting import TARGET_DELAY
from trajectory.learning.alpha.online import BLOCK_LENGTH, OnlineAlphaUpdater
from trajectory.ops.actions import ROLLOUT_COLUMN_COUNT, encode_action
from trajectory.settings import NActions, Settings
from trajectory.terms.costs import compute_spreads

BATCH_SIZE, ROUND_STEP_COUNT = 32, 4
ROUND_SAMPLE_COUNT = BATCH_SIZE * ROUND_STEP_COUNT
VALIDATION_SAMPLE_COUNT = 12  # samples of a round, taken from the bars that are new since the last
MIN_TRANSITION_COUNT, FULL_RATE_TRANSITION_COUNT = 500, 12_000  # a smaller buffer would be overfitted
ERROR_WINDOW_LENGTH, CALIBRATION_WINDOW_LENGTH = 50, 250  # rounds
SLOPE_DRIFT_STD = 0.2  # of the calibration slope, over 10,000 bars


def get_transition_span(settings: Settings) -> int:
    """Return a transition's length in bars. A custom reward need not be additive, so it spans the whole horizon."""
    return settings.horizon if settings.Reward else settings.TDSteps


def compute_min_bar_count(settings: Settings) -> int:
    """Return the number of bars before the first weight update."""
    interval = ROUND_STEP_COUNT * settings.ActorUpdate
    return -(-(MIN_TRANSITION_COUNT + get_transition_span(settings)) // interval) * interval


class OnlineLearner:
    """Fine-tunes an agent bar by bar, independently of any account. The encoder and its statistics stay frozen.

    The Actor follows the critic with the lower recent error. With the `state` that `export_state` returned, a new
    learner continues exactly as the old one would have.
    """

    def __init__(self, agent: Agent, state: NamedArrays | None = None) -> None:
        self.agent, settings, nets, metadata = agent, agent.settings, agent.nets, agent.metadata
        self._initial_state, span = state or {}, get_transition_span(settings)
        self._buffer = ReplayBuffer(settings.Buffer_Size, span)
        self._errors = np.array([0.0, 0.0 if "twin" in nets else 1.0])
        self._initial_slope, self._sums, self._round_count = metadata.calibration_slope, [0.0] * len(SUM_NAMES), 0.0
        mean_position = 0.0
        if state:
            self._buffer.restore_state(unnest_arrays(state, "buffer"))
            self._errors, self._sums = state["errors"].copy(), state["calibration_sums"].tolist()
            self._initial_slope, self._round_count, mean_position = state["scalars"].tolist()
        if "twin" not in nets:
            nets["twin"] = create_net(metadata.arch, "twin", nets["critic"].descriptions(), nets.device, metadata.seed)
        critic_by_rank = nets["critic"], nets["twin"]  # the inverse of select_best_critic
        self._critics = [critic_by_rank[rank] for rank in np.argsort(self._errors, kind="stable")]
        self.nets = [*self._critics, nets["director"], nets["actor"]]
        self._targets = copy.deepcopy(self._critics)
        for index, target in enumerate(self._targets if state else ()):
            target.set_weights(unnest_arrays(self._initial_state, f"target{index}"))
        self._selector, self._mean_position = ActionSelector(nets, metadata), MeanPosition(agent, mean_position)
        self._alpha_updater: OnlineAlphaUpdater | None = None
        self.losses: dict[str, float] = {}

        scalar_fields = "unit", "cost", "validation_mask", "calibration_slope", "uses_first_critic"
        fields: dict[str, int | tuple[int, int]] = dict.fromkeys(scalar_fields, 1)
        fields |= {"z": nets.latent_size, "next_z": nets.latent_size, "future_bars": span * ROLLOUT_COLUMN_COUNT}
        fields |= {"account": agent.account_size, "sampled_actions": (SAMPLED_ACTION_COUNT, NActions)}
        fields |= ALPHA_FIELDS if settings.AlphaModel else {}
        self._steps = StepExecutor(nets.device, BATCH_SIZE, ROUND_STEP_COUNT, metadata.seed, fields)
        self._steps.compile_step(self.nets, self._record_losses(self._steps.inputs))
        graph = Graph(nets.device, 1)
        for target, critic in zip(self._targets, self._critics, strict=True):
            record_blend(graph, target.runner.weights, critic.runner.weights.values, settings.tau)
        self._blend = Plan(graph)

    @property
    def last_time(self) -> int | None:
        """The open time of the last observed bar."""
        return self._buffer.last_time if self._buffer.count else None

    def export_state(self) -> NamedArrays:
        """Return all of the learner that the agent does not hold. Call `select_best_critic` before saving the agent."""
        targets = {f"target{index}": target.weights() for index, target in enumerate(self._targets)}
        state = self._initial_state | nest_arrays({"buffer": self._buffer.export_state(), **targets})
        state["errors"], state["calibration_sums"] = self._errors.copy(), np.array(self._sums)
        state["scalars"] = np.array([self._initial_slope, self._round_count, self._mean_position.read_value()])
        return state | (self._alpha_updater.export_state() if self._alpha_updater else {})

    def _record_losses(self, inputs: dict[str, Tensor]) -> dict[str, Loss]:
        agent, nets, z, cost = self.agent, self.agent.nets, inputs["z"], inputs["cost"]
        sampled_actions, future_bars = inputs["sampled_actions"], inputs["future_bars"]
        outcome, open_discount = compute_outcome(sampled_actions, future_bars, inputs["unit"], cost, agent)
        reward, encoded_action = compute_reward(agent.settings, outcome), encode_action(sampled_actions)
        training_mask = 1 - inputs["validation_mask"]

        def select_critic(first: Tensor, second: Tensor) -> Tensor:
            return first * inputs["uses_first_critic"] + second * (1 - inputs["uses_first_critic"])

        values = [critic.record_forward(encoded_action, z)[-1] for critic in self._critics]
        next_values = [
            open_discount * target.record_forward(encoded_action, inputs["next_z"], train=False)[-1]
            for target in self._targets
        ]
        losses = {
            name: Loss(value, reward + next_value, sample_weights=training_mask)
            for name, value, next_value in zip(("critic", "twin"), values, next_values, strict=True)
        }
        is_profitable = abs(outcome.position) * (outcome.gain - cost) + select_critic(*next_values) > 0
        probability = nets["director"].record_forward(encoded_action, z)[-1]
        losses["director"] = Loss(probability, is_profitable, sample_weights=training_mask)

        def compute_value(encoded_action: Tensor) -> Tensor:
            return select_critic(*(net.record_forward(encoded_action, z, frozen=True)[-1] for net in self._critics))

        action = nets["actor"].record_forward(inputs["account"], z)[-1]
        losses |= compute_actor_losses(agent, action, z, inputs, future_bars, compute_value, self._mean_position)
        value, target_value = select_critic(*values), reward + select_critic(*next_values)
        return losses | record_calibration_sums(value, target_value, inputs["validation_mask"])

    def observe_bar(self, source: OnlineBars, index: int, z: Float32Array) -> None:
        """Store the closed bar at `index` of `source` with its latent `z`, and train if an update is due."""
        settings, buffer, alpha = self.agent.settings, self._buffer, self.agent.metadata.alpha
        if buffer.count and (index == 0 or source.bars.time[index - 1] != buffer.last_time):
            buffer.mark_gap()
        buffer.append_bar(source.get_row(index) | {"z": z})
        self._point = source.bars.point
        if alpha:
            self._alpha_updater = updater = self._alpha_updater or OnlineAlphaUpdater(
                self.agent, alpha, source.describe_layout(), self._initial_state
            )
            block_index, offset = divmod(buffer.count - TARGET_DELAY, BLOCK_LENGTH)
            is_block_complete = block_index > 0 and offset == 0
            if is_block_complete and updater.add_block(
                buffer.get_recent_bars(BLOCK_LENGTH + TARGET_DELAY), block_index
            ):
                updater.refit_policy(buffer.get_recent_bars(), self._point)
        if buffer.count % (ROUND_STEP_COUNT * settings.ActorUpdate) == 0:
            self._train_round()
        if buffer.count % settings.TargetUpdate == 0:
            self._blend.run()

    def select_action(self, account: Float32Array) -> Float32Array:
        """Return the action after the last observed bar."""
        indices = self._buffer.get_recent_indices(1)
        z = self._buffer.columns["z"][indices[0]]
        return self._selector.select_action(account, z, self._compute_signals(indices), 0)

    def _compute_signals(self, indices: np.ndarray) -> AlphaSignals | None:
        """Return the current alpha policy's signals for the buffer's bars at `indices`, of any shape."""
        metadata, columns = self.agent.metadata, self._buffer.columns
        if metadata.alpha is None or (policy := metadata.alpha.policy) is None:
            return None
        weights = np.array([policy.drift_weights, policy.value_weights])
        active = np.flatnonzero(weights[0])
        features = columns["alpha_features"][indices[..., None], active]
        drift, value = ((features * row[active]).sum(-1) * columns["volatility"][indices] for row in weights)
        return AlphaSignals(
            drift, value, metadata.alpha.get_excess_costs(columns["time"][indices] + metadata.timeframe)
        )

    def _train_round(self) -> None:
        agent, metadata, settings = self.agent, self.agent.metadata, self.agent.settings
        closed, columns, time = self._buffer.get_closed_indices(), self._buffer.columns, self._buffer.last_time
        if len(closed) < MIN_TRANSITION_COUNT:
            return
        # The newest bars validate the critics before they are trained on. Training samples favour recent bars, so that
        # a regime change soon outweighs the older data.
        rng, count = np.random.default_rng([metadata.seed, time % 2**32]), ROUND_SAMPLE_COUNT
        new_bar_count = min(ROUND_STEP_COUNT * settings.ActorUpdate, MIN_TRANSITION_COUNT // 2)
        uniform, validation_mask = rng.random(count), np.arange(count) < VALIDATION_SAMPLE_COUNT
        training_ages = new_bar_count + uniform * uniform * (len(closed) - new_bar_count)
        order = len(closed) - 1 - np.where(validation_mask, uniform * new_bar_count, training_ages).astype(np.int64)
        rows = closed[order]
        successors = self._buffer.get_successors(rows)
        future_bars, price_points = columns["rollout_row"][successors], columns["close"][rows] / self._point
        if signals := self._compute_signals(np.column_stack([rows, successors[:, :-1]])):
            subtract_drift(future_bars, signals.drift * price_points[:, None])
        cost_points, mean_atr = columns["cost_points"][successors[:, 0]], metadata.feature_means[ATR]
        unit, cost = compute_unit_and_cost(columns["atr"][rows], cost_points, mean_atr, metadata.terms)
        samples: NamedArrays = {
            "z": columns["z"][rows],
            "next_z": columns["z"][successors[:, -1]],
            "future_bars": future_bars,
            "unit": unit,
            "cost": cost,
            "sampled_actions": sample_actions(rng, count),
            "validation_mask": validation_mask.astype(np.float32),
            "account": sample_accounts(rng, agent, columns["close"][closed], columns["time"][closed], order),
            "uses_first_critic": np.full(count, self._errors[0] <= self._errors[1], np.float32),
            "calibration_slope": np.full(count, metadata.calibration_slope, np.float32),
        }
        add_alpha_fields(samples, metadata, self._compute_signals(rows), slice(None), price_points)
        rate_factor = min(1, len(closed) / min(FULL_RATE_TRANSITION_COUNT, settings.Buffer_Size))
        self._steps.run_steps(time, samples, settings.OnlineRate * rate_factor)
        self._update_estimates(self._steps.read_losses(), new_bar_count)

    def _update_estimates(self, means: dict[str, float], new_bar_count: int) -> None:
        """Update the critics' errors, the calibration slope and the Actor's advantage from a round's mean losses."""
        metadata, gamma = self.agent.metadata, self.agent.settings.DiscFactor
        self._errors += (np.array([means["critic"], means["twin"]]) - self._errors) / ERROR_WINDOW_LENGTH
        window_length = CALIBRATION_WINDOW_LENGTH * ROUND_SAMPLE_COUNT
        self._sums = update_calibration_sums(self._sums, means, ROUND_SAMPLE_COUNT, window_length)
        self._round_count += 1
        self.losses = {name: value for name, value in means.items() if name not in SUM_NAMES + ADVANTAGE_NAMES}
        if np.isfinite(self._sums).all():
            prior_std = SLOPE_DRIFT_STD * (self._round_count * new_bar_count / 10_000) ** 0.5
            bar_count = min(self._round_count, CALIBRATION_WINDOW_LENGTH) * new_bar_count
            slope = estimate_calibration_slope(self._initial_slope, prior_std, self._sums, gamma, bar_count)
            metadata.calibration_slope = self.losses["trust"] = slope
            update_advantage(metadata, means, ROUND_SAMPLE_COUNT, window_length, bar_count)

    def compute_action(self, bars: Bars, account: Float32Array) -> Float32Array:
        """Like `Agent.decide`, but also learn from the last of `bars`."""
        agent, metadata = self.agent, self.agent.metadata
        if self.last_time is not None and bars.time[-1] <= self.last_time:
            return agent.decide(bars, account)
        z, spreads = agent.compute_latent(bars), compute_spreads(bars, metadata.terms, metadata.spread)
        metadata.record_trained_period(bars.time.item(-2), bars.time.item(-1))
        self.observe_bar(OnlineBars(agent, bars, agent.compute_features(bars), spreads), len(bars) - 1, z)
        if not np.isfinite(self._errors).all():
            raise NeuroNetError("a loss is not finite, so learning has stopped: try a lower OnlineRate")
        self.select_best_critic()
        return self.select_action(account)

    def select_best_critic(self) -> None:
        """Store the critic with the lower recent error as the agent's "critic", and the other as its "twin"."""
        order = np.argsort(self._errors, kind="stable")
        self.agent.nets["critic"], self.agent.nets["twin"] = (self._critics[i] for i in order)
