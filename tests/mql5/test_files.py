"""The expert's source rules, the tester's files, and the parsers of the log and of signals.csv."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.mql5.compiler import compile_expert
from tests.mql5.scripted import ACTIONS, BARS, RULE, TERMS, write_scripted_expert
from trajectory.backtest.loop import backtest
from trajectory.backtest.signals import format_signals, read_signals
from trajectory.mql5 import read_decision_log, write_replay_expert

# C++ that g++ accepts and MQL5 does not, or treats differently.
FORBIDDEN_PATTERNS = (
    r"->|::|\b(auto|goto|try|catch|throw|template|unsigned|nullptr|sizeof|static_cast|typedef|using)\b|long long",
    r"\b(sinput|color|group|pack|vector|matrix|complex)\b",
    r"#(if|include|elif)\b|\benum\s*\{|\b\d[\d.]*[uUlL]+\b|for\([^;)]*:",
    r"\b(int|long|double|bool|string|OpenPosition|SignalRow) *(\*|&\w+ *=)",
    r"\(\w[\w ,]*\w\[\w*\][,)]\s*\{",
    r"\b(Bars|Point|Digits|Symbol|Period|Comment|SymbolName|Ask|Bid)\b",
)
LOG = """start,1,EURUSD,900,5,10000,1,2,1,300,200,0.2,5
bar,900,1.1,1.2,1.0,1.1,50
decision,1800,1.1,1.1001,1,2,3,4,5,6,7,8,9,10,0.5,0.5,0.5,0,0,0
request,1800,open,1,0.5,1.09,1.11,0,10018
outcome,1800,6
withheld,1801,the spread is wider than MaxSpread
outcome,1803,0
"""
SIGNALS = backtest(BARS[:40], 1, lambda index, _: ACTIONS[index], TERMS, RULE).signals
DAMAGE = st.integers(0, 400), st.integers(0, 9), st.text("0123456789,.-e\nnaif \0é", max_size=25)


def test_source_avoids_constructs_that_mql5_lacks(tmp_path):
    source = write_scripted_expert(tmp_path)[0].read_text(encoding="ascii")
    code = re.sub(r'"(\\.|[^"\\])*"|//.*', "", source)
    assert [match[0] for pattern in FORBIDDEN_PATTERNS for match in re.finditer(pattern, code)] == []
    assert not re.findall(
        r"^ +(?:const )?(?:u?int|u?long|double|bool|string) \w+;", code.split("OpenPosition P")[1], re.M
    )


def test_tester_files_configure_the_year_after_training(tmp_path):
    write_scripted_expert(tmp_path)
    content = (tmp_path / "agent.ini").read_bytes()
    assert content.startswith(b"\xff\xfe[\0") and content.endswith(b"\r\0\n\0")
    assert set(content.decode("utf-16").splitlines()) >= {
        *("[Tester]", r"Expert=neuronet\agent.ex5", "ExpertParameters=agent.set", "Symbol=EURUSD", "Period=M15"),
        *("Model=4", "FromDate=2024.01.08", "ToDate=2025.01.07", "Deposit=10000", "Currency=USD", "Leverage=100"),
    }
    inputs = (tmp_path / "agent.set").read_text(encoding="utf-16").splitlines()
    assert {"MaxDailyLoss=5.0||5.0||1||5.0||N", "TradedSymbol=EURUSD", "SignalFile="} <= set(inputs)


def test_symbol_name_stays_text_in_the_source_and_the_tester_files(tmp_path):
    compile_expert(write_scripted_expert(tmp_path, replace(TERMS, symbol='Ö"\\\n#error x\r\nModel=0'))[0])
    for suffix in "ini", "set":
        assert "\nModel=0" not in (tmp_path / f"agent.{suffix}").read_text(encoding="utf-16")


def test_timeframe_without_a_chart_is_rejected(tmp_path):
    with pytest.raises(NeuroNetError, match="no M7 charts"):
        write_scripted_expert(tmp_path, timeframe=420)


def test_signals_round_trip_and_configure_the_replay(tmp_path):
    (path := tmp_path / "signals.csv").write_text(format_signals([(TERMS, 4, SIGNALS)]), encoding="utf-8-sig")
    assert read_signals(path)[1]["EURUSD", 4].tobytes() == SIGNALS.tobytes()
    write_replay_expert(tmp_path / "out", path, 500)
    assert (tmp_path / "out/replay_signals.csv").read_text() == format_signals([(TERMS, 4, SIGNALS)])
    config = (tmp_path / "out/replay.ini").read_text(encoding="utf-16")
    assert "FromDate=2024.01.08\nToDate=2024.01.09\nDeposit=500\n" in config
    for text, message in ("time;symbol", "not a report's"), (format_signals([]), "no trade"):
        path.write_text(text)
        with pytest.raises(NeuroNetError, match=message):
            read_signals(path)


def test_log_merges_retries_and_ignores_an_incomplete_last_line(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG + LOG[: LOG.index("decision") + 20], newline="\r\n")
    log = read_decision_log(path)
    assert (len(log.bars), log.decisions["reason"].tolist(), log.decisions["account"][0, 9]) == (1, [0], 10)
    assert log.requests.tolist() == [(1800, "open", 1, 0.5, 1.09, 1.11, 0, 10018)]
    for text, message in ("start,2,\n", "upgrade"), ("time,open\n", "not a decision log"), (LOG + "bar,1\n", "line 8"):
        path.write_text(text)
        with pytest.raises(NeuroNetError, match=message):
            read_decision_log(path)


@given(*DAMAGE)
def test_damaged_log_gives_finite_values_or_an_error(tmp_path_factory, offset, length, inserted_text):
    path = tmp_path_factory.getbasetemp() / "damaged_log.csv"
    path.write_text(LOG[: offset % len(LOG)] + inserted_text + LOG[offset % len(LOG) + length :], encoding="utf-8")
    try:
        log = read_decision_log(path)
    except NeuroNetError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(log.bars).all() and np.isfinite(log.decisions["action"]).all() and log.timeframe > 0


@given(*DAMAGE)
def test_damaged_signals_give_ordered_rows_or_an_error(tmp_path_factory, offset, length, inserted_text):
    path, text = tmp_path_factory.getbasetemp() / "damaged_signals.csv", format_signals([(TERMS, 0, SIGNALS)])
    path.write_text(text[:offset] + inserted_text + text[offset + length :], encoding="utf-8")
    try:
        _, runs = read_signals(path)
    except NeuroNetError as error:
        assert "\n" not in str(error)
    else:
        assert all(np.isfinite(run["position"]).all() and (np.diff(run["time"]) >= 0).all() for run in runs.values())
