"""The account features that the Actor receives: 13 for LightGTS, 12 for ACEFormer and Chimera."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.timeframes import DAY, MONTH, WEEK
from trajectory.orders.broker import BUY, Broker
from trajectory.terms.currencies import APPROXIMATE_USD_RATES

DEFAULT_DEPOSIT = 10_000.0
EtalonBalance = 1e5
AGE_SCALE = 36_000.0
YEAR = 365 * DAY
_BATCH_LENGTH = 4096
_POSITION_FEATURES, _ROW_SIZE = struct.Struct("9f"), 13 * 4


def get_default_deposit(currency: str) -> float:
    """Return the power of ten of `currency` that is nearest in value to DEFAULT_DEPOSIT US dollars."""
    return float(10 ** round(math.log10(DEFAULT_DEPOSIT / APPROXIMATE_USD_RATES.get(currency, 1.0))))


def validate_deposit(deposit: float) -> None:
    if not (math.isfinite(deposit) and deposit > 0):
        raise NeuroNetError(f"the deposit must be a finite number above 0, got {deposit}")


class AccountState(NamedTuple):
    """An account at one decision. Each field is a number, or a NumPy array for a batch of accounts."""

    balance: Any
    equity: Any
    long_lots: Any
    short_lots: Any
    long_profit: Any
    short_profit: Any
    age_penalty: Any  # the sum over positions of age in seconds * |profit| / AGE_SCALE
    time: Any  # the open time of the last closed bar, in whole seconds


def compute_account_features(
    account: AccountState, previous_balance: Any, previous_equity: Any, max_lots: float, feature_count: int = 13
) -> NDArray[np.float32]:
    """Return shape (feature_count,), or (n, feature_count) if `account.time` is an array.

    Lots are expressed as fractions of `max_lots`.
    """
    features = (
        *compute_position_features(account, previous_balance, previous_equity, max_lots, feature_count),
        *_compute_time_features(account.time),
    )
    if isinstance(account.time, np.ndarray):
        return np.stack(np.broadcast_arrays(*features[-feature_count:]), -1, dtype=np.float32)
    return np.array(features[-feature_count:], np.float32)


class AccountFeatureBuilder:
    """`compute_account_features` for consecutive decisions, with the time features computed in batches."""

    def __init__(self, times: NDArray[np.int64], max_lots: float, feature_count: int) -> None:
        self._times, self._max_lots, self._feature_count = times, max_lots, feature_count
        self._start = self._end = 0

    def compute_features(
        self, index: int, account: AccountState, previous_balance: float, previous_equity: float
    ) -> NDArray[np.float32]:
        """Return the features at the bar `times[index]`. Each index gets its own array."""
        if not self._start <= index < self._end:
            times = self._times[index : index + _BATCH_LENGTH]
            self._start, self._end, self._rows = index, index + len(times), np.empty((len(times), 13), np.float32)
            self._rows[:, -4:] = np.transpose(_compute_time_features(times))
            self._buffer, self._features = self._rows.data, self._rows[:, -self._feature_count :]
        row = index - self._start
        values = compute_position_features(
            account, previous_balance, previous_equity, self._max_lots, self._feature_count
        )
        _POSITION_FEATURES.pack_into(self._buffer, row * _ROW_SIZE, *values)  # faster than an array assignment
        features: NDArray[np.float32] = self._features[row]
        return features


def compute_position_features(
    account: AccountState, previous_balance: Any, previous_equity: Any, max_lots: Any, feature_count: int
) -> tuple[Any, ...]:
    """Return the nine features that do not depend on the time, for numbers, arrays or ONNX values."""
    balance, equity, long_lots, short_lots, long_profit, short_profit, age_penalty, _ = account
    return (
        balance / EtalonBalance,
        (balance - previous_balance) / previous_balance,
        equity / previous_balance,
        (equity - previous_equity) / previous_equity,
        long_lots / max_lots,
        short_lots / max_lots,
        long_profit / previous_balance,
        short_profit / previous_balance,
        (age_penalty if feature_count == 13 else long_profit + short_profit - age_penalty) / previous_balance,
    )


def _compute_time_features(time: Any) -> tuple[Any, ...]:
    math_module: Any = np if isinstance(time, np.ndarray) else math
    return (
        math_module.sin(time % YEAR * (math.tau / YEAR)),
        math_module.cos(time % MONTH * (math.tau / MONTH)),
        math_module.sin(time % WEEK * (math.tau / WEEK)),
        math_module.sin(time % DAY * (math.tau / DAY)),
    )


def read_account(broker: Broker, symbol: str, time: int) -> AccountState:
    """Return the current account state, for the decision on the bar that opened at `time`."""
    market = broker.get_market(symbol)
    balance, equity, _ = broker.get_funds()
    now, bid, ask, price_unit_value = market.time, market.bid, market.ask, market.price_unit_value
    long_lots = short_lots = long_gain = short_gain = age_penalty = 0.0
    for position in market.positions:
        lots = position.lots
        if position.side == BUY:
            gain = (bid - position.price) * lots
            long_lots += lots
            long_gain += gain
        else:
            gain = (position.price - ask) * lots
            short_lots += lots
            short_gain += gain
        age_penalty += (now - position.time) * (gain if gain > 0 else -gain)
    age_penalty *= price_unit_value / AGE_SCALE
    return AccountState(
        balance,
        equity,
        long_lots,
        short_lots,
        long_gain * price_unit_value,
        short_gain * price_unit_value,
        age_penalty,
        time,
    )
