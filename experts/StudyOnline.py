"""StudyOnline.mq5: fine-tune an agent bar by bar while it trades in the simulator. Running it again resumes."""

import argparse
import sys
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
    print_test_command,
)
from neuronet.files import StrPath, lock_output
from trajectory.agent.model import Agent
from trajectory.backtest.loop import BacktestResult
from trajectory.bars.series import TimeOrIndex
from trajectory.config import read_table
from trajectory.learning.study_online import fine_tune, load_agent_to_resume, resume_fine_tuning
from trajectory.learning.study_output import is_same_file
from trajectory.reader import BarSource
from trajectory.terms.symbol_terms import SymbolTerms, terms_for


def study_online(
    agent: Agent,
    bars: BarSource,
    start: TimeOrIndex = 0,
    out: StrPath | None = None,
    *,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    quiet: bool = False,
) -> BacktestResult:
    """Train `agent` in place on the bars from `start` on, save it to `out` if given, and return its trades.

    `bars` may be a DataFrame and `start` a date. An existing file at `out` is kept under another name.
    """
    conditions: dict[str, Any] = {"terms": terms, "deposit": deposit, "max_lots": max_lots, "spread": spread}
    with lock_output(out):
        return fine_tune(agent, bars, start, out, **conditions, quiet=quiet, keeps_previous=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="a trained agent")
    parser.add_argument("--out", metavar="FILE", help="where the fine-tuned agent goes (default: into --model)")
    add_bar_flags(parser)
    add_context_flag(parser)
    add_account_flags(parser)
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    output_path = args.out or args.model
    with lock_output(output_path):
        agent = load_agent_to_resume(args.model, output_path, args.device)
        bars, start = load_bars(args, agent.metadata.required_columns, quiet=True)
        known_terms = agent.metadata.get_known_terms(bars.symbol)
        terms = terms_for(bars, read_table(args.config, "terms"), args.bars, known_terms, start)
        limits = {"deposit": args.deposit, "max_lots": args.max_lots, "spread": args.spread}
        is_in_place = is_same_file(args.model, output_path)
        result = resume_fine_tuning(
            agent, bars, start, output_path, is_in_place, read_table(args.config), terms, **limits
        )
    if result:
        print(f"While learning: net profit {result.net_profit:,.2f} {terms.currency} on {result.volume:,.2f} lots.")
    print(f"Model: {output_path}")
    print_test_command(args, output_path, agent.metadata)


if __name__ == "__main__":
    sys.exit(main(["study-online", *sys.argv[1:]]))
