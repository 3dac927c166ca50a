"""Live trading against the fake terminal: the same trades as a back-test, and the permissions and limits."""

from contextlib import suppress

import numpy as np
import pytest
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.terminal.conftest import RULE, build_action, read_journal, run_trade
from tests.trading.markets import EURUSD, MONDAY, make_bars, make_flat_bars
from trajectory.backtest.loop import backtest
from trajectory.features.standard import CCI, MIN_WARM_UP_BARS, RSI, bar_features
from trajectory.orders.broker import BUY, SELL
from trajectory.orders.rule import OrderRule
from trajectory.synthetic import synthetic_market
from trajectory.terminal.limits import TradeSettings
from trajectory.terminal.session import LiveSession
from trajectory.terms.symbol_terms import build_default_terms

DISABLED_LIMITS = {"max_daily_loss": 100, "max_spread": 1000}


def compute_volatile_action(features, account):
    """Return actions that resize on most bars, reverse, move the stops and depend on every account feature."""
    account_term = float(np.sin(account.astype(float) @ np.arange(1, 14)))
    fraction = np.clip((features[RSI] - 50) / 25 + 0.1 * account_term, -1, 1)
    return build_action(fraction, 0.1 + abs(features[CCI]) / 500, 0.2 + 0.1 * account_term)


def run_live_and_backtest(install, bars, terms, send=True):
    rule, features = OrderRule(0.2, 200.0, 300.0), bar_features(bars)
    start = MIN_WARM_UP_BARS + 1
    expected = backtest(bars, start, lambda t, account: compute_volatile_action(features[t], account), terms, rule)
    terminal = install((bars, terms), start=start)
    live = run_trade(
        terminal,
        lambda visible, account: compute_volatile_action(bar_features(visible)[-1], account),
        rule,
        start,
        send,
        **DISABLED_LIMITS,
    )
    actual = (terminal.simulator if send else live.broker).deals
    expected_deals = [deal for deal in expected.deals if deal.reason != "end"]
    assert {deal.reason for deal in expected_deals} == {"order", "sl", "tp"}
    assert len(read_journal(terminal, "decision")) == len(bars) - start
    return terminal, actual, expected_deals


@pytest.mark.parametrize("hedging", [True, False])
def test_live_deals_equal_backtest_with_stops_and_freeze_levels(install, hedging):
    terms = replace(EURUSD, hedging=hedging, stops_level=20.0, freeze_level=10.0, swap_long=-6.0, commission=7.0)
    _, actual, expected_deals = run_live_and_backtest(install, synthetic_market("momentum", 0, 700), terms)
    assert actual == expected_deals


def test_dry_run_sends_nothing_and_logs_paper_deals(install):
    terminal, actual, expected_deals = run_live_and_backtest(
        install, synthetic_market("momentum", 0, 600), EURUSD, send=False
    )
    assert terminal.requests == []
    assert actual == expected_deals[: len(actual)] and all(
        deal.time > actual[-1].time for deal in expected_deals[len(actual) :]
    )
    assert len(read_journal(terminal, "would open")) + len(read_journal(terminal, "would close")) == len(actual) > 100


def increase_position(bars, account):
    return build_action(account[4] + 0.1)


def get_net_lots(terminal):
    return round(sum(p.side * p.lots for p in terminal.simulator.get_market("EURUSD").positions), 8)


@pytest.fixture
def terminal(install):
    """Five decisions."""
    return install((make_flat_bars(8), EURUSD), start=3)


@pytest.mark.parametrize(("mode", "number"), [(2, None), (2, 5002), (None, None), (0, 5002)])
def test_real_account_requires_its_number(terminal, mode, number):
    terminal.trade_mode = mode
    with pytest.raises(NeuroNetError, match="account 5001"):
        run_trade(terminal, increase_position, real_account=number)
    assert terminal.requests == []


def test_real_account_number_does_not_imply_send(install):
    for send, lots in (False, 0), (True, 0.5):
        terminal = install((make_flat_bars(8), EURUSD), start=3)
        terminal.trade_mode = 2
        run_trade(terminal, increase_position, send=send, real_account=5001)
        assert get_net_lots(terminal) == lots


@pytest.mark.parametrize(
    "change", [{"trade_mode": 2}, {"login": 7}, {"server": "Broker-Live"}, {"algo_trading": False}]
)
def test_permission_is_rechecked_before_each_order(terminal, change):
    def decide(bars, account):
        if account[4]:
            vars(terminal).update(change)
        return increase_position(bars, account)

    with pytest.raises(NeuroNetError):
        run_trade(terminal, decide)
    assert len(terminal.requests) == 1


