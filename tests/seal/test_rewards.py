from dataclasses import replace

import numpy as np
import pytest

from tests.seal.helpers import make_m15_bars, make_market_data
from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.orders.broker import BUY, SELL
from trajectory.seal.indicators import compute_indicators
from trajectory.seal.rewards import build_transitions, simulate_trades
from trajectory.seal.settings import SealSettings
from trajectory.seal.trading import NOT_DUE, TradeSignal, execute_signal


def simulate_full_trade(market, decision_index, side, atr, settings):
    """Simulate one trade through every bar, as a back-test does."""
    broker, symbol = Simulator(1e7, market.terms), market.bars.symbol
    for closed_index, (time, price, spread, *rest) in enumerate(
        iterate_bar_rows(market.bars, market.spreads, decision_index + 1), decision_index
    ):
        broker.open_bar(symbol, time, price, spread)
        execute_signal(
            broker,
            market.bars,
            closed_index,
            TradeSignal(side, 1, atr, "") if closed_index == decision_index else NOT_DUE,
            settings,
            100,
        )
        if not broker.get_market(symbol).positions:
            return broker.deals, closed_index
        broker.close_bar(symbol, *rest, 900)
    raise AssertionError("the trade never ended")


@pytest.mark.parametrize("side", [BUY, SELL])
def test_rewards_equal_trades_simulated_through_every_bar(side):
    bars = replace(make_m15_bars("momentum", bar_count=1400), exact_spreads=True)
    jump = np.cumsum(np.arange(1400) % 97 == 0) % 2 * 0.002  # gaps over the stops
    bars = replace(bars, **{name: getattr(bars, name) + jump for name in ("open", "high", "low", "close")})
    market, settings = (
        make_market_data(bars, commission=7, swap_long=-5, swap_short=-3),
        SealSettings(prediction_horizon=30),
    )
    decision_indices = np.arange(600, 1300, 3)
    atr = compute_indicators(bars).atr[decision_indices]
    rewards, ends = simulate_trades(market, decision_indices, atr, side, settings)
    reasons, swap_count = set(), 0
    for bar, entry_atr, reward, end in zip(decision_indices.tolist(), atr, rewards, ends, strict=True):
        (entry, close), last_index = simulate_full_trade(market, bar, side, entry_atr, settings)
        assert reward == pytest.approx((close.balance - 1e7) / (entry.lots * 4 * entry_atr * 1e5), abs=1e-4)
        assert end == last_index <= bar + 30
        assert close.reason != "order" or end == bar + 30
        reasons.add(close.reason)
        swap_count += close.swap < 0
    assert reasons == {"sl", "tp", "order"} and swap_count


def test_transitions_advance_in_time_and_scenarios_reduce_rewards():
    transitions = build_transitions(
        [make_market_data(make_m15_bars(seed=seed, symbol=str(seed))) for seed in (0, 1)], SealSettings()
    )
    rows = np.arange(len(transitions.time))
    assert (transitions.next_row[:, 0] == rows + 1).all() and (transitions.next_row > rows[:, None]).all()
    assert not transitions.reward[:, 0].any()
    unchanged, wide, late, stop_hunt = np.moveaxis(transitions.reward[:, 1:], 2, 0)
    assert (
        wide.mean() < unchanged.mean() < 0 and stop_hunt.mean() < unchanged.mean() and (late != unchanged).mean() > 0.05
    )


def test_trade_risks_risk_percent_or_is_skipped():
    market, settings = make_market_data(make_m15_bars()), SealSettings(risk_percent=0.5)
    for deposit, max_lots, lots in ((10_000, 100, [0.5]), (10_000, 0.2, [0.2]), (150, 100, [])):
        broker = Simulator(deposit, market.terms)
        broker.open_bar("SYNTHETIC", int(market.bars.time[701]), 1.1, 5)
        execute_signal(broker, market.bars, 700, TradeSignal(SELL, 1, 0.00025, ""), settings, max_lots)
        positions = broker.get_market("SYNTHETIC").positions
        assert [(p.lots, p.sl, p.tp) for p in positions] == [(entry_atr, 1.101, 1.099) for entry_atr in lots]
