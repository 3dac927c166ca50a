"""Splits recorded calls into launches, and allocates their tensors, reusing the memory of dead ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from neuronet.engine.graph import Graph, KernelCall
from neuronet.engine.linker import KernelVariant
from neuronet.engine.memory import BufferView, DeviceBuffer, align_size, count_free_bytes
from neuronet.engine.tensor import Allocation, BlockSlice, StorageBlock
from neuronet.errors import NeuroNetError

Stage = list[list[KernelCall]]
"""One launch, as a sequence of waves. The calls of a wave do not depend on each other."""
Lifetimes = dict[StorageBlock, tuple[float, float]]
PERMANENT_LIFETIME = -1.0, float("inf")


class _MemoryAccess(NamedTuple):
    storage: DeviceBuffer | StorageBlock
    start: int
    end: int
    is_write: bool

    def has_conflict(self, other: "_MemoryAccess") -> bool:
        overlaps = self.storage is other.storage and self.start < other.end and other.start < self.end
        return overlaps and (self.is_write or other.is_write)


def _iterate_accesses(call: KernelCall) -> Iterator[_MemoryAccess]:
    for argument, value in zip(call.kernel.arguments, call.arguments, strict=True):
        if isinstance(value, BufferView | BlockSlice):
            storage = value.allocation if isinstance(value, BufferView) else value.block
            yield _MemoryAccess(storage, value.offset, value.offset + value.size, argument.is_written)


def _get_launch_kind(call: KernelCall) -> tuple[bool, bool]:
    """A distributed call may write a net's gradient through an alias, so it shares no launch with the optimizer."""
    return call.is_whole_batch, call.is_distributed


def _group_launches(calls: Sequence[KernelCall]) -> list[list[KernelCall]]:
    """Consecutive per-tile calls share a launch. Whole-batch calls share one only if they are independent."""
    launches: list[list[KernelCall]] = []
    launch_accesses: list[_MemoryAccess] = []
    for call in calls:
        accesses = list(_iterate_accesses(call)) if call.is_whole_batch else []
        has_dependency = any(access.has_conflict(earlier) for access in accesses for earlier in launch_accesses)
        if not launches or _get_launch_kind(launches[-1][0]) != _get_launch_kind(call) or has_dependency:
            launches.append([])
            launch_accesses = []
        launches[-1].append(call)
        launch_accesses += accesses
    return launches


def _group_waves(calls: list[KernelCall], is_concurrent: bool) -> Stage:
    """Put each call in its own wave or, if `is_concurrent`, in the first wave after all its dependencies."""
    if calls[0].is_whole_batch:
        return [calls]
    if not is_concurrent:
        return [[call] for call in calls]
    waves: Stage = []
    history: defaultdict[object, list[tuple[_MemoryAccess, int]]] = defaultdict(list)
    for call in calls:
        accesses = [access for access in _iterate_accesses(call) if isinstance(access.storage, StorageBlock)]
        conflicting_waves = (
            index for access in accesses for earlier, index in history[access.storage] if access.has_conflict(earlier)
        )
        wave_index = max(conflicting_waves, default=-1) + 1
        for access in accesses:
            history[access.storage].append((access, wave_index))
        if wave_index == len(waves):
            waves.append([])
        waves[wave_index].append(call)
    return waves


def collect_variants(stage: Stage) -> set[KernelVariant]:
    return {(call.kernel, call.constants) for wave in stage for call in wave}


def split_stages(graph: Graph) -> list[Stage]:
    """Return the launches of the graph's calls. A launch ends early if its program would exceed `max_variants`."""
    stages: list[Stage] = []
    for calls in _group_launches(graph.calls):
        stages.append([])
        variants: set[KernelVariant] = set()
        for wave in _group_waves(calls, graph.layout.runs_calls_concurrently):
            variants |= collect_variants([wave])
            if stages[-1] and len(variants) > graph.layout.max_variants:
                stages.append([])
                variants = collect_variants([wave])
            stages[-1].append(wave)
    return stages


