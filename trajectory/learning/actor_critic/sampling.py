"""The random parts of a training sample: actions for the Critic and the Director, and an account for the Actor."""

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from trajectory.agent.model import Agent
from trajectory.bars.timeframes import DAY
from trajectory.orders.account import AGE_SCALE, YEAR, AccountState, compute_account_features

SAMPLED_ACTION_COUNT = 4
MIN_STOP_FRACTION = 1 / 64  # of MaxTP and MaxSL: by default a little under one true range


def sample_actions(rng: np.random.Generator, count: int) -> Float32Array:
    """Return (count, SAMPLED_ACTION_COUNT, 6) alternating buys and sells, with log-uniform SL and mostly distant TP."""
    uniform, is_buy = rng.random((count, SAMPLED_ACTION_COUNT, 3), np.float32), np.arange(SAMPLED_ACTION_COUNT) % 2 == 0
    lots, tp, sl = (
        np.sqrt(uniform[..., 0]),
        MIN_STOP_FRACTION ** np.square(np.square(uniform[..., 1])),
        MIN_STOP_FRACTION ** uniform[..., 2],
    )
    return np.stack([lots * is_buy, tp, sl, lots * ~is_buy, tp, sl], -1, dtype=np.float32)


def insert_recorded_actions(
    rng: np.random.Generator, sampled_actions: Float32Array, recorded_actions: Float32Array
) -> None:
    """Overwrite one random entry of each sample's `sampled_actions` with its recorded action."""
    sampled_actions[np.arange(len(sampled_actions)), rng.integers(SAMPLED_ACTION_COUNT, size=len(sampled_actions))] = (
        recorded_actions
    )


def sample_accounts(
    rng: np.random.Generator, agent: Agent, close: NDArray[np.float64], time: NDArray[np.int64], rows: NDArray[np.int64]
) -> Float32Array:
    """Return account features for `rows`, with a random balance, position, position age and last deal."""
    uniform, rule = rng.random((7, len(rows))), agent.metadata.rule
    position_fraction = np.clip(1.5 * (2 * uniform[0] - 1), -1, 1) * (uniform[1] > 0.2)
    age = (uniform[2] ** 2 * (agent.settings.HistoryBars - 2)).astype(np.int64)
    shuffled_rows = rng.permutation(rows)
    position_value = rule.max_lots * agent.metadata.terms.compute_price_unit_value(close[rows], time[rows])
    # A position's profit comes from shuffled rows. The sample's own past move would leak market information in
    # training, whereas in trading the same feature reflects the Actor's last decision.
    price_change = close[shuffled_rows] - close[np.maximum(shuffled_rows - age - 1, 0)]
    balance = agent.metadata.deposit * 4 ** (uniform[3] - 0.5)
    profit_limit = balance / 4
    profit = np.clip(position_fraction * position_value * price_change, -profit_limit, profit_limit)
    last_bar_profit = np.clip(
        position_fraction * position_value * (close[shuffled_rows] - close[np.maximum(shuffled_rows - 1, 0)]),
        -profit_limit,
        profit_limit,
    )
    realised = np.clip(
        (uniform[4] < 0.2) * (2 * uniform[5] - 1) * position_value * price_change, -profit_limit, profit_limit
    )
    account = AccountState(
        balance,
        balance + profit,
        np.maximum(position_fraction, 0) * rule.max_lots,
        np.maximum(-position_fraction, 0) * rule.max_lots,
        profit * (position_fraction > 0),
        profit * (position_fraction < 0),
        age * agent.metadata.timeframe * np.abs(profit) / AGE_SCALE,
        time[rows] + (uniform[6] * YEAR / DAY).astype(np.int64) * DAY,
    )
    return compute_account_features(
        account, balance - realised, balance + profit - last_bar_profit, rule.max_lots, agent.account_size
    )
