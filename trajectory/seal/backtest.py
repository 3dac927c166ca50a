"""The back-test of a SEAL strategy: several symbols on one simulated account."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from neuronet.errors import NeuroNetError
from trajectory.backtest.account_loop import AccountHistory, Trader, simulate_account
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.simulator import Simulator
from trajectory.orders.account import get_default_deposit
from trajectory.orders.rule import CHOSE_FLAT, Reason
from trajectory.seal.decision import OUT_OF_RANGE, SealStrategy
from trajectory.seal.indicators import LOOKBACK
from trajectory.seal.trading import NOT_DUE, execute_signal


@dataclass(frozen=True)
class SealBacktest:
    markets: list[MarketData]  # with `start` after the warm-up
    history: AccountHistory
    reason_counts: Counter[str]  # of the outcomes of the decisions
    state_coverage: float | None  # the fraction of states within the training range; None without decisions
    warnings: list[str]


def skip_warm_up(market: MarketData) -> MarketData:
    """Return `market` starting no earlier than the first bar at which the indicators are complete."""
    start = max(market.start, LOOKBACK)
    if start >= len(market.bars):
        raise NeuroNetError(f"{market.bars.symbol} has no bars to trade after the warm-up of {LOOKBACK} bars")
    return replace(market, start=start)


def backtest_strategy(
    strategy: SealStrategy, markets: Sequence[MarketData], deposit: float | None = None, max_lots: float | None = None
) -> SealBacktest:
    """Trade each of `markets` from its start, or from the end of the warm-up. A signal fills at the next bar's open."""
    warnings = strategy.get_warnings()
    for market in markets:
        warnings += strategy.validate_bars(market.bars[market.start :])
    traded_markets = [skip_warm_up(market) for market in markets]
    deposit = get_default_deposit(markets[0].terms.currency) if deposit is None else deposit
    simulator = Simulator(deposit, *(market.terms for market in markets))
    reason_counts: Counter[str] = Counter()
    is_in_range: list[bool] = []

    def create_trader(market: MarketData) -> Trader:
        signals = strategy.compute_signals(market.bars[:-1], market.start - 1)
        is_in_range.extend(signal.reason != OUT_OF_RANGE for signal in signals.values())

        def apply_signal(closed_index: int) -> Reason:
            signal = signals.get(closed_index, NOT_DUE)
            reason = execute_signal(simulator, market.bars, closed_index, signal, strategy.settings, max_lots)
            if signal is not NOT_DUE:
                reason_counts[signal.reason if reason is CHOSE_FLAT else reason.label] += 1
            return reason

        return apply_signal

    history = simulate_account(simulator, traded_markets, [create_trader(market) for market in traded_markets])
    state_coverage = sum(is_in_range) / len(is_in_range) if is_in_range else None
    return SealBacktest(traded_markets, history, reason_counts, state_coverage, warnings)
