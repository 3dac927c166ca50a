"""Study's dataset from a trajectory file: the bars once, and each step's row, action and weight."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import COLUMNS, Bars, Float64Array, format_timeframe, parse_timeframe
from trajectory.bars.symbols import is_same_symbol
from trajectory.config import apply_overrides
from trajectory.features.standard import Indicators
from trajectory.orders.rule import OrderRule, default_rule
from trajectory.replay.bd import is_bd_path, read_bd
from trajectory.replay.passes import (
    BALANCE_COLUMN,
    EQUITY_COLUMN,
    LOT_COLUMNS,
    STOP_COLUMNS,
    FeatureSeries,
    Float32Array,
    Int64Array,
    STrajectory,
    compute_pass_weights,
)
from trajectory.replay.store import TrajectoryStore, load_store
from trajectory.terms.costs import compute_spreads
from trajectory.terms.symbol_terms import SymbolTerms, terms_for


@dataclass(frozen=True)
class TrajectoryDataset:
    """`bars` and `features` are concatenated segments. No step's window or horizon crosses a segment boundary."""

    bars: Bars  # with the charged spread, in the terms' points
    features: Float32Array  # (bars, 9), all after the warm-up
    terms: SymbolTerms
    rule: OrderRule
    deposit: float
    periods: list[tuple[int, int]]  # each segment's first and last bar time
    notes: list[str]
    rows: Int64Array  # this and the following arrays have one element per step
    weights: Float64Array  # they sum to 1
    orders: Float32Array  # (steps, 6) in lots and points

    def get_actions(self, steps: Int64Array | slice = slice(None), rule: OrderRule | None = None) -> Float32Array:
        """Return the recorded actions on the Actor's scale of 0 to 1. A missing TP or SL becomes 1."""
        rule = rule or self.rule
        actions = self.orders[steps] / np.array([rule.max_lots, rule.max_tp, rule.max_sl] * 2, np.float32)
        actions[:, STOP_COLUMNS] += actions[:, STOP_COLUMNS] == 0
        return np.minimum(actions, np.float32(1))


def load_trajectory_dataset(
    path: StrPath,
    window_length: int,
    horizon: int,
    indicators: Indicators | None = None,
    *,
    symbol: str | None = None,
    timeframe: int | str | None = None,
    spread: float | None = None,
    start: int | None = None,
    end: int | None = None,
    terms: dict[str, Any] | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
) -> TrajectoryDataset:
    """Load the steps from time `start` on that have `window_length` bars of history and `horizon` bars before `end`.

    A .bd file requires `symbol`, `timeframe` and `spread`; a native store does not. `terms` holds overrides.
    """
    indicators = indicators or Indicators()
    timeframe_seconds = parse_timeframe(timeframe) if isinstance(timeframe, str) else timeframe
    if is_bd_path(path):
        store, notes = _load_bd_store(path, symbol, timeframe_seconds, spread, indicators)
    else:
        store, notes = load_store(path, indicators), []
        _validate_market(path, store, symbol, timeframe_seconds)
    resolved_terms = apply_overrides(store.terms, terms or {})

    segments: dict[FeatureSeries, tuple[int, slice]] = {}  # each series' row offset in the dataset, and its rows
    selected_steps: list[tuple[STrajectory, NDArray[np.intp]]] = []
    row_count = 0
    for trajectory in store.passes:
        series = trajectory.series
        row_range = _select_rows(series, window_length, start, end)
        steps = _select_steps(trajectory, row_range, window_length, horizon, start)
        if len(steps):
            selected_steps.append((trajectory, steps))
            if series not in segments:
                segments[series] = row_count - row_range.start, row_range
                row_count += row_range.stop - row_range.start
    if not selected_steps:
        raise NeuroNetError(
            f"{path} has no step with {window_length} earlier and {horizon} later bars in the requested period"
        )

    chunks = [series.bars[row_range] for series, (_, row_range) in segments.items()]
    charged_spreads = [bars.spread * 10.0 ** (resolved_terms.digits - store.terms.digits) for bars in chunks]
    columns: dict[str, Any] = {name: np.concatenate([getattr(bars, name) for bars in chunks]) for name in COLUMNS}
    columns["spread"] = np.concatenate(charged_spreads)
    bars = replace(chunks[0], **columns, digits=resolved_terms.digits, extra={}, exact_spreads=True)
    if spread is not None:
        spreads = [compute_spreads(replace(chunk, exact_spreads=False), resolved_terms, spread) for chunk in chunks]
        bars = replace(bars, spread=np.concatenate(spreads))
    deposit = deposit or store.deposit
    weights = compute_pass_weights([trajectory for trajectory, _ in selected_steps])
    return TrajectoryDataset(
        bars,
        np.concatenate([series.features[row_range] for series, (_, row_range) in segments.items()]),
        resolved_terms,
        default_rule(max(chunks, key=len), resolved_terms, deposit, max_lots or store.max_lots),
        deposit,
        [(int(bars.time.min()), int(bars.time.max())) for bars in chunks],
        notes,
        np.concatenate(
            [trajectory.rows[steps] + segments[trajectory.series][0] for trajectory, steps in selected_steps]
        ),
        np.concatenate(
            [
                np.full(len(steps), weight / len(steps))
                for (_, steps), weight in zip(selected_steps, weights, strict=True)
            ]
        ),
        np.concatenate([trajectory.actions[steps] for trajectory, steps in selected_steps]),
    )


