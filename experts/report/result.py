"""The value that `run_test`, `evaluate`, `search` and `write_report` return."""

import html
from functools import cached_property
from typing import TYPE_CHECKING, Any

from experts.report.metrics import JsonObject
from experts.report.page import render_report_page
from experts.report.portfolio import Portfolio
from experts.report.tables import build_equity_columns, build_frame, build_signal_columns, build_trade_columns

if TYPE_CHECKING:
    import pandas as pd


def embed_page(page: str) -> str:
    """Return an inline frame, which isolates the styles and scripts of `page` from the notebook's."""
    style = "width: 100%; height: 800px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


class Report(dict[str, Any]):
    """The content of report.json. Attributes give its tables as frames, and a notebook displays it as the page."""

    def __init__(self, content: JsonObject, portfolio: Portfolio) -> None:
        super().__init__(content)
        self.portfolio = portfolio

    @cached_property
    def equity(self) -> "pd.DataFrame":
        """Balance and equity at each bar's close, indexed by the bar's open time."""
        return build_frame(build_equity_columns(self.portfolio), "time")

    @cached_property
    def trades(self) -> "pd.DataFrame":
        """The rows of trades.csv, indexed by `close_time`."""
        return build_frame(build_trade_columns(self.portfolio), "close_time")

    @cached_property
    def signals(self) -> "pd.DataFrame":
        """The target positions and levels of signals.csv, indexed by `time`."""
        return build_frame(build_signal_columns(self.portfolio), "time")

    def _repr_html_(self) -> str:
        return embed_page(render_report_page(self.portfolio, self))
