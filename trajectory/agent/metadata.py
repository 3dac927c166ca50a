"""Everything that an agent's file stores except the nets. `msgspec.field(name=...)` gives a field's stored key."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, field

from neuronet.errors import NeuroNetError
from trajectory.agent.alpha import AlphaModel
from trajectory.bars.profile import DataProfile
from trajectory.bars.series import Bars
from trajectory.bars.symbols import is_same_symbol
from trajectory.config import apply_overrides
from trajectory.orders.rule import OrderRule, adapt_rule
from trajectory.settings import SETTING_MUTABILITY, Mutability, Settings
from trajectory.terms.symbol_terms import PositiveFloat, SymbolTerms

_CHANGE_HINTS = {
    Mutability.FIXED: "in a trained model; run study with a new --model path",
    Mutability.ORDER_RULE: "in this command; test, trade and study apply it",
    Mutability.STUDY: "in this command; only study applies it",
    Mutability.ONLINE: "in this command; only study, study-online and trade --learn apply it",
}
Period = Annotated[list[int], Meta(min_length=2, max_length=2)]
"""The open times of a first and a last bar."""


class TrainingRun(msgspec.Struct):
    """The state of a Study, which may be unfinished."""

    dataset_checksum: int = field(name="data")
    batch_size: Annotated[int, Meta(ge=1, le=1 << 16)] = field(name="batch")
    total_steps: Annotated[int, Meta(ge=1)] = field(name="steps")
    completed_steps: Annotated[int, Meta(ge=0)] = field(name="done", default=0)
    mean_position: float = field(name="position", default=0.0)  # the running mean of the Actor's net position
    calibration_sums: Annotated[list[float], Meta(min_length=4, max_length=4)] = field(
        name="sums", default_factory=lambda: [0.0] * 4
    )
    is_checksum_current: bool = True  # False in format 1, whose checksum covers spreads of an earlier cost model


class SymbolRecord(msgspec.Struct):
    """The values of AgentMetadata's fields of the same names for a symbol that was trained on earlier."""

    terms: SymbolTerms
    rule: OrderRule
    deposit: PositiveFloat
    spread: float | None
    data_profile: DataProfile
    online_until: int | None


def _merge_periods(periods: list[Period]) -> list[Period]:
    merged: list[Period] = []
    for period in sorted(periods):
        if merged and period[0] <= merged[-1][1]:
            merged[-1] = [merged[-1][0], max(merged[-1][1], period[1])]
        else:
            merged.append(period)
    return merged


