"""The compiled expert's start-up checks and safety limits."""

import dataclasses
import re

import numpy as np
import pytest
from msgspec.structs import replace

from tests.mql5.scripted import BARS, SAMPLE_ACTION, TERMS
from tests.trading.markets import make_bars
from trajectory.orders.broker import BUY, DONE, REJECTED
from trajectory.terminal import broker, execution, limits, session

START = 20
BUY_ACTIONS = np.tile(np.float32([1, 1, 1, 0, 1, 1]), (300, 1))
FLAT_BARS = make_bars([(1.1,) * 4] * 300, timeframe=900)


@pytest.fixture
def start_buyer(create_host):
    """Starts a live expert whose model always buys one lot."""
    hosts = []

    def start(terms=TERMS, bars=FLAT_BARS, actions=BUY_ACTIONS, **inputs):
        hosts.append(create_host(terms, bars, actions, is_live=True, **inputs))
        assert hosts[-1].start(), hosts[-1].messages
        return hosts[-1]

    yield start
    for host in hosts:
        host.stop()


def list_lots(host):
    return [position.side * position.lots for position in host.market.positions]


@pytest.mark.parametrize(
    ("options", "properties", "message"),
    [
        ({"bars": dataclasses.replace(BARS, timeframe=60)}, {}, "needs a M15 chart"),
        ({}, {"ACCOUNT_CURRENCY": "EUR"}, "an account in USD, got EUR"),
        ({"terms": replace(TERMS, symbol="GBPUSD")}, {}, "expected the symbol EURUSD"),
        ({"is_live": True}, {"ACCOUNT_TRADE_MODE": "ACCOUNT_TRADE_MODE_REAL"}, "5001 is real"),
        ({"is_live": True, "RealAccount": 7}, {}, "not on the expected one"),
        ({"Deposit": 20_000}, {}, "does not cover Deposit"),
        ({"deposit": 50}, {}, "exceeds the model's exposure"),
        ({"MaxLots": 0.001}, {}, "at least 0.01"),
        ({"Magic": 0}, {}, "Magic or a time limit is 0"),
        ({"SignalFile": "missing.csv"}, {}, "cannot open missing.csv"),
        ({"SignalFile": "missing.csv", "is_live": True}, {}, "only in the Strategy Tester"),
    ],
)
def test_oninit_fails_with_the_cause(create_host, options, properties, message):
    host = create_host(**options)
    host.properties |= properties
    assert not host.start() and message in host.messages[-1]
    assert not host.global_variables


@pytest.mark.parametrize(("error", "message"), [(2e-4, "4 of 4 samples differ"), (np.nan, "not a finite number")])
def test_self_check_rejects_a_model_with_different_outputs(create_host, error, message):
    host = create_host()
    host.model = lambda bars, account: SAMPLE_ACTION + error
    assert not host.start() and message in host.messages[-1]


def test_real_account_trades_once_it_is_named_and_stops_when_the_account_changes(start_buyer):
    host = start_buyer(RealAccount=5001)
    host.properties["ACCOUNT_TRADE_MODE"] = "ACCOUNT_TRADE_MODE_REAL"
    host.run(START, START + 1)
    assert list_lots(host) == [1]
    host.simulator.close_all()
    host.properties["ACCOUNT_LOGIN"] = 5002
    host.run(START + 1, START + 3)
    assert len(host.requests) == 1 and host.is_removed


def test_start_before_the_login_is_completed_on_a_later_tick(create_host):
    host = create_host(TERMS, FLAT_BARS, BUY_ACTIONS, is_live=True)
    host.properties |= {"ACCOUNT_CURRENCY": "", "ACCOUNT_LOGIN": 0}
    assert host.start()
    host.run(START, START + 1)
    assert not host.requests
    host.properties |= {"ACCOUNT_CURRENCY": "USD", "ACCOUNT_LOGIN": 5001}
    host.run(START + 1, START + 2)
    host.stop()
    assert list_lots(host) == [1]


def test_second_copy_is_rejected(start_buyer, create_host):
    second = create_host(is_live=True)
    second.global_variables = start_buyer().global_variables
    assert not second.start() and "another copy" in second.messages[-1]


def test_bar_with_a_deal_is_skipped_when_the_state_is_lost(start_buyer):
    host = start_buyer()
    host.run(START, START + 1)
    host.simulator.close_all()
    host.stop()
    host.global_variables.clear()
    assert host.start()
    host.send_tick()
    assert len(host.requests) == 1


def test_balance_beyond_the_deposit_is_hidden_from_the_model(start_buyer):
    host, accounts = start_buyer(deposit=50_000, Deposit=5000), []
    host.model = lambda bars, account: accounts.append(account[0].tolist()) or BUY_ACTIONS[0]
    host.run(START, START + 2)
    assert accounts[1][:5] == pytest.approx([4996.5, 4991.5, 5000, 5000, 0.5])


