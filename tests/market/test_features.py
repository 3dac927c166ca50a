"""The indicators against plain loops and the terminal's own RSI; features; synthetic markets; data profiles."""

from dataclasses import replace

import numpy as np
import pytest

from neuronet.errors import NeuroNetError
from trajectory.bars.profile import compute_profile, describe_differences
from trajectory.bars.series import write_bars
from trajectory.features.indicators import compute_atr, compute_cci, compute_macd, compute_rsi
from trajectory.features.standard import MIN_WARM_UP_BARS, Indicators, bar_features, compute_warm_up
from trajectory.reader import read_bars
from trajectory.synthetic import KINDS, REFERENCE_STOP_DISTANCE, SPREAD, synthetic_market, yardstick_signal

BARS = synthetic_market("momentum", 1, 700)


def test_rsi_matches_the_terminal(test_data):
    bars = read_bars(test_data / "data/oracles/mt5_rsi14_EURUSD_M1.csv", columns=["RSI_14"])
    assert len(bars) == 5000
    assert np.abs(compute_rsi(bars.close) - bars.extra["RSI_14"])[200:].max() <= 0.00501


@pytest.mark.parametrize("n", [1, 5, 14])
def test_indicators_equal_plain_loops(n):
    high, low, close = BARS.high, BARS.low, BARS.close
    strength, channel, true_range = np.zeros((3, len(close)))
    change = np.diff(close)
    up, down = np.maximum(change[:n], 0).mean(), np.maximum(-change[:n], 0).mean()
    for i in range(n, len(close)):
        if i > n:
            up, down = (up * (n - 1) + max(change[i - 1], 0)) / n, (down * (n - 1) + max(-change[i - 1], 0)) / n
        strength[i] = 100 - 100 / (1 + up / down) if down else 100 if up else 50
        true_range[i] = np.mean(
            [max(high[j], close[j - 1]) - min(low[j], close[j - 1]) for j in range(i - n + 1, i + 1)]
        )
    for i in range(n - 1, len(close)):
        window = close[i - n + 1 : i + 1]
        deviation = np.abs(window - window.mean()).mean()
        channel[i] = (close[i] - window.mean()) / (0.015 * deviation) if deviation else 0
    np.testing.assert_allclose(compute_rsi(close, n), strength, atol=1e-5)
    np.testing.assert_allclose(compute_cci(close, n), channel, atol=1e-6)
    np.testing.assert_allclose(compute_atr(high, low, close, n), true_range, atol=1e-15)


def test_macd_starts_from_the_first_price_and_its_signal_is_a_simple_mean():
    fast = slow = BARS.close[0]
    expected = []
    for price in BARS.close:
        fast, slow = fast + (price - fast) * 2 / 13, slow + (price - slow) * 2 / 27
        expected.append(fast - slow)
    main, signal = compute_macd(BARS.close)
    np.testing.assert_allclose(main, expected, atol=1e-10)
    np.testing.assert_allclose(signal, [0] * 8 + list(np.convolve(expected, np.ones(9) / 9, "valid")), atol=1e-10)


def test_a_flat_market_is_neutral():
    flat = np.full(50, 1.10409)
    assert set(compute_rsi(flat)[14:]) == {50}
    assert not compute_cci(flat).any()


def test_the_nine_features_in_order():
    b, typical = BARS, (BARS.high + BARS.low + BARS.close) / 3
    bar_columns = [b.close - b.open, b.high - b.open, b.low - b.open, b.tick_volume / 1000]
    expected = [
        *bar_columns,
        compute_rsi(b.close),
        compute_cci(typical),
        compute_atr(b.high, b.low, b.close),
        *compute_macd(b.close),
    ]
    np.testing.assert_array_equal(bar_features(b), np.float32(expected).T)


