"""`neuronet convert`: between model files and the original's .nnw files."""

import argparse
import sys
import warnings
from pathlib import Path

from experts.commands.flags import add_bar_flags, get_input_flags, load_bars, print_next_command
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from neuronet.formats.container import read_model_kind
from neuronet.net import CNet, is_nnw
from trajectory.agent.model import AGENT_FILE_KIND, Agent
from trajectory.config import read_table
from trajectory.conversion import create_agent, read_expert_nets, select_net
from trajectory.terms.symbol_terms import terms_for

FOREIGN_SUFFIXES = ".nnw", ".onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a .nnw file or a model file")
    parser.add_argument(
        "target", type=Path, help="the file to write: .nnw or .onnx by that suffix, otherwise a model file"
    )
    parser.add_argument("--warm-start", action="store_true", help="also read layers whose outputs differ in neuronet")
    parser.add_argument("--net", metavar="NAME", help="extract this net from an agent: encoder, actor, frc0, ...")
    parser.add_argument("--force", action="store_true", help="replace the target if it exists")
    parser.epilog = "With --bars, an expert's ...Enc.nnw and the files beside it become an agent for those bars."
    add_bar_flags(parser, required=False)


def _convert_expert(args: argparse.Namespace) -> None:
    if args.target.suffix.lower() in FOREIGN_SUFFIXES:
        raise NeuroNetError(f"an agent is stored as a model file, so the target must not end in {args.target.suffix}")
    originals = read_expert_nets(args.source, args.warm_start)
    bars, start = load_bars(args)
    terms = terms_for(bars, read_table(args.config, "terms"), args.bars)
    create_agent(originals, read_table(args.config), bars, start, terms, args.spread).save(args.target)


def execute_command(args: argparse.Namespace) -> None:
    source, target = args.source, args.target
    if target.exists() and not args.force:
        raise NeuroNetError(f"{target} exists: name another file, or pass --force to replace it")
    kind = ".nnw" if is_nnw(source) else read_model_kind(source)
    if args.net and kind != AGENT_FILE_KIND:
        raise NeuroNetError(f"--net selects a net of an agent, but {source} is not an agent")
    with lock_output(target), warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if args.bars:
            _convert_expert(args)
        elif kind == AGENT_FILE_KIND:
            select_net(Agent.load(source), args.net).Save(target)
        elif kind in (".nnw", "net"):
            net = CNet()
            net.Save(target, *net.Load(source, warm_start=args.warm_start))
        else:
            raise NeuroNetError(f"{source} is a model of kind {kind!r}, which has no .nnw format")
    for warning in caught or ():
        print(f"warning: {warning.message}", file=sys.stderr)
    print(f"Wrote {target}")
    if args.bars:
        period = [text for flag, date in (("--from", args.start), ("--to", args.end)) if date for text in (flag, date)]
        print_next_command("study", "--model", target, *get_input_flags(args), *period)
    elif target.suffix.lower() not in FOREIGN_SUFFIXES:
        print_next_command("info", target)
