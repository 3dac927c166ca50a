"""Another symbol as an input of the agent: it earns where that symbol leads, and not where it only moves along."""

from dataclasses import replace

import numpy as np

from experts.Study import study
from experts.Test import run_test
from tests.alpha.test_fitting import add_offsets
from tests.conftest import SMALL_SETTINGS
from trajectory.backtest import backtest, position_policy
from trajectory.bars.context import attach_context
from trajectory.synthetic import SPREAD, synthetic_market

OTHER, SPLIT, BETA = replace(synthetic_market("walk", 21, 12_000), symbol="OTHER"), 8000, 0.4
OTHER_MOVES = (OTHER.close - OTHER.open) / OTHER.point


def train_with_lag(lag):
    offsets = np.cumsum(BETA * np.append(np.zeros(lag), OTHER_MOVES[: len(OTHER) - lag]))
    bars = attach_context(add_offsets(synthetic_market("walk", 22, len(OTHER)), offsets), {"OTHER": OTHER})
    return study(bars[:SPLIT], settings=SMALL_SETTINGS | {"Samples": 640}, quiet=True), bars


def test_the_agent_earns_80_percent_of_a_rule_that_knows_the_lead():
    agent, bars = train_with_lag(1)
    is_strong = np.abs(BETA * OTHER_MOVES) > SPREAD / 2
    positions = np.sign(OTHER_MOVES)[np.maximum.accumulate(np.arange(len(bars)) * is_strong)]
    reference = backtest(bars, SPLIT, position_policy(positions), agent.metadata.terms, agent.metadata.rule)
    assert run_test(agent, bars, start=SPLIT)["net_profit"] > 0.8 * reference.net_profit > 0


def test_a_symbol_that_only_moves_along_gives_no_edge():
    agent, bars = train_with_lag(0)
    report = run_test(agent, bars, start=SPLIT)
    assert not report["verdict"]["edge"] and not report["trades"]
