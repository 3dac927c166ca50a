"""`neuronet trade`: run an agent in the MetaTrader 5 terminal, with Test's features and order rule."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from experts.commands.flags import add_account_flags, add_device_flag, print_next_command
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from trajectory.bars.symbols import is_same_symbol
from trajectory.config import apply_overrides, read_table
from trajectory.learning.study_online import load_agent_to_resume
from trajectory.learning.study_output import AgentSaver, is_same_file
from trajectory.settings import Mutability
from trajectory.terminal.journal import compute_file_checksum
from trajectory.terminal.learning import learn_online
from trajectory.terminal.limits import TradeSettings
from trajectory.terminal.session import LiveSession
from trajectory.terminal.trading import build_agent_strategy, trade_strategy
from trajectory.terms.symbol_terms import SymbolTerms


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE")
    parser.add_argument("--symbol", help="as the terminal spells it; default: the model's")
    parser.add_argument("--learn", action="store_true", help="keep learning from each closed bar, as study-online does")
    parser.add_argument("--out", metavar="FILE", help="the file that --learn saves to and resumes from")
    parser.add_argument(
        "--context", nargs="+", default=(), metavar="SYMBOL", help="the terminal's names of the model's context symbols"
    )
    add_live_flags(parser)
    add_account_flags(parser)
    add_device_flag(parser)


def add_live_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--send", action="store_true", help="really send orders; without it they are only logged")
    parser.add_argument("--real-account", type=int, metavar="NUMBER", help="needed as well to send to a real account")
    parser.add_argument("--magic", type=int, metavar="NUMBER", help="marks the positions that this copy may touch")
    parser.add_argument("--new-account", action="store_true", help="discard the paper account of earlier dry runs")
    parser.add_argument("--journal", metavar="FILE", help="default: in the user's application data")
    parser.add_argument("--terminal", metavar="EXE", help="which terminal64.exe, if there are several")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; the limits are under [trade]")


def open_session(
    args: argparse.Namespace, symbols: Sequence[str], known_terms: SymbolTerms | None = None
) -> LiveSession:
    """Return the session configured by the flags of `add_live_flags`."""
    values = read_table(args.config, "trade") | ({} if args.magic is None else {"magic": args.magic})
    return LiveSession(
        symbols,
        apply_overrides(TradeSettings(), values),
        send=args.send,
        real_account=args.real_account,
        journal=args.journal,
        terminal=args.terminal,
        overrides=read_table(args.config, "terms"),
        known_terms=known_terms,
        new_account=args.new_account,
    )


def execute_command(args: argparse.Namespace) -> None:
    if args.learn != bool(args.out):
        raise NeuroNetError("--learn and --out FILE must be given together")
    with lock_output(args.out):
        agent = load_agent_to_resume(args.model, args.out or args.model, args.device)
        mutability = Mutability.ORDER_RULE | Mutability.ONLINE if args.learn else Mutability.ORDER_RULE
        agent.apply_settings(read_table(args.config), mutability)
        trained_symbol = agent.metadata.terms.symbol
        if not (symbol := args.symbol or trained_symbol):
            raise NeuroNetError("the model's bars named no symbol: give --symbol")
        if args.learn and not is_same_symbol(symbol, trained_symbol):
            raise NeuroNetError(f"to learn on {symbol}, first move the model there with study-online on its history")
        strategy = build_agent_strategy(agent, symbol, args.context)
        model = Path(args.model).resolve()
        start_fields = {"model": str(model), "sha256": compute_file_checksum(model), "learning": args.learn}
        with open_session(args, [symbol], strategy.terms) as session, ExitStack() as stack:
            if args.learn:
                save_agent = AgentSaver(agent, args.out, is_same_file(args.model, args.out), print)
                strategy = stack.enter_context(learn_online(strategy, agent, save_agent))
            try:
                trade_strategy(session, strategy, args.deposit, args.max_lots, start_fields)
            except KeyboardInterrupt:
                print_next_command("journal", session.journal.path)
                raise
