"""Timestamps for synthetic series and for the future bars of a forecast."""

import numpy as np

from trajectory.bars.timeframes import DAY, HOUR, MONTH, WEEK, TimestampArray

TIMESTAMP_LIMIT = 1 << 32  # the device holds times as unsigned 32-bit seconds
FIRST_MONDAY = 4 * DAY
TRADING_WEEK = 5 * DAY


def _add_months(time: int, steps: TimestampArray) -> TimestampArray:
    months = np.datetime64(time, "s").astype("datetime64[M]") + steps.astype("timedelta64[M]")
    return np.asarray(months.astype("datetime64[s]"), np.int64)


def sample_times(rng: np.random.Generator, timeframe: int, count: int) -> TimestampArray:
    """Return `count` times from a random date. Half of the daily and intraday series skip weekends."""
    steps = np.arange(count, dtype=np.int64)
    if timeframe == MONTH:
        return _add_months(int(rng.integers(TIMESTAMP_LIMIT - count * 31 * DAY)), steps)
    times: TimestampArray = (
        rng.integers((TIMESTAMP_LIMIT // WEEK - 2) * TRADING_WEEK // timeframe - count) + steps
    ) * timeframe
    if timeframe > DAY or rng.random() < 0.5:
        return times
    return FIRST_MONDAY + times // TRADING_WEEK * WEEK + times % TRADING_WEEK


def compute_future_times(time: TimestampArray, timeframe: int, steps: TimestampArray) -> TimestampArray:
    """Return the open times `steps` bars after `time[-1]`, assuming the trading hours of the last three weeks."""
    last, per_week = int(time[-1]), round(WEEK / timeframe)
    if timeframe == MONTH:
        return _add_months(last, steps)
    if last - time[0] < WEEK:
        return last + steps * timeframe
    recent = time[np.searchsorted(time, last - 3 * WEEK) :]
    is_open = np.zeros(per_week, bool)
    is_open[(np.rint((recent - last) / timeframe).astype(np.int64) - 1) % per_week] = True
    slots = np.flatnonzero(is_open) + 1
    weeks, slot = np.divmod(steps - 1, len(slots))
    return np.asarray(last + weeks * WEEK + slots[slot] * timeframe)


def infer_period(time: TimestampArray, timeframe: int) -> int:
    """Return the typical bar count of a day; below M15, of an hour; for D1, of a week; above D1, of a year."""
    if timeframe > DAY:
        return 12 if timeframe == MONTH else 52
    cycle = WEEK if timeframe == DAY else DAY if 4 * timeframe >= HOUR else HOUR
    counts = np.unique(time[-5000:] // cycle, return_counts=True)[1][1:-1]
    return int(np.quantile(counts, 0.75, method="lower")) if len(counts) else cycle // timeframe
