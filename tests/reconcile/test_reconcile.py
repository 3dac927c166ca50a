"""`neuronet reconcile` on the log of the compiled expert, with its simulated deals as the tester's report."""

import dataclasses

import msgspec
import numpy as np
import pytest

from experts.cli import main
from experts.reconcile import reconcile_run
from tests.mql5.compiler import compile_expert
from tests.mql5.host import ExpertHost
from tests.reconcile.reports import build_rows, write_report
from tests.terminal.test_agent import amplify_actor, generate_later_bars
from tests.trading.markets import EURUSD
from trajectory.agent.model import Agent
from trajectory.bars.series import Bars, format_time, write_bars
from trajectory.mql5 import write_expert
from trajectory.orders.account import AccountState, compute_account_features

TESTER_TERMS = msgspec.structs.replace(EURUSD, commission=7.0)
DECISION_COUNT = 300


@dataclasses.dataclass
class StrategyTesterRun:
    agent: Agent
    bars: Bars
    deals: list
    report: object
    log: object


@pytest.fixture(scope="module")
def run(trained_agent_file, tmp_path_factory):
    directory, agent = tmp_path_factory.mktemp("tester"), Agent.load(trained_agent_file)
    agent.metadata.terms = EURUSD
    bars = dataclasses.replace(generate_later_bars(agent, DECISION_COUNT), symbol="EURUSD", synthetic=False)
    amplify_actor(agent, bars)
    policy, sample_action = agent.create_policy(bars), np.full(6, 0.5, np.float32)

    def compute_action(window, account):
        if not (time := int(window[-1, 0])):
            return sample_action
        balance, equity, previous_balance, previous_equity, *positions, max_lots = account.ravel().tolist()
        state = AccountState(balance, equity, *positions, time)
        return policy(bars.index(time), compute_account_features(state, previous_balance, previous_equity, max_lots))

    samples = np.zeros((1, agent.warm_up_bars, 6)), np.ones((1, 10)), sample_action[None]
    source, *_ = write_expert(directory, "agent", agent, *samples, model=b"engine")
    host = ExpertHost(compile_expert(source), directory, bars, TESTER_TERMS, model=compute_action)
    assert host.start()
    host.run(agent.warm_up_bars)
    host.stop()
    host.simulator.close_all()
    deals = host.simulator.deals
    assert len(deals) > 10
    report = write_report(directory / "report.html", build_rows(deals))
    return StrategyTesterRun(agent, bars, deals, report, directory / "agent_tester.csv")


def test_identical_run_has_no_difference(run):
    result = reconcile_run(run.report, run.log, run.agent, run.bars, terms={"commission": 7})
    assert (result.bars.compared_count, result.bars.different_count) == (len(run.bars) - 1, 0)
    assert (result.actions.compared_count, result.actions.different_count) == (DECISION_COUNT, 0)
    assert dataclasses.astuple(result.deals) == (0, 0, 0, 0, None, None)
    assert result.replay.net_profit == result.test.net_profit == result.report.net_profit


def test_logged_bars_replace_a_bar_file(run):
    result = reconcile_run(run.report, run.log)
    assert result.bars is result.actions is result.deals.first_volume_difference is None
    assert result.deals.commission == pytest.approx(sum(deal.commission for deal in run.deals))


def test_other_model_and_changed_bar_are_named(run, trained_agent_file, tmp_path, capsys):
    bars, index = run.bars[np.arange(len(run.bars))], len(run.bars) - 50
    bars.tick_volume[index] += 1
    write_bars(bars, path := tmp_path / "EURUSD_M1.csv")
    flags = "--model", trained_agent_file, "--bars", path, "--spread", 8
    assert main(["reconcile", *map(str, (run.report, run.log, *flags))]) == 0
    output = capsys.readouterr().out
    assert (
        f"Bars: 1 of {len(bars) - 1} differ. First, the bar of {format_time(bars.time[index])}: tick_volume" in output
    )
    assert f"First, the decision at {format_time(bars.time[-DECISION_COUNT])}" in output
    assert "Prices: the first that differs" in output


def test_missing_deal_is_named_and_unmatched(run, tmp_path):
    missing = next(deal for deal in run.deals if not deal.entry and deal.profit)
    report = write_report(tmp_path / "report.xlsx", build_rows([deal for deal in run.deals if deal is not missing]))
    deals = reconcile_run(report, run.log, bars=run.bars, terms={"commission": 7}).deals
    assert f"exit in the bar of {format_time(missing.time // 60 * 60)}" in deals.first_volume_difference
    assert deals.unmatched + deals.prices == pytest.approx(-missing.profit, abs=0.011) and deals.unmatched


def test_inputs_of_another_run_are_rejected(run, tmp_path, capsys):
    other_deals = [msgspec.structs.replace(deal, symbol="XAUUSD") for deal in run.deals]
    write_bars(run.bars[:-10], short_file := tmp_path / "EURUSD_M1.csv")
    for arguments, message in (
        ([write_report(tmp_path / "other.html", build_rows(other_deals)), run.log], "deals in XAUUSD"),
        ([run.report, run.log, "--bars", short_file], "must cover"),
        ([run.report, "--bars", short_file], "expert's log"),
        ([run.log, run.report], "no Deals table"),
    ):
        assert main(["reconcile", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err
