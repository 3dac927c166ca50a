"""Flat device buffers of 32-bit words, and views of them."""

import gc
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neuronet.engine.device import Device
from neuronet.engine.runtime import cl, convert_opencl_errors
from neuronet.errors import NeuroNetError

ALIGNMENT = 16  # words: the widest vector, and a cache line
Float32Array = NDArray[np.float32]


def align_size(word_count: int) -> int:
    return -(-word_count // ALIGNMENT) * ALIGNMENT


def count_free_bytes(device: Device, required_bytes: int) -> int:
    """Return the memory that no buffer occupies. If that is below `required_bytes`, free unreachable plans first."""
    if device.allocated_bytes + required_bytes > device.memory_bytes:
        gc.collect()
    return device.memory_bytes - device.allocated_bytes


def _release_bytes(device: Device, byte_count: int) -> None:
    device.allocated_bytes -= byte_count


class DeviceBuffer:
    """A zero-initialized device buffer of at least `size` words."""

    @convert_opencl_errors
    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, align_size(max(size, 1))
        byte_count = 4 * self.size
        limit = min(device.max_buffer_bytes, count_free_bytes(device, byte_count))
        if byte_count > limit:
            raise NeuroNetError(f"cannot allocate {byte_count >> 20} MB on {device.name}: {limit >> 20} MB are left")
        self.buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, byte_count)
        device.allocated_bytes += byte_count
        weakref.finalize(self, _release_bytes, device, byte_count)
        cl.enqueue_fill_buffer(device.queue, self.buffer, np.zeros(ALIGNMENT, np.float32), 0, byte_count)


@dataclass(frozen=True)
class BufferView:
    """A range of a DeviceBuffer, in words. All tiles see the same range."""

    allocation: DeviceBuffer
    offset: int
    size: int

    @classmethod
    def create_zeros(cls, device: Device, size: int) -> "BufferView":
        return cls(DeviceBuffer(device, size), 0, size)

    @classmethod
    def from_array(cls, device: Device, values: NDArray[Any]) -> "BufferView":
        """Return a device copy of an array of 32-bit values."""
        view = cls.create_zeros(device, values.size)
        view.write(values)
        return view

    def get_slice(self, offset: int, size: int) -> "BufferView":
        return BufferView(self.allocation, self.offset + offset, size)

    @convert_opencl_errors
    def write(self, values: NDArray[Any]) -> None:
        if values.itemsize != 4 or values.size > self.size:
            raise ValueError(f"{values.size} values of {values.dtype} do not fit {self.size} words")
        queue, values = self.allocation.device.queue, np.ascontiguousarray(values)
        cl.enqueue_copy(queue, self.allocation.buffer, values, dst_offset=4 * self.offset)

    @convert_opencl_errors
    def read(self, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        values = np.empty(self.size, dtype)
        cl.enqueue_copy(self.allocation.device.queue, values, self.allocation.buffer, src_offset=4 * self.offset)
        return values
