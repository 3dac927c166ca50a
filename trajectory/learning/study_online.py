"""StudyOnline: validate the inputs, decide where to resume, and fine-tune an agent."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace
from tqdm import tqdm

from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.agent.conditions import TradingConditions, resolve_conditions
from trajectory.agent.in_sample import check_in_sample
from trajectory.agent.metadata import AgentMetadata, SymbolRecord
from trajectory.agent.model import Agent
from trajectory.agent.validation import validate_market, validate_price_scale
from trajectory.backtest.loop import BacktestResult
from trajectory.bars.profile import compute_profile
from trajectory.bars.quality import describe_quality
from trajectory.bars.series import Bars, TimeOrIndex, format_time
from trajectory.bars.symbols import is_same_symbol
from trajectory.learning.online_run import OnlineRun
from trajectory.learning.study_output import AgentSaver, is_same_file
from trajectory.reader import BarSource
from trajectory.settings import Mutability, Settings
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.symbol_terms import SymbolTerms


def fine_tune(
    agent: Agent,
    bars: BarSource,
    start: TimeOrIndex = 0,
    out: StrPath | None = None,
    *,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    quiet: bool = False,
    keeps_previous: bool = False,
) -> BacktestResult:
    """Train `agent` in place on the bars from `start` on, save it to `out` if given, and return its trades.

    With `keeps_previous`, an existing file at `out` is first copied aside.
    """

    def log_message(text: str) -> None:
        if not quiet:
            tqdm.write(text, sys.stderr)

    metadata, source, bars = agent.metadata, bars, agent.prepare_bars(bars)
    warnings, start = agent.validate_bars(bars), max(bars.resolve_index(start), agent.warm_up_bars)
    if start >= len(bars):
        raise NeuroNetError(f"the model needs {agent.warm_up_bars} bars to warm up, and there are only {len(bars)}")
    validate_price_scale(metadata, bars)
    if check_in_sample(metadata.trained_periods, [bars[start:]], allow_in_sample=True).is_in_sample:
        warnings.append("The model has already learned from some of these bars, so a profit on them means nothing.")
    conditions = resolve_conditions(
        metadata, bars, terms, deposit, max_lots, spread, start=start, source=source, for_training=True
    )
    terms, deposit, spread = conditions.terms, float(conditions.deposit), conditions.spread
    rule, spreads = conditions.fit_order_rule(bars[:start]), compute_spreads(bars, terms, spread)
    for note in describe_quality(bars, start):
        log_message(f"note: {note}")
    for warning in warnings:
        log_message(f"warning: {warning}")
    log_message(f"{bars[start:]}. {describe_costs(bars, terms, spread, start)}")

    selected, online_until = metadata.select_symbol(terms.symbol), metadata.get_online_until(terms.symbol)
    is_known_symbol = is_same_symbol(selected.terms.symbol, terms.symbol)
    if not is_same_symbol(metadata.terms.symbol, terms.symbol) or (online_until or 0) >= bars.time[start]:
        agent.online_state = {}  # the replay buffer holds another symbol's bars, or later ones
    profile = selected.data_profile if is_known_symbol else compute_profile(bars[start:])
    metadata.record_symbol(SymbolRecord(terms, rule, deposit, spread, profile, online_until))
    save_agent = AgentSaver(agent, out, keeps_previous, log_message)
    return OnlineRun(agent, bars, start, spreads, log_message).trade_and_learn(save_agent, quiet)


def load_agent_to_resume(model: StrPath, out: StrPath, device: Device | str | None) -> Agent:
    """Load the agent at `out` if it is a fine-tuned copy of the one at `model`, else the one at `model`."""
    base_agent = Agent.load(model, device)
    if not Path(out).exists() or is_same_file(model, out):
        return base_agent
    tuned_agent = Agent.load(out, device)
    if base_agent.compute_weight_checksum(["encoder"]) != tuned_agent.compute_weight_checksum(["encoder"]):
        raise NeuroNetError(f"{out} holds another model: name another --out, or delete it")
    base, tuned = base_agent.metadata, tuned_agent.metadata
    if tuned.online_until is None and base.online_until is not None:
        raise NeuroNetError(f"{out} holds the model that {model} was fine-tuned from: name another --out")
    is_base_newer = (base.get_online_until(tuned.terms.symbol) or 0) > (tuned.online_until or 0)
    return base_agent if is_base_newer or tuned.online_until is None else tuned_agent


def resume_fine_tuning(
    agent: Agent,
    bars: Bars,
    start: int,
    out: StrPath,
    is_in_place: bool,
    overrides: Mapping[str, Any],
    terms: SymbolTerms,
    **limits: Any,
) -> BacktestResult | None:
    """Fine-tune `agent`, from `load_agent_to_resume`, on the bars from `start` on that it has not processed.

    `overrides` are settings; `limits`: deposit, max_lots, spread. Return None if no such bar remains.
    """
    stored, start = replace(agent.metadata), min(max(start, agent.warm_up_bars), len(bars) - 1)
    agent.apply_settings(overrides, Mutability.ONLINE)
    validate_market(stored, bars)
    is_tuned_copy = not is_in_place and Path(out).exists() and stored.online_until is not None
    if is_tuned_copy and not is_same_symbol(stored.terms.symbol, terms.symbol):
        raise NeuroNetError(
            f"{out} was fine-tuned on {stored.terms.symbol}, and these bars are of {terms.symbol}; "
            "name another --out, or pass that file as --model to train it on both"
        )
    conditions = resolve_conditions(stored, bars, terms, **limits, start=start, for_training=True)
    resume_index = _find_resume_index(stored, agent.settings, conditions, bars, start)
    if resume_index > start:
        until_text = format_time(stored.get_online_until(terms.symbol) or 0)
        remainder_text = "only later bars are used" if resume_index < len(bars) else "there are no later bars"
        print(f"The model has been fine-tuned up to {until_text}; {remainder_text}.", file=sys.stderr)
    if resume_index < len(bars):
        return fine_tune(agent, bars, resume_index, out, terms=terms, **limits, keeps_previous=is_in_place)
    if not is_in_place:
        agent.save(out)
    return None


def _find_resume_index(
    stored: AgentMetadata, settings: Settings, conditions: TradingConditions, bars: Bars, start: int
) -> int:
    """Return the index of the first bar from `start` on that the `stored` model has not been fine-tuned on.

    Raise if that skips bars which it processed under other `settings` or `conditions`, or never processed.
    """
    symbol = conditions.terms.symbol
    online_until, stored = stored.get_online_until(symbol), stored.select_symbol(symbol)
    if online_until is None or bars.time[start] > online_until:
        return start
    until_text, resume_index = format_time(online_until), bars.index(online_until + 1)
    is_processed = np.zeros(len(bars), bool)
    for first_time, last_time in stored.trained_periods:
        is_processed[bars.index(first_time) : bars.index(last_time + 1)] = True
    if not is_processed[start:resume_index].any():
        raise NeuroNetError(
            f"the model is fine-tuned up to {until_text} and cannot go back to {format_time(bars.time[start])}; "
            "start from the original model with another --out, or give a later --from"
        )
    assumed_names = {"assumed", "spread_price", *conditions.terms.assumed}
    stored_values, requested_values = (
        {name: value for name, value in asdict(terms).items() if name not in assumed_names}
        | asdict(run_settings)
        | {"--deposit": deposit, "--spread": spread, "--max-lots": max_lots}
        for terms, run_settings, deposit, spread, max_lots in (
            (stored.terms, stored.settings, stored.deposit, stored.spread, stored.rule.max_lots),
            (conditions.terms, settings, conditions.deposit, conditions.spread, conditions.max_lots),
        )
    )
    for name, value in requested_values.items():
        if name != "symbol" and value not in (None, stored_values[name]):
            raise NeuroNetError(
                f"the model is fine-tuned up to {until_text} with {name} {stored_values[name]}, not {value}; "
                "start from the original model with another --out, or give a later --from"
            )
    return resume_index
