"""Creates or resumes a SEAL model, and trains it in the shared training loop."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.backtest.market_data import MarketData
from trajectory.bars.profile import compute_profile
from trajectory.bars.timeframes import format_timeframe
from trajectory.learning.checkpoints import validate_model_path, validate_resume, validate_seed
from trajectory.learning.loop import run_training
from trajectory.seal.learning import SealTrainer, split_transitions
from trajectory.seal.model import SealMetadata, SealModel
from trajectory.seal.rewards import build_transitions
from trajectory.seal.settings import MUTABLE_NAMES, SealSettings


def train_seal(
    markets: Sequence[MarketData], path: StrPath, settings: SealSettings, seed: int = 0, device: str | None = None
) -> SealModel:
    """Train on each of `markets` from its start to its end, which becomes the forward boundary.

    A model at `path` is resumed if its data, seed and settings are the same, and is never replaced otherwise.
    """
    validate_seed(seed)
    validate_model_path(path)
    if len(timeframes := {format_timeframe(market.bars.timeframe) for market in markets}) != 1:
        raise NeuroNetError(f"expected one timeframe, got {sorted(timeframes)}; resample the bars with --timeframe")
    with lock_output(path):
        trainer = _create_trainer(markets, path, settings, seed, device)
        run_training(trainer, lambda: trainer.model.save(path), "SEAL", unit="generations")
    return trainer.model


def _create_trainer(
    markets: Sequence[MarketData], path: StrPath, settings: SealSettings, seed: int, device: str | None
) -> SealTrainer:
    model = SealModel.load(path, device) if Path(path).exists() else None
    transitions = build_transitions(markets, settings)
    training_states = transitions.state[split_transitions(transitions, settings.holdout)[0]]
    checksum_input = np.concatenate([transitions.time, transitions.reward.round(4).ravel() + 0.0])
    metadata = SealMetadata(
        settings=settings,
        seed=seed,
        timeframe=markets[0].bars.timeframe,
        terms=[market.terms for market in markets],
        profiles=[compute_profile(market.bars[market.start :]) for market in markets],
        boundary=max(int(market.bars.time[-1]) + market.bars.timeframe for market in markets),
        fingerprint=hashlib.sha256(checksum_input.tobytes()).hexdigest()[:16],
        mean=training_states.mean(axis=0).tolist(),
        # A constant feature (bars without volume) must not be divided by its rounding noise.
        deviation=[std if std > 1e-9 else 1.0 for std in training_states.std(axis=0).tolist()],
        difficulty=settings.max_difficulty if settings.adversary and not settings.curriculum else 0.0,
    )
    if model:
        validate_resume(_get_fixed_values(model.metadata), _get_fixed_values(metadata))
        if settings.generations < model.metadata.generation:
            raise NeuroNetError(
                f"GENERATIONS is {settings.generations}, but {path} has {model.metadata.generation} already"
            )
        model.metadata.settings, model.metadata.terms = settings, metadata.terms
    else:
        model = SealModel.from_metadata(metadata, len(training_states), device)
    return SealTrainer(model, transitions)


def _get_fixed_values(metadata: SealMetadata) -> dict[str, Any]:
    """Return the values that a resumed run must not change, by their names in error messages."""
    settings: dict[str, Any] = msgspec.to_builtins(metadata.settings)
    return {name: value for name, value in settings.items() if name not in (*MUTABLE_NAMES, "GENERATIONS")} | {
        "the seed": metadata.seed,
        "the symbols": metadata.symbols,
        "the checksum of the bars and costs": metadata.fingerprint,
    }
