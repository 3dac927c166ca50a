"""The parts that Research and ResearchRealORL share: their settings, the recorded bars, and filling the pool."""

import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np
from tqdm import tqdm

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.bars.series import Bars
from trajectory.features.standard import Indicators, compute_warm_up
from trajectory.orders.rule import OrderRule
from trajectory.replay.bd import MAX_WINDOW_LENGTH, Buffer_Size, is_bd_path
from trajectory.replay.passes import FeatureSeries, STrajectory
from trajectory.replay.pool import TrajectoryPool
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.symbol_terms import SymbolTerms

SAVE_INTERVAL = 120  # seconds


class ResearchSettings(Indicators):
    HistoryBars: Annotated[int, msgspec.Meta(ge=2, le=MAX_WINDOW_LENGTH)] = 120
    MaxReplayBuffer: Annotated[int, msgspec.Meta(ge=1)] = 500
    MinProfit: float | None = None
    DiscFactor: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.2
    Noise: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    NoiseBars: Annotated[float, msgspec.Meta(ge=1)] = 20.0


@dataclass(frozen=True)
class CollectionSummary:
    path: StrPath
    bars: Bars
    profits: list[float]  # of the new passes
    retained_count: int
    pass_count: int  # in the pool
    step_count: int
    notes: list[str]

    def __str__(self) -> str:
        low, median, high = np.percentile(self.profits, [0, 50, 100])
        profit = f"{low:,.2f}" if len(self.profits) == 1 else f"{low:,.2f} to {high:,.2f}, median {median:,.2f}"
        summary = f"Passes made: {len(self.profits):,}, over {self.bars}. Net profit: {profit}."
        summary += f" Kept: {self.retained_count:,}."
        return "\n".join(
            [*self.notes, summary, f"Passes in {self.path}: {self.pass_count:,}, with {self.step_count:,} steps."]
        )


def build_feature_series(
    bars: Bars,
    start: int,
    settings: ResearchSettings,
    terms: SymbolTerms,
    spread: float | None,
    model_settings: Any = None,
) -> tuple[FeatureSeries, int, str]:
    """Return the series to record on, the index of its first traded bar, and a description of the costs.

    The series starts one warm-up before `start` and holds the charged spreads. `model_settings`, if given, define the
    states in place of `settings`.
    """
    state_settings = model_settings or settings
    warm_up_count = compute_warm_up(state_settings) + state_settings.HistoryBars
    start = max(start, warm_up_count)
    if start >= len(bars):
        raise NeuroNetError(f"too few bars: expected more than the warm-up of {warm_up_count}, got {len(bars)}")
    charged_bars = replace(bars, spread=compute_spreads(bars, terms, spread), digits=terms.digits, exact_spreads=True)[
        start - warm_up_count :
    ]
    return (
        FeatureSeries.from_bars(charged_bars, state_settings, state_settings.HistoryBars),
        warm_up_count,
        describe_costs(bars, terms, spread, start),
    )


def collect_passes(
    path: StrPath,
    series: FeatureSeries,
    record_next_pass: Callable[[int], STrajectory],
    pass_count: int,
    settings: ResearchSettings,
    terms: SymbolTerms,
    deposit: float,
    rule: OrderRule,
    notes: list[str],
) -> CollectionSummary:
    """Add `pass_count` passes to the pool at `path`. Finished passes are saved periodically and on any exit.

    `record_next_pass` receives a seed that depends on the pool's content, so a repeated run adds new passes.
    """
    profits, retained_count, last_save_time = [], 0, time.monotonic()
    with lock_output(path), ExitStack() as cleanup:
        pool = TrajectoryPool(path, settings.MaxReplayBuffer, series)
        cleanup.callback(pool.save, terms, deposit, rule.max_lots)
        seed_offset = zlib.crc32(np.array([entry.profit for entry in pool.all_passes]).tobytes()) << 32
        for pass_index in tqdm(range(pass_count), "Research", unit="pass", leave=False, disable=None):
            trajectory = record_next_pass(seed_offset + pass_index)
            profits.append(trajectory.profit)
            if settings.MinProfit is None or trajectory.profit >= settings.MinProfit:
                retained_count += pool.add_pass(trajectory)
            if time.monotonic() - last_save_time > SAVE_INTERVAL:
                pool.save(terms, deposit, rule.max_lots)
                last_save_time = time.monotonic()
    for name in ("commission", "swap_long", "swap_short") if pool.stored_terms and retained_count else ():
        if (stored_value := getattr(pool.stored_terms, name)) != (value := getattr(terms, name)):
            notes = [
                *notes,
                f"Warning: the pool's {name} changed from {stored_value:g} to {value:g}, for all its passes.",
            ]
    if is_bd_path(path) and any(len(entry) >= Buffer_Size for entry in pool.all_passes):
        notes = [
            *notes,
            f"The original reads passes of {Buffer_Size:,} steps or more only if its Buffer_Size is raised.",
        ]
    if retained_count < pass_count:
        notes = [*notes, "A pass is not kept if it is a duplicate, is below MinProfit, or is the worst in a full pool."]
    traded_bars = series.bars[int(trajectory.rows[0]) + 1 :]
    return CollectionSummary(
        path, traded_bars, profits, retained_count, len(pool), sum(map(len, pool.all_passes)), notes
    )
