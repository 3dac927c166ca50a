"""Read the deals of a Strategy Tester report, HTML or XLSX. Rows are recognised by shape: headings are translated."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.timeframes import parse_time
from trajectory.orders.broker import BUY, SELL
from trajectory.reader.table import decode_stream

MAX_REPORT_BYTES = 1 << 29  # uncompressed; several hundred thousand deals
DEAL_COLUMN_COUNT = 13
DEAL_SIDES = {"buy": BUY, "sell": SELL}
DIRECTIONS = "in", "out", "in/out", "out by"
MONEY_TOLERANCE = 0.021  # four amounts, each rounded to cents
_TIME = re.compile(r"\d{4}[.-]\d\d[.-]\d\d \d\d:\d\d(:\d\d)?")
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE]-\d\d)?")
Row = list[str]


class ReportedDeal(NamedTuple):
    time: int
    symbol: str
    side: int  # the position's, so BUY for the deal that closes a long
    entry: bool
    lots: float
    price: float
    commission: float
    swap: float
    profit: float


@dataclass(frozen=True)
class StrategyTesterReport:
    deposit: float
    currency: str  # empty if the report does not name it
    deals: list[ReportedDeal]
    other_charges: float  # the sum of the rows that are not trades, such as a daily commission

    @property
    def net_profit(self) -> float:
        return round(sum(deal.profit + deal.swap + deal.commission for deal in self.deals) + self.other_charges, 2)


def read_tester_report(path: StrPath) -> StrategyTesterReport:
    """Raise NeuroNetError unless the file has a complete Deals table whose balances add up."""
    try:
        rows = _read_xlsx_rows(Path(path)) if Path(path).suffix.lower() == ".xlsx" else _read_html_rows(Path(path))
        return _parse_rows(rows)
    except NeuroNetError as error:
        raise NeuroNetError(f"{path}: {error}") from None


class _TableParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self._is_in_cell = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "tr":
            self.rows.append([])
            self._is_in_cell = False
        elif tag in ("td", "th") and self.rows:
            self.rows[-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag: str) -> None:
        self._is_in_cell &= tag not in ("td", "th", "tr")

    def handle_data(self, data: str) -> None:
        if self._is_in_cell:
            self.rows[-1][-1] += data


def _validate_size(byte_count: int) -> None:
    if byte_count > MAX_REPORT_BYTES:
        raise NeuroNetError(f"the report has {byte_count:,} bytes; the limit is {MAX_REPORT_BYTES:,}")


def _read_html_rows(path: Path) -> list[Row]:
    _validate_size(path.stat().st_size)
    parser = _TableParser()
    with path.open("rb") as file, decode_stream(file) as text:
        parser.feed(text.read())
    return [[cell.strip() for cell in row] for row in parser.rows]


def _read_xlsx_rows(path: Path) -> list[Row]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
        try:
            _validate_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()  # the terminal's stored range omits the totals row
            return [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]
        except NeuroNetError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise NeuroNetError(f"the file is damaged or not an XLSX workbook ({error})") from None


def _parse_number(text: str) -> float:
    digits = "".join(text.split())  # thousands are separated by spaces
    if not _NUMBER.fullmatch(digits):
        raise NeuroNetError(f"expected a number, got {text[:40]!r}")
    return float(digits)


def _is_deal_row(row: Row) -> bool:
    has_deal_width = len(row) >= DEAL_COLUMN_COUNT and not any(row[DEAL_COLUMN_COUNT:])
    return has_deal_width and bool(_TIME.fullmatch(row[0]))


def _is_deposit_row(row: Row) -> bool:
    return _is_deal_row(row) and not row[2] and not any(row[4:8]) and bool(row[10]) and row[10] == row[11]


def _parse_rows(rows: Sequence[Row]) -> StrategyTesterReport:
    first = next((index for index, row in enumerate(rows) if _is_deposit_row(row)), None)
    if first is None:
        raise NeuroNetError(
            "no Deals table that starts with a deposit; expected an HTML or XLSX report from the Strategy Tester's "
            "Backtest tab"
        )
    end = next((index for index in range(first, len(rows)) if not _is_deal_row(rows[index])), len(rows))
    deposit = balance = _parse_number(rows[first][11])
    deals, other_charges = [], 0.0
    for row in rows[first + 1 : end]:
        try:
            commission, swap, profit, next_balance = map(_parse_number, row[8:12])
            if abs(balance + commission + swap + profit - next_balance) > MONEY_TOLERANCE:
                raise NeuroNetError(f"its amounts do not lead from the balance {balance:.2f} to {next_balance:.2f}")
            if row[4] or row[5]:
                deals.append(_parse_deal(row, commission, swap, profit))
            else:
                other_charges += commission + swap + profit
        except NeuroNetError as error:
            raise NeuroNetError(f"deal {row[1][:20]} is damaged: {error}") from None
        balance = next_balance
    totals = [cell for cell in rows[end] if cell] if end < len(rows) else []
    if len(totals) != 4 or abs(_parse_number(totals[-1]) - balance) > MONEY_TOLERANCE:
        raise NeuroNetError(f"the Deals table is truncated: no totals row follows deal {rows[end - 1][1][:20]}")
    return StrategyTesterReport(deposit, next(_find_currencies(rows[:first]), ""), deals, round(other_charges, 2))


def _parse_deal(row: Row, commission: float, swap: float, profit: float) -> ReportedDeal:
    time, _, symbol, deal_type, direction, lots, price = row[:7]
    if deal_type not in DEAL_SIDES or direction not in DIRECTIONS:
        raise NeuroNetError(f"expected buy or sell, in or out, got {deal_type[:20]!r}, {direction[:20]!r}")
    is_entry = direction == "in"
    side = DEAL_SIDES[deal_type] if is_entry else -DEAL_SIDES[deal_type]
    if not (volume := _parse_number(lots)) > 0:
        raise NeuroNetError(f"expected a positive volume, got {lots}")
    return ReportedDeal(
        parse_time(time), symbol, side, is_entry, volume, _parse_number(price), commission, swap, profit
    )


def _find_currencies(rows: Sequence[Row]) -> Iterator[str]:
    """The settings end with the rows currency, deposit and leverage, each a label and a value."""
    values = [cells[1] for row in rows if len(cells := [cell for cell in row if cell]) == 2]
    for currency, leverage in zip(values, values[2:], strict=False):
        if re.fullmatch(r"[A-Z]{3,4}", currency) and re.fullmatch(r"1:\d+", leverage):
            yield currency
