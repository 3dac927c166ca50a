"""Tensors: per-sample values that are symbolic while a plan is recorded and live on the device when it runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import DeviceBuffer, Float32Array
from neuronet.engine.runtime import cl, convert_opencl_errors
from neuronet.errors import NeuroNetError

if TYPE_CHECKING:
    from neuronet.engine.graph import Graph

MULTIPLY, DIVIDE, ADD, MAXIMUM, GREATER = range(5)


@dataclass(frozen=True)
class Allocation:
    """A block's address in `memory`, in words: `offset`, plus a stride per tile or per work-group."""

    memory: DeviceBuffer
    offset: int
    tile_stride: int = 0
    group_stride: int = 0


@dataclass(eq=False)
class StorageBlock:
    """Storage for a tensor or, with `per_group`, for values that each work-group accumulates over its tiles."""

    word_count: int = 0
    per_group: bool = False
    is_retained: bool = False
    allocation: Allocation | None = None


@dataclass(frozen=True)
class BlockSlice:
    block: StorageBlock
    offset: int
    size: int


@dataclass(frozen=True)
class ActivationRecord:
    """A tensor is the activation `kind` of `linear`. The derivative is computed from `saved`."""

    kind: int
    linear: Tensor
    saved: Tensor


class Tensor:
    """`size` values per sample, flat and row-major.

    With several `copies` it represents that many tensors that go through the same ops, as when a Critic evaluates four
    actions in one state. Whatever depends only on tensors with one copy is computed once.
    """

    def __init__(
        self, graph: Graph, size: int, copies: int = 0, block: StorageBlock | None = None, start: int = 0
    ) -> None:
        self.graph, self.size, self.copies = graph, size, copies
        self.block, self.start = block or StorageBlock(), start
        self.needs_gradient = False
        self.activation_record: ActivationRecord | None = None

    def retain_values(self) -> Tensor:
        """Make the tensor readable after a run."""
        self.block.is_retained = True
        return self

    def detach(self) -> Tensor:
        """Return the same values as a tensor through which no gradient flows."""
        return self.create_view(self.size, self.copies)

    def create_view(self, size: int, copies: int, start: int = 0) -> Tensor:
        """Return the values from index `start` in another shape, without a copy. No gradient flows through it."""
        return Tensor(self.graph, size, copies, self.block, self.start + start)

    def write(self, values: NDArray[Any]) -> None:
        """Set an input from (batch, size) 32-bit values."""
        lanes, batch_size = self.graph.lanes, len(values)
        if batch_size % lanes:
            values = np.concatenate([values, np.repeat(values[-1:], -batch_size % lanes, axis=0)])
        tiles = np.ascontiguousarray(values.reshape(-1, lanes, values.shape[1]).swapaxes(1, 2))
        self._transfer_tiles(tiles, True)

    def read(self, batch_size: int) -> Float32Array:
        """Return the (batch_size, copies * size) values of a retained tensor."""
        lanes, width = self.graph.lanes, self.size * self.copies
        tiles = np.empty((-(-batch_size // lanes), width, lanes), np.float32)
        self._transfer_tiles(tiles, False)
        return tiles.swapaxes(1, 2).reshape(-1, width)[:batch_size]

    def bind_sample(self, to_device: bool) -> tuple[Float32Array, Callable[[], Any]]:
        """Return a host array for one sample, and a function that copies it to or from the device.

        This saves the per-call setup of `write` and `read`. Only a read waits; hold a write's event until then.
        """
        tile = np.zeros((1, self.size * self.copies, self.graph.lanes), np.float32)
        return tile[0, :, 0], convert_opencl_errors(self._prepare_transfer(tile, to_device, not to_device))

    @convert_opencl_errors
    def _transfer_tiles(self, tiles: NDArray[Any], to_device: bool) -> None:
        self._prepare_transfer(tiles, to_device, wait=True)()

    def _prepare_transfer(self, tiles: NDArray[Any], to_device: bool, wait: bool) -> Callable[[], Any]:
        allocation, tile_bytes = self.block.allocation, 4 * self.size * self.copies * self.graph.lanes
        if allocation is None or not self.block.is_retained or tiles.nbytes != len(tiles) * tile_bytes:
            raise ValueError("only a retained tensor of a compiled plan can be read or written, and only in full")
        queue, buffer = self.graph.device.queue, allocation.memory.buffer
        region: dict[str, Any] = {"dst_offset" if to_device else "src_offset": 4 * allocation.offset}
        if len(tiles) > 1:
            region = {
                "buffer_origin": (4 * allocation.offset, 0),
                "host_origin": (0, 0),
                "region": (tile_bytes, len(tiles)),
                "buffer_pitches": (4 * allocation.tile_stride,),
                "host_pitches": (tile_bytes,),
            }
        target, source = (buffer, tiles) if to_device else (tiles, buffer)
        return functools.partial(cl.enqueue_copy, queue, target, source, is_blocking=wait, **region)

    def apply_affine(self, scale: float, shift: float = 0.0) -> Tensor:
        y = self.graph.tensor(self.size)
        self.graph.op("Affine", "AffineGrad", x=self, y=y, size=self.size, scale=scale, shift=shift)
        return y

    def _apply_binary_op(self, operation: int, other: Tensor | float) -> Tensor:
        graph, y = self.graph, self.graph.tensor(self.size)
        if not isinstance(other, Tensor):
            other = self.detach().apply_affine(0.0, other)
        if other.size != self.size:
            raise NeuroNetError(f"tensors of {self.size} and {other.size} values cannot be combined")
        a, b = graph.broadcast_tensors(self, other)
        graph.record_call("Combine", a=a, b=b, y=y, size=self.size, HOW=operation)
        if operation == ADD:
            graph.tape_identity(y, a, b)
        elif operation != GREATER:
            graph.tape_kernels("CombineGrad", a=a, b=b, y=y, size=self.size, HOW=operation)
        return y

    def __add__(self, other: Tensor | float) -> Tensor:
        return self._apply_binary_op(ADD, other) if isinstance(other, Tensor) else self.apply_affine(1.0, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self._apply_binary_op(MULTIPLY, other) if isinstance(other, Tensor) else self.apply_affine(other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self._apply_binary_op(DIVIDE, other) if isinstance(other, Tensor) else self.apply_affine(1 / other)

    def __neg__(self) -> Tensor:
        return self.apply_affine(-1.0)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self + -other

    def __rsub__(self, other: float) -> Tensor:
        return self.apply_affine(-1.0, other)

    def __abs__(self) -> Tensor:
        return self.maximum(-self)

    def __gt__(self, other: Tensor | float) -> Tensor:
        """Return 1 where this tensor is greater than `other`, and 0 elsewhere."""
        return self._apply_binary_op(GREATER, other)

    def __lt__(self, other: Tensor | float) -> Tensor:
        return -self > -other

    def __bool__(self) -> bool:
        raise NeuroNetError("a tensor has no value while a plan is recorded: multiply by a comparison instead of `if`")

    def maximum(self, other: Tensor | float) -> Tensor:
        return self._apply_binary_op(MAXIMUM, other)

    def minimum(self, other: Tensor | float) -> Tensor:
        return -(-self).maximum(-other)

    __radd__, __rmul__ = __add__, __mul__
