"""The state of live trading that must survive a restart."""

import os
from pathlib import Path

import msgspec

from neuronet.errors import NeuroNetError
from neuronet.files import write_atomically
from trajectory.backtest.state import SimulatorState

FORMAT_VERSION = 2


class PendingOrder(msgspec.Struct):
    """An order that may have reached the server and is not yet visible in the positions."""

    since: int  # server time just before it was sent
    deals: list[int]  # tickets of the deals from `since` on that existed before it
    positions: list[int]  # identifiers of our positions before it
    lots: float  # our net lots before it
    ambiguous: bool = False  # an exit was sent after it, so a new deal does not confirm it


class DealCursor(msgspec.Struct):
    """How far a symbol's deals have been written to the journal."""

    time: int
    ticket: int = 0
    position_ids: list[int] = []  # of our open positions; a manual close has no magic number


class BarProgress(msgspec.Struct):
    """An unfinished bar at one quote."""

    time: int
    high: float
    low: float
    bid: float


class PaperAccount(msgspec.Struct):
    simulator: SimulatorState
    last_applied_bars: dict[str, int]  # by symbol
    last_order_bars: dict[str, BarProgress]  # by symbol, at its last entry or stop change


class TradingState(msgspec.Struct):
    version: int = FORMAT_VERSION
    last_decided_bars: dict[str, int] = msgspec.field(name="decided", default_factory=dict)  # by symbol
    pending_orders: dict[str, PendingOrder] = msgspec.field(name="pending", default_factory=dict)
    last_stop_losses: dict[str, float] = msgspec.field(name="stops", default_factory=dict)  # by symbol
    day: int = 0
    day_equity: float = 0.0
    day_floating: float = 0.0  # floating profit of our positions at the start of `day`
    is_halted: bool = msgspec.field(name="halted", default=False)  # by the daily loss limit
    deal_cursors: dict[str, DealCursor] = {}
    last_funds: dict[str, tuple[int, float, float]] = {}  # by symbol: bar time, balance and equity at its decision
    paper_account: PaperAccount | None = None


class StateStore:
    """The state, stored in `path` and in a backup file beside it.

    Both files stay open and are rewritten in place, one after the other. Replacing a file by name fails on Windows
    while another program has it open, and an order cannot wait for that. A crash damages at most one of the two.
    """

    def __init__(self, path: Path, reset: bool = False) -> None:
        self.state = TradingState()
        paths = path, path.with_suffix(".backup")
        if path.exists() and not reset:
            self.state = _read_state(*paths)
        for file_path in paths:
            with write_atomically(file_path) as file:
                file.write(msgspec.json.encode(self.state))
        self._files = [file_path.open("r+b", buffering=0) for file_path in paths]

    def save(self) -> bool:
        """Return False if the state could not be written. The next call writes all of it again."""
        content = msgspec.json.encode(self.state)
        try:
            for file in self._files:
                file.seek(0)
                if file.write(content) != len(content):
                    return False
                file.truncate()
                os.fsync(file.fileno())
        except OSError:
            return False
        return True

    def close(self) -> None:
        for file in self._files:
            file.close()


def _read_state(path: Path, backup_path: Path) -> TradingState:
    errors = []
    for file_path in filter(Path.exists, (path, backup_path)):
        try:
            state = msgspec.json.decode(file_path.read_bytes(), type=TradingState)
        except (msgspec.DecodeError, RecursionError) as error:
            errors.append(error)
            continue
        if state.version > FORMAT_VERSION:
            raise NeuroNetError(f"{path} was written by a newer neuronet; upgrade to continue trading")
        return msgspec.structs.replace(state, version=FORMAT_VERSION)
    raise NeuroNetError(f"{path} is damaged ({errors[0]}): check the open positions, then delete it")
