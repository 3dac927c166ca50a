"""The symbol terms, deposit, spread and position limit of a run, from its arguments and the model's metadata."""

import os
from dataclasses import dataclass

from neuronet.errors import NeuroNetError
from trajectory.agent.metadata import AgentMetadata
from trajectory.bars.series import Bars
from trajectory.orders.account import get_default_deposit
from trajectory.orders.rule import OrderRule, default_rule
from trajectory.terms.symbol_terms import SymbolTerms, terms_for


@dataclass(frozen=True)
class TradingConditions:
    """The resolved conditions. `metadata` is None for a model that does not exist yet."""

    metadata: AgentMetadata | None
    terms: SymbolTerms
    deposit: float
    max_lots: float | None  # None: the model's, scaled to the deposit
    spread: float | None  # fixed, in points; None: the bars' own

    def fit_order_rule(self, history: Bars) -> OrderRule:
        """Return the model's order rule under these conditions, or the default rule for `history`."""
        fit_rule = self.metadata.fit_order_rule if self.metadata else default_rule
        return fit_rule(history, self.terms, self.deposit, self.max_lots)


def resolve_conditions(
    metadata: AgentMetadata | None,
    bars: Bars,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    *,
    start: int = 0,
    source: object = None,
    for_training: bool = False,
) -> TradingConditions:
    """Take each value from its argument, else from `metadata`, else from the defaults at the bar `start`.

    If `source`, which `bars` were read from, is a path, the terms file beside it takes precedence over `metadata`.
    A stored fixed spread applies only `for_training`: a test pays the bars' own spread unless `spread` is given.
    """
    bar_files = [source] if isinstance(source, str | os.PathLike) else []
    terms = terms or terms_for(
        bars, None, bar_files, metadata.get_known_terms(bars.symbol) if metadata else None, start
    )
    if deposit is None and metadata:
        stored = metadata.select_symbol(terms.symbol)
        deposit = round(terms.convert_money(stored.deposit, stored.terms.currency, bars.open.item(start)), 2)
    elif deposit is None:
        deposit = get_default_deposit(terms.currency)
    if spread is None and metadata and for_training:
        spread = metadata.get_trained_spread(terms)
    if spread is not None and spread * terms.point >= bars.close.max():
        raise NeuroNetError(f"a spread of {spread:g} points exceeds the price; one point is {terms.point:g}")
    return TradingConditions(metadata, terms, deposit, max_lots, spread)
