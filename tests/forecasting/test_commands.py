import json
import shutil
import signal
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from experts.cli import main
from tests.forecasting.conftest import SMALL, generate_weekday_bars
from trajectory.bars.series import write_bars
from trajectory.forecasting.forecaster import Forecaster
from trajectory.forecasting.training import Pretraining
from trajectory.synthetic import synthetic_market


@pytest.fixture
def run_cli(capsys):
    def run_command(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture
def bars_file(tmp_path):
    bars = generate_weekday_bars()
    write_bars(replace(bars, extra={"$a_$": bars.close - 2, "none": 0 * bars.close}), tmp_path / "EURUSD_H1.csv")
    return tmp_path / "EURUSD_H1.csv"


def test_resumed_pretraining_equals_uninterrupted_run(run_cli, tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text("[pretrain]\n" + "".join(f"{name} = {value}\n" for name, value in SMALL.items()))
    flags = "--config", config, "--samples", 5000, "--seed", 3
    assert run_cli("pretrain", "--model", tmp_path / "uninterrupted", *flags)[0] == 0
    with monkeypatch.context() as patch:
        advance = Pretraining.train_round
        patch.setattr(Pretraining, "train_round", lambda job: (signal.raise_signal(signal.SIGINT), advance(job))[1])
        assert run_cli("pretrain", "--model", tmp_path / "resumed", *flags)[0] == 130
    assert Forecaster.load(tmp_path / "resumed").samples == 2048
    assert run_cli("pretrain", "--model", tmp_path / "resumed")[0] == 0
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert "has finished" in run_cli("pretrain", "--model", tmp_path / "resumed")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arch", "lightgts"], "arch from mamba4cast to lightgts"),
        (["--horizon", 5], "NForecast from 12 to 5"),
        (["--seed", 1], "seed from 0 to 1"),
        (["--samples", 0], "Samples"),
        (["--batch-size", 8], "Batch would have no effect"),
    ],
)
def test_pretrain_rejects_changed_settings_and_preserves_model(run_cli, model_files, flags, message):
    before = model_files["mamba4cast"].read_bytes()
    status, _, error = run_cli("pretrain", "--model", model_files["mamba4cast"], *flags)
    assert status == 2 and message in error
    assert model_files["mamba4cast"].read_bytes() == before


def test_pretrain_does_not_overwrite_an_agent(run_cli, trained_agent_file, tmp_path):
    status, _, error = run_cli("pretrain", "--model", shutil.copy(trained_agent_file, tmp_path))
    assert status == 2 and "'agent'" in error


def test_forecast_starts_at_the_to_date(run_cli, model_files, bars_file):
    flags = "--model", model_files["mamba4cast"], "--bars", bars_file, "--to", "2024-02-02 23:00", "--horizon", 2
    output, text = json.loads(run_cli("forecast", *flags, "--json")[1]), run_cli("forecast", *flags)[1]
    assert [bar["time"] for bar in output["bars"]] == ["2024-02-02T23:00:00", "2024-02-05T00:00:00"]
    for bar in output["bars"]:
        assert bar["lower"] < bar["forecast"] < bar["upper"]
        assert f"{bar['time']}  {bar['forecast']:.5f}  {bar['lower']:.5f}  {bar['upper']:.5f}" in text
    assert f"{output['score']['last_value']['mase']:.3f}" in text
    wider = json.loads(run_cli("forecast", *flags, "--json", "--level", 95)[1])
    assert wider["bars"][0]["upper"] > output["bars"][0]["upper"]


def test_plot_accepts_any_column_name(run_cli, model_files, bars_file, tmp_path):
    flags = "--bars", bars_file, "--column", "$a_$", "--plot", tmp_path / "plot.svg", "--json"
    status, text, _ = run_cli("forecast", "--model", model_files["mamba4cast"], *flags)
    assert status == 0 and json.loads(text)["bars"][0]["upper"] < 0
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--horizon", 13], "1 to 12 bars"),
        (["--level", 0.8], "in percent"),
        (["--level", 100], "between 0% and 100%"),
        (["--period", 0], "period must be"),
        (["--period", 10**20], "period must be"),
        (["--spread", 5], "--spread"),
        (["--plot", "plot.txt"], ".png"),
        (["--column", "missing"], "missing"),
        (["--column", "none"], "nothing to forecast"),
        (["--to", "2024-01-02"], "at least 30 bars, not 24"),
    ],
)
def test_forecast_rejects_invalid_arguments(run_cli, model_files, bars_file, flags, message):
    status, text, error = run_cli("forecast", "--model", model_files["mamba4cast"], "--bars", bars_file, *flags)
    assert (status, text) == (2, "") and message in error


def test_agent_forecast_contains_all_bar_columns(run_cli, trained_agent_file, bars_file, tmp_path):
    bars = synthetic_market("momentum", count=2000)
    write_bars(bars, tmp_path / "bars.csv")
    status, text, error = run_cli("forecast", "--model", trained_agent_file, "--bars", tmp_path / "bars.csv", "--json")
    assert status == 0 and "trained on later bars" in error
    future_bars = json.loads(text)["bars"]
    assert len(future_bars) == 15 and future_bars[0]["open"] == pytest.approx(bars.close[-1], abs=1e-9)
    assert all(bar["low"] <= bar["forecast"] <= bar["high"] for bar in future_bars)
    assert np.mean([bar["tick_volume"] for bar in future_bars]) == pytest.approx(60, rel=0.2)
    status, _, error = run_cli("forecast", "--model", trained_agent_file, "--bars", bars_file)
    assert status == 2 and "trained on M1 bars" in error
