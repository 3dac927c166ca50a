"""Terms and bar defects end to end: Study, then Test, read from the report's buy-and-hold baseline."""

import json
from dataclasses import replace

import numpy as np
import pytest

from experts.cli import main
from tests.conftest import SMALL_SETTINGS
from tests.market.generators import generate_bars, generate_times, scale_prices, set_prices, shift_hours, write_export
from trajectory.bars.timeframes import DAY, HOUR, format_time, parse_time

ONE_LOT = "--max-lots", "1", "--deposit", "10000000"
SPLIT, COUNT = 720, 800  # the test period starts on a Monday at 00:00


def generate_market(prices, timeframe=HOUR, start="2023-10-02", weekends=False, **options):
    times = generate_times(COUNT, timeframe, parse_time(start), weekends)
    return generate_bars(times, dict(zip((0, SPLIT, COUNT), prices, strict=True)), **options)


EURO = generate_market((1.1, 1.1, 1.105), spread=10)


@pytest.fixture
def run_commands(tmp_path):
    def run_study_and_test(name, bars, *flags, terms="", test_name=None, test_bars=None):
        """Return the report of a model that is trained on the first `SPLIT` of `bars`."""
        config, model = tmp_path / "config.toml", tmp_path / f"{name}.safetensors"
        config.write_text("".join(f"{key} = {value}\n" for key, value in SMALL_SETTINGS.items()))
        period = ["--to", format_time(bars.time[SPLIT]), "--model", str(model), "--config", str(config)]
        assert main(["study", "--bars", str(write_export(bars, tmp_path / name)), "--samples", "64", *period]) == 0
        config.write_text(f"[terms]\n{terms}")
        period[0], path = "--from", write_export(test_bars or bars, tmp_path / (test_name or name))
        assert main(["test", "--bars", str(path), *period, "--report", str(tmp_path / "report"), *flags]) == 0
        return json.loads((tmp_path / "report/report.json").read_text())

    return run_study_and_test


def get_holding_profit(report):
    return report["comparison"]["buy and hold"]["net_profit"]["1x"]


CONTRACTS = {  # file name: bars, profit of one lot, currency
    "DOL$_H1.csv": (generate_market((5000, 5000, 5020), digits=3, tick=0.5, spread=500), 19.5 * 50, "BRL"),
    "WIN$N_H1.csv": (generate_market((120_000, 120_000, 121_000), digits=0, tick=5, spread=5), 199, "BRL"),
    "Jump 25 Index_H1.csv": (generate_market((15_000, 15_000, 15_100), digits=4, spread=20_000), 98, "quote units"),
    "USDINR_D1.csv": (generate_market((70, 70, 77), DAY, digits=3, spread=70), 9000, "USD"),
    "GBPJPY_H1.csv": (generate_market((125, 125, 126), start="2012-01-02", digits=3, spread=20), 1225, "USD"),
    "ACME_D1.csv": (generate_market((0.2, 100, 120), DAY, digits=4, volatility=0.02), 1997, "quote units"),
    "DUSTUSDT_H1.csv": (generate_market((3e-9, 3e-9, 3.1e-9), digits=12, volatility=0.01, spread=2), 98, "USDT"),
}


@pytest.mark.parametrize("name", CONTRACTS)
def test_profit_of_one_lot(run_commands, name):
    bars, expected_profit, expected_currency = CONTRACTS[name]
    report = run_commands(name, bars, *ONE_LOT)
    assert get_holding_profit(report) == pytest.approx(expected_profit, rel=0.001)
    assert report["currency"] == expected_currency and "contract_size" in report["cost_note"]


def test_account_currency_does_not_change_the_position(run_commands):
    dollars = run_commands("EURUSD_a.csv", EURO)
    yen = run_commands("EURUSD_b.csv", EURO, "--deposit", "1400000", terms='currency = "jpy"\nconversion = 140')
    assert get_holding_profit(yen) == pytest.approx(140 * get_holding_profit(dollars)) and yen["currency"] == "JPY"


def test_swap_is_charged_every_night(run_commands):
    bars = generate_market((2000, 2000, 2000), DAY, weekends=True, digits=2, volatility=0.02)
    terms = 'swap_mode = "money"\nswap_long = -3\nswap_rollover3days = 7'
    assert get_holding_profit(run_commands("ETHUSD.csv", bars, *ONE_LOT, "--spread", "0", terms=terms)) == -3 * 79


def test_outliers_and_filled_bars_change_no_result_and_reach_the_report(run_commands):
    times = np.arange(EURO.time[0], EURO.time[-1] + 1, HOUR)
    spiked = set_prices(EURO, 400, high=3.0)
    filled = replace(spiked[np.searchsorted(EURO.time, times, "right") - 1], time=times)
    clean = run_commands("EURUSD_a.csv", EURO)
    report = run_commands("EURUSD_b.csv", spiked, test_bars=filled)
    assert get_holding_profit(report) == get_holding_profit(clean)
    assert "outlier" in str(report["warnings"]) and "forward-filled" in str(report["warnings"])


def test_a_split_is_not_traded(run_commands):
    bars = generate_market((90, 90, 99), DAY, digits=2, volatility=0.01, spread=3)
    report = run_commands("ACME.csv", scale_prices(bars, np.where(np.arange(COUNT) < 760, 1, 1 / 3)), *ONE_LOT)
    assert get_holding_profit(report) == pytest.approx(897) and format_time(bars.time[760])[:10] in str(
        report["warnings"]
    )


def test_a_baseline_is_stopped_out_inside_a_bar(run_commands):
    report = run_commands("EURUSD.csv", set_prices(EURO, 760, low=1.07), "--max-lots", "1", "--deposit", "3500")
    assert get_holding_profit(report) == pytest.approx(-3010)


def test_another_symbol_and_time_zone_are_reported(run_commands):
    other = shift_hours(replace(EURO, spread=EURO.spread * 2), 5)
    warnings = str(
        run_commands("Boom 500 Index_H1.csv", EURO, test_name="Boom 900 Index_H1.csv", test_bars=other)["warnings"]
    )
    assert "trained on Boom 500 Index" in warnings and "Monday 05:00 here" in warnings


def test_a_negative_price_before_the_period_does_not_stop_a_run(run_commands):
    bars = set_prices(generate_market((60, 60, 61), DAY, digits=2, volatility=0.02, spread=3), 9, low=-9, close=-5)
    assert get_holding_profit(run_commands("USOIL.csv", bars, *ONE_LOT)) == pytest.approx(97)


def test_a_signal_may_use_another_brokers_name(tmp_path, capsys):
    bars = generate_market((24, 24, 25), digits=3, spread=20)
    opened, closed = (format_time(bars.time[index]).replace("T", " ") for index in (605, 612))
    (tmp_path / "signal.csv").write_text(
        "Time;Type;Volume;Symbol;Price;Volume;Time;Price;Commission;Swap;Profit\n"
        f"{opened};Sell;0.05;SILVER;{bars.open[605]};0.05;{closed};{bars.open[612]};;;0\n"
    )
    files = "--signal", str(tmp_path / "signal.csv"), "--trajectories", str(tmp_path / "pool.safetensors")
    assert main(["research", "--bars", str(write_export(bars, tmp_path / "XAGUSD.csv")), *files]) == 0
    assert "Passes made: 1" in "".join(capsys.readouterr())
