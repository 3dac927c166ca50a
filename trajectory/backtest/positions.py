"""The back-test of a position series without stops, as the report's baselines run it."""

import numpy as np
from numpy.typing import NDArray

from trajectory.backtest.account_loop import AccountHistory, simulate_account
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.simulator import Simulator
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import DAY
from trajectory.orders.rule import HELD, OrderRule, Reason, place_orders
from trajectory.terms.symbol_terms import SymbolTerms

MIN_SAMPLE_COUNT = 1000  # evenly spaced bars that are always simulated, for the equity curve


def backtest_positions(
    bars: Bars,
    start: int,
    terms: SymbolTerms,
    spread: Float64Array,
    fractions: NDArray[np.floating],
    max_lots: float,
    deposit: float,
) -> AccountHistory:
    """Hold `fractions[i]` (-1 to 1) of `max_lots` from the open of bar `start + i`, whose spread is `spread[i]`.

    Orders are placed only where `fractions` changes, so a position that is stopped out stays closed until then.
    Bars that cannot cause a deal are skipped; the result's `time` lists the simulated ones.
    """
    market = MarketData(bars[start:], 0, terms, spread)
    rule = OrderRule(max_lots, 1, 1, optional_stops=True)
    is_change = np.diff(fractions, prepend=0) != 0

    def simulate_rows(is_selected: NDArray[np.bool_]) -> AccountHistory:
        simulator = Simulator(deposit, terms)

        def apply_fraction(closed_index: int) -> Reason:
            if not is_change.item(closed_index + 1):
                return HELD
            fraction = fractions.item(closed_index + 1)
            action = max(fraction, 0), 0, 0, max(-fraction, 0), 0, 0
            return place_orders(simulator, terms.symbol, rule, action, bars.timeframe)

        return simulate_account(simulator, [market], [apply_fraction], rows=[np.flatnonzero(is_selected)])

    is_required = is_change.copy()
    is_required[np.linspace(0, len(fractions) - 1, MIN_SAMPLE_COUNT).astype(np.int64)] = True
    if terms.swap_long or terms.swap_short:
        is_required |= np.diff(market.bars.time // DAY, prepend=0) != 0
    is_new_worst, is_worst = _find_adverse_extremes(market, fractions, is_required)
    # The worst bar between two required bars shows whether there is a stop-out. Only then is its exact bar needed.
    history = simulate_rows(is_required | is_worst)
    if any(deal.reason == "stop out" for deal in history.deals):
        return simulate_rows(is_required | is_new_worst)
    return history


def _find_adverse_extremes(
    market: MarketData, fractions: NDArray[np.floating], is_segment_start: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the bars with the worst price for the position: so far in their segment, and in all of it."""
    bars = market.bars
    adverse_price = np.where(fractions > 0, bars.low, -bars.high - market.spreads * market.terms.point)
    segment = np.cumsum(is_segment_start)
    # Each segment lies below all earlier ones, so that one running minimum restarts in each.
    key = np.unique(adverse_price, return_inverse=True)[1] - segment * len(bars)
    is_new_worst = (np.diff(np.minimum.accumulate(key), prepend=0) < 0) & (fractions != 0)
    rows = np.flatnonzero(is_new_worst)
    is_worst = np.zeros(len(bars), bool)
    is_worst[rows[np.diff(segment[rows], append=-1) != 0]] = True
    return is_new_worst, is_worst
