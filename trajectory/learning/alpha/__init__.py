"""Fitting the alpha model, a linear model of the next bar's move. docs/learning.md describes the method."""
