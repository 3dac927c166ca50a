"""The simulator's bookkeeping. Running totals make a tick cost the same however many positions are open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trajectory.orders.broker import BUY, MarketState, Position
from trajectory.orders.fills import PRICE_TOLERANCE
from trajectory.terms.symbol_terms import SymbolTerms


def round_to_cents(amount: float) -> float:
    """Round half a cent away from zero, also where binary rounding has left `amount` slightly below it."""
    return int(amount * 100 + (0.500001 if amount > 0 else -0.500001)) / 100


@dataclass(slots=True)
class Drawdown:
    """MetaTrader's three drawdowns of a series that starts at `initial`."""

    initial: float
    absolute: float = 0.0
    maximal: float = 0.0
    maximal_percent: float = 0.0
    relative: float = 0.0
    relative_percent: float = 0.0
    peak: float = 0.0
    trough: float = 0.0  # the lowest value since the peak

    def __post_init__(self) -> None:
        self.peak = self.trough = self.initial

    def add_value(self, value: float) -> None:
        if value > self.peak:
            self.peak = self.trough = value
        elif value < self.trough:
            self.trough = value
            decline = self.peak - value
            percent = 100 * decline / self.peak
            self.absolute = max(self.absolute, self.initial - value)
            if decline > self.maximal:
                self.maximal, self.maximal_percent = decline, percent
            if percent > self.relative_percent:
                self.relative, self.relative_percent = decline, percent


