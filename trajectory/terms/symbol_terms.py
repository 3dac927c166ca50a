"""A symbol's trading terms, their file, and their resolution from the config, the file, a model and defaults."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.bars.series import MAX_DIGITS, Bars, TimeOrIndex, infer_tick_size
from trajectory.bars.symbols import is_forex_symbol, is_same_symbol, normalize_symbol, parse_symbol
from trajectory.config import apply_overrides
from trajectory.reader import BarSource, convert_bars
from trajectory.reader.paths import expand_pattern
from trajectory.terms.contracts import estimate_contract_size, find_contract
from trajectory.terms.currencies import APPROXIMATE_USD_RATES as APPROXIMATE_USD_RATES
from trajectory.terms.currencies import MAJOR_CURRENCIES, QUOTE_UNITS, estimate_usd_rate

FORMAT_VERSION = 1
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
FiniteFloat = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
SwapMode = Literal["points", "base", "profit", "money", "percent", "percent_open"]
_CURRENCY_FIELDS = ("currency", "currency_base", "currency_profit")
_DERIVED_FIELDS = ("assumed", "spread_price")
# The terminal does not report these, so `neuronet history` saves them at their defaults.
_UNREPORTED_DEFAULTS = {"commission": 0, "gap_fill": "open"}


class SymbolTerms(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The specification of one symbol and of the account that trades it. Distances are in points."""

    symbol: str = ""
    digits: Annotated[int, msgspec.Meta(ge=0, le=MAX_DIGITS)] = 5
    tick_size: NonNegativeFloat = 0.0  # 0 is one point
    contract_size: Annotated[float, msgspec.Meta(gt=0, le=1e20)] = 100_000.0
    currency_base: str = ""
    currency_profit: str = ""  # empty is the account's
    conversion: NonNegativeFloat = 0.0  # account money per unit of the profit currency, for a cross; 0 uses an estimate
    volume_min: PositiveFloat = 0.01
    volume_step: PositiveFloat = 0.01
    volume_max: PositiveFloat = 500.0
    volume_limit: NonNegativeFloat = 0.0  # on all positions of one side; 0 is none
    stops_level: NonNegativeFloat = 0.0
    freeze_level: NonNegativeFloat = 0.0
    spread: PositiveFloat = 10.0  # paid where the bars have none of their own
    commission: NonNegativeFloat = 0.0  # per lot for the round trip, paid on entry
    swap_mode: SwapMode = "points"
    swap_long: FiniteFloat = 0.0
    swap_short: FiniteFloat = 0.0
    swap_rollover3days: Annotated[int, msgspec.Meta(ge=0, le=7)] = 3  # 0 is Sunday
    leverage: PositiveFloat = 100.0  # a position's value over its margin
    margin_initial: NonNegativeFloat = 0.0  # account money per lot; replaces the leverage unless 0
    margin_hedged: NonNegativeFloat = (
        1.0  # the fraction of one lot's margin that a lot bought and a lot sold need together
    )
    margin_hedged_use_leg: bool = False
    gap_fill: Literal["open", "level"] = "open"
    currency: str = "USD"
    hedging: bool = True
    stop_out: NonNegativeFloat = 50.0  # margin level in percent
    stop_out_money: bool = False  # stop_out is an equity instead
    spread_price: Annotated[float, msgspec.Meta(ge=0)] = (
        0.0  # if not 0, `spread` holds at this price and scales with it
    )
    assumed: tuple[str, ...] = ()  # the fields that hold defaults because no source gave them

    def __post_init__(self) -> None:
        if self.volume_min > self.volume_max:
            raise NeuroNetError(f"volume_min {self.volume_min:g} is above volume_max {self.volume_max:g}")
        for name in _CURRENCY_FIELDS:
            if (code := getattr(self, name)) != QUOTE_UNITS:
                msgspec.structs.force_setattr(self, name, code.strip().upper())

    @property
    def point(self) -> float:
        return 10.0**-self.digits

    @property
    def uses_estimated_rate(self) -> bool:
        """Whether profit is converted at an approximate exchange rate."""
        return (
            self.currency_profit not in ("", self.currency)
            and self.currency_base != self.currency
            and not self.conversion
        )

    def compute_price_unit_value(self, price: Any, time: Any = None) -> Any:
        """Return the account money that one lot gains when `price` rises by 1.0 at `time`. Arrays are accepted."""
        if self.currency_profit in ("", self.currency):
            return self.contract_size
        if self.currency_base == self.currency:
            return self.contract_size / price
        if self.conversion:
            return self.contract_size * self.conversion
        # An exotic currency's rate follows from the pair's own price and its major base currency.
        uses_base = self.currency_profit not in MAJOR_CURRENCIES and self.currency_base in MAJOR_CURRENCIES
        source = self.currency_base if uses_base else self.currency_profit
        if source not in APPROXIMATE_USD_RATES or self.currency not in APPROXIMATE_USD_RATES:
            raise NeuroNetError(
                f"set conversion under [terms] to the value of one {self.currency_profit} in {self.currency}"
            )
        value = self.contract_size * estimate_usd_rate(source, time) / estimate_usd_rate(self.currency, time)
        return value / price if uses_base else value

    def convert_money(self, amount: float, currency: str, price: float, time: int | None = None) -> float:
        """Return `amount` of `currency` in the account's currency; unchanged if no rate between them is known."""
        if currency == self.currency:
            return amount
        has_rates = self.currency_profit in APPROXIMATE_USD_RATES and currency in APPROXIMATE_USD_RATES
        if has_rates or currency == self.currency_profit:
            other = msgspec.structs.replace(self, currency=currency, conversion=0.0)
            rate = self.compute_price_unit_value(price, time) / other.compute_price_unit_value(price, time)
            return amount * float(rate)
        return amount * _estimate_rate(currency, self.currency, time)

    def compute_margin(self, price: float, price_unit_value: float) -> float:
        """Return the margin of one lot in account money."""
        return self.margin_initial or price * price_unit_value / self.leverage

    def round_lots(self, lots: float) -> float:
        """Round down to a multiple of `volume_step`; 0 below `volume_min`."""
        rounded = round(math.floor(lots / self.volume_step + 1e-6) * self.volume_step, 8)
        return rounded if rounded >= self.volume_min else 0.0


