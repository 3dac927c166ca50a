"""Research.mq5: collect passes with a random or saved Actor plus noise, for `study --trajectories`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from experts.cli import main
from experts.commands.flags import (
    add_account_flags,
    add_bar_flags,
    add_context_flag,
    add_device_flag,
    load_bars,
    print_next_command,
)
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from trajectory.bars.timeframes import format_timeframe
from trajectory.config import apply_overrides, read_table, reject_settings
from trajectory.features.standard import Indicators
from trajectory.replay.bd import is_bd_path
from trajectory.replay.collection import ResearchSettings
from trajectory.replay.research import DEFAULT_PASS_COUNT, find_known_terms, record_policy_passes
from trajectory.replay.signal_replay import replay_signal
from trajectory.settings import Mutability
from trajectory.terms.symbol_terms import terms_for

if TYPE_CHECKING:
    from trajectory.agent.model import Agent

__all__ = ["record_policy_passes"]

STATE_SETTING_NAMES = (*Indicators.__struct_fields__, "HistoryBars")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bar_flags(parser)
    add_context_flag(parser)
    parser.add_argument("--trajectories", required=True, metavar="FILE", help="the pool; *.bd is the original's format")
    parser.add_argument("--passes", type=int, metavar="N", help=f"default: {DEFAULT_PASS_COUNT}; a Signal gives 1")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", metavar="FILE", help="act with this agent (default: at random)")
    source.add_argument("--signal", metavar="FILE", help="replay this MQL5 Signals history")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    add_account_flags(parser)
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    if args.signal and (args.passes not in (None, 1) or args.seed is not None):
        raise NeuroNetError("--signal records one pass without noise, so --passes and --seed do not apply")
    if args.context and not args.model:
        raise NeuroNetError("--context holds a model's inputs, so it requires --model")
    with lock_output(args.trajectories):
        agent = None
        if args.model:
            from trajectory.agent.model import Agent

            agent = Agent.load(args.model, args.device)
        settings = _read_settings(args, agent)
        bars, start = load_bars(args, agent.metadata.required_columns if agent else ())
        known_terms = find_known_terms(args.trajectories, bars, agent)
        terms = terms_for(bars, read_table(args.config, "terms"), args.bars, known_terms, start)
        options = {name: getattr(args, name) for name in ("deposit", "max_lots", "spread")}
        options |= {"settings": settings, "terms": terms}
        if args.signal:
            print(replay_signal(bars, args.trajectories, args.signal, start, **options))
        else:
            pass_count = DEFAULT_PASS_COUNT if args.passes is None else args.passes
            print(
                record_policy_passes(bars, args.trajectories, pass_count, start, agent, seed=args.seed or 0, **options)
            )

    flags = ["--config", args.config] if args.config else []
    if is_bd_path(args.trajectories):  # the format stores none of these
        flags += ["--symbol", bars.symbol or "SYMBOL", "--timeframe", format_timeframe(bars.timeframe)]
        flags += ["--spread", f"{terms.spread if args.spread is None else args.spread:g}"]
    print_next_command(
        "study", "--trajectories", args.trajectories, "--model", args.model or "agent.safetensors", *flags
    )


def _read_settings(args: argparse.Namespace, agent: "Agent | None") -> ResearchSettings:
    """Return the `[research]` settings. Top-level settings are applied to `agent` or the states, or are rejected."""
    top_level, table = read_table(args.config), read_table(args.config, "research")
    if args.signal:
        reject_settings(table, "research --signal", [name for name in table if name not in ("Noise", "NoiseBars")])
    if agent:
        state_values = {name: value for name, value in table.items() if name in STATE_SETTING_NAMES}
        agent.apply_settings(top_level | state_values, Mutability.ORDER_RULE)
        return apply_overrides(ResearchSettings(), table)
    reject_settings(top_level, "research without --model", STATE_SETTING_NAMES)
    return apply_overrides(ResearchSettings(), top_level | table)


if __name__ == "__main__":
    sys.exit(main(["research", *sys.argv[1:]]))
