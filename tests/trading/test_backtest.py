import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.reference_strategy import build_reference_policy
from neuronet.errors import NeuroNetError
from tests.trading.markets import EURUSD, make_bars, make_flat_bars
from trajectory.backtest.loop import backtest, position_policy
from trajectory.backtest.positions import backtest_positions
from trajectory.backtest.signals import format_signals
from trajectory.orders.rule import OrderRule, Reason, default_rule
from trajectory.synthetic import synthetic_market, yardstick_signal

RULE = OrderRule(1.0, 150.0, 150.0)
BARS = synthetic_market("momentum", 0, 2000)
ACTIONS = np.random.default_rng(0).random((200, 6)).repeat(10, 0) + np.random.default_rng(1).random((2000, 6)) / 20


def test_decision_fills_at_the_next_open_and_the_result_is_consistent():
    bars = make_bars([(p, p + 0.0002, p - 0.0001, p + 0.0001) for p in (1.1, 1.1005, 1.101, 1.1015)])
    policy_inputs = []

    def policy(closed_index, account):
        policy_inputs.append((closed_index, *account[3:5].tolist()))
        return 1, 1, 1, 0, 0, 0

    result = backtest(bars, 1, policy, replace(EURUSD, commission=7.0), RULE)
    assert np.array(policy_inputs) == pytest.approx(np.array([(0, 0, 0), (1, 33 / 10_000, 1), (2, 50 / 10_033, 1)]))
    assert [(deal.time, round(deal.price, 5)) for deal in result.deals] == [
        (bars.time[1], 1.1006),
        (bars.time[3] + 59, 1.1016),
    ]
    assert result.equity.tolist() == [9993, 10_043, 10_093]
    assert result.balance.tolist() == [9993, 9993, 10_093]
    assert result.reasons.tolist() == [Reason.TRADED, Reason.HELD, Reason.HELD]
    assert (result.net_profit, result.volume, result.costs) == (93, 1, {"spread": 10, "commission": 7, "swap": 0})


@pytest.mark.parametrize("hedging", [True, False])
def test_mirrored_prices_give_mirrored_trades(hedging):
    price_sum = 2.2 - 5e-5  # the mirror of an ask is a bid
    prices = {"open": BARS.open, "high": BARS.low, "low": BARS.high, "close": BARS.close}
    mirror = dataclasses.replace(BARS, **{name: (price_sum - values).round(5) for name, values in prices.items()})
    terms = replace(EURUSD, hedging=hedging, stops_level=3.0, freeze_level=2.0, commission=7.0)
    result = backtest(BARS, 1, lambda t, account: ACTIONS[t], terms, RULE, 1e5)
    mirrored_result = backtest(mirror, 1, lambda t, account: np.roll(ACTIONS[t], 3), terms, RULE, 1e5)
    assert {(deal.side, deal.reason) for deal in result.deals} >= {
        (s, c) for s in (1, -1) for c in ("sl", "tp", "order")
    }
    assert [(d.time, d.side, d.lots, d.reason, d.profit, round(d.price, 5)) for d in result.deals] == [
        (d.time, -d.side, d.lots, d.reason, d.profit, round(2.2 - d.price, 5)) for d in mirrored_result.deals
    ]


def test_later_bars_do_not_change_earlier_results():
    bars = dataclasses.replace(BARS, spread=np.where(np.arange(2000) < 1000, 3.0, 0.0))
    prefix_result, full_result = (
        backtest(series, 1, lambda t, account: ACTIONS[t], EURUSD, RULE) for series in (bars[:1000], bars)
    )
    deals = [deal for deal in prefix_result.deals if deal.reason != "end"]
    assert deals == full_result.deals[: len(deals)]
    np.testing.assert_array_equal(prefix_result.equity[:-1], full_result.equity[:998])


def test_account_without_equity_stops_trading():
    bars = make_bars([(p,) * 4 for p in (1.1, 1.1, 0.9, 1.1, 1.1)])
    result = backtest(bars, 1, position_policy(np.ones(5)), EURUSD, RULE)
    assert (len(result.deals), result.net_profit) == (2, -20_010)
    assert set(result.reasons[1:]) == {Reason.NO_MARGIN}


