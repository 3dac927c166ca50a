"""Study.mq5: train an agent on bars or on recorded passes. Running it again resumes."""

import argparse
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from experts.cli import main
from experts.commands.flags import (
    add_account_flags,
    add_bar_flags,
    add_context_flag,
    add_device_flag,
    load_bars,
    parse_period,
    print_test_command,
)
from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.agent.model import Agent
from trajectory.architectures import ARCHITECTURES
from trajectory.bars.series import TimeOrIndex
from trajectory.config import read_table
from trajectory.learning.checkpoints import validate_model_path
from trajectory.learning.study import SettingOverrides, Study
from trajectory.reader import BarSource
from trajectory.terms.symbol_terms import terms_for


def study(
    bars: BarSource,
    model: StrPath | None = None,
    start: TimeOrIndex = 0,
    *,
    out: StrPath | None = None,
    arch: str | None = None,
    settings: SettingOverrides = None,
    seed: int | None = None,
    device: Device | str | None = None,
    quiet: bool = False,
    **conditions: Any,
) -> Agent:
    """Train the agent at `model`, or a new one, on the bars from `start` on, and save it to `out` or `model`.

    `bars` may be a DataFrame and `start` a date. `conditions`: terms, deposit, max_lots, spread.
    """
    with _lock_model(model if out is None else out):
        agent = Study(model, arch, settings, seed, device, quiet, out).train_on_bars(bars, start, **conditions)
    if agent.metadata.alpha and not quiet:
        print(agent.metadata.alpha.describe_findings(), file=sys.stderr)
    return agent


def _lock_model(path: StrPath | None) -> AbstractContextManager[None]:
    validate_model_path(path)
    return lock_output(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="created if absent, else trained further")
    parser.add_argument("--out", metavar="FILE", help="where the further trained agent goes (default: into --model)")
    parser.add_argument("--arch", help=f"{', '.join(ARCHITECTURES)} or your own (default: {ARCHITECTURES[0]})")
    add_bar_flags(parser, required=False)
    add_context_flag(parser)
    parser.add_argument("--trajectories", metavar="FILE", help="learn from recorded passes instead of bars")
    parser.add_argument("--samples", type=int, metavar="N", help="the total number of training samples")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default: chosen for the device")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    add_account_flags(parser)
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    if bool(args.bars) == bool(args.trajectories):
        raise NeuroNetError("give either --bars or --trajectories")
    if args.trajectories and (args.context or args.bar_time or args.keep_splits):
        raise NeuroNetError("--context, --bar-time and --keep-splits apply to --bars, not to --trajectories")
    flag_settings = {"Samples": args.samples, "Batch": args.batch_size}
    flag_settings = {name: value for name, value in flag_settings.items() if value is not None}
    if min(flag_settings.values(), default=1) < 1:
        raise NeuroNetError("--samples and --batch-size must be at least 1")
    output_path, term_overrides = args.out or args.model, read_table(args.config, "terms")
    conditions = {"deposit": args.deposit, "max_lots": args.max_lots, "spread": args.spread}
    with _lock_model(output_path):
        job = Study(
            args.model, args.arch, read_table(args.config) | flag_settings, args.seed, args.device, out=args.out
        )
        if args.trajectories:
            start_time, end_time = parse_period(args)
            selection = {"symbol": args.symbol, "timeframe": args.timeframe, "start": start_time, "end": end_time}
            agent = job.train_on_trajectories(args.trajectories, terms=term_overrides, **selection, **conditions)
        else:
            bars, start = load_bars(args, job.required_columns, quiet=True)
            known_terms = job.metadata.get_known_terms(bars.symbol) if job.metadata else None
            terms = terms_for(bars, term_overrides, args.bars, known_terms, len(bars) - 1)
            agent = job.train_on_bars(bars, start, terms, **conditions)
    if agent.metadata.alpha:
        print(agent.metadata.alpha.describe_findings())
    print(f"Model: {output_path}")
    print_test_command(args, output_path, agent.metadata)


if __name__ == "__main__":
    sys.exit(main(["study", *sys.argv[1:]]))
