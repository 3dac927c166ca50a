"""A snapshot of a simulated account, from which a paper account continues after a restart."""

import msgspec

from trajectory.orders.broker import Position


class SymbolSnapshot(msgspec.Struct):
    time: int
    bid: float
    spread: float  # points
    positions: list[Position]


class SimulatorState(msgspec.Struct):
    """Deals and drawdowns are not included."""

    deposit: float
    balance: float
    last_ticket: int
    symbols: dict[str, SymbolSnapshot]