def test_reference_strategy_keeps_its_side_until_the_signal_exceeds_the_spread():
    policy = build_reference_policy(np.array([3, 6, 1, -4, -7, 0]), 5)
    assert [policy(t, None)[0] - policy(t, None)[3] for t in range(6)] == [0, 1, 1, 1, -1, -1]
    bars = synthetic_market("momentum", 1, 8000)
    result = backtest(
        bars, 300, build_reference_policy(yardstick_signal("momentum", bars), 5), EURUSD, OrderRule(1, 1e3, 1e3)
    )
    assert result.net_profit > 0.5 * 7700


def test_data_frame_and_date_give_the_same_result_as_bars_and_index():
    frame, policy = BARS[:300].to_frame(), position_policy(np.ones(300))
    assert default_rule(frame, EURUSD) == default_rule(BARS[:300], EURUSD)
    expected = backtest(BARS[:300], 100, policy, EURUSD, RULE)
    assert backtest(frame, frame.index[100], policy, EURUSD, RULE).deals == expected.deals


def test_signals_list_each_change_of_position_or_levels():
    bars = make_bars([(p,) * 4 for p in (1.1, 1.1, 1.1, 1.1002, 1.1002, 1.1002, 1.1002)])
    rule = OrderRule(1.0, 150.0, 100.0, trail_after=2)
    result = backtest(bars, 1, position_policy(np.array([1, 1, 1, 0.5, -1, -1, 0])), EURUSD, rule)
    assert format_signals([(replace(EURUSD, symbol="=EUR,USD"), 7, result.signals)]).splitlines() == [
        "time,symbol,position,sl,tp,trail_after,timeframe,seed",
        "2024.01.08 00:01:00,_EUR_USD,1,1.0991,1.1016,2,60,7",
        "2024.01.08 00:03:00,_EUR_USD,1,1.0993,1.1018,2,60,7",
        "2024.01.08 00:04:00,_EUR_USD,0.5,,,2,60,7",
        "2024.01.08 00:05:00,_EUR_USD,-1,1.1012,1.0987,2,60,7",
        "2024.01.08 00:06:59,_EUR_USD,0,,,2,60,7",
    ]
    assert [(deal.sl, deal.tp) for deal in result.deals[:2]] == [(1.0991, 1.1016), (1.0993, 1.1018)]


@pytest.mark.parametrize(("deposit", "has_stop_out"), [(1e5, False), (1200, True)])
def test_backtest_positions_skips_bars_without_changing_a_deal(deposit, has_stop_out, monkeypatch):
    bars, terms = synthetic_market("walk", 3, 6000), replace(EURUSD, swap_long=-5.0, swap_short=2.0, stop_out=100.0)
    fractions = np.random.default_rng(0).choice([-1, 0, 0.5, 1], 20).repeat(295)
    histories = []
    for sample_count in 10, 10_000:
        monkeypatch.setattr("trajectory.backtest.positions.MIN_SAMPLE_COUNT", sample_count)
        histories.append(backtest_positions(bars, 100, terms, bars.spread[100:], fractions, 1.0, deposit))
    sparse, dense = histories
    assert sparse.deals == dense.deals and len(sparse.time) < len(dense.time) / 5 == 5900 / 5
    assert any(deal.reason == "stop out" for deal in dense.deals) == has_stop_out
    np.testing.assert_array_equal(sparse.equity, dense.equity[dense.time.searchsorted(sparse.time)])


@pytest.mark.parametrize("fields", [{"start": 0}, {"start": 5}, {"deposit": 0}, {"spread": -1}])
def test_invalid_arguments_are_rejected(fields):
    with pytest.raises(NeuroNetError):
        backtest(
            make_flat_bars(5), **{"start": 1} | fields, policy=position_policy(np.ones(5)), terms=EURUSD, rule=RULE
        )
