import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from experts.cli import main
from experts.Study import Study, study
from experts.StudyOnline import study_online
from neuronet import NeuroNetError
from neuronet.files import lock_output
from tests.agent.compare import have_equal_nets
from tests.conftest import SMALL_SETTINGS
from trajectory.agent.conditions import resolve_conditions
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest
from trajectory.bars.series import PRICE_COLUMNS, format_time, write_bars
from trajectory.features.standard import VOLUME
from trajectory.learning.actor_critic.offline import OfflineTrainer
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for

SHORT_RUN_SETTINGS = SMALL_SETTINGS | {"Samples": 9000}


@pytest.fixture(scope="module")
def bars():
    return synthetic_market("momentum", 3, 4000)


@pytest.fixture(scope="module")
def short_run_agent(bars):
    return study(bars, settings=SHORT_RUN_SETTINGS, quiet=True)


@pytest.fixture
def run_study(tmp_path, bars, capsys):
    """Return a function that runs `neuronet study` and returns its exit status and stderr."""
    write_bars(bars, tmp_path / "bars.csv")
    (tmp_path / "small.toml").write_text("\n".join(f"{name} = {value}" for name, value in SMALL_SETTINGS.items()))

    def run_command(*arguments, model="agent", file="bars.csv"):
        files = {"--model": model, "--bars": file, "--config": "small.toml"}
        status = main(["study", *(f"{flag}={tmp_path / name}" for flag, name in files.items()), *arguments])
        return status, capsys.readouterr().err

    return run_command


def call_before_round(monkeypatch, round_number, callback):
    train_round, calls = OfflineTrainer.train_round, []

    def train_round_with_callback(self):
        calls.append(1)
        if len(calls) == round_number:
            callback(self)
        return train_round(self)

    monkeypatch.setattr(OfflineTrainer, "train_round", train_round_with_callback)


def test_the_seed_determines_every_weight(bars, short_run_agent):
    assert have_equal_nets(short_run_agent, study(bars, settings=SHORT_RUN_SETTINGS, quiet=True))
    assert not have_equal_nets(short_run_agent, study(bars, settings=SHORT_RUN_SETTINGS, seed=1, quiet=True))


