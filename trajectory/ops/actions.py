"""Ops on actions: their outcome on later bars, and their encoding for the Critic and the Director."""

from neuronet.engine.tensor import Tensor
from trajectory.orders.rule import OrderRule
from trajectory.terms.symbol_terms import SymbolTerms

GAP, HIGH, LOW, CLOSE, SPREAD, TIE_BREAKER = range(ROLLOUT_COLUMN_COUNT := 6)


def check_action(
    action: Tensor, bars: Tensor, terms: SymbolTerms, rule: OrderRule, gamma: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `gain`, `stopped` and `open_discount` of `action` on the rollout rows `bars`; see cl/rollout.cl."""
    graph = action.graph
    gain, stopped, open_discount = (graph.tensor(1) for _ in range(3))
    graph.record_call(
        "CheckAction",
        action=action,
        bars=bars,
        gain=gain,
        stopped=stopped,
        open_discount=open_discount,
        max_tp=rule.max_tp,
        max_sl=rule.max_sl,
        tick=terms.tick_size * 10**terms.digits or 1.0,
        stops_level=terms.stops_level,
        gamma=gamma,
        bar_count=bars.size // ROLLOUT_COLUMN_COUNT,
        GAP_AT_OPEN=terms.gap_fill == "open",
    )
    return gain, stopped, open_discount


def encode_action(action: Tensor) -> Tensor:
    """Return the action's net position, alone and multiplied by the logarithms of its TP and SL."""
    y = action.graph.tensor(action.size)
    action.graph.op("ActionView", "ActionViewGrad", x=action, y=y)
    return y
