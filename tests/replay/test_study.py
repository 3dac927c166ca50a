import pytest

from experts.cli import main
from tests.conftest import SMALL_SETTINGS
from trajectory.agent.model import Agent
from trajectory.replay.research import record_policy_passes
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("momentum", 0, 1000)
BD_FLAGS = ["--symbol", "SYNTHETIC", "--timeframe", "M1", "--spread", "5"]


@pytest.mark.parametrize("name, flags", [("pool", []), ("pool.bd", BD_FLAGS)])
def test_the_study_command_trains_from_either_format(name, flags, tmp_path):
    record_policy_passes(BARS, pool := tmp_path / name, passes=2)
    (config := tmp_path / "small.toml").write_text(
        "\n".join(f"{key} = {value}" for key, value in SMALL_SETTINGS.items())
    )
    arguments = "study", "--trajectories", pool, "--model", tmp_path / "agent", "--config", config, "--samples", 320
    assert main([*map(str, arguments), *flags]) == 0
    agent = Agent.load(tmp_path / "agent")
    assert (agent.metadata.loss_curves["samples"][-1], agent.metadata.terms.symbol, agent.metadata.timeframe) == (
        320,
        "SYNTHETIC",
        60,
    )
    ((first, last),) = agent.metadata.trained_periods
    assert first <= BARS.time[420] and abs(last - BARS.time[-1]) <= 180
