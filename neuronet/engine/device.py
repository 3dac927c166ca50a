"""OpenCL devices: selection, work layout and program builds."""

import functools
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import Any, NamedTuple

from tqdm import tqdm

from neuronet.engine.prebuild import prebuild_programs
from neuronet.engine.runtime import cl, convert_opencl_errors, get_install_hint
from neuronet.errors import NeuroNetError

CACHED_BUILD_TIMEOUT = 1  # seconds; a build that takes longer was a cache miss
WORKERS_PER_UNIT = 512  # the work-items that are resident on a GPU's compute unit
REGISTERS_PER_WORKER = 128


class WorkLayout(NamedTuple):
    """A tile has `lanes` samples and `workers` work-items, and at most `groups` work-groups run at once."""

    lanes: int
    workers: int
    groups: int
    # Independent calls run on different warps of the work-group.
    runs_calls_concurrently: bool = False
    # Kernel variants per program. A GPU inlines them into one function, whose build time grows superlinearly.
    max_variants: int = sys.maxsize
    # The tile-wide values that a worker can accumulate in registers.
    max_accumulators: int = 12
    # A tensor of up to this many values per sample is still in cache when the next kernel reads it.
    cache_capacity: int = sys.maxsize
    # With 16 vector registers, an activation's polynomial runs faster as a separate pass than in another kernel.
    fuses_activations: bool = True


class Device:
    """One device with its queue and its built programs. `spec` is "PLATFORM:DEVICE", as indices."""

    def __init__(self, cl_device: Any, spec: str) -> None:
        self.cl_device, self.spec = cl_device, spec
        self.name = f"{cl_device.name.strip()} ({cl_device.platform.name})"
        self.is_gpu = bool(cl_device.type & cl.device_type.GPU)
        self.is_nvidia = "NVIDIA" in cl_device.platform.name
        self.is_integrated_gpu = self.is_gpu and not self.is_nvidia and bool(cl_device.host_unified_memory)
        self.compute_unit_count: int = cl_device.max_compute_units
        self.vector_width = 4 if self.is_gpu else 16 if cl_device.native_vector_width_float >= 16 else 8
        self.memory_bytes: int = cl_device.global_mem_size
        self.max_buffer_bytes: int = min(cl_device.max_mem_alloc_size, self.memory_bytes // 2)
        self.allocated_bytes = 0  # the total of the live DeviceBuffers
        self._get_program = functools.lru_cache(maxsize=128)(self._build_program)

    @functools.cached_property
    def context(self) -> Any:
        return cl.Context([self.cl_device])

    @functools.cached_property
    def queue(self) -> Any:
        return cl.CommandQueue(self.context)

    def choose_layout(self, batch_size: int, learns: bool = True) -> WorkLayout:
        """On a GPU, a small `batch_size` gets many workers per tile, and a large one many tiles with few workers."""
        unit_count = self.compute_unit_count
        if not self.is_gpu:
            fuses_activations = self.vector_width > 8
            if batch_size == 1:
                return WorkLayout(1, 1, unit_count, fuses_activations=fuses_activations)
            return WorkLayout(self.vector_width, 1, unit_count, cache_capacity=256, fuses_activations=fuses_activations)
        max_workers = self.cl_device.max_work_group_size
        if batch_size > 8 * unit_count:
            workers = 64 if learns and batch_size > 16 * unit_count else 128
            groups = unit_count * WORKERS_PER_UNIT // workers
            return WorkLayout(4, min(workers, max_workers), groups, False, 60 if learns else 110, 16, 512)
        # One work-group per unit halves the gradient buffers. Only NVIDIA is known to build work-groups that large.
        workers = WORKERS_PER_UNIT if learns and self.is_nvidia and unit_count < batch_size <= 4 * unit_count else 256
        groups = 1 if batch_size == 1 else unit_count * WORKERS_PER_UNIT // workers
        lanes = 1 if batch_size <= groups else 2 if batch_size <= 2 * groups else 4
        return WorkLayout(lanes, min(workers, max_workers), groups, True, 110, min(64 // lanes, 32))

    @convert_opencl_errors
    def build_programs(self, sources: list[str]) -> list[Any]:
        """Build `sources`, which pyopencl or the driver caches on disk. Ctrl-C waits only for the running builds."""
        bar_format, cancelled = "building kernels (first run only): {elapsed}", Event()
        with ThreadPoolExecutor(1) as executor, tqdm(bar_format=bar_format, delay=2, leave=False) as progress_bar:
            try:
                future = executor.submit(self._build_in_order, sources, cancelled)
                while wait([future], timeout=1).not_done:
                    progress_bar.update()
            finally:
                cancelled.set()
        return future.result()

    def _build_in_order(self, sources: list[str], cancelled: Event) -> list[Any]:
        has_disk_cache = self.is_nvidia or not os.environ.get("PYOPENCL_NO_CACHE")
        if self.cl_device.type & cl.device_type.GPU and has_disk_cache and len(sources) > 2 and self.context:
            with ThreadPoolExecutor(1) as executor:
                if wait([executor.submit(self._get_program, sources[0])], CACHED_BUILD_TIMEOUT).not_done:
                    prebuild_programs(self.spec, sources[1:], cancelled)
        return [self._get_program(source) for source in sources if not cancelled.is_set()]

    def _build_program(self, source: str) -> Any:
        options = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-cl-mad-enable", "-w"]
        if self.is_nvidia:
            options.append(f"-cl-nv-maxrregcount={REGISTERS_PER_WORKER}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Program(self.context, source).build(options)

    def __repr__(self) -> str:
        return f"Device({self.spec}: {self.name})"


def rank_device(device: Device) -> tuple[bool, bool, bool]:
    """Return the sort key: discrete GPUs, then CPUs, then integrated GPUs, whose builds take minutes.

    Intel's runtime is the fastest on a CPU.
    """
    return device.is_integrated_gpu, not device.is_gpu, "Intel" not in device.cl_device.platform.name


@functools.cache
@convert_opencl_errors
def list_devices() -> tuple[Device, ...]:
    """Return every device, the default first."""
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:
        return ()
    devices = [
        Device(cl_device, f"{platform_index}:{device_index}")
        for platform_index, platform in enumerate(platforms)
        for device_index, cl_device in enumerate(platform.get_devices())
    ]
    return tuple(sorted(devices, key=rank_device))


def _is_match(device: Device, selector: str) -> bool:
    if selector in ("cpu", "gpu"):
        return device.is_gpu == (selector == "gpu")
    return all(
        pattern == index if pattern.isdigit() else pattern in device.name.lower()
        for pattern, index in zip(selector.partition(":")[::2], device.spec.split(":"), strict=True)
    )


def get_device(choice: "Device | str | None" = None) -> Device:
    """Select by "cpu", "gpu", "PLATFORM:DEVICE" or a substring of the name. None means PYOPENCL_CTX or the default."""
    if isinstance(choice, Device):
        return choice
    devices = list_devices()
    if not devices:
        raise NeuroNetError(f"no OpenCL device was found: {get_install_hint()}")
    selector = (choice or os.environ.get("PYOPENCL_CTX", "")).strip().lower()
    for device in devices:
        if _is_match(device, selector):
            return device
    available = "; ".join(f"{device.spec} {device.name}" for device in devices)
    hint = f"; {get_install_hint()}" if selector in ("cpu", "gpu") else ""
    raise NeuroNetError(f"no OpenCL device matches {selector!r}; available: {available}{hint}")
