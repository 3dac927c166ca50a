"""The ranges of the settings that a search varies."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from neuronet.errors import NeuroNetError
from trajectory.config import apply_overrides
from trajectory.settings import Settings

if TYPE_CHECKING:
    from optuna import Trial

# None of these changes the shape of a net, so trials share their compiled kernels.
DEFAULT_RANGES: dict[str, Any] = {
    "Horizon": {"low": 1, "high": 300, "log": True},
    "LearningRate": {"low": 3e-4, "high": 5e-3, "log": True},
    "CostWeight": {"low": 0.5, "high": 1.5},
    "DiscFactor": {"low": 0.5, "high": 0.97},
    "Band": {"low": 0.05, "high": 0.5},
}
SIGNIFICANT_DIGITS = 3


class NumericRange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None


SearchSpace = dict[str, NumericRange | list[Any]]


def parse_search_space(ranges: Mapping[str, Any], fixed_settings: Mapping[str, Any]) -> SearchSpace:
    """Validate `ranges`, in which a list holds choices and a table is a NumericRange.

    Without any, return the default ranges of the settings that are not in `fixed_settings`.
    """
    excluded_names = {*fixed_settings, *(() if fixed_settings.get("AlphaModel", True) else ["Horizon"])}
    ranges = ranges or {name: bounds for name, bounds in DEFAULT_RANGES.items() if name not in excluded_names}
    if not ranges:
        raise NeuroNetError("every setting with a default range is fixed: give ranges under [search]")
    return {name: _parse_range(name, values) for name, values in ranges.items()}


def _parse_range(name: str, values: Any) -> NumericRange | list[Any]:
    if isinstance(values, list | tuple) and values:
        for value in values:
            apply_overrides(Settings(), {name: value})
        return list(values)
    try:
        bounds = msgspec.convert(values, NumericRange)
    except msgspec.ValidationError as error:
        apply_overrides(Settings(), {name: getattr(Settings(), name, 0)})  # reports an unknown name
        raise NeuroNetError(
            f"[search] {name} must be a list of choices or a range such as {{low = 1, high = 9}}: {error}"
        ) from None
    for value in (bounds.low, bounds.high):
        apply_overrides(Settings(), {name: value})
    if not bounds.low < bounds.high:
        raise NeuroNetError(f"[search] {name}: low must be below high, got {bounds.low} and {bounds.high}")
    if bounds.log and (bounds.low <= 0 or bounds.step is not None):
        raise NeuroNetError(f"[search] {name}: a range with log = true needs low above 0 and no step")
    if bounds.step is not None and not (bounds.step > 0 and (isinstance(bounds.step, int) or not _is_integer(name))):
        raise NeuroNetError(f"[search] {name}: step must be a positive value of the setting's type, got {bounds.step}")
    return bounds


def _is_integer(name: str) -> bool:
    return isinstance(getattr(Settings(), name), int)


def list_feature_choices(space: SearchSpace) -> list[str]:
    """Return every name that a trial can have in its Features setting."""
    choices = space.get("Features")
    return list(dict.fromkeys(itertools.chain(*choices))) if isinstance(choices, list) else []


def sample_settings(trial: "Trial", space: SearchSpace) -> dict[str, Any]:
    """Return the values that `trial` suggests. A float is rounded, so that it can be copied to a config file."""
    settings = {}
    for name, bounds in space.items():
        if isinstance(bounds, list):  # Optuna's choices must be scalars, and a value of Features is a list
            settings[name] = bounds[trial.suggest_categorical(name, range(len(bounds)))]
        elif _is_integer(name):
            step = int(bounds.step or 1)
            settings[name] = trial.suggest_int(name, int(bounds.low), int(bounds.high), step=step, log=bounds.log)
        else:
            value = trial.suggest_float(name, bounds.low, bounds.high, step=bounds.step, log=bounds.log)
            digits = SIGNIFICANT_DIGITS if bounds.step is None else 12
            settings[name] = float(min(max(float(f"{value:.{digits}g}"), bounds.low), bounds.high))
    return settings
