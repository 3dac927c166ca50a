"""`neuronet trade` with a trained model: the trades of `neuronet test`, and the learning of `neuronet study-online`."""

import csv
import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from experts.cli import main
from experts.Study import study
from experts.StudyOnline import study_online
from tests.conftest import SMALL_SETTINGS
from tests.terminal.conftest import read_journal
from tests.terminal.test_paper import get_journal_path, interrupt_at
from tests.trading.markets import EURUSD
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest, position_policy
from trajectory.bars.context import attach_context
from trajectory.bars.series import format_time, write_bars
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms.symbol_terms import get_terms_path, save_terms

INTERRUPTED = 130  # how the fake terminal ends a run
TERMS = replace(EURUSD, swap_long=-6.0, swap_short=2.0, stops_level=5.0)


@pytest.fixture
def agent(trained_agent_file):
    """The shared model, with EURUSD's terms."""
    agent = Agent.load(trained_agent_file)
    agent.metadata.terms = TERMS
    return agent


@pytest.fixture
def run_trade_command(agent, tmp_path):
    """Return a function that runs `neuronet trade` without the loss and spread limits, which Test lacks."""
    (tmp_path / "loose.toml").write_text("[trade]\nmax_daily_loss = 100\nmax_spread = 1000\n")

    def run_command(*flags):
        agent.save(tmp_path / "model")
        return main(["trade", "--model", str(tmp_path / "model"), "--config", str(tmp_path / "loose.toml"), *flags])

    return run_command


def amplify_actor(agent, bars):
    """Rescale the Actor so that each output spans its range on `bars`; a flat agent would test nothing."""
    alpha, agent.metadata.alpha = agent.metadata.alpha, None  # so that the policy returns the Actor's own outputs
    actor, policy, logits = agent.nets["actor"], agent.create_policy(bars), []
    # Reduce the account's weight, or a drifting balance could keep the agent on one side.
    actor.set_weights(actor.weights() | {"1.gamma": np.full(13, 0.01), "7": np.eye(3, 4)})
    oscillating_policy = position_policy(np.sin(np.arange(len(bars)) / 7))

    def record_logits(closed, account):
        action = policy(closed, account)
        logits.append(np.log(action / (1 - action)))
        return oscillating_policy(closed, account)

    backtest(bars, agent.warm_up_bars, record_logits, TERMS, agent.metadata.rule)
    weights = actor.weights()
    weights["5"][:6, -1] -= np.median(logits, 0)
    weights["5"][:6] /= np.ptp(np.percentile(logits, [25, 75], 0), 0)[:, None]
    weights["5"][3] = -weights["5"][0]  # the sizes to buy and to sell would otherwise cancel
    actor.set_weights(weights)
    agent.metadata.alpha = alpha
    agent.metadata.rule = replace(agent.metadata.rule, max_tp=200.0, max_sl=200.0)


def generate_later_bars(agent, count):
    bars = synthetic_market("momentum", 1, agent.warm_up_bars + count)
    return dataclasses.replace(bars, time=bars.time + 60 * 7 * 86_400)


def test_live_trades_equal_test_trades_on_2500_real_bars(install, agent, run_trade_command, test_data, tmp_path):
    bars = read_bars(test_data / "data/bars/EURUSD_M1_2025_mt5.csv.xz")[: agent.warm_up_bars + 2500]
    amplify_actor(agent, bars)
    terminal = install((bars, TERMS), start=agent.warm_up_bars)
    assert run_trade_command("--send") == INTERRUPTED
    assert len(read_journal(terminal, "decision")) == 2500

    write_bars(bars, file := tmp_path / "EURUSD_M1.csv")
    save_terms(TERMS, get_terms_path(file))
    assert main(["test", "--model", str(tmp_path / "model"), "--bars", str(file), "--report", str(tmp_path)]) == 0
    with (tmp_path / "trades.csv").open(encoding="utf-8-sig") as rows:
        numbers = "lots", "open_price", "close_price", "profit"
        expected = [
            (row["open_time"], row["close_time"], row["side"], *(float(row[name]) for name in numbers))
            for row in csv.DictReader(rows)
        ]
    terminal.simulator.close_all()
    actual = [
        (format_time(d.open_time), format_time(d.time), "buy" if d.side > 0 else "sell", d.lots, round(d.open_price, 5),
         round(d.price, 5), round(d.profit + d.swap, 2))
        for d in terminal.simulator.deals if not d.entry
    ]  # fmt: skip
    assert len(actual) > 50 and {row[2] for row in actual} == {"buy", "sell"}
    assert {deal.reason for deal in terminal.simulator.deals} >= {"order", "sl", "tp"}
    assert actual == expected


