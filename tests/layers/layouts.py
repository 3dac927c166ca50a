"""The default device, with the work layout of another kind of device.

NEURONET_TEST_LAYOUT=NAME runs every layer's test that way; test_layouts.py runs one net in each.
"""

import functools
import os

from neuronet import get_device
from neuronet.engine.device import Device
from neuronet.engine.runtime import cl

# A GPU widens its tiles once a batch outnumbers its work-groups, so fewer units give wider tiles at a small batch.
# A net's plans for 2 to 64 samples all have a capacity of 64.
LAYOUTS = {
    "avx2": {"type": cl.device_type.CPU, "native_vector_width_float": 8},
    "avx512": {"type": cl.device_type.CPU, "native_vector_width_float": 16},
    "gpu-narrow": {"type": cl.device_type.GPU, "max_compute_units": 64},
    "gpu-large": {"type": cl.device_type.GPU, "max_compute_units": 32},  # on NVIDIA, 512 workers on two lanes
    "gpu-middle": {"type": cl.device_type.GPU, "max_compute_units": 31},
    "gpu-full": {"type": cl.device_type.GPU, "max_compute_units": 8},
    "gpu-wide": {"type": cl.device_type.GPU, "max_compute_units": 1},
}


class FakeDeviceProperties:
    def __init__(self, real_device, overrides):
        self.real_device = real_device
        vars(self).update(overrides)

    def __getattr__(self, name):
        return getattr(self.real_device, name)


@functools.cache
def create_device_with_layout(name):
    real_device = get_device()
    device = Device(FakeDeviceProperties(real_device.cl_device, LAYOUTS[name]), real_device.spec)
    device.cl_device = real_device.cl_device
    return device


def get_default_device():
    name = os.environ.get("NEURONET_TEST_LAYOUT")
    return create_device_with_layout(name) if name else get_device()
