"""A series of bid bars of one symbol and timeframe, oldest first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.bars.timeframes import (
    DAY,
    MINUTE,
    MONTH,
    TimeLike,
    TimestampArray,
    build_time_index,
    compute_open_times,
    convert_time,
    format_time,
    format_timeframe,
    parse_time,
    parse_timeframe,
)

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Bars", "Float64Array", "format_time", "format_timeframe", "parse_time", "parse_timeframe", "write_bars"]

Float64Array = NDArray[np.float64]
type TimeOrIndex = TimeLike  # an integer is a bar index; any other value is a date
PRICE_COLUMNS = ("open", "high", "low", "close")
MAX_DIGITS = 15
COLUMNS = ("time", *PRICE_COLUMNS, "tick_volume", "spread")


@dataclass(frozen=True, eq=False, repr=False)
class Bars:
    time: TimestampArray  # open times, strictly increasing
    open: Float64Array
    high: Float64Array
    low: Float64Array
    close: Float64Array
    tick_volume: Float64Array  # all 0 if the source has no volume
    spread: Float64Array  # the minimum within the bar, in points; 0 where unknown
    symbol: str = ""  # empty if unknown
    timeframe: int = 60  # seconds
    digits: int = 5
    synthetic: bool = False
    notes: tuple[str, ...] = ()  # the reader's repairs and assumptions
    extra: dict[str, Float64Array] = field(default_factory=dict)
    open_spread: Float64Array | None = None  # the spread at the open, in points; 0 where unknown
    exact_spreads: bool = False  # `spread` is what an order pays: no estimate or rollover surcharge applies
    context: "dict[str, Bars]" = field(default_factory=dict)  # other symbols, aligned row for row

    @property
    def point(self) -> float:
        return float(f"1e-{self.digits}")

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Bars":
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in COLUMNS},
            extra={name: values[rows] for name, values in self.extra.items()},
            open_spread=None if self.open_spread is None else self.open_spread[rows],
            context={symbol: bars[rows] for symbol, bars in self.context.items()},
        )

    def __str__(self) -> str:
        name = f"{self.symbol} {format_timeframe(self.timeframe)}".strip()
        period = f", {format_time(self.time[0])} to {format_time(self.time[-1])}" if len(self) else ""
        return f"{len(self):,} {'synthetic ' if self.synthetic else ''}bars of {name}{period}"

    def __repr__(self) -> str:
        return f"<{self}>"

    def index(self, time: TimeLike) -> int:
        """Return the index of the first bar that opens at or after `time`, or the bar count if there is none."""
        return int(np.searchsorted(self.time, convert_time(time)))

    def resolve_index(self, start: TimeOrIndex) -> int:
        """Return `start` if it is an integer, else the index of the first bar at or after that date."""
        if isinstance(start, int | np.integer):
            return int(start)
        if (index := self.index(start)) == len(self):
            raise NeuroNetError(f"no bar opens at or after {start}: got {self}")
        return index

    def to_frame(self) -> "pd.DataFrame":
        """Return the bars as a DataFrame with a time index, which `read_bars` converts back."""
        import pandas as pd

        columns = _collect_columns(self)
        frame = pd.DataFrame(columns, index=build_time_index(columns.pop("time")))
        frame.attrs["symbol"] = self.symbol
        return frame

    def resample(self, timeframe: int | str) -> "Bars":
        """Aggregate to a longer `timeframe`, on the terminal's bar boundaries."""
        seconds = parse_timeframe(timeframe) if isinstance(timeframe, str) else timeframe
        if seconds == self.timeframe or not len(self):
            return replace(self, timeframe=seconds)
        if (DAY if seconds == MONTH else seconds) % self.timeframe or seconds < self.timeframe:
            actual, requested = format_timeframe(self.timeframe), format_timeframe(seconds)
            raise NeuroNetError(f"{requested} bars cannot be built from {actual} bars; provide a shorter timeframe")
        return aggregate_bars(self, compute_open_times(self.time, seconds), seconds)


