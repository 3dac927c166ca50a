"""Measures the device's peak rate of multiply-adds on values in registers."""

import warnings

from benchmarks.scheduler import BenchmarkResult, Measurement, measure_calls
from neuronet.engine.device import get_device
from neuronet.engine.runtime import cl

CHAINS, STEPS = 12, 20_000
SOURCE = """
__kernel void Peak(__global V *out) {
    const V a = out[0] + 0.999f, b = out[1] + 0.001f;
    V x[CHAINS], sum = 0;
    _Pragma("unroll") for (int i = 0; i < CHAINS; i++) x[i] = (float)(i + get_global_id(0));
    _Pragma("unroll 10") for (int step = 0; step < STEPS; step++)
        _Pragma("unroll") for (int i = 0; i < CHAINS; i++) x[i] = fma(x[i], a, b);
    _Pragma("unroll") for (int i = 0; i < CHAINS; i++) sum += x[i];
    out[2 + get_global_id(0)] = sum;
}
"""


def prepare_measurement(device_spec: str | None, seconds: float) -> Measurement:
    device = get_device(device_spec)
    width, group_size = (
        (1, min(256, device.cl_device.max_work_group_size)) if device.is_gpu else (device.vector_width, 1)
    )
    item_count = 32 * device.compute_unit_count * group_size
    macros = {"V": "float" if device.is_gpu else f"float{width}", "CHAINS": CHAINS, "STEPS": STEPS}
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        kernel = cl.Program(device.context, SOURCE).build([f"-D{name}={value}" for name, value in macros.items()]).Peak
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    output_buffer = cl.Buffer(device.context, flags, hostbuf=bytearray(4 * width * (item_count + 2)))

    def run_measurement() -> BenchmarkResult:
        timing = measure_calls(
            lambda: kernel(device.queue, (item_count,), (group_size,), output_buffer), device.queue.finish, seconds
        )
        return timing | {"flops": 2 * CHAINS * STEPS * width * item_count}

    return run_measurement
