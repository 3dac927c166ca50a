"""Encodes allocated calls as the words that cl/replay.cl interprets, and distributes them among programs."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neuronet.engine.graph import Graph, KernelCall
from neuronet.engine.kernels import FILLED_BY_REPLAY
from neuronet.engine.linker import KernelVariant
from neuronet.engine.memory import BufferView, DeviceBuffer, align_size
from neuronet.engine.placement import Stage, collect_variants
from neuronet.engine.tensor import BlockSlice
from neuronet.errors import NeuroNetError

OFFSET_BITS = 27
MAX_SLOTS = 1 << 32 - OFFSET_BITS
NO_OPERATION = 0xFFFF  # an opcode that no program has
WARP_SIZE = 32
VALUES_PER_WORKER = 4


class BufferSlot(NamedTuple):
    """The base address of encoded pointers, in words. A buffer takes one slot per 2^OFFSET_BITS words."""

    allocation: DeviceBuffer
    offset: int
    tile_stride: int
    group_stride: int


@dataclass
class ProgramSegment:
    """One program: its opcodes by variant, and its launches as (start word, end word, is_whole_batch)."""

    variants: dict[KernelVariant, int] = field(default_factory=dict)
    launches: list[tuple[int, int, bool]] = field(default_factory=list)


class ReplayScript:
    """`words` start with the strides of the `slots`. `calls` maps the index of a call's first word to the call."""

    def __init__(self, graph: Graph, stages: list[Stage]) -> None:
        self._device, self._layout = graph.device, graph.layout
        self._tables = self._upload_tables([call for stage in stages for wave in stage for call in wave])
        self.slots: dict[BufferSlot, int] = {}
        self.segments: list[ProgramSegment] = []
        self.calls: dict[int, KernelCall] = {}
        self.words = [0] * (2 * MAX_SLOTS)
        for stage in stages:
            self._add_stage(stage)
        if len(self.slots) > MAX_SLOTS:
            raise NeuroNetError(f"a plan can use {MAX_SLOTS} buffers, but this one needs {len(self.slots)}")
        strides = [stride for slot in self.slots for stride in (slot.tile_stride, slot.group_stride)]
        self.words[: len(strides)] = strides

    def encode_repeat(self) -> list[int]:
        """Return `words` with the calls that have `runs_once` disabled."""
        words = list(self.words)
        for index, call in self.calls.items():
            if call.runs_once:
                words[index] = NO_OPERATION
        return words

    def _upload_tables(self, calls: list[KernelCall]) -> dict[bytes, BufferView]:
        arrays = (value for call in calls for value in call.arguments if isinstance(value, np.ndarray))
        tables = dict.fromkeys(array.tobytes() for array in arrays)
        allocation = DeviceBuffer(self._device, sum(align_size(len(table) // 4) for table in tables))
        offset, views = 0, {}
        for table in tables:
            views[table] = BufferView(allocation, offset, len(table) // 4)
            views[table].write(np.frombuffer(table, np.uint32))
            offset += align_size(len(table) // 4)
        return views

    def _add_stage(self, stage: Stage) -> None:
        variants = collect_variants(stage)
        if not self.segments or len(variants | set(self.segments[-1].variants)) > self._layout.max_variants:
            self.segments.append(ProgramSegment())
        start = len(self.words)
        for wave in stage:
            self._add_wave(wave)
        self.segments[-1].launches.append((start, len(self.words), stage[0][0].is_whole_batch))

    def _add_wave(self, wave: list[KernelCall]) -> None:
        """Assign the warps to the wave's calls round-robin. A barrier follows the last call."""
        opcodes, total_warps, first_warp = self.segments[-1].variants, -(-self._layout.workers // WARP_SIZE), 0
        for call in wave:
            warp_count = total_warps
            if len(wave) > 1 and not call.is_whole_batch:
                warp_count = min(self._estimate_worker_count(call) // WARP_SIZE + 1, total_warps)
            arguments = self._encode_arguments(call)
            self.calls[len(self.words)] = call
            header = (2 + len(arguments)) | first_warp << 8 | warp_count << 16 | (call is wave[-1]) << 24
            self.words += [opcodes.setdefault((call.kernel, call.constants), len(opcodes)), header, *arguments]
            first_warp = (first_warp + warp_count) % total_warps

    def _estimate_worker_count(self, call: KernelCall) -> int:
        """Estimate how many workers of a work-group `call` can keep busy."""
        slices = (value for value in call.arguments if isinstance(value, BlockSlice))
        sizes = (item.size // (1 if item.block.per_group else self._layout.lanes) for item in slices)
        return max(max(sizes, default=1) - 1, 0) // VALUES_PER_WORKER

    def _encode_arguments(self, call: KernelCall) -> list[int]:
        words = []
        for argument, value in zip(call.kernel.arguments, call.arguments, strict=True):
            if argument.name in FILLED_BY_REPLAY:
                continue
            if argument.name == "stride":
                allocations = (item.block.allocation for item in call.arguments if isinstance(item, BlockSlice))
                words.append(next(allocation.group_stride for allocation in allocations if allocation))
            elif isinstance(value, BufferView | BlockSlice | np.ndarray):
                target = self._tables[value.tobytes()] if isinstance(value, np.ndarray) else value
                words.append(self._encode_pointer(target, call.is_whole_batch))
            elif "float" in argument.type and value is not None:
                words.append(struct.unpack("I", struct.pack("f", value))[0])
            else:
                words.append(int(value or 0) & 0xFFFFFFFF)
        return words

    def _encode_pointer(self, target: BufferView | BlockSlice, is_whole_batch: bool) -> int:
        if isinstance(target, BufferView):
            buffer, offset, strides = target.allocation, target.offset, (0, 0)
        else:
            allocation = target.block.allocation
            assert allocation is not None
            buffer, offset = allocation.memory, allocation.offset + target.offset
            strides = (0, 0) if is_whole_batch else (allocation.tile_stride, allocation.group_stride)
        offset_in_slot = offset % (1 << OFFSET_BITS)
        slot = BufferSlot(buffer, offset - offset_in_slot, *strides)
        return self.slots.setdefault(slot, len(self.slots)) << OFFSET_BITS | offset_in_slot
