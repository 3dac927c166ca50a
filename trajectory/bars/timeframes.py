"""Timestamps and timeframes. A timestamp is an integer count of seconds since 1970 in the bars' own time zone."""

import re
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError

if TYPE_CHECKING:
    import pandas as pd

TimestampArray = NDArray[np.int64]
type TimeLike = int | str | date | np.integer | np.datetime64
MINUTE, HOUR, DAY, WEEK, MONTH = 60, 3600, 86400, 7 * 86400, 30 * 86400
SUNDAY, MONDAY, FRIDAY, SATURDAY = 0, 1, 5, 6
_UNIT_SECONDS = {"MN": MONTH, "W": WEEK, "D": DAY, "H": HOUR, "M": MINUTE, "S": 1}
_UNIT_ALIASES = {"MIN": "M", "MO": "MN"}
_FIRST_SUNDAY = 3 * DAY


def parse_timeframe(text: str) -> int:
    """Return the seconds in `M5`, `PERIOD_H1`, `15min`, `4h` or, in MetaTrader 4's notation, `60` minutes."""
    match = re.fullmatch(r"(?:PERIOD_)?(\d{0,5})([A-Z]*)(\d{0,5})", text.strip().upper())
    if match and (match[1] or match[2]) and not (match[1] and match[3]):
        unit = _UNIT_SECONDS.get(_UNIT_ALIASES.get(match[2], match[2] or "M"), 0)
        seconds = unit * int(match[1] or match[3] or 1)
        if seconds in (WEEK, MONTH) or 0 < seconds <= DAY:
            return seconds
    raise NeuroNetError(f"{text!r} is not a timeframe; expected M1, M15, H1, H4, D1, W1, MN1 or similar")


def format_timeframe(seconds: int) -> str:
    return next(f"{name}{seconds // unit}" for name, unit in _UNIT_SECONDS.items() if seconds % unit == 0)


def parse_time(text: str) -> int:
    """Parse a year-first date: `2024-03-01`, `2024.03.01 14:30`, `2024/3/1`, `20240301`, `2024-03` or `2024`."""
    date_pattern = r"(\d{4})(?:[-./](\d\d?)(?:[-./](\d\d?))?|(\d\d)(\d\d))?"
    match = re.fullmatch(date_pattern + r"(?:[ T_]+(\d\d?):(\d\d)(?::(\d\d))?)?Z?", text.strip())
    if not match:
        raise NeuroNetError(f"{text!r} is not a date; expected the year first, as in 2024-03-01 or '2024-03-01 14:30'")
    month, day = int(match[2] or match[4] or 1), int(match[3] or match[5] or 1)
    hour, minute, second = (int(part or 0) for part in match.groups()[5:])
    try:
        return int(datetime(int(match[1]), month, day, hour, minute, second, tzinfo=UTC).timestamp())
    except ValueError as error:
        raise NeuroNetError(f"{text!r} is not a date: {error}") from None


def convert_time(time: TimeLike) -> int:
    """Return the timestamp of a date in any supported type. A UTC offset is dropped, as the reader drops it."""
    if isinstance(time, int | np.integer):
        return int(time)
    if isinstance(time, np.datetime64):
        return parse_time(str(time.astype("datetime64[s]")))
    if isinstance(time, str | date):
        return parse_time(time if isinstance(time, str) else time.isoformat()[:19])
    raise NeuroNetError(f"expected a date such as '2024-03-01', got {time!r}")


def format_time(time: int | np.integer) -> str:
    return str(np.datetime64(int(time), "s"))


def format_time_of_day(time: int | np.integer) -> str:
    return format_time(time % DAY)[11:16]


def build_time_index(times: TimestampArray) -> "pd.DatetimeIndex":
    import pandas as pd

    return pd.DatetimeIndex(np.asarray(times, np.int64).astype("datetime64[s]"), name="time")


def compute_weekdays(times: TimestampArray) -> TimestampArray:
    """Return the day of the week in MetaTrader's numbering: 0 is Sunday."""
    return (times - _FIRST_SUNDAY) // DAY % 7


def compute_open_times(times: TimestampArray, timeframe: int) -> TimestampArray:
    """Return the open time of the bar containing each time. Weeks open on Sunday and months on the 1st."""
    if timeframe == MONTH:
        return times.astype("datetime64[s]").astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)
    return times - (times - (_FIRST_SUNDAY if timeframe == WEEK else 0)) % timeframe


def compute_close_times(open_times: TimestampArray, timeframe: int) -> TimestampArray:
    """Return the time at which each bar is complete."""
    if timeframe == MONTH:
        return compute_open_times(compute_open_times(open_times + DAY, MONTH) + 32 * DAY, MONTH)
    return open_times + timeframe
