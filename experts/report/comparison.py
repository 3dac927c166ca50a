"""A comparison of report directories: their results, their differing settings, and a test of the best one."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from experts.report.columns import ColumnEncoder, sample_indices
from experts.report.metrics import JsonObject
from experts.report.page import render_template
from experts.report.result import embed_page
from experts.report.run import merge_times
from experts.report.significance import ALPHA, MIN_BARS, bootstrap_totals, compute_p_value
from experts.report.summary import FORMAT_VERSION
from experts.report.text import format_number, format_table, format_value
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output, write_files_atomically
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import TimestampArray, format_time, parse_time, parse_timeframe

MAX_REPORT_COUNT = 32  # the corrected p-value of 496 pairs can still fall below ALPHA
MAX_LINE_POINTS = 20_000
IGNORED_METADATA = ("variants", "search", "device")


class _StoredSignificance(msgspec.Struct):
    p_value: float


class _ReportSummary(msgspec.Struct):
    """The part of report.json that a comparison reads."""

    format: int
    symbols: list[str]
    timeframe: str
    first: str
    last: str
    currency: str
    deposit: float
    net_profit: float
    equity_drawdown_relative_percent: float
    daily_sharpe: float | None
    trades: int
    edge: bool
    in_sample: bool
    significance: _StoredSignificance = msgspec.field(name="verdict")
    metadata: JsonObject = msgspec.field(name="facts")
    later_training: bool = False


@dataclass(frozen=True)
class StoredRun:
    name: str
    summary: _ReportSummary
    time: TimestampArray
    profit_percent: Float64Array  # cumulative, in percent of the deposit

    def sample_profit(self, time: TimestampArray) -> Float64Array:
        """Return `profit_percent` at each of `time`, which is 0 before the run's first row."""
        return np.append(0.0, self.profit_percent)[np.searchsorted(self.time, time, "right")]


class Comparison(dict[str, Any]):
    """The content of comparison.json. A notebook displays it as the page."""

    def __init__(self, content: JsonObject, runs: list[StoredRun]) -> None:
        super().__init__(content)
        self.runs = runs

    def render_page(self) -> str:
        encoder, time = ColumnEncoder(), merge_times(run.time for run in self.runs)
        time = time[sample_indices(len(time), MAX_LINE_POINTS)]
        series = [{"name": run.name, "values": encoder.add_column(run.sample_profit(time), 3)} for run in self.runs]
        data = {"time": encoder.add_column(time), "series": series}
        tables = {"Results": _format_results(self), "Settings that differ": _format_differences(self)}
        return render_template("comparison.html", data, encoder, title="Comparison", comparison=self, tables=tables)

    def format_summary(self) -> str:
        tables = filter(None, (_format_results(self), _format_differences(self)))
        return "\n\n".join([*("\n".join(format_table(rows)) for rows in tables), self["text"]])

    def _repr_html_(self) -> str:
        return embed_page(self.render_page())


def compare_reports(directories: Sequence[StrPath], output_directory: StrPath | None = None) -> Comparison:
    """Compare the reports in `directories`. Write comparison.html and .json unless `output_directory` is None."""
    if not 2 <= len(directories) <= MAX_REPORT_COUNT:
        raise NeuroNetError(f"expected 2 to {MAX_REPORT_COUNT} report directories, got {len(directories)}")
    paths = [Path(path).parent if Path(path).is_file() else Path(path) for path in directories]
    if len({path.resolve() for path in paths}) < len(paths):
        raise NeuroNetError("a report directory is given more than once")
    has_unique_names = len({path.name for path in paths} - {""}) == len(paths)
    with lock_output(output_directory, is_directory=True):
        runs = [_load_run(path, path.name if has_unique_names else str(path)) for path in paths]
        content = {
            "runs": [_summarize_run(run) for run in runs],
            "differences": _find_differences(runs),
            **_test_best_run(runs),
        }
        comparison = Comparison(content, runs)
        if output_directory is not None:
            files = {
                Path(output_directory, "comparison.html"): comparison.render_page().encode(),
                Path(output_directory, "comparison.json"): msgspec.json.format(msgspec.json.encode(content)) + b"\n",
            }
            write_files_atomically(files)
    return comparison


def _load_run(directory: Path, name: str) -> StoredRun:
    path = directory / "report.json"
    if not path.is_file():
        raise NeuroNetError(f"{directory} is not a report directory: it has no report.json")
    try:
        summary = msgspec.json.decode(path.read_bytes(), type=_ReportSummary)
    except msgspec.DecodeError as error:
        raise NeuroNetError(f"{path} is damaged or not a neuronet report: {error}") from None
    if summary.format > FORMAT_VERSION:
        raise NeuroNetError(f"{path} has report format {summary.format}, expected {FORMAT_VERSION}: upgrade neuronet")
    if (path := directory / "equity.csv").exists():
        time, equity = _read_time_series(path, "time", "equity")
        profit = equity - summary.deposit
    else:  # version 0.1 wrote no equity.csv, so the profit is booked when trades close
        time, profit = _read_time_series(path := directory / "trades.csv", "close_time", "profit")
        time, profit = np.append(parse_time(summary.first), time), np.append(0.0, profit).cumsum()
    if not len(profit) or not np.isclose(profit[-1], summary.net_profit, 1e-6, 0.1):
        raise NeuroNetError(f"{path} does not end at the net profit of report.json, {summary.net_profit:,.2f}")
    return StoredRun(name, summary, time, 100 * profit / summary.deposit)


