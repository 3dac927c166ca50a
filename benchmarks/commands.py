"""Measures the wall time and peak memory of whole commands, on generated M1 bars."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.scheduler import BenchmarkResult
from trajectory.bars.series import write_bars
from trajectory.synthetic import START, synthetic_market

QUARTER_BAR_COUNT, HISTORY_BAR_COUNT = 93_000, 5_600_000  # M1 bars in 3 months and in 15 years, without weekends
NO_CACHE_ENVIRONMENT = {"PYOPENCL_NO_CACHE": "1", "POCL_KERNEL_CACHE": "0", "CUDA_CACHE_PATH": "empty-cache"}
STUDY_LABEL, TEST_LABEL, ONLINE_LABEL = "study, batch 256", "test, 3 months", "study-online, 3 months"


class BenchmarkCommand(NamedTuple):
    """A command without a label is not reported: it creates files or builds kernels for later commands."""

    label: str
    command_line: str  # a number in braces is replaced by a file of that many bars
    item_count: int = 0
    unit: str = "bars"
    is_cold_start: bool = False


def _format_first_step_command(model: str, bars: int) -> str:
    return f"study --model {model} --bars {{{bars}}} --batch-size 256 --samples 256"


def _format_research_command(passes: int, bars: int) -> str:
    return f"research --trajectories pool{bars} --passes {passes} --bars {{{bars}}}"


def list_default_commands(is_gpu: bool) -> list[BenchmarkCommand]:
    samples = 2_560_000 if is_gpu else 512_000
    test, online = "test --model agent --report report --bars", "study-online --model agent --bars"
    commands = [
        BenchmarkCommand("--help", "--help"),
        BenchmarkCommand(
            "study to its first step, first run", _format_first_step_command("cold", 20_000), is_cold_start=True
        ),
        BenchmarkCommand("", _format_first_step_command("warm", 20_000)),
        BenchmarkCommand("study to its first step, repeated", _format_first_step_command("again", 20_000)),
        BenchmarkCommand(
            STUDY_LABEL,
            f"study --model agent --bars {{20000}} --batch-size 256 --samples {samples}",
            samples,
            "samples",
        ),
        BenchmarkCommand("", "study --model short --bars {20000} --samples 1"),
        BenchmarkCommand("study, defaults", "study --model default --bars {60000}"),
        BenchmarkCommand("", f"{test} {{2000}}"),
        BenchmarkCommand(TEST_LABEL, f"{test} {{{QUARTER_BAR_COUNT}}}", QUARTER_BAR_COUNT),
        BenchmarkCommand("", f"{online} {{2000}} --out tuned"),
        BenchmarkCommand(ONLINE_LABEL, f"{online} {{{QUARTER_BAR_COUNT}}} --out tuned2", QUARTER_BAR_COUNT),
        BenchmarkCommand(
            "research, 3 months, 1 pass", _format_research_command(1, QUARTER_BAR_COUNT), QUARTER_BAR_COUNT
        ),
        BenchmarkCommand("bars, 15 years", f"bars {{{HISTORY_BAR_COUNT}}}", HISTORY_BAR_COUNT),
        BenchmarkCommand(
            "study to its first step, 15 years",
            _format_first_step_command("long", HISTORY_BAR_COUNT),
            HISTORY_BAR_COUNT,
        ),
    ]
    one_pass_command = f"study --model pass --bars {{{HISTORY_BAR_COUNT}}} --batch-size 4096 --samples"
    one_pass = [
        BenchmarkCommand("", "study --model wide --bars {20000} --batch-size 4096 --samples 4096"),
        BenchmarkCommand(
            "study, one pass over 15 years", f"{one_pass_command} {HISTORY_BAR_COUNT}", HISTORY_BAR_COUNT, "samples"
        ),
    ]
    return commands + one_pass * is_gpu


def list_scaling_commands() -> list[BenchmarkCommand]:
    """Return commands whose input is ten times, or a tenth of, that of a default command."""
    short_bar_count, long_bar_count = HISTORY_BAR_COUNT // 10, 10 * QUARTER_BAR_COUNT
    return [
        BenchmarkCommand("", _format_first_step_command("agent", 20_000)),
        BenchmarkCommand("bars, 18 months", f"bars {{{short_bar_count}}}", short_bar_count),
        BenchmarkCommand(
            "study to its first step, 18 months",
            _format_first_step_command("shorter", short_bar_count),
            short_bar_count,
        ),
        BenchmarkCommand("research, 30 months, 1 pass", _format_research_command(1, long_bar_count), long_bar_count),
        BenchmarkCommand(
            "test, 30 months", f"test --model agent --report report --bars {{{long_bar_count}}}", long_bar_count
        ),
    ]


class _BarFiles(dict[str, str]):
    """Maps a bar count to a file, written on first use. Training and test files cover disjoint periods."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __missing__(self, count: str) -> str:
        name = self[count] = f"SYNTHETIC_M1_{count}.csv"
        start = START - 60 * 100_000 * (int(count) in (20_000, 60_000))
        write_bars(synthetic_market("momentum", int(count), int(count), start), self.directory / name)
        return name


def _measure_command(arguments: list[str], directory: Path, is_cold_start: bool) -> BenchmarkResult:
    root, log, peak_bytes = Path(__file__).resolve().parents[1], directory / "log", 0
    environment = (
        os.environ
        | {"PYTHONPATH": os.pathsep.join([str(root), *sys.path])}
        | (NO_CACHE_ENVIRONMENT if is_cold_start else {})
    )
    with log.open("w") as output:
        start = time.perf_counter()
        command_line = [sys.executable, "-m", "experts.cli", *arguments]
        process = psutil.Popen(command_line, cwd=directory, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
        seconds = time.perf_counter() - start
    if process.returncode:
        return {"error": f"status {process.returncode}: {' '.join(log.read_text().splitlines()[-1:])}"}
    return {"seconds": seconds, "peak_bytes": peak_bytes}


def run_commands(
    commands: list[BenchmarkCommand], directory: Path, device: str
) -> Iterator[tuple[str, BenchmarkResult]]:
    files, os.environ["PYOPENCL_CTX"] = _BarFiles(directory), device
    for command in commands:
        arguments = [files[word[1:-1]] if word.startswith("{") else word for word in command.command_line.split()]
        result = _measure_command(arguments, directory, command.is_cold_start)
        if command.label:
            yield command.label, result | {"items": command.item_count, "unit": command.unit}