def test_a_run_resumed_after_ctrl_c_equals_an_uninterrupted_run(bars, short_run_agent, tmp_path, monkeypatch):
    call_before_round(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        study(bars, tmp_path / "agent", settings=SHORT_RUN_SETTINGS, quiet=True)
    run = Agent.load(tmp_path / "agent").metadata.training_run
    assert 0 < run.completed_steps < run.total_steps
    resumed = study(bars, tmp_path / "agent", quiet=True)
    assert have_equal_nets(resumed, short_run_agent)
    assert resumed.metadata.loss_curves == short_run_agent.metadata.loss_curves


def test_a_non_finite_loss_saves_the_last_committed_weights(bars, tmp_path, monkeypatch):
    committed_weights = {}

    def inject_nan(trainer):
        committed_weights.update(trainer.agent.nets["actor"].weights())
        trainer._next_samples["unit"][100] = np.nan

    call_before_round(monkeypatch, 2, inject_nan)
    with pytest.raises(NeuroNetError, match="critic loss is not finite"):
        study(bars, tmp_path / "agent", settings=SHORT_RUN_SETTINGS, quiet=True)
    saved = Agent.load(tmp_path / "agent")
    assert saved.metadata.training_run.completed_steps * saved.metadata.training_run.batch_size == 4096
    assert all(
        np.array_equal(saved.nets["actor"].weights()[name], committed_weights[name]) for name in committed_weights
    )


def test_no_bar_after_to_affects_training(run_study, bars, tmp_path):
    later = np.arange(len(bars)) >= 3000
    prices = {name: getattr(bars, name) + 0.05 * later for name in ("open", "high", "low", "close")}
    write_bars(replace(bars, **prices, spread=bars.spread + 20 * later), tmp_path / "other.csv")
    for model, file in ("one", "bars.csv"), ("two", "other.csv"):
        assert run_study("--samples", "500", "--to", format_time(bars.time[3000]), model=model, file=file)[0] == 0
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()
    assert Agent.load(tmp_path / "one").metadata.trained_periods == [[bars.time[0], bars.time[2999]]]


def test_a_model_is_trained_further_and_never_replaced(run_study, tmp_path):
    assert run_study("--samples", "500")[0] == 0
    first = (tmp_path / "agent").read_bytes()
    for arguments, expected, text in [
        (["--samples", "500"], 0, "has finished"),
        (["--arch", "aceformer"], 2, "cannot change architecture from lightgts"),
        (["--seed", "4"], 2, "cannot change seed from 0 to 4"),
        (["--timeframe", "M5"], 2, "trained on M1"),
    ]:
        status, stderr = run_study(*arguments)
        assert status == expected and text in stderr
        assert (tmp_path / "agent").read_bytes() == first
    assert "Resuming" in run_study("--samples", "1000")[1]
    assert Agent.load(tmp_path / "agent").metadata.loss_curves["samples"] == [512, 1024]


def test_another_file_at_the_model_path_is_not_overwritten(run_study, tmp_path):
    (tmp_path / "agent").write_text("notes")
    status, stderr = run_study()
    assert status == 2 and "not a model file" in stderr
    assert (tmp_path / "agent").read_text() == "notes"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "2023-11-15T03:00"], "too few bars"),
        (["--arch", "lstm"], "no architecture 'lstm'"),
        (["--samples", "0"], "at least 1"),
        (["--seed", "-1"], "seed"),
        (["--trajectories", "pool"], "either --bars or --trajectories"),
    ],
)
def test_invalid_input_is_reported_and_creates_no_model(run_study, tmp_path, arguments, message):
    status, stderr = run_study(*arguments)
    assert status == 2 and message in stderr.splitlines()[-1]
    assert not (tmp_path / "agent").exists()


def test_new_passes_over_the_same_bars_are_learned(run_study, tmp_path):
    pool, model = ["--trajectories", str(tmp_path / "pool")], ["--model", str(tmp_path / "agent")]
    for runs_research, samples in (True, [64]), (False, [64]), (True, [64, 128]):
        if runs_research:
            assert main(["research", *pool, "--bars", str(tmp_path / "bars.csv"), "--passes", "1"]) == 0
        assert main(["study", *pool, *model, "--config", str(tmp_path / "small.toml"), "--samples", "64"]) == 0
        assert Agent.load(tmp_path / "agent").metadata.loss_curves["samples"] == samples


def test_a_finished_model_stores_new_limits(run_study, tmp_path):
    assert run_study("--samples", "500")[0] == 0
    before = Agent.load(tmp_path / "agent")
    assert run_study("--samples", "500", "--deposit", "5000", "--max-lots", "0.05")[0] == 0
    after = Agent.load(tmp_path / "agent")
    assert (after.metadata.deposit, after.metadata.rule.max_lots) == (5000, 0.05) and have_equal_nets(before, after)


def test_a_directory_is_rejected_as_the_model_path(run_study, tmp_path):
    status, stderr = run_study(model=".")
    assert status == 2 and "is a directory" in stderr
    with pytest.raises(NeuroNetError, match="is a directory"):
        Study(f"{tmp_path}/new/")


def test_a_fixed_spread_applies_only_to_its_symbol(bars, tmp_path):
    def train_and_get_spread(symbol, **conditions):
        renamed_bars = replace(bars, symbol=symbol)
        return study(
            renamed_bars, tmp_path / "agent", settings=SMALL_SETTINGS | {"Samples": 32}, quiet=True, **conditions
        ).metadata.spread

    assert train_and_get_spread("EURUSD", spread=2) == train_and_get_spread("EURUSD.m") == 2
    agent = Agent.load(tmp_path / "agent")
    study_online(agent, replace(bars[:400], symbol="GBPUSD"), quiet=True)
    assert agent.metadata.spread is None and train_and_get_spread("GBPUSD") is None


