"""A dry run's account across restarts, and the bars and deals that the journal records."""

from contextlib import suppress
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.terminal import conftest
from tests.terminal.conftest import RULE, build_action, run_trade
from tests.terminal.test_trade import DISABLED_LIMITS, compute_volatile_action
from tests.trading.markets import EURUSD, MONDAY, make_bars, make_flat_bars
from trajectory.bars.context import attach_context
from trajectory.bars.series import COLUMNS
from trajectory.features.standard import MIN_WARM_UP_BARS, bar_features
from trajectory.orders.rule import OrderRule
from trajectory.synthetic import synthetic_market
from trajectory.terminal.closed_bars import BarRequest
from trajectory.terminal.journal_reader import read_journal
from trajectory.terminal.session import LiveSession

START = MIN_WARM_UP_BARS + 1
RESTART_INDICES = START + 10, START + 11, START + 40


def interrupt_at(terminal, bar_indices):
    """Raise KeyboardInterrupt in the first sleep during each of these bars."""
    remaining = set(bar_indices)

    def raise_interrupt(name):
        if name == "sleep" and terminal.now in remaining:
            remaining.remove(terminal.now)
            raise KeyboardInterrupt

    terminal.hook = raise_interrupt


def get_journal_path(terminal):
    return next(terminal.state_directory.glob("*.jsonl"))


def trade_with_restarts(install, send, restart_indices):
    bars = synthetic_market("momentum", 0, START + 60)
    terminal = install((bars, replace(EURUSD, commission=7.0)), start=START)
    interrupt_at(terminal, restart_indices)

    def decide(closed_bars, account):
        return compute_volatile_action(bar_features(closed_bars)[-1], account)

    while terminal.row:
        run_trade(terminal, decide, OrderRule(0.2, 200.0, 300.0), START, send, **DISABLED_LIMITS)
    return bars, terminal, read_journal(get_journal_path(terminal))


def test_restarts_change_no_paper_decision_or_deal(install):
    bars, _, expected = trade_with_restarts(install, False, [])
    _, _, actual = trade_with_restarts(install, False, RESTART_INDICES)
    assert len(actual.starts) == 4 and len(expected.deals) > 20
    assert (actual.deals, actual.decisions) == (expected.deals, expected.decisions)
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(actual.build_bars(), name), getattr(bars, name)[:-1])


def test_journal_has_each_server_deal_once_across_restarts(install):
    bars, terminal, record = trade_with_restarts(install, True, RESTART_INDICES)
    fields = "time", "ticket", "side", "entry", "lots", "price", "profit", "commission", "reason"
    expected = [deal for deal in terminal.simulator.deals if deal.time <= bars.time[-1]]
    assert len(expected) > 20
    assert list(map(attrgetter(*fields), record.deals)) == list(map(attrgetter(*fields), expected))


