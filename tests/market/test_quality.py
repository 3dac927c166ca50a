"""The reader's repairs and the data-quality findings."""

from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuronet.errors import NeuroNetError
from tests.market.generators import (
    START,
    assert_same_prices,
    generate_bars,
    generate_times,
    scale_prices,
    set_prices,
    shift_hours,
    write_export,
)
from trajectory.bars.profile import compute_profile, describe_differences
from trajectory.bars.quality import describe_quality
from trajectory.bars.series import PRICE_COLUMNS, concatenate_bars, infer_digits
from trajectory.bars.statistics import compute_robust_mean, compute_robust_std
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, WEEK, compute_weekdays, parse_time
from trajectory.reader import read_bars

HOURS = generate_bars(generate_times(1500))
STOCK = generate_bars(generate_times(600, DAY), (80, 95), symbol="ACME", digits=2, volatility=0.012, spread=4)


def read_back(bars, **options):
    return read_bars(bars.to_frame(), **options)


def test_clean_bars_have_no_findings():
    crypto_bars = generate_bars(
        generate_times(3000, weekends=True), (400, 9000), symbol="BTCUSD", digits=2, volatility=0.02
    )
    session = HOURS[(HOURS.time % DAY - 9 * HOUR) % DAY < 7 * HOUR]
    for bars in (HOURS, STOCK, crypto_bars, session):
        assert_same_prices(read_back(bars), bars)
        assert describe_quality(read_back(bars)) == []


@pytest.mark.parametrize("names", [("high", "close"), ("high",), ("open", "high"), PRICE_COLUMNS])
@pytest.mark.parametrize("factor", [1.6, 10])
def test_outliers_are_repaired_and_located(names, factor):
    bars = read_back(set_prices(HOURS, 700, **dict.fromkeys(names, round(HOURS.high[700] * factor, 5))))
    assert bars.high[700] < 1.01 * HOURS.high[700] and "outlier price, repaired: 1 (first: row 701" in bars.notes[0]
    assert_same_prices(bars[701:], HOURS[701:])


@pytest.mark.parametrize("row", [0, 1498, 1499])
def test_outliers_at_either_end_are_repaired(row):
    assert read_back(set_prices(HOURS, row, high=11.1, close=11.1)).high[row] < 1.2


def test_real_crashes_are_retained_and_reported():
    bars = read_back(set_prices(HOURS, 700, low=1.0))
    assert bars.low[700] == 1 and "spike" in describe_quality(bars)[0] and not describe_quality(bars, 800)
    for original, factor in ((HOURS, 0.5), (STOCK, 0.59)):
        crashed = scale_prices(original, np.where(np.arange(len(original)) < 480, 1, factor))
        assert_same_prices(read_back(crashed), crashed)
        assert "price jumps" in describe_quality(crashed)[0]


@pytest.mark.parametrize("ratio", [2, 3, 10, 1.5, 0.1])
def test_splits_are_undone_without_changing_earlier_bars(ratio):
    split = scale_prices(STOCK, np.where(np.arange(600) < 400, 1, 1 / ratio))
    bars = read_back(split)
    assert_same_prices(bars[:400], STOCK[:400])
    np.testing.assert_allclose(bars.close, STOCK.close, atol=0.006 * (ratio + 1))
    assert "2025-04-14" in bars.notes[0] and len(describe_quality(bars)) == 1
    assert_same_prices(read_back(split, keep_splits=True), split)


@pytest.mark.parametrize("has_volume", [True, False])
@pytest.mark.parametrize("copies_bar", [True, False])
def test_forward_filled_bars_are_dropped(has_volume, copies_bar):
    times = np.arange(HOURS.time[0], HOURS.time[-1] + 1, HOUR)
    filled = replace(HOURS[np.searchsorted(HOURS.time, times, "right") - 1], time=times)
    is_filled = ~np.isin(times, HOURS.time)
    if not copies_bar:
        filled = set_prices(filled, is_filled, **dict.fromkeys(PRICE_COLUMNS, filled.close[is_filled]))
    bars = read_back(replace(filled, tick_volume=100.0 * (~is_filled & has_volume)))
    assert_same_prices(bars, HOURS)
    assert "dropped: 576" in bars.notes[0]


def test_a_few_inconsistent_bars_do_not_reject_a_file():
    opens, closes = np.arange(10, 1500, 100), np.arange(40, 1500, 100)
    corrupted = set_prices(HOURS, opens, open=(HOURS.high[opens] * 1.02).round(5))
    corrupted = set_prices(corrupted, closes, close=HOURS.low[closes] - 0.0002)
    corrupted = set_prices(corrupted, 77, high=HOURS.low[77], low=HOURS.high[77])
    bars = read_back(set_prices(set_prices(corrupted, 1499, low=-3, close=-2), 5, tick_volume=-1))
    assert_same_prices(bars[77:78], HOURS[77:78])
    np.testing.assert_array_equal(bars.open[opens], HOURS.high[opens])
    np.testing.assert_array_equal(bars.low[closes], bars.close[closes])
    assert len(bars) == 1499 and "close: 31" in bars.notes[1] and "below 0" in bars.notes[0]


