"""`neuronet bars`: a summary of bar files, as the reader parses them."""

import argparse
import json
from typing import Any

import numpy as np

from experts.commands.flags import add_reading_flags, get_input_flags, load_bars, print_next_command
from trajectory.bars.quality import describe_quality
from trajectory.bars.rollover import find_weekends
from trajectory.bars.series import PRICE_COLUMNS, Bars, format_time, format_timeframe
from trajectory.bars.timeframes import DAY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bars", nargs="+", metavar="FILE", help="bar files of one symbol")
    add_reading_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute_command(args: argparse.Namespace) -> None:
    bars, start = load_bars(args, quiet=True)
    summary = summarize_bars(bars[start:], args.spread)
    print(json.dumps(summary, indent=2) if args.json else _format_summary(summary))
    if not args.json:
        split_time = format_time(bars.time[(start + 4 * len(bars)) // 5])  # the last fifth is left for the test
        print_next_command("study", *get_input_flags(args), "--to", split_time, "--model", "agent.safetensors")


def summarize_bars(bars: Bars, spread: float | None = None) -> dict[str, Any]:
    """Return the summary that `--json` prints. A gap is one or more missing bars, weekends included."""
    steps = np.diff(bars.time)
    gaps = np.flatnonzero(steps > 1.5 * bars.timeframe)
    closes, opens = find_weekends(bars)
    longest_gaps = gaps[np.argsort(-steps[gaps], kind="stable")[:3]]
    known_spreads = bars.spread[bars.spread > 0]

    def summarize_bar(index: int) -> dict[str, Any]:
        return {"time": format_time(bars.time[index])} | {
            price: float(getattr(bars, price)[index]) for price in PRICE_COLUMNS
        }

    return {
        "symbol": bars.symbol or None,
        "synthetic": bars.synthetic,
        "timeframe": format_timeframe(bars.timeframe),
        "rows": len(bars),
        "digits": bars.digits,
        "first": summarize_bar(0),
        "last": summarize_bar(-1),
        "gaps": len(gaps),
        "weekend_gaps": int(np.sum(opens - closes < 4 * DAY)),
        "longest_gaps": [
            {"after": format_time(bars.time[index]), "until": format_time(bars.time[index + 1])}
            for index in longest_gaps
        ],
        "mean_volume": float(bars.tick_volume.mean()),
        "spread": {
            "known_share": len(known_spreads) / len(bars),
            "median": float(np.median(known_spreads)) if len(known_spreads) else None,
            "max": float(known_spreads.max()) if len(known_spreads) else None,
            "fixed": spread,
        },
        "notes": describe_quality(bars),
    }


def _format_summary(summary: dict[str, Any]) -> str:
    def format_bar(values: dict[str, Any]) -> str:
        return "  ".join(
            [values["time"], *(f"{price} {values[price]:.{summary['digits']}f}" for price in PRICE_COLUMNS)]
        )

    spread = summary["spread"]
    recorded_spread = "none in the file"
    if spread["median"]:
        recorded_spread = (
            f"on {spread['known_share']:.0%} of bars: median {spread['median']:g} points, max {spread['max']:g}"
        )
    rows = [
        ("symbol", (summary["symbol"] or "unknown; set --symbol") + " (a synthetic market)" * summary["synthetic"]),
        ("timeframe", summary["timeframe"]),
        ("bars", f"{summary['rows']:,}"),
        ("first", format_bar(summary["first"])),
        ("last", format_bar(summary["last"])),
        ("gaps", f"{summary['gaps']:,}, of which {summary['weekend_gaps']:,} are weekends"),
        *(("long gap", f"{gap['after']} to {gap['until']}") for gap in summary["longest_gaps"]),
        ("volume", f"{summary['mean_volume']:,.1f} a bar" if summary["mean_volume"] else "none"),
        (
            "spread",
            recorded_spread if spread["fixed"] is None else f"fixed at {spread['fixed']:g} points ({recorded_spread})",
        ),
        *(("note", note) for note in summary["notes"]),
    ]
    return "\n".join(f"{name:<10}{value}" for name, value in rows)
