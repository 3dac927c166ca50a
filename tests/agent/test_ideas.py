"""The example of docs/ideas.md, run unchanged, and the errors for missing or invalid plugins."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from experts.cli import main
from experts.Study import study
from neuronet import NeuroNetError
from tests.conftest import SMALL_SETTINGS
from trajectory import ideas
from trajectory.agent.model import Agent
from trajectory.architectures.lightgts import CreateDescriptions
from trajectory.backtest.loop import backtest
from trajectory.bars.series import write_bars
from trajectory.synthetic import synthetic_market

DOC_PAGE = (Path(__file__).parents[2] / "docs" / "ideas.md").read_text(encoding="utf-8")
CODE_BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", DOC_PAGE, re.DOTALL))
STUDY_ARGUMENTS, TEST_ARGUMENTS = (line.split()[1:] for line in CODE_BLOCKS["sh"].splitlines())


@pytest.fixture(autouse=True)
def clear_registries():
    yield
    for registry in ideas.feature, ideas.reward, ideas.architecture:
        registry.clear()


def test_the_example_learns_a_signal_that_only_its_column_holds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    walk = synthetic_market("walk", 1, 28_000)
    future_move = np.convolve(walk.close - walk.open, np.ones(8))[8:]  # the next eight bars' move: the injected signal
    bars = replace(walk, extra={"sentiment": np.append(future_move, 0) * 1e4})
    write_bars(bars, "bars.csv")
    Path("ideas.py").write_text(CODE_BLOCKS["python"])
    Path("ideas.toml").write_text(CODE_BLOCKS["toml"])
    assert main([*STUDY_ARGUMENTS, "--samples", "40000"]) == main(TEST_ARGUMENTS) == 0
    agent = Agent.load("mine.safetensors")
    assert (agent.metadata.arch, agent.metadata.feature_functions, agent.metadata.required_columns) == (
        "pooled",
        ["london_session"],
        ["sentiment"],
    )
    assert (
        backtest(bars, 24_000, agent.create_policy(bars), agent.metadata.terms, agent.metadata.rule).net_profit > 1000
    )

    ideas.reward.clear()
    assert main([*STUDY_ARGUMENTS[:1], *STUDY_ARGUMENTS[5:], "--samples", "50000"]) == 2
    assert "needs your reward 'cautious'" in capsys.readouterr().err
    ideas.feature.clear()
    assert main([*TEST_ARGUMENTS[:1], *TEST_ARGUMENTS[3:]]) == 2
    assert "needs your feature 'london_session'" in capsys.readouterr().err
    write_bars(walk, "bars.csv")
    assert main(TEST_ARGUMENTS) == 2
    assert "sentiment" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda bars: np.roll(bars.close, -1), "looks ahead"),
        (lambda bars: bars.close - bars.close.mean(), "looks ahead"),
        (lambda bars: bars.close[1:], "one value for each"),
        (lambda bars: np.where(np.arange(len(bars)) == 700, np.nan, 1), "has no value at"),
    ],
)
def test_an_invalid_feature_is_rejected(function, message):
    ideas.feature["custom"] = function
    with pytest.raises(NeuroNetError, match=message):
        study(synthetic_market("walk", 0, 2000), settings=SMALL_SETTINGS | {"Features": ["custom"]}, quiet=True)


def test_a_shape_mismatch_between_nets_is_reported():
    @ideas.architecture
    def describe_truncated_actor(settings):
        nets = CreateDescriptions(settings)
        return nets | {"actor": nets["actor"][:-2]}

    with pytest.raises(NeuroNetError, match="actor's output has 12 values, expected 6"):
        study(synthetic_market("walk", 0, 2000), arch="describe_truncated_actor", settings=SMALL_SETTINGS, quiet=True)
