"""Download closed bars and symbol terms from the terminal."""

import dataclasses
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output, write_atomically
from trajectory.bars.series import Bars, format_time, format_timeframe
from trajectory.bars.timeframes import MINUTE, compute_close_times
from trajectory.terminal.connection import (
    RATES_DTYPE,
    USER_TERMS,
    Rates,
    Terminal,
    convert_rates_to_bars,
    get_timeframe_code,
    is_behind_tick,
)
from trajectory.terminal.paging import HistoryPager
from trajectory.terms.symbol_terms import SymbolTerms, get_terms_path, load_terms, save_terms

SAVE_INTERVAL_SECONDS = 60
FILE_DTYPE = np.dtype([*RATES_DTYPE.descr, ("open_spread", "i4")])  # `open_spread` is 0 where unknown


class Download(NamedTuple):
    bars: Bars  # all bars of the file
    new_bar_count: int
    is_stale: bool  # the terminal's bars ended before its current quote


def download_history(
    symbol: str,
    timeframe: int,
    out: StrPath,
    start: int | None = None,
    end: int | None = None,
    terminal_path: str | None = None,
) -> Download:
    """Extend the file `out` at both ends, and write the symbol's terms beside it. An interruption loses no bar."""
    from tqdm import tqdm

    get_timeframe_code(timeframe)
    path = Path(out)
    if path.suffix.lower() != ".csv":
        raise NeuroNetError(f"{path}: history is written as CSV, so the name must end in .csv")
    with lock_output(path), closing(Terminal(terminal_path)) as terminal:
        pager = HistoryPager(terminal, symbol, timeframe)
        terminal.select_symbol(symbol)
        current_bar = terminal.wait_for_rates(symbol, timeframe)[-1]
        is_stale = is_behind_tick(int(current_bar["time"]), terminal.call_api("symbol_info_tick", symbol), timeframe)
        end = int(current_bar["time"] if end is None else min(end, current_bar["time"]))
        source = f"{symbol} {format_timeframe(timeframe)} from {terminal.call_api('account_info').server}"
        file = _HistoryFile(path, source, terminal.fetch_terms(symbol, float(current_bar["close"])))
        stored_times, saved_at = file.merge_pages()["time"], terminal.get_monotonic_time()
        newer_pages = pager.iterate_forward(stored_times.item(-1), end) if len(stored_times) else ()
        older_pages = pager.iterate_backward(stored_times.item(0) if len(stored_times) else end, start)
        try:
            with tqdm(desc=f"{symbol} history", unit="bar", unit_scale=True, leave=False, disable=None) as progress:
                for page in chain(newer_pages, older_pages):
                    file.add_page(page)
                    progress.set_postfix_str(format_time(page["time"][0])[:10], refresh=False)
                    progress.update(len(page))
                    if terminal.get_monotonic_time() - saved_at > SAVE_INTERVAL_SECONDS:
                        file.save()
                        saved_at = terminal.get_monotonic_time()
                progress.set_postfix_str("opening spreads")
                _fill_open_spreads(terminal, symbol, timeframe, file.merge_pages())
        finally:
            file.save()
    rates = file.merge_pages()
    if not len(rates):
        raise NeuroNetError(f"the terminal has no closed bars of {source} in that period; check Max bars in chart")
    bars = convert_rates_to_bars(rates, symbol, timeframe, file.terms.digits)
    bars = dataclasses.replace(bars, open_spread=rates["open_spread"].astype(np.float64))
    return Download(bars, len(rates) - len(stored_times), is_stale)


def _fill_open_spreads(terminal: Terminal, symbol: str, timeframe: int, rates: Rates) -> None:
    """Where `open_spread` is unknown, set it to the spread of the bar's first M1 bar, if the terminal has that."""
    unknown = np.flatnonzero(rates["open_spread"] == 0)
    if timeframe == MINUTE:
        rates["open_spread"][unknown] = rates["spread"][unknown]
    elif len(unknown):
        open_times = rates["time"][unknown]
        close_times = compute_close_times(open_times, timeframe)
        terminal.wait_for_rates(symbol, MINUTE)
        for page in HistoryPager(terminal, symbol, MINUTE).iterate_backward(close_times.item(-1), open_times.item(0)):
            minutes = page[np.minimum(page["time"].searchsorted(open_times), len(page) - 1)]
            # The open prices differ where the M1 history begins in the middle of a bar.
            is_first = (open_times <= minutes["time"]) & (minutes["time"] < close_times)
            is_first &= minutes["open"] == rates["open"][unknown]
            rates["open_spread"][unknown[is_first]] = minutes["spread"][is_first]


class _HistoryFile:
    """The CSV file and its terms. An existing file must be an earlier download from the same `source`."""

    def __init__(self, path: Path, source: str, terms: SymbolTerms) -> None:
        self._path, self._source, self.terms = path, source, terms
        self._pages = [np.empty(0, FILE_DTYPE)]
        if path.exists():
            terms_path = get_terms_path(path)
            if not terms_path.exists() or (saved := load_terms(terms_path)).source != source:
                raise NeuroNetError(f"{path} is not an earlier download of {source}: choose another --out")
            self._pages = [_read_rates(path)]
            user_fields = {name: getattr(saved.terms, name) for name in USER_TERMS if name not in saved.terms.assumed}
            assumed = tuple(name for name in terms.assumed if name not in user_fields)
            self.terms = msgspec.structs.replace(terms, assumed=assumed, **user_fields)

    def add_page(self, page: Rates) -> None:
        rows = np.zeros(len(page), FILE_DTYPE)
        rows[list(RATES_DTYPE.names or ())] = page
        self._pages.append(rows)

    def merge_pages(self) -> Rates:
        """Return all rows in time order. Changes to the array are saved."""
        if len(self._pages) > 1:
            self._pages = [np.concatenate(sorted(self._pages, key=lambda page: page["time"][:1].tolist()))]
        return self._pages[0]

    def save(self) -> None:
        import pyarrow as pa
        import pyarrow.csv

        rates = self.merge_pages()
        if not len(rates):
            return
        columns = {name: np.ascontiguousarray(rates[name]) for name in FILE_DTYPE.names or ()}
        columns["time"] = columns["time"].astype("datetime64[s]")
        save_terms(self.terms, get_terms_path(self._path), self._source)
        with write_atomically(self._path) as file:
            pyarrow.csv.write_csv(pa.table(columns), file)


def _read_rates(path: Path) -> Rates:
    """Read the file strictly. It will be rewritten, so no row may be repaired or dropped."""
    import pyarrow as pa
    import pyarrow.csv

    names = list(FILE_DTYPE.names or ())
    types = {name: pa.from_numpy_dtype(FILE_DTYPE[name]) for name in names} | {"time": pa.timestamp("s")}
    modified_error = NeuroNetError(f"{path} was changed since it was downloaded: choose another --out")
    try:
        table = pyarrow.csv.read_csv(
            path, convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
        )
    except pa.ArrowInvalid:
        raise modified_error from None
    if table.column_names not in (names, names[:-1]):  # format version 1 has no `open_spread`
        raise modified_error
    rates = np.zeros(len(table), FILE_DTYPE)
    for name in table.column_names:
        rates[name] = table[name].to_numpy().astype(FILE_DTYPE[name])
    if np.any(np.diff(rates["time"]) <= 0):
        raise modified_error
    return rates
