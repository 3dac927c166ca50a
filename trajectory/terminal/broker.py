"""The terminal as a `Broker`.

No order is sent twice. Each deal request is stored as pending before it is sent, and stays pending until the server's
deal history and positions both show it, the server rejects it, or PENDING_TIMEOUT_SECONDS pass without a match. Until
then the symbol accepts only idempotent requests: stop changes and full closes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from neuronet.errors import NeuroNetError
from trajectory.bars.timeframes import DAY
from trajectory.orders.broker import BUY, DONE, REJECTED, SELL, MarketState, Position
from trajectory.terminal.connection import AUTO_TRADING_OFF, BAD_ARGUMENT, Terminal
from trajectory.terminal.journal import Journal
from trajectory.terminal.limits import RiskLimits
from trajectory.terminal.state import DealCursor, PendingOrder, StateStore
from trajectory.terms.symbol_terms import SymbolTerms

TIMEOUT, TRADE_DISABLED, MARKET_CLOSED, TOO_FREQUENT, NO_CHANGES = 10012, 10017, 10018, 10024, 10025
ACCEPTED_CODES = {10008, DONE, 10010}
RETRYABLE_CODES = {10004, 10020, 10021, TOO_FREQUENT}
TRADING_DISABLED_CODES = {10026: "by the server", 10027: "in the terminal (Algo Trading)"}
TRANSIENT_CODES = {TRADE_DISABLED, MARKET_CLOSED, *RETRYABLE_CODES}  # the session retries these later in the bar
# A return code in none of these sets means that the outcome is unknown.
REJECTED_CODES = {10006, 10007, *range(10013, 10020), 10022, NO_CHANGES, 10029, 10030, *range(10032, 10047)}
ACTION_DEAL, ACTION_STOPS, REASON_EXPERT = 1, 6, 3
ENTRY_IN = 0
DEAL_REASONS = {4: "sl", 5: "tp", 6: "stop out"}
MAX_ATTEMPTS = 3
MAX_CONFIRMATION_POLLS, CONFIRMATION_POLL_SECONDS = 20, 0.25
PENDING_TIMEOUT_SECONDS = 180


class TerminalBroker:
    """`require_permission` must raise unless orders may be sent to the terminal's current account."""

    def __init__(
        self,
        terminal: Terminal,
        terms: dict[str, SymbolTerms],
        require_permission: Callable[[], None],
        limits: RiskLimits,
        store: StateStore,
        journal: Journal,
    ) -> None:
        self._terminal, self._terms, self._require_permission = terminal, terms, require_permission
        self._limits, self._store, self._journal = limits, store, journal
        self._magic = limits.settings.magic
        self._pending_since: dict[str, float] = {}

    def get_funds(self) -> tuple[float, float, float]:
        account = self._terminal.call_api("account_info")
        return account.balance, account.equity, account.margin_free

    def get_market(self, symbol: str) -> MarketState:
        terms, tick = self._terms[symbol], self._terminal.call_api("symbol_info_tick", symbol)
        self._limits.record_quote(symbol, tick)
        positions = [
            Position(p.ticket, symbol, _get_side(p), p.volume, p.price_open, p.sl, p.tp, p.time, p.time_update, p.swap)
            for p in sorted(self._get_managed_positions(symbol), key=lambda p: (p.time, p.ticket))
        ]
        price_unit_value = terms.compute_price_unit_value(tick.bid) if tick.bid else 0.0
        return MarketState(terms, tick.time, tick.bid, tick.ask, price_unit_value, positions)

    def open(self, symbol: str, side: int, lots: float, sl: float, tp: float) -> int:
        def get_rejection_reason(market: MarketState) -> str | None:
            if not market.terms.hedging and len(self._get_all_positions(symbol)) > len(market.positions):
                return "the netting account holds a position with another magic number"
            return self._limits.get_rejection_reason(market, self.is_daily_loss_reached(market.time), side, lots, sl)

        outcome = self._request_deal(symbol, side, lots, {"sl": float(sl), "tp": float(tp)}, get_rejection_reason)
        if outcome == DONE:
            self.ensure_stop_loss(symbol)
        return outcome

    def close(self, position: Position, lots: float) -> int:
        def get_rejection_reason(market: MarketState) -> str | None:
            is_unchanged = any((p.ticket, p.lots) == (position.ticket, position.lots) for p in market.positions)
            return None if is_unchanged else "the position has changed"

        is_full_close = lots == position.lots
        return self._request_deal(
            position.symbol,
            -position.side,
            lots,
            {"position": int(position.ticket)},
            get_rejection_reason,
            is_full_close,
        )

    def modify(self, positions: Sequence[Position], sl: float | None, tp: float | None) -> int:
        outcome = DONE
        for position in positions:
            # A request replaces both levels, and an SL is never removed.
            levels = {"sl": float(sl or position.sl), "tp": float(position.tp if tp is None else tp)}
            request = {"action": ACTION_STOPS, "symbol": position.symbol, "position": int(position.ticket)} | levels
            for _ in range(MAX_ATTEMPTS):
                self._require_permission()
                if (code := self._send_request(request | {"magic": self._magic})) not in RETRYABLE_CODES:
                    break
            if code not in ACCEPTED_CODES and code != NO_CHANGES:
                outcome = code
                self._limits.has_transient_rejection |= code in TRANSIENT_CODES
        return outcome

    def ensure_stop_loss(self, symbol: str) -> bool:
        """Set the last entry's SL on positions without one, or close them. Return False if any is left without."""
        stop_loss = self._store.state.last_stop_losses.get(symbol)
        unprotected = self._get_unprotected_positions(symbol)
        if unprotected and stop_loss:
            self.modify(unprotected, stop_loss, None)
            unprotected = self._get_unprotected_positions(symbol)
        for position in unprotected:
            self._journal.write_event("no stop", symbol=symbol, ticket=position.ticket)
            self.close(position, position.lots)
        return not unprotected or not self._get_unprotected_positions(symbol)

    def is_daily_loss_reached(self, time: int) -> bool:
        # Deals are read before positions, so one that closes in between is omitted once and never counted twice.
        deals = [deal for deal in self._get_deal_history(time - time % DAY) if deal.magic == self._magic]
        realised = sum(deal.profit + deal.swap + deal.commission for deal in deals)
        floating = sum(
            position.profit + position.swap
            for symbol in self._terms
            for position in self._get_managed_positions(symbol)
        )
        return self._limits.is_daily_loss_reached(time, self.get_funds()[1], floating, realised)

    def has_deal_since(self, symbol: str, time: int) -> bool:
        """Return whether the server has a deal with our magic number since `time`, possibly from another host."""
        return any(self._is_requested_deal(deal) for deal in self._get_symbol_deals(symbol, time))

    def log_new_deals(self, symbol: str, time: int) -> None:
        """Journal the deals of our positions that are not there yet. The first call ever starts at `time`."""
        cursor = self._store.state.deal_cursors.setdefault(symbol, DealCursor(time))
        deals = [deal for deal in self._get_symbol_deals(symbol, cursor.time) if deal.ticket > cursor.ticket]
        position_ids = {*cursor.position_ids, *(deal.position_id for deal in deals if deal.magic == self._magic)}
        if deals := [deal for deal in deals if deal.position_id in position_ids]:
            cursor.position_ids = [position.identifier for position in self._get_managed_positions(symbol)]
            cursor.time, cursor.ticket = deals[-1].time, max(deal.ticket for deal in deals)
            self._store.save()
        for deal in deals:
            is_entry = deal.entry == ENTRY_IN
            self._journal.write_event(
                "deal",
                symbol=symbol,
                time=deal.time,
                ticket=deal.position_id,
                side=_get_side(deal) if is_entry else -_get_side(deal),
                entry=is_entry,
                lots=deal.volume,
                price=deal.price,
                profit=deal.profit,
                swap=deal.swap,
                commission=deal.commission + deal.fee,
                reason=DEAL_REASONS.get(deal.reason, "order"),
            )

    def reset_pending_timeouts(self) -> None:
        """Restart the pending orders' timeouts, so that time spent disconnected does not count."""
        self._pending_since.clear()

    def resolve_pending_order(self, symbol: str) -> str | None:
        """Return "filled" or "lost" for the pending order, "idle" if there is none, or None while it is unresolved."""
        pending = self._store.state.pending_orders.get(symbol)
        if pending is None:
            return "idle"
        self._terminal.require_connection()
        now = self._terminal.get_monotonic_time()
        if any(order.magic == self._magic for order in self._terminal.call_api("orders_get", symbol=symbol)):
            self._pending_since[symbol] = now
            return None
        deals = [deal for deal in self._get_symbol_deals(symbol, pending.since) if deal.ticket not in pending.deals]
        fills = [deal for deal in deals if self._is_requested_deal(deal)]
        position_ids = {*pending.positions, *(deal.position_id for deal in fills)}
        expected_lots = pending.lots + _compute_net_lots([deal for deal in deals if deal.position_id in position_ids])
        is_confirmed = (
            fills
            and not pending.ambiguous
            and abs(_compute_net_lots(self._get_managed_positions(symbol)) - expected_lots) < 1e-6
        )
        if not is_confirmed and now - self._pending_since.setdefault(symbol, now) < PENDING_TIMEOUT_SECONDS:
            return None
        outcome = "filled" if fills else "lost"
        self._journal.write_event(
            outcome, symbol=symbol, lots=round(_compute_net_lots(fills), 8), prices=[deal.price for deal in fills]
        )
        self._clear_pending_order(symbol)
        return outcome

    def _request_deal(
        self,
        symbol: str,
        side: int,
        lots: float,
        fields: dict[str, Any],
        get_rejection_reason: Callable[[MarketState], str | None],
        is_idempotent: bool = False,
    ) -> int:
        state, code = self._store.state, REJECTED
        for _ in range(MAX_ATTEMPTS):
            is_unresolved = self.resolve_pending_order(symbol) is None
            market = self.get_market(symbol)
            if (
                reason := "an earlier order is in doubt"
                if is_unresolved and not is_idempotent
                else get_rejection_reason(market)
            ):
                return self._withhold_order(symbol, side * lots, reason)
            request = fields | {
                "action": ACTION_DEAL,
                "symbol": symbol,
                "type": 0 if side == BUY else 1,
                "volume": float(lots),
                "price": market.ask if side == BUY else market.bid,
                "deviation": self._limits.settings.deviation,
                "magic": self._magic,
                "comment": "neuronet",
                "type_time": 0,
                "type_filling": _select_filling_mode(self._terminal.call_api("symbol_info", symbol)),
            }
            positions = self._get_managed_positions(symbol)
            known_deals = [deal.ticket for deal in self._get_symbol_deals(symbol, market.time)]
            self._require_permission()
            if is_unresolved:
                # This exit's deal must not be mistaken for that of the pending order, which may still be filled.
                state.pending_orders[symbol].ambiguous = True
                self._store.save()
                code = self._send_request(request)
                self._limits.has_transient_rejection |= code in TRANSIENT_CODES
                return DONE if code in ACCEPTED_CODES else code
            state.pending_orders[symbol] = PendingOrder(
                market.time, known_deals, [p.identifier for p in positions], _compute_net_lots(positions)
            )
            if is_entry := "sl" in fields:
                state.last_stop_losses[symbol] = fields["sl"]
            is_saved = self._store.save()
            # The calls and the write since the limits were checked may have taken long.
            if is_entry and (
                reason := self._limits.check_quote_age(symbol) if is_saved else "the state cannot be saved"
            ):
                self._limits.has_transient_rejection = True
                self._clear_pending_order(symbol)
                return self._withhold_order(symbol, side * lots, reason)
            code = self._send_request(request)
            if code not in RETRYABLE_CODES and code not in REJECTED_CODES:
                return DONE if self._wait_for_fill(symbol) or code in ACCEPTED_CODES else code
            self._clear_pending_order(symbol)
            if code in REJECTED_CODES:
                break
        self._limits.has_transient_rejection |= code in TRANSIENT_CODES
        return code

    def _withhold_order(self, symbol: str, lots: float, reason: str) -> int:
        self._journal.write_event("withheld", symbol=symbol, lots=lots, why=reason)
        return REJECTED

    def _send_request(self, request: dict[str, Any]) -> int:
        self._journal.write_event("order", **request)
        result = self._terminal.api.order_send(request)
        if result is None:
            error, comment = self._terminal.api.last_error()
            code = {AUTO_TRADING_OFF: 10027, BAD_ARGUMENT: 10013}.get(error, TIMEOUT)
        else:
            code, comment = result.retcode, result.comment
        self._journal.write_event("reply", symbol=request["symbol"], retcode=code, comment=comment)
        if code in TRADING_DISABLED_CODES:
            raise NeuroNetError(
                f"automated trading is switched off {TRADING_DISABLED_CODES[code]}; open positions keep their stops"
            )
        if code == TRADE_DISABLED:
            self._require_permission()  # the code applies to the account or to one symbol; only the former is fatal
        if code in RETRYABLE_CODES:
            self._terminal.sleep(2.0 if code == TOO_FREQUENT else CONFIRMATION_POLL_SECONDS)
        return int(code)

    def _wait_for_fill(self, symbol: str) -> bool:
        for _ in range(MAX_CONFIRMATION_POLLS):
            if outcome := self.resolve_pending_order(symbol):
                return outcome == "filled"
            self._terminal.sleep(CONFIRMATION_POLL_SECONDS)
        self._journal.write_event("in doubt", symbol=symbol)
        return False

    def _clear_pending_order(self, symbol: str) -> None:
        del self._store.state.pending_orders[symbol]
        self._pending_since.pop(symbol, None)
        self._store.save()

    def _get_all_positions(self, symbol: str) -> Any:
        return self._terminal.call_api("positions_get", symbol=symbol)

    def _get_managed_positions(self, symbol: str) -> list[Any]:
        return [position for position in self._get_all_positions(symbol) if position.magic == self._magic]

    def _get_unprotected_positions(self, symbol: str) -> list[Position]:
        return [position for position in self.get_market(symbol).positions if not position.sl]

    def _get_deal_history(self, since: int) -> Any:
        return self._terminal.call_api("history_deals_get", int(since), int(since) + 366 * DAY)

    def _get_symbol_deals(self, symbol: str, since: int) -> list[Any]:
        return [deal for deal in self._get_deal_history(since) if deal.symbol == symbol and deal.type in (0, 1)]

    def _is_requested_deal(self, deal: Any) -> bool:
        """Return whether `deal` came from one of our requests. SL and TP deals carry the magic number too."""
        return bool(deal.magic == self._magic and deal.reason == REASON_EXPERT)


def _get_side(record: Any) -> int:
    return BUY if record.type == 0 else SELL


def _compute_net_lots(records: Sequence[Any]) -> float:
    return float(sum(_get_side(record) * record.volume for record in records))


def _select_filling_mode(info: Any) -> int:
    """Return fill-or-kill (0) if allowed, else immediate-or-cancel (1), else return (2); mask bits are 1 and 2."""
    if info.trade_exemode in (0, 1) or info.filling_mode & 1:
        return 0
    return 1 if info.filling_mode & 2 else 2
