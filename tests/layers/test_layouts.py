"""Tiles of other widths than the small batches of test_layers.py get on this device."""

import pytest

from neuronet import constants as c
from neuronet import get_device
from tests.layers.checker import check_pass, describe_layer, load_cases, make_case
from tests.layers.layouts import LAYOUTS, create_device_with_layout

MIXED = make_case(
    15,
    describe_layer(c.defNeuronBatchNormWithNoise, count=15, batch=40),
    describe_layer(c.defNeuronConvOCL, window=4, step=3, count=5, window_out=6, activation=c.GELU),
    describe_layer(c.defNeuronRelativeSelfAttention, count=5, window=6, window_out=3, step=2),
)


def test_the_fake_properties_give_different_layouts():
    layouts = [create_device_with_layout(name).choose_layout(64) for name in LAYOUTS if name != "gpu-large"]
    assert len({(layout.lanes, layout.workers) for layout in layouts}) == len(layouts)


@pytest.mark.parametrize("layout", ["avx2", "avx512", "gpu-middle", "gpu-wide"])
def test_a_cpu_computes_the_layouts_of_other_devices(layout):
    if get_device().is_gpu:
        pytest.skip("the device is a GPU")
    check_pass(MIXED, MIXED.build_net(device=create_device_with_layout(layout)), 17, train=True)


@pytest.mark.parametrize(
    "layout, batch", [("gpu-wide", 37), ("gpu-full", 9), ("gpu-middle", 3), ("gpu-large", 3), ("gpu-narrow", 1)]
)
@pytest.mark.parametrize("case", load_cases(), ids=str)
def test_a_gpu_computes_every_layer(case, layout, batch):
    """Small enough for Oclgrind, which counts as a GPU. The widest layout's groups take more than one tile."""
    if not get_device().is_gpu:
        pytest.skip("the device is not a GPU")
    check_pass(case, case.build_net(device=create_device_with_layout(layout)), batch, train=True)
