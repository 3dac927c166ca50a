"""`neuronet test`, on a model that the shared evaluation stored."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from experts.report import printed_summary
from experts.Test import run_test
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from tests.evaluate.command import BARS, run_and_read_report, run_command
from trajectory.agent.model import Agent
from trajectory.agent.policy import compute_ridge_positions
from trajectory.backtest import backtest, position_policy
from trajectory.bars.series import format_time, write_bars
from trajectory.orders import OrderRule
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for

FOLD_FLAGS = "--from", format_time(BARS.time[1000]), "--to", format_time(BARS.time[1500])


@pytest.fixture
def model(evaluation):
    return evaluation[0] / evaluation[1]["runs"][0]["model"]


def test_repeats_exactly_and_changes_no_model(evaluation, model, bar_file, tmp_path, capsys):
    before = model.read_bytes()
    first, _ = (
        run_and_read_report(tmp_path / name, "test", "--model", model, "--bars", bar_file, *FOLD_FLAGS) for name in "ab"
    )
    for name in ("report.json", "report.html", "trades.csv"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert model.read_bytes() == before
    assert first["trades"] > 0
    assert first["net_profit"] == evaluation[1]["runs"][0]["net_profit"]
    assert f"{first['net_profit']:,.2f}" in capsys.readouterr().out
    assert len(first["forecast_errors"]) == 9
    assert {"settings", "data", "seed", "device", "terms"} <= set(first["facts"])


def test_later_bars_change_no_earlier_trade(model, bar_file, tmp_path):
    run_and_read_report(tmp_path / "short", "test", "--model", model, "--bars", bar_file, *FOLD_FLAGS)
    run_and_read_report(tmp_path / "long", "test", "--model", model, "--bars", bar_file, *FOLD_FLAGS[:2])
    short, long = ((tmp_path / name / "trades.csv").read_text().splitlines() for name in ("short", "long"))
    completed_trades = [line for line in short if ",end" not in line]
    assert len(completed_trades) > 2
    assert completed_trades == long[: len(completed_trades)]


def test_in_sample_bars_are_rejected_without_the_flag(model, bar_file, tmp_path, capsys):
    arguments = "test", "--model", model, "--bars", bar_file
    assert run_command(*arguments, "--report", tmp_path / "rejected") == 2
    assert not (tmp_path / "rejected").exists()
    suggested_flags = capsys.readouterr().err.split("start with ")[1].split(",")[0].split()
    assert not run_and_read_report(tmp_path, *arguments, *suggested_flags)["in_sample"]
    report = run_and_read_report(tmp_path, *arguments, "--in-sample")
    assert report["in_sample"]
    assert report["verdict"]["text"].startswith("No verdict")


@pytest.mark.parametrize(
    ("bars", "message"), [(BARS.resample("M5"), "trained on M1 bars, and these are M5"), (BARS[-50:], "to warm up")]
)
def test_incompatible_bars_are_rejected(model, tmp_path, capsys, bars, message):
    write_bars(bars, tmp_path / "incompatible.csv")
    assert run_command("test", "--model", model, "--bars", tmp_path / "incompatible.csv", "--report", tmp_path) == 2
    assert message in capsys.readouterr().err


def test_the_position_scales_with_the_deposit(model, bar_file, tmp_path):
    report = run_and_read_report(tmp_path, "test", "--model", model, "--bars", bar_file, *FOLD_FLAGS, "--deposit", 5e5)
    assert (report["deposit"], report["facts"]["order_rule"]["max_lots"]) == (5e5, 10)


def test_order_rule_settings_are_applied_and_others_rejected(model, bar_file, tmp_path, capsys):
    config = tmp_path / "test.toml"
    arguments = "test", "--model", model, "--bars", bar_file, *FOLD_FLAGS, "--config", config
    config.write_text("MaxSL = 50\nBand = 0.02\n")
    rule = run_and_read_report(tmp_path, *arguments)["facts"]["order_rule"]
    assert (rule["max_sl"], rule["band"]) == (50, 0.02)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Next: neuronet evaluate")
    for text, name in (("commission = 70", "commission"), ("[Terms]\nspread = 1", "Terms"), ("TopK = 3", "TopK")):
        config.write_text(text)
        assert run_command(*arguments, "--report", tmp_path) == 2
        assert name in capsys.readouterr().err


def test_a_model_that_trained_on_later_bars_gets_no_verdict(model):
    agent = Agent.load(model)
    agent.metadata.trained_periods = [[int(BARS.time[1500]), int(BARS.time[-1])]]
    report = run_test(agent, BARS[:1500], start=1000)
    assert report["later_training"]
    assert report["verdict"]["text"].startswith("No verdict: the model trained on later bars")


def test_does_not_replace_the_report_of_evaluate(evaluation, model, bar_file, capsys):
    expected = (evaluation[0] / "report.json").read_bytes()
    assert run_command("test", "--model", model, "--bars", bar_file, *FOLD_FLAGS, "--report", evaluation[0]) == 2
    assert "holds the report of `neuronet evaluate`" in capsys.readouterr().err
    assert (evaluation[0] / "report.json").read_bytes() == expected


def test_accepts_a_frame_and_a_date(evaluation, model):
    frame = BARS[:1500].to_frame()
    report = run_test(model, frame, start=frame.index[1000])
    assert report["net_profit"] == evaluation[1]["runs"][0]["net_profit"]
    assert list(report.equity.index) == list(frame.index[1000:])


def test_report_states_the_predictability_and_the_ridge_baseline(trained_agent_file):
    agent, bars = Agent.load(trained_agent_file), synthetic_market("momentum", count=22_000)
    terms, alpha = terms_for(bars, {"commission": 3.0}), agent.metadata.alpha
    report = run_test(agent, bars, start=20_000, terms=terms, spread=7, max_lots=1)
    findings = report["predictability"]
    assert findings["is_predictable"]
    assert (findings["t_value"], findings["break_even_points"]) == (alpha.t_value, alpha.break_even_points)
    assert (findings["spread_points"], findings["cost_points"]) == (7, pytest.approx(10))
    assert list(findings["contributions"].values()) == sorted(alpha.contributions.values(), reverse=True)
    assert "you pay 10" in printed_summary(report)
    assert "Inputs by contribution" in report._repr_html_()
    assert not any("lots" in warning for warning in report["warnings"])

    positions = compute_ridge_positions(agent.metadata, bars, agent.compute_features(bars), 19_999)
    policy, rule = position_policy(positions.astype(np.float64), 0, 0), OrderRule(1, 1, 1, optional_stops=True)
    expected = backtest(bars, 20_000, policy, terms, rule, spread=7).net_profit
    assert report["comparison"]["ridge regression"]["net_profit"]["1x"] == pytest.approx(expected) != 0


def test_warns_of_an_unfinished_study(model):
    agent = Agent.load(model)
    agent.metadata.training_run.completed_steps -= 1
    assert any("unfinished" in warning for warning in run_test(agent, BARS[:1100], start=1000)["warnings"])


def test_a_locked_directory_is_rejected_before_the_model_is_read(bar_file, tmp_path):
    with lock_output(tmp_path, is_directory=True), ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_test, tmp_path / "missing.safetensors", bar_file, tmp_path)
        with pytest.raises(NeuroNetError, match="another run is writing"):
            future.result()