def test_training_on_another_price_scale_is_rejected(bars, trained_agent_file, tmp_path):
    model_path = shutil.copy(trained_agent_file, tmp_path / "agent")
    scaled_bars = replace(bars, **{name: getattr(bars, name) * 100 for name in PRICE_COLUMNS})
    for train in (
        lambda: study(scaled_bars, model_path),
        lambda: study_online(Agent.load(model_path), scaled_bars, out=model_path),
    ):
        with pytest.raises(NeuroNetError, match="20 times apart"):
            train()
    assert model_path.read_bytes() == trained_agent_file.read_bytes()


def test_the_volume_forecast_is_zero_for_bars_without_volume(bars):
    bars_without_volume = replace(bars, tick_volume=bars.tick_volume * 0)
    forecast = study(bars_without_volume, settings=SMALL_SETTINGS | {"Samples": 32}, quiet=True).forecast(
        bars_without_volume, np.array([2000, 3000])
    )
    assert np.flatnonzero(~forecast.any((0, 1))).tolist() == [VOLUME]


def test_later_bars_change_no_earlier_decision(trained_agent_file):
    agent, bars = Agent.load(trained_agent_file), synthetic_market("momentum", 9, 3000)
    other = synthetic_market("cycle", 9, 3000)
    columns = ("open", "high", "low", "close", "tick_volume")
    changed = replace(bars, **{c: np.append(getattr(bars, c)[:2000], getattr(other, c)[2000:]) for c in columns})
    complete, truncated, modified = (
        backtest(b, 500, agent.create_policy(b), agent.metadata.terms, agent.metadata.rule).actions
        for b in (bars, bars[:2000], changed)
    )
    assert complete[:, 0].std() > 0.1
    assert np.array_equal(complete[:1500], truncated) and np.array_equal(complete[:1500], modified[:1500])
    assert not np.array_equal(complete[1500:], modified[1500:])


def test_act_equals_decide(trained_agent_file, bars):
    agent, account = Agent.load(trained_agent_file), np.zeros(13, np.float32)
    with pytest.raises(NeuroNetError, match="use decide"):
        agent.act(account)
    agent.metadata.alpha = None
    window, times = (
        agent.compute_features(bars)[::-1][: SMALL_SETTINGS["HistoryBars"]],
        bars.time[::-1][: SMALL_SETTINGS["HistoryBars"]],
    )
    np.testing.assert_allclose(
        agent.act(account, window, times.astype(np.uint32)), agent.decide(bars, account), atol=1e-3
    )


def test_loading_and_saving_reproduces_the_file(trained_agent_file, tmp_path):
    model_path = shutil.copy(trained_agent_file, tmp_path)
    Agent.load(model_path).save(model_path)
    assert trained_agent_file.read_bytes() == (tmp_path / trained_agent_file.name).read_bytes()


def test_sigterm_saves_a_checkpoint_that_is_named_unfinished(run_study, bars, tmp_path, monkeypatch):
    call_before_round(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGTERM))
    assert run_study("--samples", "9000")[0] == 128 + signal.SIGTERM
    assert "unfinished: it stopped after 128 of 282 steps" in Agent.load(tmp_path / "agent").validate_bars(bars)[0]
    assert run_study()[0] == 0
    assert Agent.load(tmp_path / "agent").validate_bars(bars) == [] and not list(tmp_path.glob("*previous*"))


def test_further_training_keeps_every_previous_file(run_study, tmp_path):
    contents = []
    for sample_count in "32", "64", "96":
        assert run_study("--samples", sample_count)[0] == 0
        contents.append((tmp_path / "agent").read_bytes())
    assert [(tmp_path / name).read_bytes() for name in ("agent.previous", "agent.previous-2")] == contents[:2]


