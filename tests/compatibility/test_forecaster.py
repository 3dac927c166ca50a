"""Forecaster files of format version 1 load with every field and give the same forecasts."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from trajectory.forecasting.forecaster import Forecaster

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("arch", ["mamba4cast", "lightgts"])
def test_format_1_forecaster(arch):
    expected = json.loads((DATA / "forecaster_expected.json").read_text())[arch]
    expected_outputs = expected.pop("outputs")
    forecaster = Forecaster.load(DATA / f"forecaster_{arch}.model")
    assert {name: msgspec.to_builtins(getattr(forecaster, name)) for name in expected} == expected

    index = np.arange(100)
    values, times = 10 + np.sin(index / 4) + index / 50, 1_704_067_200 + 3600 * index
    forecasts = forecaster.predict(values, times, 3600, np.array([99]), 24)
    outputs = {"mean": forecasts.mean, "low": forecasts.low, "high": forecasts.high} | forecasts.others
    assert outputs.keys() == expected_outputs.keys()
    for name, actual in outputs.items():
        np.testing.assert_allclose(actual[0], expected_outputs[name], atol=1e-4, err_msg=name)
