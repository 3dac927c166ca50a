import dataclasses
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from experts.cli import main
from neuronet.errors import NeuroNetError
from tests.terminal.fake_terminal import convert_bars_to_rates
from tests.trading.markets import EURUSD, MONDAY, make_flat_bars
from trajectory.bars.series import COLUMNS, format_time
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market
from trajectory.terminal import connection
from trajectory.terminal.connection import RATES_DTYPE
from trajectory.terminal.history import download_history
from trajectory.terms.symbol_terms import build_default_terms, get_terms_path, load_terms, save_terms, terms_for

BARS = synthetic_market("walk", 0, 3000)
TERMS = replace(EURUSD, tick_size=1e-5, stops_level=7.0, swap_long=-6.5, leverage=30.0, hedging=False)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "EURUSD_M1.csv"


@pytest.fixture
def terminal(install):
    """Bar 2500 is the unfinished one, and pages hold 300 bars."""
    terminal = install((BARS, TERMS), start=2501)
    terminal.quotes_frozen = True
    terminal.terminal_info = lambda original=terminal.terminal_info: (
        (info := original()) and vars(info).update(maxbars=600) or info
    )
    return terminal


def assert_file_has_bars(path, first, end):
    bars = read_bars(path)
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(bars, name), getattr(BARS, name)[first:end])


def test_bars_and_terms_match_the_terminal(terminal, out, capsys):
    assert main(["history", "--symbol", "EURUSD", "--from", "2001-01-01", "--out", str(out)]) == 0
    assert_file_has_bars(out, 0, 2500)
    assert terms_for(read_bars(out), sources=[out]) == replace(TERMS, assumed=("spread", "commission", "gap_fill"))
    output = capsys.readouterr().out
    assert f"{format_time(BARS.time[0])} to {format_time(BARS.time[2499])}" in output and "no bars before" in output


def test_file_is_extended_at_both_ends_and_keeps_commission(terminal, out):
    download_history("EURUSD", 60, out, int(BARS.time[1000]), int(BARS.time[1500]))
    assert_file_has_bars(out, 1000, 1500)
    saved = load_terms(get_terms_path(out))
    save_terms(replace(saved.terms, commission=7.0), get_terms_path(out), saved.source)
    assert download_history("EURUSD", 60, out, int(BARS.time[200]))[1] == 1800
    assert download_history("EURUSD", 60, out, int(BARS.time[900]), int(BARS.time[950]))[1] == 0
    assert_file_has_bars(out, 200, 2500)
    assert load_terms(get_terms_path(out)).terms.commission == 7


def test_interrupted_download_resumes(terminal, out):
    terminal.scheduled.append((0.7, lambda: setattr(terminal, "offline_until", 1.0)))
    with pytest.raises(NeuroNetError, match="not connected"):
        download_history("EURUSD", 60, out, int(BARS.time[0]))
    assert_file_has_bars(out, 1600, 2500)
    terminal.offline_until = 0
    assert download_history("EURUSD", 60, out, int(BARS.time[0]))[1] == 1600
    assert_file_has_bars(out, 0, 2500)


def test_short_duplicate_and_out_of_range_replies_leave_no_gap(terminal, out):
    original = terminal.copy_rates_range

    def return_irregular_rates(*args):
        rates = original(*args)
        return rates if rates is None else np.concatenate([rates[-100:], rates[-3:], terminal.rates["EURUSD"][-1:]])

    terminal.copy_rates_range = return_irregular_rates
    download_history("EURUSD", 60, out, int(BARS.time[0]))
    assert_file_has_bars(out, 0, 2500)


def test_pages_empty_during_loading_leave_no_gap(terminal, out):
    original = terminal.copy_rates_range
    terminal.copy_rates_range = lambda *args: (
        np.empty(0, RATES_DTYPE) if 0.3 < terminal.current_time < 0.9 else original(*args)
    )
    download_history("EURUSD", 60, out, int(BARS.time[0]))
    assert_file_has_bars(out, 0, 2500)


@pytest.mark.parametrize("fault", ["history_fails_until", "history_stale_until"])
def test_first_request_waits_for_the_history(terminal, out, fault):
    setattr(terminal, fault, 20)
    assert not download_history("EURUSD", 60, out, int(BARS.time[0])).is_stale
    assert_file_has_bars(out, 0, 2500)


def test_history_that_stays_stale_is_reported(terminal, out, capsys):
    terminal.history_stale_until = np.inf
    assert main(["history", "--symbol", "EURUSD", "--from", format_time(BARS.time[0]), "--out", str(out)]) == 0
    assert "end before its current quote" in capsys.readouterr().out


