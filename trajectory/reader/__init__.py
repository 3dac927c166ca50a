"""The reader of bars. docs/bars.md lists what it accepts, repairs and rejects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.context import attach_context
from trajectory.bars.series import Bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.timeframes import TimeLike, convert_time, format_time, parse_timeframe
from trajectory.reader.options import BarTime, ReadOptions

if TYPE_CHECKING:
    import pandas as pd

    from trajectory.reader.rows import SourceBars

__all__ = ["BarSource", "convert_bars", "read_bars", "read_context", "read_symbols"]

type BarSource = Bars | pd.DataFrame | StrPath


def read_bars(
    sources: Any,
    symbol: str | None = None,
    timeframe: int | str | None = None,
    columns: Sequence[str] = (),
    end: TimeLike | None = None,
    *,
    bar_time: BarTime | None = None,
    keep_splits: bool = False,
) -> Bars:
    """Read the bars of one symbol from a path, a DataFrame or the terminal's rates, or from a list of these.

    `timeframe` resamples upward. `columns` names further numeric columns for `Bars.extra`. Rows from `end` on are
    dropped before any price is used. `bar_time` says whether a row's time is the bar's "open" or "close" (default: by
    the file's format). `keep_splits` disables the adjustment for stock splits.
    """
    options = ReadOptions(symbol, columns, None if end is None else convert_time(end), bar_time, keep_splits)
    parts = _read_parts(sources, options)
    named_parts = [part for part in parts if part.bars.symbol]
    for part in named_parts[1:]:
        if not is_same_symbol(part.bars.symbol, named_parts[0].bars.symbol):
            raise NeuroNetError(
                f"{named_parts[0].name} holds {named_parts[0].bars.symbol} and {part.name} holds {part.bars.symbol}; "
                "expected the files of one symbol"
            )
    return _build_series(parts, symbol or (named_parts[0].bars.symbol if named_parts else ""), timeframe, options)


def read_symbols(
    sources: Any,
    timeframe: int | str | None = None,
    end: TimeLike | None = None,
    columns: Sequence[str] = (),
    *,
    bar_time: BarTime | None = None,
    keep_splits: bool = False,
) -> dict[str, Bars]:
    """Read the files of several symbols and join those of each. Every file must name its symbol."""
    options = ReadOptions(None, columns, None if end is None else convert_time(end), bar_time, keep_splits)
    groups: dict[str, list[SourceBars]] = {}
    for part in _read_parts(sources, options):
        symbol = next(
            (group_symbol for group_symbol in groups if is_same_symbol(group_symbol, part.bars.symbol)),
            part.bars.symbol,
        )
        groups.setdefault(symbol, []).append(part)
    if "" in groups and len(groups) > 1:
        raise NeuroNetError(f"the name {groups[''][0].name!r} shows no symbol; rename it like EURUSD_M15.csv")
    return {symbol: _build_series(parts, symbol, timeframe, options) for symbol, parts in groups.items()}


def read_context(bars: BarSource, sources: Any, end: TimeLike | None = None, **options: Any) -> Bars:
    """Return `bars` with other symbols in `Bars.context`.

    `sources` is a list of files, or a dict from symbol to bars, DataFrame or file. `options` go to the reader.
    """
    bars = convert_bars(bars)
    if isinstance(sources, dict):
        return attach_context(bars, {symbol: convert_bars(source) for symbol, source in sources.items()})
    sources = list(sources) if isinstance(sources, list | tuple) else [sources]
    context = {source.symbol: source for source in sources if isinstance(source, Bars)}
    if unread := [source for source in sources if not isinstance(source, Bars)]:
        context |= read_symbols(unread, end=end, **options)
    return attach_context(bars, context)


def convert_bars(source: BarSource, columns: Sequence[str] = ()) -> Bars:
    """Return `source` if it is a `Bars`, else read it. Every other numeric column of a DataFrame goes to `extra`."""
    if isinstance(source, Bars):
        return source
    options = ReadOptions(columns=columns, all_columns=hasattr(source, "reset_index"))
    if not options.all_columns:
        return read_bars(source, columns=columns)
    parts = _read_parts(source, options)
    return _build_series(parts, parts[0].bars.symbol, None, options)


def _read_parts(sources: Any, options: ReadOptions) -> "list[SourceBars]":
    # Arrow is slow to import, and some commands read no bars.
    from trajectory.reader.rows import read_part
    from trajectory.reader.sources import read_tables

    return read_tables(sources, lambda table, name: read_part(table, name, options))


def _build_series(parts: "list[SourceBars]", symbol: str, timeframe: int | str | None, options: ReadOptions) -> Bars:
    from trajectory.reader.join import join_parts

    if options.end is not None and not any(len(part.bars) for part in parts):
        raise NeuroNetError(f"{parts[0].name or 'the table'} has no bar before {format_time(options.end)}")
    seconds = parse_timeframe(timeframe) if isinstance(timeframe, str) else timeframe
    return join_parts(parts, symbol, seconds, options)
