import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import CNet, defNeuronACEEMD, defNeuronBaseOCL
from tests.layers.checker import describe_layer
from tests.reference.aceemd import sift_series
from trajectory.features.standard import bar_features
from trajectory.synthetic import synthetic_market

BARS, CHANNELS = 120, 9


@pytest.fixture(scope="module")
def denoise():
    net = CNet(
        [
            describe_layer(defNeuronBaseOCL, count=BARS * CHANNELS),
            describe_layer(defNeuronACEEMD, count=BARS, window=CHANNELS),
        ]
    )
    return lambda windows: net.predict(windows).reshape(windows.shape)


@pytest.fixture(scope="module")
def windows():
    features = bar_features(synthetic_market("cycle", count=3000))
    return features[np.arange(500, 3000, 125)[:, None] - np.arange(BARS)]


def test_the_reference_gives_a_worked_example():
    denoised, passes = sift_series(np.array([1.0, 3, 2, 5, 4, 6, 3, 4, 2, 5]))
    assert_allclose(denoised, [1, 2.5457, 2.5394, 4.5234, 4.4532, 5.4972, 3.5545, 3.4637, 2.3759, 5], atol=5e-5)
    assert passes == 2


def test_windows_of_features_match_scipy(denoise, windows):
    expected = np.apply_along_axis(lambda series: sift_series(series[::-1])[0][::-1], 1, windows.astype(float))
    span = np.ptp(windows, axis=1, keepdims=True)
    assert np.abs((expected - windows) / span).max(axis=1).min() > 0.001
    assert_allclose(denoise(windows) / span, expected / span, rtol=0, atol=1e-5)


def test_a_window_is_denoised_without_the_later_ones(denoise, windows):
    changed = windows.copy()
    changed[7:] = windows[7:, ::-1]
    assert_array_equal(denoise(changed)[:7], denoise(windows)[:7])


def test_both_ends_are_unchanged(denoise, windows):
    assert_array_equal(denoise(windows)[:, [0, -1]], windows[:, [0, -1]])


@pytest.mark.parametrize("shape", [np.zeros_like, np.ones_like, np.sqrt, lambda t: (t - 50) ** 2, lambda t: t // 7])
def test_a_series_without_a_peak_or_a_trough_is_unchanged(denoise, windows, shape):
    constant_windows = np.broadcast_to(shape(np.arange(BARS, dtype=np.float32))[:, None], windows.shape)
    assert_array_equal(denoise(constant_windows), constant_windows)


def test_a_level_only_shifts_the_result(denoise):
    """Rounding at the knots would create false extrema. Near the level 0 the sifting may stop a pass sooner."""
    noise = np.random.default_rng(0).integers(-500, 500, (20, BARS, CHANNELS)).astype(np.float32)
    assert_allclose(denoise(noise + 3000) - 1000, denoise(noise + 2000), rtol=0, atol=0.01)
