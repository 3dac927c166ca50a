"""`--arch chimera` through Study, StudyOnline, Test and trade."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from experts.cli import main
from experts.Study import study
from experts.StudyOnline import study_online
from experts.Test import run_test
from neuronet import constants as c
from neuronet.errors import NeuroNetError
from neuronet.net import CNet
from tests.terminal.conftest import install, read_journal  # noqa: F401
from trajectory.architectures import build_descriptions, build_settings
from trajectory.architectures.chimera import ARTICLE_SIZES
from trajectory.backtest.loop import backtest
from trajectory.bars.series import PRICE_COLUMNS
from trajectory.synthetic import synthetic_market

BARS, SPLIT = synthetic_market("momentum", count=24_000), 20_000
SETTINGS = {"AlphaModel": False, "Batch": 32, "Samples": 24_000}


@pytest.fixture(scope="module")
def agent():
    return study(BARS[:SPLIT], arch="chimera", settings=SETTINGS, quiet=True)


def compute_actions(agent, bars):
    return backtest(
        bars, SPLIT, agent.create_policy(bars), agent.metadata.terms, agent.metadata.rule, account_size=12
    ).actions


def test_article_sizes_have_the_article_weight_count():
    descriptions = build_descriptions("chimera", build_settings("chimera", ARTICLE_SIZES))["encoder"]
    encoder = CNet(descriptions)
    normalizations = c.defNeuronBatchNormOCL, c.defNeuronBatchNormWithNoise
    counts = [
        array.size
        for name, array in encoder.weights().items()
        if descriptions[int(name.split(".")[0])].type not in normalizations and ".norm." not in name
    ]
    assert (len(descriptions), encoder.Layer(19).Neurons(), sum(counts)) == (25, 660 * 30, 3_498_187)


def test_invalid_history_length_is_rejected():
    with pytest.raises(NeuroNetError, match="HistoryBars must be a multiple of 12"):
        study(BARS, arch="chimera", settings={"HistoryBars": 100}, quiet=True)


def test_agent_is_profitable_on_injected_momentum(agent):
    assert run_test(agent, BARS, None, SPLIT)["net_profit"] > 0


def test_later_bars_change_no_earlier_decision(agent):
    bars, unchanged_count = BARS[: SPLIT + 600], 300
    factor = np.where(np.arange(len(bars)) < SPLIT + unchanged_count, 1, 1.002)
    changed = replace(bars, **{name: getattr(bars, name) * factor for name in PRICE_COLUMNS})
    expected, actual = compute_actions(agent, bars), compute_actions(agent, changed)
    np.testing.assert_array_equal(actual[:unchanged_count], expected[:unchanged_count])
    assert not np.array_equal(actual[unchanged_count:], expected[unchanged_count:])
    np.testing.assert_array_equal(compute_actions(agent, bars[: SPLIT + 100]), expected[:100])


def test_live_deals_equal_the_backtest(agent, install, tmp_path):  # noqa: F811
    bars, metadata = BARS[SPLIT - 500 : SPLIT + 100], agent.metadata
    terminal = install((bars, metadata.terms), start=500)
    agent.save(tmp_path / "model")
    assert main(["trade", "--model", str(tmp_path / "model"), "--send"]) == 130
    expected = backtest(bars, 500, agent.create_policy(bars), metadata.terms, metadata.rule, account_size=12)
    assert terminal.simulator.deals == [deal for deal in expected.deals if deal.reason != "end"] != []


def test_study_online_updates_the_actor(agent):
    tuned = copy.deepcopy(agent)
    study_online(tuned, BARS[: SPLIT + 620], SPLIT, quiet=True)
    assert tuned.compute_weight_checksum(["actor"]) != agent.compute_weight_checksum(["actor"])
