"""The files of a report directory."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from experts.report.metrics import JsonObject
from experts.report.page import render_report_page
from experts.report.portfolio import Portfolio
from experts.report.result import Report
from experts.report.run import AccountRun
from experts.report.summary import build_summary
from experts.report.tables import format_equity_csv, format_signals_csv, format_trades_csv
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output, write_files_atomically


class _StoredReport(msgspec.Struct):
    metadata: JsonObject = msgspec.field(name="facts")


def infer_command(metadata: JsonObject) -> str:
    """Return the command whose report has this `metadata`. Every single back-test counts as "test"."""
    if not isinstance(plan := metadata.get("plan"), dict) or "gap_bars" not in plan:
        return "test"
    return "search" if "search" in metadata else "evaluate"


@contextmanager
def reserve_report_directory(directory: StrPath | None, command: str = "test") -> Iterator[None]:
    """Lock `directory`. Raise if it holds the report of an `evaluate` or `search` that `command` would replace."""
    with lock_output(directory, is_directory=True):
        if directory is not None and (stored_command := _read_stored_command(directory)) not in ("test", command):
            raise NeuroNetError(
                f"{directory} holds the report of `neuronet {stored_command}`, which {command} would replace: "
                "choose another --report directory"
            )
        yield


def _read_stored_command(directory: StrPath) -> str:
    try:
        content = (Path(directory) / "report.json").read_bytes()
        return infer_command(msgspec.json.decode(content, type=_StoredReport).metadata)
    except (FileNotFoundError, msgspec.DecodeError):
        return "test"


def write_report(
    output_directory: StrPath | None,
    runs: Sequence[AccountRun],
    metadata: JsonObject,
    variants: int = 1,
    in_sample: bool = False,
    has_later_training: bool = False,
) -> Report:
    """Build the report of `runs`, and write its files unless `output_directory` is None.

    metadata: what is needed to reproduce the runs, such as settings, seed and device; `facts` in report.json.
    variants: the number of strategies that were compared on these bars.
    in_sample, has_later_training: the model trained on these bars, or on later ones. Either rules out a verdict.
    """
    with reserve_report_directory(output_directory, infer_command(metadata)):
        portfolio = Portfolio(runs)
        encoded = msgspec.json.encode(build_summary(portfolio, metadata, variants, in_sample, has_later_training))
        report = Report(msgspec.json.decode(encoded), portfolio)
        if output_directory is not None:
            directory = Path(output_directory)
            contents = {
                directory / "trades.csv": format_trades_csv(portfolio),
                directory / "signals.csv": format_signals_csv(portfolio),
                directory / "equity.csv": format_equity_csv(portfolio),
                directory / "report.html": render_report_page(portfolio, report).encode(),
                directory / "report.json": msgspec.json.format(encoded) + b"\n",
            }
            if (directory / "report.json").exists():
                print(f"note: replacing the report in {directory}", file=sys.stderr)
            write_files_atomically(contents)
    return report
