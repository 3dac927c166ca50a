"""`neuronet journal`: report on a journal of `neuronet trade`, beside Test on the same bars."""

import argparse
from pathlib import Path

from experts.commands.flags import add_device_flag, print_next_command
from experts.reconcile.journal import report_journal
from trajectory.config import read_table, reject_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("journal", metavar="JOURNAL", help="the .jsonl file that `trade` names when it starts")
    parser.add_argument("--report", default="journal", metavar="DIR", help="the output directory (default: journal)")
    parser.add_argument("--model", metavar="FILE", help="the agent to test; default: the one that the journal names")
    parser.add_argument("--symbol", help="if the journal has several; default: the last session's")
    parser.add_argument("--config", metavar="FILE", help="a TOML file whose Import defines the model's features")
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    reject_settings(read_table(args.config), "journal")
    comparison = report_journal(args.journal, args.report, args.model, args.symbol, args.device)
    print(comparison.format_summary())
    print(f"Reports: {Path(args.report, 'comparison.html')}, {Path(args.report, 'live', 'report.html')}")
    print_next_command("trade", "--model", args.model or comparison.runs[0].summary.metadata["model"])
