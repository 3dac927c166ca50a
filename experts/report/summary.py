"""The content of report.json."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict
from statistics import fmean

import numpy as np

from experts.report.diagnosis import StatisticsTable, diagnose_trading, explain_no_trade
from experts.report.metrics import (
    DealTable,
    JsonObject,
    compute_balance_changes,
    compute_correlation,
    compute_deal_metrics,
    compute_drawdowns,
    compute_ratio,
    compute_sharpe_ratios,
)
from experts.report.portfolio import Portfolio
from experts.report.run import CLOSE_REASONS, AccountRun, SymbolRun
from experts.report.significance import (
    IN_SAMPLE_REASON,
    LATER_TRAINING_REASON,
    POWER,
    SignificanceResult,
    compute_detectable_t,
    compute_price_moves,
)
from neuronet import __version__
from trajectory.bars.quality import describe_quality
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY, HOUR, format_time, format_timeframe

FORMAT_VERSION = 1
COST_FACTORS = (1, 1.5, 2)
RUIN_FRACTION = 0.05
MAX_AMBIGUOUS_FRACTION = 0.01
RANGE_AGGREGATORS: dict[str, Callable[[list[float]], float]] = {"lowest": min, "highest": max}


def build_summary(
    portfolio: Portfolio, metadata: JsonObject, variants: int, in_sample: bool, has_later_training: bool
) -> JsonObject:
    runs, time, trades = portfolio.runs, portfolio.time, np.concatenate(portfolio.trades)
    invalid_reason = IN_SAMPLE_REASON if in_sample else LATER_TRAINING_REASON if has_later_training else ""
    significance = portfolio.compute_significance(variants, invalid_reason)
    metrics = compute_deal_metrics(portfolio.deals, portfolio.deposit, portfolio.calendar)
    metrics |= _compute_worst_drawdowns(portfolio)
    comparison = _compare_with_baselines(portfolio, significance, metrics)
    reason_counts: Counter[str] = Counter()
    for run in runs:
        reason_counts.update(run.reason_counts)
    months, month_indices = np.unique(time.astype("datetime64[s]").astype("datetime64[M]"), return_inverse=True)
    monthly_profits = np.bincount(month_indices, portfolio.profit).round(2).tolist()
    close_counts = np.bincount(trades["reason"], minlength=len(CLOSE_REASONS)).tolist()
    predictability = max(runs, key=lambda run: run.fold).predictability
    return {
        "format": FORMAT_VERSION,
        "version": __version__,
        "symbols": list(portfolio.markets),
        "timeframe": format_timeframe(portfolio.timeframe),
        "first": format_time(time[0]),
        "last": format_time(time[-1]),
        "bars": sum(map(len, portfolio.markets.values())),
        "currency": portfolio.currency,
        "synthetic": any(bars.synthetic for bars in portfolio.markets.values()),
        "in_sample": in_sample,
        "later_training": has_later_training,
        "edge": significance.edge,
        "verdict": asdict(significance),
        "predictability": predictability,
        "detectable_edge": _compute_detectable_edge(portfolio, variants),
        "no_trade": None if len(trades) else explain_no_trade(reason_counts, predictability),
        "warnings": _collect_warnings(portfolio) + (_warn_if_outperformed(comparison) if significance.edge else []),
        **metrics,
        "recovery_factor": compute_ratio(metrics["net_profit"], metrics["equity_drawdown_maximal"]),
        **compute_sharpe_ratios(time, portfolio.equity, portfolio.deposit, portfolio.calendar),
        "margin_level": min((run.margin_level for run in runs if run.margin_level is not None), default=None),
        **_correlate_excursions(portfolio),
        "cost_note": _format_cost_note(portfolio),
        "costs": portfolio.costs,
        "comparison": comparison,
        "sides": {"long": _summarize_side(trades[trades["long"]]), "short": _summarize_side(trades[~trades["long"]])},
        "closed_by": dict(zip(CLOSE_REASONS, close_counts, strict=True)),
        "ambiguous_exits": int(trades["is_ambiguous"].sum()),
        "profit_by_hour": np.bincount(time % DAY // HOUR, portfolio.profit, 24).round(2).tolist(),
        "profit_by_month": dict(zip(map(str, months), monthly_profits, strict=True)),
        "reasons": dict(reason_counts),
        "actor": _average_tables([run.actor_statistics for run in runs]),
        "forecast_errors": _average_tables([run.forecast_errors for run in runs]),
        "runs": [_summarize_run(run) for run in runs],
        "facts": metadata,
    }


def _compute_worst_drawdowns(portfolio: Portfolio) -> JsonObject:
    """Return the maximum of each drawdown metric over the single runs and their sum.

    The sum alone understates the risk: it carries profit across folds, and only a single run has equity per tick.
    """
    curves = [(run.deposit, run.deals) for run in portfolio.runs]
    tables = [run.drawdown for run in portfolio.runs]
    if len(portfolio.runs) > 1:
        curves.append((portfolio.deposit, portfolio.deals))
        tables.append(compute_drawdowns("equity", portfolio.deposit, portfolio.equity))
    for deposit, deals in curves:
        tables.append(compute_drawdowns("balance", deposit, deposit + compute_balance_changes(deals).cumsum()))
    return {name: max(table.get(name, 0.0) for table in tables) for name in tables[0] | tables[-1]}


def _compute_detectable_edge(portfolio: Portfolio, variants: int) -> JsonObject:
    """Return the smallest mean profit after costs that the profit test detects with probability POWER.

    The Sharpe ratio holds for any strategy. Points and money assume the largest position on every bar.
    """
    t_value = compute_detectable_t(variants)
    points = {symbol_run.terms.symbol: symbol_run.terms.point for symbol_run in portfolio.symbol_runs}
    full_position_profit = portfolio.sum_by_bar(
        (
            bars.time,
            symbol_run.max_lots * symbol_run.compute_price_unit_value(bars.open, bars.time) * compute_price_moves(bars),
        )
        for symbol_run in portfolio.symbol_runs
        for bars in [symbol_run.traded_bars]
    )
    return {
        "power": POWER,
        "sharpe_ratio": t_value * math.sqrt(portfolio.calendar.bars_per_year / len(portfolio.time)),
        "net_profit": round(t_value * float(np.linalg.norm(full_position_profit)), 2),
        "points_per_bar": {
            symbol: t_value * float(np.linalg.norm(compute_price_moves(bars))) / len(bars) / points[symbol]
            for symbol, bars in portfolio.markets.items()
        },
    }


def _format_cost_note(portfolio: Portfolio) -> str:
    """Return one note per symbol: that of its last fold, which is named if the folds' notes differ."""
    runs_by_symbol = defaultdict(list)
    for run in sorted(portfolio.runs, key=lambda run: run.fold):
        runs_by_symbol[run.symbol_runs[0].terms.symbol].append(run)
    notes = []
    for symbol, runs in runs_by_symbol.items():
        labels = [symbol] * (len(runs_by_symbol) > 1)
        labels += [f"Fold {runs[-1].fold}"] * any(run.cost_note != runs[-1].cost_note for run in runs)
        notes.append(": ".join([*labels, runs[-1].cost_note]))
    return " ".join(notes)


