"""Placing a decision's orders, and placing them again within the bar after a transient rejection."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from trajectory.bars.series import Bars, format_time
from trajectory.orders.rule import Reason
from trajectory.terminal.journal import Journal
from trajectory.terminal.limits import RiskLimits
from trajectory.terminal.state import StateStore

MAX_BACKOFF_SECONDS, MIN_ATTEMPTS_PER_BAR = 60, 12


@dataclass
class _Execution:
    bar_time: int
    max_backoff_seconds: float
    place_orders: Callable[[], Reason]
    next_attempt_time: float = -math.inf
    backoff_seconds: float = 1.0


class OrderExecutor:
    """Tracks, by symbol, the last decided bar and whether its orders are outstanding."""

    def __init__(self, limits: RiskLimits, store: StateStore, journal: Journal, get_time: Callable[[], float]) -> None:
        self._limits, self._store, self._journal, self._get_time = limits, store, journal, get_time
        self._decided_bars = dict(store.state.last_decided_bars)
        self._executions: dict[str, _Execution] = {}

    def is_decided(self, symbol: str, bar_time: int) -> bool:
        return bar_time <= self._decided_bars.get(symbol, 0)

    def begin_decision(self, symbol: str, bar_time: int) -> None:
        """Mark the bar as decided, and drop the previous bar's outstanding orders."""
        self._executions.pop(symbol, None)
        self._decided_bars[symbol] = bar_time
        self._limits.decision_times[symbol] = self._get_time()
        self._store_decided_bar(symbol, bar_time)

    def abort_decision(self, symbol: str) -> None:
        """Let the bar be decided again, unless its decision has reached `execute_orders`."""
        if symbol not in self._executions:
            self._decided_bars[symbol] -= 1

    def execute_orders(self, bars: Bars, place_orders: Callable[[], Reason]) -> None:
        max_backoff_seconds = min(MAX_BACKOFF_SECONDS, bars.timeframe / MIN_ATTEMPTS_PER_BAR)
        self._executions[bars.symbol] = _Execution(bars.time.item(-1), max_backoff_seconds, place_orders)
        self.attempt_due_orders(bars.symbol)

    def attempt_due_orders(self, symbol: str) -> None:
        execution = self._executions.get(symbol)
        if execution is None or self._get_time() < execution.next_attempt_time:
            return
        execution.next_attempt_time = self._get_time() + execution.backoff_seconds
        execution.backoff_seconds = min(2 * execution.backoff_seconds, execution.max_backoff_seconds)
        self._limits.has_transient_rejection = False
        reason = execution.place_orders()
        self._journal.write_event("outcome", symbol=symbol, bar=format_time(execution.bar_time), reason=reason.label)
        if self._limits.has_transient_rejection:
            self._store_decided_bar(symbol, execution.bar_time - 1)  # so that a restart places the orders too
        else:
            self._store_decided_bar(symbol, execution.bar_time)
            del self._executions[symbol]

    def _store_decided_bar(self, symbol: str, bar_time: int) -> None:
        if self._store.state.last_decided_bars.get(symbol) != bar_time:
            self._store.state.last_decided_bars[symbol] = bar_time
            self._store.save()
