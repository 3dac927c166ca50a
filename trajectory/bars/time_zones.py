"""Time zone differences between series, from the time of day at which their weeks open and close."""

import msgspec
import numpy as np

from trajectory.bars.rollover import (
    MAX_MASKED_TIMEFRAME,
    find_typical_time_of_day,
    find_weekends,
    subtract_times_of_day,
)
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, WEEK, compute_weekdays, format_time_of_day

_WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
# Days of the year on which the United States and Europe agree on daylight saving.
_SUMMER_DAYS, _WINTER_DAYS = range(98, 274), (*range(313, 367), *range(66))


class WeekSchedule(msgspec.Struct, frozen=True):
    """When the trading week typically opens and closes in one season."""

    season: str  # "summer", "winter", or "" for weeks in which daylight saving differs between countries
    open: int  # seconds since Sunday 00:00
    close: int  # time of day


def compute_week_schedules(bars: Bars) -> tuple[WeekSchedule, ...]:
    """Return one schedule for each season in `bars`; none if the bars have no weekend or are longer than H4."""
    if bars.timeframe > MAX_MASKED_TIMEFRAME:
        return ()
    closes, opens = find_weekends(bars)
    is_regular = opens - closes < 4 * DAY
    closes, opens = closes[is_regular], opens[is_regular]
    dates = opens.astype("datetime64[s]").astype("datetime64[D]")
    days = (dates - dates.astype("datetime64[Y]")).astype(np.int64)
    seasons = np.select([np.isin(days, _SUMMER_DAYS), np.isin(days, _WINTER_DAYS)], ["summer", "winter"], "")
    schedules = []
    for season in sorted(set(seasons.tolist()), reverse=True):
        rows = seasons == season
        open_time = find_typical_time_of_day(opens[rows])
        weekday = np.bincount(compute_weekdays(opens[rows & (opens % DAY == open_time)])).argmax()
        schedules.append(WeekSchedule(season, int(weekday) * DAY + open_time, find_typical_time_of_day(closes[rows])))
    return tuple(schedules)


def describe_time_zone_shift(
    schedules: tuple[WeekSchedule, ...], label: str, reference_schedules: tuple[WeekSchedule, ...], reference_label: str
) -> str:
    """Return a sentence if the week both opens and closes at shifted times, else an empty string."""
    pairs = [(actual, expected) for actual in schedules for expected in reference_schedules]
    same_season = [(actual, expected) for actual, expected in pairs if actual.season == expected.season != ""]
    min_shift = 25 * MINUTE if same_season else HOUR + 25 * MINUTE
    for actual, expected in same_season or pairs[:1]:
        open_shift = (actual.open - expected.open + WEEK // 2) % WEEK - WEEK // 2
        close_shift = int(subtract_times_of_day(actual.close, expected.close))
        # Another session of the same time zone moves the two ends by different amounts.
        if min(abs(open_shift), abs(close_shift)) >= min_shift and abs(open_shift - close_shift) <= HOUR + 10 * MINUTE:
            hours = round(min(open_shift, close_shift, key=abs) / HOUR * 2) / 2
            return (
                f"the time zone differs by {hours:+g} h: the week opens on {_format_week_time(actual.open)} {label}, "
                f"and on {_format_week_time(expected.open)} {reference_label}"
            )
    return ""


def _format_week_time(seconds: int) -> str:
    return f"{_WEEKDAY_NAMES[seconds // DAY]} {format_time_of_day(seconds)}"
