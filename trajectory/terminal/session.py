"""The live loop: one decision per closed bar and symbol, and risk checks between decisions."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from platformdirs import user_state_path

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Bars, format_time
from trajectory.bars.symbols import is_same_symbol
from trajectory.bars.timeframes import MINUTE
from trajectory.config import apply_overrides
from trajectory.orders.broker import DONE
from trajectory.orders.rule import Reason
from trajectory.terminal.broker import TerminalBroker
from trajectory.terminal.closed_bars import BarRequest, fetch_closed_bars
from trajectory.terminal.connection import (
    Terminal,
    TerminalUnavailableError,
    get_timeframe_code,
    is_behind_tick,
)
from trajectory.terminal.execution import OrderExecutor
from trajectory.terminal.journal import Journal
from trajectory.terminal.limits import RiskLimits, TradeSettings
from trajectory.terminal.paper import PaperBroker
from trajectory.terminal.state import StateStore
from trajectory.terms.symbol_terms import SymbolTerms

DEMO, CONTEST = 0, 1
POLL_SECONDS, RECONNECT_SECONDS, RETRY_SECONDS = 0.25, 5, 30
FIFO_WARNING = (
    "The account closes positions first in, first out. The broker may reject stops that differ between tickets, and a "
    "position without an SL is closed, so trades may differ from Test's."
)


class LiveSession:
    """A context manager. Size positions from `terms` and `balance`, then call `run_loop`.

    Without `send`, `broker` is a paper account, which continues from the last run unless `new_account`. Sending to a
    real account also requires its number as `real_account`. `overrides` change the terminal's terms, and a model's
    `known_terms` provide the commission, which the terminal does not report.
    """

    broker: TerminalBroker | PaperBroker

    def __init__(
        self,
        symbols: Sequence[str],
        settings: TradeSettings | None = None,
        *,
        send: bool = False,
        real_account: int | None = None,
        journal: StrPath | None = None,
        terminal: str | None = None,
        overrides: dict[str, Any] | None = None,
        known_terms: SymbolTerms | None = None,
        new_account: bool = False,
    ) -> None:
        if send and new_account:
            raise NeuroNetError("--new-account resets the paper account of a dry run, so it excludes --send")
        self._settings = settings or TradeSettings()
        self._send, self._real_account, self._overrides = send, real_account, overrides or {}
        self._known_terms = known_terms
        with ExitStack() as stack:
            self._terminal = Terminal(terminal)
            stack.callback(self._terminal.close)
            account = self._terminal.call_api("account_info")
            self._identity = account.server, account.login
            if send:
                self._require_trade_permission()
            self.terms: dict[str, SymbolTerms] = {}
            self.prices: dict[str, float] = {}
            warnings = [FIFO_WARNING] if account.fifo_close else []
            for symbol in symbols:
                self._terminal.select_symbol(symbol)
                if warning := self._terminal.check_trade_mode(symbol):
                    warnings.append(warning)
                self._refresh_terms(symbol, self._terminal.wait_for_rates(symbol, MINUTE)["close"].item())

            directory = user_state_path("neuronet", appauthor=False, ensure_exists=True)
            name = re.sub(r"\W", "_", f"{account.server}_{account.login}_{self._settings.magic}")
            state_name = name if send else re.sub(r"\W", "_", "_".join([name, "dry", *sorted(symbols)]))
            try:
                stack.enter_context(FileLock(directory / f"{state_name}.lock", timeout=0))
            except Timeout:
                owner = f"{'' if send else 'the paper copy of '}account {account.login}"
                raise NeuroNetError(
                    f"another copy is trading {owner} with magic number {self._settings.magic}; stop it, or give this "
                    "one a --magic"
                ) from None
            self._store = StateStore(directory / f"{state_name}.json", reset=new_account)
            stack.callback(self._store.close)
            self.journal = Journal(Path(journal or directory / f"{name}{'' if send else '_dry'}.jsonl"))
            stack.callback(self.journal.close)
            self._stack = stack.pop_all()
        for warning in warnings:
            self.journal.write_event("warning", why=warning)
        self._retry_at = dict.fromkeys(symbols, -math.inf)
        paper_account = self._store.state.paper_account
        # A paper account reports its opening balance, so that a restart changes neither sizes nor limits.
        self.balance: float = paper_account.simulator.deposit if paper_account else account.balance

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack:
            if isinstance(error, Exception | KeyboardInterrupt):
                self.journal.write_event("stop", why=str(error) or type(error).__name__)

    def wait_for_closed_bars(self, symbol: str, request: BarRequest) -> Bars:
        """Return the closed bars of `request`, after waiting a limited time for the terminal to load them."""
        for name in (symbol, *request.context_symbols):
            self._terminal.select_symbol(name)
            self._terminal.wait_for_rates(name, request.timeframe)
        return fetch_closed_bars(self._terminal, self.terms[symbol], request)

    def swap_previous_funds(self, bars: Bars, balance: float, equity: float) -> tuple[float, float]:
        """Store the funds at this decision; return those at the previous bar's, or these if it had none."""
        last_funds = self._store.state.last_funds
        bar_time, *previous = last_funds.get(bars.symbol, (0, balance, equity))
        last_funds[bars.symbol] = bars.time.item(-1), balance, equity
        self._store.save()
        return (previous[0], previous[1]) if bar_time in bars.time[-2:] else (balance, equity)

    def execute_orders(self, bars: Bars, place_orders: Callable[[], Reason]) -> None:
        """Call `place_orders` for the decision on the last of `bars`, and journal its outcome.

        After a transient rejection, such as a closed market or a wide spread, it is called again until the next bar
        opens. It must therefore move the positions to a target and not add to them.
        """
        self._executor.execute_orders(bars, place_orders)

    def run_loop(
        self,
        timeframe: int,
        count: int,
        decide: Callable[[Bars], None],
        max_lots: dict[str, float],
        deposit: float | None = None,
        *,
        min_count: int | None = None,
        context_symbols: Sequence[str] = (),
        start_fields: dict[str, Any] | None = None,
    ) -> None:
        """Until interrupted, call `decide` with a symbol's last `count` closed bars whenever a new bar closes.

        `decide` trades on `self.broker`. `deposit` is the capital at risk; the default is the full balance. If the
        terminal has fewer than `count` bars, `min_count` are enough. `start_fields` go into the `start` event.
        """
        get_timeframe_code(timeframe)
        deposit = deposit or self.balance
        self._limits = RiskLimits(self._settings, deposit, self._store, self.journal, self._terminal.get_monotonic_time)
        self._limits.max_lots = max_lots
        request = BarRequest(timeframe, count, min_count or count, tuple(context_symbols))
        components = self._limits, self._store, self.journal
        self._executor = OrderExecutor(*components, self._terminal.get_monotonic_time)
        if self._send:
            self.broker = TerminalBroker(self._terminal, self.terms, self._require_trade_permission, *components)
        else:
            self.broker = PaperBroker(self.balance, list(self.terms.values()), *components)
        self.journal.write_event(
            "start",
            sending=self._send,
            account=self._identity[1],
            magic=self._settings.magic,
            deposit=deposit,
            max_lots=max_lots,
            journal=str(self.journal.path),
            timeframe=timeframe,
            balance=self.broker.get_funds()[0],
            new_account=not (self._send or self._store.state.paper_account),
            **start_fields or {},
        )
        outages: set[str] = set()
        while True:
            try:
                self._terminal.require_connection()
                self._fetch_account()
            except TerminalUnavailableError as error:
                self._log_outage("", error, outages)
                self._recover_connection()
                continue
            self._log_outage("", None, outages)
            for symbol in self.terms:
                try:
                    self._poll_symbol(symbol, request, decide)
                    self._log_outage(symbol, None, outages)
                except TerminalUnavailableError as error:
                    self._log_outage(symbol, error, outages)
            self._terminal.sleep(POLL_SECONDS)

    def _poll_symbol(self, symbol: str, request: BarRequest, decide: Callable[[Bars], None]) -> None:
        broker = self.broker
        # Positions are checked first, so that a failure to fetch bars cannot skip the risk checks.
        if isinstance(broker, TerminalBroker):
            broker.resolve_pending_order(symbol)
            self._enforce_risk_limits(symbol)
        rates = self._terminal.fetch_latest_rates(symbol, request.timeframe, 2)
        closed_time, current_time = rates["time"].item(0), rates["time"].item(-1)
        tick = self._terminal.call_api("symbol_info_tick", symbol)
        self._limits.record_quote(symbol, tick)
        # The quote must lie in the unfinished bar: after an outage it is current long before the bars are.
        is_synchronised = current_time <= tick.time and not is_behind_tick(current_time, tick, request.timeframe)
        if not (is_synchronised and 0 < tick.bid <= tick.ask and self._limits.is_quote_current(symbol)):
            return
        bars = None
        if not self._executor.is_decided(symbol, closed_time):
            self._refresh_terms(symbol, tick.bid)
            if isinstance(broker, PaperBroker):
                missed_count = broker.get_unapplied_seconds(symbol, current_time) // request.timeframe
                request = replace(request, count=max(request.count, missed_count))
            bars = fetch_closed_bars(self._terminal, self.terms[symbol], request)
            if len(bars) < request.min_count:
                raise TerminalUnavailableError(f"the terminal has {len(bars)} of the {request.min_count} bars needed")
            if bars.time[-1] != closed_time:  # another bar has closed since the quote
                return
        if isinstance(broker, PaperBroker):
            broker.apply_quote(symbol, tick, rates[-1], bars)
            self._enforce_risk_limits(symbol)
        if bars is None:
            self._executor.attempt_due_orders(symbol)
        else:
            self._decide_bar(bars, current_time, decide)

    def _decide_bar(self, bars: Bars, current_time: int, decide: Callable[[Bars], None]) -> None:
        broker, symbol, bar_time = self.broker, bars.symbol, bars.time.item(-1)
        has_deal = isinstance(broker, TerminalBroker) and broker.has_deal_since(symbol, current_time)
        self._executor.begin_decision(symbol, bar_time)
        if has_deal:
            reason = "this bar has a deal already"
            self.journal.write_event("skipped", symbol=symbol, bar=format_time(bar_time), why=reason)
        else:
            try:
                decide(bars)
            except TerminalUnavailableError:
                self._executor.abort_decision(symbol)
                raise
        self.journal.write_new_bars(bars)
        if isinstance(broker, TerminalBroker):
            broker.log_new_deals(symbol, current_time)

    def _enforce_risk_limits(self, symbol: str) -> None:
        """Close all positions after the daily loss limit, and ensure that every position has an SL."""
        broker, now = self.broker, self._terminal.get_monotonic_time()
        market = broker.get_market(symbol)
        is_halted = market.time > 0 and broker.is_daily_loss_reached(market.time)
        is_unprotected = any(not position.sl for position in market.positions)
        if market.positions and (is_halted or is_unprotected) and now >= self._retry_at[symbol]:
            if is_halted:
                is_resolved = {broker.close(position, position.lots) for position in market.positions[:]} == {DONE}
            else:
                is_resolved = isinstance(broker, TerminalBroker) and broker.ensure_stop_loss(symbol)
            if not is_resolved:
                self._retry_at[symbol] = now + RETRY_SECONDS

    def _refresh_terms(self, symbol: str, price: float) -> None:
        self.prices[symbol] = price
        terms, model_terms, values = self._terminal.fetch_terms(symbol, price), self._known_terms, self._overrides
        if model_terms and model_terms.commission and is_same_symbol(model_terms.symbol, symbol):
            commission = model_terms.commission * terms.contract_size / model_terms.contract_size
            values = {"commission": terms.convert_money(commission, model_terms.currency, price)} | values
        assumed = tuple(name for name in terms.assumed if name not in values)
        self.terms[symbol] = apply_overrides(terms, values | {"assumed": assumed})

    def _fetch_account(self) -> Any:
        account = self._terminal.call_api("account_info")
        if (account.server, account.login) != self._identity:
            raise NeuroNetError(f"the terminal has moved from account {self._identity[1]} to {account.login}")
        return account

    def _require_trade_permission(self) -> None:
        """Raise unless orders may be sent now."""
        info, account = self._terminal.require_connection(), self._fetch_account()
        if not self._send:
            raise NeuroNetError("orders are sent only with --send")
        if self._real_account not in (None, account.login):
            raise NeuroNetError(f"the terminal is on account {account.login}, not {self._real_account}")
        if account.trade_mode not in (DEMO, CONTEST) and self._real_account is None:
            raise NeuroNetError(f"account {account.login} is real: to trade it, add --real-account with its number")
        if not info.trade_allowed or info.tradeapi_disabled:
            raise NeuroNetError(
                "switch on Algo Trading in the terminal, and allow it for the Python API in the options"
            )
        if not (account.trade_allowed and account.trade_expert):
            raise NeuroNetError(f"account {account.login} may not trade automatically (an investor login?)")

    def _recover_connection(self) -> None:
        self._terminal.sleep(RECONNECT_SECONDS)
        self._limits.clear_quotes()
        if isinstance(self.broker, TerminalBroker):
            self.broker.reset_pending_timeouts()
        self._terminal.reconnect_terminal()

    def _log_outage(self, symbol: str, error: TerminalUnavailableError | None, outages: set[str]) -> None:
        """Write one event when an outage starts and one when it ends."""
        fields = {"symbol": symbol} if symbol else {}
        if error and symbol not in outages:
            outages.add(symbol)
            self.journal.write_event("waiting", **fields, why=str(error))
        elif not error and symbol in outages:
            outages.remove(symbol)
            self.journal.write_event("resumed", **fields)
