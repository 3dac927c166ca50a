"""Limits that follow the device's memory."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from neuronet import CNet, NeuroNetError, get_device
from neuronet.engine.device import Device
from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.plan import Plan
from tests.api.nets import PLAIN, describe_dense, train_steps

MEGABYTE = 1 << 20


@pytest.fixture
def small_device():
    """The default device, with 64 MB of memory and at most 32 MB per buffer."""
    device = Device(get_device().cl_device, get_device().spec)
    device.memory_bytes, device.max_buffer_bytes = 64 * MEGABYTE, 32 * MEGABYTE
    return device


def compile_doubling(device, batch_size):
    graph = Graph(device, batch_size, learns=False)
    (graph.create_input(1 << 12) * 2).retain_values()  # 32 KB per sample
    return Plan(graph)


@pytest.mark.parametrize("occupied_megabytes, expected_batch_size", [(0, 1024), (24, 512)])
def test_a_batch_that_exceeds_the_memory_is_rejected_with_the_size_that_fits(
    small_device, occupied_megabytes, expected_batch_size
):
    buffers = [BufferView.create_zeros(small_device, occupied_megabytes * MEGABYTE // 4) for _ in range(2)]
    with pytest.raises(NeuroNetError, match="a batch of 4096 does not fit") as raised:
        compile_doubling(small_device, 4096)
    assert int(re.search(r"at most (\d+)", str(raised.value))[1]) == expected_batch_size
    buffers.clear()
    assert compile_doubling(small_device, 1024).capacity == 1024


def test_the_weight_limit_follows_the_memory(small_device):
    assert CNet([describe_dense(999), describe_dense(2000)], small_device).Layer(1).Neurons() == 2000
    with pytest.raises(NeuroNetError, match=r"needs 2,2\d\d,\d\d\d weights; the limit is 2,097,152 on"):
        CNet([describe_dense(999), describe_dense(2200)], small_device)


def test_fewer_work_groups_run_when_their_scratch_memory_would_not_fit(small_device):
    graph = Graph(small_device, 64, learns=False)
    x, size = graph.create_input(1), 6 * MEGABYTE // graph.lanes  # 24 MB per work-group
    y, scratch = graph.tensor(1).retain_values(), graph.tensor(size)
    graph.record_call("Affine", x=x, y=scratch, scale=2.0, shift=0.0, size=1)
    graph.record_call("Affine", x=scratch, y=y, scale=1.0, shift=1.0, size=1)
    plan, values = Plan(graph), np.arange(64, dtype=np.float32)[:, None]
    x.write(values)
    plan.run()
    assert_array_equal(y.read(64), 2 * values + 1)


def test_offsets_beyond_one_slot_are_addressed():
    if get_device().max_buffer_bytes < 600 * MEGABYTE:
        pytest.skip("the device cannot allocate 600 MB")
    expected, net = train_steps(CNet(PLAIN, seed=0)).weights(), CNet(PLAIN, seed=0)
    weights = net.runner.weights
    large_buffer = BufferView.create_zeros(weights.device, (1 << 27) + 2 * weights.size)
    weights.gradient = large_buffer.get_slice((1 << 27) + 16, weights.size)
    weights.first_moments = large_buffer.get_slice(16, weights.size)
    assert_equal(train_steps(net).weights(), expected)
