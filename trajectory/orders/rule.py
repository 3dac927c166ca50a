"""The order rule. It converts the Actor's six outputs (size, TP and SL to buy, then to sell; 0 to 1) to orders."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars
from trajectory.bars.statistics import compute_robust_mean, compute_robust_std
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.timeframes import DAY
from trajectory.orders.account import get_default_deposit, validate_deposit
from trajectory.orders.broker import BUY, DONE, NO_MONEY, SELL, Broker, MarketState, Position
from trajectory.orders.fills import compute_stop_distances
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import PositiveFloat, SymbolTerms

STOP_RANGE_MULTIPLE = 50  # the default MaxTP and MaxSL in mean true ranges: about 1000 points on EURUSD M1
DAILY_RISK_FRACTION = 0.02  # of the deposit: the standard deviation of a day's profit at the default max_lots
MAX_MARGIN_FRACTION = 0.2  # of the deposit: the upper limit on the margin of the default max_lots
MAX_PRICE_RATIO = 2.0  # defaults are scaled to the bars within this factor of the latest price
MIN_SCALE_BAR_COUNT = 30  # and always to this many of the latest bars
FLAT_THRESHOLD = 0.05  # a net size below this is reported as CHOSE_FLAT
FLAT_ACTION = (0.0,) * 6
TICKET_COUNT_THRESHOLD = 12  # with this many tickets open, an entry must be at least their mean volume


class OrderRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The scale of the actions, and the thresholds for resizing and trailing."""

    max_lots: PositiveFloat
    max_tp: PositiveFloat  # points
    max_sl: PositiveFloat
    band: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # fraction of max_lots: a smaller resize is skipped
    trail_after: Annotated[int, msgspec.Meta(ge=0)] = 5  # bars that a new or resized position keeps its levels
    optional_stops: bool = False  # a TP or SL of exactly 0 means no level, as in a replayed Signal


class Reason(IntEnum):
    """The outcome of one action: TRADED if any deal was made, else the reason that none was."""

    TRADED = 0
    HELD = 1
    CHOSE_FLAT = 2
    BELOW_MINIMUM_LOT = 3
    BAD_STOPS = 4
    NO_MARGIN = 5
    REFUSED = 6

    @property
    def label(self) -> str:
        """The name in reports and journals."""
        return self.name.lower().replace("_", " ")


TRADED, HELD, CHOSE_FLAT, BELOW_MINIMUM_LOT, BAD_STOPS, NO_MARGIN, REFUSED = Reason


def default_rule(
    bars: BarSource, terms: SymbolTerms, deposit: float | None = None, max_lots: float | None = None
) -> OrderRule:
    """Derive the stop ranges from the true range of `bars`, and `max_lots` from `deposit` and their volatility."""
    bars = convert_bars(bars)
    deposit = get_default_deposit(terms.currency) if deposit is None else deposit
    _validate_sizes(terms, deposit, max_lots)
    if len(bars) < 2:
        raise NeuroNetError(f"too few bars to scale stops and lots: expected at least 2, got {len(bars)}")
    price, true_range, change_std = _measure_scale(bars)
    stop_range = min(STOP_RANGE_MULTIPLE * true_range, price / 4) / terms.point
    stop_range = float(f"{max(stop_range, 20 * (max(terms.stops_level, 1) + terms.spread)):.2g}")
    if max_lots is None:
        price_unit_value = terms.compute_price_unit_value(price, bars.time.item(-1))
        daily_move = max(change_std, terms.point) * math.sqrt(DAY / bars.timeframe) * price_unit_value
        risk_lots = DAILY_RISK_FRACTION * deposit / daily_move
        # Where a lot is large (gold), accept up to 1.5 times the risk to get ten lot steps.
        lots = max(risk_lots, min(10 * terms.volume_step, 1.5 * risk_lots))
        lots = min(
            lots,
            MAX_MARGIN_FRACTION * deposit / terms.compute_margin(price, price_unit_value),
            terms.volume_limit or terms.volume_max,
        )
        max_lots = terms.round_lots(lots) or terms.volume_min
    return OrderRule(float(max_lots), stop_range, stop_range)


