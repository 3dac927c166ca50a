"""The daily rollover, when spreads widen and the bid dips.

A market that trades around the clock opens its week at the rollover, so the weekend gaps give its time of day in any
time zone, and each weekend updates it for daylight saving. Without weekends, the earlier days' prices show it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.symbols import is_forex_symbol
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, WEEK, TimestampArray

LOOKBACK = 6 * WEEK  # the history that determines the window at a given time
MARGIN_BEFORE, MARGIN_AFTER = 30 * MINUTE, 70 * MINUTE
MAX_MASKED_TIMEFRAME = 4 * HOUR  # longer bars cannot avoid the window
_VOTING_WEEKS = 5
_MAX_SHIFT = 65 * MINUTE  # of one week's open or close: daylight saving, or a daily break of an hour
_MAX_DAILY_BREAK = 6 * HOUR
_FIRST_SATURDAY_EVENING = 2 * DAY + 18 * HOUR  # inside the weekend in every time zone
_DETECTION_DAYS, _MAX_DIP_DURATION = 35, 2 * HOUR
_MIN_DIP_SCORE = 4  # the t value of both the fall and the rise; a random walk reaches it on about one day in 5,000


class _Schedule(NamedTuple):
    """Window i applies from `change_times[i - 1]` until `change_times[i]`."""

    change_times: TimestampArray
    starts: NDArray[np.integer]  # times of day
    durations: NDArray[np.integer]  # 0 is no rollover


def find_weekends(bars: Bars) -> tuple[TimestampArray, TimestampArray]:
    """Return the close time before and the open time after each gap that spans a Saturday."""
    gaps = np.flatnonzero(np.diff(bars.time) >= DAY + bars.timeframe)
    closes, opens = bars.time[gaps] + bars.timeframe, bars.time[gaps + 1]
    is_weekend = closes + (_FIRST_SATURDAY_EVENING - closes) % WEEK < opens
    return closes[is_weekend], opens[is_weekend]


def subtract_times_of_day(times: TimestampArray | int, reference: TimestampArray | int) -> TimestampArray:
    """Return the signed difference of the times of day, from -12 to 12 hours."""
    return np.asarray((times - reference + DAY // 2) % DAY - DAY // 2)


def find_typical_time_of_day(times: TimestampArray) -> int:
    """Return the circular median of the times of day; the latest wins a tie."""
    candidates = times[::-1][:: len(times) // 500 + 1] % DAY
    return int(candidates[np.abs(subtract_times_of_day(candidates[:, None], candidates)).sum(1).argmin()])


def _find_window(closes: TimestampArray, opens: TimestampArray, is_forex: bool) -> tuple[int, int]:
    """Return (start time of day, duration) for the week after the last weekend; a duration of 0 is no rollover."""
    typical_open = find_typical_time_of_day(opens)  # holidays move single opens
    if not is_forex and np.abs(subtract_times_of_day(closes, typical_open)).min() > _MAX_DAILY_BREAK:
        return 0, 0
    shifts = subtract_times_of_day(np.array([typical_open, *opens[-2:], closes[-1]]), typical_open)
    shifts = shifts[np.abs(shifts) <= _MAX_SHIFT]
    return typical_open + int(shifts.min()) - MARGIN_BEFORE, int(np.ptp(shifts)) + MARGIN_BEFORE + MARGIN_AFTER


def _find_weekly_windows(closes: TimestampArray, opens: TimestampArray, is_forex: bool) -> _Schedule:
    first_weeks = np.searchsorted(opens, opens - (_VOTING_WEEKS - 1) * WEEK - DAY)
    weeks = [slice(first, last + 1) for last, first in enumerate(first_weeks)]
    starts, durations = np.array([_find_window(closes[week], opens[week], is_forex) for week in weeks], np.int32).T
    return _Schedule(opens[1:], starts, durations)


def _compute_slot_scores(bars: Bars) -> tuple[TimestampArray, Float64Array]:
    """Return each day's number, and the t value of the move into each time slot over the days that end with it."""
    days, day_indices = np.unique(bars.time[1:] // DAY, return_inverse=True)
    moves = np.zeros((len(days), DAY // bars.timeframe))
    moves[day_indices, bars.time[1:] % DAY // bars.timeframe] = np.diff(np.log(bars.open))
    scales = np.sqrt(np.sum(moves**2, axis=1) / np.bincount(day_indices))
    moves = np.clip(moves / np.maximum(scales, 1e-12)[:, None], -3, 3)
    first_days = np.searchsorted(days, days - _DETECTION_DAYS, "right")
    counts = (np.arange(len(days)) - first_days + 1)[:, None]

    def compute_means(values: Float64Array) -> Float64Array:
        totals = np.cumsum(np.vstack([np.zeros(values.shape[1]), values]), axis=0)
        return np.asarray((totals[1:] - totals[first_days]) / counts)

    means = compute_means(moves)
    variances = np.maximum(compute_means(moves**2) - means**2, 1)
    return days, means * np.sqrt(counts / variances)


def _detect_daily_windows(bars: Bars, is_forex: bool) -> _Schedule:
    """Find, from the days before each day, a recurring fall of the bid that reverts within `_MAX_DIP_DURATION`."""
    # MetaTrader servers roll over at midnight.
    default_start, default_duration = -MARGIN_BEFORE, (MARGIN_BEFORE + MARGIN_AFTER) * is_forex
    if not MINUTE <= bars.timeframe <= HOUR or DAY % bars.timeframe:
        return _Schedule(np.zeros(0, np.int64), np.array([default_start]), np.array([default_duration]))
    days, scores = _compute_slot_scores(bars)
    fall_slots = scores.argmin(axis=1)
    later_slots = (fall_slots[:, None] + np.arange(1, _MAX_DIP_DURATION // bars.timeframe + 1)) % scores.shape[1]
    rise_scores = np.take_along_axis(scores, later_slots, axis=1)
    is_detected = np.minimum(-scores.min(axis=1), rise_scores.max(axis=1)) > _MIN_DIP_SCORE
    lengths = np.maximum((rise_scores.argmax(axis=1) + 2) * bars.timeframe, MARGIN_AFTER)
    starts = np.where(is_detected, fall_slots * bars.timeframe - MARGIN_BEFORE, default_start)
    durations = np.where(is_detected, MARGIN_BEFORE + lengths, default_duration)
    return _Schedule((days + 1) * DAY, np.append(default_start, starts), np.append(default_duration, durations))


def compute_window_overlap(bars: Bars, times: TimestampArray, duration: int) -> NDArray[np.bool_]:
    """Return whether each interval of `duration` seconds from `times` overlaps the rollover window of `bars`."""
    is_forex = is_forex_symbol(bars.symbol)
    if len(bars) < 2 or bars.time[-1] - bars.time[0] < DAY or bars.timeframe > MAX_MASKED_TIMEFRAME and not is_forex:
        return np.zeros(len(times), bool)
    closes, opens = find_weekends(bars)
    schedule = _find_weekly_windows(closes, opens, is_forex) if len(opens) else _detect_daily_windows(bars, is_forex)
    indices = np.searchsorted(schedule.change_times, times, "right")
    limits = np.where(schedule.durations > 0, schedule.durations + duration - 1, 0)
    return np.asarray((times + (duration - 1) - schedule.starts[indices]) % DAY < limits[indices])


def compute_rollover_mask(bars: Bars, times: TimestampArray | None = None) -> NDArray[np.bool_]:
    """Return whether the bar that opens at each of `times` (default: `bars.time`) overlaps the daily rollover.

    `times` may lie after the last bar. The mask is all false above H4 and for a market without a rollover.
    """
    times = bars.time if times is None else np.atleast_1d(times)
    if bars.timeframe > MAX_MASKED_TIMEFRAME:
        return np.zeros(len(times), bool)
    return compute_window_overlap(bars, times, bars.timeframe)