class SymbolLedger(MarketState):
    """One symbol's quote and positions, with running totals."""

    def __init__(self, terms: SymbolTerms) -> None:
        super().__init__(terms)
        self.point = terms.point
        self.spread = 0.0  # in price units
        self.day = 0
        self.converter: SymbolLedger | None = None  # the pair whose price converts profit to the account currency
        self.requested_levels: tuple[float, float] | None = None  # the SL and TP sent since a recorder reset this
        self._reset_totals()

    def _reset_totals(self) -> None:
        self.flat_time = self.time  # when the last position closed
        self.long = self.short = 0.0  # lots
        self.cost = 0.0  # sum of side * lots * entry price
        self.swap = self.margin = self._long_margin = self._short_margin = 0.0
        # No level can trigger while the bid and the ask are inside these bounds, which may be conservative.
        self.bid_floor = self.ask_floor = -math.inf
        self.bid_ceiling = self.ask_ceiling = math.inf

    def find_converter(self, ledgers: Sequence["SymbolLedger"]) -> None:
        pair = {self.terms.currency_profit, self.terms.currency}
        if len(pair) == 2:
            candidates = (
                ledger
                for ledger in (self, *ledgers)
                if {ledger.terms.currency_base, ledger.terms.currency_profit} == pair - {""}
            )
            self.converter = next(candidates, None)

    def update_price_unit_value(self) -> None:
        converter = self.converter
        if converter is None or not converter.bid:
            self.price_unit_value = self.terms.compute_price_unit_value(self.bid, self.time)
        elif converter.terms.currency_base == self.terms.currency:
            self.price_unit_value = self.terms.contract_size / converter.bid
        else:
            self.price_unit_value = self.terms.contract_size * converter.bid

    def get_closing_price(self, side: int) -> float:
        return self.bid if side == BUY else self.ask

    def compute_profit(self, position: Position) -> float:
        return (
            position.side
            * (self.get_closing_price(position.side) - position.price)
            * position.lots
            * self.price_unit_value
        )

    def is_valid_volume(self, lots: float) -> bool:
        steps = lots / self.terms.volume_step
        return lots >= self.terms.volume_min and (steps + 1e-6) % 1 < 2e-6

    def are_levels_valid(self, side: int, sl: float | None, tp: float | None) -> bool:
        """Return whether each level is on its own side of the closing price, at least `stops_level` away."""
        price = self.bid if side == BUY else self.ask
        min_distance = (
            self.terms.stops_level - PRICE_TOLERANCE if self.terms.stops_level else PRICE_TOLERANCE
        ) * self.point
        is_sl_valid = not sl or (sl > 0 and side * (price - sl) > min_distance)
        return is_sl_valid and (not tp or (tp > 0 and side * (tp - price) > min_distance))

    def is_frozen(self, position: Position) -> bool:
        price, freeze_distance = (
            self.get_closing_price(position.side),
            (self.terms.freeze_level + PRICE_TOLERANCE) * self.point,
        )
        return any(level and abs(price - level) <= freeze_distance for level in (position.sl, position.tp))

    def set_levels(self, positions: Sequence[Position], sl: float | None, tp: float | None) -> None:
        if sl is not None:
            for position in positions:
                position.sl = sl
        if tp is not None:
            for position in positions:
                position.tp = tp
        self._narrow_bounds(positions[0].side, sl, tp)
        earlier_sl, earlier_tp = self.requested_levels or (0.0, 0.0)
        self.requested_levels = sl or earlier_sl, tp or earlier_tp

    def reset_bounds(self) -> None:
        self.bid_floor = self.ask_floor = -math.inf
        self.bid_ceiling = self.ask_ceiling = math.inf
        for position in self.positions:
            self._narrow_bounds(position.side, position.sl, position.tp)

    def _narrow_bounds(self, side: int, sl: float | None, tp: float | None) -> None:
        if side == BUY:
            if sl and sl + self.point > self.bid_floor:
                self.bid_floor = sl + self.point
            if tp and tp - self.point < self.bid_ceiling:
                self.bid_ceiling = tp - self.point
        else:
            if tp and tp + self.point > self.ask_floor:
                self.ask_floor = tp + self.point
            if sl and sl - self.point < self.ask_ceiling:
                self.ask_ceiling = sl - self.point

    def compute_margin_with(self, side: int, lots: float, margin: float) -> float:
        """Return the symbol's margin after adding `lots` on `side`, which alone require `margin`."""
        long, long_margin, short, short_margin = self.long, self._long_margin, self.short, self._short_margin
        if side == BUY:
            long, long_margin = long + lots, long_margin + margin
        else:
            short, short_margin = short + lots, short_margin + margin
        if long < 1e-9 or short < 1e-9 or self.terms.margin_hedged_use_leg:
            return long_margin if long_margin > short_margin else short_margin
        uncovered = abs(long - short) * (long_margin / long if long > short else short_margin / short)
        return uncovered + min(long, short) * self.terms.margin_hedged * (long_margin + short_margin) / (long + short)

    def add_volume(self, position: Position, lots: float, price: float, margin: float) -> float:
        """Add `lots` to `position`, average its entry price, and return the change in margin."""
        if position.lots:
            position.price += (price - position.price) * lots / (position.lots + lots)
            position.lots = round(position.lots + lots, 8)
        else:
            position.lots = lots
        position.margin += margin
        position.update_time = self.time
        return self._update_totals(position.side, lots, price, margin)

    def restore_position(self, position: Position) -> float:
        """Add a saved `position` unchanged, and return the change in margin."""
        self.positions.append(position)
        self.swap += position.swap
        self._narrow_bounds(position.side, position.sl, position.tp)
        return self._update_totals(position.side, position.lots, position.price, position.margin)

    def remove_volume(self, position: Position, lots: float, swap: float) -> float:
        """Remove `lots` from `position`, drop it if none remain, and return the change in margin."""
        margin = position.margin * lots / position.lots
        position.margin -= margin
        position.swap -= swap
        position.update_time = self.time
        self.swap -= swap
        if lots < position.lots:
            position.lots = round(position.lots - lots, 8)
        else:
            position.lots = 0.0
            self.swap -= position.swap  # less than a cent
            self.positions.remove(position)
        if self.positions:
            return self._update_totals(position.side, -lots, position.price, -margin)
        released_margin = self.margin
        self._reset_totals()
        return -released_margin

    def _update_totals(self, side: int, lots: float, price: float, margin: float) -> float:
        previous_margin, self.margin = self.margin, self.compute_margin_with(side, lots, margin)
        self.cost += side * lots * price
        if side == BUY:
            self.long += lots
            self._long_margin += margin
        else:
            self.short += lots
            self._short_margin += margin
        return self.margin - previous_margin

    def charge_swap(self, current_day: int) -> None:
        """Charge the nights between the last bar's day and `current_day`; a week always has seven.

        If `swap_rollover3days` is a weekday, its night counts three times and the weekend's two do not count.
        """
        terms = self.terms
        weekdays = [(day + 4) % 7 for day in range(self.day, current_day)]  # 1970 began on a Thursday; 0 is Sunday
        night_count = len(weekdays)
        if 0 < terms.swap_rollover3days < 6:
            night_count = sum(3 if day == terms.swap_rollover3days else 0 < day < 6 for day in weekdays)
        for position in self.positions:
            per_lot = {
                "points": self.point * self.price_unit_value,
                "base": self.bid * self.price_unit_value / terms.contract_size,
                "profit": self.price_unit_value / terms.contract_size,
                "money": 1.0,
                "percent": self.bid * self.price_unit_value / 36_000,
                "percent_open": position.price * self.price_unit_value / 36_000,
            }[terms.swap_mode]
            swap = (
                night_count * position.lots * per_lot * (terms.swap_long if position.side == BUY else terms.swap_short)
            )
            position.swap += swap
            self.swap += swap
