import signal
from dataclasses import replace

import numpy as np
import pytest

from experts.commands.seal import run_test
from neuronet.errors import NeuroNetError
from tests.seal.helpers import make_m15_bars, make_market_data
from trajectory.seal.decision import SealStrategy
from trajectory.seal.learning import SealTrainer, sample_by_priority, split_transitions
from trajectory.seal.model import SealModel
from trajectory.seal.rewards import build_transitions
from trajectory.seal.settings import SealSettings
from trajectory.seal.train import train_seal
from trajectory.synthetic import synthetic_market

SMALL = {"population": 4, "survivors": 2, "generations": 4}


@pytest.fixture(scope="module")
def training_markets():
    return [make_market_data(make_m15_bars("reversion", bar_count=4000))]


def run_forward_test(kind, path):
    bars, settings = synthetic_market(kind, 7, 22_000), SealSettings()
    model = train_seal([make_market_data(bars[:16_000])], path, settings)
    return run_test(SealStrategy(settings, model), [make_market_data(bars, 16_000)], max_lots=1)


def test_seal_profits_on_an_injected_signal_in_m1_bars(tmp_path):
    report = run_forward_test("reversion", tmp_path / "model")
    assert report["edge"] and report["profit_factor"] > 1.5
    assert min(report["long_trades"], report["short_trades"]) > 30
    assert report["runs"][0]["state_coverage"] > 0.99


def test_seal_holds_on_a_random_walk(tmp_path):
    report = run_forward_test("walk", tmp_path / "model")
    assert report["trades"] == 0 and not report["edge"]
    assert any("stays at 50%" in warning for warning in report["warnings"])


def test_one_state_can_mean_opposite_trades_in_two_symbols(tmp_path):
    markets = [make_market_data(make_m15_bars(kind, 1, 8000, kind)) for kind in ("momentum", "reversion")]
    model = train_seal(markets, tmp_path / "model", SealSettings(**SMALL, generation_steps=150, adversary=False))
    state = build_transitions(markets[:1], model.metadata.settings).state
    overbought_states = state[state[:, 8] < -3]  # three ATRs above the 50-bar average
    assert (
        model.predict_sides("momentum", overbought_states)[0].mean()
        > 0.3
        > -0.3
        > model.predict_sides("reversion", overbought_states)[0].mean()
    )


def test_an_interrupted_run_resumes_to_the_same_bytes(training_markets, tmp_path, monkeypatch):
    settings, commit_round = SealSettings(**SMALL), SealTrainer.commit_round
    train_seal(training_markets, tmp_path / "uninterrupted", settings)

    def commit_and_interrupt(trainer, losses):
        commit_round(trainer, losses)
        if trainer.model.metadata.generation == 2:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SealTrainer, "commit_round", commit_and_interrupt)
        train_seal(training_markets, tmp_path / "resumed", settings)
    assert SealModel.load(tmp_path / "resumed").metadata.generation == 2
    train_seal(training_markets, tmp_path / "resumed", settings)
    expected_bytes = (tmp_path / "uninterrupted").read_bytes()
    assert (tmp_path / "resumed").read_bytes() == expected_bytes

    changes = {
        "the seed from 0 to 1": (training_markets, settings, 1),
        "GAMMA from 0.95 to 0.5": (training_markets, SealSettings(**SMALL, gamma=0.5), 0),
        "bars and costs": ([replace(training_markets[0], spreads=training_markets[0].spreads + 1)], settings, 0),
    }
    for message, (markets, *arguments) in changes.items():
        with pytest.raises(NeuroNetError, match=message):
            train_seal(markets, tmp_path / "uninterrupted", *arguments)
    assert (tmp_path / "uninterrupted").read_bytes() == expected_bytes


def test_curriculum_scales_the_adversary_reward(training_markets, tmp_path):
    rising, fixed, without_adversary = (
        train_seal(training_markets, tmp_path / str(index), SealSettings(**SMALL, **change)).metadata.curves
        for index, change in enumerate(({}, {"curriculum": False}, {"adversary": False}))
    )
    assert rising["difficulty"] == [0, 0.1, 0.2, 0.3] and fixed["difficulty"] == [1] * 4
    assert rising["adversary reward"][0] == 0 < rising["adversary reward"][-1] < fixed["adversary reward"][-1]
    assert not any(without_adversary["adversary reward"])


@pytest.mark.parametrize(("evolution", "lineages"), [(True, 2), (False, 4)])
def test_evolution_replaces_all_but_the_fittest(training_markets, tmp_path, evolution, lineages):
    settings = SealSettings(**SMALL | {"generations": 2}, evolution=evolution, adversary=False, generation_steps=1)
    model = train_seal(training_markets, tmp_path / "model", settings)
    weights = [np.concatenate([w.ravel() for w in member.net.weights().values()]) for member in model.population]
    assert len(np.unique(np.corrcoef(weights) > 0.9, axis=0)) == lineages
    assert len(np.unique(weights, axis=0)) == 4
    assert model.metadata.fitness == sorted(model.metadata.fitness, reverse=True)


def test_importance_weights_undo_the_priorities():
    rng, values = np.random.default_rng(0), np.linspace(0.2, 1.8, 2000)
    rows, weights = map(np.array, zip(*(sample_by_priority(values, 32, rng) for _ in range(300)), strict=True))
    assert all(len(set(batch)) == 32 for batch in rows)
    assert values[rows].mean() > 1.15
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert np.average(values[rows], weights=weights) == pytest.approx(1, abs=0.02)


def test_no_trade_lasts_from_one_part_of_the_split_into_the_next():
    markets = [
        make_market_data(make_m15_bars(seed=seed, bar_count=2500 - 200 * seed, symbol=str(seed))) for seed in (0, 1)
    ]
    transitions = build_transitions(markets, SealSettings(adversary=False))
    training_rows, selection_rows, calibration_rows = split_transitions(transitions, 0.2)
    for earlier, later in ((training_rows, selection_rows), (selection_rows, calibration_rows)):
        assert transitions.time[earlier].max() + 96 * 900 < transitions.time[later].min()
