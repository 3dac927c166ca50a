"""The result of one account over one period, as plain data: the input of a report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import numpy as np

from experts.report.diagnosis import StatisticsTable, summarize_actions
from experts.report.metrics import DEAL_DTYPE, DealTable, JsonObject, compute_balance_changes
from trajectory.backtest.ledger import Drawdown
from trajectory.backtest.loop import BacktestResult
from trajectory.backtest.signals import SIGNAL_DTYPE, SignalArray
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import TimestampArray
from trajectory.orders.broker import Deal, DealReason
from trajectory.orders.rule import Reason
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import SymbolTerms

CLOSE_REASONS = get_args(DealReason)


@dataclass(frozen=True)
class SymbolRun:
    """One symbol of a run. The baselines trade the same bars with `max_lots`."""

    bars: Bars  # including the history before `start_index`
    start_index: int
    terms: SymbolTerms
    spread: Float64Array  # points, for each traded bar
    max_lots: float
    signals: SignalArray = field(default_factory=lambda: np.empty(0, SIGNAL_DTYPE))
    # Further baselines by name: the fraction of `max_lots` that is held from each traded bar's open.
    baseline_positions: dict[str, Float64Array] = field(default_factory=dict)
    fixed_spread: float | None = None  # the one from which `spread` was computed, if any

    @cached_property
    def traded_bars(self) -> Bars:
        return self.bars[self.start_index :]

    def compute_price_unit_value(self, price: Float64Array, time: TimestampArray) -> Float64Array:
        """Return the account money per lot and unit of price, for each element of `price` and `time`."""
        return np.broadcast_to(self.terms.compute_price_unit_value(price, time), price.shape)


@dataclass
class AccountRun:
    symbol_runs: list[SymbolRun]
    deposit: float
    deals: DealTable
    time: TimestampArray  # the union of the symbols' bar times
    equity: Float64Array  # at the close of those bars
    drawdown: dict[str, float]  # of the equity on every tick
    margin_level: float | None
    reason_counts: dict[str, int]  # the number of decisions with each outcome
    cost_note: str
    actor_statistics: StatisticsTable = field(default_factory=dict)
    training_curves: dict[str, list[float]] = field(default_factory=dict)  # losses, and their x axis "samples"
    forecast_errors: StatisticsTable = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seed: int = 0
    fold: int = 1
    metadata: JsonObject = field(default_factory=dict)
    predictability: JsonObject | None = None  # from `describe_predictability`

    @property
    def profit(self) -> Float64Array:
        return np.diff(self.equity, prepend=self.deposit)

    def compute_exposure(self, symbol_index: int) -> Float64Array:
        """Return the money per unit of price that is held from each bar's open.

        A stop inside a bar takes effect from the next bar, because it depends on that bar's prices.
        """
        symbol_run, deals = self.symbol_runs[symbol_index], self.deals[self.deals["symbol_index"] == symbol_index]
        bars = symbol_run.traded_bars
        lot_changes = np.where(deals["long"] != deals["closing"], deals["lots"], -deals["lots"])
        lots = np.bincount(np.searchsorted(bars.time, deals["time"]), lot_changes, len(bars) + 1).cumsum()
        return np.asarray(lots[: len(bars)].round(8) * symbol_run.compute_price_unit_value(bars.open, bars.time))

    def build_trades(self) -> DealTable:
        """Return the closing deals, each charged its fraction of the position's entry costs."""
        entries = self.deals[~self.deals["closing"]]
        trades: DealTable = self.deals[self.deals["closing"]]

        def sum_entries(column: str) -> Float64Array:
            totals = np.bincount(entries["ticket"], entries[column], int(self.deals["ticket"].max(initial=0)) + 1)
            return np.asarray(totals[trades["ticket"]])

        fraction = trades["lots"] / sum_entries("lots")
        for column in ("commission", "spread"):
            cost = trades[column] + fraction * sum_entries(column)
            trades[column] = np.diff(cost.cumsum().round(2), prepend=0).round(2)  # rounding preserves the total
        trades["profit"] = compute_balance_changes(trades).round(2)
        return trades


def merge_times(time_arrays: Iterable[TimestampArray]) -> TimestampArray:
    """Return the sorted union of sorted arrays. A stable sort merges them faster than `np.unique` hashes them."""
    time = np.sort(np.concatenate(list(time_arrays)), kind="stable")
    return time[np.diff(time, prepend=time[:1] - 1) > 0]


def sum_costs(deals: DealTable) -> dict[str, float]:
    """Return the money paid for each kind of cost. Swap that was earned is negative."""
    signs = {"spread": 1, "commission": -1, "swap": -1}
    return {name: round(sign * float(deals[name].sum()), 2) + 0.0 for name, sign in signs.items()}


def build_deal_table(deals: Sequence[Deal], symbols: Sequence[str]) -> DealTable:
    symbol_indices = {symbol: index for index, symbol in enumerate(symbols)}
    reason_indices = {reason: index for index, reason in enumerate(CLOSE_REASONS)}
    rows = (
        (deal.time, not deal.entry, deal.side > 0, deal.open_time, deal.lots, deal.price, deal.open_price,
         deal.commission, deal.swap, deal.profit, deal.spread, deal.sl, deal.tp, deal.ticket,
         symbol_indices[deal.symbol], reason_indices[deal.reason], deal.is_ambiguous)
        for deal in deals
    )  # fmt: skip
    return np.fromiter(rows, DEAL_DTYPE, len(deals))


def account_run(
    symbol_runs: Sequence[SymbolRun],
    deposit: float,
    deals: Sequence[Deal],
    equity: Float64Array,
    drawdown: Drawdown,
    lowest_margin_level: float,
    reasons: Mapping[str, int],
    cost_note: str,
) -> AccountRun:
    """Build the run of one account that traded any number of symbols.

    `equity` has one value per distinct bar time, at the bar's close; the last is after all positions were closed.
    `reasons` counts the decisions by outcome, under names that the caller chooses.
    """
    time = merge_times(symbol_run.traded_bars.time for symbol_run in symbol_runs)
    if len(equity) != len(time):
        raise ValueError(f"expected {len(time)} equity values, one per bar time, got {len(equity)}")
    drawdown_names = ("absolute", "maximal", "maximal_percent", "relative", "relative_percent")
    return AccountRun(
        list(symbol_runs),
        float(deposit),
        build_deal_table(deals, [symbol_run.terms.symbol for symbol_run in symbol_runs]),
        time,
        np.asarray(equity, np.float64),
        {f"equity_drawdown_{name}": float(getattr(drawdown, name)) for name in drawdown_names},
        float(lowest_margin_level) if math.isfinite(lowest_margin_level) else None,
        dict(reasons),
        cost_note,
    )


def backtest_run(result: BacktestResult, bars: BarSource, fixed_spread: float | None = None) -> AccountRun:
    """Build the run of `result`, which `backtest` returned for `bars` and the spread `fixed_spread`."""
    bars = convert_bars(bars)
    reason_counts = np.bincount(result.reasons, minlength=len(Reason)).tolist()
    run = account_run(
        [
            SymbolRun(
                bars, result.start, result.terms, result.spread, result.rule.max_lots, result.signals, {}, fixed_spread
            )
        ],
        result.deposit,
        result.deals,
        result.equity,
        result.drawdown,
        result.lowest_margin_level,
        {reason.label: reason_counts[reason] for reason in Reason},
        result.cost_note,
    )
    run.actor_statistics = summarize_actions(result.actions)
    return run
