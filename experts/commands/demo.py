"""`neuronet demo`: Study, StudyOnline and Test on a synthetic market, through the commands that a user would type."""

import argparse
from pathlib import Path

import numpy as np

from experts.cli import run_command
from experts.commands.flags import add_device_flag, format_command, print_next_command
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from trajectory.agent.model import read_metadata
from trajectory.bars.series import Bars, format_time, write_bars
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market

STUDY_BARS, ONLINE_BARS, TEST_BARS = 60_000, 10_000, 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="demo", metavar="DIR", help="for the bars, models and report (default: demo)")
    parser.add_argument("--samples", metavar="N", help="to train on (default: as for study)")
    add_device_flag(parser)


def _validate_demo_files(bars: Bars, bar_path: Path, model_paths: list[Path], report_path: Path) -> None:
    """Raise if one of the demo's outputs exists and was not created by an earlier demo."""

    def is_demo_model(path: Path) -> bool:
        metadata = read_metadata(path)
        periods = metadata.trained_periods
        has_demo_periods = bool(periods) and periods[0] == [bars.time[0], bars.time[STUDY_BARS - 1]]
        is_demo_market = metadata.data_profile.synthetic and metadata.terms.symbol == bars.symbol
        return is_demo_market and has_demo_periods and periods[-1][1] < bars.time[STUDY_BARS + ONLINE_BARS]

    def is_demo_bar_file(path: Path) -> bool:
        return np.array_equal(read_bars(path).close.round(bars.digits), bars.close.round(bars.digits))

    def is_demo_report(path: Path) -> bool:
        return bar_path.name.encode() in path.read_bytes()

    checks = {**dict.fromkeys(model_paths, is_demo_model), bar_path: is_demo_bar_file, report_path: is_demo_report}
    for path, is_demo_file in checks.items():
        if path.exists() and not is_demo_file(path):
            raise NeuroNetError(f"{path} exists, and demo did not create it; name another --out directory")


def execute_command(args: argparse.Namespace) -> None:
    directory, bars = Path(args.out), synthetic_market("momentum", count=STUDY_BARS + ONLINE_BARS + TEST_BARS)
    bar_path, report_directory = directory / "SYNTHETIC_M1.csv", directory / "report"
    model_path, tuned_path = directory / "agent.safetensors", directory / "tuned.safetensors"
    online_date, test_date = (format_time(bars.time[index]) for index in (STUDY_BARS, STUDY_BARS + ONLINE_BARS))
    sample_flags = ["--samples", args.samples] if args.samples else []
    shared_flags = ["--bars", bar_path, *(["--device", args.device] if args.device else [])]
    with lock_output(bar_path):
        _validate_demo_files(bars, bar_path, [model_path, tuned_path], report_directory / "report.json")
        write_bars(bars, bar_path)
        print("The market is synthetic, with injected momentum. A profit here shows learning, and nothing more.")
        for arguments in (
            ["study", "--model", model_path, "--to", online_date, *sample_flags],
            ["study-online", "--model", model_path, "--out", tuned_path, "--from", online_date, "--to", test_date],
            ["test", "--model", tuned_path, "--from", test_date, "--report", report_directory],
        ):
            print(f"\n> {format_command(*arguments, *shared_flags)}", flush=True)
            run_command([*map(str, (*arguments, *shared_flags))])
    print("\nNow export bars from MetaTrader 5, or fetch them with `neuronet history`.")
    print_next_command("evaluate", "--bars", "YOUR_BARS.csv", "--report", "verdict")
