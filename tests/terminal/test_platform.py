"""Behaviour of Windows, the terminal and brokers: closed terminals, blocked output, trading hours, symbol modes."""

import io
import os
import sys
import threading

import pytest
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.terminal.conftest import build_action, read_journal, run_trade
from tests.terminal.fake_terminal import ProcessKilled
from tests.terminal.test_faults import START, install_scenario, reply_with, run_scenario
from tests.trading.markets import EURUSD, MONDAY, make_flat_bars
from trajectory.terminal.connection import Terminal
from trajectory.terminal.session import LiveSession
from trajectory.terms.symbol_terms import build_default_terms


def open_long_position(bars, account):
    return build_action(1)


def get_deal_bars(terminal):
    return [((deal.time - MONDAY) // 60 - START, deal.entry) for deal in terminal.simulator.deals]


@pytest.mark.parametrize("is_shutdown_slow", [False, True])
def test_closing_the_terminal_stops_trading(install, is_shutdown_slow):
    terminal = install_scenario(install, fractions=[0.2, 0.4, 0.6, 0.8, 1.0, 1.0], seconds=3)
    process = terminal.process

    def close_terminal(name):
        if name == "sleep" and terminal.requests and not terminal.launch_count:
            terminal.initialized, process.is_alive = False, is_shutdown_slow
        elif name == "initialize" and terminal.requests:
            process.is_alive = False

    terminal.hook = close_terminal
    with pytest.raises(NeuroNetError, match="was closed"):
        run_scenario(terminal)
    assert (len(terminal.requests), terminal.launch_count) == (1, is_shutdown_slow)


def test_blocked_console_does_not_delay_orders(install, monkeypatch):
    terminal, all_orders_sent = install_scenario(install, fractions=[0.5, 1.0]), threading.Event()
    terminal.hook = lambda name: len(terminal.requests) == 2 and all_orders_sent.set()
    timeouts = []

    class BlockedConsole(io.StringIO):
        def write(self, text):
            if not timeouts and not all_orders_sent.wait(10):
                timeouts.append(text)
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", console := BlockedConsole())
    assert run_scenario(terminal) == [0, 0.5, 1.0]
    assert not timeouts and console.getvalue().count(" filled ") == 2


def test_quote_age_is_rechecked_after_a_slow_state_write(install, monkeypatch):
    terminal = install_scenario(install, fractions=[1.0])

    def delay_write(descriptor):
        terminal.current_time += 3600 * any(
            '"since"' in path.read_text() for path in terminal.state_directory.glob("*.json")
        )

    monkeypatch.setattr(os, "fsync", delay_write)
    assert run_scenario(terminal) == [0]
    assert read_journal(terminal, "withheld")[0]["why"] == "the quote is stale"


def test_sharing_violations_do_not_affect_trading(install, monkeypatch):
    def reject_rename(*paths):
        raise PermissionError(13, "The file is being used by another process")

    terminal = install_scenario(install, fractions=[0.5, 1.0, 0.0])
    terminal.scheduled.append((0.1, lambda: monkeypatch.setattr(os, "replace", reject_rename)))
    assert run_scenario(terminal) == [0, 0.5, 1.0, 0.5, 0]


def test_unwritable_state_blocks_entries_but_not_exits(install, monkeypatch):
    def fail_write(descriptor):
        if terminal.now > START:
            raise OSError(28, "No space left on device")

    terminal = install_scenario(install, fractions=[0.5, 1.0, 0.0])
    monkeypatch.setattr(os, "fsync", fail_write)
    assert run_scenario(terminal) == [0, 0.5, 0]


def test_journal_keeps_events_while_its_file_is_locked(install, monkeypatch):
    terminal = install_scenario(install)
    with LiveSession(["EURUSD"]) as session:
        with monkeypatch.context() as patch, session.journal.path.open("rb") as read_only_file:
            patch.setattr(session.journal, "_file", read_only_file)
            session.journal.write_event("first")
        session.journal.write_event("second")
    assert [record["event"] for record in read_journal(terminal)] == ["first", "second"]


def test_state_is_recovered_from_the_backup_after_a_torn_write(install):
    terminal = install_scenario(install, fractions=[1.0], seconds=10)

    def truncate_state_file(name):
        if name == "sleep" and terminal.requests:
            terminal.hook = lambda name: None
            next(terminal.state_directory.glob("*.json")).write_text('{"vers')
            raise ProcessKilled

    terminal.hook = truncate_state_file
    assert run_scenario(terminal) == [0, 1.0]
    assert not read_journal(terminal, "skipped")


def test_orders_rejected_before_the_trading_session_are_retried_in_the_same_bar(install):
    terminal = install_scenario(install, fractions=[1.0, -1.0, 0.0], seconds=20, trading_delay=10)
    assert run_scenario(terminal) == [0, 1.0, 0, -1.0, 0]
    assert get_deal_bars(terminal) == [(0, True), (1, False), (1, True), (2, False)]
    assert len(terminal.requests) < 25


def test_exit_is_retried_after_max_entry_delay_but_entry_is_not(install):
    terminal = install_scenario(install, fractions=[1.0, -1.0], seconds=20)
    terminal.scheduled.append((15, lambda: setattr(terminal, "trading_delay", 10)))
    actions = iter([build_action(1), build_action(-1)])
    run_trade(terminal, lambda bars, account: next(actions), max_entry_delay=5)
    assert get_deal_bars(terminal) == [(0, True), (1, False)]


def test_outstanding_orders_are_placed_after_a_restart(install):
    def raise_interrupt():
        raise KeyboardInterrupt

    terminal = install_scenario(install, fractions=[1.0], seconds=20, trading_delay=10)
    terminal.scheduled.append((5, raise_interrupt))
    for _ in range(2):
        run_trade(terminal, open_long_position)
    assert get_deal_bars(terminal) == [(0, True)]


@pytest.mark.parametrize("send", [True, False])
def test_entry_is_placed_when_the_spread_narrows(install, send):
    terminal = install((make_flat_bars(START + 1, spread=80), EURUSD), start=START)
    terminal.seconds_per_bar, terminal.bar_opened = 20, -20
    terminal.scheduled.append((8, lambda: terminal.simulator.open_bar("EURUSD", MONDAY + 60 * START + 8, 1.1, 10)))
    session = run_trade(terminal, open_long_position, send=send)
    assert [deal.price for deal in (terminal.simulator if send else session.broker).deals] == [pytest.approx(1.1001)]


def test_code_10017_is_transient_unless_the_account_is_disabled(install):
    assert run_scenario(install_scenario(install, fractions=[1.0], script=[reply_with(10017)])) == [0, 1.0]
    terminal = install_scenario(install)
    terminal.script = [lambda terminal, request: setattr(terminal, "account_may_trade", False) or 10017]
    with pytest.raises(NeuroNetError, match="may not trade"):
        run_scenario(terminal)


def test_disabled_symbol_is_rejected_with_tradable_names(install):
    terminal = install((make_flat_bars(5), EURUSD), (make_flat_bars(5), replace(EURUSD, symbol="EURUSD+")), start=3)
    terminal.symbol_overrides["EURUSD"] = {"trade_mode": 0}
    with pytest.raises(NeuroNetError, match=r"disabled trading in EURUSD; it has EURUSD\+$"):
        LiveSession(["EURUSD"])


def test_fifo_account_and_restricted_symbol_are_reported_at_start(install):
    terminal = install_scenario(install, fifo_close=True, symbol_overrides={"EURUSD": {"trade_mode": 1}})
    with LiveSession(["EURUSD"]):
        pass
    fifo, restriction = (record["why"] for record in read_journal(terminal, "warning"))
    assert "first in, first out" in fifo and "only long positions" in restriction


def test_trading_starts_after_the_history_has_loaded(install):
    terminal = install_scenario(install, fractions=[1.0], seconds=20, history_fails_until=5)
    assert run_scenario(terminal) == [0, 1.0]


def test_swap_in_profit_currency_is_converted_and_unknown_mode_is_rejected(install):
    terminal = install((make_flat_bars(5, 150), build_default_terms("USDJPY", 150, 3)), start=3)
    terminal.symbol_overrides["USDJPY"] = {"swap_mode": 9, "swap_long": 1500.0}
    terms = Terminal().fetch_terms("USDJPY", 150.0)
    assert (terms.swap_mode, terms.swap_long) == ("points", pytest.approx(15))  # a point is 100 JPY per lot
    terminal.symbol_overrides["USDJPY"] = {"swap_mode": 10}
    with pytest.raises(NeuroNetError, match="unknown swap mode 10"):
        Terminal().fetch_terms("USDJPY", 150.0)


def test_forts_futures_are_valued_by_tick_value(install):
    terminal = install((make_flat_bars(5), EURUSD), start=3)
    terminal.symbol_overrides["EURUSD"] = {"trade_calc_mode": 34, "trade_tick_size": 10.0, "trade_tick_value": 13.0}
    assert Terminal().fetch_terms("EURUSD", 1.1).compute_price_unit_value(1.1) == pytest.approx(1.3)
