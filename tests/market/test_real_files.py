"""Real files from users. The README of the data directory gives the expected values."""

import re

import numpy as np
import pytest

from neuronet.errors import NeuroNetError
from trajectory.bars.series import PRICE_COLUMNS, format_time, format_timeframe
from trajectory.reader import read_bars

REJECTED = {
    "dukascopy_ticks_USA500.csv": "line 1: these are ticks",
    "spreadsheet_mangled_EURUSD_D1.csv": "decimal point",
}


def test_every_file_format(test_data):
    listing = (test_data / "data/README.md").read_text(encoding="utf-8").split("## files/")[1].split("## oracles/")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")] for line in listing.splitlines() if line.startswith("| `")]
    assert len(rows) >= 18
    for _, name, description, _, symbol, timeframe, first, last, count, *_ in rows:
        if name in REJECTED:
            with pytest.raises(NeuroNetError, match=REJECTED[name]):
                read_bars(test_data / "data/files" / name)
            continue
        bars = read_bars(test_data / "data/files" / name)
        time, prices = first.split(": ")
        remaining_count = re.search(r"leaving (\d+)", description)
        assert (len(bars), format_timeframe(bars.timeframe)) == (
            int(remaining_count[1] if remaining_count else count),
            timeframe,
        ), name
        assert format_time(bars.time[0]).startswith(time[:19].replace(" ", "T")), name
        assert format_time(bars.time[-1]).startswith(last[:19].replace(" ", "T")), name
        assert [getattr(bars, price)[0] for price in PRICE_COLUMNS] == [float(price) for price in prices.split(",")], (
            name
        )
        assert bars.symbol == symbol or " " in symbol, name


def test_resampled_m1_equals_the_terminals_m15(test_data):
    # Both files stop one minute into their last quarter hour.
    actual = read_bars(test_data / "data/bars/EURUSD_M1_2025_mt5.csv.xz", timeframe="M15", end="2025-12-31")
    expected = read_bars(test_data / "data/bars/EURUSD_M15_2025_mt5.csv.xz", end="2025-12-31")
    assert len(expected) == 24_768
    for name in ("time", *PRICE_COLUMNS, "tick_volume"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)