def _load_bd_store(
    path: StrPath, symbol: str | None, timeframe: int | None, spread: float | None, indicators: Indicators
) -> tuple[TrajectoryStore, list[str]]:
    if not symbol or not timeframe or spread is None:
        flags = {"--symbol": symbol, "--timeframe": timeframe, "--spread": spread}
        missing = ", ".join(flag for flag, value in flags.items() if value in (None, ""))
        raise NeuroNetError(f"a .bd file records no symbol, timeframe or spread; pass {missing}")
    passes, notes = read_bd(path, symbol, timeframe, indicators)
    terms = terms_for(passes[0].series.bars, {"spread": spread} if spread else None)
    largest_position = terms.round_lots(
        max(float(trajectory.actions[:, LOT_COLUMNS].max()) for trajectory in passes) + terms.volume_step / 2
    )
    deposit = float(passes[0].accounts[0, BALANCE_COLUMN])
    return TrajectoryStore(
        terms, deposit, min(max(largest_position, terms.volume_min), terms.volume_max), passes
    ), notes


def _validate_market(path: StrPath, store: TrajectoryStore, symbol: str | None, timeframe: int | None) -> None:
    bars = store.passes[0].series.bars
    if (symbol and bars.symbol and not is_same_symbol(symbol, bars.symbol)) or timeframe not in (None, bars.timeframe):
        description = f"{bars.symbol} {format_timeframe(bars.timeframe)}"
        raise NeuroNetError(f"{path} was recorded on {description}; omit --symbol and --timeframe")


def _select_rows(series: FeatureSeries, window_length: int, start: int | None, end: int | None) -> slice:
    """Return the rows after the warm-up, before time `end`, and at most one window before time `start`."""
    time = np.maximum.accumulate(series.bars.time)
    first = 0 if start is None else int(np.searchsorted(time, start)) - window_length + 1
    return slice(max(series.warm_up_count, first), len(time) if end is None else int(np.searchsorted(time, end)))


def _select_steps(
    trajectory: STrajectory, row_range: slice, window_length: int, horizon: int, start: int | None
) -> NDArray[np.intp]:
    rows, series = trajectory.rows, trajectory.series
    first_rows, last_rows = rows - window_length + 1, rows + horizon
    is_usable = (first_rows >= row_range.start) & (last_rows < row_range.stop)
    is_usable &= np.searchsorted(series.discontinuities, first_rows, "right") == np.searchsorted(
        series.discontinuities, last_rows, "right"
    )
    is_solvent = trajectory.accounts[:, [BALANCE_COLUMN, EQUITY_COLUMN]].min(1) >= 0.01
    is_usable &= is_solvent & np.append(True, is_solvent[:-1])
    return np.flatnonzero(is_usable if start is None else is_usable & (series.bars.time[rows] >= start))
