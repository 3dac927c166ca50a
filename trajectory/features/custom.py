"""The user's features: computing them, and measuring their look-ahead and look-back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from trajectory import ideas
from trajectory.bars.series import Bars, format_time

MAX_COLUMN_COUNT = 256
MAX_LOOKBACK_BARS = 1 << 15
_EARLY_BAR_COUNT = 20_000  # most truncation points lie within these bars, which bounds the check's time
_COMPARED_BAR_COUNT = 64
_LOOKBACK_TOLERANCE = 1e-4  # in standard deviations of the feature


@dataclass(frozen=True)
class CustomFeature:
    """The values of one entry of the Features setting."""

    column_names: list[str]
    values: Float32Array  # (bars, columns)

    @property
    def first_valid_index(self) -> int:
        """The first row in which every column is finite, or the row count."""
        is_valid = np.isfinite(self.values).all(axis=1)
        return int(is_valid.argmax()) if is_valid.any() else len(self.values)


def compute_custom_feature(bars: Bars, name: str, is_function: bool = True) -> CustomFeature:
    """Call the feature function `name`, or read the column `name`.

    A function returns one array, or several columns as a 2-D array, a DataFrame or a dict of arrays.
    """
    if not is_function and name not in bars.extra:
        raise NeuroNetError(f"the model needs the column {name!r}, which these bars lack")
    result = ideas.feature[name](bars) if is_function else bars.extra[name]
    labels = list(result) if isinstance(result, Mapping) else getattr(result, "columns", None)
    try:
        values = _convert_to_array(result)
    except (TypeError, ValueError) as error:
        raise NeuroNetError(f"the feature {name} must return numbers: {error}") from None
    if values.ndim not in (1, 2) or len(values) != len(bars) or not values.size:
        raise NeuroNetError(f"the feature {name} must give one value for each of {len(bars)} bars, not {values.shape}")
    if values.ndim == 1:
        return CustomFeature([name], values[:, None])
    return CustomFeature(
        [f"{name}.{label}" for label in (range(values.shape[1]) if labels is None else labels)], values
    )


def _convert_to_array(result: Any) -> Float32Array:
    with np.errstate(over="ignore"):  # an overflow becomes infinite, which the callers report
        if isinstance(result, Mapping):
            return np.column_stack([np.asarray(column, np.float32) for column in result.values()])
        return np.asarray(result, np.float32)


def validate_feature_causality(bars: Bars, feature_name: str, feature: CustomFeature, start_index: int) -> None:
    """Raise if truncating `bars`, and with them their context, changes a value of `feature` from `start_index` on."""
    last_index = len(bars) - 1
    if start_index >= last_index:
        return
    early_end = min(last_index, start_index + _EARLY_BAR_COUNT)
    # A feature that marks rare events, such as pivots, reveals its look-ahead only if truncated at one of them.
    early_values = np.nan_to_num(feature.values[start_index:early_end].astype(np.float64))
    deviations = np.abs(early_values - np.median(early_values, axis=0)) / (early_values.std(axis=0) + 1e-30)
    extreme_indices = np.union1d(np.argsort(deviations.max(axis=1))[-8:], deviations.argmax(axis=0)[:16])
    ends = [*np.linspace(start_index + 1, early_end, 16), *(start_index + 1 + extreme_indices), last_index]
    for end in sorted({int(end) for end in ends}):
        actual, expected = compute_custom_feature(bars[:end], feature_name).values, feature.values[:end]
        if actual.shape != expected.shape or not np.allclose(
            actual[start_index:], expected[start_index:], 1e-5, 0, equal_nan=True
        ):
            time_text = format_time(bars.time.item(end))
            raise NeuroNetError(
                f"the feature {feature_name} looks ahead: values before {time_text} depend on later bars"
            )


def measure_lookback(bars: Bars, feature_name: str, feature: CustomFeature) -> int | None:
    """Return a number of earlier bars that reproduces the values of `feature`, which were computed from all `bars`.

    It is the first sufficient power of 2, or None if half of `bars`, or MAX_LOOKBACK_BARS, are not sufficient.
    """
    finite_values = np.nan_to_num(feature.values[len(bars) // 2 :].astype(np.float64))
    tolerance = _LOOKBACK_TOLERANCE * finite_values.std(axis=0)

    def is_reproduced(end: int, lookback: int) -> bool:
        window = bars[end - _COMPARED_BAR_COUNT - lookback : end]
        try:
            actual = compute_custom_feature(window, feature_name).values[lookback:]
        except Exception:  # a function may fail in any way on fewer bars than its window
            return False
        expected = feature.values[end - _COMPARED_BAR_COUNT : end]
        return actual.shape == expected.shape and bool(np.isclose(actual, expected, 1e-6, tolerance, True).all())

    ends = np.linspace(len(bars), len(bars) * 0.6, 16).astype(int).tolist()
    lookback = 32
    while lookback <= min(len(bars) // 2 - _COMPARED_BAR_COUNT, MAX_LOOKBACK_BARS):
        if all(is_reproduced(end, lookback) for end in ends):
            return lookback
        lookback *= 2
    return None
