"""`neuronet COMMAND`. A command is a lazily imported module with `add_arguments` and `execute_command`."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from neuronet import __version__
from neuronet.errors import NeuroNetError
from trajectory.ideas import import_plugins
from trajectory.interrupts import TerminationInterrupt, handle_termination

COMMANDS = {
    "demo": ("commands.demo", "train, fine-tune and test an agent on a synthetic market"),
    "devices": ("commands.devices", "list the OpenCL devices and test them"),
    "bars": ("commands.bars", "show what a bar file holds"),
    "info": ("commands.info", "describe a model, report or other file that neuronet wrote"),
    "history": ("commands.history", "download bars and symbol terms from MetaTrader 5"),
    "study": ("Study", "train an agent on bars or trajectories"),
    "study-online": ("StudyOnline", "fine-tune an agent bar by bar in the simulator"),
    "test": ("Test", "back-test an agent and write a report"),
    "evaluate": ("commands.evaluate", "walk-forward test with a significance verdict"),
    "search": ("commands.search", "tune settings, and test the best on a holdout period"),
    "compare": ("commands.compare", "compare report directories"),
    "research": ("Research", "collect trajectories"),
    "pretrain": ("pretrain", "train a forecaster on synthetic series"),
    "forecast": ("commands.forecast", "forecast the next bars"),
    "trade": ("commands.trade", "run an agent in MetaTrader 5; sends nothing unless asked"),
    "export": ("commands.export", "write an agent as an ONNX model and an MQL5 expert"),
    "journal": ("commands.journal", "report on the journal of trade, beside Test on the same bars"),
    "reconcile": ("commands.reconcile", "explain how a Strategy Tester run differs from the simulator"),
    "convert": ("commands.convert", "convert nets to and from the original's .nnw files"),
    "seal": ("commands.seal", "the LLM + SEAL agent"),
}


def run_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="neuronet", description="NeuroNet.mqh's trading agents on OpenCL.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"experts.{module_name}")
            module.add_arguments(command)
            command.set_defaults(execute_command=module.execute_command)
    args = parser.parse_args(arguments)
    if sum(argument.partition("=")[0] == "--config" for argument in arguments) > 1:
        raise NeuroNetError("--config is given more than once; merge the files into one")
    if getattr(args, "config", None):
        from experts.commands.config import validate_config  # slow: `--help` and `--version` do not need it

        validate_config(args.config)
        import_plugins(args.config)
    args.execute_command(args)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return the exit status: 0, 2 for bad input, 130 after Ctrl-C or 143 after SIGTERM."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Redirected output has a code page on Windows, which may lack the letters of a file's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with handle_termination():
            run_command(arguments)
    except (NeuroNetError, OSError) as error:
        print(f"neuronet {arguments[0]}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"neuronet {arguments[0]}: interrupted", file=sys.stderr)
        return 128 + interrupt.signal_number if isinstance(interrupt, TerminationInterrupt) else 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
