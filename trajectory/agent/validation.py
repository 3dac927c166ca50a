"""Checks of bars against the data that an agent was trained on."""

from neuronet.errors import NeuroNetError
from trajectory.agent.metadata import AgentMetadata
from trajectory.bars.profile import compute_profile, describe_differences
from trajectory.bars.series import Bars, format_timeframe

MAX_RANGE_RATIO = 20  # between the mean bar ranges of two markets that one model may be trained on


def validate_market(metadata: AgentMetadata, bars: Bars) -> list[str]:
    """Raise if `bars` have another timeframe. Return a warning for each other difference from the training data."""
    if bars.timeframe != metadata.timeframe:
        expected, actual = format_timeframe(metadata.timeframe), format_timeframe(bars.timeframe)
        hint = f": add --timeframe {expected}" if bars.timeframe < metadata.timeframe else ""
        raise NeuroNetError(f"the model was trained on {expected} bars, and these are {actual}{hint}")
    differences = describe_differences(metadata.select_symbol(bars.symbol).data_profile, bars)
    return [f"{sentence[0].upper()}{sentence[1:]}." for sentence in differences]


def describe_unfinished_study(metadata: AgentMetadata) -> list[str]:
    """Return a warning if the agent's last Study was interrupted."""
    if not (run := metadata.unfinished_run):
        return []
    return [
        f"The model's Study is unfinished: it stopped after {run.completed_steps:,} of {run.total_steps:,} steps. "
        "Run the same study command again to finish it."
    ]


def validate_price_scale(metadata: AgentMetadata, bars: Bars) -> None:
    """Raise if the nets' normalisation statistics and the reward's unit do not fit the bar ranges of `bars`."""
    expected, actual = metadata.data_profile.range, compute_profile(bars).range
    if max(expected, actual) > MAX_RANGE_RATIO * min(expected, actual):
        raise NeuroNetError(
            f"the mean bar range is {actual:.3g} here and {expected:.3g} in the model's training data, "
            f"more than {MAX_RANGE_RATIO} times apart; run study with a new --model path"
        )
