"""The input of a back-test for one symbol."""

from collections.abc import Sequence
from dataclasses import dataclass

from trajectory.bars.series import Bars, Float64Array, TimeOrIndex
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.symbol_terms import SymbolTerms, terms_for


@dataclass(frozen=True)
class MarketData:
    """One symbol's bars and trading costs. The bars before index `start` are only history."""

    bars: Bars
    start: int
    terms: SymbolTerms
    spreads: Float64Array  # in points, one per bar of `bars`
    cost_note: str = ""
    fixed_spread: float | None = None  # the one from which `spreads` was computed, if any

    @staticmethod
    def from_bars(
        bars: BarSource, start: TimeOrIndex = 0, terms: SymbolTerms | None = None, spread: float | None = None
    ) -> "MarketData":
        """Charge the default spreads of `bars`, or a fixed `spread` in points."""
        bars = convert_bars(bars)
        start = bars.resolve_index(start)
        terms = terms or terms_for(bars, start=start)
        spreads = compute_spreads(bars, terms, spread)
        return MarketData(bars, start, terms, spreads, describe_costs(bars, terms, spread, start), spread)


def join_cost_notes(markets: Sequence[MarketData]) -> str:
    """Return the cost note that all `markets` share, or else one line per symbol."""
    if len({market.cost_note for market in markets}) == 1:
        return markets[0].cost_note
    return "\n".join(f"{market.bars.symbol}: {market.cost_note}" for market in markets)
