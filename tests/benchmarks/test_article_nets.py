import numpy as np
import pytest

from benchmarks.article_nets import create_nets, create_training_step
from benchmarks.tables import TOLERANCE

MODEL_NAME = "soft-actor-critic"


def test_timed_step_updates_every_net():
    nets = create_nets(MODEL_NAME, None)
    initial_weights = {name: net.weights()["2"] for name, net in nets.items()}
    create_training_step(MODEL_NAME, nets, 1)()
    for name, net in nets.items():
        assert not np.array_equal(net.weights()["2"], initial_weights[name]), name


def test_outputs_match_baseline(monkeypatch):
    pytest.importorskip("torch")
    from benchmarks import article_baseline

    monkeypatch.setattr(article_baseline.timing, "enable_strict_float32", lambda: None)  # it changes the process's FPU
    differences = article_baseline.prepare_check(MODEL_NAME, None, "cpu")()["differences"]
    assert differences.keys() == {"actor", "critic"}
    assert max(differences.values()) < TOLERANCE
