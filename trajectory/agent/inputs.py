"""The encoder's input: each bar's standard and custom features, and windows of them on the device."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.device import Device
from neuronet.engine.memory import BufferView, Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, format_time
from trajectory.bars.statistics import compute_robust_mean, compute_robust_std
from trajectory.bars.symbols import is_same_symbol
from trajectory.features.custom import compute_custom_feature
from trajectory.features.standard import FEATURE_NAMES, bar_features, compute_warm_up
from trajectory.ops.gather import gather_rows
from trajectory.settings import Settings

STATISTICS_SAMPLE_COUNT = 200_000


def compute_input_features(
    bars: Bars, settings: Settings, functions: Collection[str], feature_means: Sequence[float] = ()
) -> Float32Array:
    """Return (bars, BarDescr). The entries of settings.Features in `functions` are computed; the rest are columns.

    A custom column's missing leading values become its entry of `feature_means`, by default its mean in `bars`.
    A missing value after its first finite one and after the indicators' warm-up is an error.
    """
    features, start_index = bar_features(bars, settings), compute_warm_up(settings)
    if not settings.Features:
        return features
    custom_features = [compute_custom_feature(bars, name, name in functions) for name in settings.Features]
    column_names = tuple(name for feature in custom_features for name in feature.column_names)
    if column_names != settings.custom_column_names:
        raise NeuroNetError(
            f"the model expects the feature columns {', '.join(settings.custom_column_names)}, "
            f"got {', '.join(column_names)}"
        )
    values = np.column_stack([feature.values for feature in custom_features])
    for column_index in np.flatnonzero(~np.isfinite(values).all(axis=0)):
        column, name = values[:, column_index], column_names[column_index]
        is_finite = np.isfinite(column)
        checked_index = (
            max(start_index, int(is_finite.argmax())) if is_finite.any() else min(start_index, len(bars) - 1)
        )
        for row in checked_index + np.flatnonzero(~is_finite[checked_index:])[:1]:
            raise NeuroNetError(f"the feature {name} has no value at {format_time(bars.time[row])}")
        column[~is_finite] = (
            feature_means[features.shape[1] + column_index] if feature_means else column[is_finite].mean()
        )
    return np.column_stack([features, values])


def compute_feature_statistics(features: Float32Array) -> tuple[list[float], list[float]]:
    """Return each column's mean and standard deviation; 1 for a constant column. Price outliers do not count."""
    columns = features[:: len(features) // STATISTICS_SAMPLE_COUNT + 1].T.astype(np.float64)
    standard_columns, custom_columns = columns[: len(FEATURE_NAMES)], columns[len(FEATURE_NAMES) :]
    means = [*map(compute_robust_mean, standard_columns), *custom_columns.mean(axis=1).tolist()]
    stds = [*map(compute_robust_std, standard_columns), *custom_columns.std(axis=1).tolist()]
    return means, [std or 1.0 for std in stds]


def select_context(bars: Bars, context_symbols: Sequence[str]) -> Bars:
    """Return `bars` with exactly `context_symbols` as their context, in that order and under those names."""
    if list(bars.context) == list(context_symbols):
        return bars
    names = {name: next((s for s in context_symbols if is_same_symbol(s, name)), None) for name in bars.context}
    if missing := [symbol for symbol in context_symbols if symbol not in names.values()]:
        raise NeuroNetError(f"the model needs the bars of {', '.join(missing)}: pass them with --context")
    if unused := [name for name, symbol in names.items() if symbol is None]:
        raise NeuroNetError(f"the model was created without the context {', '.join(unused)}; omit it from --context")
    context = {symbol: bars.context[name] for name, symbol in names.items() if symbol}
    return replace(bars, context={symbol: context[symbol] for symbol in context_symbols})


class DeviceTable:
    """Rows of 32-bit values, copied to the device once."""

    def __init__(self, device: Device, rows: NDArray[Any]) -> None:
        self.width, self._buffer = rows.size // len(rows), BufferView.from_array(device, rows)

    def write_rows(self, rows: NDArray[Any]) -> None:
        self._buffer.write(rows)

    def gather_rows(self, row: Tensor, offset: int, count: int, step: int = 1) -> Tensor:
        """Return (count, width) for each sample: the rows from `row + offset` on."""
        return gather_rows(self._buffer, self.width, row, offset, count, step)


class DeviceHistory:
    """The features and times of a series of bars, on the device."""

    def __init__(self, device: Device, features: Float32Array, times: NDArray[np.int64]) -> None:
        self.features, self.times = DeviceTable(device, features), DeviceTable(device, times.astype(np.uint32))

    def gather_window(self, row: Tensor, bar_count: int) -> tuple[Tensor, Tensor]:
        """Return the features and the times of the `bar_count` bars up to each sample's `row`, newest first."""
        return self.features.gather_rows(row, 0, bar_count, -1), self.times.gather_rows(row, 0, bar_count, -1)