def test_slow_loading_and_failed_calls_do_not_end_the_download(terminal, out):
    terminal.history_loaded_from = lambda: max(2000 - 500 * int(terminal.current_time // 8), 0)
    terminal.scheduled.append((9, lambda: setattr(terminal, "history_fails_until", 15)))
    download_history("EURUSD", 60, out, int(BARS.time[0]))
    assert_file_has_bars(out, 0, 2500)


def test_opening_spread_is_that_of_the_first_minute(install, out):
    minutes = dataclasses.replace(BARS, spread=5.0 + np.arange(len(BARS)) % 7)[np.arange(len(BARS)) % 45 > 0]
    bars = minutes.resample("M15")
    terminal = install((bars, TERMS), start=len(bars) - 1)
    bars = bars[: terminal.now + 1]
    terminal.quotes_frozen, terminal.minute_rates = True, convert_bars_to_rates(minutes[1000:])
    download_history("EURUSD", 900, out, int(bars.time[0]))
    expected = minutes.spread[minutes.time.searchsorted(bars.time[:-1])]
    np.testing.assert_array_equal(read_bars(out).open_spread, expected * (bars.time[:-1] >= minutes.time[1000]))
    terminal.minute_rates = convert_bars_to_rates(minutes)
    download_history("EURUSD", 900, out, int(bars.time[0]))
    np.testing.assert_array_equal(read_bars(out).open_spread, expected)


def test_format_1_download_is_extended(terminal, out):
    download_history("EURUSD", 60, out, int(BARS.time[2000]), int(BARS.time[2100]))
    out.write_text("".join(line.rpartition(",")[0] + "\n" for line in out.read_text().splitlines()))
    download_history("EURUSD", 60, out, int(BARS.time[2000]))
    assert_file_has_bars(out, 2000, 2500)
    np.testing.assert_array_equal(read_bars(out).open_spread, BARS.spread[2000:2500])


def test_daily_history_without_start_never_requests_timestamp_0(install, out):
    bars = dataclasses.replace(BARS[:50], time=86_400 * np.arange(30, 80), timeframe=86_400)
    install((bars, TERMS), start=49).quotes_frozen = True
    assert download_history("EURUSD", 86_400, out).new_bar_count == 48


def test_untradable_symbol_is_downloaded(terminal, out):
    info = terminal.symbol_info
    terminal.symbol_info = lambda symbol: SimpleNamespace(**vars(info(symbol)) | {"volume_min": 0.0, "volume_max": 0.0})
    terminal.order_calc_margin = lambda *args: None
    assert download_history("EURUSD", 60, out, int(BARS.time[2400]))[1] == 100


def test_requests_stay_within_max_bars(install, out):
    terminal = install((BARS, TERMS), start=1001)
    terminal.quotes_frozen, terminal.maxbars = True, 800
    download_history("EURUSD", 60, out, int(BARS.time[0]))
    assert_file_has_bars(out, 201, 1000)
    terminal = install((BARS, TERMS), start=2501)
    terminal.quotes_frozen, terminal.maxbars = True, 800
    with pytest.raises(NeuroNetError, match="gap"):
        download_history("EURUSD", 60, out)
    assert_file_has_bars(out, 201, 1000)


@pytest.mark.parametrize("change", ["server", "no terms", "column", "cell"])
def test_foreign_file_is_not_overwritten(terminal, out, change):
    download_history("EURUSD", 60, out, int(BARS.time[2000]), int(BARS.time[2100]))
    if change == "server":
        terminal.server = "Other"
    elif change == "no terms":
        get_terms_path(out).unlink()
    else:
        out.write_text(out.read_text().replace(*(("\n", ",1\n") if change == "column" else (",0,", ",,"))))
    before = out.read_bytes()
    with pytest.raises(NeuroNetError, match="another --out"):
        download_history("EURUSD", 60, out)
    assert out.read_bytes() == before


@pytest.mark.parametrize(("symbol", "price", "digits"), [("USDJPY", 150, 3), ("EURGBP", 0.85, 5), ("DE40", 18000, 1)])
def test_saved_terms_match_terminal_lot_value(install, out, symbol, price, digits):
    terms = build_default_terms(symbol, price, digits)
    install((make_flat_bars(9, price), terms), start=8).quotes_frozen = True
    download_history(symbol, 60, out)
    saved = load_terms(get_terms_path(out)).terms
    assert (saved.compute_price_unit_value(1.1 * price), saved.leverage) == pytest.approx(
        (terms.compute_price_unit_value(1.1 * price, MONDAY), terms.leverage)
    )


@pytest.mark.parametrize(("version", "hint"), [((3, 14, 0), "pip install MetaTrader5"), ((3, 15, 0), "Python 3.14")])
def test_missing_package_error_has_a_hint(monkeypatch, capsys, version, hint):
    monkeypatch.setitem(sys.modules, "MetaTrader5", None)
    monkeypatch.setattr(connection, "sys", SimpleNamespace(version_info=version))
    assert main(["history", "--symbol", "EURUSD"]) == 2
    assert hint in capsys.readouterr().err
