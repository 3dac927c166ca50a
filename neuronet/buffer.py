"""CBufferFloat, for code that is ported from MQL5. Every call that accepts one also accepts a NumPy array."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from neuronet.engine.device import Device, get_device
from neuronet.engine.memory import BufferView
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import read_model, write_model


class CBufferFloat:
    """A list of numbers with an optional float32 copy on a device.

    Nets read the host's values, which are float64 so that Unix times stay exact.
    """

    def __init__(self, values: ArrayLike = ()) -> None:
        self._values = array("d")
        self._device_buffer: BufferView | None = None
        self.AddArray(values)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: int) -> float:
        return self._values[index]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype)

    Total, At = __len__, __getitem__

    def Add(self, value: float) -> bool:
        self._values.append(value)
        return True

    def AddArray(self, values: ArrayLike) -> bool:
        self._values.frombytes(np.asarray(values, np.float64).tobytes())
        return True

    def AssignArray(self, values: ArrayLike) -> bool:
        self._values = array("d", np.asarray(values, np.float64).tobytes())
        return True

    def Update(self, index: int, value: float) -> bool:
        self._values[index] = value
        return True

    def Clear(self) -> bool:
        return self.AssignArray(())

    def Reserve(self, size: int) -> bool:
        """A no-op, because the list grows on demand."""
        return size >= 0

    def BufferInit(self, count: int, value: float = 0.0) -> bool:
        return self.AssignArray(np.full(count, value))

    def Maximum(self, start: int | None = None, count: int = -1) -> float:
        """Return the largest value or, with `start`, the index of the largest of `count` values; -1 means all."""
        return max(self._values) if start is None else max(self._get_range(start, count), key=self.At)

    def Minimum(self, start: int | None = None, count: int = -1) -> float:
        """Return the smallest value or, with `start`, the index of the smallest of `count` values; -1 means all."""
        return min(self._values) if start is None else min(self._get_range(start, count), key=self.At)

    def _get_range(self, start: int, count: int) -> range:
        if not 0 <= start < len(self) or count == 0:
            raise NeuroNetError(f"start {start} and count {count} select none of the buffer's {len(self)} values")
        return range(start, len(self) if count < 0 else min(start + count, len(self)))

    def Argmax(self) -> int:
        return int(np.argmax(self))

    def Argmin(self) -> int:
        return int(np.argmin(self))

    def Fill(self, values: ArrayLike) -> bool:
        """Overwrite the values without resizing: a scalar is repeated, and an array is truncated or zero-padded."""
        new_values = np.asarray(values, np.float64)
        self.AssignArray(
            np.full(len(self), new_values)
            if new_values.ndim == 0
            else np.append(new_values, [0] * len(self))[: len(self)]
        )
        return self._device_buffer is None or self.BufferWrite()

    def Random(self, low: float, high: float, seed: int | None = None) -> bool:
        return self.Fill(np.random.default_rng(seed).uniform(low, high, len(self)))

    def BufferCreate(self, open_cl: Device | str | None = None) -> bool:
        if not self._values:
            raise NeuroNetError("an empty buffer cannot be copied to a device")
        self._device_buffer = BufferView.from_array(get_device(open_cl), np.array(self, np.float32))
        return True

    def _get_device_buffer(self) -> BufferView:
        if self._device_buffer is None:
            raise NeuroNetError("the buffer has no copy on a device: call BufferCreate first")
        return self._device_buffer

    def BufferWrite(self) -> bool:
        return self.BufferCreate(self._get_device_buffer().allocation.device)

    def BufferRead(self) -> bool:
        return self.AssignArray(self._get_device_buffer().read())

    def BufferFree(self) -> bool:
        self._device_buffer = None
        return True

    def GetIndex(self) -> int:
        """Return the handle of the device copy, or -1."""
        return -1 if self._device_buffer is None else int(self._device_buffer.allocation.buffer.int_ptr)

    def GetOpenCL(self) -> Device | None:
        return None if self._device_buffer is None else self._device_buffer.allocation.device

    def GetData(self) -> NDArray[np.float64]:
        """Return the host's values. Nets never write the device copy, so it is never newer."""
        return np.array(self)

    def Save(self, path: StrPath) -> bool:
        write_model(path, "buffer", None, {"values": np.array(self)})
        return True

    def Load(self, path: StrPath) -> bool:
        return self.AssignArray(read_model(path, "buffer", type(None))[1].get("values", ()))
