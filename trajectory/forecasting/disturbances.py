"""Step and spike disturbances, which Mamba4Cast applies to a small fraction of its synthetic series."""

import math

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Float64Array


def sample_step_factors(rng: np.random.Generator, length: int) -> Float64Array:
    """Return one factor per bar, piecewise constant between random break points."""
    kind = rng.random()
    if kind < 0.1:
        breaks = np.sort(rng.integers(1, int(0.9 * length), rng.integers(1, 3)))
        factors = rng.uniform(0.1, 2, len(breaks) + 1)
    else:
        if kind < 0.5:
            breaks = np.linspace(0, length, rng.integers(3, 7) + 2)[1:-1].astype(np.int64)
        else:
            breaks = np.cumsum(np.tile(rng.integers(1, length // 2, 2), length // 2))
        factors = np.resize([rng.uniform(0.4, 0.8), rng.uniform(1, 2)], len(breaks) + 1)
    return np.asarray(factors[np.searchsorted(breaks, np.arange(length), "right")])


def _sample_half_width(rng: np.random.Generator, length: int) -> int:
    probabilities = (1.0,) if length < 120 else (0.7, 0.3) if length < 250 else (0.4, 0.45, 0.15)
    return 1 + int(rng.choice(len(probabilities), p=probabilities))


def sample_spikes(
    rng: np.random.Generator, length: int, peaks: NDArray[np.int64] | None = None, is_intermittent: bool = False
) -> Float64Array:
    """Return +-(1 + triangular spikes). If `peaks` is None, they are regular, intermittent or uniformly random."""
    half_width, is_large = _sample_half_width(rng, length), rng.random() < 0.3
    if peaks is None:
        kind = rng.random()
        is_intermittent = kind < 0.5 and length >= 64
        if kind < 0.9:
            spacing = int(rng.integers(math.ceil(40 * half_width / 3), 40 * half_width))
            peaks = np.arange(int(rng.integers(spacing)), length, spacing)
        else:
            peaks = rng.integers(0, length, rng.integers(4, min(max(length // (6 * half_width), 6), 20)))
    if is_intermittent:
        group = rng.integers(2, max(3, int(0.7 * len(peaks))))
        peaks = peaks[np.arange(len(peaks)) % group < rng.integers(math.ceil(0.4 * group), group)]
    amplitudes = np.zeros(length)
    amplitudes[peaks] = rng.uniform(*((2.5, 5) if is_large else (0.5, 2)), len(peaks))
    shape = 1 + np.convolve(amplitudes, half_width - np.abs(np.arange(1 - half_width, half_width)), "same")
    return shape if rng.random() < 0.7 else -shape


def apply_spikes(series: Float64Array, shape: Float64Array, scale_up: bool) -> Float64Array:
    """Multiply `series` by upward spikes if `scale_up`, else by downward spikes; add spikes of the other sign."""
    return series * shape if (shape[0] > 0) == scale_up else series + shape + 1


def add_disturbances(rng: np.random.Generator, series: Float64Array) -> None:
    """In place, apply steps to at most 5% of the rows and spikes to as many; replace a few rows by spikes."""
    count, length = series.shape
    probability = rng.uniform(0, 0.05)
    for row in np.flatnonzero(rng.random(count) < probability):
        series[row] *= sample_step_factors(rng, length)
    for row in np.flatnonzero(rng.random(count) < probability):
        series[row] = apply_spikes(series[row], sample_spikes(rng, length), scale_up=False)
    for row in np.flatnonzero(rng.random(count) < 0.05 * probability):
        series[row] = sample_spikes(rng, length)
