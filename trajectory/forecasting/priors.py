"""The mixture of synthetic priors on which a forecaster is trained."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import TimestampArray
from trajectory.forecasting.disturbances import add_disturbances
from trajectory.forecasting.gaussian import sample_gaussian_processes
from trajectory.forecasting.markets import sample_activity, sample_prices
from trajectory.forecasting.seasons import sample_seasonal_series
from trajectory.forecasting.timeline import sample_times

GROUP_SIZE = 16  # series that share a prior, a timeframe and, if they are Gaussian processes, a kernel


def _sample_group(
    rng: np.random.Generator, timeframe: int, length: int, market_fraction: float
) -> tuple[Float64Array, TimestampArray]:
    times = np.stack([sample_times(rng, timeframe, length) for _ in range(GROUP_SIZE)])
    if rng.random() < market_fraction:
        return sample_prices(rng, GROUP_SIZE, length) if rng.random() < 0.5 else sample_activity(
            rng, timeframe, times
        ), times
    is_gaussian = rng.random() < 0.7
    series = (
        sample_gaussian_processes(rng, timeframe, GROUP_SIZE, length)
        if is_gaussian
        else sample_seasonal_series(rng, timeframe, times)
    )
    add_disturbances(rng, series)
    return series, times


def sample_series(
    rng: np.random.Generator, count: int, length: int, timeframes: Sequence[int], market_fraction: float
) -> tuple[Float64Array, TimestampArray]:
    """Return shuffled (count, length) values and times. 70% of the non-market series are Gaussian processes."""
    with threadpool_limits(1):  # thread synchronisation dominates on matrices this small
        groups = [
            _sample_group(rng, timeframe, length, market_fraction)
            for timeframe in rng.choice(timeframes, -(-count // GROUP_SIZE))
        ]
    order = rng.permutation(GROUP_SIZE * len(groups))[:count]
    return np.concatenate([values for values, _ in groups])[order], np.concatenate([t for _, t in groups])[order]