class AgentMetadata(msgspec.Struct, kw_only=True):
    """An agent's settings, trading conditions, training data statistics and training state.

    `terms`, `rule`, `deposit`, `spread`, `data_profile` and `online_until` describe the symbol trained on last.
    """

    arch: str
    settings: Settings
    # The entries of settings.Features that are functions; the others are columns of the bar file.
    feature_functions: list[str] = field(name="functions")
    terms: SymbolTerms
    rule: OrderRule
    deposit: PositiveFloat
    timeframe: Annotated[int, Meta(ge=1)]
    seed: Annotated[int, Meta(ge=0)]
    spread: float | None  # the fixed spread of training, in points
    data_profile: DataProfile = field(name="data")
    # Each feature's statistics on the first training data. They standardise the forecast targets.
    feature_means: list[float] = field(name="mean")
    feature_stds: list[float] = field(name="deviation")
    trained_periods: list[Period] = field(name="trained", default_factory=list)
    # Study's losses by name; "samples" is the x axis.
    loss_curves: dict[str, list[float]] = field(name="curves", default_factory=dict)
    # The slope of held-out rewards on the Critic's values, from 0 to 1.
    calibration_slope: float = field(name="trust", default=1.0)
    training_run: TrainingRun | None = field(name="run", default=None)
    online_until: int | None = None  # the open time of the last bar that StudyOnline processed
    alpha: AlphaModel | None = None
    earlier_symbols: list[SymbolRecord] = []
    periods_by_symbol: dict[str, list[Period]] = {}  # format 1 recorded `trained_periods` only
    context_symbols: list[str] = []
    feature_warm_up: int = 0  # the leading bars on which a feature function may have no value
    feature_lookback: int | None = None  # the earlier bars that determine the functions' values; None if unknown
    plugin_checksums: dict[str, str] = {}  # of the code of the feature and reward functions in training
    parent_checksum: str = ""  # of the weights of the model that `study --out` started from
    stop_overrides: dict[str, float] = {}  # MaxTP and MaxSL from `apply_settings`, which apply to any symbol

    @property
    def unfinished_run(self) -> TrainingRun | None:
        run = self.training_run
        return run if run and run.completed_steps < run.total_steps else None

    @property
    def required_columns(self) -> list[str]:
        """The columns that a bar file must have in addition to the standard ones."""
        return [name for name in self.settings.Features if name not in self.feature_functions]

    def apply_settings(self, overrides: Mapping[str, Any], mutability: Mutability) -> None:
        """Apply `overrides` to the settings and the order rule. Raise for a change that `mutability` does not allow."""
        settings = apply_overrides(self.settings, overrides)
        changed_names = [name for name in overrides if getattr(settings, name) != getattr(self.settings, name)]
        for name in changed_names:
            if SETTING_MUTABILITY[name] not in mutability:
                stored, requested = getattr(self.settings, name), getattr(settings, name)
                hint = _CHANGE_HINTS[SETTING_MUTABILITY[name]]
                raise NeuroNetError(f"cannot change {name} from {stored} to {requested} {hint}")
            if name in ("MaxTP", "MaxSL") and not getattr(settings, name):
                raise NeuroNetError(f"{name} = 0 selects a range only for a new model; give a number of points")
        rule_fields = {"MaxTP": "max_tp", "MaxSL": "max_sl", "Band": "band", "TrailAfter": "trail_after"}
        rule_changes = {rule_fields[name]: getattr(settings, name) for name in changed_names if name in rule_fields}
        self.settings, self.rule = settings, msgspec.structs.replace(self.rule, **rule_changes)
        if Mutability.ORDER_RULE in mutability:
            stop_names = [name for name in ("MaxTP", "MaxSL") if overrides.get(name)]
            self.stop_overrides = self.stop_overrides | {rule_fields[n]: getattr(settings, n) for n in stop_names}

    def record_trained_period(self, first_time: int, last_time: int) -> None:
        """Record that the agent trained on a period of the current symbol."""
        symbol, period = self.terms.symbol, [first_time, last_time]
        self.trained_periods = _merge_periods([*self.trained_periods, period])
        self.periods_by_symbol[symbol] = _merge_periods([*self.periods_by_symbol.get(symbol, []), period])

    def select_symbol(self, symbol: str) -> Self:
        """Return a copy that describes `symbol` if that was trained on earlier, else this object."""
        for record in self.earlier_symbols:
            if symbol and is_same_symbol(record.terms.symbol, symbol):
                rule = msgspec.structs.replace(record.rule, band=self.rule.band, trail_after=self.rule.trail_after)
                return msgspec.structs.replace(self, **msgspec.structs.asdict(record) | {"rule": rule})
        return self

    def record_symbol(self, record: SymbolRecord) -> None:
        """Make `record` the current symbol's values. Those of a different symbol move to `earlier_symbols`."""
        current_record = SymbolRecord(*(getattr(self, name) for name in SymbolRecord.__struct_fields__))
        self.earlier_symbols = [
            earlier
            for earlier in (*self.earlier_symbols, current_record)
            if not is_same_symbol(earlier.terms.symbol, record.terms.symbol)
        ]
        for name, value in msgspec.structs.asdict(record).items():
            setattr(self, name, value)
        self.stop_overrides = {}

    def get_known_terms(self, symbol: str) -> SymbolTerms:
        """Return the stored terms to pass to `terms_for` as `known` for bars of `symbol`."""
        return self.select_symbol(symbol).terms

    def get_online_until(self, symbol: str) -> int | None:
        """Return the time of the last bar of `symbol` that StudyOnline processed, if any."""
        selected = self.select_symbol(symbol)
        return selected.online_until if is_same_symbol(selected.terms.symbol, symbol) else None

    def get_trained_spread(self, terms: SymbolTerms) -> float | None:
        """Return the fixed spread of training in the points of `terms`, or None for another symbol."""
        selected = self.select_symbol(terms.symbol)
        if selected.spread is None or not is_same_symbol(selected.terms.symbol, terms.symbol):
            return None
        return selected.spread * 10.0 ** (terms.digits - selected.terms.digits)

    def fit_order_rule(
        self, history: Bars, terms: SymbolTerms, deposit: float, max_lots: float | None = None
    ) -> OrderRule:
        """Scale the stored order rule to `terms` and `deposit`. An unknown symbol's ranges come from `history`."""
        selected = self.select_symbol(terms.symbol)
        rule = adapt_rule(selected.rule, selected.terms, selected.deposit, history, terms, deposit, max_lots)
        return msgspec.structs.replace(rule, **self.stop_overrides)