def _measure_scale(bars: Bars) -> tuple[float, float, float]:
    """Return the mean price, the mean true range and the standard deviation of the close changes, without outliers.

    Bars far from the latest price level are excluded: their ranges say little about the ranges to come.
    """
    latest_price = float(np.median(bars.close[-MIN_SCALE_BAR_COUNT:]))
    is_included = (bars.close > latest_price / MAX_PRICE_RATIO) & (bars.close < latest_price * MAX_PRICE_RATIO)
    is_included[-MIN_SCALE_BAR_COUNT:] = True
    true_ranges = np.maximum(bars.high[1:], bars.close[:-1]) - np.minimum(bars.low[1:], bars.close[:-1])
    return (
        compute_robust_mean(bars.close[is_included]),
        compute_robust_mean(true_ranges[is_included[1:]]),
        compute_robust_std(np.diff(bars.close)[is_included[1:]]),
    )


def adapt_rule(
    rule: OrderRule,
    trained_terms: SymbolTerms,
    trained_deposit: float,
    history: Bars,
    terms: SymbolTerms,
    deposit: float,
    max_lots: float | None = None,
) -> OrderRule:
    """Convert a model's `rule` to `terms` and `deposit`, keeping its price distances and its exposure per deposit.

    Each deposit is in the currency of its terms. A different symbol gets the default ranges and `max_lots` for its
    `history`.
    """
    if not is_same_symbol(trained_terms.symbol, terms.symbol):
        defaults = default_rule(history, terms, deposit, max_lots)
        return msgspec.structs.replace(rule, max_lots=defaults.max_lots, max_tp=defaults.max_tp, max_sl=defaults.max_sl)
    _validate_sizes(terms, deposit, max_lots)
    if max_lots is None:
        trained_value, value = trained_terms.contract_size, terms.contract_size
        if trained_terms.currency != terms.currency:  # the deposits are comparable only through a lot's value in each
            price, time = history.close.item(-1), history.time.item(-1)
            trained_value, value = (each.compute_price_unit_value(price, time) for each in (trained_terms, terms))
        lots = rule.max_lots * trained_value / value * deposit / trained_deposit
        max_lots = terms.round_lots(lots) or terms.volume_min
    point_ratio = 10.0 ** (terms.digits - trained_terms.digits)
    return msgspec.structs.replace(
        rule, max_lots=float(max_lots), max_tp=rule.max_tp * point_ratio, max_sl=rule.max_sl * point_ratio
    )


def _validate_sizes(terms: SymbolTerms, deposit: float, max_lots: float | None) -> None:
    validate_deposit(deposit)
    if max_lots is not None and not (math.isfinite(max_lots) and max_lots >= terms.volume_min):
        raise NeuroNetError(f"max_lots (--max-lots) must be at least {terms.volume_min:g} lots, got {max_lots:g}")


