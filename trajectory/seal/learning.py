"""One generation of SEAL: replay against the adversary, selection, curriculum and calibration."""

import math

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.net import CNet
from trajectory.bars.series import Float64Array
from trajectory.seal.calibration import fit_calibration
from trajectory.seal.model import SealModel
from trajectory.seal.nets import ValueNet
from trajectory.seal.rewards import Int64Array, SealTransitions

MIN_ROW_COUNT = 20
PRIORITY_EXPONENT = 0.6
DIFFICULTY_STEP = 0.1
REWARD_BAND = 0.1  # as a fraction of the money risked: a mean reward beyond this changes the difficulty


def split_transitions(transitions: SealTransitions, holdout: float) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the training, selection and calibration rows.

    The subsets are consecutive in time, and no trade of one lasts into the next, for any symbol.
    """
    selection_time, calibration_time = np.quantile(transitions.time, [1 - 2 * holdout, 1 - holdout])
    masks = (
        transitions.label_time < selection_time,
        (transitions.time >= selection_time) & (transitions.label_time < calibration_time),
        transitions.time >= calibration_time,
    )
    training_rows, selection_rows, calibration_rows = (np.flatnonzero(mask) for mask in masks)
    if min(len(training_rows), len(selection_rows), len(calibration_rows)) < MIN_ROW_COUNT:
        raise NeuroNetError(
            f"too few bars: {len(training_rows)} training, {len(selection_rows)} selection and {len(calibration_rows)} "
            f"calibration decisions, where each needs {MIN_ROW_COUNT}"
        )
    return training_rows, selection_rows, calibration_rows


def sample_by_priority(
    priority: Float64Array, batch_size: int, rng: np.random.Generator
) -> tuple[Int64Array, Float64Array]:
    """Return a prioritised batch without replacement, and the importance weights that correct its bias."""
    probability = priority / priority.sum()
    rows = rng.choice(len(probability), min(batch_size, len(probability)), replace=False, p=probability)
    return rows, 1 / (len(probability) * probability[rows])


class SealTrainer:
    """A `TrainingJob` that counts generations."""

    def __init__(self, model: SealModel, transitions: SealTransitions) -> None:
        self.model, self.transitions, self.settings = model, transitions, model.metadata.settings
        self.training_rows, self.selection_rows, self.calibration_rows = split_transitions(
            transitions, self.settings.holdout
        )
        self.inputs, self.is_in_range = model.build_inputs(transitions.symbol, transitions.state)
        self.decision_counts = transitions.next_row - np.arange(len(transitions.time))[:, None]
        last_of_symbol = transitions.symbol.searchsorted(transitions.symbol, "right") - 1
        self.next_rows = np.minimum(transitions.next_row, last_of_symbol[:, None])
        self._rewards = transitions.reward[self.training_rows, :, 0]
        self._priority = model.priority.copy()  # copied back by `commit_round`, so a failed round changes nothing

    @property
    def nets(self) -> list[CNet]:
        return [member.net for member in (*self.model.population, self.model.adversary)]

    @property
    def completed_samples(self) -> int:
        return self.model.metadata.generation

    @property
    def total_samples(self) -> int:
        return self.settings.generations

    def train_round(self) -> dict[str, float]:
        """Train one generation. Its random numbers depend only on the seed and its index, so resuming is exact."""
        model, metadata = self.model, self.model.metadata
        rng = np.random.default_rng([metadata.seed, metadata.generation])
        if self.settings.evolution and metadata.generation:
            self._mutate_population(rng)
        if self.settings.adversary:
            self._rewards = self._compute_adversarial_rewards(rng)
        return {"loss": float(np.mean([self._train_member(member, self._rewards, rng) for member in model.population]))}

    def commit_round(self, losses: dict[str, float]) -> None:
        """Rank the population, and update the curves, the difficulty and the calibration."""
        model, metadata = self.model, self.model.metadata
        model.priority = self._priority.copy()
        fitness = np.array([self._compute_fitness(member) for member in model.population])
        order = np.argsort(-fitness, kind="stable")
        model.population, metadata.fitness = [model.population[index] for index in order], fitness[order].tolist()

        action, _ = model.select_actions(self.inputs[self.training_rows])
        trades = np.flatnonzero(action)
        mean_reward = adversary_reward = 0.0
        if len(trades):
            mean_reward = float(self._rewards[trades, action[trades]].mean())
            actual_rewards = self.transitions.reward[self.training_rows[trades], action[trades], 0]
            adversary_reward = float(actual_rewards.mean()) - mean_reward
        metadata.generation += 1
        metrics = {
            "samples": metadata.generation * self.settings.generation_steps * self.settings.batch_size,
            "loss": losses["loss"],
            "protagonist reward": mean_reward,
            "adversary reward": adversary_reward,
            "difficulty": metadata.difficulty,
            "best fitness": metadata.fitness[0],
        }
        metadata.curves = {name: [*metadata.curves.get(name, []), float(value)] for name, value in metrics.items()}
        if self.settings.adversary and self.settings.curriculum:
            step = math.copysign(DIFFICULTY_STEP, mean_reward) if abs(mean_reward) > REWARD_BAND else 0.0
            metadata.difficulty = round(min(max(metadata.difficulty + step, 0.0), self.settings.max_difficulty), 6)
        self._calibrate_confidence()

    def _mutate_population(self, rng: np.random.Generator) -> None:
        population, survivor_count = self.model.population, self.settings.survivors
        noise = self.settings.mutation * (1 - self.model.metadata.generation / self.settings.generations)
        for rank, member in enumerate(population[survivor_count:]):
            member.inherit_weights(population[rank % survivor_count], noise, rng)

    def _compute_adversarial_rewards(self, rng: np.random.Generator) -> Float64Array:
        """Train the adversary, and move each reward towards the scenario that it predicts to be the worst.

        The adversary sees the state and not the outcome, so it cannot remove every win.
        """
        adversary, inputs, reward = (
            self.model.adversary,
            self.inputs[self.training_rows],
            self.transitions.reward[self.training_rows],
        )
        reward_loss = reward[:, 1:, :1] - reward[:, 1:]
        for _ in range(self.settings.generation_steps):
            rows = rng.integers(len(inputs), size=self.settings.batch_size)
            adversary.train_batch(inputs[rows], reward_loss[rows].reshape(len(rows), -1), np.ones(len(rows)))
        worst_scenario = adversary(inputs).reshape(reward_loss.shape).argmax(axis=2)[..., None]
        adversarial_rewards = reward[:, :, 0].copy()
        adversarial_rewards[:, 1:] -= (
            self.model.metadata.difficulty * np.take_along_axis(reward_loss, worst_scenario, axis=2)[..., 0]
        )
        return adversarial_rewards

    def _train_member(self, member: ValueNet, reward: Float64Array, rng: np.random.Generator) -> float:
        """Run Q-learning on all three actions at once. The next states' values are fixed for the generation."""
        next_values = member(self.inputs).max(axis=1)[self.next_rows[self.training_rows]]
        target = reward + self.settings.gamma ** self.decision_counts[self.training_rows] * next_values
        loss = 0.0
        for _ in range(self.settings.generation_steps):
            rows, weight = sample_by_priority(self._priority, self.settings.batch_size, rng)
            error = member.train_batch(self.inputs[self.training_rows[rows]], target[rows], weight)
            loss += float(weight @ np.square(error).mean(axis=1)) / len(rows)
            if not np.isfinite(loss):
                break
            self._priority[rows] = (np.abs(error).mean(axis=1) + 1e-6) ** PRIORITY_EXPONENT
        return loss / self.settings.generation_steps

    def _compute_fitness(self, member: ValueNet) -> float:
        """Return the total reward of trading the selection period, with one position per symbol at a time."""
        rows = self.selection_rows
        action: NDArray[np.int64] = member(self.inputs[rows]).argmax(axis=1) * self.is_in_range[rows]
        columns = rows, self.transitions.reward[rows, action, 0], self.transitions.next_row[rows, action]
        total, next_free_row = 0.0, 0
        for row, reward, next_row in zip(*(column.tolist() for column in columns), strict=True):
            if row >= next_free_row:
                total, next_free_row = total + reward, next_row
        return total

    def _calibrate_confidence(self) -> None:
        action, strength = self.model.select_actions(self.inputs[self.calibration_rows])
        trades = (action > 0) & self.is_in_range[self.calibration_rows]
        rows, metadata = self.calibration_rows[trades], self.model.metadata
        block = self.transitions.time[rows] // (metadata.timeframe * self.settings.prediction_horizon)
        metadata.calibration = fit_calibration(
            strength[trades], self.transitions.reward[rows, action[trades], 0] > 0, block
        )
