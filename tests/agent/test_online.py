import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest

from experts.cli import main
from experts.Study import study
from experts.StudyOnline import study_online
from tests.agent.compare import have_equal_nets
from tests.conftest import SMALL_SETTINGS
from trajectory.agent.model import Agent
from trajectory.bars.series import PRICE_COLUMNS, format_time, write_bars
from trajectory.learning.actor_critic.online import OnlineLearner
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("momentum", 4, 2500, start=1_800_000_000)


def fine_tune_copy(path, bars):
    agent = Agent.load(path)
    return agent, study_online(agent, bars, quiet=True)


def test_fine_tuning_is_deterministic_and_causal(trained_agent_file):
    (first_agent, complete), (second_agent, _), (_, truncated) = (
        fine_tune_copy(trained_agent_file, bars) for bars in (BARS, BARS, BARS[:1500])
    )
    assert have_equal_nets(first_agent, second_agent)
    assert np.array_equal(complete.actions[: len(truncated.actions)], truncated.actions)


def test_only_the_actor_and_its_evaluators_are_trained(trained_agent_file):
    before, (after, _) = Agent.load(trained_agent_file), fine_tune_copy(trained_agent_file, BARS)
    for name, net in before.nets.items():
        is_unchanged = all(np.array_equal(w, after.nets[name].weights()[key]) for key, w in net.weights().items())
        assert is_unchanged == (name not in ("actor", "critic", "director"))
    assert after.metadata.trained_periods == [
        *before.metadata.trained_periods,
        [BARS.time[after.warm_up_bars], BARS.time[-1]],
    ]
    assert not np.allclose(after.nets["critic"].weights()["3"], after.nets["twin"].weights()["3"], atol=0.01)


@pytest.fixture
def arguments(trained_agent_file, tmp_path):
    write_bars(BARS, tmp_path / "bars.csv")
    files = {
        "--model": shutil.copy(trained_agent_file, tmp_path),
        "--bars": tmp_path / "bars.csv",
        "--out": tmp_path / "out",
    }
    return ["study-online", *(str(argument) for pair in files.items() for argument in pair)]


def test_ctrl_c_saves_and_the_next_run_resumes(arguments, trained_agent_file, tmp_path, monkeypatch, capsys):
    observe_bar = OnlineLearner.observe_bar

    def observe_bar_and_interrupt(self, source, index, z):
        if index == 1000:
            signal.raise_signal(signal.SIGINT)
        return observe_bar(self, source, index, z)

    monkeypatch.setattr(OnlineLearner, "observe_bar", observe_bar_and_interrupt)
    assert main(arguments) == 130
    monkeypatch.undo()
    assert BARS.time[1000] <= Agent.load(tmp_path / "out").metadata.online_until < BARS.time[1600]
    assert main(arguments) == 0 and "only later bars" in capsys.readouterr().err
    resumed_agent = Agent.load(tmp_path / "out")
    assert resumed_agent.metadata.online_until == resumed_agent.metadata.trained_periods[-1][1] == BARS.time[-1]
    assert (tmp_path / trained_agent_file.name).read_bytes() == trained_agent_file.read_bytes()
    assert have_equal_nets(resumed_agent, fine_tune_copy(trained_agent_file, BARS)[0])


def test_a_run_in_pieces_equals_one_run(arguments, tmp_path):
    assert main([*arguments[:-1], str(tmp_path / "whole")]) == 0
    for end_index in 400, 700, 1301, 1302:
        assert main([*arguments, "--to", format_time(BARS.time[end_index])]) == 0
    assert main(arguments) == 0
    actual, expected = (Agent.load(tmp_path / name) for name in ("out", "whole"))
    assert have_equal_nets(actual, expected) and actual.metadata.alpha == expected.metadata.alpha
    assert actual.metadata.trained_periods == expected.metadata.trained_periods


def test_another_model_at_out_is_not_overwritten(arguments, tmp_path, capsys):
    study(BARS, tmp_path / "out", settings=SMALL_SETTINGS | {"Samples": 32}, quiet=True)
    other = (tmp_path / "out").read_bytes()
    assert main(arguments) == 2 and "holds another model" in capsys.readouterr().err
    assert (tmp_path / "out").read_bytes() == other


def test_in_sample_bars_cause_a_warning(trained_agent_file, capsys):
    agent = Agent.load(trained_agent_file)
    for is_in_sample in False, True:
        study_online(agent, BARS[:400])
        stderr = capsys.readouterr().err
        assert ("already learned" in stderr) == is_in_sample and "Nothing is learned" in stderr


def test_learning_continues_after_the_deposit_is_lost(trained_agent_file, capsys):
    agent = Agent.load(trained_agent_file)
    entry_index = 400 + np.flatnonzero(np.abs(agent.predict(BARS, 400, max_lots=5).position) > 3)[0]
    gap = -0.05 * np.sign(agent.predict(BARS, entry_index, max_lots=5).position.iloc[0])
    prices = {name: getattr(BARS, name) + gap * (np.arange(len(BARS)) > entry_index) for name in PRICE_COLUMNS}
    study_online(agent, replace(BARS, **prices)[: entry_index + 700], entry_index, max_lots=5)
    assert "deposit was lost" in capsys.readouterr().err
    assert agent.compute_weight_checksum(["actor"]) != Agent.load(trained_agent_file).compute_weight_checksum(["actor"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--symbol", "GBPUSD"], "was fine-tuned on SYNTHETIC, and these bars are of GBPUSD"),
        (["--max-lots", "0.01"], "with --max-lots"),
        (["--to", format_time(BARS.time[1000])], "cannot go back"),
    ],
)
def test_a_repeated_period_under_other_conditions_is_rejected(arguments, flags, message, tmp_path, capsys):
    period = ["--from", format_time(BARS.time[2000])]
    assert main([*arguments, *period]) == main([*arguments, *period]) == 0
    expected = (tmp_path / "out").read_bytes()
    assert main([*arguments, *flags, *([] if "--to" in flags else period)]) == 2
    assert message in capsys.readouterr().err and (tmp_path / "out").read_bytes() == expected


def test_fine_tuning_in_place_keeps_the_previous_file(arguments, trained_agent_file, tmp_path):
    assert main([*arguments[:-2], "--to", format_time(BARS.time[400])]) == 0
    assert (tmp_path / "agent.previous.safetensors").read_bytes() == trained_agent_file.read_bytes()
