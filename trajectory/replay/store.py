"""The native trajectory format: each bar segment once, plus 64 bytes per step, in the model file container."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import NamedArrays, nest_arrays, read_model, write_model
from trajectory.bars.series import COLUMNS, Bars
from trajectory.features.standard import Indicators
from trajectory.replay.passes import ACCOUNT_SIZE, ACTION_SIZE, REWARD_SIZE, FeatureSeries, STrajectory
from trajectory.terms.symbol_terms import PositiveFloat, SymbolTerms

KIND, VERSION = "trajectories", 1
MAX_STEP_COUNT = 40_000_000
_WIDTHS = {"accounts": ACCOUNT_SIZE, "actions": ACTION_SIZE, "returns": REWARD_SIZE}
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


@dataclass
class TrajectoryStore:
    """Passes over one symbol and timeframe, with the latest run's terms, deposit and largest position."""

    terms: SymbolTerms
    deposit: float
    max_lots: float
    passes: list[STrajectory]


class _SeriesHeader(msgspec.Struct):
    bar_count: Count = msgspec.field(name="bars")
    window_length: Annotated[int, msgspec.Meta(ge=1, le=1 << 20)] = msgspec.field(name="history")


class _PassHeader(msgspec.Struct):
    series_index: Count = msgspec.field(name="series")
    first_row: Count
    step_count: Count = msgspec.field(name="steps")
    DiscountFactor: float


class _StoreContent(msgspec.Struct):
    version: int
    symbol: str
    timeframe: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)]
    digits: Annotated[int, msgspec.Meta(ge=0, le=12)]
    synthetic: bool
    terms: SymbolTerms
    deposit: PositiveFloat
    max_lots: PositiveFloat
    series: list[_SeriesHeader]
    passes: Annotated[list[_PassHeader], msgspec.Meta(min_length=1)]


def save_store(path: StrPath, store: TrajectoryStore) -> None:
    series = list({trajectory.series: None for trajectory in store.passes})
    if any(len(segment.discontinuities) or not segment.warm_up_count for segment in series):
        raise NeuroNetError(
            "passes read from a .bd file have no prices of their own, so they cannot be saved in a native store"
        )
    bars = series[0].bars
    content = _StoreContent(
        VERSION,
        bars.symbol,
        bars.timeframe,
        bars.digits,
        bars.synthetic,
        store.terms,
        store.deposit,
        store.max_lots,
        [_SeriesHeader(len(segment.bars), segment.window_length) for segment in series],
        [
            _PassHeader(
                series.index(trajectory.series), int(trajectory.rows[0]), len(trajectory), trajectory.DiscountFactor
            )
            for trajectory in store.passes
        ],
    )
    groups = {f"series{i}": {name: getattr(segment.bars, name) for name in COLUMNS} for i, segment in enumerate(series)}
    groups |= {
        f"pass{i}": {name: getattr(trajectory, name) for name in _WIDTHS} for i, trajectory in enumerate(store.passes)
    }
    write_model(path, KIND, content, nest_arrays(groups))


def load_store(path: StrPath, indicators: Indicators | None = None) -> TrajectoryStore:
    """Load the pool at `path`. States are computed from its bars with `indicators`, so it serves any settings."""
    content, arrays = _read_content(path)
    try:
        return _build_store(content, arrays, indicators or Indicators())
    except NeuroNetError as error:
        raise NeuroNetError(f"{path} is damaged: {error}") from None


def read_store_terms(path: StrPath) -> SymbolTerms:
    return _read_content(path)[0].terms


def _read_content(path: StrPath) -> tuple[_StoreContent, NamedArrays]:
    if not Path(path).is_file():
        raise NeuroNetError(f"the trajectory file {path} does not exist; `neuronet research` creates one")
    raw_content, arrays = read_model(path, KIND, dict[str, Any])
    if raw_content.get("version") != VERSION:
        raise NeuroNetError(
            f"{path} has trajectory format {raw_content.get('version')}, not {VERSION}: upgrade neuronet"
        )
    try:
        return msgspec.convert(raw_content, _StoreContent), arrays
    except msgspec.ValidationError as error:
        raise NeuroNetError(f"{path} is damaged: {error}") from None


def _build_store(content: _StoreContent, arrays: NamedArrays, indicators: Indicators) -> TrajectoryStore:
    def get_array(name: str, dtype: type, *shape: int) -> NDArray[Any]:
        values = arrays.get(name)
        if values is None or values.dtype != dtype or values.shape != shape or not np.isfinite(values).all():
            raise NeuroNetError(f"{name} is missing or malformed")
        return values

    series, passes = [], []
    for index, series_header in enumerate(content.series):
        time = get_array(f"series{index}/time", np.int64, series_header.bar_count)
        open_prices, high, low, close, volume, spread = (
            get_array(f"series{index}/{name}", np.float64, series_header.bar_count) for name in COLUMNS[1:]
        )
        bar_fields = content.symbol, content.timeframe, content.digits, content.synthetic
        series.append(
            FeatureSeries.from_bars(
                Bars(time, open_prices, high, low, close, volume, spread, *bar_fields, exact_spreads=True),
                indicators,
                series_header.window_length,
            )
        )
    for index, pass_header in enumerate(content.passes):
        accounts, actions, returns = (
            get_array(f"pass{index}/{name}", np.float32, pass_header.step_count, width)
            for name, width in _WIDTHS.items()
        )
        pass_series = series[pass_header.series_index] if pass_header.series_index < len(series) else None
        if (
            pass_series is None
            or not pass_series.window_length - 1
            <= pass_header.first_row
            < pass_header.first_row + pass_header.step_count
            <= len(pass_series.bars)
        ):
            raise NeuroNetError(f"pass {index + 1} lies outside its bars")
        rows = np.arange(pass_header.first_row, pass_header.first_row + pass_header.step_count)
        passes.append(STrajectory(pass_series, rows, accounts, actions, returns, pass_header.DiscountFactor))
    return TrajectoryStore(content.terms, content.deposit, content.max_lots, passes)
