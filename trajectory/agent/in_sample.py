"""Whether a test period is out of sample. Agents and SEAL share this check."""

from collections.abc import Sequence
from dataclasses import dataclass

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, format_time


@dataclass(frozen=True)
class InSampleStatus:
    """How a test period relates to the training periods. With either flag set, a profit is no evidence of an edge."""

    is_in_sample: bool  # a tested bar is inside a training period
    has_later_training: bool  # none is, but a training period starts after the first tested bar

    @property
    def warnings(self) -> list[str]:
        if self.has_later_training:
            return ["The model trained on later bars than these, which no trader could have done."]
        return []


def check_in_sample(
    trained_periods: Sequence[Sequence[int]], tested_bars: Sequence[Bars], allow_in_sample: bool
) -> InSampleStatus:
    """Raise if a bar of `tested_bars` opens inside one of `trained_periods`, unless `allow_in_sample`.

    A period is the times of its first and last bar; a first time of 0 means an unknown start. Symbols are not
    compared, because markets are correlated.
    """
    for first_time, last_time in trained_periods:
        if any(bars.index(first_time) < bars.index(last_time + 1) for bars in tested_bars):
            if allow_in_sample:
                return InSampleStatus(is_in_sample=True, has_later_training=False)
            timeframe = tested_bars[0].timeframe
            end_time = max(period[1] for period in trained_periods)
            next_time = end_time + 1 if (end_time + 1) % 60 == 0 else end_time + timeframe
            start_text = f"{format_time(first_time)} to" if first_time else "bars up to"
            raise NeuroNetError(
                f"the model trained on {start_text} {format_time(last_time)}, which overlaps this test: "
                f"start with --from {format_time(next_time)}, or pass --in-sample"
            )
    has_later_training = any(
        period[0] > bars.time[0] for period in trained_periods for bars in tested_bars if len(bars)
    )
    return InSampleStatus(is_in_sample=False, has_later_training=has_later_training)
