"""The sum of several runs on one time axis. Seeds and symbols are parallel accounts; folds are consecutive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from experts.report.baselines import BaselineResult, run_baselines
from experts.report.metrics import DealTable, compute_balance_changes
from experts.report.run import AccountRun, merge_times, sum_costs
from experts.report.significance import SignificanceResult, assess_significance
from experts.report.trading_calendar import TradingCalendar
from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, Float64Array, concatenate_bars
from trajectory.bars.timeframes import TimestampArray


class Portfolio:
    def __init__(self, runs: Sequence[AccountRun]) -> None:
        self.runs = runs
        self.symbol_runs = [symbol_run for run in runs for symbol_run in run.symbol_runs]
        currencies = sorted({symbol_run.terms.currency for symbol_run in self.symbol_runs})
        if len(currencies) != 1:
            raise NeuroNetError(f"a report needs runs in one account currency, got {currencies}")
        self.currency = currencies[0]
        self.timeframe = self.symbol_runs[0].bars.timeframe
        self.time = merge_times(run.time for run in runs)
        self.deposit = sum({(run.seed, run.symbol_runs[0].terms.symbol): run.deposit for run in runs}.values())
        self.profit = self.sum_by_bar((run.time, run.profit) for run in runs)
        self.equity = (self.deposit + self.profit.cumsum()).round(2)
        deals = np.concatenate([run.deals for run in runs])
        self.deals: DealTable = deals[np.argsort(deals["time"], kind="stable")]
        balance_changes = self.sum_by_bar([(deals["time"], compute_balance_changes(deals))])
        self.balance = (self.deposit + balance_changes.cumsum()).round(2)
        self.costs = sum_costs(deals)

    def sum_by_bar(self, amounts: Iterable[tuple[TimestampArray, Float64Array]]) -> Float64Array:
        """Sum each (times, money) pair of `amounts` into the bars that contain those times."""
        total = np.zeros(len(self.time))
        for time, money in amounts:
            np.add.at(total, np.searchsorted(self.time, time, "right") - 1, money)
        return total

    @cached_property
    def markets(self) -> dict[str, Bars]:
        """Each symbol's traded bars, concatenated over the folds."""
        bars_by_fold: dict[str, dict[int, Bars]] = defaultdict(dict)
        for run in self.runs:
            for symbol_run in run.symbol_runs:
                bars_by_fold[symbol_run.terms.symbol][run.fold] = symbol_run.traded_bars
        return {
            symbol: concatenate_bars([parts[fold] for fold in sorted(parts)]) for symbol, parts in bars_by_fold.items()
        }

    @cached_property
    def histories(self) -> dict[str, Bars]:
        """Each symbol's bars up to the end of its last fold, including those before the test."""
        return {run.terms.symbol: run.bars for run in sorted(self.symbol_runs, key=lambda run: len(run.bars))}

    @cached_property
    def calendar(self) -> TradingCalendar:
        """The calendar of the symbol with the most trading hours."""
        calendars = (TradingCalendar.from_times(bars.time, self.timeframe) for bars in self.histories.values())
        return max(calendars, key=lambda calendar: calendar.bars_per_year)

    @cached_property
    def trades(self) -> list[DealTable]:
        """One table per run."""
        return [run.build_trades() for run in self.runs]

    @cached_property
    def baselines(self) -> dict[str, list[BaselineResult]]:
        """Each baseline's result for every symbol of every run, so that it has as many accounts as the agent."""
        cache: dict[tuple[str, int, float], dict[str, BaselineResult]] = {}
        results = defaultdict(list)
        for run in self.runs:
            for symbol_run in run.symbol_runs:
                if (key := (symbol_run.terms.symbol, run.fold, symbol_run.max_lots)) not in cache:
                    cache[key] = run_baselines(symbol_run, run.deposit)
                for name, result in cache[key].items():
                    results[name].append(result)
        return results

    def compute_significance(self, variants: int = 1, invalid_reason: str = "") -> SignificanceResult:
        totals = {symbol: np.zeros(len(bars)) for symbol, bars in self.markets.items()}
        for run in self.runs:
            for symbol_index, symbol_run in enumerate(run.symbol_runs):
                symbol, exposure = symbol_run.terms.symbol, run.compute_exposure(symbol_index)
                offset = self.markets[symbol].index(int(symbol_run.traded_bars.time[0]))
                totals[symbol][offset : offset + len(exposure)] += exposure
        exposures = [(self.markets[symbol], exposure) for symbol, exposure in totals.items()]
        return assess_significance(self.profit, sum(self.costs.values()), exposures, variants, invalid_reason)
