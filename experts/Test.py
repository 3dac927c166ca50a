"""Test.mq5: back-test a trained agent and write a report."""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from experts.cli import main
from experts.commands.flags import (
    add_account_flags,
    add_bar_flags,
    add_context_flag,
    add_device_flag,
    get_input_flags,
    load_bars,
    print_next_command,
)
from experts.report import printed_summary
from experts.report.agent_test import run_test
from experts.report.writer import reserve_report_directory
from trajectory.agent.model import Agent
from trajectory.bars.timeframes import format_time
from trajectory.config import read_table
from trajectory.settings import Mutability
from trajectory.terms.symbol_terms import terms_for

__all__ = ["run_test"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="a trained agent")
    parser.add_argument("--report", default="report", metavar="DIR", help="the output directory (default: report)")
    add_bar_flags(parser)
    add_context_flag(parser)
    add_account_flags(parser)
    add_device_flag(parser)
    parser.add_argument("--in-sample", action="store_true", help="allow a period that the model trained on")


def execute_command(args: argparse.Namespace) -> None:
    with reserve_report_directory(args.report):
        agent = Agent.load(args.model, args.device)
        agent.apply_settings(read_table(args.config), Mutability.ORDER_RULE)
        bars, start_index = load_bars(args, agent.metadata.required_columns, quiet=True)
        if args.start and start_index < agent.warm_up_bars < len(bars):
            first_time = format_time(bars.time[agent.warm_up_bars])
            print(f"note: trading starts at {first_time}, after the warm-up", file=sys.stderr)
        known_terms = agent.metadata.get_known_terms(bars.symbol)
        report = run_test(
            agent,
            bars,
            args.report,
            start_index,
            terms=terms_for(bars, read_table(args.config, "terms"), args.bars, known_terms, start_index),
            deposit=args.deposit,
            max_lots=args.max_lots,
            spread=args.spread,
            in_sample=args.in_sample,
            metadata={"model": Path(args.model).name, "bar_files": [Path(name).name for name in args.bars]},
        )
    print(printed_summary(report))
    print(f"Report: {Path(args.report) / 'report.html'}")
    print_next_command("evaluate", "--arch", agent.metadata.arch, *get_input_flags(args), "--report", "evaluation")


if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
