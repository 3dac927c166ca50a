"""Records a policy's pass through the back-test loop, and adds exploration noise."""

from array import array

import numpy as np
from numpy.typing import NDArray

from trajectory.backtest.loop import Action, Policy, backtest
from trajectory.backtest.simulator import Simulator
from trajectory.features.indicators import compute_decayed_sum
from trajectory.features.standard import ATR
from trajectory.orders.account import read_account
from trajectory.orders.rule import OrderRule
from trajectory.replay.passes import (
    ACCOUNT_SIZE,
    BALANCE_COLUMN,
    EQUITY_COLUMN,
    LOT_COLUMNS,
    FeatureSeries,
    STrajectory,
)
from trajectory.terms.symbol_terms import SymbolTerms


def record_pass(
    series: FeatureSeries,
    start: int,
    policy: Policy,
    terms: SymbolTerms,
    rule: OrderRule,
    deposit: float,
    discount: float,
    account_size: int = 13,
) -> STrajectory:
    """Trade from bar `start` at the series' spread, until the bars end or the equity reaches 0."""
    bars, broker, account_values = series.bars, Simulator(deposit, terms), array("d")

    def record_account(closed_index: int, account: NDArray[np.float32]) -> Action:
        account_values.extend(read_account(broker, terms.symbol, 0)[:ACCOUNT_SIZE])
        return policy(closed_index, account)

    result = backtest(
        bars, start, record_account, terms, rule, deposit, bars.spread, account_size=account_size, simulator=broker
    )
    accounts = np.array(account_values).reshape(-1, ACCOUNT_SIZE)
    step_count = len(accounts)
    rows = np.arange(start - 1, start - 1 + step_count)

    actions = result.actions[:step_count].astype(np.float64)
    actions[:, LOT_COLUMNS] = np.minimum(actions[:, LOT_COLUMNS] - actions[:, LOT_COLUMNS].min(1, keepdims=True), 1)
    actions *= [rule.max_lots, rule.max_tp, rule.max_sl] * 2

    # Each reward is stored with the action that earned it: it is the change up to the next decision.
    balance, final_funds = accounts[:, BALANCE_COLUMN], [[result.balance[-1]] * 2]
    gains = np.vstack([accounts[1:, [BALANCE_COLUMN, EQUITY_COLUMN]], final_funds]) / balance[:, None] - 1
    flat_penalty = -series.features[rows, ATR] / balance * (result.lots[:step_count] == 0)
    returns = compute_decayed_sum(np.column_stack([gains, flat_penalty])[::-1], discount)[::-1]
    arrays = (values.astype(np.float32) for values in (accounts, actions, returns))
    return STrajectory(series, rows, next(arrays), next(arrays), next(arrays), discount)


def add_action_noise(
    policy: Policy, rng: np.random.Generator, bar_count: int, amplitude: float, mean_duration: float
) -> Policy:
    """Add a uniform offset within ±`amplitude` to each action, resampled every `mean_duration` bars on average.

    Noise resampled at every bar would either be too small to explore or spend the deposit on spreads.
    """
    sample_indices = np.cumsum(rng.random(bar_count) < 1 / mean_duration)
    offsets = rng.uniform(-amplitude, amplitude, (sample_indices[-1] + 1, 6)).tolist()

    def get_noisy_action(closed_index: int, account: NDArray[np.float32]) -> Action:
        action = policy(closed_index, account)
        values = action.tolist() if isinstance(action, np.ndarray) else action
        # The lower bound is above 0, because a recorded TP or SL of 0 means no level.
        return [
            min(max(value + offset, 1e-6), 1.0)
            for value, offset in zip(values, offsets[sample_indices.item(closed_index)], strict=True)
        ]

    return get_noisy_action