def test_missing_periods_are_reported():
    for first, count in ((600, 120), (624, 48), (630, 9)):
        bars = HOURS[np.delete(np.arange(1500), np.arange(first, first + count))]
        assert "periods without bars" in describe_quality(bars)[0]


@pytest.mark.parametrize(("first_row", "hours"), [(700, 1), (700, -7), (810, -1), (960, 3)])
def test_files_in_different_time_zones_are_rejected(first_row, hours):
    earlier, later = HOURS[:820].to_frame(), HOURS[first_row:]
    assert len(read_bars([earlier, later.to_frame()])) == 1500 - max(first_row - 820, 0)
    with pytest.raises(NeuroNetError, match=f"time zone differs.*{abs(hours)} h"):
        read_bars([earlier, shift_hours(later, hours).to_frame()])


def test_a_time_zone_change_is_reported_but_daylight_saving_is_not():
    assert "-7 h" in describe_quality(concatenate_bars([HOURS[:720], shift_hours(HOURS[720:], -7)]))[0]
    winter = shift_hours(HOURS[720:], -2)
    summer = shift_hours(HOURS[:600], -3 - 12 * 168)
    assert not describe_differences(compute_profile(summer), winter)
    assert (
        "Sunday 22:00 here, and on Monday 00:00 in training" in describe_differences(compute_profile(HOURS), winter)[0]
    )
    assert not describe_differences(compute_profile(HOURS), HOURS[HOURS.time % DAY >= HOUR])


@pytest.mark.parametrize("timeframe", [5 * MINUTE, HOUR])
def test_the_repeated_hour_is_resolved_by_the_utc_offset(tmp_path, timeframe):
    start, zone = parse_time("2023-10-28 12:00"), "Europe/Berlin"
    utc = generate_bars(generate_times(300, timeframe, start, weekends=True), symbol="BTCUSD")
    path = write_export(utc, tmp_path / "a.csv", lambda time: datetime.fromtimestamp(time, ZoneInfo(zone)).isoformat())
    for source in (path, utc.to_frame().tz_localize(UTC).tz_convert(zone)):
        assert_same_prices(bars := read_bars(source), shift_hours(utc, 1))
        assert "converted to UTC+1" in bars.notes[0]


def test_close_times_are_moved_to_the_open(tmp_path):
    minutes = generate_bars(generate_times(60, MINUTE), (5000, 5010), digits=2, tick=0.25)
    shifted = shift_hours(minutes, 1 / 60)
    exported, other = write_export(shifted, tmp_path / "NQ 06-24.Last.txt"), write_export(shifted, tmp_path / "a.csv")
    assert_same_prices(read_bars(exported, timeframe="M5"), minutes.resample("M5"))
    assert_same_prices(read_bars(exported, end=START + 30 * MINUTE), minutes[:30])
    assert_same_prices(read_bars(other, bar_time="close"), minutes)
    assert_same_prices(read_bars(shifted.to_frame().rename_axis("Close time")), minutes)
    assert_same_prices(read_bars(exported, bar_time="open"), shifted)


@pytest.mark.parametrize("hours", [-2, -7, 5])
def test_partial_weekend_days_are_merged(hours):
    bars = read_back(shift_hours(HOURS[:1200], hours), timeframe="D1")
    assert len(bars) == 50 and set(compute_weekdays(bars.time)) == {1, 2, 3, 4, 5}
    assert (bars.open[5], bars.close[4]) == (HOURS.open[120], HOURS.close[119])
    assert len(read_back(shift_hours(HOURS, hours), timeframe="D1", end=START + WEEK)) == 5


def test_time_units_and_column_counts_may_change_within_a_file(tmp_path):
    path = write_export(HOURS, tmp_path / "a.csv", lambda time: time * (10**3 if time < HOURS.time[900] else 10**6))
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[:400] + [f"{line},7" for line in lines[400:]]))
    assert_same_prices(bars := read_bars(path), HOURS)
    assert "from line 401 on" in bars.notes[0]


@given(st.integers(0, 14), st.integers(4, 10), st.integers(0, 100))
def test_digits_are_inferred_at_any_magnitude(digits, figures, seed):
    prices = (np.random.default_rng(seed).integers(10 ** (figures - 1), 10**figures, 400) / 10**digits).round(digits)
    if digits <= 9 or figures <= 7:
        assert infer_digits(prices) == digits
    if figures <= 5 and digits <= 4:
        assert infer_digits(prices.astype(np.float32).astype(np.float64).round(6)) == digits


def test_robust_scales_ignore_only_outliers():
    values = np.random.default_rng(0).normal(size=700)
    assert compute_robust_std(np.append(values, [900, -900])) == np.std(values)
    assert compute_robust_mean(np.append(np.abs(values), 900)) == np.abs(values).mean()
