"""Reads the trade history of an MQL5 Signal, and converts it to an order for each bar."""

import re
from dataclasses import dataclass

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Bars, Float64Array, format_time
from trajectory.bars.symbols import is_same_symbol
from trajectory.reader.dates import is_date, parse_timestamps
from trajectory.reader.names import normalize_name
from trajectory.reader.numbers import infer_decimal_separator, parse_numbers
from trajectory.reader.sources import read_tables
from trajectory.reader.table import NoTableError, Table

_DEFAULT_COLUMNS = ("time", "type", "volume", "symbol", "price", "volume", "time", "price")


@dataclass(frozen=True)
class SignalHistory:
    """Closed positions; each array has one element per position."""

    side: Float64Array  # 1 or -1
    lots: Float64Array
    open_time: Float64Array
    open_price: Float64Array
    close_time: Float64Array
    close_price: Float64Array


def read_signal(path: StrPath, symbol: str) -> SignalHistory:
    """Read the buys and sells of `symbol`. Balance rows, pending orders and open positions are skipped."""
    return SignalHistory(*np.concatenate(read_tables(path, lambda table, _: _parse_positions(table, symbol)), axis=1))


def _parse_positions(table: Table, symbol: str) -> Float64Array:
    header_rows = [
        [normalize_name(cell).removeprefix("open").removeprefix("close") for cell in row] for row in table.head
    ]
    header_index = next((i for i, row in enumerate(header_rows) if "type" in row and "symbol" in row), -1)
    names = (
        header_rows[header_index]
        if header_index >= 0
        else [*_DEFAULT_COLUMNS]
        if any(map(is_date, table.head[0][:1]))
        else []
    )
    column_indices = {
        name: [i for i, column_name in enumerate(names[: len(header_rows[0])]) if column_name == name]
        for name in _DEFAULT_COLUMNS
    }
    if len(column_indices["time"]) != 2 or len(column_indices["price"]) != 2 or not column_indices["volume"]:
        raise NoTableError(f"expected the history of a Signal, with the columns {', '.join(_DEFAULT_COLUMNS)}")
    if (
        column_indices["type"][0] > column_indices["symbol"][0]
        and column_indices["price"][0] < column_indices["time"][0]
    ):  # the columns are in reverse order
        column_indices = {name: columns[::-1] for name, columns in column_indices.items()}
    required_columns = sorted(i for columns in column_indices.values() for i in columns)
    cells = dict(zip(required_columns, table.read_columns(header_index + 1, required_columns), strict=True))
    deal_types, symbols = (
        [str(cell).strip() for cell in cells[column_indices[name][0]].to_pylist()] for name in ("type", "symbol")
    )
    side = np.array([{"buy": 1.0, "sell": -1.0}.get(deal_type.lower(), 0.0) for deal_type in deal_types])
    traded_symbols = sorted({name for name, row_side in zip(symbols, side, strict=True) if row_side})
    matching_symbols = [
        name for name in traded_symbols if is_same_symbol(name, symbol) or (not symbol and len(traded_symbols) == 1)
    ]
    if not matching_symbols:
        raise NeuroNetError(
            f"it has no trade in {symbol or 'the bars, which name no symbol'}, only in {traded_symbols[:8]}; "
            f"if the bars are of one of these, name it with --symbol {''.join(traded_symbols[:1])}"
        )

    def format_line(row: int) -> str:
        return f"line {header_index + row + 2}"

    for row, (deal_type, name) in enumerate(zip(deal_types, symbols, strict=True)):
        if name in matching_symbols and not re.fullmatch(
            r"(buy|sell)( ?(stop|limit))*|balance|credit", deal_type.lower()
        ):
            raise NeuroNetError(f"{format_line(row)}: {deal_type[:30]!r} is not Buy, Sell or a pending order")
    body = table.head[header_index + 1 :]
    decimal_separator = infer_decimal_separator(
        (row[i] for row in body for i in column_indices["price"] + column_indices["volume"]), (), table.separator
    )
    open_times, close_times = (
        parse_timestamps(cells[i], None, decimal_separator, False, format_line) for i in column_indices["time"]
    )
    open_prices, close_prices = (parse_numbers(cells[i], decimal_separator) for i in column_indices["price"])
    lots = np.fmin.reduce([parse_numbers(cells[i], decimal_separator) for i in column_indices["volume"]])
    is_closed = np.array([bool(str(cell or "").strip()) for cell in cells[column_indices["time"][1]].to_pylist()])
    rows = np.flatnonzero(np.isin(symbols, matching_symbols) & (side != 0) & is_closed)
    positions = np.array([side, lots, open_times, open_prices, close_times, close_prices])[:, rows]
    is_valid = ((positions[1:] > 0) & (positions[1:] < 1e12)).all(0) & (positions[4] >= positions[2])
    if not is_valid.all():
        raise NeuroNetError(
            f"{format_line(rows[is_valid.argmin()])}: a trade needs a volume, two prices and two times in order"
        )
    return positions


def compute_signal_orders(
    signal: SignalHistory, bars: Bars, spreads: Float64Array, point: float, start: int
) -> tuple[Float64Array, list[str]]:
    """Return the lots and the TP and SL in points to hold from each bar's open, and notes.

    A position is held from the open of its entry bar, if that is `start` or later. Its exit price is its TP if it
    gained, else its SL.
    """
    orders = np.zeros((len(bars), 6))
    first_bars = np.searchsorted(bars.time, signal.open_time - bars.timeframe, "right")
    end_bars = np.maximum(np.searchsorted(bars.time, signal.close_time), first_bars + 1)
    included_trades = np.flatnonzero((first_bars >= start) & (first_bars < len(bars)))
    if not len(included_trades):
        trade_period = (
            f"{format_time(signal.open_time.min())} to {format_time(signal.close_time.max())}"
            if len(first_bars)
            else "none is closed"
        )
        bar_period = f"{format_time(bars.time[start])} to {format_time(bars.time[-1])}"
        raise NeuroNetError(
            f"the Signal's trades ({trade_period}) are outside the bars that follow the warm-up ({bar_period})"
        )
    for trade in included_trades:
        position_rows, side = slice(first_bars[trade], end_bars[trade]), signal.side[trade]
        column = 0 if side > 0 else 3
        orders[position_rows, column] += signal.lots[trade]
        if signal.close_time[trade] < bars.time[-1] + bars.timeframe:  # a later exit is not known yet
            is_win = side * (signal.close_price[trade] - signal.open_price[trade]) > 0
            exit_distance = side * (
                (signal.close_price[trade] - bars.open[position_rows]) / point - (side > 0) * spreads[position_rows]
            )
            level = orders[position_rows, column + (1 if is_win else 2)]
            np.maximum(level, exit_distance if is_win else -exit_distance, out=level)

    notes = [f"trades outside the bars, skipped: {len(first_bars) - len(included_trades):,}"] * (
        len(included_trades) < len(first_bars)
    )
    bar, price = first_bars[included_trades], signal.open_price[included_trades]
    distance = np.maximum(price - bars.high[bar], bars.low[bar] - price) / point - 3 * spreads[bar]
    if np.mean(distance > (bars.high[bar] - bars.low[bar]) / point) > 0.5:
        notes.append("most of the Signal's prices are far from their bars; check that both use one time zone")
    return orders, notes
