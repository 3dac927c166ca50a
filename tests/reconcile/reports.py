"""Write Strategy Tester reports from a list of deals."""

import html

import openpyxl

from trajectory.bars.timeframes import format_time


def format_money(amount):
    return f"{amount:,.2f}".replace(",", " ")


def build_rows(deals, deposit=10_000.0):
    """Return a report's rows, with headings in another language than English."""
    rows = [
        ["Währung:", "USD"],
        ["Einzahlung:", format_money(deposit)],
        ["Hebel:", "1:100"],
        [],
        ["Zeit", *"BCDEFGHIJKLM"],
    ]
    rows.append(
        ["1971.01.01 00:00:00", "1", "", "balance", *[""] * 4, "0.00", "0.00", *[format_money(deposit)] * 2, ""]
    )
    balance = deposit
    for number, deal in enumerate(deals, 2):
        balance = round(balance + deal.commission + deal.swap + deal.profit, 2)
        time = format_time(deal.time).replace("-", ".").replace("T", " ")
        deal_type, direction = "buy" if (deal.side > 0) == deal.entry else "sell", "in" if deal.entry else "out"
        amounts = map(format_money, (deal.commission, deal.swap, deal.profit, balance))
        rows.append(
            [time, str(number), deal.symbol, deal_type, direction, f"{deal.lots:g}", f"{deal.price:.5f}", str(number),
             *amounts, "<td> & comment"]
        )  # fmt: skip
    totals = (sum(getattr(deal, name) for deal in deals) for name in ("commission", "swap", "profit"))
    return [*rows, ["", *map(format_money, (*totals, balance)), ""], []]


def write_report(path, rows, encoding="utf-16"):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        lines = ("<tr>" + "".join(f"<td><b>{html.escape(cell)}</b></td>" for cell in row) + "</tr>\n" for row in rows)
        path.write_text(f"<html><body><table>{''.join(lines)}</table></body></html>", encoding)
    return path
