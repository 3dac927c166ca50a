"""A report's tabular data, as CSV files and as pandas frames."""

import csv
import io
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from experts.report.metrics import DealTable
from experts.report.portfolio import Portfolio
from experts.report.run import CLOSE_REASONS, AccountRun
from trajectory.backtest.signals import SignalArray, format_signals
from trajectory.terms.symbol_terms import SymbolTerms

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, NDArray[Any]]
FORMULA_PREFIXES = tuple("=+-@")


def build_equity_columns(portfolio: Portfolio) -> Columns:
    return {"time": portfolio.time.astype("datetime64[s]"), "balance": portfolio.balance, "equity": portfolio.equity}


def build_trade_columns(portfolio: Portfolio) -> Columns:
    tables = [_build_run_trade_columns(*pair) for pair in zip(portfolio.runs, portfolio.trades, strict=True)]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _build_run_trade_columns(run: AccountRun, trades: DealTable) -> Columns:
    # An averaged entry price and a fractional spread need more digits than the symbol has.
    digits = max(symbol_run.terms.digits for symbol_run in run.symbol_runs) + 3
    return {
        "open_time": trades["open_time"].astype("datetime64[s]"),
        "close_time": trades["time"].astype("datetime64[s]"),
        "side": np.where(trades["long"], "buy", "sell"),
        "lots": trades["lots"].round(8),
        "open_price": trades["open_price"].round(digits),
        "close_price": trades["price"].round(digits),
        **{name: trades[name] + 0.0 for name in ("profit", "commission", "swap", "spread")},
        "closed_by": np.array(CLOSE_REASONS)[trades["reason"]],
        "symbol": np.array([symbol_run.terms.symbol for symbol_run in run.symbol_runs])[trades["symbol_index"]],
        "fold": np.full(len(trades), run.fold),
        "seed": np.full(len(trades), run.seed),
        **{name: trades[name].round(digits) for name in ("sl", "tp")},
    }


def build_signal_columns(portfolio: Portfolio) -> Columns:
    parts = _list_signals(portfolio)
    signals, counts = np.concatenate([part[2] for part in parts]), [len(part[2]) for part in parts]
    return {
        "time": signals["time"].astype("datetime64[s]"),
        "symbol": np.repeat([terms.symbol for terms, _, _ in parts], counts),
        **{name: signals[name] for name in ("position", "sl", "tp")},
        "seed": np.repeat([seed for _, seed, _ in parts], counts),
    }


def _list_signals(portfolio: Portfolio) -> list[tuple[SymbolTerms, int, SignalArray]]:
    """Return (terms, seed, signals) for each symbol of each run. An account's signals are in the order of time."""
    runs = sorted(portfolio.runs, key=lambda run: (run.seed, run.fold))
    return [(symbol_run.terms, run.seed, symbol_run.signals) for run in runs for symbol_run in run.symbol_runs]


def build_frame(columns: Columns, index_name: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns).set_index(index_name).sort_index(kind="stable")


def format_trades_csv(portfolio: Portfolio) -> bytes:
    columns = build_trade_columns(portfolio)
    cells = {name: (values.astype(str) if "time" in name else values).tolist() for name, values in columns.items()}
    escaped_symbols = {symbol: _escape_formula(symbol) for symbol in portfolio.markets}
    cells["symbol"] = [escaped_symbols[symbol] for symbol in cells["symbol"]]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(cells)
    writer.writerows(zip(*cells.values(), strict=True))
    return text.getvalue().encode()


def format_signals_csv(portfolio: Portfolio) -> bytes:
    return format_signals(_list_signals(portfolio)).encode()


def format_equity_csv(portfolio: Portfolio) -> bytes:
    """Arrow writes a million rows ten times faster than the csv module."""
    import pyarrow as pa
    import pyarrow.csv

    file = io.BytesIO()
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.table(build_equity_columns(portfolio)), file, options)
    return file.getvalue()


def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe to each part that a spreadsheet would evaluate, whichever delimiter it splits at."""
    for delimiter in ";\t":
        parts = cell.split(delimiter)
        cell = delimiter.join(f"'{part}" if part.lstrip().startswith(FORMULA_PREFIXES) else part for part in parts)
    return cell
