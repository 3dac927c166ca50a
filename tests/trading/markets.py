"""Small bar series for worked examples."""

import numpy as np

from trajectory.bars.series import Bars, parse_time
from trajectory.terms.symbol_terms import SymbolTerms

MONDAY = parse_time("2024-01-08")
EURUSD = SymbolTerms("EURUSD", 5, currency_base="EUR", currency_profit="USD")


def make_bars(rows, spread=10, timeframe=60, symbol="EURUSD", digits=5):
    """Build bars from (open, high, low, close) rows, starting on a Monday."""
    bar_count = len(rows)
    prices = np.array(rows, float).T
    spreads = np.broadcast_to(np.array(spread, float), bar_count)
    return Bars(
        MONDAY + timeframe * np.arange(bar_count), *prices, np.full(bar_count, 50.0), spreads, symbol, timeframe, digits
    )


def make_flat_bars(bar_count, price=1.1, **fields):
    return make_bars([(price,) * 4] * bar_count, **fields)
