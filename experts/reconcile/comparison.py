"""Compare the expert's log and the tester's report with a bar file, a model and the simulator, in that order."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from experts.reconcile.deals import DealComparison, compare_deals
from experts.reconcile.tester_report import StrategyTesterReport, read_tester_report
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.agent.model import Agent
from trajectory.backtest.loop import BacktestResult, Policy, backtest
from trajectory.bars.series import PRICE_COLUMNS, Bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.timeframes import compute_open_times, format_time, format_timeframe
from trajectory.mql5 import DecisionLog, read_decision_log
from trajectory.orders.account import AccountState, compute_account_features
from trajectory.orders.rule import OrderRule
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import SymbolTerms, terms_for

ACTION_TOLERANCE = 1e-4


@dataclass(frozen=True)
class StepResult:
    compared_count: int
    different_count: int
    first_difference: str | None


@dataclass(frozen=True)
class Reconciliation:
    """A step is None if its input was not given."""

    report: StrategyTesterReport
    bars: StepResult | None = None
    actions: StepResult | None = None
    deals: DealComparison | None = None
    replay: BacktestResult | None = None  # the logged actions in the simulator
    test: BacktestResult | None = None  # the model's own actions in the simulator


def reconcile_run(
    report: StrPath,
    log: StrPath | None = None,
    model: Agent | StrPath | None = None,
    bars: BarSource | None = None,
    *,
    terms: dict[str, Any] | None = None,
    bar_files: tuple[StrPath, ...] = (),
    spread: float | None = None,
) -> Reconciliation:
    """Compare the tester's `report` and the expert's `log` with `model` and `bars`.

    Without `bars`, the simulator runs on the logged bars and quotes. `terms` override the symbol's terms, which are
    otherwise read from beside `bar_files`. `spread` is a fixed spread in points.
    """
    tester_report = read_tester_report(report)
    if log is None:
        if model is not None or bars is not None or terms or spread is not None:
            raise NeuroNetError("a comparison needs the expert's log as well as the report")
        return Reconciliation(tester_report)
    decision_log = read_decision_log(log)
    _validate_same_run(tester_report, decision_log)
    agent = model if model is None or isinstance(model, Agent) else Agent.load(model)
    logged_bars = _build_logged_bars(decision_log)
    market_bars = logged_bars if bars is None else convert_bars(bars)
    times = compute_open_times(decision_log.decisions["time"], decision_log.timeframe)
    _validate_bars(market_bars, logged_bars, times.item(0), times.item(-1))
    market_bars = market_bars[: market_bars.index(times.item(-1) + 1)]
    start = market_bars.index(times.item(0))

    account_terms: dict[str, Any] = {"hedging": decision_log.is_hedging}
    if tester_report.currency:
        account_terms["currency"] = tester_report.currency
    known_terms = agent.metadata.get_known_terms(market_bars.symbol) if agent else None
    symbol_terms = terms_for(market_bars, account_terms | (terms or {}), bar_files, known_terms, start)

    def simulate_policy(policy: Policy, first_index: int, account_size: int = 13) -> BacktestResult:
        conditions = symbol_terms, _scale_rule(decision_log, symbol_terms), tester_report.deposit, spread
        return backtest(market_bars, first_index, policy, *conditions, account_size=account_size)

    # A bar on which the expert made no decision repeats the previous action.
    actions = decision_log.decisions["action"][times.searchsorted(market_bars.time, "right") - 1]
    replay = simulate_policy(lambda closed_index, account: actions[closed_index + 1], start)
    deals = compare_deals(
        tester_report.deals, replay.deals, decision_log.timeframe, decision_log.digits, tester_report.other_charges
    )
    bar_comparison = None if bars is None else _compare_bars(logged_bars[: len(decision_log.bars)], market_bars)
    if agent is None:
        return Reconciliation(tester_report, bar_comparison, None, deals, replay)
    agent.validate_bars(logged_bars)
    test = None
    if (test_start := max(start, agent.warm_up_bars)) < len(market_bars):
        test = simulate_policy(agent.create_policy(market_bars), test_start, agent.account_size)
    action_comparison = _compare_actions(decision_log, logged_bars, agent)
    return Reconciliation(tester_report, bar_comparison, action_comparison, deals, replay, test)


def _scale_rule(log: DecisionLog, terms: SymbolTerms) -> OrderRule:
    """Return the logged order rule in the points of `terms`."""
    factor = 10.0 ** (terms.digits - log.digits)
    return msgspec.structs.replace(log.rule, max_tp=log.rule.max_tp * factor, max_sl=log.rule.max_sl * factor)


def _validate_same_run(report: StrategyTesterReport, log: DecisionLog) -> None:
    if not log.window_length:
        raise NeuroNetError("the log is that of a signals.csv replay, which has no bars or actions to compare")
    if not len(log.decisions):
        raise NeuroNetError("the log has no decision; the expert may have had too few bars")
    if other_symbols := sorted({deal.symbol for deal in report.deals} - {log.symbol}):
        raise NeuroNetError(f"the report has deals in {other_symbols[0]}, but the log is of {log.symbol}")
    first_time = log.decisions["time"].item(0)
    if report.deals and report.deals[0].time < first_time:
        raise NeuroNetError(
            f"the report's first deal, at {format_time(report.deals[0].time)}, precedes the log's first decision, at "
            f"{format_time(first_time)}: they are from different runs"
        )


def _validate_bars(bars: Bars, logged_bars: Bars, first_time: int, last_time: int) -> None:
    if bars.symbol and not is_same_symbol(bars.symbol, logged_bars.symbol):
        raise NeuroNetError(f"the bars are of {bars.symbol}, but the log is of {logged_bars.symbol}")
    if bars.timeframe != logged_bars.timeframe:
        raise NeuroNetError(
            f"the log is of {format_timeframe(logged_bars.timeframe)} bars, got {bars}; see --timeframe"
        )
    if not bars.time[0] < first_time <= last_time <= bars.time[-1]:
        period = f"{format_time(first_time)} to {format_time(last_time)}"
        raise NeuroNetError(f"the bars must cover the tester's run, {period}, and one bar before it; got {bars}")


def _build_logged_bars(log: DecisionLog) -> Bars:
    """Return the logged bars with the spreads of the logged quotes, and a flat bar for the last decision."""
    times = compute_open_times(log.decisions["time"], log.timeframe)
    last_bar = [times[-1], *[log.decisions["bid"][-1]] * len(PRICE_COLUMNS), 0]
    time, open_price, high, low, close, volume = np.vstack([log.bars, last_bar]).T.copy()
    spreads = ((log.decisions["ask"] - log.decisions["bid"]) * 10.0**log.digits).round(6)
    spread = spreads[np.maximum(times.searchsorted(time, "right") - 1, 0)]
    bars = Bars(time.astype(np.int64), open_price, high, low, close, volume, spread, log.symbol, log.timeframe)
    return replace(bars, digits=log.digits, exact_spreads=True)


def _compare_bars(logged: Bars, bars: Bars) -> StepResult:
    """Compare the bars of the period that both series cover."""
    logged = logged[logged.index(bars.time.item(0)) :]
    bars = bars[bars.index(logged.time.item(0)) : bars.index(logged.time.item(-1) + 1)]
    common_times, logged_rows, rows = np.intersect1d(logged.time, bars.time, return_indices=True)
    different_times, first_differences = [], []
    for times, source in (logged.time, "tester"), (bars.time, "file"):
        different_times.append(unmatched := np.setdiff1d(times, common_times))
        first_differences += [(time, f"only the {source} has it") for time in unmatched[:1].tolist()]
    for name in (*PRICE_COLUMNS, "tick_volume"):
        actual, expected = getattr(logged, name)[logged_rows], getattr(bars, name)[rows]
        indices = np.flatnonzero(np.abs(actual - expected) > 0.5 * logged.point)
        different_times.append(common_times[indices])
        for index in indices[:1]:
            text = f"{name} is {actual[index]:.10g} in the tester, {expected[index]:.10g} in the file"
            first_differences.append((common_times.item(index), text))
    first = min(first_differences, key=lambda difference: difference[0], default=None)
    return StepResult(
        len(np.union1d(logged.time, bars.time)),
        len(np.unique(np.concatenate(different_times))),
        f"the bar of {format_time(first[0])}: {first[1]}" if first else None,
    )


def _compare_actions(log: DecisionLog, bars: Bars, agent: Agent) -> StepResult:
    """Run `agent` on the logged bars and accounts."""
    decisions, policy = log.decisions, agent.create_policy(bars)
    closed_indices = bars.time.searchsorted(compute_open_times(decisions["time"], log.timeframe)) - 1
    is_comparable = closed_indices >= agent.warm_up_bars - 1
    decisions, closed_indices = decisions[is_comparable], closed_indices[is_comparable]
    expected = np.zeros_like(decisions["action"])
    for row, closed_index in enumerate(closed_indices.tolist()):
        balance, equity, previous_balance, previous_equity, *positions, max_lots = decisions["account"][row].tolist()
        account = AccountState._make([balance, equity, *positions, bars.time.item(closed_index)])
        features = compute_account_features(account, previous_balance, previous_equity, max_lots, agent.account_size)
        expected[row] = policy(closed_index, features)
    errors = np.abs(decisions["action"] - expected)
    different_rows, first_difference = np.flatnonzero((errors > ACTION_TOLERANCE).any(1)), None
    for row in different_rows[:1]:
        column = errors[row].argmax()
        first_difference = (
            f"the decision at {format_time(decisions['time'].item(row))}: output {column} is "
            f"{decisions['action'][row, column]:.5f} in the tester, {expected[row, column]:.5f} in the model"
        )
        if closed_indices[row] + 1 < log.window_length:
            first_difference += f"; the tester had only {closed_indices[row] + 1:,} of the {log.window_length:,} bars"
    return StepResult(len(decisions), len(different_rows), first_difference)
