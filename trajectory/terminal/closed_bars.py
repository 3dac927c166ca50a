"""The closed bars that one live decision reads, with those of its context symbols."""

from dataclasses import dataclass, replace

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.context import align_bars
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import compute_close_times
from trajectory.terminal.connection import Terminal, TerminalUnavailableError, convert_rates_to_bars, is_behind_tick
from trajectory.terms.symbol_terms import SymbolTerms


@dataclass(frozen=True)
class BarRequest:
    timeframe: int
    count: int  # the full look-back
    min_count: int  # enough for a decision if the terminal has no more
    context_symbols: tuple[str, ...] = ()


def fetch_closed_bars(terminal: Terminal, terms: SymbolTerms, request: BarRequest) -> Bars:
    """Return the latest `request.count` closed bars of `terms.symbol`, or as many as the terminal has."""
    max_count = terminal.call_api("terminal_info").maxbars - 1
    if request.min_count >= max_count:
        raise NeuroNetError(
            f"the model needs {request.min_count:,} bars: raise Max bars in chart in the terminal's options"
        )
    rates = terminal.fetch_latest_rates(terms.symbol, request.timeframe, min(request.count + 1, max_count))
    bars = convert_rates_to_bars(rates[:-1], terms.symbol, request.timeframe, terms.digits)
    if not (request.context_symbols and len(bars)):
        return bars
    context = {symbol: _fetch_context_bars(terminal, symbol, bars, max_count) for symbol in request.context_symbols}
    return replace(bars, context={symbol: align_bars(other, bars) for symbol, other in context.items()})


def _fetch_context_bars(terminal: Terminal, symbol: str, bars: Bars, max_count: int) -> Bars:
    """Return the bars of `symbol` that cover `bars`. Alignment is by time, so it ignores a bar that is unfinished."""
    tick = terminal.call_api("symbol_info_tick", symbol)
    count = min(len(bars) + 2, max_count)
    rates = terminal.fetch_latest_rates(symbol, bars.timeframe, count)
    while len(rates) == count < max_count and rates["time"][0] >= bars.time[0]:  # it trades longer hours
        count = min(2 * count, max_count)
        rates = terminal.fetch_latest_rates(symbol, bars.timeframe, count)
    last_time = rates["time"].item(-1)
    if last_time <= bars.time[-1] and is_behind_tick(last_time, tick, bars.timeframe):
        raise TerminalUnavailableError(f"the terminal's bars of {symbol} end before its current quote")
    if last_time < bars.time[0]:  # its market was closed throughout; alignment needs a bar that ends later
        rates = np.append(rates, rates[-1:])
        rates["time"][-1] = compute_close_times(bars.time[-1:], bars.timeframe)[0]
    return convert_rates_to_bars(rates, symbol, bars.timeframe, terminal.call_api("symbol_info", symbol).digits)
