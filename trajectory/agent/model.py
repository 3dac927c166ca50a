"""An agent: its metadata and nets, the file that stores them, and its decisions and forecasts."""

import copy
import functools
import hashlib
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from neuronet.engine.device import Device, get_device
from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import (
    NamedArrays,
    nest_arrays,
    read_model,
    register_migration,
    unnest_arrays,
    write_model,
)
from neuronet.formats.content import NetContent
from neuronet.net import CNet
from trajectory import ideas
from trajectory.agent.conditions import resolve_conditions
from trajectory.agent.feature_checks import validate_features, validate_live_features
from trajectory.agent.frames import build_decision_frame, build_forecast_frame
from trajectory.agent.inference import BatchEncoder, DecisionPlan, LatestEncoder
from trajectory.agent.inputs import DeviceHistory, compute_feature_statistics, compute_input_features, select_context
from trajectory.agent.metadata import AgentMetadata
from trajectory.agent.nets import AgentNets
from trajectory.agent.policy import ActionSelector, compute_alpha_signals
from trajectory.agent.validation import describe_unfinished_study, validate_market
from trajectory.backtest.loop import Policy, backtest
from trajectory.bars.profile import compute_profile
from trajectory.bars.series import Bars, TimeOrIndex, format_time, format_timeframe
from trajectory.features.custom import MAX_LOOKBACK_BARS
from trajectory.features.groups import LOOKBACK_BARS
from trajectory.features.standard import FEATURE_NAMES
from trajectory.orders.rule import OrderRule
from trajectory.reader import BarSource, convert_bars
from trajectory.settings import Mutability, Settings
from trajectory.terms.symbol_terms import SymbolTerms

if TYPE_CHECKING:
    import pandas as pd


AGENT_FILE_KIND = "agent"
ONLINE_STATE_PREFIX, ALPHA_PREFIX = "online_state", "alpha"


class _AgentContent(msgspec.Struct):
    metadata: AgentMetadata = msgspec.field(name="facts")
    nets: dict[str, NetContent]


@register_migration(AGENT_FILE_KIND, from_version=1)
def _migrate_agent(content: dict[str, Any], arrays: NamedArrays) -> None:
    content["facts"]["settings"]["AlphaModel"] = False
    if training_run := content["facts"].get("run"):
        training_run["is_checksum_current"] = False


def read_metadata(path: StrPath) -> AgentMetadata:
    """Return the metadata of the agent at `path` without opening an OpenCL device."""
    return read_model(path, AGENT_FILE_KIND, _AgentContent)[0].metadata


