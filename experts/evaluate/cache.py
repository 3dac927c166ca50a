"""A finished job on disk: a `.run` file and its model. The `.run` file is written last, so it marks completion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from experts.report.diagnosis import StatisticsTable
from experts.report.metrics import DEAL_DTYPE
from experts.report.run import AccountRun, SymbolRun
from neuronet.files import write_atomically
from neuronet.formats.container import (
    NamedArrays,
    nest_arrays,
    read_model,
    register_migration,
    unnest_arrays,
    write_model,
)
from trajectory.backtest.signals import SIGNAL_DTYPE
from trajectory.bars.series import Bars
from trajectory.terms.symbol_terms import SymbolTerms

FILE_KIND = "walk-forward run"
MISSING_LEVEL = -1.0  # replaces NaN in a signal's levels, because the container stores only finite values


class RunDetails(msgspec.Struct):
    """The fields of an `AccountRun` that are not arrays."""

    deposit: float
    drawdown: dict[str, float]
    margin_level: float | None
    reason_counts: dict[str, int] = msgspec.field(name="reasons")
    cost_note: str
    actor_statistics: StatisticsTable = msgspec.field(name="actor")
    training_curves: dict[str, list[float]] = msgspec.field(name="curves")
    forecast_errors: StatisticsTable = msgspec.field(name="forecast")
    warnings: list[str]
    seed: int
    fold: int
    metadata: dict[str, Any] = msgspec.field(name="facts")
    predictability: dict[str, Any] | None = None


class RunContent(msgspec.Struct):
    start_index: int = msgspec.field(name="start")
    terms: SymbolTerms
    max_lots: float
    details: RunDetails
    fixed_spread: float | None = None


@dataclass(frozen=True)
class JobResult:
    """What a worker returns. It omits the bars, which the caller has."""

    content: RunContent
    arrays: NamedArrays
    model_bytes: bytes


@register_migration(FILE_KIND, from_version=1)
def migrate_run(content: dict[str, Any], arrays: NamedArrays) -> None:
    """Version 1 has two deal columns under other names, and neither levels nor signals."""
    arrays["deals/symbol_index"], arrays["deals/reason"] = arrays.pop("deals/leg"), arrays.pop("deals/cause")
    for name in ("sl", "tp", "is_ambiguous"):
        arrays[f"deals/{name}"] = np.zeros(len(arrays["deals/time"]), DEAL_DTYPE[name])
    arrays |= nest_arrays({"signals": _split_columns(np.empty(0, SIGNAL_DTYPE))})


def _split_columns(table: NDArray[np.void]) -> NamedArrays:
    return {name: table[name] for name in table.dtype.names or ()}


def _join_columns(columns: NamedArrays, dtype: np.dtype[np.void]) -> NDArray[np.void]:
    table = np.empty(len(columns["time"]), dtype)
    for name in dtype.names or ():
        table[name] = columns[name]
    return table


def build_job_result(run: AccountRun, model_bytes: bytes) -> JobResult:
    (symbol_run,) = run.symbol_runs
    details = RunDetails(**{name: getattr(run, name) for name in RunDetails.__struct_fields__})
    signals = _split_columns(symbol_run.signals)
    signals |= {name: np.nan_to_num(signals[name], nan=MISSING_LEVEL) for name in ("sl", "tp")}
    tables = {"deals": _split_columns(run.deals), "signals": signals, "baselines": symbol_run.baseline_positions}
    arrays = {"equity": run.equity, "spread": symbol_run.spread} | nest_arrays(tables)
    content = RunContent(
        symbol_run.start_index, symbol_run.terms, symbol_run.max_lots, details, symbol_run.fixed_spread
    )
    return JobResult(content, arrays, model_bytes)


def save_job_result(result: JobResult, path: Path) -> None:
    with write_atomically(path.with_suffix(".safetensors")) as file:
        file.write(result.model_bytes)
    write_model(path, FILE_KIND, result.content, result.arrays)


def load_run(path: Path, bars: Bars) -> AccountRun:
    """Read the run at `path`, which was made on `bars`."""
    content, arrays = read_model(path, FILE_KIND, RunContent)
    signals = _join_columns(unnest_arrays(arrays, "signals"), SIGNAL_DTYPE)
    for name in ("sl", "tp"):
        signals[name][signals[name] == MISSING_LEVEL] = np.nan
    symbol_run = SymbolRun(
        bars[: content.start_index + len(arrays["equity"])],
        content.start_index,
        content.terms,
        arrays["spread"],
        content.max_lots,
        signals,
        unnest_arrays(arrays, "baselines"),
        content.fixed_spread,
    )
    deals, details = _join_columns(unnest_arrays(arrays, "deals"), DEAL_DTYPE), msgspec.structs.asdict(content.details)
    return AccountRun([symbol_run], deals=deals, time=symbol_run.traded_bars.time, equity=arrays["equity"], **details)