def _compare_with_baselines(
    portfolio: Portfolio, significance: SignificanceResult, metrics: JsonObject
) -> dict[str, JsonObject]:
    def build_row(net_profit: float, trade_count: int, *cost_tables: dict[str, float]) -> JsonObject:
        total_cost = sum(max(amount, 0) for costs in cost_tables for amount in costs.values())
        profits = {f"{factor:g}x": round(net_profit - (factor - 1) * total_cost, 2) for factor in COST_FACTORS}
        return {"trades": trade_count, "net_profit": profits}

    rows = {"agent": build_row(metrics["net_profit"], metrics["trades"], portfolio.costs), "flat": build_row(0.0, 0)}
    for name, results in portfolio.baselines.items():
        rows[name] = build_row(
            sum(float(result.profit.sum()) for result in results),
            sum(result.trade_count for result in results),
            *(result.costs for result in results),
        )
    return rows | {"agent shifted in time": build_row(significance.shifted_mean, metrics["trades"], portfolio.costs)}


def _warn_if_outperformed(comparison: dict[str, JsonObject]) -> list[str]:
    profits = {name: row["net_profit"]["1x"] for name, row in comparison.items()}
    return [f"A baseline earned more: {name}." for name, profit in profits.items() if profit > profits["agent"]]


def _summarize_side(trades: DealTable) -> JsonObject:
    profit = trades["profit"]
    return {
        "trades": len(trades),
        "lots": round(float(trades["lots"].sum()), 8),
        "net_profit": round(float(profit.sum()), 2),
        "average_trade": compute_ratio(profit.sum(), len(profit)),
        "profit_factor": compute_ratio(profit[profit > 0].sum(), -profit[profit < 0].sum()),
    }


