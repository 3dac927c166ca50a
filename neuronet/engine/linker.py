"""Links the kernels that a plan calls, each with its build constants, into one program under cl/replay.cl."""

from collections.abc import Iterator, Sequence

from neuronet.engine.device import Device, WorkLayout
from neuronet.engine.kernels import FILLED_BY_REPLAY, Kernel, read_source

KernelVariant = tuple[Kernel, tuple[tuple[str, int], ...]]


def _format_maths(vector_width: int) -> str:
    suffix = vector_width if vector_width > 1 else ""
    macros = {"T": f"float{suffix}", "TO_BITS": f"as_uint{suffix}", "FROM_BITS": f"as_float{suffix}"}
    return _wrap_in_macros(macros, read_source("maths.cl"))


def _wrap_in_macros(macros: dict[str, str], source: str) -> str:
    definitions = (f"#define {name} {value}" for name, value in macros.items())
    return "\n".join([*definitions, source, *(f"#undef {name}" for name in macros)])


def _format_function(index: int, variant: KernelVariant, is_inlined: bool) -> str:
    kernel, constants = variant
    parameters = (
        f"{argument.type} {'restrict ' * argument.is_pointer}{argument.name}" for argument in kernel.arguments
    )
    header = f"static __attribute__(({'always_inline' if is_inlined else 'noinline'})) void {kernel.name}_{index}"
    macros = {name: f"({value})" for name, value in constants}
    if vector_width := dict(constants).get("ALONG"):
        macros["R"] = "V" if vector_width == 1 else f"float{vector_width}"
    function = _wrap_in_macros(macros, f"{header}(WORKER_PARAMETERS {', '.join(parameters)}) {kernel.body}")
    if ("DISTRIBUTED", 1) in constants:
        return f"#undef EACH\n#define EACH ACROSS\n{function}\n#undef EACH\n#define EACH EACH_IN_TILE"
    return function


def _format_families(variants: Sequence[KernelVariant], is_inlined: bool) -> Iterator[str]:
    """Yield each file's helpers and kernels, and then undefine its macros."""
    for helpers, macros in {kernel.helpers: kernel.macros for kernel, _ in variants}.items():
        yield helpers
        for index, variant in enumerate(variants):
            if variant[0].helpers is helpers:
                yield _format_function(index, variant, is_inlined)
        yield from (f"#undef {name}" for name in macros)


def _format_case(index: int, variant: KernelVariant) -> str:
    kernel, is_distributed = variant[0], ("DISTRIBUTED", 1) in variant[1]
    word_index, expressions = 2, []
    for argument in kernel.arguments:
        if argument.name in FILLED_BY_REPLAY:
            expressions.append("0" if is_distributed and argument.name == "tile" else argument.name)
            continue
        scalar = f"as_float(call[{word_index}])" if "float" in argument.type else f"call[{word_index}]"
        expressions.append(f"(__global void *)POINTER({word_index})" if argument.is_pointer else scalar)
        word_index += 1
    workers = "BATCH_WORKERS" if kernel.is_whole_batch or is_distributed else "TILE_WORKERS"
    return f"case {index}: {kernel.name}_{index}({workers} {', '.join(expressions)}); break;"


def link_program(
    device: Device,
    layout: WorkLayout,
    variants: Sequence[KernelVariant],
    slot_offsets: Sequence[int],
    is_profiled: bool,
) -> str:
    """Return the source of a program whose kernel `Replay` calls `variants[i]` for the opcode i in its script.

    Slot i starts `slot_offsets[i]` words into its buffer.
    """
    # Given the work-group size, NVIDIA ignores the register limit, and may leave no room for a unit's last work-group.
    has_register_limit = device.is_nvidia and layout.groups > device.compute_unit_count
    macros = {
        "LANES": layout.lanes,
        "PACK": device.vector_width,
        "WORKERS": layout.workers,
        "NATIVE_MATHS": int(device.is_nvidia),
        "ROUNDS": 8 if layout.groups == 1 else 4,
        "GROUP_SIZE": "" if has_register_limit else "reqd_work_group_size(WORKERS, 1, 1),",
        "SLOTS": len(slot_offsets),
        "BUFFERS": "".join(f", __global float *buffer{slot}" for slot in range(len(slot_offsets))),
        "SET_BASES": " ".join(
            f"base[{slot}] = buffer{slot} + STRIDES({slot}) + {offset};" for slot, offset in enumerate(slot_offsets)
        ),
        "CALLS": " \\\n".join(_format_case(index, variant) for index, variant in enumerate(variants)),
    }
    if is_profiled:
        nvidia_clock = 'asm volatile("mov.u64 %0, %%clock64;" : "=l"(t))'
        macros["CLOCK(t)"] = nvidia_clock if device.is_nvidia else "t = __builtin_readcyclecounter()"
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in macros.items()),
            read_source("common.cl"),
            *(_format_maths(width) for width in sorted({layout.lanes, device.vector_width})),
            *_format_families(variants, device.is_gpu),
            read_source("replay.cl"),
        ]
    )
