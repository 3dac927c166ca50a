"""A broker that follows the "1 minute OHLC" mode of MetaTrader's Strategy Tester: one account, any symbols."""

import math
from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.backtest.ledger import Drawdown, SymbolLedger, round_to_cents
from trajectory.backtest.state import SimulatorState, SymbolSnapshot
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import DAY
from trajectory.orders import broker
from trajectory.orders.account import validate_deposit
from trajectory.orders.broker import BUY, DONE, Deal, DealReason, Position
from trajectory.orders.fills import (
    PRICE_TOLERANCE,
    compute_tie_breaker,
    compute_tp_probability,
    find_stop_fill,
    is_low_first,
)
from trajectory.terms.symbol_terms import SymbolTerms

BarRow = tuple[int, float, float, float, float, float, bool]
_CHUNK_LENGTH = 4096


def iterate_bar_rows(bars: Bars, spreads: NDArray[np.float64], rows: int | NDArray[np.int64] = 0) -> Iterator[BarRow]:
    """Yield (time, open, spread, high, low, close, is low first) at the indices `rows`, or from index `rows` on.

    The values are Python numbers, which are several times faster in a loop than NumPy scalars.
    """
    columns = bars.time, bars.open, spreads, bars.high, bars.low, bars.close, is_low_first(bars)
    indices = rows if isinstance(rows, np.ndarray) else np.arange(rows, len(bars))
    for offset in range(0, len(indices), _CHUNK_LENGTH):
        yield from zip(*(column[indices[offset : offset + _CHUNK_LENGTH]].tolist() for column in columns), strict=True)


