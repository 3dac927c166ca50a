"""Replaying the history of an MQL5 Signal."""

import subprocess
import sys
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experts import ResearchRealORL
from experts.ResearchRealORL import replay_signal
from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, format_time, parse_time, write_bars
from trajectory.replay import load_trajectory_dataset
from trajectory.replay.signal import read_signal
from trajectory.replay.store import load_store
from trajectory.synthetic import synthetic_market

PRICE = (1.1 + 1e-4 * np.arange(801)).round(5)  # up 10 points a bar
BARS = replace(
    synthetic_market("walk", 0, 800), open=PRICE[:-1], low=PRICE[:-1], high=PRICE[1:], close=PRICE[1:], symbol="EURUSD"
)
HEADER = "Time;Type;Volume;Symbol;Price;Volume;Time;Price;Commission;Swap;Profit"


def format_trade(kind, lots, first, last, symbol="EURUSD.m"):
    open_time, close_time = (
        format_time(BARS.time[bar] + 30).replace("-", ".").replace("T", " ") for bar in (first, last)
    )
    return f"{open_time};{kind};{lots};{symbol};{PRICE[first]};{lots};{close_time};{PRICE[last] + 5e-5:.5f};-0.7;;1"


HISTORY = [
    HEADER,
    format_trade("Sell", 0.1, 520, 530),
    format_trade("Buy", 0.2, 450, 470),
    format_trade("Buy", 0.1, 455, 460),
    format_trade("Buy Limit", 5, 455, 460),
    format_trade("Buy", 3, 455, 460, "GBPUSD"),
    "2023.11.01 00:00:00;Balance;;;;;;;;;1000",
]


@pytest.fixture(scope="module")
def write_history(tmp_path_factory):
    path = tmp_path_factory.mktemp("signal") / "positions.csv"

    def write(lines=HISTORY, encoding="utf-8-sig"):
        path.write_text("\n".join(lines), encoding=encoding)
        return path

    return write


def test_signal_is_replayed_with_its_volumes_and_exits(write_history, tmp_path):
    assert replay_signal(BARS, tmp_path / "pool", write_history()).retained_count == 1
    trajectory = load_store(tmp_path / "pool").passes[0]
    assert trajectory[0].account[-1] == BARS.time[449]
    assert trajectory.actions[0] == pytest.approx([0.2, 200, 0, 0, 0, 0], abs=1e-3)  # to the exit, from the ask
    assert trajectory.actions[5] == pytest.approx([0.3, 150, 0, 0, 0, 0], abs=1e-3)
    assert trajectory.actions[70] == pytest.approx([0, 0, 0, 0.1, 0, 105], abs=1e-3)
    assert trajectory.accounts[[3, 8, 15, 40, 75], 2:4].ravel() == pytest.approx([0.2, 0, 0.3, 0, 0.2, 0, 0, 0, 0, 0.1])
    assert trajectory.profit == pytest.approx(0.2 * 200 + 0.1 * 50 - 0.1 * 105, abs=1.5)
    assert load_trajectory_dataset(tmp_path / "pool", 120, 88).get_actions()[0, [0, 2]] == pytest.approx([2 / 3, 1])
    assert replay_signal(BARS, tmp_path / "pool", write_history()).pass_count == 1


def test_an_exit_after_the_last_bar_is_not_used(write_history, tmp_path):
    replay_signal(BARS[:454], tmp_path / "pool", write_history())
    assert not load_store(tmp_path / "pool").passes[0].actions[:, 1:].any()


def test_format_variants_are_equal_and_invalid_files_are_rejected(write_history, tmp_path):
    expected = astuple(read_signal(write_history(), "EURUSD"))
    assert expected[1].tolist() == [0.1, 0.2, 0.1]
    commas = [path_prices.replace(";", ",") for path_prices in HISTORY]
    backwards = [";".join(path_prices.split(";")[::-1]) for path_prices in HISTORY]
    for lines, encoding in ((HISTORY[1:], "ascii"), (["My signal", *commas], "utf-16"), (backwards, "utf-8")):
        np.testing.assert_array_equal(astuple(read_signal(write_history(lines, encoding), "EURUSD")), expected)
    for lines, message in (
        ([HEADER, HISTORY[5]], "no trade in EURUSD, only in .'GBPUSD'"),
        ([HEADER, HISTORY[1], format_trade("Buy", 0.1, 470, 450)], "line 3"),
        ([HEADER, format_trade("Buy", 0.1, 10, 20)], "outside the bars"),
        (["time,open,close", "2024-01-01,1,2"], "expected the history of a Signal"),
    ):
        with pytest.raises(NeuroNetError, match=message):
            replay_signal(BARS, tmp_path / "pool", write_history(lines))


@given(st.integers(0, 400), st.integers(0, 40), st.text("0123456789;.:- \nBuy", max_size=8))
def test_a_damaged_history_gives_trades_or_an_error(write_history, offset, length, inserted_text):
    text = "\n".join(HISTORY)
    try:
        signal = read_signal(write_history([text[:offset] + inserted_text + text[offset + length :]]), "EURUSD")
    except NeuroNetError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(astuple(signal)).all() and np.all(signal.lots > 0)


def test_script_writes_a_pool(write_history, tmp_path):
    write_bars(BARS, tmp_path / "bars.csv")
    command = [sys.executable, ResearchRealORL.__file__, "--bars", "bars.csv", "--trajectories", "a.bd"]
    flags = ["--signal", write_history(), "--symbol", "EURUSD"]
    process = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Kept: 1" in process.stdout and (tmp_path / "a.bd").exists()


def test_real_signal_is_replayed_with_its_positions(test_data, tmp_path):
    path = test_data / "data/files/mql5_signal_positions_XAUUSD.csv"
    signal = read_signal(path, "XAUUSD")
    assert [column[0] for column in astuple(signal)] == [
        *(-1, 0.02, parse_time("2026-09-03 18:09:17"), 4500.1, parse_time("2026-09-03 18:34:40"), 4502.09)
    ]
    gains = signal.side * (signal.close_price - signal.open_price) * signal.lots * 100
    assert len(gains) == 40 and gains.sum() == pytest.approx(568.84, abs=0.02)

    # No real bars cover these days, so these are drawn through the Signal's own prices.
    times, prices = np.append(signal.open_time, signal.close_time), np.append(signal.open_price, signal.close_price)
    edges = np.arange(times.min() // 60 - 500, times.max() // 60 + 200, dtype=np.int64) * 60
    path_prices = np.interp(edges, np.sort(times), prices[np.argsort(times)]).round(2)
    open_prices, close_prices, zeros = path_prices[:-1], path_prices[1:], np.zeros(len(path_prices) - 1)
    bars = Bars(
        edges[:-1],
        open_prices,
        np.maximum(open_prices, close_prices),
        np.minimum(open_prices, close_prices),
        close_prices,
        zeros,
        zeros,
        "XAUUSD",
        60,
        2,
    )
    replay_signal(bars, tmp_path / "pool", path, spread=10, deposit=100_000)
    trajectory = load_store(tmp_path / "pool").passes[0]
    open_times = trajectory.series.bars.time[trajectory.rows + 1, None]
    expected_lots = ((signal.open_time - 60 < open_times) & (open_times < signal.close_time)) @ (
        signal.side * signal.lots
    )
    np.testing.assert_allclose(trajectory.actions[:, 0] - trajectory.actions[:, 3], expected_lots, atol=1e-6)
    assert trajectory.accounts[:, 2:4].max(0).min() > 0
