"""`neuronet history`: download closed bars and the symbol's terms from the MetaTrader 5 terminal."""

import argparse
import re

import numpy as np

from experts.commands.flags import parse_period, print_next_command
from trajectory.bars.series import format_time, format_timeframe, parse_timeframe
from trajectory.bars.timeframes import DAY
from trajectory.terminal.history import download_history
from trajectory.terms.symbol_terms import get_terms_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--symbol", required=True, help="as the terminal spells it")
    parser.add_argument("--timeframe", default="M1", help="default: M1")
    parser.add_argument("--from", dest="start", metavar="DATE", help="server time; default: all that the terminal has")
    parser.add_argument("--to", dest="end", metavar="DATE", help="first time not to fetch; default: now")
    parser.add_argument(
        "--out", metavar="FILE", help="a CSV file, extended if it exists; default: SYMBOL_TIMEFRAME.csv"
    )
    parser.add_argument("--terminal", metavar="EXE", help="which terminal64.exe, if there are several")


def execute_command(args: argparse.Namespace) -> None:
    timeframe, (start, end) = parse_timeframe(args.timeframe), parse_period(args)
    out = args.out or re.sub(r"[^\w.#+-]", "", args.symbol) + f"_{format_timeframe(timeframe)}.csv"
    bars, new_bar_count, is_stale = download_history(args.symbol, timeframe, out, start, end, args.terminal)
    print(f"{out}: {bars}, server time; {new_bar_count:,} are new. Terms: {get_terms_path(out)}")
    if start is None or bars.time[0] > start + max(4 * DAY, timeframe):
        print(
            f"The terminal returned no bars before {format_time(bars.time[0])}. If the broker has more, set Max bars "
            "in chart to Unlimited (Tools, Options, Charts), restart the terminal and run this command again."
        )
    if is_stale:
        print("The terminal's bars end before its current quote. If it was still loading, run this command again.")
    if unknown_count := np.count_nonzero(bars.open_spread == 0):
        print(
            f"{unknown_count:,} bars have no opening spread, because the terminal's M1 bar for their open is missing "
            "or has a spread of 0. Back-tests estimate it there."
        )
    print_next_command("evaluate", "--bars", out)
