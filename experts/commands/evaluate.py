"""`neuronet evaluate`: walk-forward evaluation. `neuronet search` shares its flags."""

import argparse
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from experts.commands.flags import (
    add_account_flags,
    add_bar_flags,
    add_context_flag,
    get_input_flags,
    load_symbols,
    parse_period,
    print_next_command,
)
from experts.evaluate import Plan, evaluate
from experts.evaluate.runners import Runner, run_locally, run_on_cluster
from experts.evaluate.walk_forward import DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT
from experts.report import printed_summary
from neuronet.errors import NeuroNetError
from trajectory import ideas
from trajectory.architectures import ARCHITECTURES, build_settings
from trajectory.config import apply_overrides, read_table
from trajectory.terms.symbol_terms import terms_for


def add_evaluation_flags(parser: argparse.ArgumentParser, directory: str, fold_count: int, seed_count: int) -> None:
    """The last three parameters are the defaults of --report, --folds and --seeds."""
    arch_help = f"{', '.join(ARCHITECTURES)} or your own; several are compared (default: {Plan().arch})"
    parser.add_argument("--arch", nargs="+", action="extend", metavar="NAME", help=arch_help)
    parser.add_argument(
        "--report", default=directory, metavar="DIR", help=f"the output directory (default: {directory})"
    )
    add_bar_flags(parser)
    add_context_flag(parser)
    for flag, help_text in {
        "folds": f"the number of test periods (default: {fold_count})",
        "seeds": f"the number of agents for each fold (default: {seed_count})",
        "seed": "the first agent's seed (default: 0)",
        "variants": "how many settings you have tried on these bars, if more than --report holds",
        "samples": "training samples for each agent",
        "batch-size": "default: chosen for the device",
    }.items():
        parser.add_argument(f"--{flag}", type=int, metavar="N", help=help_text)
    parser.add_argument(
        "--retrain-every", metavar="INTERVAL", help="replaces --folds: a number of bars, or such as 5d, 2w or 3mo"
    )
    parser.add_argument("--online", action="store_true", default=None, help="run StudyOnline before each test")
    add_account_flags(parser)
    parser.add_argument("--device", nargs="+", action="extend", metavar="NAME", help="each runs one job at a time")
    parser.add_argument("--cluster", metavar="ADDRESS", help="run the jobs on this Dask scheduler's workers")


def read_plan(args: argparse.Namespace) -> Plan:
    """Return the `[evaluate]` table with the flags applied. --folds or --retrain-every replaces both keys."""
    flags = {name: value for name in Plan.__struct_fields__ if (value := getattr(args, name, None)) is not None}
    cleared = dict.fromkeys(("folds", "retrain_every")) if flags.keys() & {"folds", "retrain_every"} else {}
    return apply_overrides(Plan(), read_table(args.config, "evaluate") | cleared | flags)


def read_evaluation_inputs(args: argparse.Namespace, plan: Plan, features: Iterable[str] = ()) -> dict[str, Any]:
    """Return the keyword arguments that `evaluate` and `search` share. `features` adds to the settings' Features."""
    sizes = {name: size for name, size in (("Samples", args.samples), ("Batch", args.batch_size)) if size is not None}
    if min(sizes.values(), default=1) < 1:
        raise NeuroNetError("--samples and --batch-size must be at least 1")
    settings, runner = read_table(args.config) | sizes, _create_runner(args)
    features = dict.fromkeys([*build_settings(plan.architectures[0], settings).Features, *features])
    columns = [name for name in features if name not in ideas.feature]
    markets, overrides = load_symbols(args, columns), read_table(args.config, "terms")
    terms = {bars.symbol: terms_for(bars, overrides, files, start=index) for bars, index, files in markets}
    return {
        "bars": [bars for bars, _, _ in markets],
        "output_directory": args.report,
        "plan": plan,
        "start": parse_period(args)[0],
        "settings": settings,
        "terms": terms,
        "deposit": args.deposit,
        "max_lots": args.max_lots,
        "spread": args.spread,
        "runner": runner,
        "metadata": {"bar_files": [Path(name).name for name in args.bars]},
    }


def get_data_flags(args: argparse.Namespace) -> list[str]:
    """Return the flags with which the next command trains on the same data. It gets its own default device."""
    period = [text for flag, value in (("--from", args.start), ("--to", args.end)) if value for text in (flag, value)]
    return [*get_input_flags(argparse.Namespace(**vars(args) | {"device": None})), *period]


def _create_runner(args: argparse.Namespace) -> Runner:
    if not args.cluster:
        return functools.partial(run_locally, devices=args.device, config=args.config)
    if args.device:
        raise NeuroNetError("--device names local devices; on a cluster, set PYOPENCL_CTX for each worker")
    return functools.partial(run_on_cluster, address=args.cluster)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation_flags(parser, "report", DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT)


def execute_command(args: argparse.Namespace) -> None:
    report = evaluate(**read_evaluation_inputs(args, read_plan(args)))
    print(printed_summary(report))
    print(f"Report: {Path(args.report) / 'report.html'}")
    flags = "--arch", report["facts"]["architecture"], *get_data_flags(args)
    if report["edge"] and len(report["symbols"]) == 1:
        print_next_command("study", *flags, "--model", "agent.safetensors")
    else:
        print_next_command("search", *flags)