def test_daily_loss_closes_positions_and_blocks_entries_until_the_next_day_across_a_restart(start_buyer):
    bars = make_bars([(1.1 - 0.0015 * (index > START),) * 4 for index in range(300)], timeframe=900)
    host = start_buyer(bars=bars, MaxDailyLoss=1.5)
    host.run(START, 50)
    host.stop()
    assert host.start()
    host.run(50, 100)
    assert [(deal.time, deal.entry) for deal in host.simulator.deals] == [
        (bars.time[START], True),
        (bars.time[START + 1], False),
        (bars.time[96], True),
    ]


@pytest.mark.parametrize(("spread", "quote_age"), [(21, 0), (10, 31)])
@pytest.mark.parametrize(("max_entry_delay", "expected_lots"), [(3600, [1]), (3, [])])
def test_entry_waits_for_a_normal_quote(start_buyer, spread, quote_age, max_entry_delay, expected_lots):
    host = start_buyer(MaxEntryDelay=max_entry_delay, MaxSpread=20)

    def send_ticks(index):
        host.quote_age = quote_age
        host.send_tick()
        assert not host.requests
        host.quote_age = 0
        host.simulator.open_bar("EURUSD", host.market.time + 5, 1.1, 20)
        host.send_tick()

    host.run(START, START + 1, np.full(300, spread), send_ticks)
    assert list_lots(host) == expected_lots


def test_exit_rejected_by_a_closed_market_is_retried_with_backoff(start_buyer):
    host, delays = start_buyer(actions=BUY_ACTIONS * (np.arange(300) < START)[:, None], MaxEntryDelay=1), []
    host.run(START, START + 1)

    def intercept_request(request, execute):
        delays.append(host.market.time % 900)
        return broker.MARKET_CLOSED if delays[-1] < 150 else execute()

    host.intercept_request = intercept_request
    host.run(START + 1, START + 2, after_open=lambda index: [host.send_tick(min(delay, 1)) for delay in range(300)])
    assert delays == [0, 1, 3, 7, 15, 31, 63, 123, 183] and not list_lots(host)


@pytest.mark.parametrize("is_executed", [True, False])
def test_order_in_doubt_is_not_repeated_until_it_times_out(start_buyer, is_executed):
    host = start_buyer()
    host.intercept_request = lambda request, execute: (is_executed and execute(), broker.TIMEOUT)[1]
    host.run(START, START + 1, after_open=lambda index: (host.send_tick(800), host.stop(), host.start()))
    host.intercept_request = lambda request, execute: execute()
    host.run(START + 1, START + 2)
    assert len(host.requests) == 1
    host.run(START + 2, START + 3)
    assert list_lots(host) == [1]


@pytest.mark.parametrize(("modify_code", "expected_stops"), [(DONE, [1.0981]), (REJECTED, [])])
def test_position_without_a_stop_loss_gets_one_or_is_closed(start_buyer, modify_code, expected_stops):
    host = start_buyer()

    def drop_entry_stop(request, execute):
        if not request.position:
            request.sl = 0
        return execute() if request.volume or modify_code == DONE else modify_code

    host.intercept_request = drop_entry_stop
    host.run(START, START + 1)
    assert [position.sl for position in host.market.positions] == expected_stops and host.simulator.deals


@pytest.mark.parametrize(("hedging", "expected_lots"), [(True, [0.3, 1]), (False, [0.3])])
def test_foreign_position_is_not_touched(start_buyer, hedging, expected_lots):
    host = start_buyer(replace(TERMS, hedging=hedging))
    host.simulator.open_bar("EURUSD", int(FLAT_BARS.time[0]), 1.1, 10)
    host.simulator.open("EURUSD", BUY, 0.3, 0, 0)
    host.foreign_tickets.add(1)
    host.run(START, START + 5)
    assert list_lots(host) == expected_lots and not host.market.positions[0].sl


def test_limit_constants_equal_those_of_neuronet_trade(library):
    source = library.with_suffix(".mq5").read_text()
    section = source.partition("// The limits and timeouts")[2].partition("\n\n")[0]
    python_constants = vars(broker) | vars(limits) | vars(session) | vars(execution)
    python_constants["POLL_MILLISECONDS"] = 1000 * broker.CONFIRMATION_POLL_SECONDS
    definitions = {name: float(value) for name, value in re.findall(r"#define (\w+) +(\d+)", section)}
    assert definitions == {name: python_constants[name] for name in definitions} and len(definitions) == 8
    settings = limits.TradeSettings()
    for name in set(settings.__struct_fields__) - {"magic"}:
        (default,) = re.findall(rf"input \w+ +{name.title().replace('_', '')} = ([\d.]+);", source)
        assert float(default) == (getattr(settings, name) or 0)
