"""The fine-tuning examples, stored as one JSON object per line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.bars.series import Bars, format_time, parse_time
from trajectory.seal.indicators import LOOKBACK, compute_indicators
from trajectory.seal.prompts import format_prompt, format_response, validate_horizon
from trajectory.seal.settings import SealSettings

VERSION = 1


class FinetuneExample(msgspec.Struct, frozen=True):
    """Times are bar open times. `boundary` is the dataset's: every bar used opened before it."""

    prompt: str
    response: str
    symbol: str
    timeframe: int
    time: str
    label_time: str
    boundary: str
    change_percent: float
    features: dict[str, float]
    split: Literal["train", "holdout"]
    version: int


class _Versioned(msgspec.Struct):
    version: int


def validate_version(document: bytes | str, max_version: int, source: StrPath) -> None:
    """Raise if the `version` of `document` exceeds `max_version`, before a newer format can look damaged."""
    version = msgspec.json.decode(document, type=_Versioned).version
    if version > max_version:
        raise NeuroNetError(
            f"{source} has format {version} and this release reads up to {max_version}: upgrade neuronet"
        )


def build_dataset(markets: Sequence[tuple[Bars, int]], settings: SealSettings, seed: int = 0) -> list[FinetuneExample]:
    """Return balanced examples from each symbol's `(bars, start)`. The end of the bars is the forward boundary.

    The holdout is the latest part, and no training label reaches into it, for any symbol.
    """
    horizon = settings.prediction_horizon
    rows = []
    for market_index, (bars, start) in enumerate(markets):
        validate_horizon(bars, horizon)
        indices = np.arange(max(start, LOOKBACK - 1), len(bars) - horizon)
        if not len(indices):
            raise NeuroNetError(
                f"{bars.symbol} has too few bars: the indicators need {LOOKBACK} before an example "
                f"and its label {horizon} after it"
            )
        label_indices = indices + horizon
        change = 100 * (bars.close[label_indices] / bars.close[indices] - 1)
        rows.append(
            (np.full(len(indices), market_index), indices, bars.time[indices], bars.time[label_indices], change)
        )
    market_indices, index, time, label_time, change = (np.concatenate(column) for column in zip(*rows, strict=True))
    boundary = format_time(max(int(bars.time[-1]) + bars.timeframe for bars, _ in markets))
    holdout_time = np.quantile(time, 1 - settings.holdout)
    holdout_count = max(2, round(settings.finetune_samples * settings.holdout))
    splits: list[tuple[Literal["train", "holdout"], np.ndarray, int]] = [
        ("train", label_time < holdout_time, settings.finetune_samples - holdout_count),
        ("holdout", time >= holdout_time, holdout_count),
    ]
    rng = np.random.default_rng(seed)
    indicators = [compute_indicators(bars) for bars, _ in markets]
    up_fraction = settings.balance_ratio / (1 + settings.balance_ratio)
    examples = []
    for split, is_in_split, requested_count in splits:
        up_rows, down_rows = (
            np.flatnonzero(is_in_split & (sign * change > settings.min_move_percent)) for sign in (1, -1)
        )
        count = min(requested_count, len(up_rows) / up_fraction, len(down_rows) / (1 - up_fraction))
        if count < 2:
            raise NeuroNetError(
                f"the {split} period has {len(up_rows)} rises and {len(down_rows)} falls of more than "
                f"{settings.min_move_percent}%, too few to balance; use a longer period or more symbols"
            )
        sampled_rows = [
            rng.choice(candidates, round(count * fraction), False)
            for candidates, fraction in ((up_rows, up_fraction), (down_rows, 1 - up_fraction))
        ]
        for row in rng.permutation(np.concatenate(sampled_rows)):
            bars, indicator_values = (
                markets[market_indices[row]][0],
                indicators[market_indices[row]].get_row(index[row]),
            )
            examples.append(
                FinetuneExample(
                    prompt=format_prompt(bars, indicator_values),
                    response=format_response(bars, indicator_values, float(bars.close[index[row] + horizon])),
                    symbol=bars.symbol,
                    timeframe=bars.timeframe,
                    time=format_time(int(time[row])),
                    label_time=format_time(int(label_time[row])),
                    boundary=boundary,
                    change_percent=float(change[row]),
                    features=indicator_values,
                    split=split,
                    version=VERSION,
                )
            )
    return examples


def save_dataset(examples: Sequence[FinetuneExample], path: StrPath) -> None:
    """Write a new file, or replace an earlier dataset."""
    if Path(path).is_file() and Path(path).stat().st_size:
        try:
            load_dataset(path)
        except NeuroNetError:
            raise NeuroNetError(f"{path} holds something other than a dataset, so it is not replaced") from None
    with write_atomically(path) as file:
        file.write(msgspec.json.Encoder().encode_lines(examples))


def load_dataset(path: StrPath) -> list[FinetuneExample]:
    """Read a dataset, and raise if a label crosses into the holdout or past the forward boundary."""
    examples = []
    for line_number, line in enumerate(Path(path).read_bytes().splitlines(), 1):
        if line.strip():
            try:
                validate_version(line, VERSION, path)
                examples.append(msgspec.json.decode(line, type=FinetuneExample))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise NeuroNetError(
                    f"{path}, line {line_number}, is not an example of `seal dataset`: {error}"
                ) from None
    label_times = [parse_time(example.label_time) for example in examples if example.split == "train"]
    holdout_times = [parse_time(example.time) for example in examples if example.split == "holdout"]
    if not label_times or not holdout_times:
        raise NeuroNetError(f"{path} needs both train and holdout examples")
    if max(label_times) >= min(holdout_times):
        raise NeuroNetError(f"{path}: training labels reach {format_time(max(label_times))}, into the holdout")
    if any(parse_time(example.label_time) >= parse_time(example.boundary) for example in examples):
        raise NeuroNetError(f"{path}: a label crosses the forward boundary")
    return examples
