"""Device selection, program builds and OpenCL failures."""

import importlib.metadata
import time
from types import SimpleNamespace

import pytest

from neuronet import NeuroNetError, get_device
from neuronet.engine import device as device_module
from neuronet.engine import runtime
from neuronet.engine.device import Device, rank_device
from neuronet.engine.runtime import cl
from tests.api.nets import create_fed_net


def create_fake_device(name, platform_name, device_type, has_unified_memory=True):
    properties = SimpleNamespace(
        name=name,
        platform=SimpleNamespace(name=platform_name),
        type=device_type,
        host_unified_memory=has_unified_memory,
        max_compute_units=8,
        native_vector_width_float=8,
        global_mem_size=1 << 30,
        max_mem_alloc_size=1 << 28,
    )
    return Device(properties, "0:0")


def test_an_integrated_gpu_ranks_after_the_cpu():
    expected = [
        create_fake_device("Radeon RX", "AMD", cl.device_type.GPU, has_unified_memory=False),
        create_fake_device("Core i7", "Intel(R) OpenCL", cl.device_type.CPU),
        create_fake_device("Core i7", "Portable Computing Language", cl.device_type.CPU),
        create_fake_device("UHD Graphics", "Intel(R) OpenCL Graphics", cl.device_type.GPU),
    ]
    assert sorted([expected[index] for index in (3, 2, 1, 0)], key=rank_device) == expected


def test_ctrl_c_cancels_the_remaining_builds(monkeypatch):
    def build_slowly(source):
        built_sources.append(source)
        time.sleep(0.2)

    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    device, built_sources = create_fake_device("CPU", "Intel", cl.device_type.CPU), []
    monkeypatch.setattr(device, "_get_program", build_slowly)
    monkeypatch.setattr(device_module, "wait", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        device.build_programs(list("abcdefgh"))
    assert len(built_sources) <= 1


def test_every_vendors_gpu_prebuilds_after_a_cache_miss(monkeypatch):
    device, prebuilt_sources = create_fake_device("Radeon", "AMD", cl.device_type.GPU), []
    device.context = object()
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    monkeypatch.setattr(device, "_get_program", lambda source: time.sleep(0.1 * (source == "a")) or source.upper())
    monkeypatch.setattr(device_module, "CACHED_BUILD_TIMEOUT", 0.01)
    monkeypatch.setattr(device_module, "prebuild_programs", lambda _, sources, __: prebuilt_sources.extend(sources))
    assert device.build_programs(list("abc")) == list("ABC") and prebuilt_sources == list("bc")


@pytest.mark.parametrize("function_name", ["enqueue_nd_range_kernel", "enqueue_copy", "Buffer"])
def test_an_opencl_failure_is_a_neuronet_error(function_name, monkeypatch):
    def raise_device_error(*_, **__):
        raise cl.RuntimeError("OUT_OF_RESOURCES")

    monkeypatch.setattr(cl, function_name, raise_device_error)
    with pytest.raises(NeuroNetError, match=r"OpenCL failed \(OUT_OF_RESOURCES\): .*--batch-size, or --device cpu"):
        create_fed_net()


def test_a_compiler_error_is_quoted():
    with pytest.raises(NeuroNetError, match="OpenCL failed .*undeclared_name"):
        get_device().build_programs(["__kernel void Broken(__global int *y) { *y = undeclared_name; }"])


def test_an_elevated_process_is_told_how_to_register_the_runtime(monkeypatch, tmp_path):
    library = SimpleNamespace(name="intelocl64.dll", locate=lambda: tmp_path / "site" / ".." / "intelocl64.dll")
    monkeypatch.setattr(importlib.metadata, "files", lambda _: [library])
    monkeypatch.setattr(runtime, "INTEL_RUNTIME", runtime.find_intel_runtime())
    monkeypatch.setattr(runtime, "is_elevated", lambda: True)
    monkeypatch.setattr(device_module, "list_devices", tuple)
    with pytest.raises(NeuroNetError) as raised:
        get_device()
    expected = rf'reg add HKLM\SOFTWARE\Khronos\OpenCL\Vendors /v "{tmp_path / "intelocl64.dll"}" /t REG_DWORD /d 0'
    assert expected in str(raised.value)
