from dataclasses import replace

import numpy as np

from experts.cli import main
from trajectory.backtest.market_data import MarketData
from trajectory.seal.adapter_metadata import AdapterMetadata, HoldoutMetrics, PromptTemplate
from trajectory.seal.calibration import ConfidenceCalibration
from trajectory.seal.scorer import LlmScorer
from trajectory.synthetic import synthetic_market
from trajectory.terms.symbol_terms import terms_for

MONDAY = 1_704_067_200  # 2024-01-01
FORWARD_BOUNDARY = "2024-04-08"  # the forward boundary in `bar_files`


def make_m15_bars(kind="walk", seed=0, bar_count=2500, symbol="SYNTHETIC"):
    """A synthetic market with M15 timestamps that skip weekends."""
    step = np.arange(bar_count)
    time = MONDAY + 900 * step + 2 * 86_400 * (step // 480)
    return replace(synthetic_market(kind, seed, bar_count), time=time, timeframe=900, symbol=symbol)


def make_market_data(bars, start=0, **overrides):
    return MarketData.from_bars(bars, start, terms_for(bars, overrides))


def run_seal(*arguments):
    return main(["seal", *map(str, arguments)])


class FakeScoringBackend:
    """A fake language model: `get_score(prompt)` is the score, or None for a timeout."""

    def __init__(self, get_score):
        self.get_score, self.requested_prompts = get_score, []

    def score_prompts(self, prompts):
        self.requested_prompts += prompts
        return ((prompt, score) for prompt in prompts if (score := self.get_score(prompt)) is not None)


def make_fake_scorer(directory, get_score, slope=1.0):
    metrics = HoldoutMetrics(2.0, 1.0, 1)
    directory.mkdir(exist_ok=True)
    AdapterMetadata(
        "base", PromptTemplate("", ""), "0", 900, "2024-01-01", metrics, metrics, 0.1, ConfidenceCalibration(slope)
    ).save(directory)
    scorer = LlmScorer(directory)
    scorer.backend = FakeScoringBackend(get_score)
    return scorer
