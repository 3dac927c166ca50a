"""Plans: recorded calls, compiled once and replayed without allocation or synchronization."""

import functools
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuronet.engine.graph import Graph
from neuronet.engine.linker import KernelVariant, link_program
from neuronet.engine.memory import BufferView
from neuronet.engine.placement import allocate_blocks, split_stages
from neuronet.engine.runtime import cl, convert_opencl_errors
from neuronet.engine.script import ReplayScript

Launch = tuple[Any, tuple[int], tuple[int]]
"""A kernel, its global size and its local size."""


@dataclass(frozen=True)
class KernelTiming:
    """The time of one kernel variant in one run of a plan."""

    kernel: str
    constants: dict[str, int]
    call_count: int
    seconds: float


class Plan:
    """Compiles the calls that `graph` has recorded since its last plan.

    With `retains_all` every tensor outlives a run, so that a later plan of the graph can run the backward pass.
    """

    @convert_opencl_errors
    def __init__(self, graph: Graph, retains_all: bool = False) -> None:
        self.device, self.layout, self.capacity = graph.device, graph.layout, graph.batch_size
        stages, graph.calls = split_stages(graph), []
        self._max_group_count = allocate_blocks(graph, stages, retains_all)
        self._script = ReplayScript(graph, stages)
        self._words = BufferView.from_array(self.device, np.array(self._script.words, np.uint32))
        self._kernels = self._build_kernels(None)
        self._batch_size, self._launches = 0, list[Launch]()

    @property
    def launch_count(self) -> int:
        return len(self._kernels)

    def _build_kernels(self, tick_buffer: Any) -> list[tuple[Any, bool]]:
        """Return (kernel, is_whole_batch) for each launch. With a `tick_buffer` the kernels time their calls."""
        segments, slots, kernels = self._script.segments, self._script.slots, []
        slot_offsets, buffers = [slot.offset for slot in slots], [slot.allocation.buffer for slot in slots]
        sources = [
            link_program(self.device, self.layout, list(segment.variants), slot_offsets, tick_buffer is not None)
            for segment in segments
        ]
        for segment, program in zip(segments, self.device.build_programs(sources), strict=True):
            for start, end, is_whole_batch in segment.launches:
                kernel, scalars = cl.Kernel(program, "Replay"), map(np.int32, (start, end, 0, 0, 0))
                arguments: list[Any] = [self._words.allocation.buffer, *scalars, tick_buffer, *buffers]
                for index, value in enumerate(arguments):
                    kernel.set_arg(index, value)
                kernels.append((kernel, is_whole_batch))
        return kernels

    def _configure_launches(self, kernels: list[tuple[Any, bool]], batch_size: int) -> list[Launch]:
        if not 0 < batch_size <= self.capacity:
            raise ValueError(f"expected a batch size from 1 to {self.capacity}, got {batch_size}")
        workers, launches = self.layout.workers, []
        tile_count = -(-batch_size // self.layout.lanes)
        tile_groups = min(tile_count, self._max_group_count)
        batch_groups = max(self.device.compute_unit_count, self.layout.groups)
        for kernel, is_whole_batch in kernels:
            for index, value in enumerate((batch_groups if is_whole_batch else tile_count, batch_size, tile_groups), 3):
                kernel.set_arg(index, np.int32(value))
            launches.append((kernel, ((batch_groups if is_whole_batch else tile_groups) * workers,), (workers,)))
        return launches

    @convert_opencl_errors
    def run(self, batch_size: int | None = None) -> None:
        """Enqueue one run on the first `batch_size` samples, all by default."""
        batch_size = self.capacity if batch_size is None else batch_size
        if batch_size != self._batch_size:
            self._launches, self._batch_size = self._configure_launches(self._kernels, batch_size), batch_size
        queue = self.device.queue
        for kernel, global_size, local_size in self._launches:
            cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)

    @functools.cached_property
    def _repeat_words(self) -> BufferView:
        return BufferView.from_array(self.device, np.array(self._script.encode_repeat(), np.uint32))

    def _bind_script(self, words: BufferView) -> None:
        for kernel, _ in self._kernels:
            kernel.set_arg(0, words.allocation.buffer)

    def repeat_run(self) -> None:
        """Enqueue the last run again, without the calls that draw noise or advance statistics and recurrent state.

        The plan must have `retains_all`, so that the outputs of those calls still exist.
        """
        self._bind_script(self._repeat_words)
        try:
            self.run(self._batch_size)
        finally:
            self._bind_script(self._words)

    def profile_kernels(self, run_count: int = 10) -> list[KernelTiming]:
        """Run the plan and attribute its time to the variants by the first work-group's clock, slowest first."""
        ticks, queue = BufferView.create_zeros(self.device, 2 * self._words.size), self.device.queue
        launches = self._configure_launches(self._build_kernels(ticks.allocation.buffer), self.capacity)
        for repetitions in 1, run_count:
            queue.finish()
            ticks.write(np.zeros(ticks.size, np.uint32))
            start = time.perf_counter()
            for launch in launches * repetitions:
                cl.enqueue_nd_range_kernel(queue, *launch)
            queue.finish()
        seconds = (time.perf_counter() - start) / run_count
        call_ticks = ticks.read(np.uint32).view(np.uint64)
        variant_ticks, call_counts = Counter[KernelVariant](), Counter[KernelVariant]()
        for index, call in self._script.calls.items():
            variant_ticks[call.kernel, call.constants] += int(call_ticks[index])
            call_counts[call.kernel, call.constants] += 1
        seconds_per_tick = seconds / variant_ticks.total()
        return [
            KernelTiming(kernel.name, dict(constants), call_counts[kernel, constants], seconds_per_tick * tick_count)
            for (kernel, constants), tick_count in variant_ticks.most_common()
        ]
