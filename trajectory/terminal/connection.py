"""Read access to the terminal through the MetaTrader5 package. All times are server times."""

import importlib
import sys
import time
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.series import COLUMNS, Bars, format_timeframe
from trajectory.bars.timeframes import MONTH, WEEK, compute_open_times
from trajectory.config import apply_overrides
from trajectory.terminal.process import EXECUTABLE_NAME, find_terminal_processes
from trajectory.terms.symbol_terms import SymbolTerms, build_default_terms

TIMEFRAME_CODES = (
    {60 * minutes: minutes for minutes in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)}
    | {3600 * hours: 0x4000 + hours for hours in (1, 2, 3, 4, 6, 8, 12, 24)}
    | {WEEK: 32769, MONTH: 49153}
)
RATES_DTYPE = np.dtype(
    list(zip((*COLUMNS, "real_volume"), ("i8", "f8", "f8", "f8", "f8", "u8", "i4", "u8"), strict=True))
)
SUCCESS, CALL_FAILED, BAD_ARGUMENT, NOT_FOUND, AUTO_TRADING_OFF = 1, -1, -2, -4, -8
HISTORY_TIMEOUT_SECONDS, HISTORY_POLL_SECONDS = 30, 0.2
# Calculation mode 34 is EXCH_FUTURES_FORTS in MQL5 and EXCH_OPTIONS in the package; both are valued by tick value.
FOREX_MODES, FUTURES_MODES, HEDGING = (0, 5), (1, 33, 34), 2
MAX_SWAP_MODE = 9
USER_TERMS = "commission", "spread", "gap_fill"  # the terminal does not provide these
TRADE_DISABLED = 0
TRADE_RESTRICTIONS = {1: "long positions", 2: "short positions", 3: "closing"}  # by the symbol's trade_mode
Rates = NDArray[np.void]