@pytest.mark.parametrize(
    "indicators", [Indicators(), Indicators(RSIPeriod=50, SlowPeriod=200, CCIPrice="PRICE_WEIGHTED")]
)
def test_features_depend_on_neither_later_bars_nor_the_start(indicators):
    bars, warm_up_bars = synthetic_market("walk", 2, 40_000), compute_warm_up(indicators)
    expected = bar_features(bars, indicators)
    for count in (0, 1, 13, 500):
        np.testing.assert_array_equal(bar_features(bars[:count], indicators), expected[:count])
    np.testing.assert_array_equal(
        bar_features(bars[12_345:], indicators)[warm_up_bars:], expected[12_345 + warm_up_bars :]
    )
    assert compute_warm_up(Indicators()) == MIN_WARM_UP_BARS


@pytest.mark.parametrize("kind", KINDS)
def test_synthetic_markets_are_seeded_and_their_reference_signals_causal(kind):
    bars = synthetic_market(kind, 3, 2000)
    assert np.array_equal(bars.close, synthetic_market(kind, 3, 2000).close)
    assert not np.array_equal(bars.close, synthetic_market(kind, 4, 2000).close)
    assert np.all(bars.high >= np.maximum(bars.open, bars.close)) and np.all(
        bars.low <= np.minimum(bars.open, bars.close)
    )
    changed = replace(bars, close=np.append(bars.close[:1500], bars.open[1500:]))
    assert np.array_equal(yardstick_signal(kind, changed)[:1500], yardstick_signal(kind, bars)[:1500])


def compute_points_per_bar(kind, stop=np.inf):
    bars = synthetic_market(kind, 0, 60_000)
    signal, side = yardstick_signal(kind, bars), np.zeros(len(bars))
    for t in range(1, len(bars)):
        side[t] = np.sign(signal[t - 1]) if abs(signal[t - 1]) > SPREAD else side[t - 1]
    worst = np.where(side > 0, bars.open - bars.low, bars.high - bars.open) / bars.point
    gain = np.where(worst >= stop, -stop - SPREAD, side * (bars.close - bars.open) / bars.point)
    return np.mean(gain - SPREAD * np.abs(np.diff(side, prepend=0)) / 2)


def test_reference_strategies_earn_on_injected_signals():
    assert compute_points_per_bar("walk") == 0
    assert all(compute_points_per_bar(kind) > 1 for kind in ("momentum", "reversion", "cycle", "flip"))
    assert compute_points_per_bar("stops", REFERENCE_STOP_DISTANCE) > 2 and compute_points_per_bar("stops") < 0.5


def test_an_unknown_market_is_rejected():
    with pytest.raises(NeuroNetError, match="choose from walk"):
        synthetic_market("trend")


def test_synthetic_bars_stay_labelled_under_any_file_name(tmp_path):
    write_bars(BARS, tmp_path / "EURUSD_M1.csv")
    bars = read_bars(tmp_path / "EURUSD_M1.csv")
    assert bars.synthetic and bars.symbol == "SYNTHETIC" and bars.resample("M5")[3:].synthetic
    np.testing.assert_array_equal(bar_features(bars), bar_features(BARS))
    assert np.array_equal(bars.time, BARS.time) and np.array_equal(bars.spread, BARS.spread)


def test_profile_describes_differences_from_training_data():
    real = replace(BARS, synthetic=False, symbol="EURUSD")
    training_profile = compute_profile(real)

    def describe_changes(**changes):
        return " ".join(describe_differences(training_profile, replace(real, **changes)))

    assert not describe_changes(symbol="EURUSD.m", tick_volume=real.tick_volume * 2)
    assert "no volume" in describe_changes(tick_volume=real.tick_volume * 0)
    assert "volume is on another scale" in describe_changes(tick_volume=real.tick_volume * 1000)
    assert "prices are on another scale" in describe_changes(close=real.close * 100)
    assert "range" in describe_changes(high=real.high + 0.01)
    assert "GBPUSD" in describe_changes(symbol="GBPUSD") and "decimals" in describe_changes(digits=4)
    assert "synthetic" in describe_differences(compute_profile(BARS), real)[0]
