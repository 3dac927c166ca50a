"""The buffers in which each work-group accumulates its tiles' weight gradients during one backward pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.tensor import Allocation, BlockSlice, StorageBlock
from neuronet.engine.weights import Parameter, Weights

UNUSED, OVERWRITTEN, CLEARED = range(3)


class GradientBuffers:
    """An accumulator must start at zero, so it is cleared after each run, unless its kernel has the argument `fresh`.

    `fresh` is 1 in the first call for a weight, in which a work-group's first tile overwrites the accumulator.
    With `is_single_tile` there is nothing to reduce, so the kernels add directly to the net's gradient.
    """

    def __init__(self, is_single_tile: bool) -> None:
        self._is_single_tile = is_single_tile
        self._blocks: dict[Weights, StorageBlock] = {}
        self._write_modes: dict[StorageBlock, NDArray[np.int8]] = {}

    def get_slice(self, parameter: Parameter) -> BlockSlice:
        weights = parameter.owner
        if weights not in self._blocks:
            block = self._blocks[weights] = StorageBlock(weights.size, per_group=True)
            if self._is_single_tile:
                block.allocation = Allocation(weights.gradient.allocation, weights.gradient.offset)
            else:
                self._write_modes[block] = np.full(weights.size, UNUSED, np.int8)
        return BlockSlice(self._blocks[weights], parameter.view.offset, parameter.view.size)

    def register_write(self, target: BlockSlice, overwrites: bool) -> bool:
        """Register a call that writes `target`, and return whether it is the first."""
        if target.block not in self._write_modes:
            return False
        modes = self._write_modes[target.block][target.offset : target.offset + target.size]
        is_first = not modes.any()
        modes[:] = np.maximum(modes, OVERWRITTEN if overwrites else CLEARED)
        return is_first

    def iterate_reductions(self) -> Iterator[dict[str, Any]]:
        """Yield the arguments of the kernel SumGradients for each net, and reset the buffers for the next pass."""
        blocks, write_modes, self._blocks, self._write_modes = self._blocks, self._write_modes, {}, {}
        for weights, block in () if self._is_single_tile else blocks.items():
            is_cleared = (write_modes[block] == CLEARED).reshape(-1, weights.device.vector_width).any(axis=1)
            yield {
                "sums": BlockSlice(block, 0, weights.size),
                "clears": is_cleared.astype(np.int32),
                "gradient": weights.gradient,
                "size": weights.size,
            }
