"""A market's trading calendar, inferred from its bar times."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.timeframes import DAY, MONTH, WEEK, TimestampArray

WEEKDAYS_ONLY = "1111100"
DAYS_PER_YEAR = 365
BUSINESS_DAYS_PER_YEAR = 252
MIN_ACTIVITY_FRACTION = 0.5  # of the busiest weekday's bar count; a Sunday evening session stays below it


@dataclass(frozen=True)
class TradingCalendar:
    weekmask: str = WEEKDAYS_ONLY  # "1" for each trading day, from Monday
    timeframe: int = DAY
    bars_per_day: float = 1.0

    @classmethod
    def from_times(cls, time: TimestampArray, timeframe: int) -> Self:
        """Infer the calendar from sorted bar times. A weekday outside their span trades if it is Monday to Friday."""
        if timeframe > DAY:
            return cls(timeframe=timeframe)
        bar_counts = np.bincount(time // DAY - time[0] // DAY)
        weekdays = (np.arange(len(bar_counts)) + time[0] // DAY + 3) % 7  # 1970-01-01 was a Thursday
        occurrences = np.bincount(weekdays[1:-1], minlength=7)  # the first and the last day may be incomplete
        mean_counts = np.bincount(weekdays[1:-1], bar_counts[1:-1], 7) / np.maximum(occurrences, 1)
        is_open = np.where(occurrences > 0, mean_counts >= MIN_ACTIVITY_FRACTION * mean_counts.max(), np.arange(7) < 5)
        weekmask = "".join(map(str, is_open.astype(int)))
        return cls(weekmask, timeframe, float(np.quantile(bar_counts[bar_counts > 0], 0.75)))

    @property
    def periods_per_year(self) -> float:
        """Trading days per year, or bars per year on a timeframe above D1."""
        if self.timeframe > DAY:
            return 12 if self.timeframe == MONTH else 52 * WEEK / self.timeframe
        open_day_count = self.weekmask.count("1")
        return DAYS_PER_YEAR if open_day_count == 7 else BUSINESS_DAYS_PER_YEAR * open_day_count / 5

    @property
    def bars_per_year(self) -> float:
        return self.periods_per_year * self.bars_per_day

    def compute_day_indices(self, time: TimestampArray) -> NDArray[np.int64]:
        """Number the trading days. A time on a closed day belongs to the next trading day."""
        return np.asarray(np.busday_count(np.datetime64(0, "D"), _convert_to_dates(time), self.weekmask))

    def compute_trading_seconds(self, time: TimestampArray) -> NDArray[np.int64]:
        """Return the seconds since 1970 that fall on trading days."""
        is_open = np.is_busday(_convert_to_dates(time), self.weekmask)
        return np.asarray(self.compute_day_indices(time) * DAY + is_open * (time % DAY))


def _convert_to_dates(time: TimestampArray) -> NDArray[np.datetime64]:
    return (time // DAY).astype("datetime64[D]")