def aggregate_bars(bars: Bars, open_times: TimestampArray, timeframe: int) -> Bars:
    """Merge consecutive bars with equal `open_times`. Spreads keep the first bar's value, extra columns the last's."""
    first = np.flatnonzero(np.diff(open_times, prepend=open_times[0] - 1))
    last = np.append(first[1:], len(bars)) - 1
    open_spread = bars.spread if bars.open_spread is None and bars.timeframe <= MINUTE else bars.open_spread
    return replace(
        bars,
        time=open_times[first],
        open=bars.open[first],
        high=np.fmax.reduceat(bars.high, first),
        low=np.fmin.reduceat(bars.low, first),
        close=bars.close[last],
        tick_volume=np.add.reduceat(bars.tick_volume, first),
        spread=bars.spread[first],
        open_spread=None if open_spread is None else open_spread[first],
        timeframe=timeframe,
        extra={name: values[last] for name, values in bars.extra.items()},
        context={symbol: aggregate_bars(other, open_times, timeframe) for symbol, other in bars.context.items()},
    )


def concatenate_bars(parts: Sequence[Bars]) -> Bars:
    """Concatenate the rows of `parts` in the given order. The metadata is that of the last part."""
    last = parts[-1]
    open_spread = None
    if any(part.open_spread is not None for part in parts):
        open_spread = np.concatenate([np.zeros(len(p)) if p.open_spread is None else p.open_spread for p in parts])
    return replace(
        last,
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS},
        extra={name: np.concatenate([part.extra[name] for part in parts]) for name in last.extra},
        open_spread=open_spread,
        exact_spreads=all(part.exact_spreads for part in parts),
        context={symbol: concatenate_bars([part.context[symbol] for part in parts]) for symbol in last.context},
    )


def infer_digits(*prices: Float64Array) -> int:
    """Return the fewest decimals that represent 99% of the prices, allowing for float32 rounding."""
    sample = np.concatenate([column[:: len(column) // 20_000 + 1] for column in prices])
    max_digits = compute_max_digits(sample)

    def find_digits(restore: Callable[[Float64Array], NDArray[Any]], tolerance: Float64Array) -> int:
        fits = (np.abs(sample - restore(sample.round(digits))) <= tolerance for digits in range(max_digits))
        return next((digits for digits, is_close in enumerate(fits) if np.mean(is_close) >= 0.99), max_digits)

    written_digits = find_digits(np.asarray, 1e-13 * sample)
    # 24.799999 is 24.8 stored as float32 and printed with 6 decimals; 12000.1234 is not the float32 of 12000.123.
    return min(
        written_digits,
        find_digits(lambda values: values.astype(np.float32), 0.51 * 10.0**-written_digits + 1e-13 * sample),
    )


def compute_max_digits(prices: Float64Array) -> int:
    """Return the decimals beyond which `prices` hold only floating-point noise."""
    magnitude = np.floor(np.log10(np.median(np.abs(prices[:: len(prices) // 1000 + 1]))))
    return int(np.clip(7 - magnitude, 10, MAX_DIGITS))


def infer_tick_size(bars: Bars) -> float:
    """Return the step that divides all prices, or 0 if it is one point or there are too few distinct prices."""
    points = np.unique((np.append(bars.open[-5000:], bars.close[-5000:]) / bars.point).round().astype(np.int64))
    step = int(np.gcd.reduce(points)) if len(points) >= 30 else 1
    return round(step * bars.point, bars.digits) if step > 1 else 0.0


def _collect_columns(bars: Bars) -> dict[str, NDArray[Any]]:
    """Return the columns under the names from which the reader restores `exact_spreads` and `synthetic`."""
    columns = {name: getattr(bars, name) for name in COLUMNS}
    if bars.exact_spreads:
        columns["exact_spread"] = columns.pop("spread")
    elif bars.open_spread is not None:
        columns["open_spread"] = bars.open_spread
    return columns | bars.extra | ({"synthetic": np.ones(len(bars), np.int8)} if bars.synthetic else {})


def write_bars(bars: "Bars | pd.DataFrame", path: StrPath) -> None:
    """Write `bars` as a CSV file. Synthetic bars get a `synthetic` column."""
    import pyarrow as pa
    import pyarrow.csv

    with write_atomically(path) as file:
        if isinstance(bars, Bars):
            pyarrow.csv.write_csv(pa.table(_collect_columns(bars) | {"time": bars.time.astype("datetime64[s]")}), file)
        else:
            bars.to_csv(file)
