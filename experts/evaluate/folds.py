"""The training and test periods of a walk-forward evaluation."""

import re
from dataclasses import dataclass

import numpy as np

from experts.evaluate.plan import Plan
from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import DAY, HOUR, WEEK, TimestampArray

MIN_FOLD_BARS = 20
MAX_FOLD_COUNT = 1000
INTERVAL_PATTERN = re.compile(r"([0-9]{1,9}) *(bars?|h|hours?|d|days?|w|weeks?|mo|months?|y|years?)?", re.IGNORECASE)
UNIT_SECONDS = {"h": HOUR, "d": DAY, "w": WEEK}


@dataclass(frozen=True)
class WalkForwardFold:
    """Ascending bar indices, each the start of one phase: Study, StudyOnline, the unused gap, and Test."""

    number: int
    study_start: int
    online_start: int
    gap_start: int
    test_start: int
    test_end: int


def parse_interval(interval: int | str) -> tuple[int, str]:
    """Return the count and the unit's initial: b(ars), h(ours), d(ays), w(eeks), m(onths) or y(ears)."""
    match = INTERVAL_PATTERN.fullmatch(str(interval).strip())
    if not match or not int(match[1]):
        raise NeuroNetError(f"retrain_every must be a number of bars, or such as 12h, 5d, 2w or 3mo, got {interval!r}")
    return int(match[1]), (match[2] or "bars")[0].lower()


def compute_test_boundaries(time: TimestampArray, plan: Plan) -> list[int]:
    """Return the start time of each fold's test, and the exclusive end of the last. `time` holds the bar times."""
    first_index = plan.train_share * len(time)
    if plan.retrain_every is None:
        indices = np.linspace(first_index, len(time), (plan.folds or 1), endpoint=False).astype(np.int64)
    else:
        test_time = time[int(first_index) :]
        periods = _compute_period_numbers(test_time, *parse_interval(plan.retrain_every))
        indices = int(first_index) + np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))
        if len(indices) > MAX_FOLD_COUNT:
            raise NeuroNetError(
                f"retrain_every = {plan.retrain_every} gives {len(indices):,} folds, more than {MAX_FOLD_COUNT:,}"
            )
    return [*time[indices].tolist(), int(time[-1]) + 1]


def _compute_period_numbers(time: TimestampArray, count: int, unit: str) -> TimestampArray:
    """Periods start on the calendar's boundaries: hours, days, Sundays, or the first of a month or a year."""
    if unit == "b":
        units = np.arange(len(time))
    elif unit in UNIT_SECONDS:
        units = (time + 4 * DAY) // UNIT_SECONDS[unit]  # 1970-01-01 was a Thursday
    else:
        units = time.astype("datetime64[s]").astype(f"datetime64[{unit.upper()}]").astype(np.int64)
    return np.asarray((units - units[0]) // count)


def split_folds(
    bars: Bars, start_index: int, boundaries: list[int], gap_bars: int, plan: Plan
) -> list[WalkForwardFold]:
    """Each fold trains on all bars before its gap or, if `plan.rolling`, on as many as the first fold.

    With `plan.retrain_every`, a test period may be short, and one without bars of this symbol is omitted.
    """
    indices, folds = [bars.index(boundary) for boundary in boundaries], []
    min_test_bars = MIN_FOLD_BARS if plan.retrain_every is None else 0
    for number, (test_start, test_end) in enumerate(zip(indices, indices[1:], strict=False), 1):
        study_start, gap_start = start_index + plan.rolling * (test_start - indices[0]), test_start - gap_bars
        training_bars, test_bars = gap_start - study_start, test_end - test_start
        if training_bars < MIN_FOLD_BARS or test_bars < min_test_bars or indices[0] == indices[-1]:
            raise NeuroNetError(
                f"fold {number} would train on {max(training_bars, 0)} and test on {test_bars} of the {bars}: "
                "give more bars, the same period for every symbol, or fewer folds"
            )
        if test_bars:
            online_start = gap_start - int(plan.online * plan.online_share * training_bars)
            folds.append(WalkForwardFold(number, study_start, online_start, gap_start, test_start, test_end))
    return folds
