"""The back-test of a policy on one symbol, as Test, StudyOnline and Research run it."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.backtest.account_loop import simulate_account
from trajectory.backtest.ledger import Drawdown
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.signals import SignalArray
from trajectory.backtest.simulator import Simulator
from trajectory.bars.series import Float64Array, TimeOrIndex
from trajectory.orders.account import AccountFeatureBuilder, get_default_deposit, read_account
from trajectory.orders.broker import Deal
from trajectory.orders.rule import FLAT_ACTION, NO_MARGIN, OrderRule, Reason, place_orders
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import SymbolTerms

Action = Sequence[float] | NDArray[np.floating]
Policy = Callable[[int, NDArray[np.float32]], Action]
"""Maps the index of the last closed bar and the account features to six action values."""

_ACTION = struct.Struct("6f")


@dataclass(frozen=True)
class BacktestResult:
    """Element i of each per-bar array belongs to bar `start + i`, at whose open the previous bar's decision filled."""

    start: int
    deposit: float
    terms: SymbolTerms
    rule: OrderRule
    deals: list[Deal]
    time: NDArray[np.int64]
    spread: Float64Array  # points
    actions: NDArray[np.float32]  # (bars, 6)
    reasons: NDArray[np.uint8]  # values of Reason
    lots: Float64Array  # long minus short, after the bar's orders
    balance: Float64Array  # at the bar's close; the last value is after all positions were closed
    equity: Float64Array
    drawdown: Drawdown  # of the equity on every tick
    lowest_margin_level: float  # percent; infinite if no position was opened
    cost_note: str
    signals: SignalArray  # one element per change of the position or its levels

    @property
    def net_profit(self) -> float:
        return round(float(self.balance[-1]) - self.deposit, 2)

    @property
    def volume(self) -> float:
        """The total lots of all entries."""
        return sum(deal.lots for deal in self.deals if deal.entry)

    @property
    def costs(self) -> dict[str, float]:
        """The amounts paid, in the account currency. Swap that was earned is negative."""
        return {
            "spread": round(sum(deal.spread for deal in self.deals), 2),
            "commission": round(sum(-deal.commission for deal in self.deals), 2),
            "swap": round(sum(-deal.swap for deal in self.deals), 2),
        }


def backtest(
    bars: BarSource,
    start: TimeOrIndex,
    policy: Policy,
    terms: SymbolTerms,
    rule: OrderRule,
    deposit: float | None = None,
    spread: float | Float64Array | None = None,
    *,
    account_size: int = 13,
    simulator: Simulator | None = None,
    progress: str | None = None,
) -> BacktestResult:
    """Trade `bars` from `start` on. `policy` is called for bar t at the open of bar t + 1, where orders fill.

    `spread` is in points: a number, one value per bar, or None for `compute_spreads`. Pass a `simulator` if the
    policy needs access to it. The policy is not called while the balance or the equity is 0 or less. `progress` labels
    a progress bar.
    """
    bars = convert_bars(bars)
    start = bars.resolve_index(start)
    if not 0 < start < len(bars):
        raise NeuroNetError(f"there are no bars to trade after the warm-up: start is {start}, with {len(bars)} bars")
    if isinstance(spread, np.ndarray):
        cost_note = f"Costs: a given spread, {spread[start:].mean():.3g} points on average."
        market = MarketData(bars, start, terms, spread, cost_note)
    else:
        market = MarketData.from_bars(bars, start, terms, spread)
    broker = simulator or Simulator(get_default_deposit(terms.currency) if deposit is None else deposit, terms)
    symbol, timeframe = terms.symbol, bars.timeframe
    compute_features = AccountFeatureBuilder(bars.time, rule.max_lots, account_size).compute_features
    actions = bytearray()
    previous_balance, previous_equity, _ = broker.get_funds()

    def apply_policy(closed_index: int) -> Reason:
        nonlocal previous_balance, previous_equity
        account = read_account(broker, symbol, 0)  # `compute_features` has the bars' times
        balance, equity = account[0], account[1]
        if balance <= 0 or equity <= 0:
            actions.extend(_ACTION.pack(*FLAT_ACTION))
            return NO_MARGIN
        features = compute_features(closed_index, account, previous_balance, previous_equity)
        output = policy(closed_index, features)
        action = output.tolist() if isinstance(output, np.ndarray) else output
        reason = place_orders(broker, symbol, rule, action, timeframe)
        actions.extend(_ACTION.pack(*action))
        previous_balance, previous_equity = balance, equity
        return reason

    history = simulate_account(broker, [market], [apply_policy], progress)
    (symbol_history,) = history.symbols
    symbol_history.signals["trail_after"] = rule.trail_after
    return BacktestResult(
        start,
        history.deposit,
        terms,
        rule,
        history.deals,
        bars.time[start:],
        market.spreads[start:],
        np.frombuffer(actions, np.float32).reshape(-1, 6),
        symbol_history.reasons,
        symbol_history.lots,
        history.balance,
        history.equity,
        history.drawdown,
        history.lowest_margin_level,
        market.cost_note,
        symbol_history.signals,
    )


def position_policy(fractions: NDArray[np.floating], tp: float = 1.0, sl: float = 1.0) -> Policy:
    """Return the policy that holds `fractions[t]` (-1 to 1) of `max_lots` after bar t."""

    def get_action(closed_index: int, account: NDArray[np.float32]) -> Action:
        fraction = fractions.item(closed_index)
        return (fraction, tp, sl, 0.0, tp, sl) if fraction > 0 else (0.0, tp, sl, -fraction, tp, sl)

    return get_action
