"""A trained agent, exported by the command, in the compiled expert with ONNX Runtime."""

import numpy as np
import pytest

from experts.cli import main
from tests.mql5.compiler import compile_expert
from tests.mql5.host import ExpertHost
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest
from trajectory.mql5 import read_decision_log
from trajectory.synthetic import synthetic_market

pytest.importorskip("onnxruntime", reason="the extra [onnx] is not installed")

DECISION_COUNT = 400


def test_exported_agent_decides_and_trades_as_in_a_backtest(trained_agent_file, tmp_path):
    assert main(["export", "--model", str(trained_agent_file), "--out", str(tmp_path)]) == 0
    agent = Agent.load(trained_agent_file)
    terms, rule, deposit = agent.metadata.terms, agent.metadata.rule, agent.metadata.deposit
    start = agent.warm_up_bars
    bars = synthetic_market("momentum", 5, start + DECISION_COUNT)
    host = ExpertHost(compile_expert(tmp_path / "agent.mq5"), tmp_path, bars, terms, deposit)
    assert host.start(), host.messages
    host.run(start)
    host.stop()
    host.simulator.close_all()

    # The logged actions are traded, so that a rounding difference cannot make the two accounts diverge.
    actions, policy = read_decision_log(tmp_path / "agent_tester.csv").decisions["action"], agent.create_policy(bars)
    errors = []

    def get_logged_action(index, account):
        errors.append(np.abs(policy(index, account) - actions[index + 1 - start]).max())
        return actions[index + 1 - start]

    expected = backtest(bars, start, get_logged_action, terms, rule, deposit, account_size=agent.account_size)
    assert host.simulator.deals == expected.deals and len(expected.deals) > 4
    assert len(errors) == len(actions) == DECISION_COUNT and np.quantile(errors, 0.99) < 1e-5
