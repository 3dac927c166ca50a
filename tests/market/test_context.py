"""Other symbols' bars, aligned with the traded bars; DataFrames and dates."""

import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuronet.errors import NeuroNetError
from tests.market.generators import assert_same_prices, generate_bars, generate_times, shift_hours
from trajectory.bars.context import align_bars
from trajectory.bars.series import COLUMNS, write_bars
from trajectory.bars.timeframes import DAY, HOUR, MINUTE
from trajectory.features import bar_features
from trajectory.reader import convert_bars, read_context
from trajectory.terms import terms_for

BARS = generate_bars(generate_times(500))
POUND = generate_bars(generate_times(2000, 15 * MINUTE), (1.3, 1.3), symbol="GBPUSD", seed=1)


def test_context_files_are_aligned_and_sliced_with_the_bars(tmp_path):
    write_bars(POUND, tmp_path / "GBPUSD_M15.csv")
    for source in ([tmp_path / "GBPUSD_M15.csv"], [POUND], {"GBPUSD": POUND.to_frame()}):
        bars = read_context(BARS, source)
        assert_same_prices(bars.context["GBPUSD"], POUND.resample("H1"))
    assert_same_prices(bars[20:50].context["GBPUSD"], POUND.resample("H1")[20:50])
    assert_same_prices(bars.resample("H4").context["GBPUSD"], POUND.resample("H4"))


@given(st.integers(0, 100), st.sampled_from(["M15", "M45", "H1", "H4", "D1"]))
def test_each_row_holds_exactly_the_bars_closed_by_then(seed, timeframe):
    rng = np.random.default_rng(seed)
    bars, other = BARS[:150][rng.random(150) < 0.7], POUND[rng.random(len(POUND)) < 0.3].resample(timeframe)
    aligned, previous = align_bars(other, bars), bars.time[0]
    for row, close_time in enumerate(bars.time + HOUR):
        closed = other[other.time + other.timeframe <= close_time]
        new = closed[closed.time + other.timeframe > previous]
        last_close = closed.close[-1] if len(closed) else np.nan
        expected = last_close, new.high.max() if len(new) else last_close, new.tick_volume.sum()
        np.testing.assert_equal((aligned.close[row], aligned.high[row], aligned.tick_volume[row]), expected)
        previous = close_time


def test_other_trading_hours_are_accepted_and_other_time_zones_are_not():
    session = replace(POUND[(POUND.time % DAY - 16 * HOUR) % DAY < 7 * HOUR], symbol="ACME")
    assert read_context(BARS, [session]).context["ACME"].tick_volume[24:48].tolist() == [0] * 16 + [400] * 7 + [0]
    for other, reason in (
        (shift_hours(POUND, -2), "time zone differs by -2 h"),
        (shift_hours(POUND, 168 * 52), "does not overlap"),
        (replace(POUND, symbol="EURUSD.m"), "is the traded symbol"),
        (replace(POUND, symbol=""), "no symbol"),
    ):
        with pytest.raises(NeuroNetError, match=reason):
            read_context(BARS, [other])
    assert "no data for 250 bars before" in read_context(BARS, [POUND[1000:]]).notes[0]


def test_frames_round_trip_with_their_symbol_and_extra_columns():
    original = replace(BARS, extra={"sentiment": np.arange(500.0)}, open_spread=np.full(500, 7.0))
    frame = original.to_frame()
    assert frame.index[0] == pd.Timestamp("2023-10-02") and convert_bars(original) is original
    bars = convert_bars(frame.assign(comment="text"))
    assert (bars.symbol, bars.timeframe, list(bars.extra), set(bars.open_spread)) == (
        "EURUSD",
        HOUR,
        ["sentiment"],
        {7},
    )
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(bars, name), getattr(original, name))
    np.testing.assert_array_equal(bars.extra["sentiment"], original.extra["sentiment"])


def test_public_functions_take_frames(tmp_path):
    write_bars(frame := BARS.to_frame(), tmp_path / "a.csv")
    assert_same_prices(convert_bars(tmp_path / "a.csv"), BARS)
    np.testing.assert_array_equal(bar_features(frame), bar_features(BARS))
    assert terms_for(frame) == terms_for(BARS)


def test_start_may_be_an_index_or_a_date():
    starts = (
        24,
        np.int64(24),
        "2023-10-03",
        date(2023, 10, 3),
        datetime(2023, 10, 2, 23, 30),
        np.datetime64("2023-10-03"),
    )
    assert {BARS.resolve_index(start) for start in (*starts, pd.Timestamp("2023-10-03", tz="Asia/Tokyo"))} == {24}
    for start in ("2030", 2.5, pd.NaT):
        with pytest.raises(NeuroNetError):
            BARS.resolve_index(start)


def test_reading_a_file_does_not_import_pandas(tmp_path):
    write_bars(BARS, tmp_path / "a.csv")
    code = "import sys, trajectory.reader as r; r.read_bars(sys.argv[1]); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.csv"], check=True)
