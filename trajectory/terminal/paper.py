"""The broker of a dry run: the simulator on live quotes, under the risk limits, with no access to the terminal."""

from collections.abc import Sequence
from typing import Any

import msgspec

from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.bars.series import Bars
from trajectory.orders.broker import BUY, REJECTED, Position
from trajectory.terminal.journal import Journal
from trajectory.terminal.limits import RiskLimits
from trajectory.terminal.state import BarProgress, PaperAccount, StateStore
from trajectory.terms.costs import compute_spreads
from trajectory.terms.symbol_terms import SymbolTerms


class PaperBroker(Simulator):
    """Continues the paper account in `store`, if there is one, and saves every change to it."""

    def __init__(
        self, deposit: float, terms: Sequence[SymbolTerms], limits: RiskLimits, store: StateStore, journal: Journal
    ) -> None:
        super().__init__(deposit, *terms)
        self._limits, self._store, self._journal = limits, store, journal
        self._logged_deal_count = 0
        self._current_bars: dict[str, BarProgress] = {}
        if store.state.paper_account:
            self.restore_state(store.state.paper_account.simulator)
        self._account = store.state.paper_account or PaperAccount(self.export_state(), {}, {})

    def get_unapplied_seconds(self, symbol: str, time: int) -> int:
        """Return how far before `time` the closed bars must begin for `apply_quote` to check the open positions."""
        has_positions = bool(self.get_market(symbol).positions)
        return time - self._account.last_applied_bars.get(symbol, time) if has_positions else 0

    def apply_quote(self, symbol: str, tick: Any, current_bar: Any, closed: Bars | None) -> None:
        """Apply the `closed` bars that are new, whose extremes may lie between two polls, and then `tick`."""
        ledger = self.get_market(symbol)
        if closed:
            if ledger.positions:
                self._apply_bars(closed)
            self._account.last_applied_bars[symbol] = closed.time.item(-1)
        self.open_bar(symbol, tick.time, tick.bid, round((tick.ask - tick.bid) / ledger.point, 6))
        time, high, low = (current_bar[name].item() for name in ("time", "high", "low"))
        self._current_bars[symbol] = BarProgress(time, high, low, tick.bid)
        if closed or len(self.deals) > self._logged_deal_count:
            self._commit_changes()

    def _apply_bars(self, bars: Bars) -> None:
        symbol = bars.symbol
        ledger, order_bar = self.get_market(symbol), self._account.last_order_bars.get(symbol)
        first_index = bars.index(self._account.last_applied_bars[symbol] + 1)
        is_missed = first_index < len(bars) and bars.time[-1] > ledger.time
        spreads = compute_spreads(bars, ledger.terms) if is_missed else bars.spread
        for time, price, spread, high, low, close, low_first in iterate_bar_rows(bars, spreads, first_index):
            if time > ledger.time:  # no quote of this bar was polled
                self.open_bar(symbol, time, price, spread)
            if order_bar and order_bar.time == time:  # an extreme from before the order cannot fill its levels
                high = high if high > order_bar.high else order_bar.bid
                low = low if low < order_bar.low else order_bar.bid
            ledger.time = time
            self.close_bar(symbol, high, low, close, low_first, bars.timeframe)

    def is_daily_loss_reached(self, time: int) -> bool:
        return self._limits.is_daily_loss_reached(time, self.compute_equity())

    def open(self, symbol: str, side: int, lots: float, sl: float, tp: float) -> int:
        market = self.get_market(symbol)
        if reason := self._limits.get_rejection_reason(market, self.is_daily_loss_reached(market.time), side, lots, sl):
            self._journal.write_event("withheld", symbol=symbol, lots=side * lots, why=reason)
            return REJECTED
        outcome = super().open(symbol, side, lots, sl, tp)
        self._account.last_order_bars[symbol] = self._current_bars[symbol]
        self._commit_changes()
        return outcome

    def close(self, position: Position, lots: float) -> int:
        outcome = super().close(position, lots)
        self._commit_changes()
        return outcome

    def modify(self, positions: Sequence[Position], sl: float | None, tp: float | None) -> int:
        symbol, tickets = positions[0].symbol, [position.ticket for position in positions]
        self._journal.write_event("would move stops", symbol=symbol, tickets=tickets, sl=sl, tp=tp)
        outcome = super().modify(positions, sl, tp)
        self._account.last_order_bars[symbol] = self._current_bars[symbol]
        self._commit_changes()
        return outcome

    def _commit_changes(self) -> None:
        """Save the account and journal its new deals."""
        self._account.simulator = self.export_state()
        self._store.state.paper_account = self._account
        self._store.save()
        for deal in self.deals[self._logged_deal_count :]:
            self._journal.write_silent_event("deal", **msgspec.structs.asdict(deal))
            self._journal.write_event(
                "would open" if deal.entry else "would close",
                symbol=deal.symbol,
                ticket=deal.ticket,
                side="buy" if deal.side == BUY else "sell",
                lots=deal.lots,
                price=round(deal.price, 10),
                **({"sl": deal.sl, "tp": deal.tp} if deal.entry else {"profit": deal.profit, "cause": deal.reason}),
            )
        self._logged_deal_count = len(self.deals)
