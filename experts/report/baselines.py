"""Baseline strategies. They run in the agent's back-test loop, at its costs and largest position, without stops."""

from dataclasses import dataclass

import numpy as np

from experts.report.run import SymbolRun, build_deal_table, sum_costs
from trajectory.backtest.positions import backtest_positions
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import TimestampArray
from trajectory.features.indicators import compute_moving_mean
from trajectory.terms.costs import compute_spreads

FAST_PERIOD, SLOW_PERIOD = 20, 50


@dataclass(frozen=True)
class BaselineResult:
    time: TimestampArray
    profit: Float64Array  # since the previous element of `time`
    trade_count: int
    costs: dict[str, float]


def run_baselines(symbol_run: SymbolRun, deposit: float) -> dict[str, BaselineResult]:
    bars, start_index, spread = symbol_run.bars, symbol_run.start_index, symbol_run.spread
    difference = compute_moving_mean(bars.close, FAST_PERIOD) - compute_moving_mean(bars.close, SLOW_PERIOD)
    sides = np.sign(difference.round(bars.digits + 4))
    sides[: SLOW_PERIOD - 1] = 0
    positions = {f"moving averages {FAST_PERIOD}/{SLOW_PERIOD}": np.append(0, sides[:-1])[start_index:]}
    holder_spread = np.append(_compute_holder_entry_spread(symbol_run), spread[1:])
    return {"buy and hold": _run_baseline(symbol_run, np.ones(len(spread)), holder_spread, deposit)} | {
        name: _run_baseline(symbol_run, fractions, spread, deposit)
        for name, fractions in (positions | symbol_run.baseline_positions).items()
    }


def _compute_holder_entry_spread(symbol_run: SymbolRun) -> float:
    """Return the first spread without the rollover surcharge, which a single entry can avoid. Given spreads stay."""
    arguments, index = (symbol_run.bars, symbol_run.terms, symbol_run.fixed_spread), symbol_run.start_index
    if symbol_run.spread[0] != compute_spreads(*arguments)[index]:
        return float(symbol_run.spread[0])
    return float(compute_spreads(*arguments, rollover=False)[index])


def _run_baseline(
    symbol_run: SymbolRun, fractions: Float64Array, spread: Float64Array, deposit: float
) -> BaselineResult:
    history = backtest_positions(
        symbol_run.bars, symbol_run.start_index, symbol_run.terms, spread, fractions, symbol_run.max_lots, deposit
    )
    deals = build_deal_table(history.deals, [symbol_run.terms.symbol])
    profit = np.diff(history.equity, prepend=deposit)
    return BaselineResult(history.time, profit, int(deals["closing"].sum()), sum_costs(deals))