def _correlate_excursions(portfolio: Portfolio) -> JsonObject:
    parts = [
        _compute_excursions(symbol_run, trades[trades["symbol_index"] == symbol_index])
        for run, trades in zip(portfolio.runs, portfolio.trades, strict=True)
        for symbol_index, symbol_run in enumerate(run.symbol_runs)
    ]
    profit, favorable, adverse = np.concatenate(parts, axis=1)
    return {
        "correlation_profit_mfe": compute_correlation(profit, favorable),
        "correlation_profit_mae": compute_correlation(profit, adverse),
        "correlation_mfe_mae": compute_correlation(favorable, adverse),
    }


def _compute_excursions(symbol_run: SymbolRun, trades: DealTable) -> Float64Array:
    """Return (3, trades): each trade's profit, MFE and MAE. The exit bar contributes only the exit price."""
    bars = symbol_run.traded_bars
    entry_rows, exit_rows = (np.searchsorted(bars.time, trades[name], "right") - 1 for name in ("open_time", "time"))
    bounds = np.column_stack([entry_rows, exit_rows]).ravel()
    prices = np.stack([np.maximum.reduceat(bars.high, bounds)[::2], np.minimum.reduceat(bars.low, bounds)[::2]])
    prices += np.where(trades["long"], 0, symbol_run.spread[entry_rows] * symbol_run.terms.point)
    prices = np.where(exit_rows > entry_rows, prices, trades["price"])
    moves = np.vstack([prices, trades["price"], trades["open_price"]]) - trades["open_price"]
    money = moves * np.where(trades["long"], 1, -1) * trades["lots"]
    money *= symbol_run.compute_price_unit_value(trades["price"], trades["time"])
    return np.stack([trades["profit"], money.max(0), money.min(0)])


def _collect_warnings(portfolio: Portfolio) -> list[str]:
    counts: Counter[str] = Counter()
    for run, trades in zip(portfolio.runs, portfolio.trades, strict=True):
        long_lots, short_lots = (float(trades["lots"][trades["long"] == is_long].sum()) for is_long in (True, False))
        counts.update(run.warnings)
        has_alpha_policy = bool(run.predictability and run.predictability["horizon"])
        counts.update(
            diagnose_trading(run.actor_statistics, run.reason_counts, long_lots, short_lots, has_alpha_policy)
        )
        if CLOSE_REASONS.index("stop out") in trades["reason"]:
            counts["The account was stopped out."] += 1
        if run.equity.min() < RUIN_FRACTION * run.deposit:
            counts["The account lost nearly all its deposit."] += 1
    run_count = len(portfolio.runs)
    warnings = [text if run_count == 1 else f"In {count} of {run_count} runs: {text}" for text, count in counts.items()]
    is_ambiguous = portfolio.deals["is_ambiguous"][portfolio.deals["closing"]]
    if is_ambiguous.sum() > MAX_AMBIGUOUS_FRACTION * len(is_ambiguous):
        warnings.append(
            f"In {is_ambiguous.mean():.0%} of the exits one bar reached both the TP and the SL, and the bars do not "
            "show which came first. Use a shorter timeframe or wider stops."
        )
    for symbol, bars in portfolio.histories.items():
        label = f"Data of {symbol}" if len(portfolio.markets) > 1 else "Data"
        start_index = bars.index(portfolio.markets[symbol].time[0])
        warnings += [f"{label}: {finding}." for finding in describe_quality(bars, start_index)]
    return warnings


def _average_tables(tables: list[StatisticsTable]) -> StatisticsTable:
    """Return each cell's mean over `tables`, except that "lowest" and "highest" are the extremes."""
    tables = [table for table in tables if table]
    return {
        row: {name: float(RANGE_AGGREGATORS.get(name, fmean)([table[row][name] for table in tables])) for name in cells}
        for row, cells in (tables[0] if tables else {}).items()
    }


def _summarize_run(run: AccountRun) -> JsonObject:
    is_long = run.deals["long"][run.deals["closing"]]
    return {
        "symbols": [symbol_run.terms.symbol for symbol_run in run.symbol_runs],
        "fold": run.fold,
        "seed": run.seed,
        "first": format_time(run.time[0]),
        "last": format_time(run.time[-1]),
        "deposit": run.deposit,
        "net_profit": round(float(run.equity[-1]) - run.deposit, 2),
        "long_trades": int(is_long.sum()),
        "short_trades": int((~is_long).sum()),
        "equity_drawdown_relative_percent": run.drawdown["equity_drawdown_relative_percent"],
        "predictability": run.predictability,
        **run.metadata,
    }
