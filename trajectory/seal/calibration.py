"""Maps a signal's strength to the probability that it is correct, fitted on held-out data."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

SIGNIFICANCE_LEVEL = 0.01
MIN_BLOCK_COUNT = 3


class ConfidenceCalibration(msgspec.Struct, frozen=True):
    """confidence = sigmoid(slope * strength). Without evidence of skill the slope is 0, which gives 50%."""

    slope: float = 0.0
    signal_count: int = msgspec.field(name="signals", default=0)
    hit_rate: float = 0.0
    p_value: float = 1.0

    def compute_confidence(self, strength: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * self.slope * np.abs(strength)), dtype=np.float64)

    def __str__(self) -> str:
        if not self.signal_count:
            return "no signal on the holdout, so confidence stays at 50%"
        outcome = (
            "confidence is calibrated on them" if self.slope else "no evidence of skill, so confidence stays at 50%"
        )
        return (
            f"{self.hit_rate:.1%} of {self.signal_count} holdout signals were right (p = {self.p_value:.2g}): {outcome}"
        )


def fit_calibration(strength: ArrayLike, is_correct: ArrayLike, block: ArrayLike) -> ConfidenceCalibration:
    """Fit a logistic curve through 50%, if the signals are correct significantly more often than chance.

    Signals close in time share their outcome, also across symbols. The test therefore counts time blocks of one horizon
    (`block` is each signal's block index), and allows for the correlation of adjacent blocks.
    """
    from scipy import optimize, special

    magnitude, is_hit = np.abs(np.asarray(strength, dtype=np.float64)), np.asarray(is_correct, dtype=np.float64)
    if not magnitude.any():
        return ConfidenceCalibration()
    block_sums = np.bincount(np.unique(np.asarray(block), return_inverse=True)[1], magnitude * (is_hit - 0.5))
    p_value, slope = 1.0, 0.0
    if len(block_sums) >= MIN_BLOCK_COUNT:
        residuals = block_sums - block_sums.mean()
        variance = (residuals @ residuals + 2 * max(0.0, residuals[1:] @ residuals[:-1])) / (len(block_sums) - 1)
        p_value = float(
            special.stdtr(len(block_sums) - 1, -block_sums.mean() / np.sqrt(variance / len(block_sums) + 1e-30))
        )
    if p_value < SIGNIFICANCE_LEVEL:
        normalized_magnitude = magnitude / magnitude.mean()
        solution = optimize.minimize_scalar(
            lambda scale: np.logaddexp(0, scale * normalized_magnitude * (1 - 2 * is_hit)).sum(),
            bounds=(0, 5),
            method="bounded",
        )
        slope = float(solution.x / magnitude.mean())
    return ConfidenceCalibration(slope, len(magnitude), float(is_hit.mean()), p_value)