def _read_time_series(path: Path, time_column: str, value_column: str) -> tuple[TimestampArray, Float64Array]:
    import pyarrow as pa
    import pyarrow.csv

    types = {time_column: pa.timestamp("s"), value_column: pa.float64()}
    try:
        table = pyarrow.csv.read_csv(path, None, None, pyarrow.csv.ConvertOptions(column_types=types)).select(
            list(types)
        )
    except (pa.ArrowException, KeyError) as error:
        raise NeuroNetError(f"{path} is damaged: {str(error).splitlines()[0]}") from None
    table = table.drop_null().sort_by(time_column)
    return table[time_column].to_numpy().astype(np.int64), table[value_column].to_numpy()


def _summarize_run(run: StoredRun) -> JsonObject:
    row = msgspec.structs.asdict(run.summary)
    return (
        {"name": run.name}
        | {key: value for key, value in row.items() if key not in ("format", "significance", "metadata")}
        | {
            "return_percent": 100 * run.summary.net_profit / run.summary.deposit,
            "p_value": run.summary.significance.p_value,
        }
    )


def _flatten_metadata(value: Any, path: str = "") -> JsonObject:
    """Return the leaves of nested tables under dotted keys. A list of one element counts as that element."""
    if isinstance(value, list) and len(value) == 1:
        return _flatten_metadata(value[0], path)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {item.get("symbol", str(index)): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return {path: value}
    leaves: JsonObject = {}
    for key, item in value.items():
        if path or key not in IGNORED_METADATA:
            leaves |= _flatten_metadata(item, f"{path}.{key}".removeprefix(".").removeprefix("settings."))
    return leaves


def _find_differences(runs: list[StoredRun]) -> dict[str, list[Any]]:
    tables = [_flatten_metadata(run.summary.metadata) for run in runs]
    values_by_key = {key: [table.get(key) for table in tables] for key in itertools.chain(*tables)}
    return {key: values for key, values in values_by_key.items() if any(value != values[0] for value in values)}


def _test_best_run(runs: list[StoredRun]) -> JsonObject:
    """Test the best run against each other one, by a paired block bootstrap of their returns on the common period.

    The best is chosen after the results are known, so p-values are corrected for the number of all pairs.
    """
    result: JsonObject = {"best": None, "is_significant": False, "p_values": {}}
    if names := [run.name for run in runs if run.summary.in_sample or run.summary.later_training]:
        return result | {"text": f"No verdict: the model of {names[0]} trained on its test bars or on later ones."}
    start = max(parse_time(run.summary.first) for run in runs)
    end = min(parse_time(run.summary.last) + parse_timeframe(run.summary.timeframe) for run in runs)
    time = merge_times(run.time for run in runs)
    time = time[(time >= start) & (time < end)]
    if len(time) < MIN_BARS:
        return result | {"text": f"No verdict: the runs have {len(time)} bars in common, and {MIN_BARS} are required."}
    returns = {run.name: np.diff(run.sample_profit(np.append(start - 1, time))) for run in runs}
    best = max(returns, key=lambda name: returns[name].sum())
    pair_count = len(runs) * (len(runs) - 1) // 2
    p_values = {
        name: compute_p_value(bootstrap_totals(returns[best] - other) <= 1e-9, pair_count)
        for name, other in returns.items()
        if name != best
    }
    indistinct = [name for name, p_value in p_values.items() if p_value >= ALPHA]
    conclusion = (
        f"Its lead over {', '.join(indistinct)} is no more than chance explains"
        if indistinct
        else "It leads every other run by more than chance explains"
    )
    p_texts = ", ".join(f"{p_value:.2g} against {name}" for name, p_value in p_values.items())
    text = (
        f"{best} has the highest return from {format_time(time[0])} to {format_time(time[-1])}: "
        f"{returns[best].sum():z.2f}% of its deposit. {conclusion} (p = {p_texts})."
    )
    return {"best": best, "is_significant": not indistinct, "p_values": p_values, "text": text}


def _format_results(comparison: JsonObject) -> list[list[str]]:
    header = ["Run", "Market", "From", "To", "Net profit", "Return", "Drawdown", "Daily Sharpe", "Trades", "p", "Edge"]
    return [header] + [
        [
            run["name"],
            f"{'+'.join(run['symbols'])} {run['timeframe']}",
            run["first"][:10],
            run["last"][:10],
            f"{format_number(run['net_profit'])} {run['currency']}",
            format_number(run["return_percent"], "%"),
            format_number(run["equity_drawdown_relative_percent"], "%"),
            format_number(run["daily_sharpe"]),
            format_number(run["trades"]),
            f"{run['p_value']:.2g}",
            "no verdict" if run["in_sample"] or run["later_training"] else "yes" if run["edge"] else "no",
        ]
        for run in comparison["runs"]
    ]


def _format_differences(comparison: JsonObject) -> list[list[str]]:
    rows = [[key, *map(format_value, values)] for key, values in comparison["differences"].items()]
    return [["Setting", *(run["name"] for run in comparison["runs"])], *rows] if rows else []