def test_stop_loss_fills_in_bars_missed_during_downtime(install):
    prices = [(1.1,) * 4] * 6 + [(1.1, 1.1, 1.09, 1.1)] + [(1.1,) * 4] * 8
    terminal = install((make_bars(prices), EURUSD), start=3)
    interrupt_at(terminal, [3])
    run_trade(terminal, lambda bars, account: build_action(1), send=False)
    for _ in range(8):
        terminal.sleep(60)
    (deal,) = run_trade(terminal, lambda bars, account: build_action(0), send=False).broker.deals
    assert (deal.reason, (deal.time - MONDAY) // 60, deal.profit) == ("sl", 6, -500)


def test_extreme_from_before_the_entry_fills_no_level(install):
    terminal = install((make_bars([(1.1,) * 4] * 3 + [(1.1, 1.11, 1.1, 1.1)] + [(1.1,) * 4] * 2), EURUSD), start=3)
    copy_rates = terminal.copy_rates_from_pos

    def show_full_range(*arguments):
        rates = copy_rates(*arguments)
        rates["high"][-1] = terminal.rates["EURUSD"]["high"][terminal.now]
        return rates

    terminal.copy_rates_from_pos = show_full_range
    session = run_trade(terminal, lambda bars, account: build_action(1), send=False)
    assert [deal.entry for deal in session.broker.deals] == [True]


def test_new_account_discards_the_paper_account(install):
    terminal = install((make_flat_bars(9), EURUSD), start=3)
    interrupt_at(terminal, [4, 6])
    run_trade(terminal, lambda bars, account: build_action(1), RULE, send=False)
    for new_account in False, True:
        with LiveSession(["EURUSD"], new_account=new_account) as session, suppress(KeyboardInterrupt):
            session.run_loop(60, 2, lambda bars: None, {"EURUSD": 1.0})
        assert len(session.broker.get_market("EURUSD").positions) == (not new_account)
    assert [event["new_account"] for event in conftest.read_journal(terminal, "start")] == [True, False, True]


def test_commission_comes_from_the_config_or_else_from_the_model(install):
    install((make_flat_bars(5), replace(EURUSD, contract_size=10_000.0)), start=3)
    for overrides, expected in ({}, 0.7), ({"commission": 2}, 2):
        with LiveSession(["EURUSD"], overrides=overrides, known_terms=replace(EURUSD, commission=7.0)) as session:
            assert session.terms["EURUSD"].commission == pytest.approx(expected)


def test_context_bars_equal_those_aligned_from_files(install):
    bars, other = synthetic_market("walk", 0, 200), synthetic_market("walk", 1, 200)
    terminal = install((bars, EURUSD), (other, replace(EURUSD, symbol="GBPUSD")), start=149)
    is_traded = np.arange(200) % 3 == 1  # the traded symbol has fewer bars, so the context needs a longer request
    copy_rates = terminal.copy_rates_from_pos
    terminal.copy_rates_from_pos = lambda symbol, timeframe, position, count: (
        copy_rates(symbol, timeframe, position, count)
        if symbol == "GBPUSD"
        else terminal.rates[symbol][:149][is_traded[:149]][-count:]
    )
    with LiveSession(["EURUSD"]) as session:
        actual = session.wait_for_closed_bars("EURUSD", BarRequest(60, 20, 20, ("GBPUSD",)))
    expected = attach_context(bars[is_traded], {"GBPUSD": other})[29:49]
    for name in "time", "close", "high", "tick_volume":
        np.testing.assert_array_equal(*(getattr(b.context["GBPUSD"], name)[1:] for b in (actual, expected)))


def test_context_symbol_whose_market_is_closed_is_flat(install):
    bars, other = synthetic_market("walk", 0, 200), synthetic_market("walk", 1, 200)
    terminal = install((bars, EURUSD), (other, replace(EURUSD, symbol="DE40")), start=149)
    terminal.rates["DE40"] = terminal.rates["DE40"][:100]
    terminal.simulator.get_market("DE40").time = int(other.time[99])
    with LiveSession(["EURUSD"]) as session:
        context = session.wait_for_closed_bars("EURUSD", BarRequest(60, 20, 20, ("DE40",))).context["DE40"]
    assert (set(context.close), set(context.high), set(context.tick_volume)) == (
        {other.close[99]},
        {other.close[99]},
        {0},
    )


def test_corrupted_journal_is_read_or_rejected_with_a_message(install, tmp_path):
    terminal = install((make_flat_bars(8), EURUSD), start=3)
    run_trade(terminal, lambda bars, account: build_action(1), send=False)
    content, path = get_journal_path(terminal).read_bytes(), tmp_path / "corrupted.jsonl"

    @given(st.integers(0, len(content)), st.binary(max_size=4) | st.sampled_from([b"null", b"[]", b"\n"]))
    def check_patch(offset, patch):
        path.write_bytes(content[:offset] + patch + content[offset + len(patch) :])
        try:
            assert len(read_journal(path).build_bars()) >= 3
        except NeuroNetError as error:
            assert str(path) in str(error)

    check_patch()
