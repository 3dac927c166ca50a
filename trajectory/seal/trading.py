"""Converts a signal to orders on any `Broker`. Rewards, back-tests and live trading all use it."""

from typing import NamedTuple

from trajectory.bars.series import Bars
from trajectory.orders.broker import BUY, Broker
from trajectory.orders.rule import (
    BAD_STOPS,
    BELOW_MINIMUM_LOT,
    CHOSE_FLAT,
    FLAT_ACTION,
    HELD,
    MAX_MARGIN_FRACTION,
    OrderRule,
    Reason,
    place_orders,
)
from trajectory.seal.settings import SealSettings
from trajectory.terms.symbol_terms import SymbolTerms

HOLD = 0


class TradeSignal(NamedTuple):
    """The decision at one bar's close. `side` is BUY, SELL or HOLD; `reason` is for the log."""

    side: int
    confidence: float
    atr: float
    reason: str


NOT_DUE = TradeSignal(HOLD, 0.5, 0.0, "no decision is due")


def open_position(broker: Broker, symbol: str, side: int, lots: float, atr: float, settings: SealSettings) -> Reason:
    """Open a position with both ATR-based levels. Nothing is opened if either level is invalid."""
    atr_points = atr / broker.get_market(symbol).terms.point
    rule = OrderRule(lots, settings.tp_atr * atr_points, settings.sl_atr * atr_points)
    return place_orders(broker, symbol, rule, (1, 1, 1, 0, 0, 0) if side == BUY else (0, 0, 0, 1, 1, 1), 1)


def close_positions(broker: Broker, symbol: str) -> Reason:
    return place_orders(broker, symbol, OrderRule(1, 1, 1), FLAT_ACTION, 1)


def compute_max_lots(terms: SymbolTerms, price: float, price_unit_value: float, capital: float) -> float:
    """Return the margin-based lot limit. Without it, a gap over a close stop would cause a very large loss."""
    return MAX_MARGIN_FRACTION * capital / terms.compute_margin(price, price_unit_value)


def execute_signal(
    broker: Broker,
    bars: Bars,
    closed_index: int,
    signal: TradeSignal,
    settings: SealSettings,
    max_lots: float | None,
    reserve: float = 0.0,
) -> Reason:
    """At the open after bar `closed_index`, close a position that has reached the horizon, then follow `signal` if
    flat.

    A position's age is read from `broker` and `bars`, so it survives a restart. `reserve` is the part of the balance
    that is not at stake.
    """
    symbol, flat_reason = bars.symbol, CHOSE_FLAT
    if positions := broker.get_market(symbol).positions:
        opening_bar = int(bars.time.searchsorted(positions[0].time, "right")) - 1
        if closed_index + 1 - opening_bar < settings.prediction_horizon:
            return HELD
        flat_reason = close_positions(broker, symbol)
    market = broker.get_market(symbol)
    if signal.side == HOLD or market.positions:
        return flat_reason
    if signal.atr <= 0:
        return BAD_STOPS
    capital = min(broker.get_funds()[:2]) - reserve
    loss_per_lot = settings.sl_atr * signal.atr * market.price_unit_value + market.terms.commission
    lots = settings.risk_percent / 100 * capital / loss_per_lot
    margin_lots = compute_max_lots(market.terms, market.ask, market.price_unit_value, capital)
    lots = market.terms.round_lots(min(lots, margin_lots, max_lots or margin_lots))
    return open_position(broker, symbol, signal.side, lots, signal.atr, settings) if lots else BELOW_MINIMUM_LOT
