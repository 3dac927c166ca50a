"""Runs of fixed policies, which need no training."""

import numpy as np

from benchmarks.reference_strategy import build_reference_policy
from experts.report import backtest_run
from trajectory.backtest.loop import backtest, position_policy
from trajectory.orders.rule import default_rule
from trajectory.synthetic import REFERENCE_STOP_DISTANCE, SPREAD, synthetic_market, yardstick_signal
from trajectory.terms.symbol_terms import terms_for

START_INDEX = 100


def run_backtest(bars, policy, spread=None, max_lots=None, **terms):
    terms = terms_for(bars, terms)
    return backtest(bars, START_INDEX, policy, terms, default_rule(bars, terms, None, max_lots), spread=spread)


def build_run(bars, fractions, **options):
    return backtest_run(
        run_backtest(bars, position_policy(np.broadcast_to(fractions, len(bars))), **options),
        bars,
        options.get("spread"),
    )


def build_reference_run(kind, seed, bar_count):
    bars = synthetic_market(kind, seed, bar_count)
    sl_fraction = REFERENCE_STOP_DISTANCE / default_rule(bars, terms_for(bars)).max_sl if kind == "stops" else 1
    return backtest_run(
        run_backtest(bars, build_reference_policy(yardstick_signal(kind, bars), SPREAD, sl_fraction)), bars
    )