def test_live_learning_equals_study_online(install, agent, run_trade_command, tmp_path):
    bars, out = generate_later_bars(agent, 720), tmp_path / "learned"
    amplify_actor(agent, bars)
    terminal = install((bars, TERMS), start=agent.warm_up_bars)
    assert run_trade_command("--send", "--learn", "--out", str(out)) == INTERRUPTED
    before = Agent.load(tmp_path / "model").nets["actor"].weights()
    expected = study_online(agent, bars, terms=TERMS, quiet=True)
    assert len(terminal.simulator.deals) > 20
    assert terminal.simulator.deals == [deal for deal in expected.deals if deal.reason != "end"]
    learned = Agent.load(out)
    np.testing.assert_equal(learned.nets["actor"].weights(), agent.nets["actor"].weights())
    assert any(not np.array_equal(before[name], now) for name, now in learned.nets["actor"].weights().items())
    assert learned.metadata.trained_periods[-1][1] == learned.metadata.online_until == bars.time[-2]

    assert learned.online_state


def test_journal_report_equals_test_for_a_dry_run_with_a_restart(install, agent, run_trade_command, tmp_path, capsys):
    bars = generate_later_bars(agent, 150)
    agent.metadata.terms = terms = replace(TERMS, commission=7.0)
    amplify_actor(agent, bars)
    terminal = install((bars, terms), start=agent.warm_up_bars)
    interrupt_at(terminal, [len(bars) - 70])
    assert run_trade_command() == run_trade_command() == INTERRUPTED
    checksum = hashlib.sha256((tmp_path / "model").read_bytes()).hexdigest()
    assert {(Path(event["model"]).name, event["sha256"]) for event in read_journal(terminal, "start")} == {
        ("model", checksum)
    }

    command = ["journal", str(get_journal_path(terminal)), "--report", str(tmp_path / "paper")]
    assert main(command) == 0
    live, test = (json.loads((tmp_path / "paper" / name / "report.json").read_text()) for name in ("live", "test"))
    assert live["net_profit"] == test["net_profit"] != 0 and live["first"] == test["first"]
    assert (tmp_path / "paper" / "comparison.html").exists()
    for name in "trades.csv", "equity.csv":
        actual, expected = (pd.read_csv(tmp_path / "paper" / directory / name) for directory in ("live", "test"))
        columns = expected.columns.intersection(["open_time", "close_time", "side", "lots", "profit", "time", "equity"])
        pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=0.03)

    (tmp_path / "model").write_bytes(b"replaced")
    assert main(command) == 2 and "has changed" in capsys.readouterr().err


def test_context_symbol_is_fetched_with_the_brokers_suffix(install, tmp_path):
    source = dataclasses.replace(synthetic_market("walk", 0, 6102), synthetic=False)
    bars = dataclasses.replace(source[:-1], time=source.time[1:], symbol="EURUSD")
    leader = dataclasses.replace(source[1:], symbol="GBPUSD")  # one bar ahead of `bars`
    bars, path = attach_context(bars, {"GBPUSD": leader}), tmp_path / "model"
    agent = study(bars[:6000], path, settings=SMALL_SETTINGS | {"Samples": 640}, quiet=True)
    terms = replace(EURUSD, symbol="EURUSD.pro")
    terminal = install((bars, terms), (leader, replace(EURUSD, symbol="GBPUSD.pro")), start=6000)
    assert main(["trade", "--model", str(path), "--symbol", "EURUSD.pro", "--send"]) == INTERRUPTED
    expected = backtest(bars, 6000, agent.create_policy(bars), terms, agent.metadata.rule)
    assert terminal.simulator.deals == [deal for deal in expected.deals if deal.reason != "end"]
    assert len(expected.deals) > 20 and expected.net_profit > 0
    assert main(["journal", str(get_journal_path(terminal)), "--report", str(tmp_path / "report")]) == 0
    live, test = (json.loads((tmp_path / "report" / name / "report.json").read_text()) for name in ("live", "test"))
    assert live["trades"] == test["trades"]


def test_dry_run_sends_nothing_and_warns_about_different_bars(install, agent, run_trade_command):
    bars = generate_later_bars(agent, 50)
    bars.tick_volume[:] = 0
    amplify_actor(agent, bars)
    terminal = install((bars, TERMS), start=agent.warm_up_bars + 1)
    assert run_trade_command() == INTERRUPTED
    events = [record["event"] for record in read_journal(terminal)]
    assert any("no volume" in record["why"] for record in read_journal(terminal)[: events.index("start")])
    assert "would open" in events and terminal.requests == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--learn"], "together"),
        (["--symbol", "GBPUSD", "--learn", "--out", "unused"], "study-online"),
        (["--symbol", "GBPUSD"], "no symbol 'GBPUSD'"),
        (["--deposit", "20000"], "holds only 10,000.00 USD"),
        (["--max-lots", "0.001"], "at least 0.01 lots"),
        (["--magic", "0"], "magic"),
    ],
)
def test_invalid_flags_are_rejected(install, agent, run_trade_command, capsys, flags, message):
    terminal = install((generate_later_bars(agent, 5), TERMS), start=agent.warm_up_bars)
    assert run_trade_command("--send", *flags) == 2
    assert message in capsys.readouterr().err and terminal.requests == []
