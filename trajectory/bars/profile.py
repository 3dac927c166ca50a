"""Summary statistics of a model's training bars, and their comparison with other bars."""

import msgspec
import numpy as np

from trajectory.bars.series import Bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.time_zones import WeekSchedule, compute_week_schedules, describe_time_zone_shift

MAX_PRICE_RATIO, MAX_RANGE_RATIO, MAX_VOLUME_RATIO = 3, 4, 5  # above one feed's variation from year to year


class DataProfile(msgspec.Struct, frozen=True):
    symbol: str
    digits: int
    synthetic: bool
    price: float  # the median close
    range: float  # the mean of high - low
    volume: float  # the mean tick volume; 0 if there is none
    week_schedules: tuple[WeekSchedule, ...] = ()  # empty if unknown


def compute_profile(bars: Bars) -> DataProfile:
    return DataProfile(
        bars.symbol,
        bars.digits,
        bars.synthetic,
        price=float(np.median(bars.close)),
        range=float(np.mean(bars.high - bars.low)),
        volume=float(np.mean(bars.tick_volume)),
        week_schedules=compute_week_schedules(bars),
    )


def describe_differences(training_profile: DataProfile, bars: Bars) -> list[str]:
    """Return one sentence for each way in which `bars` differ from the training bars."""
    expected, actual, messages = training_profile, compute_profile(bars), []
    if expected.synthetic and not actual.synthetic:
        messages.append("the model was trained on a synthetic market, and these bars are not synthetic")
    elif expected.symbol and actual.symbol and not is_same_symbol(expected.symbol, actual.symbol):
        messages.append(f"the model was trained on {expected.symbol}, and these bars are of {actual.symbol}")
    if _is_ratio_exceeded(expected.price, actual.price, MAX_PRICE_RATIO):
        messages.append(f"prices are on another scale: about {actual.price:.6g} here, {expected.price:.6g} in training")
    elif _is_ratio_exceeded(expected.range, actual.range, MAX_RANGE_RATIO):
        messages.append(f"a bar's range is about {actual.range:.3g} here, and was {expected.range:.3g} in training")
    if expected.digits != actual.digits:
        messages.append(f"prices have {actual.digits} decimals here and had {expected.digits} in training")
    if expected.volume and not actual.volume:
        messages.append("these bars have no volume, and the model was trained with it")
    elif actual.volume and not expected.volume:
        messages.append("these bars have volume, and the model was trained without it")
    elif _is_ratio_exceeded(expected.volume, actual.volume, MAX_VOLUME_RATIO):
        messages.append(
            f"volume is on another scale: about {actual.volume:.4g} here, {expected.volume:.4g} in training"
        )
    if shift := describe_time_zone_shift(actual.week_schedules, "here", expected.week_schedules, "in training"):
        messages.append(f"{shift}; the time of day is an input of the model")
    return messages


def _is_ratio_exceeded(first: float, second: float, max_ratio: float) -> bool:
    return max(first, second) > max_ratio * min(first, second)