def test_second_instance_with_same_magic_is_rejected(terminal):
    with LiveSession(["EURUSD"], send=True):
        with pytest.raises(NeuroNetError, match="another copy"):
            LiveSession(["EURUSD"], send=True)
        with LiveSession(["EURUSD"]), LiveSession(["EURUSD"], TradeSettings(magic=5), send=True):
            pass
    with LiveSession(["EURUSD"], send=True):
        pass


def test_bar_traded_from_another_host_is_skipped(terminal):
    request = {"action": 1, "symbol": "EURUSD", "type": 0, "volume": 0.1, "sl": 1.0, "type_filling": 1}

    def trade_from_other_host(name):
        if name == "copy_rates_from_pos" and terminal.now == 4 and get_net_lots(terminal) == 0.1:
            terminal.execute_order(request | {"magic": TradeSettings().magic})

    terminal.hook = trade_from_other_host
    run_trade(terminal, increase_position)
    assert get_net_lots(terminal) == 0.5
    assert len(read_journal(terminal, "skipped")) == 1


@pytest.mark.parametrize(("hedging", "expected_lots"), [(True, -1.0), (False, 0.0)])
def test_foreign_positions_are_not_modified(install, hedging, expected_lots):
    terminal = install((make_flat_bars(12), replace(EURUSD, hedging=hedging)), start=3)
    terminal.execute_order({"action": 1, "symbol": "EURUSD", "type": 0, "volume": 0.3, "type_filling": 1})
    run_trade(terminal, lambda bars, account: build_action(-1))
    manual = terminal.simulator.get_market("EURUSD").positions[0]
    assert (manual.side, manual.lots, manual.sl, manual.tp) == (BUY, 0.3, 0, 0)
    assert get_net_lots(terminal) == pytest.approx(0.3 + expected_lots)


@pytest.mark.parametrize(("execution", "mask", "filling"), [(2, 1, 0), (2, 2, 1), (2, 3, 0), (3, 0, 2), (1, 0, 0)])
def test_filling_mode_is_allowed_by_the_symbol(terminal, execution, mask, filling):
    terminal.execution, terminal.filling_mask = execution, mask
    run_trade(terminal, increase_position)
    assert get_net_lots(terminal) == 0.5
    assert {request["type_filling"] for request in terminal.requests} == {filling}


@pytest.mark.parametrize("send", [True, False])
def test_wide_spread_blocks_entries_but_not_exits(install, send):
    terminal = install((make_flat_bars(6, spread=[10, 10, 10, 10, 51, 51]), EURUSD), start=3)
    fractions = iter([0.5, 1.0, -0.5])
    live = run_trade(terminal, lambda bars, account: build_action(next(fractions)), send=send)
    deals = (terminal.simulator if send else live.broker).deals
    assert [(deal.entry, deal.lots) for deal in deals] == [(True, 0.5), (False, 0.5)]
    assert [record["why"] for record in read_journal(terminal, "withheld")] == [
        "the spread of 51 points is over 50"
    ] * 2


def test_no_decision_while_market_is_closed(terminal):
    terminal.quotes_frozen = True
    terminal.scheduled.append((40, lambda: setattr(terminal, "quotes_frozen", False)))
    times = []
    run_trade(terminal, lambda bars, account: times.append(terminal.current_time) or build_action(1))
    assert min(times) >= 40


def test_stale_quote_blocks_the_entry(terminal):
    def decide_slowly(bars, account):
        terminal.current_time += 31
        return build_action(1)

    run_trade(terminal, decide_slowly)
    assert terminal.requests == []
    assert read_journal(terminal, "withheld")[0]["why"] == "the quote is stale"


