"""Selecting the alpha model's horizon and thresholds.

Candidates are scored on the predicted drift, never on realized moves. That target has little noise, so the search needs
no validation period.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from neuronet.engine.memory import Float32Array
from trajectory.agent.alpha import LinearPolicy, compute_positions
from trajectory.bars.series import Float64Array
from trajectory.features.indicators import compute_decayed_sum

HORIZONS = 1, 3, 10, 30, 100, 300
MIN_BARS_PER_HORIZON = 50
ENTRY_THRESHOLDS = 0.05, 0.15, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0  # in root mean squares of the value
EXIT_FRACTIONS = 0.0, 0.5, 1.0  # of the entry threshold
MIN_GROSS_FRACTION = 0.25  # of the best gross profit; rarer trades rest on the predictions' tails, which are unreliable
MIN_ROUND_TRIPS = 50  # of a policy that sets the break-even cost
SCORE_TOLERANCE = 0.995
EXPOSURE_EXPONENT = 0.1  # between maximizing the profit (0) and the Sharpe ratio (0.5)


@dataclass(frozen=True)
class PolicySample:
    """Consecutive bars. All but `features`, of shape (columns, bars), are per bar and fractions of the price."""

    features: Float32Array
    volatility: Float64Array
    is_tradable: Float64Array  # 0 where a wide spread distorts the next bar's move
    cost: Float64Array  # of a round trip that starts at the next open
    excess_cost: Float64Array


def search_policy(
    drift_weights: Float64Array, sample: PolicySample, fixed_horizon: int
) -> tuple[LinearPolicy | None, float | None]:
    """Return the best policy, or None if none earns its costs, and the break-even cost as a fraction of the price."""
    active = np.flatnonzero(drift_weights)
    if not len(active):
        return None, None
    features = sample.features[active].astype(np.float64)
    drift = drift_weights[active] @ features * sample.volatility * sample.is_tradable
    gram = features @ features.T
    gram += np.diag(np.diag(gram) * 1e-6 + 1e-9)
    excess_cost = sample.excess_cost.astype(np.float32)
    horizons = [fixed_horizon] if fixed_horizon else [h for h in HORIZONS if h * MIN_BARS_PER_HORIZON <= len(drift)]

    policies, results = [], []
    for horizon in horizons or HORIZONS[:1]:
        memory = 1 << (8 * horizon).bit_length()
        future_drift = compute_decayed_sum(drift[::-1], 1 - 1 / horizon, memory)[::-1]
        value_weights = np.zeros(len(drift_weights))
        value_weights[active] = np.linalg.solve(gram, features @ (future_drift / sample.volatility))
        value = (value_weights[active] @ features * sample.volatility).astype(np.float32)
        scale = max(float(np.sqrt(np.mean(np.square(value, dtype=np.float64)))), 1e-20)
        for multiple, fraction in itertools.product(ENTRY_THRESHOLDS, EXIT_FRACTIONS):
            thresholds = multiple * scale, fraction * multiple * scale
            positions = compute_positions(value, excess_cost, *thresholds)
            changes = np.diff(positions, prepend=np.int8(0))
            buys = np.flatnonzero(changes > 0)
            paid = changes[buys] @ sample.cost[buys]
            results.append((positions @ drift, paid, changes[buys].sum(), np.count_nonzero(positions)))
            policies.append(LinearPolicy(drift_weights.tolist(), value_weights.tolist(), horizon, *thresholds))

    gross, paid, round_trips, exposure = np.array(results, np.float64).T
    is_eligible = (gross >= MIN_GROSS_FRACTION * gross.max()) & (gross > 0)
    scores = np.where(is_eligible, (gross - paid) / exposure.clip(1) ** EXPOSURE_EXPONENT, 0)
    gains_per_trip = is_eligible * gross / round_trips.clip(1)
    break_even_cost = float(gains_per_trip[round_trips >= min(MIN_ROUND_TRIPS, round_trips.max())].max())
    if scores.max() <= 0:
        return None, break_even_cost
    # With one signal all horizons score alike. Of equal policies, take the horizon nearest to the holding time.
    holding_times = exposure.clip(1) / round_trips.clip(1)
    mismatch = np.abs(np.log(holding_times / [policy.horizon for policy in policies]))
    best = np.where(scores >= SCORE_TOLERANCE * scores.max(), mismatch, np.inf).argmin()
    return policies[best], max(break_even_cost, float(gains_per_trip[best]))
