"""ACEFormer's hindsight teacher, whose actions are a regression target for the Actor.

The Critic and the Director are never fitted on them: an action chosen with hindsight leaks its own outcome.
"""

from neuronet.engine.tensor import Tensor
from trajectory.orders.rule import OrderRule
from trajectory.settings import NActions


def compute_teacher_action(rollout_rows: Tensor, bar_count: int, cost: Tensor, rule: OrderRule) -> Tensor:
    """Return the trade on the first clear swing within `bar_count` bars, or zeros if it gains at most `cost` points."""
    y = rollout_rows.graph.tensor(NActions)
    rollout_rows.graph.record_call(
        "Teacher", bars=rollout_rows, cost=cost, y=y, max_tp=rule.max_tp, max_sl=rule.max_sl, BARS=bar_count
    )
    return y