_SOURCE_FIELDS = tuple(name for name in SymbolTerms.__struct_fields__ if name not in _DERIVED_FIELDS)


def get_explicit_fields(terms: SymbolTerms) -> dict[str, Any]:
    """Return the fields of `terms` that a source gave."""
    return {name: getattr(terms, name) for name in _SOURCE_FIELDS if name not in terms.assumed}


def _estimate_rate(source: str, target: str, time: int | None = None) -> float:
    if source not in APPROXIMATE_USD_RATES or target not in APPROXIMATE_USD_RATES:
        return 1.0
    return float(estimate_usd_rate(source, time) / estimate_usd_rate(target, time))


def build_default_terms(symbol: str, price: float, digits: int, tick_size: float = 0.0) -> SymbolTerms:
    """Return a retail broker's typical terms for `symbol` at `price`, with every field marked as assumed."""
    contract = find_contract(symbol, price)
    currency = contract.currency_profit or QUOTE_UNITS
    if currency in MAJOR_CURRENCIES or contract.currency_base:
        currency = "USD"
    tick_size = tick_size or contract.tick_size
    points_per_price = contract.spread_basis_points * 10**digits / 1e4
    spread = max(1, round(tick_size * 10**digits), round(points_per_price * price))
    if contract.currency_base and normalize_symbol(symbol) == "EURUSD" and digits == 5:
        spread = 10
    is_major_pair = contract.currency_base in MAJOR_CURRENCIES and contract.currency_profit in MAJOR_CURRENCIES
    volume_step = 1.0 if contract.tick_size else 0.01
    return SymbolTerms(
        symbol,
        digits,
        tick_size=float(tick_size),
        contract_size=float(contract.contract_size or estimate_contract_size(price)),
        currency_base=contract.currency_base,
        currency_profit=contract.currency_profit,
        currency=currency,
        volume_min=volume_step,
        volume_step=volume_step,
        spread=float(spread),
        spread_price=0.0 if is_major_pair else spread / points_per_price,
        leverage=float(contract.leverage),
        assumed=_SOURCE_FIELDS[1:],
    )


