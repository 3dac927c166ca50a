"""An expert whose model is a table of random actions, so that every branch of the order rule is reached."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np

from tests.trading.markets import EURUSD, MONDAY
from trajectory.bars.profile import compute_profile
from trajectory.mql5 import write_expert
from trajectory.orders.rule import OrderRule
from trajectory.synthetic import synthetic_market

WINDOW_LENGTH, MIN_BAR_COUNT, BAR_COUNT = 12, 8, 700
BARS = replace(
    synthetic_market("momentum", 0, BAR_COUNT), time=MONDAY + 900 * np.arange(BAR_COUNT), timeframe=900, symbol="EURUSD"
)
TERMS = msgspec.structs.replace(EURUSD, commission=7.0, swap_long=-6.0, swap_short=2.0)
RULE = OrderRule(1.0, 100.0, 200.0, band=0.015, trail_after=2)
SAMPLE_ACTION = np.full(6, 0.5, np.float32)


def generate_actions():
    rng = np.random.default_rng(0)
    actions = rng.random((BAR_COUNT // 7, 6)).repeat(7, 0) + rng.random((BAR_COUNT, 6)) / 15
    actions[300:360] = [0, 1, 1, 0, 1, 1]
    actions[300:360, 0] = np.linspace(0.01, 1, 60)  # a gradual increase, which reaches the ticket count threshold
    actions[rng.random(BAR_COUNT) < 0.02] *= 0.03
    return actions.clip(0, 1).astype(np.float32)


ACTIONS = generate_actions()


def create_model(actions=ACTIONS):
    """Return the model that outputs `actions[t]` after bar t. The self-check's samples have the time 0."""
    return lambda bars, account: actions[int(bars[-1, 0] - MONDAY) // 900] if bars[-1, 0] else SAMPLE_ACTION


def write_scripted_expert(directory, terms=TERMS, timeframe=900):
    """Return the paths of the files written, the source first."""
    metadata = SimpleNamespace(
        terms=terms,
        rule=RULE,
        deposit=10_000,
        timeframe=timeframe,
        seed=0,
        trained_periods=[[MONDAY - 90 * 86_400, MONDAY - 900]],
        data_profile=compute_profile(BARS),
    )
    agent = SimpleNamespace(metadata=metadata, warm_up_bars=MIN_BAR_COUNT)
    samples = np.zeros((4, WINDOW_LENGTH, 6)), np.ones((4, 10)), np.tile(SAMPLE_ACTION, (4, 1))
    return write_expert(directory, "agent", agent, *samples, model=b"scripted")