def place_orders(broker: Broker, symbol: str, rule: OrderRule, action: Sequence[float], timeframe: int) -> Reason:
    """Move the positions of `symbol` to the target of `action`: close the opposite side, trail, then resize."""
    buy, buy_tp, buy_sl, sell, sell_tp, sell_sl = action
    if not math.isfinite(buy + buy_tp + buy_sl + sell + sell_tp + sell_sl):
        raise NeuroNetError(f"the policy returned an action that is not finite: {list(action)}")
    side, fraction, tp, sl = (BUY, buy - sell, buy_tp, buy_sl) if buy > sell else (SELL, sell - buy, sell_tp, sell_sl)
    market = broker.get_market(symbol)
    terms = market.terms
    step, max_lots = terms.volume_step, rule.max_lots

    lots = (fraction if fraction < 1 else 1) * max_lots
    if lots < terms.volume_min - 1e-9:
        flat_reason = CHOSE_FLAT if fraction < FLAT_THRESHOLD else BELOW_MINIMUM_LOT
        return _close_positions(broker, market.positions[:]) if market.positions else flat_reason
    levels = _compute_levels(market, rule, side, tp, sl)
    if levels is None:
        return _close_positions(broker, market.positions[:]) if market.positions else BAD_STOPS
    tp, sl = levels

    current_lots, opposite = 0.0, []
    for position in market.positions:
        if position.side == side:
            current_lots += position.lots
        else:
            opposite.append(position)
    has_closed = False
    if opposite:
        reason = _close_positions(broker, opposite)
        market = broker.get_market(symbol)
        if any(position.side != side for position in market.positions):
            return reason
        has_closed = True
    if current_lots:
        _trail_levels(broker, market, side, sl, tp, (market.time // timeframe - rule.trail_after + 1) * timeframe)

    # Lots are counted in whole steps, so that binary rounding cannot hide a resize of one step.
    target_steps = int(lots / step + 0.5 + 1e-9)
    if target_steps * step > max_lots + 1e-9:
        target_steps -= 1
    step_change = target_steps - int(current_lots / step + 0.5)
    resize_lots = abs(step_change) * step
    if resize_lots < terms.volume_min - 1e-9 or resize_lots < rule.band * max_lots - 1e-9:
        reason = HELD if current_lots else CHOSE_FLAT
    elif step_change < 0:
        reason = _reduce_position(broker, market, -step_change)
    elif len(market.positions) >= TICKET_COUNT_THRESHOLD and resize_lots * TICKET_COUNT_THRESHOLD < current_lots:
        reason = HELD
    else:
        reason = _increase_position(broker, market, side, resize_lots, current_lots, sl, tp)
    return TRADED if has_closed else reason


def _compute_levels(
    market: MarketState, rule: OrderRule, side: int, tp: float, sl: float
) -> tuple[float, float] | None:
    """Return the TP and the SL as prices, or None if either is too close or not positive."""
    terms = market.terms
    scale = 10.0**terms.digits
    tp_distance, sl_distance = compute_stop_distances(
        terms, (market.ask - market.bid) * scale, tp * rule.max_tp, sl * rule.max_sl
    )
    if not (tp_distance and sl_distance) and not (
        rule.optional_stops and (tp_distance or not tp) and (sl_distance or not sl)
    ):
        return None
    entry = (market.ask if side == BUY else market.bid) * scale
    tp = int(entry + side * tp_distance + 0.5) / scale if tp_distance else 0.0
    sl = int(entry - side * sl_distance + 0.5) / scale if sl_distance else 0.0
    return None if (tp_distance and tp <= 0) or (sl_distance and sl <= 0) else (tp, sl)


def _trail_levels(broker: Broker, market: MarketState, side: int, sl: float, tp: float, cutoff_time: int) -> None:
    """Update the positions last resized before `cutoff_time`. An SL only tightens; a level of 0 is skipped."""
    sl_updates, tp_updates = [], []
    for position in market.positions:
        if position.update_time < cutoff_time:
            if sl and (side * (sl - position.sl) > 1e-13 or not position.sl):
                sl_updates.append(position)
            elif tp and tp != position.tp:
                tp_updates.append(position)
    if sl_updates:
        broker.modify(sl_updates, sl, tp or None)
    if tp_updates:
        broker.modify(tp_updates, None, tp)


def _close_positions(broker: Broker, positions: list[Position]) -> Reason:
    return TRADED if DONE in [broker.close(position, position.lots) for position in positions] else REFUSED


def _reduce_position(broker: Broker, market: MarketState, step_count: int) -> Reason:
    """Close `step_count` lot steps, oldest position first, and leave no remainder below the minimum volume."""
    step = market.terms.volume_step
    min_steps = int(market.terms.volume_min / step + 0.5)
    reason = HELD
    for position in market.positions[:]:
        position_steps = int(position.lots / step + 0.5)
        closed_steps = position_steps if position_steps <= step_count else min(step_count, position_steps - min_steps)
        if closed_steps < min_steps and closed_steps != position_steps:
            break
        if (
            broker.close(position, position.lots if closed_steps == position_steps else round(closed_steps * step, 8))
            != DONE
        ):
            return TRADED if reason is TRADED else REFUSED
        reason = TRADED
        step_count -= closed_steps
        if not step_count:
            break
    return reason


def _increase_position(
    broker: Broker, market: MarketState, side: int, lots: float, current_lots: float, sl: float, tp: float
) -> Reason:
    """Open as much of `lots` as the free margin and the symbol's limits allow."""
    terms = market.terms
    if current_lots and not terms.hedging:  # the order's levels will replace the position's own
        position = market.positions[0]
        tp = tp or position.tp
        if position.sl and (not sl or side * (position.sl - sl) > 0):
            sl = position.sl
    lot_cost = (
        terms.compute_margin(market.ask, market.price_unit_value)
        + (market.ask - market.bid) * market.price_unit_value
        + terms.commission
    )
    affordable_lots = broker.get_funds()[2] / lot_cost
    remaining_limit = terms.volume_limit - current_lots if terms.volume_limit else lots
    lots = terms.round_lots(min(lots, affordable_lots, remaining_limit, terms.volume_max))
    if not lots:
        return NO_MARGIN if affordable_lots < terms.volume_min else HELD
    return_code = broker.open(terms.symbol, side, lots, sl, tp)
    return TRADED if return_code == DONE else NO_MARGIN if return_code == NO_MONEY else REFUSED
