"""Runners execute jobs on local devices or on a Dask cluster. They yield each job, with its result, when it ends."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import Any

from experts.evaluate.cache import JobResult
from experts.evaluate.jobs import EvaluationJob, run_job
from neuronet.engine.device import get_device, list_devices
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Bars
from trajectory.ideas import import_plugins

JobResults = Iterator[tuple[EvaluationJob, JobResult | NeuroNetError]]
Runner = Callable[[Sequence[EvaluationJob], Mapping[str, Bars]], JobResults]
CONNECT_TIMEOUT_SECONDS = 10
_worker_device: str | None = None


def select_default_devices() -> list[str]:
    """Return every GPU of the same model as the default device, which excludes a slower integrated one."""
    default_device = get_device()
    if not default_device.is_gpu or os.environ.get("PYOPENCL_CTX"):
        return [default_device.spec]
    return [device.spec for device in list_devices() if device.name == default_device.name]


def _run_job_or_return_error(
    job: EvaluationJob, bars: Bars, device: str | None = None, quiet: bool = True
) -> JobResult | NeuroNetError:
    """The error is returned because a search continues after a trial whose settings cannot be trained."""
    try:
        return run_job(job, bars, device or _worker_device, quiet)
    except NeuroNetError as error:
        return error


def run_locally(
    jobs: Sequence[EvaluationJob],
    markets: Mapping[str, Bars],
    devices: Sequence[str] | None = None,
    config: StrPath | None = None,
) -> JobResults:
    """Run one job at a time on each device. With several, each gets a process that imports the plugins of `config`."""
    devices = [get_device(name).spec for name in devices or select_default_devices()][: len(jobs)]
    if len(devices) == 1:
        for job in jobs:
            yield job, _run_job_or_return_error(job, markets[job.symbol], devices[0], quiet=False)
        return
    context = multiprocessing.get_context("spawn")  # an OpenCL context is invalid after a fork
    device_queue = context.SimpleQueue()
    for device in devices:
        device_queue.put(device)
    pool = ProcessPoolExecutor(len(devices), context, _initialize_worker, (device_queue, config))
    try:
        futures = {pool.submit(_run_job_or_return_error, job, markets[job.symbol]): job for job in jobs}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    except BrokenExecutor:
        raise NeuroNetError("a worker process terminated; repeat the command to run the remaining jobs") from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _initialize_worker(device_queue: Any, config: StrPath | None) -> None:
    global _worker_device
    _worker_device = device_queue.get()
    if config:
        import_plugins(config)


def run_on_cluster(jobs: Sequence[EvaluationJob], markets: Mapping[str, Bars], address: str) -> JobResults:
    """Run the jobs on the workers of the Dask scheduler at `address`. They need no shared disk."""
    try:
        import dask
        import distributed
    except ImportError:
        raise NeuroNetError("--cluster needs Dask: install neuronet with the extra [cluster]") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise NeuroNetError(f"cannot connect to a Dask scheduler at {address}: {error}") from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        if not client.nthreads():  # type: ignore[no-untyped-call]
            print(f"note: waiting for a worker to join {address}", file=sys.stderr)
        # Scattered data is lost with its worker, whereas the scheduler recomputes the result of a task.
        remote_bars = {symbol: client.submit(_return_bars, bars, pure=False) for symbol, bars in markets.items()}
        futures = {
            client.submit(_run_job_or_return_error, job, remote_bars[job.symbol], pure=False): job for job in jobs
        }
        try:
            for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
                yield futures.pop(future), future.result()
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            reason = str(error).splitlines()[0]
            raise NeuroNetError(f"the cluster aborted a job; repeat the command to resume: {reason}") from None


def _return_bars(bars: Bars) -> Bars:
    return bars
