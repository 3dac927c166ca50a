"""`neuronet compare`: compare the reports in several directories."""

import argparse
from pathlib import Path

from experts.commands.flags import print_next_command
from experts.report.comparison import compare_reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directories", nargs="+", metavar="DIR", help="report directories of test, evaluate or search")
    parser.add_argument(
        "--report", default="comparison", metavar="DIR", help="the output directory (default: comparison)"
    )


def execute_command(args: argparse.Namespace) -> None:
    comparison = compare_reports(args.directories, args.report)
    print(comparison.format_summary())
    print(f"Report: {Path(args.report) / 'comparison.html'}")
    print_next_command("search", "--bars", *comparison.runs[0].summary.metadata.get("bar_files", ["FILE"]))