class Agent:
    """A trading agent, from `Agent.create` or `Agent.load`. `nets` holds its CNets by name."""

    def __init__(self, metadata: AgentMetadata, nets: AgentNets) -> None:
        self.metadata, self.nets = metadata, nets
        self.online_state: NamedArrays = {}  # the online learner's, including its replay buffer
        self.alpha_statistics: NamedArrays = {}  # the sums from which the alpha model is refitted

    @classmethod
    def create(
        cls,
        arch: str,
        settings: Settings,
        bars: Bars,
        features: Float32Array,
        terms: SymbolTerms,
        rule: OrderRule,
        deposit: float,
        *,
        seed: int = 0,
        spread: float | None = None,
        device: Device | str | None = None,
    ) -> Self:
        """Create an untrained agent with the statistics of the training `bars` and their `features`."""
        feature_means, feature_stds = compute_feature_statistics(features)
        stop_ranges = {"max_tp": settings.MaxTP or rule.max_tp, "max_sl": settings.MaxSL or rule.max_sl}
        metadata = AgentMetadata(
            arch=arch,
            settings=settings,
            feature_functions=[name for name in settings.Features if name in ideas.feature],
            terms=terms,
            rule=msgspec.structs.replace(rule, band=settings.Band, trail_after=settings.TrailAfter, **stop_ranges),
            deposit=float(deposit),
            timeframe=bars.timeframe,
            seed=seed,
            spread=spread,
            data_profile=compute_profile(bars),
            context_symbols=list(bars.context),
            feature_means=feature_means,
            feature_stds=feature_stds,
        )
        return cls(metadata, AgentNets.from_architecture(arch, settings, get_device(device), seed))

    @classmethod
    def load(cls, path: StrPath, device: Device | str | None = None) -> Self:
        content, arrays = read_model(path, AGENT_FILE_KIND, _AgentContent)
        selected_device = get_device(device)
        try:
            return cls._restore_state(content, arrays, selected_device)
        except NeuroNetError as error:
            raise NeuroNetError(f"{path}: {error}") from None

    def save(self, path: StrPath) -> None:
        write_model(path, AGENT_FILE_KIND, *self._export_state())

    @classmethod
    def _restore_state(cls, content: _AgentContent, arrays: NamedArrays, device: Device | None = None) -> Self:
        metadata, nets = content.metadata, {name: CNet(device=get_device(device)) for name in content.nets}
        for name, net in nets.items():
            net.restore_state(content.nets[name], unnest_arrays(arrays, name))
        if not len(metadata.feature_means) == len(metadata.feature_stds) == metadata.settings.BarDescr:
            raise NeuroNetError(f"expected statistics of {metadata.settings.BarDescr} features (BarDescr)")
        agent = cls(metadata, AgentNets(nets, metadata.settings))
        agent.online_state = unnest_arrays(arrays, ONLINE_STATE_PREFIX)
        agent.alpha_statistics = unnest_arrays(arrays, ALPHA_PREFIX)
        return agent

    def _export_state(self) -> tuple[_AgentContent, NamedArrays]:
        states = {name: net.export_state() for name, net in self.nets.items()}
        content = _AgentContent(self.metadata, {name: state[0] for name, state in states.items()})
        arrays = {name: state[1] for name, state in states.items()}
        return content, nest_arrays(
            arrays | {ONLINE_STATE_PREFIX: self.online_state, ALPHA_PREFIX: self.alpha_statistics}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the content of the agent's file. It is restored on the default device."""
        return self._restore_state, self._export_state()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._restore_state(*copy.deepcopy(self._export_state()), self.nets.device)

    def __repr__(self) -> str:
        metadata, periods = self.metadata, self.metadata.trained_periods
        market = f"{metadata.terms.symbol} {format_timeframe(metadata.timeframe)}".strip()
        training = f"trained {format_time(periods[0][0])} to {format_time(periods[-1][1])}" if periods else "untrained"
        return f"<Agent {metadata.arch}, {market}, {training}{', unfinished' if metadata.unfinished_run else ''}>"

    def compute_weight_checksum(self, net_names: Iterable[str] | None = None) -> str:
        """Return a checksum of the weights of `net_names`, by default of all nets."""
        digest = hashlib.sha256()
        for net_name in sorted(net_names or self.nets):
            for _, array in sorted(self.nets[net_name].weights().items()):
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    @property
    def settings(self) -> Settings:
        return self.metadata.settings

    @property
    def device_name(self) -> str:
        return self.nets.device.name

    @property
    def warm_up_bars(self) -> int:
        """The number of closed bars that one decision needs."""
        return max(self.settings.warm_up_bars, self.metadata.feature_warm_up + self.settings.HistoryBars)

    @property
    def lookback_bars(self) -> int:
        """The number of closed bars beyond which older ones do not affect a decision."""
        bar_count = max(self.warm_up_bars, LOOKBACK_BARS if self.settings.AlphaModel else 0)
        if not self.metadata.feature_functions:
            return bar_count
        # The measurement samples a few windows, so the factor is a margin for a look-back that varies with the data.
        feature_lookback = self.metadata.feature_lookback or MAX_LOOKBACK_BARS
        return bar_count + 2 * feature_lookback

    @property
    def horizon(self) -> int:
        return self.settings.horizon

    @property
    def account_size(self) -> int:
        return self.settings.AccountDescr

    def apply_settings(self, overrides: Mapping[str, Any], mutability: Mutability) -> None:
        """Apply the `overrides` that are marked with `mutability`. Any other must equal the model's value."""
        stored = self.settings
        self.metadata.apply_settings(overrides, mutability)
        if (stored.Buffer_Size, stored.TDSteps) != (self.settings.Buffer_Size, self.settings.TDSteps):
            self.online_state = {}  # these two set the replay buffer's shape

    def validate_bars(self, bars: Bars) -> list[str]:
        """Raise if the agent cannot run on `bars`. Return warnings about running it on them."""
        metadata, bars = self.metadata, self.prepare_bars(bars)
        return [
            *validate_market(metadata, bars),
            *describe_unfinished_study(metadata),
            *validate_features(metadata, bars),
        ]

    def validate_live_features(self, history: Bars) -> None:
        """Raise unless the features computed from the terminal's `history` equal Test's. May lower `lookback_bars`."""
        validate_live_features(self.metadata, self.prepare_bars(history))

    def prepare_bars(self, bars: BarSource) -> Bars:
        """Return `bars` as a Bars whose context symbols are the model's."""
        return select_context(convert_bars(bars, self.metadata.required_columns), self.metadata.context_symbols)

    def compute_features(self, bars: BarSource) -> Float32Array:
        metadata, bars = self.metadata, self.prepare_bars(bars)
        return compute_input_features(bars, self.settings, metadata.feature_functions, metadata.feature_means)

    def create_encoder(self, bars: Bars, forecasts: bool = False, features: Float32Array | None = None) -> BatchEncoder:
        """Create the encoder for `bars`. Pass their `features` if they are already computed."""
        features = self.compute_features(bars) if features is None else features
        return BatchEncoder(self.nets, DeviceHistory(self.nets.device, features, bars.time), len(bars), forecasts)

    def create_policy(self, bars: Bars) -> Policy:
        """Create the policy for `backtest`. The encoder does not read the account, so it runs in batches."""
        features = self.compute_features(bars)
        get_latent, signals = (
            self.create_encoder(bars, features=features).get_row,
            compute_alpha_signals(self.metadata, bars, features),
        )
        select_action = ActionSelector(self.nets, self.metadata).select_action
        return lambda closed_index, account: select_action(account, get_latent(closed_index), signals, closed_index)

    def forecast(self, bars: BarSource, rows: ArrayLike) -> Float32Array:
        """Return (rows, NForecast, BarDescr): the predicted features after each of `rows`, in their own units."""
        bars, rows = self.prepare_bars(bars), np.atleast_1d(rows)
        means, stds = self.metadata.feature_means, self.metadata.feature_stds
        predicted = self.create_encoder(bars, forecasts=True)(rows).reshape(len(rows), -1, len(means))
        if self.nets.heads:
            predicted = (predicted * stds + means).astype(np.float32)
        # A stored deviation of 1 marks a constant feature, such as the volume of a file without volume.
        constant_columns = np.flatnonzero(np.equal(stds[: len(FEATURE_NAMES)], 1))
        predicted[..., constant_columns] = np.take(means, constant_columns)
        return predicted

    @property
    def act(self) -> DecisionPlan:
        """act(account, window, times) returns the nets' action; `window` and its uint32 `times` are newest first."""
        if self.metadata.alpha and self.metadata.alpha.policy:
            raise NeuroNetError("this agent's alpha model reads more bars than act's window; use decide(bars, account)")
        return self._act_plan

    @functools.cached_property
    def _act_plan(self) -> DecisionPlan:
        return DecisionPlan(self.nets, includes_encoder=True)

    @functools.cached_property
    def _latest_encoder(self) -> LatestEncoder:
        return LatestEncoder(self.nets)

    @functools.cached_property
    def _action_selector(self) -> ActionSelector:
        return ActionSelector(self.nets, self.metadata)

    def compute_latent(self, bars: Bars, features: Float32Array | None = None) -> Float32Array:
        """Return the latent state z after the last of the closed `bars`. Pass their `features` if already computed."""
        if len(bars) < self.warm_up_bars:
            raise NeuroNetError(f"a decision needs {self.warm_up_bars} bars, not {len(bars)}")
        return self._latest_encoder(self.compute_features(bars) if features is None else features, bars.time)

    def decide(self, bars: BarSource, account: Float32Array) -> Float32Array:
        """Return the action after the last of the closed `bars`, bit-identical to that of `create_policy`."""
        bars = self.prepare_bars(bars)
        features, last_index = self.compute_features(bars), len(bars) - 1
        latent, signals = (
            self.compute_latent(bars, features),
            compute_alpha_signals(self.metadata, bars, features, last_index),
        )
        return self._action_selector.select_action(np.asarray(account), latent, signals, last_index)

    def predict(self, bars: BarSource, start: TimeOrIndex = 0, **conditions: Any) -> "pd.DataFrame":
        """Return the decision after each closed bar, for trading from `start` on in the simulator, as Test does.

        The columns are the six actions, their net `signal`, the `position` in lots after the next open, and the
        `reason` for it. `conditions`: terms, deposit, max_lots, spread.
        """
        source, (bars, start) = bars, self._prepare_period(bars, start, self.warm_up_bars)
        resolved = resolve_conditions(self.metadata, bars, start=start, source=source, **conditions)
        market = resolved.terms, resolved.fit_order_rule(bars[:start]), resolved.deposit, resolved.spread
        result = backtest(bars, start, self.create_policy(bars), *market, account_size=self.account_size)
        return build_decision_frame(bars, result)

    def predict_features(self, bars: BarSource, start: TimeOrIndex = 0) -> "pd.DataFrame":
        """Return `forecast` after each bar from `start` on, with the columns (feature, bars ahead)."""
        bars, start = self._prepare_period(bars, start, self.warm_up_bars - 1)
        forecasts = self.forecast(bars, np.arange(start, len(bars)))
        return build_forecast_frame(bars.time[start:], forecasts, [*FEATURE_NAMES, *self.settings.custom_column_names])

    def _prepare_period(self, source: BarSource, start: TimeOrIndex, min_index: int) -> tuple[Bars, int]:
        bars = self.prepare_bars(source)
        for message in self.validate_bars(bars):
            warnings.warn(message, stacklevel=3)
        if (start_index := max(bars.resolve_index(start), min_index)) >= len(bars):
            raise NeuroNetError(f"no bar follows `start` and the warm-up of {self.warm_up_bars} bars: got {bars}")
        return bars, start_index
