"""Agents written by the release with format version 1. Never regenerate them: they represent users' files."""

import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose

from experts.Study import study
from trajectory import ideas
from trajectory.agent.model import Agent
from trajectory.bars.series import Bars

DATA_DIRECTORY = Path(__file__).with_name("data")
EXPECTED = json.loads((DATA_DIRECTORY / "agent_expected.json").read_text(encoding="utf-8"))
BAR_COUNTS = 378, 400, 1000


def create_bars(bar_count):
    index = np.arange(bar_count + 1)
    prices = (1.1 + 0.001 * np.sin(index / 7) + 0.0002 * np.sin(index * index)).round(5)
    opens, closes, index = prices[:-1], prices[1:], index[1:]
    highs, lows = np.maximum(opens, closes) + 3e-5, np.minimum(opens, closes) - 2e-5
    columns = 1_700_000_040 + 60 * index, opens, highs, lows, closes, 50.0 + index % 9, np.full(bar_count, 2.0)
    return Bars(*columns, symbol="EURUSD", extra={"sentiment": np.cos(index / 7)})


@pytest.fixture(autouse=True)
def register_feature(monkeypatch):
    monkeypatch.setitem(ideas.feature, "bar_body", lambda bars: np.abs(bars.close - bars.open) * 1e4)


def select_stored_keys(actual, expected):
    """Drop the keys of `actual` that later format versions added."""
    if isinstance(expected, dict):
        return {key: select_stored_keys(actual[key], value) for key, value in expected.items()}
    return actual


def compute_array_checksum(net):
    arrays = sorted(net.export_state()[1].items())
    return hashlib.sha256(b"".join(name.encode() + array.tobytes() for name, array in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("state", EXPECTED)
def test_every_field_and_array_is_loaded(state, is_resaved, tmp_path):
    agent, expected = Agent.load(DATA_DIRECTORY / f"agent_{state}.model"), EXPECTED[state]
    if is_resaved:
        agent.save(tmp_path / "agent")
        agent = Agent.load(tmp_path / "agent")
    assert not agent.settings.AlphaModel and agent.metadata.alpha is None
    metadata = json.loads(msgspec.json.encode(agent.metadata))
    assert select_stored_keys(metadata, expected["metadata"]) == expected["metadata"]
    assert {name: compute_array_checksum(net) for name, net in agent.nets.items()} == expected["array_checksums"]


@pytest.mark.parametrize("state", EXPECTED)
def test_outputs_are_unchanged(state):
    agent, expected, bars = Agent.load(DATA_DIRECTORY / f"agent_{state}.model"), EXPECTED[state], create_bars(1000)
    account = np.linspace(-0.5, 0.5, 13, dtype=np.float32)
    assert_allclose([agent.decide(bars[:count], account) for count in BAR_COUNTS], expected["actions"], atol=1e-4)
    assert_allclose([agent.compute_latent(bars[:count]) for count in BAR_COUNTS], expected["latents"], atol=1e-3)
    forecast_errors = agent.forecast(bars, np.array([400, 999])) - expected["forecasts"]
    assert_allclose(forecast_errors / agent.metadata.feature_stds, 0, atol=1e-3)


def test_an_interrupted_study_resumes(tmp_path):
    model_path = shutil.copy(DATA_DIRECTORY / "agent_interrupted.model", tmp_path)
    metadata = study(create_bars(3000), model_path, quiet=True).metadata
    assert metadata.loss_curves["samples"] == EXPECTED["finished"]["metadata"]["curves"]["samples"]
