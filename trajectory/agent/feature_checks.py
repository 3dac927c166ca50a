"""The checks of an agent's custom features, which every command runs before it computes them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory import ideas
from trajectory.agent.metadata import AgentMetadata
from trajectory.bars.series import Bars, format_time
from trajectory.features.custom import (
    MAX_COLUMN_COUNT,
    CustomFeature,
    compute_custom_feature,
    measure_lookback,
    validate_feature_causality,
)
from trajectory.features.standard import FEATURE_NAMES, compute_warm_up
from trajectory.settings import Settings

MAX_SCALE_RATIO = 20  # between a feature's standard deviations in training and in use
MAX_PLAUSIBLE_CORRELATION = 0.3  # of a feature with the next bar's move


@dataclass
class FeatureAnalysis:
    """What Study measures of the custom features on its training bars."""

    column_names: list[str] = field(default_factory=list)
    first_valid_index: int = 0  # in these bars
    warm_up: int = 0  # the leading rows that a function needs, if they outlast the indicators' warm-up
    lookbacks: dict[str, int | None] = field(default_factory=dict)  # by function; None if not found

    @property
    def lookback(self) -> int | None:
        known_lookbacks = [value for value in self.lookbacks.values() if value is not None]
        return max(known_lookbacks, default=0) if len(known_lookbacks) == len(self.lookbacks) else None

    @property
    def unbounded_names(self) -> list[str]:
        return [name for name, lookback in self.lookbacks.items() if lookback is None]


def analyze_features(bars: Bars, settings: Settings, functions: Collection[str]) -> FeatureAnalysis:
    """Compute each custom feature on `bars`. Raise if a function looks ahead, and measure its look-back."""
    analysis, indicator_warm_up = FeatureAnalysis(), compute_warm_up(settings)
    for name in settings.Features:
        feature = compute_custom_feature(bars, name, name in functions)
        analysis.column_names += feature.column_names
        first_valid_index = feature.first_valid_index
        if first_valid_index == len(bars):
            raise NeuroNetError(f"the feature {name} has no finite value in {len(bars):,} bars")
        analysis.first_valid_index = max(analysis.first_valid_index, first_valid_index)
        if name in functions:
            validate_feature_causality(bars, name, feature, max(indicator_warm_up, first_valid_index))
            lookback = analysis.lookbacks[name] = measure_lookback(bars, name, feature)
            if first_valid_index > indicator_warm_up:
                analysis.warm_up = max(analysis.warm_up, min(first_valid_index, lookback or len(bars)))
    if len(analysis.column_names) > MAX_COLUMN_COUNT:
        raise NeuroNetError(f"the features have {len(analysis.column_names)} columns; the limit is {MAX_COLUMN_COUNT}")
    return analysis


def compute_plugin_checksums(settings: Settings, functions: Collection[str]) -> dict[str, str]:
    """Return the code checksum of each imported plugin that `settings` use, under keys such as "feature rsi_gap"."""
    plugins = [*((ideas.feature, name) for name in functions), (ideas.reward, settings.Reward)]
    return {
        f"{registry.kind} {name}": checksum
        for registry, name in plugins
        if name in registry and (checksum := ideas.compute_code_checksum(registry[name]))
    }


def validate_features(metadata: AgentMetadata, bars: Bars, checks_causality: bool = True) -> list[str]:
    """Raise if a feature function looks ahead on `bars`. Return warnings about changed or implausible features."""
    settings, functions = metadata.settings, metadata.feature_functions
    warnings = [
        f"The code of the {plugin} has changed since the model was trained."
        for plugin, checksum in compute_plugin_checksums(settings, functions).items()
        if metadata.plugin_checksums.get(plugin, checksum) != checksum
    ]
    custom_stds = metadata.feature_stds[len(FEATURE_NAMES) :]
    trained_stds = dict(zip(settings.custom_column_names, custom_stds, strict=True))
    start_index = max(compute_warm_up(settings), metadata.feature_warm_up)
    for name in settings.Features if len(bars) > start_index else ():
        feature = compute_custom_feature(bars, name, name in functions)
        if name in functions and checks_causality:
            validate_feature_causality(bars, name, feature, max(start_index, feature.first_valid_index))
        if start_index < feature.first_valid_index < len(bars):
            time_text = format_time(bars.time[feature.first_valid_index])
            warnings.append(f"The feature {name} has no value before {time_text}; until then it reads as its mean.")
        warnings += _describe_anomalies(bars, feature, start_index, trained_stds)
    return warnings


def _describe_anomalies(
    bars: Bars, feature: CustomFeature, start_index: int, trained_stds: dict[str, float]
) -> Iterator[str]:
    next_moves = (bars.close - bars.open)[start_index + 1 :]
    for name, column in zip(feature.column_names, feature.values[start_index:-1].T, strict=True):
        is_finite = np.isfinite(column)
        values, moves = column[is_finite].astype(np.float64), next_moves[is_finite]
        if len(values) < 1000 or not (std := float(values.std())) or not moves.std():
            continue
        trained_std = trained_stds.get(name, std)
        if max(std, trained_std) > MAX_SCALE_RATIO * min(std, trained_std):
            yield f"The feature {name} has a standard deviation of {std:.3g} here, {trained_std:.3g} in training."
        # Truncation cannot reveal look-ahead in a column, or in data that a function reads for itself.
        correlation = float(np.corrcoef(values, moves)[0, 1])
        if abs(correlation) > MAX_PLAUSIBLE_CORRELATION and not bars.synthetic:
            yield (
                f"The feature {name} has a correlation of {correlation:.2f} with the next bar's move, which suggests "
                "look-ahead. Check that each value is known when its bar closes."
            )


def validate_live_features(metadata: AgentMetadata, history: Bars) -> None:
    """Raise unless `history` is long enough for the feature functions to give the values that Test computes.

    A look-back that Study could not measure is measured on `history`, and stored in `metadata`.
    """
    if not metadata.feature_functions:
        return
    if metadata.feature_lookback is None:
        analysis = analyze_features(history, metadata.settings, metadata.feature_functions)
        if analysis.lookback is None:
            raise NeuroNetError(
                f"the feature {analysis.unbounded_names[0]} depends on where its {len(history):,} bars start, "
                "so its live values would differ from Test's; give it a finite window, or load more history"
            )
        metadata.feature_lookback = analysis.lookback
    if len(history) < (required_count := metadata.feature_lookback + metadata.settings.HistoryBars):
        raise NeuroNetError(
            f"the model's features need {required_count:,} bars to give the values that Test computes, "
            f"and only {len(history):,} are available; load more history in the terminal"
        )