def _assign_offsets(lifetimes: Lifetimes) -> tuple[dict[StorageBlock, int], int]:
    """Return first-fit offsets for blocks that are live from one wave to another, and their total span in words."""
    offsets: dict[StorageBlock, int] = {}
    live_ranges: list[tuple[int, int, float]] = []
    word_count = 0
    for block, (first_use, last_use) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live_ranges = [live_range for live_range in live_ranges if live_range[2] >= first_use]
        size, offset, index = align_size(block.word_count), 0, 0
        for start, end, _ in live_ranges:
            if start - offset >= size:
                break
            offset, index = end, index + 1
        live_ranges.insert(index, (offset, offset + size, last_use))
        offsets[block], word_count = offset, max(word_count, offset + size)
    return offsets, word_count


def _compute_lifetimes(graph: Graph, stages: list[Stage], retains_all: bool) -> tuple[Lifetimes, Lifetimes]:
    """Return the lifetimes of the unallocated blocks that each tile needs, and of those that each work-group needs.

    A tensor that is live within one launch goes to its work-group's scratch memory, which stays in cache between tiles.
    """
    first_uses: dict[StorageBlock, tuple[int, int]] = {}
    last_uses: dict[StorageBlock, tuple[int, int]] = {}
    waves = ((stage_index, wave) for stage_index, stage in enumerate(stages) for wave in stage)
    for wave_index, (stage_index, wave) in enumerate(waves):
        for value in (value for call in wave for value in call.arguments):
            if isinstance(value, BlockSlice) and value.block.allocation is None:
                first_uses.setdefault(value.block, (wave_index, stage_index))
                last_uses[value.block] = wave_index, stage_index
    per_tile: Lifetimes = {block: PERMANENT_LIFETIME for block in graph.inputs if block.allocation is None}
    per_group: Lifetimes = {}
    for block, (first_wave, first_stage) in first_uses.items():
        last_wave, last_stage = last_uses[block]
        if block.per_group:
            per_group[block] = PERMANENT_LIFETIME
        elif block.is_retained or retains_all:
            per_tile[block] = PERMANENT_LIFETIME
        else:
            (per_group if first_stage == last_stage else per_tile)[block] = first_wave, last_wave
    return per_tile, per_group


def allocate_blocks(graph: Graph, stages: list[Stage], retains_all: bool) -> int:
    """Allocate each block that has no allocation, and return the number of work-groups that have scratch memory."""
    per_tile, per_group = _compute_lifetimes(graph, stages, retains_all)
    (tile_offsets, tile_stride), (group_offsets, group_stride) = _assign_offsets(per_tile), _assign_offsets(per_group)
    device, tile_count = graph.device, -(-graph.batch_size // graph.lanes)
    max_words = device.max_buffer_bytes // 4
    group_count = max(min(tile_count, graph.layout.groups, max_words // max(group_stride, 1)), 1)
    tile_words, group_words = tile_stride * tile_count, group_stride * group_count
    free_words = count_free_bytes(device, 4 * (tile_words + group_words)) // 4
    if max(tile_words, group_words) > max_words or tile_words + group_words > free_words:
        max_tiles = max((free_words - group_words) // max(tile_stride, 1), free_words // (tile_stride + group_stride))
        max_batch_size = min(max_tiles, max_words // max(tile_stride, 1)) * graph.lanes * (group_stride <= max_words)
        raise NeuroNetError(
            f"a batch of {graph.batch_size} does not fit the memory of {device.name}; at most {max_batch_size} does"
        )
    tile_buffer, group_buffer = DeviceBuffer(device, tile_words), DeviceBuffer(device, group_words)
    for block, offset in tile_offsets.items():
        block.allocation = Allocation(tile_buffer, offset, tile_stride=tile_stride)
    for block, offset in group_offsets.items():
        block.allocation = Allocation(group_buffer, offset, group_stride=group_stride)
    return group_count
