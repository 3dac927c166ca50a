"""Research: passes of a random or a saved Actor with exploration noise."""

from typing import TYPE_CHECKING

import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.agent.conditions import resolve_conditions
from trajectory.backtest.loop import Policy
from trajectory.bars.series import Bars, TimeOrIndex
from trajectory.reader import BarSource, convert_bars
from trajectory.replay.collection import CollectionSummary, ResearchSettings, build_feature_series, collect_passes
from trajectory.replay.passes import STrajectory
from trajectory.replay.pool import read_pool_terms
from trajectory.replay.record import add_action_noise, record_pass
from trajectory.terms.symbol_terms import SymbolTerms, terms_for

if TYPE_CHECKING:
    from trajectory.agent.model import Agent

DEFAULT_PASS_COUNT = 10
RANDOM_NOISE, MODEL_NOISE = 0.5, 0.15


def find_known_terms(path: StrPath, bars: Bars, agent: "Agent | None") -> SymbolTerms | None:
    """Return the terms that `agent` has for the symbol of `bars`, or else those of the pool at `path`."""
    return (agent.metadata.get_known_terms(bars.symbol) if agent else None) or read_pool_terms(path)


def record_policy_passes(
    bars: BarSource,
    path: StrPath,
    passes: int = DEFAULT_PASS_COUNT,
    start: TimeOrIndex = 0,
    agent: "Agent | None" = None,
    *,
    settings: ResearchSettings | None = None,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    seed: int = 0,
) -> CollectionSummary:
    """Add `passes` passes over `bars` from `start` on to the pool at `path`. `agent` is not modified.

    Without an agent every action is uniformly random, which needs no OpenCL device.
    """
    if passes < 1 or seed < 0:
        raise NeuroNetError(f"--passes must be at least 1 and --seed at least 0, got {passes} and {seed}")
    bars = agent.prepare_bars(bars) if agent else convert_bars(bars)
    start = bars.resolve_index(start)
    settings = settings or ResearchSettings()
    metadata = agent.metadata if agent else None
    warnings = agent.validate_bars(bars) if agent else []
    terms = terms or terms_for(bars, known=find_known_terms(path, bars, agent), start=start)
    conditions = resolve_conditions(metadata, bars, terms, deposit, max_lots, spread)
    initial_balance = conditions.deposit
    series, first_index, cost_note = build_feature_series(
        bars, max(start, agent.warm_up_bars if agent else 0), settings, terms, spread, agent.settings if agent else None
    )
    offset = len(bars) - len(series.bars)
    rule = conditions.fit_order_rule(bars[: offset + first_index] if agent else bars[offset + first_index :])
    # The agent gets all of `bars`, as in Test, because its features can look back further than the series.
    actor: Policy = agent.create_policy(bars) if agent else lambda closed_index, account: (0.5,) * 6
    account_size = agent.account_size if agent else 13
    # A change inside the band places no order, so it explores nothing.
    default_noise = MODEL_NOISE + rule.band / 2 if agent else RANDOM_NOISE
    amplitude = default_noise if settings.Noise is None else settings.Noise

    def record_noisy_pass(pass_seed: int) -> STrajectory:
        rng = np.random.default_rng([seed, pass_seed])
        policy = add_action_noise(
            lambda index, account: actor(offset + index, account), rng, len(series.bars), amplitude, settings.NoiseBars
        )
        return record_pass(series, first_index, policy, terms, rule, initial_balance, settings.DiscFactor, account_size)

    notes = [*warnings, cost_note]
    return collect_passes(path, series, record_noisy_pass, passes, settings, terms, initial_balance, rule, notes)
