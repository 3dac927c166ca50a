"""`signals.csv`: a back-test's target positions and levels, which the MQL5 expert replays in the Strategy Tester."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.timeframes import parse_time
from trajectory.terms.symbol_terms import SymbolTerms

SignalArray = NDArray[Any]
SIGNAL_DTYPE = np.dtype(
    [
        ("time", np.int64),  # the bar's open, at which the orders were placed
        ("position", np.float64),  # long minus short lots after the orders
        ("sl", np.float64),  # a price; 0 is no level, and NaN means that no order of this bar carried levels
        ("tp", np.float64),
        ("trail_after", np.int32),  # bars for which a new or resized position keeps its levels
        ("timeframe", np.int32),  # seconds
    ]
)
SIGNAL_HEADER = "time,symbol,position,sl,tp,trail_after,timeframe,seed"
_NUMBER = r"\d{1,15}(?:\.\d{1,24})?(?:e[-+]\d\d?)?"
_ROW_PATTERN = re.compile(
    rf"(\d{{4}}\.\d\d\.\d\d \d\d:\d\d(?::\d\d)?),([ -+\--~]*),(-?{_NUMBER}),(?:({_NUMBER}),({_NUMBER})|,),"
    r"(\d{1,9}),([1-9]\d{0,8}),(\d{1,19})",
    re.ASCII,
)


def format_signal_symbol(symbol: str) -> str:
    """Return `symbol` as ASCII that needs no CSV quoting and that a spreadsheet does not read as a formula."""
    return re.sub(r"^[^A-Za-z0-9#$._]|[^A-Za-z0-9#$._ &+()!/^-]", "_", symbol)


def format_signals(runs: Iterable[tuple[SymbolTerms, int, SignalArray]]) -> str:
    """Return the text of signals.csv for `runs`, each of which is (terms, seed, signals)."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    content = io.BytesIO()
    for terms, seed, signals in runs:
        times = pa.array(signals["time"].astype("datetime64[s]")).cast(pa.string())
        columns = {
            "time": pc.replace_substring(times, "-", "."),
            "symbol": pa.repeat(format_signal_symbol(terms.symbol), len(signals)),
            "position": signals["position"],
            **{name: pa.array(signals[name].round(terms.digits), from_pandas=True) for name in ("sl", "tp")},
            **{name: signals[name] for name in ("trail_after", "timeframe")},
            "seed": pa.repeat(seed, len(signals)),
        }
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), content, options)
    return f"{SIGNAL_HEADER}\n{content.getvalue().decode('ascii')}"


def read_signals(path: StrPath) -> tuple[bytes, dict[tuple[str, int], SignalArray]]:
    """Validate the signals.csv at `path`. Return its content as the expert needs it, and its rows by (symbol, seed)."""
    header, *lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines() or [""]
    if header != SIGNAL_HEADER:
        raise NeuroNetError(f"{path} is not a report's signals.csv: expected the header {SIGNAL_HEADER}")
    rows: dict[tuple[str, int], list[tuple[Any, ...]]] = {}
    for line_number, line in enumerate(lines, 2):
        if not line:
            continue
        try:
            if not (match := _ROW_PATTERN.fullmatch(line)):
                raise ValueError("expected a row such as 2024.01.08 00:01:00,EURUSD,-0.5,1.1012,1.0987,5,60,0")
            time, symbol, position, sl, tp, trail_after, timeframe, seed = match.groups("nan")
            row = parse_time(time), float(position), float(sl), float(tp), int(trail_after), int(timeframe)
            run = rows.setdefault((symbol, int(seed)), [])
            if run and row[0] < run[-1][0]:
                raise ValueError(f"the time {time} is before that of the previous row of {symbol}")
        except (ValueError, NeuroNetError) as error:
            raise NeuroNetError(f"{path}, line {line_number}: {error}") from None
        run.append(row)
    if not rows:
        raise NeuroNetError(f"{path} has no rows: the back-test made no trade")
    content = "\r\n".join([header, *filter(None, lines), ""]).encode("ascii")
    return content, {key: np.array(run, SIGNAL_DTYPE) for key, run in rows.items()}
