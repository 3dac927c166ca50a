"""The compiled expert makes the deals of `backtest`."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from tests.mql5.compiler import compile_expert
from tests.mql5.host import ExpertHost
from tests.mql5.scripted import ACTIONS, BARS, MIN_BAR_COUNT, RULE, TERMS, WINDOW_LENGTH
from trajectory.backtest.account_loop import simulate_account
from trajectory.backtest.loop import backtest
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.signals import format_signals
from trajectory.backtest.simulator import Simulator
from trajectory.bars.series import PRICE_COLUMNS
from trajectory.mql5 import read_decision_log, write_replay_expert
from trajectory.orders.account import AccountState, compute_account_features
from trajectory.orders.broker import REJECTED
from trajectory.orders.rule import FLAT_ACTION, OrderRule, Reason, place_orders

START = WINDOW_LENGTH
NO_LIMITS = {"is_live": True, "MaxDailyLoss": 100}
STRICT_TERMS = {"stops_level": 15.0, "freeze_level": 8.0, "volume_min": 0.05, "volume_max": 0.4, "volume_limit": 0.8}
ACCOUNT_KINDS = pytest.mark.parametrize("hedging", [True, False], ids=["hedging", "netting"])


def run_backtest(terms, bars=BARS, start=START, rule=RULE, deposit=10_000, **options):
    return backtest(bars, start, lambda index, _: ACTIONS[index], terms, rule, deposit, bars.spread, **options)


def finish_run(host):
    host.stop()
    host.simulator.close_all()
    return host.simulator.deals


@ACCOUNT_KINDS
@pytest.mark.parametrize(
    ("overrides", "deposit", "expected_reason"),
    [
        ({}, 10_000, Reason.BAD_STOPS),
        (STRICT_TERMS, 10_000, Reason.REFUSED),
        ({"tick_size": 5e-5, "leverage": 10.0}, 6000, Reason.NO_MARGIN),
    ],
)
def test_deals_and_log_equal_the_backtest(create_host, tmp_path, hedging, overrides, deposit, expected_reason):
    terms, features = replace(TERMS, hedging=hedging, **overrides), []

    def get_action(index, account):
        features.append(account)
        return ACTIONS[index]

    expected = backtest(BARS, START, get_action, terms, RULE, deposit, BARS.spread)
    host = create_host(terms, deposit=deposit, MaxLots=1)
    assert host.start()
    host.run(START)
    assert finish_run(host) == expected.deals and len(expected.deals) > 150
    covered_reasons = {"sl", "order"} if terms.stops_level else {"sl", "tp", "order"}
    assert covered_reasons <= {deal.reason for deal in expected.deals} and expected_reason in expected.reasons

    log = read_decision_log(tmp_path / "agent_tester.csv")
    assert (log.symbol, log.timeframe, log.digits, log.deposit) == ("EURUSD", 900, 5, deposit)
    assert (log.rule, log.is_hedging, log.window_length) == (RULE, hedging, WINDOW_LENGTH)
    columns = [getattr(BARS, name)[:-1] for name in ("time", *PRICE_COLUMNS, "tick_volume")]
    np.testing.assert_array_equal(log.bars, np.column_stack(columns))
    for name, values in ("time", expected.time), ("action", expected.actions), ("reason", expected.reasons):
        np.testing.assert_array_equal(log.decisions[name], values)
    balance, equity, previous_balance, previous_equity, *positions, max_lots = log.decisions["account"].T
    state = AccountState(balance, equity, *positions, BARS.time[START - 1 : -1])
    actual_features = compute_account_features(state, previous_balance, previous_equity, max_lots)
    np.testing.assert_allclose(actual_features, features, rtol=1e-6, atol=1e-9)
    assert log.requests["lots"].tolist() == [request.volume for request in host.requests]


def test_lots_and_distances_follow_another_brokers_contract_and_digits(create_host):
    terms = replace(TERMS, symbol="EURUSD.m", digits=4, contract_size=10_000.0)
    prices = {name: getattr(BARS, name).round(4) for name in PRICE_COLUMNS}
    bars = dataclasses.replace(BARS, **prices, digits=4, spread=np.ones(len(BARS)))[:200]
    host = create_host(terms, bars, deposit=5000)
    assert host.start()
    host.run(START)
    assert finish_run(host) == run_backtest(terms, bars, rule=OrderRule(5, 10, 20, RULE.band, 2), deposit=5000).deals


class RejectingSimulator(Simulator):
    """Rejects every request on each fifth bar."""

    def is_rejecting(self):
        return self.get_market("EURUSD").time // 900 % 5 == 0

    def open(self, *arguments):
        return REJECTED if self.is_rejecting() else super().open(*arguments)

    def close(self, *arguments):
        return REJECTED if self.is_rejecting() else super().close(*arguments)

    def modify(self, *arguments):
        return REJECTED if self.is_rejecting() else super().modify(*arguments)


@ACCOUNT_KINDS
def test_deals_are_equal_through_rejections_requotes_and_restarts(create_host, tmp_path, hedging):
    terms, bars = replace(TERMS, hedging=hedging), BARS[:260]
    expected = run_backtest(terms, bars, simulator=RejectingSimulator(10_000, terms))
    host = create_host(terms, bars, **NO_LIMITS)

    def intercept_request(request, execute):
        return REJECTED if host.market.time // 900 % 5 == 0 else 10004 if len(host.requests) % 4 == 0 else execute()

    def tick_and_restart(index):
        host.send_tick()
        if index % 17 == 0:
            host.stop()
            assert host.start(is_new_process=index % 2)
            host.send_tick(1)

    host.intercept_request = intercept_request
    assert host.start()
    host.run(START, after_open=tick_and_restart)
    assert finish_run(host) == expected.deals and Reason.REFUSED in expected.reasons
    decisions = read_decision_log(tmp_path / "agent_5001_770103.csv").decisions
    np.testing.assert_array_equal(decisions["reason"], expected.reasons)
    np.testing.assert_array_equal(decisions["account"][1:, 2:4], decisions["account"][:-1, :2])


def test_short_history_delays_the_first_decision_and_is_padded(create_host):
    host, windows = create_host(), []
    model = host.model
    host.model = lambda bars, account: windows.append(bars[:, 0].tolist()) or model(bars, account)
    assert host.start()
    host.run(0, 60)
    assert finish_run(host) == run_backtest(TERMS, BARS[:60], MIN_BAR_COUNT).deals
    assert windows[4] == [BARS.time[0]] * (WINDOW_LENGTH - MIN_BAR_COUNT) + BARS.time[:MIN_BAR_COUNT].tolist()


def test_decision_waits_within_the_bar_for_history_that_is_loading(create_host):
    host = create_host()

    def tick_while_loading(index):
        for host.history_limit in 0, WINDOW_LENGTH - 1, WINDOW_LENGTH:
            assert not host.requests or index > START
            host.send_tick()

    host.properties["SERIES_SYNCHRONIZED"] = False
    assert host.start()
    host.run(START, 60, after_open=tick_while_loading)
    assert finish_run(host) == run_backtest(TERMS, BARS[:60]).deals


@pytest.fixture(scope="module")
def replay_library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replay")
    (directory / "signals.csv").write_text(format_signals([(TERMS, 3, run_backtest(TERMS, BARS[:40]).signals)]))
    return compile_expert(write_replay_expert(directory, directory / "signals.csv")[0])


@ACCOUNT_KINDS
@pytest.mark.parametrize("overrides", [{}, STRICT_TERMS])
def test_replayed_signals_give_the_backtests_deals(replay_library, tmp_path, hedging, overrides):
    terms = replace(TERMS, hedging=hedging, **overrides)
    expected = run_backtest(terms)
    other_signals = run_backtest(terms, BARS[:99], rule=OrderRule(0.3, 90, 90)).signals
    runs = [
        (replace(terms, symbol="GBPUSD"), 3, other_signals),
        (terms, 0, other_signals),
        (terms, 3, expected.signals),
    ]
    (tmp_path / "replay_signals.csv").write_text(format_signals(runs))
    host = ExpertHost(replay_library, tmp_path, BARS, terms)
    assert host.start()
    host.run(START)
    host.stop()
    assert host.simulator.deals == [
        replace(deal, reason="order") if deal.reason == "end" else deal for deal in expected.deals
    ]
    assert read_decision_log(tmp_path / "replay_tester.csv").window_length == 0


def test_replay_closes_and_reopens_within_a_bar_as_the_trader_did(replay_library, tmp_path):
    simulator = Simulator(10_000, TERMS)

    def renew_position(closed_index):
        place_orders(simulator, "EURUSD", RULE, FLAT_ACTION, 900)
        return place_orders(simulator, "EURUSD", RULE, (1, 1, 1, 0, 0, 0), 900)

    history = simulate_account(simulator, [MarketData(BARS[:30], START, TERMS, BARS.spread)], [renew_position])
    (tmp_path / "replay_signals.csv").write_text(format_signals([(TERMS, 3, history.symbols[0].signals)]))
    host = ExpertHost(replay_library, tmp_path, BARS, TERMS)
    assert host.start()
    host.run(START, 30)
    assert finish_run(host)[:-1] == history.deals[:-1] and len(history.deals) == 2 * (30 - START)


def test_replay_never_opens_a_position_from_a_row_without_levels(create_host, tmp_path):
    rows = "2024.01.08 00:15:00,EURUSD,1,1.0,1.2,0,900,0", "2024.01.08 00:30:00,EURUSD,0.5,,,0,900,0"
    (tmp_path / "signals.csv").write_text(format_signals([]) + "\n".join(rows))
    host = create_host(SignalFile="signals.csv")
    assert host.start()
    host.run(5, 10)
    assert not finish_run(host)
