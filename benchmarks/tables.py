"""Formats one device's results as Markdown tables."""

from collections.abc import Iterable, Iterator, Sequence

from benchmarks.commands import ONLINE_LABEL, STUDY_LABEL, TEST_LABEL
from benchmarks.scheduler import BenchmarkResult

DeviceResults = dict[
    str, dict[str, BenchmarkResult]
]  # by label, then side: "ours", a PyTorch mode, or one of those below
CHECK, PROFILE, COMMAND, API, PEAK = "check", "profile", "command", "api", "peak"
MODES = "eager", "compile", "freeze"
TOLERANCE, TOP_KERNELS = 1e-3, 15
MAX_EXTERNAL_LOAD = 0.1  # fraction of all cores used by other processes
BASELINES = {
    STUDY_LABEL: ("lightgts: study, batch 256", 256),
    TEST_LABEL: ("lightgts: decision", 1),
    ONLINE_LABEL: ("lightgts: study, batch 1", 1),
}
Cells = Sequence[str]


def format_duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def _format_table(headers: Cells, rows: Iterable[Cells]) -> str:
    body = list(rows)
    widths = [max(map(len, column)) for column in zip(headers, *body, strict=True)]
    lines = [headers, ["-" * width for width in widths], *body] if body else []
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _select_side(results: DeviceResults, side: str) -> Iterator[tuple[str, BenchmarkResult]]:
    return ((label, sides[side]) for label, sides in results.items() if "error" not in sides.get(side, {"error": ""}))


def _get_best_baseline_seconds(sides: dict[str, BenchmarkResult]) -> float | None:
    """Return None if any mode failed or ran under external load, because that mode may be the fastest."""
    timed_modes = [sides[mode] for mode in MODES if mode in sides]
    if any("error" in mode or mode["others"] > MAX_EXTERNAL_LOAD for mode in timed_modes):
        return None
    return min((mode["seconds"] for mode in timed_modes), default=None)


def _format_comparison_rows(results: DeviceResults) -> Iterator[Cells]:
    peak = dict(_select_side(results, PEAK)).get(PEAK)
    for label, sides in results.items():
        timings = {side: sides[side] for side in ("ours", *MODES) if "seconds" in sides.get(side, {})}
        if not timings:
            continue
        neuronet_timing, baseline_seconds, row = (
            timings.get("ours"),
            _get_best_baseline_seconds(sides),
            next(iter(timings.values())),
        )
        flops = results.get(row["model"], {}).get(CHECK, {}).get("flops", {}).get(row["work"])
        yield [
            label,
            format_duration(neuronet_timing["seconds"]) if neuronet_timing else "",
            f"{row['batch'] / neuronet_timing['seconds']:,.0f}" if neuronet_timing else "",
            ", ".join(f"{format_duration(timings[mode]['seconds'])} {mode}" for mode in MODES if mode in timings),
            f"{baseline_seconds / neuronet_timing['seconds']:.1f}x" if neuronet_timing and baseline_seconds else "",
            f"{max(side['range'] for side in timings.values()):.0%}",
            str(neuronet_timing.get("launches", "")) if neuronet_timing else "",
            f"{flops * row['batch'] / neuronet_timing['seconds'] / (peak['flops'] / peak['seconds']):.1%}"
            if neuronet_timing and flops and peak
            else "",
        ]


def _format_command_rows(results: DeviceResults) -> Iterator[Cells]:
    for label, result in _select_side(results, COMMAND):
        rate, (baseline, batch) = result["items"] / result["seconds"], BASELINES.get(label, ("", 0))
        baseline_seconds = _get_best_baseline_seconds(results.get(baseline, {}))
        yield [
            label,
            format_duration(result["seconds"]),
            f"{result['peak_bytes'] / 1e6:,.0f} MB",
            f"{rate:,.0f} {result['unit']}/s" if rate else "",
            f"{rate * baseline_seconds / batch:.1f}x" if baseline_seconds else "",
        ]


def _format_learning_rows(results: DeviceResults) -> Iterator[Cells]:
    for label, neuronet_timing in _select_side(results, "ours"):
        if (steps := neuronet_timing.get("default_steps")) and (
            baseline_seconds := _get_best_baseline_seconds(results[label])
        ):
            yield [
                label,
                f"{steps * neuronet_timing['batch']:,}",
                format_duration(steps * neuronet_timing["seconds"]),
                format_duration(steps * baseline_seconds),
            ]


def _format_kernel_table(label: str, profile: BenchmarkResult) -> str:
    top_kernels, remaining_kernels = profile["kernels"][:TOP_KERNELS], profile["kernels"][TOP_KERNELS:]
    total = sum(seconds for _, _, seconds in profile["kernels"])
    remainder_rows = [
        [f"{len(remaining_kernels)} others", sum(k[1] for k in remaining_kernels), sum(k[2] for k in remaining_kernels)]
    ] * bool(remaining_kernels)
    rows = (
        [name, str(calls), format_duration(seconds), f"{seconds / total:.0%}"]
        for name, calls, seconds in top_kernels + remainder_rows
    )
    return _format_table([f"{label}; launches: {profile['launches']}", "calls", "time", "fraction"], rows)


def list_failures(results: DeviceResults) -> list[str]:
    """Return one line per failed job, measurement under external load, and net whose outputs differ."""
    failures = [
        f"{label} ({side}): {r['error']}" for label in results for side, r in results[label].items() if "error" in r
    ]
    failures += [
        f"{label} ({side}): other processes used {timings['others']:.0%} of the cores; run it again"
        for side in ("ours", *MODES)
        for label, timings in _select_side(results, side)
        if timings["others"] > MAX_EXTERNAL_LOAD
    ]
    for label, check in _select_side(results, CHECK):
        differences = check["differences"]
        failures += [
            f"{label}: the sides' {name} differ by {differences[name]:.1e}"
            for name in differences
            if not differences[name] < TOLERANCE
        ]
    return failures


def format_tables(results: DeviceResults) -> str:
    checks = (
        [t, ", ".join(c["differences"]), f"{max(c['differences'].values()):.1e}"]
        for t, c in _select_side(results, CHECK)
    )
    parts = [
        _format_table(["equivalence", "compared", "max difference"], checks),
        *(f"Measured peak: {p['flops'] / p['seconds'] / 1e9:,.0f} GFLOP/s\n" for _, p in _select_side(results, PEAK)),
        _format_table(
            ["workload", "neuronet", "samples/s", "PyTorch", "ratio", "range", "launches", "of peak"],
            _format_comparison_rows(results),
        ),
        *(_format_kernel_table(*profile) for profile in _select_side(results, PROFILE)),
        _format_table(
            ["default Study (steps times time per step)", "samples", "neuronet", "PyTorch"],
            _format_learning_rows(results),
        ),
        _format_table(["command", "time", "peak memory", "rate", "to PyTorch's row"], _format_command_rows(results)),
        *(
            _format_table(
                ["one call", "time"], ([name, format_duration(seconds)] for name, seconds in api["calls"].items())
            )
            for _, api in _select_side(results, API)
        ),
        "".join(f"FAILED {failure}\n" for failure in list_failures(results)),
    ]
    return "\n".join(filter(None, parts))
