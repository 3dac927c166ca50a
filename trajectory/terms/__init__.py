"""A symbol's trading terms and the costs of trading it."""

from trajectory.terms.symbol_terms import SymbolTerms, terms_for

__all__ = ["SymbolTerms", "terms_for"]
