"""Runs the back-test's decision and orders in the MetaTrader 5 terminal."""

import sys
import time
from typing import Any

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, format_time
from trajectory.seal.decision import NO_REPLY, SealStrategy
from trajectory.seal.indicators import LOOKBACK
from trajectory.seal.trading import HOLD, NOT_DUE, compute_max_lots, execute_signal
from trajectory.terminal.session import LiveSession

EQUITY_GROWTH_FACTOR = 2  # the session's lot limit allows the money at stake to double


def trade_strategy(
    session: LiveSession,
    strategy: SealStrategy,
    deposit: float | None = None,
    max_lots: float | None = None,
    start_fields: dict[str, Any] | None = None,
) -> None:
    """Trade the session's symbols until interrupted. The balance beyond `deposit` is not at stake.

    `start_fields` are added to the journal's start event.
    """
    settings, deposit = strategy.settings, deposit or session.balance
    if not 0 < deposit <= session.balance:
        raise NeuroNetError(
            f"the deposit must be above 0 and within the balance of {session.balance:,.2f}, got {deposit}"
        )
    lot_limits = {}
    for symbol, terms in session.terms.items():
        if strategy.model:
            strategy.model.metadata.get_symbol_index(symbol)
        price = session.prices[symbol]
        lot_limits[symbol] = max_lots or compute_max_lots(
            terms, price, terms.compute_price_unit_value(price), EQUITY_GROWTH_FACTOR * deposit
        )
    if strategy.llm_scorer:
        _ = strategy.llm_scorer.backend  # loads the model now, so that loading does not count towards LLM_TIMEOUT
    for warning in strategy.get_warnings():
        print(f"warning: {warning}", file=sys.stderr)
    validated_symbols: set[str] = set()

    def process_bar(bars: Bars) -> None:
        symbol, closed_index = bars.symbol, len(bars) - 1
        event_fields = {"symbol": symbol, "bar": format_time(bars.time[closed_index])}
        if symbol not in validated_symbols:
            validated_symbols.add(symbol)
            for warning in strategy.validate_bars(bars):
                session.journal.write_event("warning", **event_fields, why=warning)
        start_time = time.monotonic()
        try:
            signal = strategy.compute_signals(bars, closed_index).get(closed_index, NOT_DUE)
        except NeuroNetError as error:  # the server is unavailable; open positions must still be closed on time
            signal = NOT_DUE._replace(reason=str(error))
        if strategy.llm_scorer and signal.side != HOLD and time.monotonic() - start_time > settings.llm_timeout:
            signal = signal._replace(side=HOLD, reason=NO_REPLY)
        action = ("hold", "buy", "sell")[signal.side]
        session.journal.write_event(
            "decision", **event_fields, action=action, confidence=round(signal.confidence, 4), why=signal.reason
        )
        # A retry is safe: `execute_signal` adds nothing to an open position.
        arguments = session.broker, bars, closed_index, signal, settings, lot_limits[symbol], session.balance - deposit
        session.execute_orders(bars, lambda: execute_signal(*arguments))

    session.run_loop(
        strategy.timeframe,
        max(LOOKBACK, settings.prediction_horizon + 1),
        process_bar,
        lot_limits,
        deposit,
        start_fields=start_fields,
    )