class TerminalUnavailableError(NeuroNetError):
    """A possibly transient failure: the terminal is closed, busy or disconnected from its server."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Terminal:
    """A connection to the terminal's current account. The terminal handles the login, so no password is read."""

    def __init__(self, path: str | None = None) -> None:
        try:
            self.api: Any = importlib.import_module("MetaTrader5")
        except ImportError:
            hint = "run `pip install MetaTrader5`"
            if sys.version_info >= (3, 15):
                hint = "it has no build for this Python version and needs Python 3.14"
            raise NeuroNetError(
                f"this command needs Windows, a MetaTrader 5 terminal and the MetaTrader5 package; {hint}"
            ) from None
        if not (self.api.initialize(path) if path else self.api.initialize()):
            raise self._build_error("cannot reach the MetaTrader 5 terminal; start it and log in")
        self._processes = find_terminal_processes(self.call_api("terminal_info").path)

    def reconnect_terminal(self) -> None:
        """Restore a broken pipe to the same terminal process. Raise NeuroNetError if that process has ended."""
        if self.api.terminal_info() is not None:
            return
        self._require_process()
        self.api.initialize(self._processes[0].info["exe"])
        self._require_process()  # if it was shutting down, `initialize` has launched another

    def _require_process(self) -> None:
        if not (self._processes and all(process.is_running() for process in self._processes)):
            raise NeuroNetError(
                f"the terminal ({EXECUTABLE_NAME}) was closed, so trading has stopped; open positions keep their stops"
            )

    def close(self) -> None:
        self.api.shutdown()

    def get_monotonic_time(self) -> float:
        """Return seconds for timeouts and ages only: the local clock is unrelated to the server time."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def call_api(self, function: str, *args: Any, **filters: Any) -> Any:
        """Call `function` and return its reply. A None reply is always a failure, never an empty result."""
        call = getattr(self.api, function)
        reply = call(*args, **filters) if filters else call(*args)  # the package rejects even empty keywords
        if reply is None:
            raise self._build_error(f"the terminal did not answer {function}")
        return reply

    def require_connection(self) -> Any:
        """Return `terminal_info()`. Raise if it is disconnected, because it then answers from a stale cache."""
        info = self.call_api("terminal_info")
        if not info.connected:
            raise TerminalUnavailableError("the terminal is not connected to its broker")
        return info

    def select_symbol(self, symbol: str) -> None:
        if not self.api.symbol_select(symbol, True):
            raise NeuroNetError(f"the terminal has no symbol {symbol!r}{self._suggest_symbols(symbol, False)}")

    def check_trade_mode(self, symbol: str) -> str | None:
        """Raise if the broker has disabled trading in `symbol`; return a warning if it has restricted it."""
        mode = self.call_api("symbol_info", symbol).trade_mode
        if mode == TRADE_DISABLED:
            raise NeuroNetError(f"the broker has disabled trading in {symbol}{self._suggest_symbols(symbol, True)}")
        return f"The broker allows only {TRADE_RESTRICTIONS[mode]} in {symbol}." if mode in TRADE_RESTRICTIONS else None

    def _suggest_symbols(self, symbol: str, tradable_only: bool) -> str:
        similar = self.api.symbols_get(f"*{symbol[:6].upper()}*") or ()
        names = [info.name for info in similar if not tradable_only or info.trade_mode != TRADE_DISABLED]
        return f"; it has {', '.join(names[:5])}" if names else ""

    def fetch_latest_rates(self, symbol: str, timeframe: int, count: int) -> Rates:
        """Return at most `count` bars; the last one is unfinished."""
        rates: Rates = self.call_api("copy_rates_from_pos", symbol, get_timeframe_code(timeframe), 0, count)
        if not len(rates):
            raise TerminalUnavailableError(f"the terminal has no bars of {symbol} yet", NOT_FOUND)
        return rates

    def wait_for_rates(self, symbol: str, timeframe: int) -> Rates:
        """Return the unfinished bar once it contains the current tick, or after a timeout.

        After `symbol_select` the terminal fails or replies from a stale cache until it has loaded the history.
        """
        deadline = self.get_monotonic_time() + HISTORY_TIMEOUT_SECONDS
        while True:
            is_timed_out = self.get_monotonic_time() >= deadline
            try:
                tick = self.call_api("symbol_info_tick", symbol)
                rates = self.fetch_latest_rates(symbol, timeframe, 1)
                is_current = tick.time and not is_behind_tick(rates["time"].item(-1), tick, timeframe)
                if is_timed_out or is_current:
                    return rates
            except TerminalUnavailableError as error:
                if is_timed_out or error.code not in (SUCCESS, CALL_FAILED, NOT_FOUND):
                    raise
            self.sleep(HISTORY_POLL_SECONDS)

    def fetch_terms(self, symbol: str, price: float) -> SymbolTerms:
        """Return the current terms. The terminal has no commission or typical spread, so those are defaults."""
        info, account = self.call_api("symbol_info", symbol), self.call_api("account_info")
        price_unit_value = info.trade_tick_value / (info.trade_tick_size or info.point)
        is_futures = info.trade_calc_mode in FUTURES_MODES
        base = info.currency_base if info.trade_calc_mode in FOREX_MODES else ""
        is_cross = not is_futures and account.currency not in (base, info.currency_profit)
        contract_size = (price_unit_value if is_futures else info.trade_contract_size) or 1.0
        fields = {
            "symbol": symbol,
            "digits": info.digits,
            "tick_size": info.trade_tick_size,
            "contract_size": contract_size,
            "currency_base": base,
            "currency_profit": "" if is_futures else info.currency_profit,
            "conversion": price_unit_value / contract_size if is_cross else 0.0,
            "stops_level": info.trade_stops_level,
            "freeze_level": info.trade_freeze_level,
            "spread": build_default_terms(symbol, price, info.digits).spread,
            "margin_hedged": 1.0 if is_futures else info.margin_hedged / contract_size,
            "assumed": USER_TERMS,
            "currency": account.currency,
            "hedging": account.margin_mode == HEDGING,
            "stop_out": account.margin_so_so,
            "stop_out_money": account.margin_so_mode == 1,
            "swap_rollover3days": info.swap_rollover3days,
            "margin_hedged_use_leg": info.margin_hedged_use_leg,
        }
        # A symbol that is quoted but not traded has no volumes and no margin.
        volumes = {name: getattr(info, name) for name in ("volume_min", "volume_step", "volume_max", "volume_limit")}
        fields |= {name: lots for name, lots in volumes.items() if lots}
        terms = apply_overrides(SymbolTerms(), fields | _convert_swap_terms(info, account.currency, contract_size))
        # Margin rates are not published, so the leverage is derived from the terminal's margin for one lot.
        margin = self.api.order_calc_margin(0, symbol, 1.0, price) or 0.0
        if is_futures:
            return msgspec.structs.replace(terms, margin_initial=margin)
        leverage = price * terms.compute_price_unit_value(price) / margin if margin else account.leverage
        return msgspec.structs.replace(terms, leverage=float(f"{leverage:.3g}"))

    def _build_error(self, message: str) -> TerminalUnavailableError:
        code, text = self.api.last_error()
        return TerminalUnavailableError(f"{message} ({text}, code {code})", code)


def get_timeframe_code(seconds: int) -> int:
    if seconds not in TIMEFRAME_CODES:
        raise NeuroNetError(f"MetaTrader has no {format_timeframe(seconds)} timeframe")
    return TIMEFRAME_CODES[seconds]


def is_behind_tick(last_bar_time: int, tick: Any, timeframe: int) -> bool:
    """Return whether `tick` belongs to a later bar than the one that opened at `last_bar_time`."""
    return bool(last_bar_time < compute_open_times(np.array([tick.time]), timeframe)[0])


def convert_rates_to_bars(rates: Rates, symbol: str, timeframe: int, digits: int) -> Bars:
    opens, high, low, close, volume, spread = (rates[name].astype(np.float64) for name in COLUMNS[1:])
    times = rates["time"].astype(np.int64)
    return Bars(times, opens, high, low, close, volume, spread, symbol, timeframe, digits)


def _convert_swap_terms(info: Any, currency: str, contract_size: float) -> dict[str, Any]:
    if not 0 <= info.swap_mode <= MAX_SWAP_MODE:
        raise NeuroNetError(f"{info.name} has the unknown swap mode {info.swap_mode}; expected 0 to {MAX_SWAP_MODE}")
    currencies = {2: info.currency_base, 3: info.currency_margin, 4: currency, 9: info.currency_profit}
    swap_currency = currencies.get(info.swap_mode)
    mode, scale = {5: "percent", 6: "percent_open"}.get(info.swap_mode, "points"), float(info.swap_mode != 0)
    if swap_currency == currency:
        mode = "money"
    elif swap_currency == info.currency_profit:
        scale = 1 / (info.point * contract_size)
    elif swap_currency:
        mode = "base"
    return {"swap_mode": mode, "swap_long": info.swap_long * scale, "swap_short": info.swap_short * scale}
