"""`neuronet forecast`: the next bars with an interval, and the model's accuracy on the earlier bars."""

import argparse
import dataclasses
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from experts.commands.flags import (
    add_bar_flags,
    add_context_flag,
    add_device_flag,
    get_input_flags,
    load_bars,
    print_next_command,
)
from neuronet.errors import NeuroNetError
from neuronet.formats.container import read_model_kind
from trajectory.agent.model import AGENT_FILE_KIND, Agent
from trajectory.bars.series import PRICE_COLUMNS, Bars, Float64Array, format_time, format_timeframe
from trajectory.config import read_table, reject_settings
from trajectory.forecasting.forecaster import REGIME_NAMES, Forecaster
from trajectory.forecasting.outlook import ForecastResult, get_required_columns, outlook
from trajectory.settings import Mutability

IMAGE_SUFFIXES = ".png", ".svg", ".pdf"
BASELINE_LABELS = {"last_value": "no change", "seasonal_naive": "seasonal naive"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="from `pretrain`, or an agent from `study`")
    add_bar_flags(parser)
    add_context_flag(parser)
    parser.add_argument("--column", default="close", help="close (default), open, high, low, tick_volume or another")
    parser.add_argument("--horizon", type=int, metavar="BARS", help="default: the model's longest")
    parser.add_argument("--level", type=float, default=80, metavar="PERCENT", help="of the interval (default: 80)")
    parser.add_argument("--period", type=int, metavar="BARS", help="the series' cycle (default: by the timeframe)")
    parser.add_argument("--plot", metavar="FILE", help=f"draw it in a {', '.join(IMAGE_SUFFIXES)} file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    if args.plot and Path(args.plot).suffix.lower() not in IMAGE_SUFFIXES:
        raise NeuroNetError(f"--plot must end in one of {', '.join(IMAGE_SUFFIXES)}, got {args.plot}")
    if args.spread is not None:
        raise NeuroNetError("--spread has no effect on a forecast; omit it")
    if 0 < args.level < 1:
        raise NeuroNetError(f"--level is in percent: write {100 * args.level:g}, not {args.level:g}")
    model = (Agent if read_model_kind(args.model) == AGENT_FILE_KIND else Forecaster).load(args.model, args.device)
    column = "tick_volume" if args.column == "volume" else args.column
    if args.context and not isinstance(model, Agent):
        raise NeuroNetError("--context applies only to an agent's model; a forecaster reads one series")
    if isinstance(model, Agent):
        model.apply_settings(read_table(args.config), Mutability(0))
    else:
        reject_settings(read_table(args.config), "forecast")
    bars, start = load_bars(args, get_required_columns(model, column))
    for warning in _collect_warnings(model, bars):
        print(f"warning: {warning}", file=sys.stderr)
    result = outlook(model, bars, column, args.horizon, args.level / 100, args.period, start)
    name = f"{'Synthetic ' * bars.synthetic}{bars.symbol} {format_timeframe(bars.timeframe)}".strip()
    title = f"{name}: {column} after the bar of {format_time(bars.time[-1])}"
    if args.plot:
        from trajectory.forecasting.plot import write_plot

        write_plot(args.plot, title, bars, result)
    if args.json:
        print(json.dumps(_build_json_output(result), indent=2))
    else:
        print(title, _format_forecast_table(result, bars), _format_score(result), sep="\n\n")
        print_next_command("evaluate", *get_input_flags(args))


def _collect_warnings(model: Agent | Forecaster, bars: Bars) -> list[str]:
    if isinstance(model, Agent):
        has_later_training = any(last > bars.time[-1] for _, last in model.metadata.trained_periods)
        return (
            model.validate_bars(bars)
            + ["The agent was trained on later bars than these: the forecast may be in-sample."] * has_later_training
        )
    is_unfinished = model.samples < model.settings.Samples
    return [f"The model has had {model.samples:,} of its samples; `neuronet pretrain` finishes it."] * is_unfinished


def _build_json_output(result: ForecastResult) -> dict[str, Any]:
    columns = result.output_columns.items()
    return {
        "column": result.column,
        "level": result.level,
        "period": result.period,
        "bars": [
            {"time": format_time(t)} | {name: values[i] for name, values in columns} for i, t in enumerate(result.time)
        ],
        "score": result.score and dataclasses.asdict(result.score),
    }


def _format_values(name: str, values: Float64Array, scale: Float64Array, digits: int) -> list[str]:
    """Format prices with `digits` decimals, and other values with four significant digits of `scale`'s maximum."""
    if name in REGIME_NAMES:
        return [f"{value:.0%}" for value in values]
    decimals = digits if name in PRICE_COLUMNS else max(0, 3 - math.floor(math.log10(np.abs(scale).max() or 1)))
    return [f"{value:.{decimals}f}" for value in values]


def _align_columns(columns: list[list[str]]) -> str:
    first_width, *widths = (max(map(len, column)) for column in columns)
    lines = zip(*columns, strict=True)
    return "\n".join(
        "  ".join([name.ljust(first_width), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines
    )


def _format_forecast_table(result: ForecastResult, bars: Bars) -> str:
    main_columns = {
        result.column: result.mean,
        f"{50 - 50 * result.level:g}%": result.low,
        f"{50 + 50 * result.level:g}%": result.high,
    }
    columns = [
        [heading, *_format_values(result.column, values, result.high, bars.digits)]
        for heading, values in main_columns.items()
    ]
    columns += [[name, *_format_values(name, values, values, bars.digits)] for name, values in result.others.items()]
    return _align_columns([["time", *map(format_time, result.time)], *columns])


def _format_score(result: ForecastResult) -> str:
    if result.score is None:
        return "There are no earlier bars, new to the model, on which to check it."
    all_metrics = [result.score.model, *(getattr(result.score, baseline) for baseline in BASELINE_LABELS)]
    table = [
        ["", "this model", *BASELINE_LABELS.values()],
        ["mean error", *(f"{metrics.mae:.4g}" for metrics in all_metrics)],
        ["MASE", *("-" if metrics.mase is None else f"{metrics.mase:.3f}" for metrics in all_metrics)],
        ["", *(metrics.verdict and f"the model is {metrics.verdict}" for metrics in all_metrics)],
    ]
    return (
        f"On {result.score.origins:,} earlier forecasts of {len(result.time)} bars, with a season of {result.period}:\n"
        f"{_align_columns(table)}\n"
        f"The {100 * result.level:g}% interval covered {result.score.coverage:.0%} of the outcomes."
    )
