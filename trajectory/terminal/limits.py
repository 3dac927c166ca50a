"""Risk limits that every entry must satisfy. They never block an exit."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from trajectory.bars.timeframes import DAY
from trajectory.orders.broker import MarketState
from trajectory.terminal.journal import Journal
from trajectory.terminal.state import StateStore
from trajectory.terms.symbol_terms import PositiveFloat

MAX_SPREAD_FACTOR = 5


class TradeSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[trade]` table."""

    magic: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 770_101  # 0 would claim the manual trades
    max_daily_loss: Annotated[float, msgspec.Meta(gt=0, le=100)] = 5.0  # percent of the deposit
    max_spread: PositiveFloat | None = None  # points; None is MAX_SPREAD_FACTOR times the symbol's typical spread
    max_quote_age: PositiveFloat = 30.0  # seconds
    max_entry_delay: PositiveFloat = 3600.0  # seconds after a decision during which its entry is retried
    deviation: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 10  # points of slippage, under instant execution


class RiskLimits:
    def __init__(
        self,
        settings: TradeSettings,
        deposit: float,
        store: StateStore,
        journal: Journal,
        get_time: Callable[[], float],
    ) -> None:
        self.settings = settings
        self.max_lots: dict[str, float] = {}
        self.decision_times: dict[str, float] = {}  # by symbol, on the clock of `get_time`
        self.has_transient_rejection = False  # set when an order fails for a reason that may end within the bar
        self._max_loss = deposit * settings.max_daily_loss / 100
        self._store, self._journal, self._get_time = store, journal, get_time
        self._quotes: dict[str, tuple[int, float, float]] = {}  # tick time, last poll, last poll before that tick
        self._last_funds: tuple[float, float] | None = None  # equity and floating profit

    def record_quote(self, symbol: str, tick: Any) -> None:
        """Record a poll. A quote's age runs from the last poll without it, so the first quote counts as stale."""
        tick_time, last_poll, previous_poll = self._quotes.get(symbol, (tick.time_msc, -math.inf, -math.inf))
        self._quotes[symbol] = (
            tick.time_msc,
            self._get_time(),
            previous_poll if tick_time == tick.time_msc else last_poll,
        )

    def clear_quotes(self) -> None:
        self._quotes.clear()

    def is_quote_current(self, symbol: str) -> bool:
        return symbol in self._quotes and self._get_time() - self._quotes[symbol][2] <= self.settings.max_quote_age

    def check_quote_age(self, symbol: str) -> str | None:
        """Return a rejection reason if the quote is too old for an entry."""
        if self.is_quote_current(symbol):
            return None
        self.has_transient_rejection = True
        return "the quote is stale"

    def is_daily_loss_reached(self, time: int, equity: float, floating: float = 0.0, realised: float = 0.0) -> bool:
        """Return whether the account's equity, or our own trading, has lost the daily limit since server midnight.

        A deposit or another program's profit could mask our loss in `equity`, so our positions' `floating` profit and
        today's `realised` profit are checked separately.
        """
        state = self._store.state
        if time // DAY > state.day:
            # The previous day's last poll is the reference, so that an opening gap counts as today's loss.
            state.day_equity, state.day_floating = self._last_funds or (equity, floating)
            state.day, state.is_halted = time // DAY, False
            self._store.save()
        self._last_funds = equity, floating
        loss = state.day_equity - equity
        if time // DAY == state.day:  # a symbol whose market is closed still shows an earlier day
            loss = max(loss, state.day_floating - floating - realised)
        if not state.is_halted and loss >= self._max_loss:
            state.is_halted = True
            self._store.save()
            self._journal.write_event("daily loss", loss=round(loss, 2), limit=self._max_loss)
        return state.is_halted

    def get_rejection_reason(
        self, market: MarketState, is_halted: bool, side: int, lots: float, sl: float
    ) -> str | None:
        """Return the reason why this entry must not be sent, or None."""
        terms = market.terms
        current_lots = sum(position.lots for position in market.positions if position.side == side)
        max_lots = self.max_lots.get(terms.symbol, 0.0)
        spread = round((market.ask - market.bid) / terms.point, 1)
        max_spread = self.settings.max_spread or MAX_SPREAD_FACTOR * terms.spread
        if not sl > 0:
            return "it has no stop loss"
        if not current_lots + lots <= max_lots + 1e-9:
            return f"it would exceed {max_lots:g} lots"
        if is_halted:
            return "the daily loss limit is reached"
        if self._get_time() - self.decision_times.get(terms.symbol, math.inf) > self.settings.max_entry_delay:
            return "the decision is older than max_entry_delay"
        if reason := self.check_quote_age(terms.symbol):
            return reason
        if spread > max_spread:
            self.has_transient_rejection = True
            return f"the spread of {spread:g} points is over {max_spread:g}"
        return None