class Simulator:
    """A `Broker`. For each bar call `open_bar`, place orders, then call `close_bar`; at the end, `close_all`."""

    def __init__(self, deposit: float, *symbols: SymbolTerms) -> None:
        validate_deposit(deposit)
        if len(currencies := {terms.currency for terms in symbols}) != 1:
            raise NeuroNetError(f"the symbols of one account need one account currency, got {sorted(currencies)}")
        self.deposit = self.balance = float(deposit)
        self.deals: list[Deal] = []
        self.drawdown = Drawdown(self.deposit)
        self.lowest_margin_level = math.inf
        self._account_terms = symbols[0]
        self._ledgers_by_symbol = {terms.symbol: SymbolLedger(terms) for terms in symbols}
        self._ledgers = list(self._ledgers_by_symbol.values())
        for ledger in self._ledgers:
            ledger.find_converter(self._ledgers)
        self._margin = 0.0
        self._last_ticket = 0

    def compute_equity(self) -> float:
        equity = self.balance
        for ledger in self._ledgers:
            equity += (
                ledger.swap
                + (ledger.long * ledger.bid - ledger.short * ledger.ask - ledger.cost) * ledger.price_unit_value
            )
        return equity

    def get_funds(self) -> tuple[float, float, float]:
        equity = round_to_cents(self.compute_equity())
        return self.balance, equity, equity - self._margin

    def get_market(self, symbol: str) -> SymbolLedger:
        return self._ledgers_by_symbol[symbol]

    def export_state(self) -> SimulatorState:
        symbols = {
            symbol: SymbolSnapshot(
                ledger.time, ledger.bid, ledger.spread / ledger.point, list(map(copy, ledger.positions))
            )
            for symbol, ledger in self._ledgers_by_symbol.items()
        }
        return SimulatorState(self.deposit, self.balance, self._last_ticket, symbols)

    def restore_state(self, state: SimulatorState) -> None:
        """Continue from `state`. The simulator must be new, and have every symbol in which `state` has positions."""
        self.deposit, self.balance, self._last_ticket = state.deposit, state.balance, state.last_ticket
        self.drawdown = Drawdown(state.deposit)
        for symbol, snapshot in state.symbols.items():
            if snapshot.positions and symbol not in self._ledgers_by_symbol:
                raise NeuroNetError(f"the saved account has a position in {symbol}, which is not among the symbols")
            if snapshot.bid and symbol in self._ledgers_by_symbol:
                self.open_bar(symbol, snapshot.time, snapshot.bid, snapshot.spread)
                for position in snapshot.positions:
                    self._margin += self._ledgers_by_symbol[symbol].restore_position(copy(position))

    def open_bar(self, symbol: str, time: int, price: float, spread: float) -> None:
        """Process a bar's first tick: charge the swap since the last bar, and fill the levels that a gap crossed."""
        ledger = self._ledgers_by_symbol[symbol]
        if time // DAY != ledger.day:
            if ledger.positions:
                ledger.charge_swap(time // DAY)
            ledger.day, ledger.price_unit_value = time // DAY, 0.0  # the tick converts at this day's rate
        ledger.time, ledger.spread = time, spread * ledger.point
        self._process_tick(ledger, price, ledger.terms.gap_fill == "open")

    def close_bar(self, symbol: str, high: float, low: float, close: float, low_first: bool, seconds: int) -> None:
        """Process the bar's other three ticks, at a third, two thirds and the last second of its `seconds`."""
        ledger = self._ledgers_by_symbol[symbol]
        open_time = ledger.time
        if ledger.converter is None and (not ledger.positions or self._is_range_neutral(ledger, high, low)):
            ledger.time, ledger.bid, ledger.ask = open_time + seconds - 1, close, close + ledger.spread
            return
        if ledger.positions:
            ledger.time = open_time + seconds // 3
            if (low <= ledger.bid_floor and high >= ledger.bid_ceiling) or (
                low + ledger.spread <= ledger.ask_floor and high + ledger.spread >= ledger.ask_ceiling
            ):
                self._fill_ambiguous_stops(ledger, high, low, compute_tie_breaker(open_time))
            self._process_tick(ledger, low if low_first else high, False)
            ledger.time = open_time + 2 * seconds // 3
            self._process_tick(ledger, high if low_first else low, False)
        ledger.time = open_time + seconds - 1
        self._process_tick(ledger, close, False)

    def close_all(self) -> None:
        """End the test: close all open positions at the last price."""
        for ledger in self._ledgers:
            for position in ledger.positions[:]:
                self._execute_exit(ledger, position, position.lots, ledger.get_closing_price(position.side), "end")
        self.drawdown.add_value(self.balance)

    def open(self, symbol: str, side: int, lots: float, sl: float, tp: float) -> int:
        ledger = self._ledgers_by_symbol[symbol]
        terms = ledger.terms
        if not ledger.is_valid_volume(lots) or lots > terms.volume_max:
            return broker.INVALID_VOLUME
        if not ledger.are_levels_valid(side, sl, tp):
            return broker.INVALID_STOPS
        position = ledger.positions[0] if ledger.positions and not terms.hedging else None
        closed_lots = min(lots, position.lots) if position and position.side != side else 0.0
        if position and closed_lots and ledger.is_frozen(position):
            return broker.FROZEN
        opened_lots = round(lots - closed_lots, 8) if closed_lots else lots
        price = ledger.ask if side == BUY else ledger.bid
        margin, commission = (
            opened_lots * terms.compute_margin(price, ledger.price_unit_value),
            round_to_cents(opened_lots * terms.commission),
        )
        if opened_lots:
            if (
                terms.volume_limit
                and (ledger.long if side == BUY else ledger.short) + opened_lots > terms.volume_limit + 1e-9
            ):
                return broker.VOLUME_LIMIT
            required_margin = margin if closed_lots else ledger.compute_margin_with(side, opened_lots, margin)
            other_margin = self._margin - ledger.margin
            if (
                other_margin + required_margin + commission + opened_lots * ledger.spread * ledger.price_unit_value
                > self.compute_equity() + 0.005
            ):
                return broker.NO_MONEY
        if position and closed_lots:
            self._execute_exit(ledger, position, closed_lots, price, "order")
            position = None
        if opened_lots:
            if position is None:
                self._last_ticket += 1
                position = Position(self._last_ticket, symbol, side, 0.0, price, sl, tp, ledger.time, ledger.time)
                ledger.positions.append(position)
            self._margin += ledger.add_volume(position, opened_lots, price, margin)
            ledger.set_levels((position,), sl, tp)
            self.balance = round_to_cents(self.balance - commission)
            spread_cost = opened_lots * ledger.spread * ledger.price_unit_value if side == BUY else 0.0
            self.deals.append(
                Deal(
                    ledger.time, symbol, position.ticket, side, True, opened_lots, price, ledger.time, price,
                    0.0, 0.0, 0.0 - commission, spread_cost, self.balance, "order", sl, tp,
                )
            )  # fmt: skip
            self._mark_to_market(ledger)
        return DONE

    def close(self, position: Position, lots: float) -> int:
        ledger = self._ledgers_by_symbol[position.symbol]
        if not position.lots:
            return broker.POSITION_CLOSED
        if lots != position.lots and not (lots < position.lots and ledger.is_valid_volume(lots)):
            return broker.INVALID_VOLUME
        if ledger.terms.freeze_level and ledger.is_frozen(position):
            return broker.FROZEN
        self._execute_exit(ledger, position, lots, ledger.bid if position.side == BUY else ledger.ask, "order")
        return DONE

    def modify(self, positions: Sequence[Position], sl: float | None, tp: float | None) -> int:
        ledger = self._ledgers_by_symbol[positions[0].symbol]
        if not ledger.are_levels_valid(positions[0].side, sl, tp):
            return broker.INVALID_STOPS
        unfrozen = (
            [position for position in positions if not ledger.is_frozen(position)]
            if ledger.terms.freeze_level
            else positions
        )
        if unfrozen:
            ledger.set_levels(unfrozen, sl, tp)
        return DONE if len(unfrozen) == len(positions) else broker.FROZEN

    def _is_range_neutral(self, ledger: SymbolLedger, high: float, low: float) -> bool:
        """Return whether no bid from `low` to `high` triggers a level, a stop-out or a new extreme of the account.

        This holds for most bars, whose ticks can then be skipped.
        """
        spread = ledger.spread
        if not (
            ledger.bid_floor < low
            and high < ledger.bid_ceiling
            and ledger.ask_floor < low + spread
            and high + spread < ledger.ask_ceiling
        ):
            return False
        equity, exposure = self.compute_equity(), (ledger.long - ledger.short) * ledger.price_unit_value
        min_equity, max_equity = equity + exposure * (low - ledger.bid), equity + exposure * (high - ledger.bid)
        if exposure < 0:
            min_equity, max_equity = max_equity, min_equity
        return (
            self.drawdown.trough <= min_equity
            and max_equity <= self.drawdown.peak
            and 100 * min_equity >= self.lowest_margin_level * self._margin
            and min_equity > self._compute_stop_out_equity()
        )

    def _compute_stop_out_equity(self) -> float:
        return self._account_terms.stop_out * (1 if self._account_terms.stop_out_money else self._margin / 100)

    def _process_tick(self, ledger: SymbolLedger, bid: float, is_gap: bool) -> None:
        ledger.bid = bid
        ledger.ask = ask = bid + ledger.spread
        if ledger.converter is not None or not ledger.price_unit_value:
            ledger.update_price_unit_value()
        if ledger.positions:
            if not (ledger.bid_floor < bid < ledger.bid_ceiling and ledger.ask_floor < ask < ledger.ask_ceiling):
                self._fill_stops(ledger, is_gap)
            self._mark_to_market(ledger)

    def _fill_stops(self, ledger: SymbolLedger, is_gap: bool) -> None:
        tolerance = PRICE_TOLERANCE * ledger.point
        for position in ledger.positions[:]:
            side = position.side
            if fill := find_stop_fill(
                side, ledger.get_closing_price(side), position.sl, position.tp, is_gap, tolerance
            ):
                self._execute_exit(ledger, position, position.lots, fill[1], fill[0])
        ledger.reset_bounds()

    def _fill_ambiguous_stops(self, ledger: SymbolLedger, high: float, low: float, tie_breaker: float) -> None:
        """Close the positions whose SL and TP are both between `low` and `high`. The quote is still the bar's open."""
        tolerance = PRICE_TOLERANCE * ledger.point
        for position in ledger.positions[:]:
            sl, tp, price = position.sl, position.tp, ledger.get_closing_price(position.side)
            offset = 0.0 if position.side == BUY else ledger.spread
            if sl and tp and low + offset - min(sl, tp) <= tolerance and max(sl, tp) - high - offset <= tolerance:
                is_tp = tie_breaker < compute_tp_probability(abs(tp - price), abs(sl - price), high - low)
                self._execute_exit(ledger, position, position.lots, tp if is_tp else sl, "tp" if is_tp else "sl", True)
        self._mark_to_market(ledger)

    def _mark_to_market(self, ledger: SymbolLedger) -> None:
        """Update the drawdown and the lowest margin level, and apply the stop-out if the equity is too low."""
        equity = self.compute_equity()
        drawdown = self.drawdown
        if not drawdown.trough <= equity <= drawdown.peak:
            drawdown.add_value(equity)
        if self._margin > 0:
            level = 100 * equity / self._margin
            if level < self.lowest_margin_level:
                self.lowest_margin_level = level
            if (equity if self._account_terms.stop_out_money else level) <= self._account_terms.stop_out:
                self._apply_stop_out(ledger.time)

    def _apply_stop_out(self, time: int) -> None:
        entries = [(ledger, position) for ledger in self._ledgers for position in ledger.positions]
        for ledger, position in sorted(entries, key=lambda pair: pair[0].compute_profit(pair[1])):
            ledger.time = max(ledger.time, time)
            self._execute_exit(ledger, position, position.lots, ledger.get_closing_price(position.side), "stop out")
            if self.compute_equity() > self._compute_stop_out_equity():
                break

    def _execute_exit(
        self,
        ledger: SymbolLedger,
        position: Position,
        lots: float,
        price: float,
        reason: DealReason,
        is_ambiguous: bool = False,
    ) -> None:
        side = position.side
        price_unit_value = (
            ledger.terms.compute_price_unit_value(price) if ledger.converter is ledger else ledger.price_unit_value
        )
        profit = round_to_cents(side * (price - position.price) * lots * price_unit_value)
        swap = round_to_cents(position.swap * lots / position.lots) if position.swap else 0.0
        self._margin += ledger.remove_volume(position, lots, swap)
        if self._margin < 1e-6:
            self._margin = 0.0
        self.balance = round_to_cents(self.balance + profit + swap)
        spread_cost = 0.0 if side == BUY else lots * ledger.spread * price_unit_value
        self.deals.append(
            Deal(
                ledger.time, position.symbol, position.ticket, side, False, lots, price, position.time, position.price,
                profit, swap, 0.0, spread_cost, self.balance, reason, position.sl, position.tp, is_ambiguous,
            )
        )  # fmt: skip
