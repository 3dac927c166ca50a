import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from experts.cli import main
from neuronet import CBufferFloat, CNet
from tests.api import article
from tests.api.nets import PLAIN
from tests.nnw.original import HEADER, OriginalSerializer
from trajectory.agent.model import Agent
from trajectory.agent.nets import AgentNets
from trajectory.architectures import build_descriptions, build_settings

FILE_SUFFIXES = {"encoder": "Enc", "actor": "Act", "director": "Drc", "critic": "Crt", "frc0": "Frc0", "frc2": "Frc2"}


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """A function that runs the command in an empty directory and returns its exit status and stderr."""
    monkeypatch.chdir(tmp_path)
    prices = 1.1 + np.random.default_rng(0).normal(0, 1e-4, 401).cumsum()
    times = np.datetime64("2024-01-02T00:00:00") + np.timedelta64(60, "s") * np.arange(400)
    rows = (
        f"{t},{a:.5f},{max(a, b) + 1e-4:.5f},{min(a, b) - 1e-4:.5f},{b:.5f}"
        for t, a, b in zip(times, prices, prices[1:], strict=False)
    )
    (tmp_path / "EURUSD.csv").write_text("\n".join(["time,open,high,low,close", *rows]))
    return lambda command_line: (main(["convert", *command_line.split()]), capsys.readouterr().err)


def write_original_file(path, descriptions):
    net = CNet(descriptions)
    path.write_bytes(OriginalSerializer(net.weights()).pack_net(net.descriptions()))
    return net.weights()


def load_net(path):
    net = CNet()
    net.Load(path)
    return net


def test_exact_net_round_trips(convert, tmp_path):
    weights = write_original_file(tmp_path / "a.NNW", PLAIN)
    assert convert("a.NNW b") == convert("b c.nnw") == (0, "")
    for name in "b", "c.nnw":
        assert_equal(load_net(name).weights(), weights)
        assert CNet().Load(name) == HEADER


def test_differing_net_requires_warm_start_and_is_not_written(convert, tmp_path):
    weights = write_original_file(tmp_path / "a.nnw", article.describe_actor())
    for command_line, expected in ("a.nnw b", 2), ("a.nnw b --warm-start", 0), ("b c.nnw --warm-start", 2):
        status, stderr = convert(command_line)
        assert status == expected and (tmp_path / command_line.split()[1]).exists() == (status == 0)
        assert "layer 2 (CNeuronCrossDMHAttention)" in stderr and "layer 6 (CVAE)" in stderr and stderr.count("\n") == 1
    assert_array_equal(load_net("b").weights()["2.blocks.1.cross.key"], weights["2.blocks.1.cross.key"])


@pytest.mark.parametrize(
    "command_line, reason",
    [
        ("a.nnw EURUSD.csv", "exists"),
        ("a.nnw a.nnw", "exists"),
        ("none.nnw b", "there is no .nnw file"),
        ("none b.nnw", "there is no model file"),
        ("EURUSD.csv b.nnw", "not a model file"),
        ("buffer b.nnw", "has no .nnw format"),
        ("a.nnw b --net actor", "is not an agent"),
        ("a.nnw b --bars EURUSD.csv", "name an expert's encoder"),
        ("noEnc.nnw b --bars EURUSD.csv", "there is no .nnw file"),
    ],
)
def test_rejected_command_changes_no_file(command_line, reason, convert, tmp_path):
    write_original_file(tmp_path / "a.nnw", PLAIN)
    CBufferFloat([1]).Save("buffer")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, stderr = convert(command_line)
    assert status == 2 and reason in stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_force_replaces_target(convert, tmp_path):
    weights = write_original_file(tmp_path / "a.nnw", PLAIN)
    CNet(PLAIN).Save("b")
    assert convert("a.nnw b --force")[0] == 0
    assert_equal(load_net("b").weights(), weights)


@pytest.mark.parametrize("arch", ["lightgts", "aceformer"])
def test_expert_files_convert_to_agent(arch, convert, tmp_path):
    nets = build_descriptions(arch, build_settings(arch, {"ACEEMD": False}))
    saved_weights = {
        name: write_original_file(tmp_path / f"My{FILE_SUFFIXES[name]}.nnw", nets[name])
        for name in nets.keys() & FILE_SUFFIXES
    }
    status, stderr = convert("MyEnc.nnw agent --bars EURUSD.csv")
    assert status == 2 and "--warm-start" in stderr and "critic layer 2" in stderr
    (tmp_path / "denoised.toml").write_text("ACEEMD = true")
    status, stderr = convert("MyEnc.nnw agent --bars EURUSD.csv --warm-start --config denoised.toml")
    assert status == 0 and "critic layer 2" in stderr and ("no file for the frc1" in stderr) == (arch == "lightgts")

    agent = Agent.load("agent")
    assert (agent.metadata.arch, agent.metadata.timeframe, agent.metadata.trained_periods) == (
        arch,
        60,
        [[0, HEADER[3]]],
    )
    initial_nets = AgentNets.from_architecture(arch, agent.settings, agent.nets.device, agent.metadata.seed)
    for name, weights in saved_weights.items():
        weights_after, initial_weights = agent.nets[name].weights(), initial_nets[name].weights()
        for (array, actual), expected in zip(weights_after.items(), weights.values(), strict=True):
            if array.endswith((".gamma", ".beta", ".kl")):
                assert_array_equal(actual, initial_weights[array], f"{name} {array}")
            elif not array.endswith(".var"):
                assert_array_equal(actual, expected, f"{name} {array}")

    status, stderr = convert("agent back.nnw")
    assert status == 2 and "neuronet trade" in stderr and "actor layer 2" in stderr
    assert convert("agent back.nnw --net actor")[0] == convert("agent back.nnw --net none")[0] == 2
    assert convert("agent actor --net actor")[0] == convert("agent latent.nnw --net latent")[0] == 0
    assert_equal(load_net("actor").weights(), agent.nets["actor"].weights())


def test_size_mismatch_names_the_field(convert, tmp_path):
    write_original_file(tmp_path / "MyEnc.nnw", article.describe_encoder())
    (tmp_path / "short.toml").write_text("HistoryBars = 60")
    status, stderr = convert("MyEnc.nnw agent --bars EURUSD.csv --warm-start --config short.toml")
    assert status == 2 and "layer 0 has count 1080, expected 540" in stderr
    assert convert("MyEnc.nnw agent --bars EURUSD.csv --warm-start")[0] == 0
