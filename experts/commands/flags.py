"""The flags that several commands share."""

import argparse
import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.context import attach_context
from trajectory.bars.quality import describe_quality
from trajectory.bars.series import Bars, format_time, parse_time
from trajectory.bars.symbols import is_same_symbol
from trajectory.reader import read_bars, read_context, read_symbols
from trajectory.terms.symbol_terms import select_sources

if TYPE_CHECKING:
    from trajectory.agent.metadata import AgentMetadata

MAX_FLAG_VALUE = 1e12


def add_bar_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--bars", nargs="+", action="extend", required=required, metavar="FILE", help="bar files")
    add_reading_flags(parser)
    parser.add_argument("--config", metavar="FILE", help="a TOML file of further settings")


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="start", metavar="DATE", help="first time to use, in the bars' time zone")
    parser.add_argument("--to", dest="end", metavar="DATE", help="first time not to use")
    parser.add_argument("--symbol", help="default: from the file's name")
    parser.add_argument("--timeframe", help="resample upward to M5, H1, D1 or the like")
    parser.add_argument("--bar-time", choices=("open", "close"), help="what a row's time is (default: by the format)")
    parser.add_argument("--keep-splits", action="store_true", help="do not adjust prices for stock splits")
    parser.add_argument("--spread", type=_parse_non_negative, metavar="POINTS", help="a fixed spread for every bar")


def add_context_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--context", nargs="+", action="extend", metavar="FILE", help="other symbols' bar files, used as inputs only"
    )


def add_account_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--deposit", type=_parse_positive, metavar="MONEY", help="the opening balance")
    parser.add_argument("--max-lots", type=_parse_positive, metavar="LOTS", help="the largest position")


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="an OpenCL device, as `neuronet devices` lists them")


def parse_period(args: argparse.Namespace) -> tuple[int | None, int | None]:
    """Return --from and --to as timestamps."""
    start, end = (None if text is None else parse_time(text) for text in (args.start, args.end))
    if start is not None and end is not None and start >= end:
        raise NeuroNetError(f"--from {format_time(start)} is not before --to {format_time(end)}")
    return start, end


def load_bars(args: argparse.Namespace, columns: Sequence[str] = (), quiet: bool = False) -> tuple[Bars, int]:
    """Return the bars before --to and the index of the first at or after --from. Earlier bars are the warm-up."""
    end_time, options = parse_period(args)[1], _get_reading_options(args)
    bars = read_bars(args.bars, args.symbol, args.timeframe, columns, end_time, **options)
    if context_files := getattr(args, "context", None):
        bars = read_context(bars, context_files, end_time, **options)
    return bars, _find_start_index(args, bars, None if quiet else "note: ")


def load_symbols(args: argparse.Namespace, columns: Sequence[str] = ()) -> list[tuple[Bars, int, Sequence[StrPath]]]:
    """Return `load_bars`'s result and the bar files for each symbol in --bars, in the order of the files.

    With several symbols, each gets the --context symbols other than itself.
    """
    if args.symbol:
        return [(*load_bars(args, columns), args.bars)]
    end_time, options = parse_period(args)[1], _get_reading_options(args)
    series = read_symbols(args.bars, args.timeframe, end_time, columns, **options)
    context = read_symbols(args.context, end=end_time, **options) if getattr(args, "context", None) else {}
    markets: list[tuple[Bars, int, Sequence[StrPath]]] = []
    for symbol, bars in series.items():
        if len(series) == 1:
            symbol_context, files, note_prefix = context, args.bars, "note: "
        else:
            symbol_context = {name: other for name, other in context.items() if not is_same_symbol(name, symbol)}
            files, note_prefix = select_sources(args.bars, symbol), f"note: {symbol}: "
        bars_with_context = attach_context(bars, symbol_context) if symbol_context else bars
        markets.append((bars_with_context, _find_start_index(args, bars_with_context, note_prefix), files))
    return markets


def _get_reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("bar_time", "keep_splits") if name in args}


def _find_start_index(args: argparse.Namespace, bars: Bars, note_prefix: str | None) -> int:
    """Return the index of --from in `bars`. With a `note_prefix`, print the data-quality findings from there on."""
    start_time = parse_period(args)[0]
    start_index = 0 if start_time is None else bars.index(start_time)
    if start_index == len(bars):
        last_text = f"{bars.symbol} bar".strip()
        raise NeuroNetError(
            f"no bar from --from {args.start} on: the last {last_text} opens at {format_time(bars.time[-1])}"
        )
    for note in describe_quality(bars, start_index) if note_prefix else ():
        print(f"{note_prefix}{note}", file=sys.stderr)
    return start_index


def format_command(*arguments: object) -> str:
    """Return the `neuronet` command line of `arguments`, quoted for this system's shell."""
    texts = ["neuronet", *map(str, arguments)]
    if os.name != "nt":
        return shlex.join(texts)
    return " ".join(text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"' for text in texts)


def print_next_command(*arguments: object) -> None:
    """Print a command's last line: the command that usually follows it."""
    print(f"Next: {format_command(*arguments)}")


def print_test_command(args: argparse.Namespace, model_path: str, metadata: "AgentMetadata") -> None:
    """Print the `test` command for the bars that follow the model's training."""
    # Without --to, the model has trained on the last of these bars, so the test needs another file.
    test_args = argparse.Namespace(**vars(args) | ({} if args.bars and args.end else {"bars": ["LATER_BARS.csv"]}))
    start_text = format_time(metadata.trained_periods[-1][1] + metadata.timeframe)
    print_next_command("test", "--model", model_path, *get_input_flags(test_args), "--from", start_text)


def get_input_flags(args: argparse.Namespace) -> list[str]:
    """Return the flags in `args` that the next command needs to read the same bars and config file."""
    flags: list[str] = []
    for name in "bars", "context", "symbol", "timeframe", "bar_time", "keep_splits", "spread", "config", "device":
        value = getattr(args, name, None)
        if value is not None and value is not False:
            values = [] if value is True else value if isinstance(value, list) else [value]
            flags += [f"--{name.replace('_', '-')}", *map(str, values)]
    return flags


def _parse_non_negative(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= MAX_FLAG_VALUE:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number from 0 to {MAX_FLAG_VALUE:g}, written as 1500 or 0.5"
        )
    return value


def _parse_positive(text: str) -> float:
    if not (value := _parse_non_negative(text)):
        raise argparse.ArgumentTypeError("must be above 0")
    return value
