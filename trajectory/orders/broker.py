"""The interface between the order rule and a broker. The simulator and the MetaTrader terminal implement it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, Protocol

import msgspec

from trajectory.terms.symbol_terms import SymbolTerms

BUY: Final = 1
SELL: Final = -1

# MetaTrader's trade return codes.
REJECTED: Final = 10006
DONE: Final = 10009
INVALID_VOLUME: Final = 10014
INVALID_STOPS: Final = 10016
NO_MONEY: Final = 10019
FROZEN: Final = 10029
VOLUME_LIMIT: Final = 10034
POSITION_CLOSED: Final = 10036

DealReason = Literal["order", "sl", "tp", "stop out", "end"]


@dataclass(slots=True, eq=False)
class Position:
    """An open position. An `sl` or `tp` of 0 means no level; `update_time` is the time of the last volume change."""

    ticket: int
    symbol: str
    side: int
    lots: float
    price: float
    sl: float
    tp: float
    time: int
    update_time: int
    swap: float = 0.0
    margin: float = 0.0


class Deal(msgspec.Struct, frozen=True, gc=False):
    """An entry or an exit. Money is in the account's currency; commission and swap are negative when paid."""

    time: int
    symbol: str
    ticket: int  # the position's
    side: int  # the position's, so BUY for the deal that closes a long
    entry: bool
    lots: float
    price: float
    open_time: int
    open_price: float
    profit: float
    swap: float
    commission: float
    spread: float  # the cost of dealing at the ask; already included in the trade's profit
    balance: float  # after the deal
    reason: DealReason
    sl: float = 0.0  # the position's levels at this deal; 0 means no level
    tp: float = 0.0
    is_ambiguous: bool = False  # an exit in a bar that reached both levels


@dataclass(slots=True, eq=False)
class MarketState:
    """One symbol's terms, current quote and open positions."""

    terms: SymbolTerms
    time: int = 0
    bid: float = 0.0
    ask: float = 0.0
    price_unit_value: float = 0.0  # account money that one lot gains when the price moves by 1.0
    positions: list[Position] = field(default_factory=list)  # this program's, oldest first


class Broker(Protocol):
    """Market orders on one account. Call `get_market` again after an order, because it may return a snapshot."""

    def get_funds(self) -> tuple[float, float, float]:
        """Return the balance, the equity and the free margin."""

    def get_market(self, symbol: str) -> MarketState:
        """Return the terms, the quote and the open positions of `symbol`."""

    def open(self, symbol: str, side: int, lots: float, sl: float, tp: float) -> int:
        """Buy at the ask or sell at the bid, and return the trade return code."""

    def close(self, position: Position, lots: float) -> int:
        """Close `lots` of `position`, and return the trade return code."""

    def modify(self, positions: Sequence[Position], sl: float | None, tp: float | None) -> int:
        """Set the levels of `positions`, which share a symbol and a side. A level of None is left unchanged."""
