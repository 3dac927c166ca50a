"""Times the reader, `neuronet bars`, Research and the trajectory files, at a typical and a tenfold size.

    python -m benchmarks.market [bars] [research] [bd]

Each job runs in a process of its own, including start-up. The files are generated, and need 3 GB of temporary space.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def measure_process(label: str, *arguments: object) -> None:
    start, cpu_seconds, peak_bytes = time.perf_counter(), 0.0, 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            cpu_seconds, peak_bytes = sum(process.cpu_times()[:2]), max(peak_bytes, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        sys.exit(f"{label} failed")
    print(
        f"{label:<58}{time.perf_counter() - start:7.1f} s{cpu_seconds:7.1f} s of CPU{peak_bytes / 1e6:7,.0f} MB",
        flush=True,
    )


def generate_bar_file(directory: Path, count: int) -> Path:
    from trajectory.bars.series import write_bars
    from trajectory.synthetic import synthetic_market

    write_bars(synthetic_market("momentum", 0, count, start=1_262_304_000), path := directory / f"{count}.csv")
    return path


def measure_bars(directory: Path) -> None:
    code = "import sys, trajectory.features as f, trajectory.reader as r; f.bar_features(r.read_bars(sys.argv[1]))"
    for count in (560_000, 5_600_000):
        path = generate_bar_file(directory, count)
        measure_process(f"read and features, {count:,} bars", "-c", code, path)
        measure_process(f"neuronet bars, {count:,} bars", "-m", "experts.cli", "bars", path)
        path.unlink()


def measure_collection(bars_path: Path, pool_path: Path, passes: int, size: str) -> None:
    # A large deposit and the smallest position, so that random trading lasts to the last bar.
    flags = "--bars", bars_path, "--trajectories", pool_path, "--passes", passes, "--deposit", 1e7, "--max-lots", 0.1
    measure_process(f"research to {pool_path.suffix}, {passes} x {size} bars", "-m", "experts.cli", "research", *flags)
    code = (
        "import sys; from trajectory.replay import training_material as t;"
        "t(sys.argv[1], 120, 88, symbol='SYNTHETIC', timeframe='M1', spread=5)"
    )
    measure_process(f"  reading its {pool_path.stat().st_size / 1e6:,.0f} MB for Study", "-c", code, pool_path)
    pool_path.unlink()


def measure_research(directory: Path) -> None:
    for count in (31_000, 310_000):
        measure_collection(generate_bar_file(directory, count), directory / "a.pool", 2, f"{count:,}")


def measure_bd(directory: Path) -> None:
    for count in (31_000, 310_000):
        measure_collection(generate_bar_file(directory, count), directory / "a.bd", 2, f"{count:,}")


if __name__ == "__main__":
    jobs = {"bars": measure_bars, "research": measure_research, "bd": measure_bd}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in sys.argv[1:] or jobs:
            jobs[name](Path(temporary_directory))
