"""`neuronet search`: tune settings on validation bars, and test the best once on a holdout period."""

import argparse
import json
from pathlib import Path

from experts.commands.evaluate import add_evaluation_flags, get_data_flags, read_evaluation_inputs, read_plan
from experts.commands.flags import print_next_command
from experts.evaluate import SearchPlan, search_settings
from experts.evaluate.search_space import list_feature_choices, parse_search_space
from experts.evaluate.tuning import DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT
from experts.report import printed_summary
from experts.report.metrics import JsonObject
from experts.report.text import format_number, format_table, format_value
from trajectory.config import apply_overrides, read_table

PRINTED_TRIAL_COUNT = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation_flags(parser, "search", DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT)
    parser.add_argument("--trials", type=int, metavar="N", help=f"settings to try (default: {SearchPlan().trials})")


def execute_command(args: argparse.Namespace) -> None:
    table = read_table(args.config, "search")
    ranges = {name: table.pop(name) for name in list(table) if name not in SearchPlan.__struct_fields__}
    search_plan = apply_overrides(SearchPlan(), table | ({} if args.trials is None else {"trials": args.trials}))
    search_plan = apply_overrides(search_plan, {"ranges": search_plan.ranges | ranges})
    features = list_feature_choices(parse_search_space(search_plan.ranges, {}))
    report = search_settings(search_plan=search_plan, **read_evaluation_inputs(args, read_plan(args), features))
    print(_format_trials(report["facts"]["search"]))
    print(printed_summary(report))
    print(f"Report: {Path(args.report) / 'report.html'}")
    if report["edge"]:
        print_next_command("export", "--model", Path(args.report, report["runs"][-1]["model"]), "--out", "expert")
    else:
        print_next_command("evaluate", *get_data_flags(args), "--report", "evaluation")


def _format_trials(search_metadata: JsonObject) -> str:
    trials = sorted(
        (trial for trial in search_metadata["trials"] if not trial["error"]), key=lambda row: -row["t_value"]
    )
    rows = [
        [str(trial["number"]), *(format_number(trial[key]) for key in ("t_value", "net_profit", "trades"))]
        for trial in trials[:PRINTED_TRIAL_COUNT]
    ]
    header, *lines = format_table([["Trial", "t", "Net profit", "Trades"], *rows])
    lines = [
        f"{line}   {format_value(row['settings']) or 'unchanged'}" for line, row in zip(lines, trials, strict=False)
    ]
    failures = [f"Trial {row['number']} failed: {row['error']}" for row in search_metadata["trials"] if row["error"]]
    best_settings = [f"  {name} = {json.dumps(value)}" for name, value in search_metadata["best_settings"].items()]
    best = f"Trial {search_metadata['best_trial']} is the best" + (
        ":" if best_settings else ", with unchanged settings."
    )
    holdout = "Its test on the holdout period, which no trial saw:"
    return "\n".join(["On the validation folds:", header, *lines, *failures, best, *best_settings, "", holdout])
