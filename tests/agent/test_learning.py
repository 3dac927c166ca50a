"""The agent learns injected signals and stays flat on noise. benchmarks/learning.py is the full run."""

import numpy as np
import pytest

from benchmarks.learning import score_agent
from experts.Research import record_policy_passes
from experts.Study import study
from experts.StudyOnline import study_online
from tests.conftest import SMALL_SETTINGS
from trajectory.learning.actor_critic.calibration import compute_holdout_masks, estimate_calibration_slope
from trajectory.learning.study import Study
from trajectory.synthetic import REFERENCE_STOP_DISTANCE, synthetic_market

STACK_SETTINGS = SMALL_SETTINGS | {"AlphaModel": False}


def train_and_score(kind, count, test=10_000, **settings):
    bars = synthetic_market(kind, 11, count + test)
    agent = study(bars[:count], settings=SMALL_SETTINGS | settings, quiet=True)
    return agent, score_agent(agent, kind, bars, count)


def test_stack_alone_earns_most_of_an_injected_signal_on_both_sides():
    agent, result = train_and_score("reversion", 50_000, AlphaModel=False)
    assert result["points"] > 0.65 * result["reference"] > 0
    assert min(result["long"], result["short"]) > 0.3
    assert result["volume"] < 1.5 * result["reference volume"]
    assert agent.metadata.calibration_slope > 0.6


def test_agent_stays_flat_after_twenty_epochs_on_noise():
    assert train_and_score("walk", 5000)[1]["volume"] < 0.3


def test_overfitted_critic_has_a_low_calibration_slope():
    agent, result = train_and_score("walk", 8000, ForecastWeight=0, MoveWeight=3, LearningRate=0.01)
    assert agent.metadata.calibration_slope < 0.25
    assert result["volume"] < 0.3


def test_agent_learns_a_profitable_near_stop():
    _, result = train_and_score("stops", 50_000)
    assert REFERENCE_STOP_DISTANCE / 2 < result["SL"] < 2 * REFERENCE_STOP_DISTANCE
    assert result["points"] > 0.5 * result["reference"] > 0


def test_stack_alone_learns_from_recorded_passes(tmp_path):
    bars = synthetic_market("momentum", 11, 50_000)
    record_policy_passes(bars[:40_000], tmp_path / "pool", passes=2)
    agent = Study(settings=STACK_SETTINGS, quiet=True).train_on_trajectories(tmp_path / "pool")
    result = score_agent(agent, "momentum", bars, 40_000)
    assert result["points"] > 0.5 * result["reference"] > 0


def test_stack_alone_learning_online_keeps_a_good_model_and_follows_a_flip():
    bars = synthetic_market("flip", 11, 100_000)
    agent = study(bars[:35_000], settings=STACK_SETTINGS, quiet=True)
    before = score_agent(agent, "momentum", bars[:50_000], 40_000)["points"]
    study_online(agent, bars[:40_000], 35_000, quiet=True)
    assert score_agent(agent, "momentum", bars[:50_000], 40_000)["points"] > 0.75 * before > 0

    assert score_agent(agent, "flip", bars, 90_000)["points"] < 0
    study_online(agent, bars[:90_000], 50_000, quiet=True)
    result = score_agent(agent, "flip", bars, 90_000)
    assert result["points"] > 0.3 * result["reference"] > 0


@pytest.mark.parametrize("bars", [700, 5000, 1_000_000])
def test_validation_bars_are_separated_from_training_bars(bars):
    training_mask, validation_mask = compute_holdout_masks(np.arange(bars), bars, 0.9)
    assert 0.8 < training_mask.mean() < 0.93 and validation_mask.mean() > 0.03
    assert not (np.convolve(training_mask, np.ones(31), "same") * validation_mask).any()


@pytest.mark.parametrize("slope", [-1, 0, 0.5, 2])
def test_calibration_slope_regresses_rewards_on_values(slope):
    values, noise = np.random.default_rng(0).normal(size=(2, 5000))
    cross_products = values * (slope * values + 2 * noise)
    sums = [cross_products.sum(), (values**2).sum(), (cross_products**2).sum(), 5000]
    assert estimate_calibration_slope(0.8, 1e-3, sums, 0.9, 5000) == pytest.approx(0.8, abs=0.01)
    assert estimate_calibration_slope(0.8, 10, sums, 0.9, 5000) == pytest.approx(np.clip(slope, 0, 1), abs=0.1)
