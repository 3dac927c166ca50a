"""`neuronet pretrain`: train a forecaster on synthetic series. Running it again resumes."""

import argparse
from typing import Any

from experts.commands.flags import add_device_flag, print_next_command
from neuronet.engine.device import Device
from neuronet.files import StrPath
from trajectory.config import read_table, reject_settings
from trajectory.forecasting.forecaster import Forecaster
from trajectory.forecasting.models import TRAINING_TIMEFRAMES
from trajectory.forecasting.training import pretrain_forecaster


def pretrain(
    model: StrPath,
    settings: dict[str, Any] | None = None,
    seed: int | None = None,
    device: Device | str | None = None,
    quiet: bool = False,
) -> Forecaster:
    """Train the forecaster in the file `model`, or a new one. `settings` override its own or the defaults."""
    return pretrain_forecaster(model, settings or {}, seed, device, quiet)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="the file to write, or to resume")
    parser.add_argument("--arch", choices=list(TRAINING_TIMEFRAMES), help="default: mamba4cast")
    parser.add_argument("--samples", dest="Samples", type=int, metavar="N", help="total number of synthetic series")
    parser.add_argument("--batch-size", dest="Batch", type=int, metavar="N", help="series per step")
    parser.add_argument("--history", dest="HistoryBars", type=int, metavar="BARS", help="input length")
    parser.add_argument("--horizon", dest="NForecast", type=int, metavar="BARS", help="maximum forecast length")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--config", metavar="FILE", help="a TOML file with further settings under [pretrain]")
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    reject_settings(read_table(args.config), "pretrain")
    names = "arch", "Samples", "Batch", "HistoryBars", "NForecast"
    flags = {name: value for name in names if (value := getattr(args, name)) is not None}
    pretrain(args.model, read_table(args.config, "pretrain") | flags, args.seed, args.device)
    print(f"Model: {args.model}")
    print_next_command("forecast", "--model", args.model, "--bars", "FILE")
