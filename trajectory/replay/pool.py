"""The pool of passes in a trajectory file of either format."""

from pathlib import Path

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Bars, format_timeframe
from trajectory.bars.symbols import is_same_symbol
from trajectory.replay.bd import (
    StoredPass,
    compute_bar_range,
    index_bd,
    is_bd_path,
    validate_bar_ranges,
    write_bd,
)
from trajectory.replay.passes import FeatureSeries, STrajectory, deduplicate_series
from trajectory.replay.store import MAX_STEP_COUNT, TrajectoryStore, load_store, read_store_terms, save_store
from trajectory.terms.symbol_terms import SymbolTerms


class TrajectoryPool:
    """Loads `path` if it exists. Once the pool has `capacity` passes, a new one replaces the least profitable."""

    def __init__(self, path: StrPath, capacity: int, series: FeatureSeries) -> None:
        """`series` holds the bars that the new passes will cover."""
        self.path, self.capacity = path, capacity
        self.passes: list[STrajectory] = []
        self.stored_passes: list[StoredPass] = []  # the passes of a .bd file stay on disk
        self._is_modified = False
        self.stored_terms: SymbolTerms | None = None
        if not Path(path).exists():
            return
        if is_bd_path(path):
            self.stored_passes, damage = index_bd(path)
            if damage:
                raise NeuroNetError(
                    f"{path}: {damage}; Study can read its {len(self)} complete passes, but Research needs a new file"
                )
            if any(entry.window_length != series.window_length for entry in self.stored_passes):
                raise NeuroNetError(
                    f"{path} holds windows of {self.stored_passes[0].window_length} bars, not {series.window_length}"
                )
            stored_ranges = [entry.bar_range for entry in self.stored_passes]
            validate_bar_ranges(path, [*stored_ranges, compute_bar_range(series.features)])
        else:
            store = load_store(path)
            self.passes, self.stored_terms = store.passes, store.terms
            stored_bars, new_bars = self.passes[0].series.bars, series.bars
            if not is_same_symbol(stored_bars.symbol, new_bars.symbol) or _describe_bars(stored_bars) != _describe_bars(
                new_bars
            ):
                raise NeuroNetError(
                    f"{path} holds passes on {stored_bars.symbol} {_describe_bars(stored_bars)}, and these bars are "
                    f"{new_bars.symbol} {_describe_bars(new_bars)}; name a new file"
                )

    def __len__(self) -> int:
        return len(self.stored_passes) + len(self.passes)

    @property
    def all_passes(self) -> list[StoredPass | STrajectory]:
        return [*self.stored_passes, *self.passes]

    def add_pass(self, trajectory: STrajectory) -> bool:
        """Return whether `trajectory` was retained. A duplicate is not, nor is the worst pass of a full pool."""
        if any(_is_duplicate(trajectory, entry) for entry in self.all_passes):
            return False
        if len(self) >= self.capacity:
            worst = min(self.all_passes, key=lambda entry: entry.profit)
            if trajectory.profit < worst.profit:
                return False
            self.stored_passes = [entry for entry in self.stored_passes if entry is not worst]
            self.passes = [entry for entry in self.passes if entry is not worst]
        elif not is_bd_path(self.path) and len(trajectory) + sum(map(len, self.passes)) > MAX_STEP_COUNT:
            raise NeuroNetError(
                f"{self.path} would exceed {MAX_STEP_COUNT:,} steps; lower MaxReplayBuffer or name a new file"
            )
        trajectory = deduplicate_series(trajectory, self.passes)
        self.passes.append(trajectory)
        self._is_modified = True
        return True

    def save(self, terms: SymbolTerms, deposit: float, max_lots: float) -> None:
        if not self._is_modified:
            return
        if is_bd_path(self.path):
            write_bd(self.path, self.all_passes)
            self.stored_passes, self.passes = index_bd(self.path)[0], []
        else:
            save_store(self.path, TrajectoryStore(terms, deposit, max_lots, self.passes))
        self._is_modified = False


def read_pool_terms(path: StrPath) -> SymbolTerms | None:
    """Return the terms stored in the pool at `path`, or None for a new pool or a .bd file."""
    return read_store_terms(path) if Path(path).exists() and not is_bd_path(path) else None


def _describe_bars(bars: Bars) -> str:
    return f"{format_timeframe(bars.timeframe)} with {bars.digits} digits{', synthetic' * bars.synthetic}"


def _is_duplicate(new: STrajectory, old: StoredPass | STrajectory) -> bool:
    if (len(new), new.profit) != (len(old), old.profit):
        return False
    if isinstance(old, StoredPass):
        return bool(new.profit)  # the same profit to the cent, over as many steps
    return bool((new.actions == old.actions).all() and new[0].account[-1] == old[0].account[-1])
