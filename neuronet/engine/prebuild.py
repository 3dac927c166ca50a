"""Builds programs in parallel subprocesses, to fill the on-disk cache of pyopencl or the driver.

GPU drivers build one program at a time per process, and a Study step has up to twenty.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

MAX_PROCESSES = 8  # each holds a context on the device


def prebuild_programs(device_spec: str, sources: Sequence[str], cancelled: Event) -> None:
    """Build `sources` until `cancelled` is set. Failures are ignored, because the caller's own build reports them."""

    def build_in_subprocess(source: str) -> None:
        if not cancelled.is_set():
            command = [sys.executable, "-m", "neuronet.engine.build_worker", device_spec]
            package_root = Path(__file__).parents[2]
            subprocess.run(command, input=source.encode(), capture_output=True, cwd=package_root, check=False)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_PROCESSES)) as executor:
        list(executor.map(build_in_subprocess, sources))
