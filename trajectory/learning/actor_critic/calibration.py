"""Calibration of the Critic on held-out samples.

A net of this size overfits noise, so the Actor maximizes the Critic's value multiplied by the slope of the held-out
rewards on that value.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.ops import Loss

SUM_NAMES = ("cross_product", "value_square", "cross_square", "validation_count")
HOLDOUT_INTERVAL = 8  # one block of bars in this many is held out


def compute_holdout_masks(rows: NDArray[np.int64], bar_count: int, gamma: float) -> tuple[Float32Array, Float32Array]:
    """Return the training and validation masks of `rows`. A margin separates them, because outcomes overlap."""
    margin = round(1.5 / (1 - gamma))
    block_length = min(max(bar_count // (5 * HOLDOUT_INTERVAL), 4 * margin), 30 * margin)
    offset = rows % (HOLDOUT_INTERVAL * block_length) - block_length * (HOLDOUT_INTERVAL // 2)
    is_held_out, is_interior = (
        (offset >= 0) & (offset < block_length),
        (offset >= margin) & (offset < block_length - margin),
    )
    return np.float32(1) - is_held_out, is_interior.astype(np.float32)


def record_calibration_sums(value: Tensor, reward: Tensor, validation_mask: Tensor) -> dict[str, Loss]:
    value = validation_mask * value.detach()
    cross_product = value * reward.detach()
    terms = cross_product, value * value, cross_product * cross_product, validation_mask
    return {name: Loss(term) for name, term in zip(SUM_NAMES, terms, strict=True)}


def update_calibration_sums(
    sums: list[float],
    means: Mapping[str, float],
    sample_count: int,
    window_length: float,
    names: tuple[str, ...] = SUM_NAMES,
) -> list[float]:
    """Add the `means` of a round of `sample_count` samples to `sums`, which decay over `window_length` samples."""
    decay = np.exp(-sample_count / window_length)
    return [float(decay * previous + sample_count * means[name]) for name, previous in zip(names, sums, strict=True)]


def compute_overlap_factor(sample_count: float, bar_count: float, gamma: float) -> float:
    """Return the factor by which correlated outcomes of adjacent bars inflate the variance of a sum of samples."""
    return 1 + sample_count / bar_count * gamma / (1 - gamma)


def estimate_calibration_slope(
    prior_slope: float, prior_std: float, sums: list[float], gamma: float, bar_count: float
) -> float:
    """Return the posterior mean of the slope of rewards on values, clipped to [0, 1].

    `bar_count` is the number of bars from which the validation samples were drawn.
    """
    cross_product, value_square, cross_square, validation_count = sums
    if not value_square > 1e-30:
        return prior_slope
    overlap = compute_overlap_factor(validation_count, bar_count, gamma)
    slope, variance = cross_product / value_square, cross_square * overlap / value_square**2
    return min(max(prior_slope + (slope - prior_slope) * prior_std**2 / (prior_std**2 + variance), 0.0), 1.0)
