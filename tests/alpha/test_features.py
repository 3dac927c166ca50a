"""The alpha model's features are causal, have a finite memory and do not depend on the price's scale."""

from dataclasses import replace

import numpy as np
import pytest

from trajectory.bars.context import attach_context
from trajectory.features.groups import LOOKBACK_BARS, iterate_feature_chunks
from trajectory.synthetic import synthetic_market

BARS = attach_context(
    synthetic_market("momentum", 3, 6000), {"OTHER": replace(synthetic_market("walk", 4, 6000), symbol="OTHER")[100:]}
)


def compute_features(bars, start=0):
    custom_features = {"custom": np.sin(bars.time).astype(np.float32)}
    return np.hstack([chunk for _, chunk in iterate_feature_chunks(bars, custom_features, start, len(bars))])


@pytest.mark.parametrize("stop", [1, 2, 50, 420, 5000])
def test_later_bars_change_no_feature(stop):
    np.testing.assert_array_equal(compute_features(BARS[:stop]), compute_features(BARS)[:, :stop])


def test_the_lookback_gives_the_values_of_the_full_history():
    expected = compute_features(BARS)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(compute_features(BARS[-LOOKBACK_BARS:])[:, -1], expected[:, -1])
    np.testing.assert_array_equal(compute_features(BARS, 4321), expected[:, 4321:])
    assert not np.array_equal(compute_features(BARS[1 - LOOKBACK_BARS :])[:, -1], expected[:, -1])


def test_features_do_not_depend_on_the_price_scale():
    prices = {name: getattr(BARS, name) * 1000 for name in ("open", "high", "low", "close")}
    np.testing.assert_allclose(compute_features(replace(BARS, **prices, digits=2)), compute_features(BARS), atol=1e-4)
