import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuronet.errors import NeuroNetError
from tests.seal.helpers import make_m15_bars
from trajectory.bars.series import parse_time
from trajectory.seal.calibration import fit_calibration
from trajectory.seal.dataset import build_dataset, load_dataset, save_dataset
from trajectory.seal.indicators import compute_indicators
from trajectory.seal.prompts import is_unparsable_prefix, parse_reply
from trajectory.seal.settings import SealSettings
from trajectory.synthetic import synthetic_market

MARKETS = {"A": make_m15_bars(seed=1, symbol="A"), "B": make_m15_bars(seed=2, bar_count=2400, symbol="B")}


def build_examples(**settings):
    return build_dataset([(bars, 0) for bars in MARKETS.values()], SealSettings(finetune_samples=200, **settings))


EXAMPLES = build_examples()


def test_examples_match_the_bars():
    indicators = {symbol: compute_indicators(bars) for symbol, bars in MARKETS.items()}
    for example in EXAMPLES:
        bars = MARKETS[example.symbol]
        index = bars.index(example.time)
        reply = parse_reply(example.response)
        assert bars.index(example.label_time) == index + 96
        assert reply.target == bars.close[index + 96]
        assert abs(reply.target / bars.close[index] - 1) > 0.0005
        assert (reply.direction == "UP") == (reply.target > bars.close[index]) == (example.change_percent > 0)
        assert example.features == indicators[example.symbol].get_row(index)
    assert len({(example.symbol, example.time) for example in EXAMPLES}) == 200


@pytest.mark.parametrize(("ratio", "train_up_count", "holdout_up_count"), [(1, 80, 20), (3, 120, 30)])
def test_both_splits_are_balanced(ratio, train_up_count, holdout_up_count):
    up_splits = [example.split for example in build_examples(balance_ratio=ratio) if example.change_percent > 0]
    assert (up_splits.count("train"), up_splits.count("holdout")) == (train_up_count, holdout_up_count)


def test_no_label_reaches_the_holdout_or_the_boundary():
    labels = [parse_time(e.label_time) for e in EXAMPLES if e.split == "train"]
    assert max(labels) < min(parse_time(e.time) for e in EXAMPLES if e.split == "holdout")
    assert all(parse_time(e.label_time) < parse_time(e.boundary) == MARKETS["A"].time[-1] + 900 for e in EXAMPLES)


def test_dataset_round_trips(tmp_path):
    save_dataset(EXAMPLES, tmp_path / "d.jsonl")
    assert load_dataset(tmp_path / "d.jsonl") == EXAMPLES


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 2, "prompt": None}, "upgrade"),
        ({"prompt": 1}, "line 1"),
        ({"split": "holdout"}, "into the holdout"),
        ({"boundary": "2020-01-01"}, "crosses the forward boundary"),
    ],
)
def test_damaged_or_leaking_dataset_is_rejected(tmp_path, edit, message):
    path = tmp_path / "d.jsonl"
    save_dataset(EXAMPLES, path)
    first, *rest = path.read_text().splitlines()
    path.write_text("\n".join([json.dumps(json.loads(first) | edit), *rest]))
    with pytest.raises(NeuroNetError, match=message):
        load_dataset(path)


@given(st.binary(max_size=200))
def test_any_bytes_give_a_clear_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "noise.jsonl"
    path.write_bytes(data)
    with pytest.raises(NeuroNetError):
        load_dataset(path)


@pytest.mark.parametrize(
    ("bars", "message"), [(synthetic_market("walk", 0, 900), "M15"), (make_m15_bars(bar_count=650), "too few")]
)
def test_unsuitable_bars_are_rejected(bars, message):
    with pytest.raises(NeuroNetError, match=message):
        build_dataset([(bars, 0)], SealSettings())


@given(st.sampled_from(EXAMPLES), st.sampled_from([0, 1, 2, 3, -1]), st.text(max_size=20))
def test_a_reply_needs_all_five_parts(example, part, noise):
    lines = example.response.split("\n")
    lines[part] = "x" + noise.replace("\n", "")
    assert parse_reply("\n".join(lines)) is None


@given(st.sampled_from(EXAMPLES), st.integers(0, 300))
def test_only_unparsable_prefixes_stop_generation(example, length):
    assert not is_unparsable_prefix(example.response[:length])
    assert is_unparsable_prefix("The market looks as if it might well rise today" + example.response[:length])


def test_calibration_recovers_the_true_odds():
    rng = np.random.default_rng(0)
    strength = rng.uniform(0, 2, 20_000)
    fitted = fit_calibration(strength, rng.random(20_000) < 1 / (1 + np.exp(-0.7 * strength)), np.arange(20_000) // 100)
    assert fitted.compute_confidence([0, 1, -1]) == pytest.approx([0.5, 0.668, 0.668], abs=0.01)


def test_calibration_allows_for_correlated_signals():
    rng = np.random.default_rng(0)
    block = np.arange(1000) // 100
    fits = [fit_calibration(rng.uniform(0, 2, 1000), (rng.random(10) < 0.5)[block], block) for _ in range(200)]
    assert sum(fit.slope > 0 for fit in fits) <= 6
    assert fit_calibration([], [], []).compute_confidence(3.0) == 0.5
