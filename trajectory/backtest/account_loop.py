"""The one back-test loop: any number of symbols on one simulated account, bar by bar."""

import heapq
import math
import struct
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat

import numpy as np
from numpy.typing import NDArray

from trajectory.backtest.ledger import Drawdown, SymbolLedger
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.signals import SIGNAL_DTYPE, SignalArray
from trajectory.backtest.simulator import BarRow, Simulator, iterate_bar_rows
from trajectory.bars.series import Float64Array
from trajectory.orders.broker import Deal
from trajectory.orders.rule import Reason

Trader = Callable[[int], Reason]
"""Places one symbol's orders on the simulator, given the index of that symbol's last closed bar."""

_SIGNAL = struct.Struct("4d")


@dataclass(frozen=True)
class SymbolHistory:
    """What one symbol's trader did. `reasons` and `lots` have one element per simulated bar of the symbol."""

    reasons: NDArray[np.uint8]  # values of Reason
    lots: Float64Array  # long minus short, after the bar's orders
    signals: SignalArray


@dataclass(frozen=True)
class AccountHistory:
    """A simulated account. The arrays have one element per distinct open time of the simulated bars."""

    deposit: float
    deals: list[Deal]
    time: NDArray[np.int64]
    balance: Float64Array  # at the bars' close; the last value is after all positions were closed
    equity: Float64Array
    drawdown: Drawdown  # of the equity on every tick
    lowest_margin_level: float  # percent; infinite if no position was opened
    symbols: list[SymbolHistory]


class _SymbolRecorder:
    """Collects a `SymbolHistory` while the loop runs."""

    def __init__(self, market: MarketData, rows: NDArray[np.int64], ledger: SymbolLedger, trader: Trader) -> None:
        self.symbol, self.timeframe = market.terms.symbol, market.bars.timeframe
        self._ledger, self._trader = ledger, trader
        self._reasons, self._lots, self._signals = array("B"), array("d"), bytearray()
        self._closed_indices = iter(array("q", (rows - 1).astype(np.int64).tobytes()))
        self._signal_lots = 0.0

    def run_trader(self) -> None:
        ledger = self._ledger
        self._reasons.append(self._trader(next(self._closed_indices)))
        lots = ledger.long - ledger.short
        self._lots.append(lots)
        if ledger.requested_levels or lots != self._signal_lots:
            if ledger.flat_time == ledger.time and lots * self._signal_lots > 0:  # closed and reopened, not resized
                self._signals += _SIGNAL.pack(ledger.time, 0.0, math.nan, math.nan)
            sl, tp = ledger.requested_levels or (math.nan, math.nan)
            self._signals += _SIGNAL.pack(ledger.time, lots, sl, tp)
            ledger.requested_levels, self._signal_lots = None, lots

    def build_history(self) -> SymbolHistory:
        if self._signal_lots:  # the test's end closes the position, at the last bar's last tick
            self._signals += _SIGNAL.pack(self._ledger.time, 0.0, math.nan, math.nan)
        time, lots, sl, tp = np.frombuffer(self._signals).reshape(-1, 4).T
        signals = np.zeros(len(time), SIGNAL_DTYPE)
        signals["time"], signals["position"], signals["sl"], signals["tp"] = time, lots.round(8) + 0.0, sl, tp
        signals["timeframe"] = self.timeframe
        return SymbolHistory(np.array(self._reasons), np.array(self._lots).round(8), signals)


def _get_time(item: tuple[BarRow, _SymbolRecorder]) -> int:
    return item[0][0]


def simulate_account(
    simulator: Simulator,
    markets: Sequence[MarketData],
    traders: Sequence[Trader],
    progress: str | None = None,
    rows: Sequence[NDArray[np.int64]] | None = None,
) -> AccountHistory:
    """Run each of `markets` from its start to its end, and call its trader at the open of every bar.

    Bars with the same time all open before any trader is called. `progress` labels a progress bar. `rows` restricts
    each market to the bars at these increasing indices.
    """
    rows = rows or [np.arange(market.start, len(market.bars)) for market in markets]
    recorders = [
        _SymbolRecorder(market, row, simulator.get_market(market.terms.symbol), trader)
        for market, row, trader in zip(markets, rows, traders, strict=True)
    ]
    times = np.unique(np.concatenate([market.bars.time[row] for market, row in zip(markets, rows, strict=True)]))
    streams = [
        zip(iterate_bar_rows(market.bars, market.spreads, row), repeat(recorder))
        for market, row, recorder in zip(markets, rows, recorders, strict=True)
    ]
    steps: Iterable[Sequence[tuple[BarRow, _SymbolRecorder]]] = zip(streams[0])
    if len(streams) > 1:
        steps = (list(group) for _, group in groupby(heapq.merge(*streams, key=_get_time), _get_time))
    if progress:
        from tqdm import tqdm

        steps = tqdm(steps, progress, len(times), unit="bar", leave=False, disable=None)

    balances, equities = array("d"), array("d")
    for step in steps:
        for (time, price, spread, _, _, _, _), recorder in step:
            simulator.open_bar(recorder.symbol, time, price, spread)
        for _, recorder in step:
            recorder.run_trader()
        for (_, _, _, high, low, close, low_first), recorder in step:
            simulator.close_bar(recorder.symbol, high, low, close, low_first, recorder.timeframe)
        balances.append(simulator.balance)
        equities.append(simulator.compute_equity())
    simulator.close_all()
    balances[-1] = equities[-1] = simulator.balance
    return AccountHistory(
        simulator.deposit,
        simulator.deals,
        times,
        np.array(balances),
        np.array(equities).round(2),
        simulator.drawdown,
        simulator.lowest_margin_level,
        [recorder.build_history() for recorder in recorders],
    )
