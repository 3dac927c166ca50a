"""The alpha model's findings from training, beside the costs of a test."""

import msgspec
import numpy as np

from experts.report.metrics import JsonObject
from experts.report.run import SymbolRun
from trajectory.agent.alpha import AlphaModel


def describe_predictability(alpha: AlphaModel, symbol_run: SymbolRun) -> JsonObject:
    """Return `predictability` of report.json. Costs are the median spread plus the commission, in points."""
    bars, terms = symbol_run.traded_bars, symbol_run.terms
    point_value = float(np.median(symbol_run.compute_price_unit_value(bars.open, bars.time))) * terms.point
    spread = float(np.median(symbol_run.spread))
    cost = spread + terms.commission / point_value
    text = msgspec.structs.replace(alpha, cost_points=cost).describe_findings()
    if alpha.is_predictable and not np.isclose(cost, alpha.cost_points, 0.2):
        text += f" The model was trained for a cost of {alpha.cost_points:.3g}."
    return {
        "is_predictable": alpha.is_predictable,
        "t_value": alpha.t_value,
        "contributions": alpha.contributions,
        "break_even_points": alpha.break_even_points,
        "spread_points": spread,
        "cost_points": cost,
        "training_cost_points": alpha.cost_points,
        "horizon": alpha.policy.horizon if alpha.policy else None,
        "text": text,
    }
