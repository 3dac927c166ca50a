"""Opening spreads and the daily rollover."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.market.generators import START, generate_bars, generate_times, shift_hours
from trajectory.backtest.loop import backtest, position_policy
from trajectory.bars.quality import describe_quality
from trajectory.bars.rollover import LOOKBACK, compute_rollover_mask
from trajectory.bars.series import PRICE_COLUMNS, write_bars
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, WEEK, compute_open_times
from trajectory.orders.rule import OrderRule
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for
from trajectory.terms.costs import compute_spreads, describe_costs

# Eight weeks in server time, across the end of daylight saving in Europe and in the United States.
SERVER_BARS = generate_bars(generate_times(40 * 288, 5 * MINUTE), volatility=0.00005)
IS_DIP = SERVER_BARS.time % DAY < 30 * MINUTE


def convert_zone(bars, zone):
    """Server time is New York time plus 7 hours."""
    times = pd.to_datetime(bars.time - 7 * HOUR, unit="s").tz_localize("America/New_York").tz_convert(zone)
    return replace(bars, time=times.tz_localize(None).as_unit("s").asi8)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Sydney"])
@pytest.mark.parametrize("symbol", ["EURUSD", ""])
def test_window_follows_the_week_open_in_any_time_zone(zone, symbol):
    mask = compute_rollover_mask(convert_zone(replace(SERVER_BARS, symbol=symbol), zone))
    assert mask[IS_DIP].all() and mask.mean() < 0.1


@pytest.mark.parametrize(
    ("recorded", "fixed", "dip"), [(5, None, 25), (0, None, 25), (0, 1, 25), (0, 0, 25), (5, None, 200)]
)
def test_buying_the_rollover_dip_earns_nothing(recorded, fixed, dip):
    prices = {name: (getattr(SERVER_BARS, name) - dip * 1e-5 * IS_DIP).round(5) for name in PRICE_COLUMNS}
    bars = convert_zone(replace(SERVER_BARS, **prices, spread=np.full(len(IS_DIP), float(recorded))), "UTC")
    policy = position_policy(np.roll(IS_DIP, -1) * 1.0)

    def compute_profit(spread):
        return backtest(bars, 1000, policy, terms_for(bars), OrderRule(0.1, 5000, 5000), spread=spread).net_profit

    assert compute_profit(fixed) < 0 < compute_profit(np.full(len(bars), 5.0))


def test_window_survives_a_holiday_and_covers_a_daily_break():
    late_monday = (SERVER_BARS.time >= START + 3 * WEEK) & (SERVER_BARS.time < START + 3 * WEEK + 7 * HOUR)
    np.testing.assert_array_equal(
        compute_rollover_mask(SERVER_BARS[~late_monday]), compute_rollover_mask(SERVER_BARS)[~late_monday]
    )
    xauusd_bars = replace(SERVER_BARS[SERVER_BARS.time % DAY >= HOUR], symbol="XAUUSD")
    assert set(xauusd_bars.time[compute_rollover_mask(xauusd_bars)] % DAY // HOUR) == {23, 1, 2}


def test_window_of_the_next_bar_needs_only_recent_times():
    bars = convert_zone(SERVER_BARS, "UTC")
    expected = compute_rollover_mask(bars)
    for end in range(9001, len(bars), 23):
        history = bars[bars.index(bars.time[end] - LOOKBACK) : end]
        assert compute_rollover_mask(history, bars.time[end : end + 1]) == expected[end]


def test_markets_without_a_rollover_pay_the_recorded_spread():
    stock_bars = replace(SERVER_BARS[(SERVER_BARS.time % DAY - 16 * HOUR) % DAY < 7 * HOUR], symbol="ACME")
    crypto_bars = generate_bars(generate_times(2000, weekends=True), symbol="BTCUSD")
    for bars in (stock_bars, stock_bars.resample("D1"), crypto_bars, synthetic_market("walk", 0, 20_000)):
        bars = replace(bars, spread=np.full(len(bars), 5.0), open_spread=None)
        assert set(compute_spreads(bars, terms_for(bars))) == {5}


def test_daily_forex_bars_open_at_the_rollover_but_are_not_masked():
    bars = SERVER_BARS.resample("D1")
    assert set(compute_spreads(bars, terms_for(bars))) == {60} and not compute_rollover_mask(bars).any()


def test_spreads_use_no_later_bar():
    bars = replace(SERVER_BARS, spread=np.random.default_rng(0).integers(0, 30, len(SERVER_BARS)) * 1.0)
    terms = terms_for(bars)
    for end in (2880, 2883, 7000):
        np.testing.assert_array_equal(compute_spreads(bars[:end], terms), compute_spreads(bars, terms)[:end])


def test_opening_and_exact_spreads_survive_files_and_resampling(tmp_path):
    minutes = generate_bars(generate_times(300, MINUTE, START + 9 * HOUR))
    minutes = replace(minutes, spread=np.where(np.arange(300) % 60, 3.0, 20 - np.arange(300) // 60))
    hours, terms = minutes.resample("H1"), terms_for(minutes)
    assert hours.spread.tolist() == compute_spreads(hours, terms).tolist() == [20, 19, 18, 17, 16]
    write_bars(
        replace(hours, spread=np.array([4.0, 7, 3, 3, 3]), open_spread=np.array([0.0, 0, 0, 17, 5])), tmp_path / "a.csv"
    )
    bars = read_bars(tmp_path / "a.csv")
    assert compute_spreads(bars, terms).tolist() == [4, 7, 7, 17, 5]
    assert "records its minimum" in describe_costs(bars, terms) and "minimum" not in describe_costs(hours, terms)
    write_bars(replace(SERVER_BARS, spread=np.arange(len(SERVER_BARS)) % 3.0, exact_spreads=True), tmp_path / "a.csv")
    assert compute_spreads(read_bars(tmp_path / "a.csv"), terms).tolist() == [0, 1, 2] * (len(SERVER_BARS) // 3)


def test_a_wide_spread_widens_too():
    bars = replace(SERVER_BARS, spread=np.full(len(SERVER_BARS), 80.0))[100:]
    for fixed in (None, 80):
        assert set(compute_spreads(bars, terms_for(bars), fixed)) == {80, 200}


def test_costs_name_the_rollover_spread():
    bars = shift_hours(SERVER_BARS, -7)
    assert "points on the 7% of bars at the daily rollover" in describe_costs(bars, terms_for(bars), 3)


@pytest.mark.parametrize("timeframe", ["M5", "H1", "H4", "D1"])
def test_estimate_covers_the_real_opening_spread(test_data, timeframe):
    minutes = read_bars(test_data / "data/bars/XAUUSD_M1_2024_mt5.csv.xz", end="2024-05")
    opening = minutes.resample(timeframe)
    start_indices = np.searchsorted(compute_open_times(minutes.time, opening.timeframe), opening.time)
    recorded = replace(opening, spread=np.minimum.reduceat(minutes.spread, start_indices), open_spread=None)
    estimate = compute_spreads(recorded, terms_for(recorded), rollover=False)
    assert recorded.spread.mean() < opening.spread.mean() < estimate.mean()


@pytest.mark.parametrize(("symbol", "hour"), [("SYNTHETIC", 0), ("", 13.5), ("EURUSD", 21)])
def test_without_weekends_earlier_days_show_the_window(symbol, hour):
    walk = replace(synthetic_market("walk", 1, 30 * 1440), symbol=symbol)
    is_dip = (walk.time - hour * HOUR) % DAY < 30 * MINUTE
    bars = replace(walk, **{name: (getattr(walk, name) - 25e-5 * is_dip).round(5) for name in PRICE_COLUMNS})
    mask = compute_rollover_mask(bars)
    assert mask[14 * 1440 :][is_dip[14 * 1440 :]].all() and mask.mean() < 0.08
    for end in range(5000, len(bars), 2477):
        np.testing.assert_array_equal(compute_rollover_mask(bars[:end], bars.time[: end + 1]), mask[: end + 1])


@pytest.mark.parametrize("kind", ["walk", "momentum", "reversion", "cycle", "stops"])
def test_synthetic_markets_have_no_window(kind):
    assert not compute_rollover_mask(synthetic_market(kind, 0, 150_000)).any()


def test_an_outlier_spread_is_not_charged_on_later_bars():
    bars = generate_bars(generate_times(8, start=START + 9 * HOUR))
    bars = replace(bars, spread=np.array([10, 10, 99_999, 10, 10, 10, 10, 10.0]))
    assert compute_spreads(bars, terms_for(bars)).tolist() == [10, 10, 99_999, 30, 30, 30, 30, 30]
    assert "outlier spread" in describe_quality(bars)[0]