def test_daily_loss_halts_until_next_day_across_restarts(install):
    prices = [1.1] * 5 + [1.097] + [1.094] * 21
    terminal = install((make_bars([(p,) * 4 for p in prices], timeframe=3600), EURUSD), start=3)

    def raise_interrupt(name):
        if name == "sleep" and terminal.now == 10:
            terminal.hook = lambda name: None
            raise KeyboardInterrupt

    terminal.hook = raise_interrupt
    for _ in range(2):
        run_trade(terminal, lambda bars, account: build_action(1, 1, 1), sizes=(None, 1.0))
    hours = [(deal.time // 3600 % 168 - 96, deal.entry) for deal in terminal.simulator.deals]
    assert hours == [(3, True), (6, False), (26, True)]  # the spread is too wide around the rollover
    assert [record["loss"] for record in read_journal(terminal, "daily loss")] == [610]


@pytest.mark.parametrize("sl", [1.0, 0.2])
def test_deposit_does_not_mask_daily_loss(install, sl):
    prices = [1.1] * 5 + [1.097] + [1.094] * 3
    terminal = install((make_bars([(p,) * 4 for p in prices]), EURUSD), start=3)

    def add_deposit(name):
        if name == "sleep" and terminal.now == 4:
            terminal.simulator.balance += 5000

    terminal.hook = add_deposit
    run_trade(terminal, lambda bars, account: build_action(1, 1, sl))
    assert [record["loss"] for record in read_journal(terminal, "daily loss")] == [610 if sl == 1 else 620]
    assert get_net_lots(terminal) == 0


def test_no_decision_while_bars_lag_quotes(terminal):
    current, decided = terminal.copy_rates_from_pos, []
    terminal.copy_rates_from_pos = lambda symbol, timeframe, _, count: current(
        symbol, timeframe, max(terminal.now - 2, 0) if terminal.now < 6 else 0, count
    )
    run_trade(terminal, lambda bars, account: decided.append((bars.time[-1] - MONDAY) // 60) or build_action(1))
    assert decided == [5, 6]


def test_other_symbol_gets_own_stop_ranges_and_requires_max_lots(install):
    xauusd_terms = build_default_terms("XAUUSD", 2000, 2)
    terminal = install((make_bars([(2000, 2001, 1999, 2000)] * 5, symbol="XAUUSD", digits=2), xauusd_terms), start=3)
    with pytest.raises(NeuroNetError, match="lots are for EURUSD"):
        run_trade(terminal, increase_position, trained=EURUSD)
    assert read_journal(terminal, "stop")[0]["why"].endswith("give --max-lots")
    run_trade(terminal, lambda bars, account: build_action(-1), trained=EURUSD, sizes=(None, 0.1))
    assert (terminal.requests[0]["volume"], terminal.requests[0]["sl"]) == (0.1, 2050)


def test_limits_apply_to_any_decision_function(install):
    gbpusd = replace(EURUSD, symbol="GBPUSD", currency_base="GBP")
    terminal = install((make_flat_bars(8), EURUSD), (make_flat_bars(8, 1.3), gbpusd), start=3)

    def decide(bars):
        live.broker.open(bars.symbol, SELL, 0.1, 0.0, 0.0)
        live.broker.open(bars.symbol, SELL, np.float64(0.1), np.float32(1.5), 0)

    with LiveSession(["EURUSD", "GBPUSD"], send=True) as live, suppress(KeyboardInterrupt):
        live.run_loop(60, 2, decide, {"EURUSD": 0.3, "GBPUSD": 0.1})
    assert [deal.symbol for deal in terminal.simulator.deals] == ["EURUSD", "GBPUSD", "EURUSD", "EURUSD"]
    assert all(request["sl"] == 1.5 for request in terminal.requests)


@pytest.mark.parametrize(("balance", "lots", "visible"), [(100_000, 1.0, 0.1), (2_500, 0.25, 0.025)])
def test_lots_and_visible_balance_scale_with_deposit(install, balance, lots, visible):
    terminal, balances = install((make_flat_bars(5), EURUSD), start=3, deposit=balance), []
    run_trade(terminal, lambda bars, account: balances.append(account[0]) or build_action(1))
    assert (get_net_lots(terminal), balances[0]) == (lots, pytest.approx(visible))


def test_distances_and_exposure_are_invariant_to_broker_terms(install):
    terms = replace(EURUSD, symbol="EURUSDm", contract_size=10_000.0, currency="EUR")
    terminal = install((make_flat_bars(5, 1.25), terms), start=3, deposit=4000.0)
    run_trade(
        terminal, lambda bars, account: build_action(1), replace(RULE, max_sl=100.0), trained=replace(EURUSD, digits=4)
    )
    assert (terminal.requests[0]["volume"], terminal.requests[0]["sl"]) == (5.0, 1.2451)


def test_small_account_and_unknown_symbol_are_reported(install):
    terminal = install((make_flat_bars(5), replace(EURUSD, symbol="EURUSD.pro")), start=3, deposit=50.0)
    with pytest.raises(NeuroNetError, match="give --max-lots"):
        run_trade(terminal, increase_position)
    with pytest.raises(NeuroNetError, match="it has EURUSD.pro"):
        LiveSession(["EURUSD"])
