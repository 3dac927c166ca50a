"""`neuronet export`: an agent as an ONNX model with an MQL5 expert, or an expert that replays signals."""

import argparse
import re
import sys
from pathlib import Path
from typing import Annotated

import msgspec

from experts.commands.flags import add_device_flag, print_next_command
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from trajectory.agent.model import Agent
from trajectory.agent.validation import describe_unfinished_study
from trajectory.mql5 import write_replay_expert


class _RunAccount(msgspec.Struct):
    deposit: Annotated[float, msgspec.Meta(gt=0)]


class _ReportAccount(msgspec.Struct):
    """The fields of report.json that describe the account."""

    currency: str
    runs: Annotated[list[_RunAccount], msgspec.Meta(min_length=1)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=Path, metavar="FILE", help="the agent to export")
    source.add_argument("--signals", type=Path, metavar="FILE", help="a report directory or its signals.csv, to replay")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the directory for the expert's files")
    add_device_flag(parser)


def _export_model(args: argparse.Namespace) -> list[Path]:
    from trajectory.export import export_agent  # needs the optional onnx package

    agent = Agent.load(args.model, args.device)
    for warning in describe_unfinished_study(agent.metadata):
        print(f"warning: {warning}", file=sys.stderr)
    paths, differences = export_agent(agent, args.out, args.model.stem)
    print(f"ONNX Runtime reproduces {len(differences)} decisions; the largest difference is {differences.max():.1e}")
    return paths


def _export_signals(path: Path, output_directory: Path) -> list[Path]:
    """`path` is a signals file or its report directory. The report, if it exists, gives the tester's account."""
    signals_path, deposit, currency = path / "signals.csv" if path.is_dir() else path, None, "USD"
    if (report_path := signals_path.with_name("report.json")).is_file():
        try:
            report = msgspec.json.decode(report_path.read_bytes(), type=_ReportAccount)
        except msgspec.DecodeError as error:
            raise NeuroNetError(f"{report_path} is not a valid report: {error}") from None
        deposit = report.runs[0].deposit
        currency = report.currency if re.fullmatch("[A-Z]{3,4}", report.currency) else currency
    with lock_output(output_directory, is_directory=True):
        return write_replay_expert(output_directory, signals_path, deposit, currency)


def execute_command(args: argparse.Namespace) -> None:
    paths = _export_model(args) if args.model else _export_signals(args.signals, args.out)
    print(f"Wrote {', '.join(sorted(path.name for path in paths))} to {args.out}")
    print("Compile the .mq5 file in MetaEditor and run it in the Strategy Tester, as docs/expert.md describes.")
    if args.model:
        name = paths[0].stem
        print_next_command(
            "reconcile", f"{name}_report.htm", f"{name}_tester.csv", "--model", args.model, "--bars", "BARS"
        )
