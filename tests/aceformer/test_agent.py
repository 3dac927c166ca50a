from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.learning import score_agent
from experts.Study import study
from neuronet.builder import build_layers
from trajectory.architectures import build_descriptions, build_settings
from trajectory.features.standard import RSI
from trajectory.synthetic import synthetic_market

SMALL = {"NSkills": 8, "ACEEMD": True, "Samples": 20_000, "Batch": 32}
TRAINING_BAR_COUNT, TEST_BAR_COUNT = 30_000, 6000


def compute_layer_sizes(overrides=None):
    nets = build_descriptions("aceformer", build_settings("aceformer", overrides))
    return {name: [layer.Neurons() for layer in build_layers(layers)] for name, layers in nets.items()}


def train_agent(kind):
    bars = synthetic_market(kind, count=TRAINING_BAR_COUNT + TEST_BAR_COUNT)
    return study(bars[:TRAINING_BAR_COUNT], arch="aceformer", settings=SMALL, quiet=True), bars


@pytest.fixture(scope="module")
def cycle_run():
    return train_agent("cycle")


def test_layer_sizes_match_the_article():
    blocks = [3840, 9600, 1920, 1920], [1920, 2880, 960, 960], [960, 1440, 480, 480]
    assert compute_layer_sizes() == {
        "encoder": [1080, 1080, 3840, 3840, *np.ravel(blocks), 480, 1920, 480, 480, 135, 135],
        "actor": [12, 12, 12, 256, 256, 6],
        "director": [6, 6, 6, 256, 256, 1],
        "critic": [6, 6, 6, 256, 256, 1],
    }


@pytest.mark.parametrize("denoised", [False, True])
def test_an_odd_window_and_a_custom_feature_are_supported(denoised):
    encoder = compute_layer_sizes({"HistoryBars": 37, "Features": ["x"], "ACEEMD": denoised})["encoder"]
    assert len(encoder) == 22 + denoised
    assert (encoder[0], encoder[build_settings("aceformer").LatentLayer], encoder[-1]) == (370, 32 * 5, 150)


def test_it_earns_half_of_the_reference_strategy_out_of_sample(cycle_run):
    agent, bars = cycle_run
    result = score_agent(agent, "cycle", bars, TRAINING_BAR_COUNT)
    assert result["points"] > result["reference"] / 2 > 0
    assert min(result["long"], result["short"]) > 0.3


def test_the_teacher_does_not_make_it_trade_noise():
    agent, bars = train_agent("walk")
    assert agent.metadata.loss_curves["teacher"]
    assert score_agent(agent, "walk", bars, TRAINING_BAR_COUNT)["size"] < 0.01


def test_forecasts_are_in_the_features_units(cycle_run):
    agent, bars = cycle_run
    rows = np.arange(TRAINING_BAR_COUNT, TRAINING_BAR_COUNT + 2000)
    expected = agent.compute_features(bars)[rows + 1]
    error = (agent.forecast(bars, rows)[:, 0] - expected) / expected.std(axis=0)
    assert np.abs(error.mean(axis=0)).max() < 0.5
    assert np.square(error[:, RSI]).mean() < 0.8


def test_later_bars_change_no_earlier_latent(cycle_run):
    agent, bars = cycle_run
    bars, other, last = bars[:1000], synthetic_market("walk", count=1000), 700
    names = "open", "high", "low", "close", "tick_volume"
    spliced = {name: np.append(getattr(bars, name)[: last + 1], getattr(other, name)[last + 1 :]) for name in names}
    rows = np.arange(last - 50, last + 2)
    z, changed = agent.create_encoder(bars)(rows), agent.create_encoder(replace(bars, **spliced))(rows)
    assert_array_equal(changed[:-1], z[:-1])
    assert (changed[-1] != z[-1]).any()