def terms_for(
    bars: BarSource,
    overrides: dict[str, Any] | None = None,
    sources: Iterable[StrPath] = (),
    known: SymbolTerms | None = None,
    start: TimeOrIndex | None = None,
) -> SymbolTerms:
    """Resolve the terms of `bars`. Each field comes from the first of these that gives it:

    1. `overrides`, the `[terms]` table;
    2. the terms file beside one of the bar files `sources`;
    3. `known`, a model's terms, if they are of the same symbol;
    4. the symbol's typical terms at the price of bar `start` (default: the first). `assumed` lists these fields.
    """
    bars = convert_bars(bars)
    index = min(bars.resolve_index(start or 0), len(bars) - 1)
    if known and bars.symbol and not is_same_symbol(known.symbol, bars.symbol):
        known = None
    layers = [get_explicit_fields(known) | {"digits": known.digits}] if known else []
    layers += [_read_explicit_fields(path, bars) for path in _find_terms_files(sources)]
    if unknown := set(overrides or ()) & set(_DERIVED_FIELDS):
        raise NeuroNetError(f"{min(unknown)} is derived and cannot be set under [terms]")
    layers.append(overrides or {})
    validated = apply_overrides(SymbolTerms(), {"volume_min": 1e-12, "volume_max": 1e12} | layers[-1])
    layers[-1] = {name: getattr(validated, name) for name in layers[-1]}

    for layer in layers[bool(known) :]:
        _validate_currencies(layer)
    explicit_fields: dict[str, Any] = {}
    for layer in layers:
        explicit_fields = _convert_units(explicit_fields, layer) | layer
    if known and "digits" in known.assumed and not any("digits" in layer for layer in layers[1:]):
        explicit_fields = _convert_units(explicit_fields, {"digits": bars.digits})
        del explicit_fields["digits"]

    symbol, digits = explicit_fields.get("symbol") or bars.symbol, explicit_fields.get("digits", bars.digits)
    if bars.synthetic and not explicit_fields.keys() - (overrides or {}).keys():
        return apply_overrides(SymbolTerms(bars.symbol, bars.digits), explicit_fields)
    # The median ignores an outlier, and no bar after `start` sets a size.
    price = float(np.median(bars.open[max(index - 2, 0) : index + 1]))
    tick_size = infer_tick_size(bars[: max(index + 1, 300)])
    if not tick_size and digits > bars.digits:
        tick_size = bars.point
    terms = build_default_terms(symbol, price, digits, tick_size)
    values = explicit_fields | {
        "symbol": symbol,
        "assumed": tuple(name for name in terms.assumed if name not in explicit_fields),
    }
    if "spread" in explicit_fields:
        values["spread_price"] = 0.0
    if "currency" not in explicit_fields and explicit_fields.get("currency_profit"):
        is_convertible = (
            explicit_fields["currency_profit"] in MAJOR_CURRENCIES
            or explicit_fields.get("currency_base", terms.currency_base) in MAJOR_CURRENCIES
        )
        values["currency"] = (
            "USD" if is_convertible or explicit_fields.get("conversion") else explicit_fields["currency_profit"]
        )
    # A model's assumed lot stays, so that --max-lots keeps its meaning, unless trading starts on another price scale.
    if (
        known
        and "contract_size" not in explicit_fields
        and (start is None or 0.1 <= known.contract_size / terms.contract_size <= 10)
    ):
        values["contract_size"] = known.contract_size
    # So does its assumed spread, so that a run in pieces pays the same as one run.
    if known and "spread" not in explicit_fields and known.digits == digits and 0.5 <= known.spread / terms.spread <= 2:
        values |= {"spread": known.spread, "spread_price": known.spread_price}
    terms = apply_overrides(terms, values)
    terms.compute_price_unit_value(price)  # raises now if the profit cannot be converted
    return terms


def _validate_currencies(fields: dict[str, Any]) -> None:
    for name in _CURRENCY_FIELDS:
        code = fields.get(name, QUOTE_UNITS)
        if code != QUOTE_UNITS and not re.fullmatch("[A-Z0-9]{2,10}", code) and (code or name == "currency"):
            raise NeuroNetError(f"expected a currency code such as USD for the term {name}, got {code!r}")


