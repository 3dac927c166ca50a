"""SEAL's files as format version 1 stored them."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from trajectory.seal.adapter_metadata import AdapterMetadata
from trajectory.seal.dataset import load_dataset
from trajectory.seal.model import SealModel

DATA = Path(__file__).parent / "data"


def assert_contains(actual, expected):
    """Every stored key of `expected` has its value in `actual`, which may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def test_seal_model_keeps_every_field_and_output():
    expected, model = json.loads((DATA / "seal_expected.json").read_bytes()), SealModel.load(DATA / "seal.model")
    assert_contains(msgspec.to_builtins(model.metadata), expected["facts"])
    assert [len(model.priority), model.priority.sum()] == pytest.approx(expected["priority"])
    states = np.array(expected["state"])
    inputs, _ = model.build_inputs(np.ones(len(states), int), states)
    for net, outputs in zip((*model.population, model.adversary), expected["outputs"], strict=True):
        np.testing.assert_allclose(net(inputs), outputs, atol=1e-5)
    sides, confidence, is_in_range = model.predict_sides("GBPUSD", states)
    assert (sides.tolist(), is_in_range.tolist()) == (expected["sides"], expected["in_range"])
    np.testing.assert_allclose(confidence, expected["confidence"], atol=1e-5)


def test_adapter_metadata_and_dataset_keep_every_field(tmp_path):
    path = shutil.copy(DATA / "seal_adapter.json", tmp_path / "seal.json")
    assert msgspec.to_builtins(AdapterMetadata.load(tmp_path)) == json.loads(path.read_bytes())
    lines = (DATA / "seal_dataset.jsonl").read_bytes().splitlines()
    assert msgspec.to_builtins(load_dataset(DATA / "seal_dataset.jsonl")) == list(map(json.loads, lines))