def test_out_leaves_the_model_and_other_files_unchanged(run_study, bars, tmp_path):
    first_period, out = ["--samples", "32", "--to", format_time(bars.time[2000])], ["--out", str(tmp_path / "out")]
    assert "needs a trained agent" in run_study(*out)[1]
    assert run_study(*first_period)[0] == run_study(*first_period, "--seed", "1", model="other")[0] == 0
    expected = {name: (tmp_path / name).read_bytes() for name in ("agent", "other")}
    assert run_study(*out, "--samples", "32")[0] == 0
    assert Agent.load(tmp_path / "out").metadata.trained_periods == [[bars.time[0], bars.time[-1]]]
    assert "has finished" in run_study(*out)[1]
    assert "trained on other bars" in run_study(*out, *first_period)[1]
    assert "holds another model" in run_study("--out", str(tmp_path / "other"))[1]
    assert {name: (tmp_path / name).read_bytes() for name in expected} == expected


def test_a_locked_model_is_rejected_before_training(run_study, tmp_path):
    with lock_output(tmp_path / "agent"), ThreadPoolExecutor(1) as executor:
        status, stderr = executor.submit(run_study).result()
    assert status == 2 and "another run is writing" in stderr


def test_a_finished_model_stores_new_terms_and_rejects_new_loss_weights(run_study, tmp_path):
    assert run_study("--samples", "32")[0] == 0
    settings_text = (tmp_path / "small.toml").read_text()
    (tmp_path / "small.toml").write_text(f"{settings_text}\nBand = 0.1\n[terms]\ncommission = 70")
    assert "Stored without training" in run_study()[1]
    metadata = Agent.load(tmp_path / "agent").metadata
    assert (metadata.terms.commission, metadata.rule.band) == (70, 0.1)
    (tmp_path / "small.toml").write_text(f"{settings_text}\nCostWeight = 2")
    status, stderr = run_study()
    assert status == 2 and "CostWeight would have no effect" in stderr


def test_a_sample_count_applies_to_one_run(bars, tmp_path, capsys):
    study(bars[:2000], tmp_path / "agent", settings=SMALL_SETTINGS | {"Samples": 32, "Steps": 5}, quiet=True)
    assert study(bars, tmp_path / "agent").metadata.training_run.total_steps == 5
    assert "using the model's Batch = 32, Steps = 5" in capsys.readouterr().err


def test_each_symbol_keeps_its_terms_profile_and_periods(bars, tmp_path):
    euro_bars, pound_bars = replace(bars[:2000], symbol="EURUSD"), replace(bars[2000:], symbol="GBPUSD")
    options = {"settings": SMALL_SETTINGS | {"Samples": 32}, "quiet": True}
    study(euro_bars, tmp_path / "agent", terms=terms_for(euro_bars, {"commission": 70}), max_lots=0.05, **options)
    study(pound_bars, tmp_path / "agent", **options)
    agent = Agent.load(tmp_path / "agent")
    assert agent.validate_bars(euro_bars) == agent.validate_bars(pound_bars) == []
    euro, pound = (resolve_conditions(agent.metadata, symbol_bars) for symbol_bars in (euro_bars, pound_bars))
    assert (euro.terms.commission, pound.terms.commission, euro.fit_order_rule(bars).max_lots) == (70, 0, 0.05)
    assert agent.metadata.periods_by_symbol["GBPUSD"] == [[bars.time[2000], bars.time[-1]]]


def test_the_last_line_is_a_test_command_that_runs(bars, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_bars(bars, "my bars.csv")
    Path("small.toml").write_text("\n".join(f"{name} = {value}" for name, value in SMALL_SETTINGS.items()))
    flags = ["--bars", "my bars.csv", "--config", "small.toml", "--samples", "32", "--to", format_time(bars.time[3000])]
    assert main(["study", "--model", "agent", *flags]) == 0
    next_command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert next_command[:3] == ["Next:", "neuronet", "test"] and main(next_command[2:]) == 0
