"""Live trading of an agent, with the features and the order rule of Test."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from trajectory.agent.model import Agent
from trajectory.backtest.loop import Action
from trajectory.bars.series import Bars, format_time
from trajectory.bars.symbols import is_same_symbol
from trajectory.orders.account import compute_account_features, read_account
from trajectory.orders.rule import OrderRule, adapt_rule, place_orders
from trajectory.terminal.closed_bars import BarRequest
from trajectory.terminal.session import LiveSession
from trajectory.terms.symbol_terms import SymbolTerms


@dataclasses.dataclass(frozen=True)
class LiveStrategy:
    """A model's decision function, and the terms, order rule and deposit that it was trained with."""

    decide: Callable[[Bars, Float32Array], Action]  # from the closed bars and the account's features
    min_bar_count: int
    timeframe: int
    terms: SymbolTerms
    rule: OrderRule
    deposit: float
    account_size: int = 13
    get_lookback: Callable[[], int] = int  # bars read if they exist; `prepare_session` may lower it
    context_symbols: tuple[str, ...] = ()  # as the terminal spells them
    stop_overrides: dict[str, float] = dataclasses.field(default_factory=dict)  # fields of the rule, for any symbol
    prepare_session: Callable[[Bars], Iterable[str]] = lambda history: ()  # called once; returns warnings
    finish_bar: Callable[[], Iterable[str]] = tuple  # called after each bar's orders; returns warnings


def build_agent_strategy(agent: Agent, symbol: str, context_symbols: Sequence[str] = ()) -> LiveStrategy:
    """Return the strategy for the terminal's `symbol`. `context_symbols` are the terminal's names of the model's."""
    metadata = agent.metadata.select_symbol(symbol)
    if metadata.required_columns:
        raise NeuroNetError(f"the model needs the column {metadata.required_columns[0]!r}, which the terminal lacks")
    # A broker's suffix, as in EURUSD.pro, applies to the context symbols too.
    suffix = symbol.removeprefix(metadata.terms.symbol) if symbol.startswith(metadata.terms.symbol) else ""
    default_context = [name if name.endswith(suffix) else name + suffix for name in metadata.context_symbols]

    def prepare_session(history: Bars) -> list[str]:
        warnings = agent.validate_bars(history)
        agent.validate_live_features(history)
        agent.decide(history, np.zeros(agent.account_size, np.float32))  # builds the kernels
        if len(history) < agent.lookback_bars:
            warnings.append(
                f"The terminal has {len(history):,} of the {agent.lookback_bars:,} bars that the model reads, so its "
                "decisions can differ from a Test on a longer file."
            )
        return warnings

    return LiveStrategy(
        agent.decide,
        agent.warm_up_bars,
        metadata.timeframe,
        metadata.terms,
        metadata.rule,
        metadata.deposit,
        agent.account_size,
        lambda: agent.lookback_bars,
        tuple(context_symbols or default_context),
        metadata.stop_overrides,
        prepare_session,
    )


def trade_strategy(
    session: LiveSession,
    strategy: LiveStrategy,
    deposit: float | None = None,
    max_lots: float | None = None,
    start_fields: dict[str, Any] | None = None,
) -> None:
    """Trade the session's symbol until interrupted, as Test would with this `deposit`.

    The default `deposit` is the model's, or the balance if that is less. The rest of a larger balance is not at risk
    and is hidden from the model. `start_fields` go into the journal's `start` event.
    """
    ((symbol, terms),) = session.terms.items()
    if not session.balance > 0 or (deposit or 0) > session.balance:
        raise NeuroNetError(f"the account holds only {session.balance:,.2f} {terms.currency}")
    trained_deposit = terms.convert_money(strategy.deposit, strategy.terms.currency, session.prices[symbol])
    rate = strategy.deposit / trained_deposit  # units of the model's currency per unit of the account's
    deposit = deposit or min(session.balance, trained_deposit)

    def build_request() -> BarRequest:
        count = max(strategy.get_lookback(), strategy.min_bar_count)
        return BarRequest(strategy.timeframe, count, strategy.min_bar_count, strategy.context_symbols)

    def log_warnings(warnings: Iterable[str]) -> None:
        for warning in warnings:
            session.journal.write_event("warning", symbol=symbol, why=warning)

    history = session.wait_for_closed_bars(symbol, build_request())
    rule = _fit_rule(strategy, trained_deposit, history, terms, deposit, max_lots)
    if is_prepared := len(history) >= strategy.min_bar_count:
        log_warnings(strategy.prepare_session(history))
    reserve = session.balance - deposit

    def decide(bars: Bars) -> None:
        nonlocal is_prepared
        if not is_prepared:
            log_warnings(strategy.prepare_session(bars))
            is_prepared = True
        account, market = read_account(session.broker, symbol, bars.time.item(-1)), session.broker.get_market(symbol)
        funds = *session.swap_previous_funds(bars, account.balance, account.equity), account.balance, account.equity
        previous_balance, previous_equity, balance, equity = ((money - reserve) * rate for money in funds)
        if not (balance > 0 and equity > 0):
            raise NeuroNetError(f"the deposit of {deposit:,.2f} is exhausted; open positions keep their stops")
        amounts = {name: getattr(account, name) * rate for name in ("long_profit", "short_profit", "age_penalty")}
        visible_account = account._replace(balance=balance, equity=equity, **amounts)
        features = compute_account_features(
            visible_account, previous_balance, previous_equity, rule.max_lots, strategy.account_size
        )
        action = [float(value) for value in strategy.decide(bars, features)]
        session.journal.write_event(
            "decision",
            symbol=symbol,
            bar=format_time(account.time),
            action=[round(value, 5) for value in action],
            held=round(account.long_lots - account.short_lots, 8),
            equity=account.equity,
            spread=round((market.ask - market.bid) / terms.point, 1),
        )
        session.execute_orders(bars, lambda: place_orders(session.broker, symbol, rule, action, strategy.timeframe))
        log_warnings(strategy.finish_bar())

    request = build_request()
    session.journal.write_silent_event("conditions", symbol=symbol, terms=terms, rule=rule)
    session.run_loop(
        request.timeframe,
        request.count,
        decide,
        {symbol: rule.max_lots},
        deposit,
        min_count=request.min_count,
        context_symbols=request.context_symbols,
        start_fields=start_fields,
    )


def _fit_rule(
    strategy: LiveStrategy,
    trained_deposit: float,
    history: Bars,
    terms: SymbolTerms,
    deposit: float,
    max_lots: float | None,
) -> OrderRule:
    """Scale the model's rule to the account. Raise if the default lots would be unknown or too large."""
    trained_terms = replace(strategy.terms, currency=terms.currency)  # `trained_deposit` is converted already
    rule = adapt_rule(strategy.rule, trained_terms, trained_deposit, history, terms, deposit, max_lots)
    if max_lots is None:
        if not is_same_symbol(trained_terms.symbol, terms.symbol):
            trained_symbol = trained_terms.symbol or "no named symbol"
            raise NeuroNetError(f"the model's lots are for {trained_symbol}: give --max-lots")
        exposure = strategy.rule.max_lots * trained_terms.contract_size / trained_deposit
        if rule.max_lots * terms.contract_size / deposit > 1.01 * exposure:
            raise NeuroNetError(f"even {rule.max_lots:g} lots risk more than the model is sized for: give --max-lots")
    return replace(rule, **strategy.stop_overrides)
