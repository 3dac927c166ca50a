"""Runs jobs that set up concurrently, each in its own process, and are then timed one at a time."""

import multiprocessing
import pkgutil
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

BenchmarkResult = dict[str, Any]
Measurement = Callable[[], BenchmarkResult]
ROUND_COUNT = 5
MEASUREMENT_TIMEOUT, EXIT_TIMEOUT = 180, 5  # seconds


class BenchmarkJob(NamedTuple):
    """`factory_name` is "module:name", so that only the job's own process imports its libraries."""

    factory_name: str
    arguments: tuple[Any, ...]


def measure_calls(call: Callable[[], object], synchronize: Callable[[], object], seconds: float) -> BenchmarkResult:
    """Return the median time per call over rounds that take about `seconds` in total, and their relative range."""

    def measure_round(count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        synchronize()
        return (time.perf_counter() - start) / count

    count = 1
    while (seconds_per_call := measure_round(count)) * count < seconds / ROUND_COUNT / 4:  # also the warm-up
        count *= 2
    rounds = [measure_round(max(1, round(seconds / ROUND_COUNT / seconds_per_call))) for _ in range(ROUND_COUNT)]
    median = statistics.median(rounds)
    return {"seconds": median, "range": (max(rounds) - min(rounds)) / median}


def _measure_with_load(measurement: Measurement) -> BenchmarkResult:
    """Add "others", the fraction of all cores used by other processes, which slow PyTorch more than neuronet."""
    psutil.cpu_percent()
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = measurement()
    self_load = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start) / (psutil.cpu_count() or 1)
    return result | {"others": max(psutil.cpu_percent() / 100 - self_load, 0)}


def _run_job(pipe: Connection, job: BenchmarkJob) -> None:
    try:
        start = time.perf_counter()
        measurement: Measurement = pkgutil.resolve_name(job.factory_name)(*job.arguments)
        pipe.send({"setup_seconds": time.perf_counter() - start})
        pipe.recv()
        pipe.send(_measure_with_load(measurement))
    except Exception as error:
        traceback.print_exc()
        pipe.send({"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]})


class _Worker:
    def __init__(self, job: BenchmarkJob) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=_run_job, args=(child_pipe, job))
        self.process.start()
        child_pipe.close()

    def receive_result(self, seconds: float) -> BenchmarkResult:
        """Kill the process on an error or a timeout, so that it cannot disturb other measurements."""
        try:
            result: BenchmarkResult = self.pipe.recv() if self.pipe.poll(max(seconds, 0)) else {"error": "timeout"}
        except (EOFError, OSError):
            result = {"error": "the process terminated"}
        if "error" in result:
            self.kill_process()
        return result

    def run_measurement(self) -> BenchmarkResult:
        with suppress(OSError):
            self.pipe.send("go")
        result = self.receive_result(MEASUREMENT_TIMEOUT)
        self.process.join(EXIT_TIMEOUT)
        self.kill_process()
        return result

    def kill_process(self) -> None:
        if self.process.is_alive():
            with suppress(psutil.NoSuchProcess):
                for child_process in psutil.Process(self.process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child_process.kill()
            self.process.kill()
        self.process.join()


def run_jobs(jobs: Sequence[BenchmarkJob], concurrency: int, setup_timeout: float) -> Iterator[BenchmarkResult]:
    """Yield each job's result or "error". `concurrency` jobs finish their setup before any of them is timed."""
    for start_index in range(0, len(jobs), concurrency):
        deadline = time.monotonic() + setup_timeout
        workers = [_Worker(job) for job in jobs[start_index : start_index + concurrency]]
        try:
            setup_results = [worker.receive_result(deadline - time.monotonic()) for worker in workers]
            for worker, setup_result in zip(workers, setup_results, strict=True):
                yield setup_result if "error" in setup_result else setup_result | worker.run_measurement()
        finally:
            for worker in workers:
                worker.kill_process()
