"""An agent with an alpha model: its decisions, and the division of work between the alpha policy and the Actor."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.learning import score_agent
from experts.Study import study
from experts.StudyOnline import study_online
from tests.conftest import SMALL_SETTINGS
from trajectory.agent import Agent
from trajectory.agent.alpha import MIN_ADVANTAGE_T_VALUE
from trajectory.agent.policy import compute_alpha_signals
from trajectory.backtest import backtest
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("momentum", count=23_000)
FLAT_ACCOUNT = np.float32([0.1, 0, 1, 0, 0, 0, 0, 0, 0, 0.5, 0.5, 0.5, 0.5])


@pytest.fixture
def agent(trained_agent_file):
    return Agent.load(trained_agent_file)


def test_a_decision_on_the_lookback_equals_the_policy_on_all_bars(agent):
    policy = agent.create_policy(BARS)
    for index in range(20_000, 23_000, 211):
        window = BARS[index + 1 - agent.lookback_bars : index + 1]
        np.testing.assert_array_equal(agent.decide(window, FLAT_ACCOUNT), policy(index, FLAT_ACCOUNT))
    assert np.isfinite(agent.decide(BARS[: agent.warm_up_bars], FLAT_ACCOUNT)).all()


def test_the_actor_changes_positions_only_with_a_significant_advantage(agent):
    alpha, rows = agent.metadata.alpha, range(20_000, 20_500)
    value = compute_alpha_signals(agent.metadata, BARS, agent.compute_features(BARS)).value[rows]
    expected = np.sign(value) * (np.abs(value) > alpha.policy.entry_threshold)
    assert len(set(expected)) == 3
    for t_value, is_alpha_position in (MIN_ADVANTAGE_T_VALUE - 0.1, True), (MIN_ADVANTAGE_T_VALUE + 0.1, False):
        alpha.advantage_t_value, policy = t_value, agent.create_policy(BARS)
        actions = np.array([policy(row, FLAT_ACCOUNT) for row in rows])
        assert np.array_equal(actions[:, 0] - actions[:, 3], expected) == is_alpha_position


def test_without_a_policy_or_an_advantage_the_agent_is_flat(agent):
    agent.metadata.alpha.policy, agent.metadata.alpha.advantage_t_value = None, 0.0
    assert not agent.decide(BARS, FLAT_ACCOUNT)[::3].any()


def test_no_order_is_placed_at_a_time_of_day_whose_spread_is_wide():
    is_wide = BARS.time // 3600 % 24 == 5
    bars = replace(BARS, spread=np.where(is_wide, 300.0, 5), exact_spreads=True)
    agent = study(bars[:12_000], settings=SMALL_SETTINGS | {"Samples": 3200}, quiet=True)
    run = backtest(bars, 12_000, agent.create_policy(bars), agent.metadata.terms, agent.metadata.rule)
    entry_hours = run.time[1:][np.abs(run.lots[1:]) > np.abs(run.lots[:-1])] // 3600 % 24
    assert len(entry_hours) > 30 and 5 not in entry_hours


def test_the_agent_earns_as_much_as_the_reference_strategy(agent):
    result = score_agent(agent, "momentum", synthetic_market("momentum", 1, 20_000), 2000)
    assert result["points"] > 0.9 * result["reference"] > 0


def test_online_learning_detects_a_regime_change():
    bars = synthetic_market("flip", 11, 20_000)
    agent = study(bars[:10_000], settings=SMALL_SETTINGS | {"Samples": 3200}, quiet=True)
    assert score_agent(agent, "flip", bars, 15_000)["points"] < 0
    study_online(agent, bars[:15_000], 10_000, quiet=True)
    result = score_agent(agent, "flip", bars, 15_000)
    assert result["points"] > 0.7 * result["reference"] > 0
