from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.seal.helpers import make_m15_bars
from trajectory.seal.indicators import LOOKBACK, compute_indicators, select_decision_bars
from trajectory.seal.state import STATE_SIZE, compute_states


def test_indicators_follow_their_definitions():
    bars = make_m15_bars("momentum")
    close, high, low, volume = (pd.Series(x) for x in (bars.close, bars.high, bars.low, bars.tick_volume))
    mean_gains, mean_losses = (
        close.diff().clip(lower=0).rolling(14).mean(),
        (-close.diff()).clip(lower=0).rolling(14).mean(),
    )
    macd = close.ewm(span=12).mean() - close.ewm(span=26).mean()
    k = 100 * (close - low.rolling(14).min()) / (high.rolling(14).max() - low.rolling(14).min())
    true_range = pd.concat([high - low, (high - close.shift()).abs(), (low - close.shift()).abs()], axis=1).max(axis=1)
    expected = {
        "atr": (true_range.rolling(14).mean(), 1e-12),
        "rsi": (100 - 100 / (1 + mean_gains / mean_losses), 1e-6),
        "macd": (macd, 1e-10),
        "macd_signal": (macd.ewm(span=9).mean(), 1e-10),
        "bb_position": (
            (close - close.rolling(20).mean() + 2 * close.rolling(20).std()) / (4 * close.rolling(20).std()),
            1e-6,
        ),
        "stoch_k": (k, 1e-9),
        "stoch_d": (k.rolling(3).mean(), 1e-9),
        "vol_ratio": (volume / volume.rolling(20).mean(), 1e-12),
        "ema_50": (close.ewm(span=50).mean(), 1e-9),
        "ema_200": (close.ewm(span=200).mean(), 1e-4),
    }
    indicators = compute_indicators(bars)
    for name, (values, tolerance) in expected.items():
        np.testing.assert_allclose(getattr(indicators, name)[LOOKBACK:], values[LOOKBACK:], 0, tolerance, err_msg=name)


@pytest.mark.parametrize("last", [LOOKBACK - 1, 1234])
def test_indicator_values_depend_only_on_the_lookback(last):
    bars = make_m15_bars()
    window = compute_indicators(bars[last + 1 - LOOKBACK : last + 1]).get_row(-1)
    assert window == pytest.approx(compute_indicators(bars).get_row(last), rel=1e-12, abs=1e-14)


@pytest.mark.parametrize(("slope", "rsi"), [(0, 50), (1e-5, 100), (-1e-5, 0)])
def test_one_way_markets_without_volume_stay_finite(slope, rsi):
    price = 1.1 + slope * np.arange(700)
    bars = replace(make_m15_bars(bar_count=700), open=price, high=price, low=price, close=price, tick_volume=0 * price)
    indicators = compute_indicators(bars)
    assert indicators.rsi[-1] == rsi
    state = compute_states(bars, indicators, np.arange(LOOKBACK, 700))
    assert state.shape == (100, STATE_SIZE) and np.isfinite(state).all()


def test_decision_times_do_not_depend_on_the_first_bar():
    bars = make_m15_bars()
    decision_times = bars.time[select_decision_bars(bars, 1000, 4)]
    assert ((decision_times + 900) % 3600 == 0).all()
    assert np.array_equal(bars[3:].time[select_decision_bars(bars[3:], 997, 4)], decision_times)
