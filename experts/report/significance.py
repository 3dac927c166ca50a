"""Significance of a back-test's profit. An edge must pass two tests, so its p-value is the larger of theirs.

1. Profit test: the profit after costs is above zero, by a block bootstrap.
2. Timing test: the profit is above that of the same positions shifted in time. They keep their size, side, duration
   and costs but carry no information on the market. A constant position in a trend passes only the first test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Bars, Float64Array

ALPHA = 0.05
POWER = 0.8
MIN_BARS = 100
MAX_VARIANTS = 200  # the corrected significance level must stay well above 1 / RESAMPLE_COUNT
RESAMPLE_COUNT = 19_999
MIN_SHIFT = 500  # bars; after a shorter backward shift, positions would trade the moves that they were computed from
IN_SAMPLE_REASON = "the model trained on these bars, so its result here shows nothing"
LATER_TRAINING_REASON = "the model trained on later bars than these, so its result may contain look-ahead"

Exposures = Sequence[tuple[Bars, Float64Array]]
"""For each symbol, its bars and the money per unit of price that is held from each bar's open."""


@dataclass(frozen=True)
class SignificanceResult:
    """`verdict` in report.json."""

    edge: bool
    text: str
    net_profit: float
    low: float  # bounds of the net profit's confidence interval
    high: float
    confidence: float  # level of that interval, corrected for `variants`
    p_value: float  # all three p-values are two-sided and multiplied by `variants`
    p_profit: float
    p_timing: float
    variants: int
    shifted_mean: float  # net profit of the shifted positions
    shifted_low: float
    shifted_high: float


def assess_significance(
    profit: Float64Array, costs: float, exposures: Exposures, variants: int = 1, invalid_reason: str = ""
) -> SignificanceResult:
    """Apply both tests.

    profit: the change of equity on each bar, after costs, summed over seeds and symbols, which are not independent.
    costs: the total money paid.
    variants: the number of strategies that were compared on these bars.
    invalid_reason: if not empty, why this back-test cannot show an edge.
    """
    net_profit, alpha = float(profit.sum()), ALPHA / variants
    totals = bootstrap_totals(profit)
    shifted_profits = compute_shifted_profits(exposures) - costs
    p_profit = compute_p_value(totals <= 0, variants)
    p_timing = compute_p_value(shifted_profits >= net_profit - 1e-9 * abs(net_profit), variants)
    p_value = max(p_profit, p_timing)
    low, high = np.quantile(totals, [alpha / 2, 1 - alpha / 2]).tolist()
    if not invalid_reason and len(profit) < MIN_BARS:
        invalid_reason = f"at least {MIN_BARS} bars are required"
    has_edge = p_value < ALPHA and not invalid_reason
    if invalid_reason:
        conclusion = f"No verdict: {invalid_reason}"
    elif has_edge:
        conclusion = "An edge on these bars: the profit after costs is more than chance or the market's drift explains"
    elif net_profit <= 0:
        conclusion = "No edge: the agent lost money after costs"
    elif p_profit >= ALPHA:
        conclusion = "No edge shown: the agent made money, but no more than chance explains"
    else:
        conclusion = "No edge shown: the agent made money, but its positions do about as well at other times"
    if profit.any():
        interval = f"{100 * (1 - alpha):.4g}% interval {low:,.2f} to {high:,.2f}"
        correction = f", corrected for {variants} variants" if variants > 1 else ""
        text = f"{conclusion}. Net profit {net_profit:,.2f}, {interval}, p = {p_value:.2g}{correction}."
    else:
        text = f"{conclusion}. The agent made no trade." if invalid_reason else "No edge: the agent made no trade."
    shifted_low, shifted_high = np.quantile(shifted_profits, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    return SignificanceResult(
        has_edge, text, net_profit, low, high, 1 - alpha, p_value, p_profit, p_timing, variants,
        float(shifted_profits.mean()), shifted_low, shifted_high,
    )  # fmt: skip


def compute_p_value(is_extreme: NDArray[np.bool_], comparison_count: int) -> float:
    """Return the two-sided, Bonferroni-corrected p-value. `is_extreme` marks the resamples in one tail."""
    return min(1.0, 2 * comparison_count * (1 + int(is_extreme.sum())) / (1 + len(is_extreme)))


def compute_detectable_t(variants: int) -> float:
    """Return the expected t statistic at which the profit test reaches POWER."""
    return NormalDist().inv_cdf(1 - ALPHA / variants / 2) + NormalDist().inv_cdf(POWER)


def sum_blocks(profit: Float64Array) -> Float64Array:
    """Sum `profit` over 30 to 200 contiguous blocks, which absorb the dependence between adjacent bars."""
    block_count = min(len(profit), max(30, min(math.isqrt(len(profit)), 200)))
    return np.add.reduceat(profit, np.arange(block_count) * len(profit) // block_count)


def bootstrap_totals(profit: Float64Array) -> Float64Array:
    """Return the total profit of each of RESAMPLE_COUNT block resamples."""
    blocks = sum_blocks(profit)
    return np.asarray(np.random.default_rng(0).choice(blocks, (RESAMPLE_COUNT, len(blocks))).sum(1))


def compute_price_moves(bars: Bars) -> Float64Array:
    """Return the change of price from each bar's open to the next open, or to the last close."""
    return np.diff(bars.open, append=bars.close[-1])


def compute_shifted_profits(exposures: Exposures) -> Float64Array:
    """Return the profit before costs at each circular shift except the shortest. All symbols shift together."""
    max_bar_count = max(len(bars) for bars, _ in exposures)
    min_shift = min(MIN_SHIFT, max_bar_count // 4)
    shifts = np.arange(min_shift, max_bar_count - min_shift)
    profits = np.zeros(len(shifts))
    for bars, exposure in exposures:
        spectrum = np.fft.rfft(compute_price_moves(bars)) * np.fft.rfft(exposure).conj()
        profits += np.fft.irfft(spectrum, len(bars))[shifts * len(bars) // max_bar_count]
    return profits
