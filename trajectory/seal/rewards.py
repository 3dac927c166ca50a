"""The reward of each action at each decision, from trading it in the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from neuronet.errors import NeuroNetError
from trajectory.backtest.market_data import MarketData
from trajectory.backtest.simulator import Simulator
from trajectory.bars.series import Float64Array
from trajectory.orders.broker import BUY, SELL
from trajectory.orders.fills import is_low_first
from trajectory.seal.indicators import LOOKBACK, compute_indicators, select_decision_bars
from trajectory.seal.settings import SealSettings
from trajectory.seal.state import compute_states
from trajectory.seal.trading import HOLD, close_positions, open_position

Int64Array = NDArray[np.int64]
ACTION_SIDES = np.array([HOLD, BUY, SELL])
SCENARIOS = "unchanged", "wide spread", "late fill", "stop hunt"
WIDE_SPREAD_FACTOR = 2.0
STOP_HUNT_ATR = 0.25


@dataclass(frozen=True)
class SealTransitions:
    """One row per decision, sorted by symbol and then by time."""

    symbol: Int64Array
    time: Int64Array
    label_time: Int64Array  # the time of the last bar that the rewards can depend on
    state: Float64Array
    reward: Float64Array  # (rows, action, scenario): profit after costs over the money risked
    next_row: Int64Array  # (rows, action): the row of the next decision at which the symbol is flat again


def simulate_trades(
    market_data: MarketData, decision_indices: Int64Array, atr: Float64Array, side: int, settings: SealSettings
) -> tuple[Float64Array, Int64Array]:
    """For a trade opened after each of `decision_indices`, return its reward and the last bar closed before its exit.

    Only bars that come near a level are simulated, which changes no result. A trade that cannot be opened earns 0.
    """
    bars, terms, horizon = market_data.bars, market_data.terms, settings.prediction_horizon
    symbol, lots = terms.symbol, terms.round_lots(min(terms.volume_max, terms.volume_limit or terms.volume_max))
    low_first, ask_offset = is_low_first(bars), (side == SELL) * market_data.spreads * terms.point
    lower_prices, upper_prices = bars.low + ask_offset - terms.point, bars.high + ask_offset + terms.point
    rewards, end_indices = np.zeros(len(decision_indices)), decision_indices + 1

    def open_bar(bar: int) -> None:
        broker.open_bar(symbol, bars.time.item(bar), bars.open.item(bar), market_data.spreads.item(bar))

    for row, (entry_index, entry_atr) in enumerate(zip((decision_indices + 1).tolist(), atr.tolist(), strict=True)):
        broker = Simulator(1e13, terms)
        market = broker.get_market(symbol)
        open_bar(entry_index)
        open_position(broker, symbol, side, lots, entry_atr, settings)
        if not market.positions:
            continue
        position, holding_rows = market.positions[0], slice(entry_index, entry_index + horizon)
        risk = position.lots * settings.sl_atr * entry_atr * market.price_unit_value
        is_near_level = (lower_prices[holding_rows] <= min(position.sl, position.tp)) | (
            upper_prices[holding_rows] >= max(position.sl, position.tp)
        )
        for bar in (is_near_level.nonzero()[0] + entry_index).tolist():
            open_bar(bar)
            if not market.positions:
                end_indices[row] = bar - 1
                break
            broker.close_bar(symbol, bars.high.item(bar), bars.low.item(bar), bars.close.item(bar), low_first[bar], 1)
            if not market.positions:
                end_indices[row] = bar
                break
        else:
            open_bar(entry_index + horizon)
            close_positions(broker, symbol)
            broker.close_all()  # inside the freeze level the order is rejected
            end_indices[row] = entry_index + horizon - 1
        rewards[row] = sum(deal.profit + deal.swap + deal.commission for deal in broker.deals) / risk
    return rewards, end_indices


def _build_scenarios(market_data: MarketData, atr: Float64Array, side: int) -> list[tuple[MarketData, int]]:
    """Return the market data and the fill delay in bars for each of `SCENARIOS`."""
    bars, wick_extension = market_data.bars, STOP_HUNT_ATR * atr
    extended_bars = (
        replace(bars, low=bars.low - wick_extension) if side == BUY else replace(bars, high=bars.high + wick_extension)
    )
    return [
        (market_data, 0),
        (replace(market_data, spreads=WIDE_SPREAD_FACTOR * market_data.spreads), 0),
        (market_data, 1),
        (replace(market_data, bars=extended_bars), 0),
    ]


def build_transitions(markets: Sequence[MarketData], settings: SealSettings) -> SealTransitions:
    """Return every decision whose longest possible trade ends within the bars."""
    columns_by_symbol, offset = [], 0
    label_length = settings.prediction_horizon + 2
    scenario_count = len(SCENARIOS) if settings.adversary else 1
    with tqdm(desc="simulating trades", total=2 * scenario_count * len(markets), delay=2) as progress:
        for symbol_index, market_data in enumerate(markets):
            bars, indicators = market_data.bars, compute_indicators(market_data.bars)
            decision_indices = select_decision_bars(
                bars[: max(len(bars) - label_length, 0)], market_data.start, settings.decision_bars
            )
            if not len(decision_indices):
                raise NeuroNetError(
                    f"{bars.symbol} has too few bars: the indicators need {LOOKBACK} before a decision "
                    f"and its trade {label_length} after it"
                )
            reward = np.zeros((len(decision_indices), len(ACTION_SIDES), scenario_count))
            next_row = np.tile(np.arange(1, len(decision_indices) + 1)[:, None], len(ACTION_SIDES))
            for action, side in ((1, BUY), (2, SELL)):
                for scenario, (scenario_data, delay) in enumerate(
                    _build_scenarios(market_data, indicators.atr, side)[:scenario_count]
                ):
                    reward[:, action, scenario], end_indices = simulate_trades(
                        scenario_data, decision_indices + delay, indicators.atr[decision_indices], side, settings
                    )
                    if not scenario:
                        next_row[:, action] = np.maximum(decision_indices.searchsorted(end_indices), next_row[:, 0])
                    progress.update()
            symbol, state = (
                np.full(len(decision_indices), symbol_index),
                compute_states(bars, indicators, decision_indices),
            )
            columns_by_symbol.append(
                (
                    symbol,
                    bars.time[decision_indices],
                    bars.time[decision_indices + label_length],
                    state,
                    reward,
                    next_row + offset,
                )
            )
            offset += len(decision_indices)
    return SealTransitions(*(np.concatenate(column) for column in zip(*columns_by_symbol, strict=True)))