def _convert_units(fields: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with points and money in the digits and account currency that `layer` gives."""
    fields, swaps = dict(fields), ("swap_long", "swap_short")
    factors: dict[str, float] = {}
    if "digits" in fields and "digits" in layer:
        names = (
            "spread",
            "stops_level",
            "freeze_level",
            *(swaps if fields.get("swap_mode", "points") == "points" else ()),
        )
        factors |= dict.fromkeys(names, 10.0 ** (layer["digits"] - fields["digits"]))
    if layer.get("currency", fields.get("currency")) != fields.get("currency", layer.get("currency")):
        names = "commission", "margin_initial", *(swaps if fields.get("swap_mode") == "money" else ())
        factors |= dict.fromkeys(names, _estimate_rate(fields["currency"], layer["currency"]))
        fields.pop("conversion", None)
    return fields | {name: fields[name] * factor for name, factor in factors.items() if name in fields}


def select_sources(sources: Iterable[StrPath], symbol: str) -> list[Path]:
    """Return the bar files among `sources`, which may be patterns, whose names show `symbol`."""
    paths = [path for source in sources for path in expand_pattern(source)]
    return [path for path in paths if is_same_symbol(parse_symbol(path.name), symbol)]


def _find_terms_files(sources: Iterable[StrPath]) -> list[Path]:
    paths = (get_terms_path(path) for source in sources for path in expand_pattern(source))
    return [path for path in paths if path.is_file()]


def _read_explicit_fields(path: Path, bars: Bars) -> dict[str, Any]:
    terms = load_terms(path).terms
    if terms.symbol and bars.symbol and not bars.synthetic and not is_same_symbol(terms.symbol, bars.symbol):
        # A file may be named freely, so only a name of the same class as the terms' symbol contradicts them.
        price, names = float(bars.open[0]), sorted(map(normalize_symbol, (terms.symbol, bars.symbol)), key=len)
        is_recognized = [bool(find_contract(symbol, price).currency_profit) for symbol in (terms.symbol, bars.symbol)]
        if is_forex_symbol(bars.symbol) or all(is_recognized) or not (any(is_recognized) or names[0] in names[1]):
            raise NeuroNetError(
                f"{path} holds the terms of {terms.symbol}, but the bars are of {bars.symbol}; "
                "correct or remove the file, or set --symbol"
            )
    return {
        name: value for name, value in get_explicit_fields(terms).items() if _UNREPORTED_DEFAULTS.get(name) != value
    }


def get_terms_path(bar_file: StrPath) -> Path:
    """Return `EURUSD_M1.terms.json` for `EURUSD_M1.csv`, also with a compression suffix or in upper case."""
    path = Path(bar_file)
    stem = re.sub(r"(\.(csv|txt|tsv|parquet|xlsx|gz|xz|bz2|zip))+$", "", path.name, flags=re.IGNORECASE)
    return path.parent / f"{stem}.terms.json"


class _VersionHeader(msgspec.Struct):
    version: int


class SavedTerms(_VersionHeader):
    terms: SymbolTerms
    source: str = ""  # the symbol, timeframe and server of the bars


def save_terms(terms: SymbolTerms, path: StrPath, source: str = "") -> None:
    """Write the given fields of `terms`, and the fields that a user fills in."""
    fields = {name: getattr(terms, name) for name in _UNREPORTED_DEFAULTS}
    content = {"version": FORMAT_VERSION, "terms": get_explicit_fields(terms) | fields, "source": source}
    with write_atomically(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def load_terms(path: StrPath) -> SavedTerms:
    """Read a terms file. The fields that it omits are listed in `terms.assumed`."""
    try:
        content = json.loads(Path(path).read_bytes())
        if (version := msgspec.convert(content, _VersionHeader).version) > FORMAT_VERSION:
            raise NeuroNetError(f"its version {version} is newer than this release supports; upgrade neuronet")
        saved = msgspec.convert(content, SavedTerms)
    except (NeuroNetError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise NeuroNetError(f"{path} is not a valid terms file: {error}") from None
    omitted = tuple(name for name in _SOURCE_FIELDS if name not in content["terms"])
    return msgspec.structs.replace(saved, terms=msgspec.structs.replace(saved.terms, assumed=omitted))
