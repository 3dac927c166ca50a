"""The one decision function of `seal test` and `seal trade`."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.profile import describe_differences
from trajectory.bars.series import Bars, format_timeframe, parse_time
from trajectory.seal.indicators import compute_indicators, select_decision_bars
from trajectory.seal.prompts import format_prompt, validate_horizon
from trajectory.seal.scorer import LlmScorer
from trajectory.seal.settings import SealSettings
from trajectory.seal.state import compute_states
from trajectory.seal.trading import HOLD, TradeSignal

if TYPE_CHECKING:
    from trajectory.seal.model import SealModel

OUT_OF_RANGE = "the state is outside the training range"
SEAL_HOLDS = "SEAL holds"
NO_REPLY = "the reply was late or did not parse"
DISAGREEMENT = "SEAL and the LLM disagree"
LOW_CONFIDENCE = "confidence is not above MIN_PROB"
SIGNAL = "signal"


@dataclass(frozen=True)
class SealStrategy:
    """SEAL alone, the LLM alone, or both. Both must name the same side, and their confidences are averaged."""

    settings: SealSettings
    model: "SealModel | None" = None
    llm_scorer: LlmScorer | None = None

    def __post_init__(self) -> None:
        if not (self.model or self.llm_scorer):
            raise NeuroNetError("no model was given; name a SEAL --model, an --llm, or both")
        for name in ("prediction_horizon", "decision_bars", "sl_atr", "tp_atr"):
            if self.model and getattr(self.settings, name) != (trained := getattr(self.model.metadata.settings, name)):
                raise NeuroNetError(f"the model's values and confidence hold for {name.upper()} = {trained:g} alone")

    def get_warnings(self) -> list[str]:
        components = {"LLM": self.llm_scorer and self.llm_scorer.metadata, "SEAL": self.model and self.model.metadata}
        warnings = [
            f"{name}: {component.calibration}."
            for name, component in components.items()
            if component and not component.calibration.slope
        ]
        if self.model and (generation := self.model.metadata.generation) < self.model.metadata.settings.generations:
            total = self.model.metadata.settings.generations
            warnings.append(f"SEAL's training stopped at generation {generation} of {total}; `seal train` resumes it.")
        return warnings

    @property
    def boundary(self) -> int:
        """The forward boundary: every bar that a component trained on opened before this time."""
        times = [self.model.metadata.boundary] if self.model else []
        return max(times + ([parse_time(self.llm_scorer.metadata.boundary)] if self.llm_scorer else []))

    @property
    def timeframe(self) -> int:
        if self.model:
            return self.model.metadata.timeframe
        assert self.llm_scorer
        return self.llm_scorer.metadata.timeframe

    def validate_bars(self, bars: Bars) -> list[str]:
        """Raise if `bars` cannot be traded, and return warnings about differences from the training data."""
        for timeframe in (self.timeframe, self.llm_scorer.metadata.timeframe if self.llm_scorer else self.timeframe):
            if bars.timeframe != timeframe:
                actual, expected = format_timeframe(bars.timeframe), format_timeframe(timeframe)
                raise NeuroNetError(
                    f"the model was trained on {expected} bars, and those of {bars.symbol} are {actual}"
                )
        if self.llm_scorer:
            validate_horizon(bars, self.settings.prediction_horizon)
        if not self.model:
            return []
        training_profile = self.model.metadata.profiles[self.model.metadata.get_symbol_index(bars.symbol)]
        return [f"{bars.symbol}: {difference}." for difference in describe_differences(training_profile, bars)]

    def compute_signals(self, bars: Bars, start: int) -> dict[int, TradeSignal]:
        """Return the signal at the close of each decision bar from index `start` on. No signal uses a later bar."""
        self.validate_bars(bars)
        index = select_decision_bars(bars, start, self.settings.decision_bars)
        if not len(index):
            return {}
        indicators = compute_indicators(bars)
        side, confidence = np.zeros(len(index), np.int64), np.full(len(index), 0.5)
        reasons = np.full(len(index), SIGNAL, dtype=object)

        def mark_hold(mask: NDArray[np.bool_], reason: str) -> None:
            reasons[mask & (reasons == SIGNAL)] = reason

        if self.model:
            side, confidence, is_in_range = self.model.predict_sides(
                bars.symbol, compute_states(bars, indicators, index)
            )
            mark_hold(~is_in_range, OUT_OF_RANGE)
            mark_hold(side == HOLD, SEAL_HOLDS)
        if self.llm_scorer:
            is_scored = reasons == SIGNAL  # a score could not change the other decisions
            score = np.full(len(index), math.nan)
            score[is_scored] = self.llm_scorer.compute_scores(
                [format_prompt(bars, indicators.get_row(bar)) for bar in index[is_scored]]
            )
            mark_hold(np.isnan(score), NO_REPLY)
            direction = np.where(score > 0, 1, -1)
            llm_confidence = self.llm_scorer.metadata.calibration.compute_confidence(np.nan_to_num(score))
            side, confidence = (side, (confidence + llm_confidence) / 2) if self.model else (direction, llm_confidence)
            mark_hold(side != direction, DISAGREEMENT)
        mark_hold(100 * confidence <= self.settings.min_prob, LOW_CONFIDENCE)
        columns = np.where(reasons == SIGNAL, side, HOLD), confidence, indicators.atr[index], reasons
        return dict(zip(index.tolist(), map(TradeSignal, *(column.tolist() for column in columns)), strict=True))
