"""Study: create or resume an agent, build its dataset from bars or trajectories, and train it."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory import ideas
from trajectory.agent.conditions import TradingConditions, resolve_conditions
from trajectory.agent.feature_checks import (
    FeatureAnalysis,
    analyze_features,
    compute_plugin_checksums,
    validate_features,
)
from trajectory.agent.inputs import compute_input_features
from trajectory.agent.metadata import AgentMetadata, SymbolRecord, TrainingRun
from trajectory.agent.model import Agent
from trajectory.agent.validation import validate_market, validate_price_scale
from trajectory.architectures import ARCHITECTURES, build_settings
from trajectory.bars.profile import compute_profile
from trajectory.bars.quality import describe_quality
from trajectory.bars.series import Bars, TimeOrIndex
from trajectory.bars.symbols import is_same_symbol
from trajectory.learning.actor_critic.offline import OfflineTrainer, create_run
from trajectory.learning.alpha.training import train_alpha_model
from trajectory.learning.checkpoints import validate_model_path, validate_resume, validate_seed
from trajectory.learning.dataset import TrainingDataset
from trajectory.learning.loop import run_training
from trajectory.learning.study_output import AgentSaver, load_study_agent
from trajectory.orders.rule import OrderRule
from trajectory.reader import BarSource, convert_bars
from trajectory.replay import load_trajectory_dataset
from trajectory.settings import Mutability, Settings, get_setting_names
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.symbol_terms import SymbolTerms

MIN_TRAINING_ROWS = 100
RUN_LENGTH_SETTINGS = "Samples", "Steps"
SettingOverrides = Settings | dict[str, Any] | None


class Study:
    """Trains the agent at the path `model` if that file exists, else a new one, and saves it to `out` or `model`.

    `settings` override the architecture's defaults or the model's settings. Unless `quiet`, progress goes to stderr.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        arch: str | None = None,
        settings: SettingOverrides = None,
        seed: int | None = None,
        device: Device | str | None = None,
        quiet: bool = False,
        out: StrPath | None = None,
    ) -> None:
        overrides = msgspec.structs.asdict(settings) if isinstance(settings, Settings) else dict(settings or {})
        if overrides.pop("FeatureColumns", None) and not isinstance(settings, Settings):
            raise NeuroNetError("FeatureColumns is set by Study from the functions in Features; remove it")
        validate_seed(seed)
        validate_model_path(model)
        validate_model_path(out)
        self.output_path, self.seed, self.device, self.quiet = model if out is None else out, seed or 0, device, quiet
        self.agent, self._resumes_out = load_study_agent(model, out, device)
        self._overrides = overrides
        if self.agent is None:
            self.arch = arch or ARCHITECTURES[0]
            self.settings = build_settings(self.arch, overrides)
            self.feature_functions = [name for name in self.settings.Features if name in ideas.feature]
            return
        metadata = self.agent.metadata
        validate_resume({"architecture": metadata.arch, "seed": metadata.seed}, {"architecture": arch, "seed": seed})
        self._stored_metadata = msgspec.structs.replace(metadata)
        self.agent.apply_settings(overrides, ~Mutability.FIXED)
        self.arch, self.settings, self.feature_functions = metadata.arch, metadata.settings, metadata.feature_functions

    @property
    def metadata(self) -> AgentMetadata | None:
        return self.agent.metadata if self.agent else None

    @property
    def required_columns(self) -> list[str]:
        return [name for name in self.settings.Features if name not in self.feature_functions]

    def train_on_bars(
        self,
        bars: BarSource,
        start: TimeOrIndex = 0,
        terms: SymbolTerms | None = None,
        deposit: float | None = None,
        max_lots: float | None = None,
        spread: float | None = None,
    ) -> Agent:
        """Train on the bars from `start`, an index or a date, on. Earlier bars only warm up the features."""
        source = bars
        bars = self.agent.prepare_bars(bars) if self.agent else convert_bars(bars, self.required_columns)
        if bars.context and not (self.settings.AlphaModel or self.feature_functions):
            raise NeuroNetError("--context needs AlphaModel = true or a feature function; nothing else reads it")
        start = bars.resolve_index(start)
        for note in describe_quality(bars, start):
            self._log_message(f"note: {note}")
        self._validate_bar_count(bars, start, max(start, self.settings.warm_up_bars - 1))
        analysis = analyze_features(bars, self.settings, self.feature_functions)
        if not self.agent and tuple(analysis.column_names) != self.settings.Features:
            self.settings = msgspec.structs.replace(self.settings, FeatureColumns=tuple(analysis.column_names))
        settings = self.settings
        warm_up_end = max(analysis.first_valid_index + settings.HistoryBars, settings.warm_up_bars)
        first_row = max(start, warm_up_end - 1)
        self._validate_bar_count(bars, start, first_row)
        conditions = resolve_conditions(
            self.metadata, bars, terms, deposit, max_lots, spread, start=len(bars) - 1, source=source, for_training=True
        )
        self._log_message(f"{bars[start:]}. {describe_costs(bars, conditions.terms, conditions.spread, start)}")
        used_rows = slice(first_row - settings.HistoryBars + 1, None)
        dataset = TrainingDataset(
            bars[used_rows],
            compute_input_features(bars, settings, self.feature_functions)[used_rows],
            compute_spreads(bars, conditions.terms, conditions.spread)[used_rows],
            np.arange(settings.HistoryBars - 1, len(bars) - used_rows.start - settings.horizon),
            [(int(bars.time[start]), int(bars.time[-1]))],
        )
        agent = self._prepare_agent(dataset, conditions, conditions.fit_order_rule(bars[start:]))
        self._record_features(agent.metadata, bars, analysis)
        return self._train_agent(agent, dataset)

    def train_on_trajectories(self, path: StrPath, **options: Any) -> Agent:
        """Train on the trajectory pool at `path`. `options` are those of `load_trajectory_dataset`."""
        settings, metadata = self.settings, self.metadata
        if settings.Features or (metadata and metadata.context_symbols):
            raise NeuroNetError("trajectories hold only the nine standard features: train on --bars to use your own")
        recorded = load_trajectory_dataset(path, settings.HistoryBars, settings.horizon, settings, **options)
        bars, spread = recorded.bars, options.get("spread")
        self._log_message("\n".join([*recorded.notes, f"{len(recorded.rows):,} recorded steps on {bars}."]))
        self._log_message(describe_costs(bars, recorded.terms, spread))
        conditions = TradingConditions(metadata, recorded.terms, recorded.deposit, recorded.rule.max_lots, spread)
        dataset = TrainingDataset(bars, recorded.features, bars.spread, recorded.rows, recorded.periods, recorded)
        agent = self._prepare_agent(dataset, conditions, conditions.fit_order_rule(bars) if metadata else recorded.rule)
        self._record_features(agent.metadata, bars, FeatureAnalysis())
        return self._train_agent(agent, dataset)

    def _validate_bar_count(self, bars: Bars, start: int, first_row: int) -> None:
        required_count = first_row - start + self.settings.horizon + MIN_TRAINING_ROWS
        if len(bars) - start < required_count:
            raise NeuroNetError(f"too few bars to train on: {len(bars) - start:,}, where {required_count:,} are needed")

    def _prepare_agent(self, dataset: TrainingDataset, conditions: TradingConditions, rule: OrderRule) -> Agent:
        """Create the agent, or validate the stored one against `dataset` and give it the new `conditions`."""
        terms, deposit, spread = conditions.terms, float(conditions.deposit), conditions.spread
        if self.agent is None:
            market = dataset.bars, dataset.features, terms, rule, deposit
            self.agent = Agent.create(
                self.arch, self.settings, *market, seed=self.seed, spread=spread, device=self.device
            )
            self._stored_metadata = msgspec.structs.replace(self.agent.metadata)
            return self.agent
        metadata = self.agent.metadata
        warnings = validate_market(metadata, dataset.bars)
        validate_price_scale(metadata, dataset.bars)
        for warning in warnings:
            self._log_message(f"warning: {warning}")
        profile, online_until = compute_profile(dataset.bars), metadata.get_online_until(terms.symbol)
        metadata.record_symbol(SymbolRecord(terms, rule, deposit, spread, profile, online_until))
        return self.agent

    def _record_features(self, metadata: AgentMetadata, bars: Bars, analysis: FeatureAnalysis) -> None:
        for warning in validate_features(metadata, bars, checks_causality=False):
            self._log_message(f"warning: {warning}")
        for name in analysis.unbounded_names:
            self._log_message(
                f"warning: The feature {name} depends on where these bars start. `trade` accepts it only if the "
                "terminal's history is long enough to reproduce its values."
            )
        metadata.feature_warm_up = max(metadata.feature_warm_up, analysis.warm_up)
        metadata.feature_lookback = analysis.lookback

    def _train_agent(self, agent: Agent, dataset: TrainingDataset) -> Agent:
        metadata, previous_run = agent.metadata, agent.metadata.training_run
        is_same_dataset = self._is_previous_dataset(metadata, dataset)
        if self._resumes_out and not is_same_dataset:
            raise NeuroNetError(f"{self.output_path} was trained on other bars: name another --out, or delete it")
        if "Samples" not in self._overrides and (not is_same_dataset or "Steps" in self._overrides):
            # A stored sample count describes one run, and would take precedence over Steps.
            metadata.settings = msgspec.structs.replace(metadata.settings, Samples=0)
        run = create_run(agent, dataset)
        if previous_run and is_same_dataset and previous_run.batch_size == run.batch_size:
            if previous_run.completed_steps >= run.total_steps:
                self._update_finished_agent(agent, dataset, previous_run)
                return agent
            run = msgspec.structs.replace(
                previous_run,
                total_steps=run.total_steps,
                dataset_checksum=run.dataset_checksum,
                is_checksum_current=True,
            )
        if previous_run:
            name = self.output_path or "the agent"
            self._log_message(f"Resuming {name}." if run.completed_steps else f"Training {name} further.")
            self._log_stored_settings(metadata.settings)
        keeps_previous = not (run.completed_steps and metadata.unfinished_run)
        metadata.training_run, agent.online_state = run, {}  # the replay buffer's latent states become stale
        metadata.plugin_checksums = compute_plugin_checksums(metadata.settings, metadata.feature_functions)
        for first_time, last_time in dataset.periods:
            metadata.record_trained_period(first_time, last_time)

        self._log_message(
            f"{metadata.arch} on {agent.device_name}, {run.total_steps * run.batch_size:,} samples in batches of "
            f"{run.batch_size}, at most {metadata.rule.max_lots:g} lots."
        )
        self._train_alpha_model(agent, dataset)
        save_agent = AgentSaver(agent, self.output_path, keeps_previous, self._log_message)
        run_training(OfflineTrainer(agent, dataset, run), save_agent, None if self.quiet else "Study")
        self._stored_metadata = msgspec.structs.replace(metadata)
        return agent

    def _is_previous_dataset(self, metadata: AgentMetadata, dataset: TrainingDataset) -> bool:
        """Return whether the model's last Study trained on `dataset`."""
        run, stored = metadata.training_run, self._stored_metadata
        if run is None or run.dataset_checksum == dataset.checksum:
            return run is not None
        if run.is_checksum_current or dataset.recorded:
            return False
        has_same_costs = is_same_symbol(stored.terms.symbol, metadata.terms.symbol) and stored.spread == metadata.spread
        return has_same_costs and list(dataset.periods[0]) in stored.trained_periods

    def _train_alpha_model(self, agent: Agent, dataset: TrainingDataset) -> None:
        is_same_market = is_same_symbol(self._stored_metadata.terms.symbol, agent.metadata.terms.symbol)
        train_alpha_model(agent, dataset, extend_statistics=is_same_market)

    def _update_finished_agent(self, agent: Agent, dataset: TrainingDataset, run: TrainingRun) -> None:
        """Store the changes that need no training, and reject those that only training could apply."""
        metadata, stored = agent.metadata, self._stored_metadata
        finished_text = (
            f"{self.output_path or 'The agent'} has finished these {run.completed_steps * run.batch_size:,} samples"
        )
        changed_names = [
            name
            for name in Settings.__struct_fields__
            if getattr(metadata.settings, name) != getattr(stored.settings, name) and name not in RUN_LENGTH_SETTINGS
        ]
        study_names = set(get_setting_names(Mutability.STUDY)) - {"Batch", "Horizon"}
        if unapplied_names := [name for name in changed_names if name in study_names]:
            raise NeuroNetError(
                f"{finished_text}, so the new {', '.join(unapplied_names)} would have no effect; "
                "raise --samples to train further, or use a new --model path"
            )
        self._log_message(f"{finished_text}; a larger --samples trains it further.")
        metadata.training_run = msgspec.structs.replace(run, total_steps=run.completed_steps)
        if not stored.unfinished_run:
            run_length = {name: getattr(stored.settings, name) for name in RUN_LENGTH_SETTINGS}
            metadata.settings = msgspec.structs.replace(metadata.settings, **run_length)
        labels = {"terms": "symbol terms", "rule": "order rule", "deposit": "deposit", "spread": "fixed spread"}
        changed_names += [label for name, label in labels.items() if getattr(metadata, name) != getattr(stored, name)]
        if changed_names:
            self._log_message(f"Stored without training the nets: the new {', '.join(changed_names)}.")
        refits_alpha_model = metadata.alpha is not None and not {"Horizon", "symbol terms"}.isdisjoint(changed_names)
        if refits_alpha_model:
            self._train_alpha_model(agent, dataset)
        if self.output_path is not None and (
            changed_names or stored.unfinished_run or not Path(self.output_path).exists()
        ):
            AgentSaver(agent, self.output_path, refits_alpha_model, self._log_message)()

    def _log_stored_settings(self, settings: Settings) -> None:
        """Name the training settings that come from an earlier run rather than from the defaults or this one."""
        defaults = build_settings(self.arch) if self.arch in ARCHITECTURES else Settings()
        stored_values = [
            f"{name} = {getattr(settings, name)}"
            for name in get_setting_names(Mutability.STUDY)
            if name not in self._overrides and getattr(settings, name) != getattr(defaults, name)
        ]
        if stored_values:
            self._log_message(f"note: using the model's {', '.join(stored_values)}")

    def _log_message(self, text: str) -> None:
        if not self.quiet:
            tqdm.write(text, sys.stderr)
