"""Market-like priors. The article names such series without defining them; these definitions are the project's."""

import numpy as np

from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY, MINUTE, TimestampArray
from trajectory.features.indicators import compute_decayed_sum
from trajectory.forecasting.seasons import sample_periodic_functions

WALK, TREND, REVERSAL, CONSOLIDATION, IMPULSE = range(5)


def _sample_segment(rng: np.random.Generator) -> Float64Array:
    """Return 20 to 120 cumulative price changes of one regime."""
    kind, side, moves = rng.integers(5), 2 * rng.integers(2) - 1, rng.normal(size=rng.integers(20, 121))
    strength, deviation = rng.uniform(0.05, 0.3), 2 ** rng.uniform(-1, 1)
    if kind == CONSOLIDATION:
        return deviation * compute_decayed_sum(moves, 1 - strength)
    if kind in (TREND, REVERSAL):
        moves += side * strength
    if kind == REVERSAL:
        moves[len(moves) // 2 :] -= 2 * side * strength
    if kind == IMPULSE:
        moves[0] += side * rng.uniform(3, 8)
    return deviation * np.cumsum(moves)


def sample_prices(rng: np.random.Generator, count: int, length: int) -> Float64Array:
    """Return (count, length) concatenated random walks, trends, reversals, consolidations and impulses."""
    segments, total_length = [np.zeros(1)], 0
    while total_length < count * length:
        segments.append(segments[-1][-1] + _sample_segment(rng))
        total_length += len(segments[-1])
    return np.concatenate(segments)[: count * length].reshape(count, length)


def sample_activity(rng: np.random.Generator, timeframe: int, times: TimestampArray) -> Float64Array:
    """Return volume-like series: log-normal around a daily profile, with a mean-reverting level."""
    column_shape = len(times), 1
    phases, period = (times % DAY // MINUTE, DAY // MINUTE) if timeframe < DAY else (times // DAY % 7, 7)
    logarithm = rng.uniform(0, 1.2, column_shape) * sample_periodic_functions(
        rng, phases, period, rng.uniform(0.5, 2, column_shape), 8
    )
    for decay in rng.uniform(0, 0.8), 1 - 10 ** rng.uniform(-2.5, -1):
        shocks = rng.standard_t(6, times.shape[::-1])
        shocks[1:] *= np.sqrt(1 - decay**2)
        logarithm += rng.uniform(0.02, 0.3, column_shape) * compute_decayed_sum(shocks, decay).T
    return np.asarray(np.exp(logarithm))
