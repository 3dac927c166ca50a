"""SEAL on synthetic markets, with an ablation of its parts: `python -m benchmarks.seal_planted [MARKET...]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from experts.commands.seal import run_test
from trajectory.backtest.market_data import MarketData
from trajectory.seal.backtest import backtest_strategy
from trajectory.seal.decision import SealStrategy
from trajectory.seal.settings import SealSettings
from trajectory.seal.train import train_seal
from trajectory.synthetic import SPREAD, synthetic_market

MARKETS = "walk", "momentum", "reversion", "cycle"
SEEDS = range(5)
TRAINING_BARS, TEST_BARS, LOTS = 30_000, 20_000, 1.0
VARIANTS = {
    "full": SealSettings(),
    "adversary": SealSettings(adversary=False),
    "curriculum": SealSettings(curriculum=False),
    "evolution": SealSettings(evolution=False, population=1),
}


def measure_market(kind: str, directory: Path) -> None:
    """Print the default agent's row, and for each spread the profit lost by disabling each part.

    The parts are compared on every signal: otherwise the confidence gate, a hard threshold, would hide their effect.
    """
    reports, spreads = [], (SPREAD, 3 * SPREAD)
    net_profits = np.zeros((len(spreads), len(VARIANTS), len(SEEDS)))
    for seed in SEEDS:
        bars = synthetic_market(kind, seed, TRAINING_BARS + TEST_BARS)
        for column, (name, settings) in enumerate(VARIANTS.items()):
            model = train_seal(
                [MarketData.from_bars(bars[:TRAINING_BARS])], directory / f"{kind}-{seed}-{name}", settings, seed
            )
            if name == "full":
                reports.append(
                    run_test(SealStrategy(settings, model), [MarketData.from_bars(bars, TRAINING_BARS)], max_lots=LOTS)
                )
            ungated = SealStrategy(replace(settings, min_prob=0), model)
            for row, spread in enumerate(spreads):
                run = backtest_strategy(
                    ungated, [MarketData.from_bars(bars, TRAINING_BARS, spread=spread)], max_lots=LOTS
                )
                net_profits[row, column, seed] = run.history.equity[-1] - run.history.deposit
    profits, trades = (", ".join(f"{report[key]:.0f}" for report in reports) for key in ("net_profit", "trades"))
    print(f"| {kind} | {profits} | {trades} | {sum(report['edge'] for report in reports)} of {len(SEEDS)} |")
    for spread, (full_model, *ablated) in zip(spreads, net_profits, strict=True):
        gains = [f"{gain.mean():+.0f} ± {gain.std(ddof=1) / len(gain) ** 0.5:.0f}" for gain in full_model - ablated]
        print(f"| {kind} | {spread} | {full_model.mean():.0f} | {' | '.join(gains)} |")


if __name__ == "__main__":
    print("| market | net profit by seed | trades | edge found |")
    print(f"| market | spread | {' | '.join(VARIANTS)} |")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for market in sys.argv[1:] or MARKETS:
            measure_market(market, Path(temporary_directory))
