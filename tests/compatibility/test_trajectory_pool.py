"""A trajectory pool as format version 1 stored it."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from trajectory.replay.store import load_store

DATA = Path(__file__).parent / "data"


def test_trajectory_pool_keeps_every_field_and_state():
    expected = json.loads((DATA / "trajectory_pool_expected.json").read_bytes())
    store = load_store(DATA / "trajectory_pool.model")
    assert msgspec.to_builtins(store.terms).items() >= expected["terms"].items()
    assert (store.deposit, store.max_lots) == (expected["deposit"], expected["max_lots"])
    for trajectory, expected_pass in zip(store.passes, expected["passes"], strict=True):
        bars = trajectory.series.bars
        assert {name: getattr(bars, name) for name in expected["bars"]} == expected["bars"]
        column_sums = {name: getattr(bars, name).sum() for name in expected["column_sums"]}
        assert column_sums == pytest.approx(expected["column_sums"], rel=1e-13)
        scalars = [expected_pass[name] for name in ("steps", "first_row", "DiscountFactor", "profit")]
        assert [len(trajectory), trajectory.rows[0], trajectory.DiscountFactor, trajectory.profit] == scalars
        for name, sums in expected_pass["array_sums"].items():
            np.testing.assert_allclose(getattr(trajectory, name).astype(float).sum(0), sums, rtol=1e-12)
        for name, values in trajectory[len(trajectory) - 1]._asdict().items():
            np.testing.assert_allclose(values, expected_pass["last_step"][name], rtol=1e-6)
