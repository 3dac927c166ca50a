import json
import os
import sys
from contextlib import suppress

import pytest

from tests.terminal.fake_terminal import FakeTerminal
from trajectory.orders.rule import OrderRule
from trajectory.terminal import connection, process, session
from trajectory.terminal.limits import TradeSettings
from trajectory.terminal.trading import LiveStrategy, trade_strategy


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Return a function that installs a fake terminal as the MetaTrader5 module, the clock and psutil."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # thousands of them would take minutes
    count = 0

    def install_terminal(*markets, start, deposit=10_000.0):
        nonlocal count
        count += 1
        terminal = FakeTerminal(markets, start, deposit)
        terminal.state_directory = tmp_path / f"state{count}"
        terminal.state_directory.mkdir()
        monkeypatch.setitem(sys.modules, "MetaTrader5", terminal)
        monkeypatch.setattr(connection, "time", terminal)
        monkeypatch.setattr(process, "psutil", terminal)
        monkeypatch.setattr(session, "user_state_path", lambda *args, **keywords: terminal.state_directory)
        return terminal

    return install_terminal


RULE = OrderRule(1.0, 1000.0, 1000.0)


def run_trade(terminal, decide, rule=RULE, count=2, send=True, real_account=None, trained=None, sizes=(), **settings):
    """Trade until the fake terminal's bars end."""
    ((symbol, terms),) = terminal.terms.items()
    strategy = LiveStrategy(decide, count, terminal.timeframe, trained or terms, rule, 10_000.0)
    live = session.LiveSession([symbol], TradeSettings(**settings), send=send, real_account=real_account)
    with live, suppress(KeyboardInterrupt):
        trade_strategy(live, strategy, *sizes)
    return live


def read_journal(terminal, event=None):
    (path,) = terminal.state_directory.glob("*.jsonl")
    records = [json.loads(line) for line in path.read_text().splitlines()]
    return [record for record in records if event in (None, record["event"])]


def build_action(fraction, tp=0.5, sl=0.5):
    return (fraction, tp, sl, 0, tp, sl) if fraction > 0 else (0, tp, sl, -fraction, tp, sl)
