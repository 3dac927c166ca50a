"""Test: back-test a trained agent and report on it. It learns nothing and draws no random number."""

import msgspec
import numpy as np

from experts.report.diagnosis import compute_forecast_errors
from experts.report.metrics import JsonObject
from experts.report.predictability import describe_predictability
from experts.report.result import Report
from experts.report.run import AccountRun, backtest_run
from experts.report.writer import reserve_report_directory, write_report
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.agent.conditions import TradingConditions, resolve_conditions
from trajectory.agent.in_sample import check_in_sample
from trajectory.agent.model import Agent
from trajectory.agent.policy import compute_ridge_positions
from trajectory.backtest.loop import backtest
from trajectory.bars.series import Bars, TimeOrIndex
from trajectory.bars.timeframes import format_time
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import SymbolTerms


def run_test(
    model: Agent | StrPath,
    bars: BarSource,
    output_directory: StrPath | None = None,
    start: TimeOrIndex = 0,
    *,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    in_sample: bool = False,
    metadata: JsonObject | None = None,
) -> Report:
    """Trade the bars from `start`, an index or a date, on, and write the report unless `output_directory` is None.

    Bars that the model trained on are rejected unless `in_sample`. `metadata` is added to the report's `facts`.
    """
    with reserve_report_directory(output_directory):
        agent = model if isinstance(model, Agent) else Agent.load(model)
        source, bars = bars, convert_bars(bars, agent.metadata.required_columns)
        warnings = agent.validate_bars(bars)
        start_index = max(bars.resolve_index(start), agent.warm_up_bars)
        if start_index >= len(bars):
            raise NeuroNetError(
                f"no bar to test among {len(bars):,}: start is {start}, "
                f"and the model needs {agent.warm_up_bars} bars to warm up"
            )
        status = check_in_sample(agent.metadata.trained_periods, [bars[start_index:]], in_sample)
        conditions = resolve_conditions(
            agent.metadata, bars, terms, deposit, max_lots, spread, start=start_index, source=source
        )
        run = backtest_agent(agent, bars, start_index, conditions)
        run.warnings += warnings + status.warnings
        return write_report(
            output_directory,
            [run],
            (metadata or {}) | run.metadata,
            in_sample=status.is_in_sample,
            has_later_training=status.has_later_training,
        )


def backtest_agent(agent: Agent, bars: Bars, start_index: int, conditions: TradingConditions) -> AccountRun:
    """Trade the bars from `start_index` on, and attach the agent's diagnostics to the run."""
    metadata, terms, rule = agent.metadata, conditions.terms, conditions.fit_order_rule(bars[:start_index])
    result = backtest(
        bars,
        start_index,
        agent.create_policy(bars),
        terms,
        rule,
        conditions.deposit,
        conditions.spread,
        account_size=agent.account_size,
        progress="Test",
    )
    run = backtest_run(result, bars, conditions.spread)
    run.seed, run.training_curves = metadata.seed, metadata.loss_curves
    features, settings = agent.compute_features(bars), agent.settings
    run.forecast_errors = compute_forecast_errors(
        lambda rows: agent.forecast(bars, rows), features, start_index - 1, settings.HistoryBars, settings.NForecast
    )
    if metadata.alpha is not None:
        (symbol_run,) = run.symbol_runs
        run.predictability = describe_predictability(metadata.alpha, symbol_run)
        positions = compute_ridge_positions(metadata, bars, features, start_index - 1)
        symbol_run.baseline_positions["ridge regression"] = positions[start_index - 1 : -1].astype(np.float64)
    run.metadata = {
        "architecture": metadata.arch,
        "data": str(bars),
        "trained_on": [f"{format_time(first)} to {format_time(last)}" for first, last in metadata.trained_periods],
        "seed": metadata.seed,
        "device": agent.device_name,
        "settings": msgspec.to_builtins(settings),
        "order_rule": msgspec.to_builtins(rule),
        "terms": msgspec.to_builtins(terms),
    }
    return run
