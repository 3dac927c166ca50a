"""The report does not depend on where the jobs run."""

import os
import threading
import time

import pytest

from neuronet.engine.device import get_device
from tests.evaluate.command import run_evaluation
from trajectory import ideas

ARCHITECTURE_SOURCE = """
from trajectory import ideas
from trajectory.architectures import lightgts

@ideas.architecture
def custom(settings):
    return lightgts.CreateDescriptions(settings)
"""


def test_two_local_devices_import_the_users_architecture(evaluation, bar_file, tmp_path):
    (tmp_path / "own.py").write_text(ARCHITECTURE_SOURCE)
    try:
        run_evaluation(tmp_path, "--bars", bar_file, "--arch", "custom", "--device", *[get_device().spec] * 2)
    finally:
        ideas.architecture.pop("custom", None)
    assert (tmp_path / "trades.csv").read_bytes() == (evaluation[0] / "trades.csv").read_bytes()


def test_a_cluster_that_loses_a_worker(evaluation, bar_file, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        killed_workers, is_finished = [], threading.Event()

        def kill_busy_worker():
            while not (killed_workers or is_finished.wait(0.02)):
                for supervisor in cluster.workers.values():
                    state = cluster.scheduler.workers[supervisor.worker_address]
                    if not killed_workers and any("run_job" in task.key for task in list(state.processing)):
                        killed_workers.append(supervisor.worker_address)
                        time.sleep(0.1)
                        os.kill(supervisor.pid, 9)

        terminator_thread = threading.Thread(target=kill_busy_worker)
        terminator_thread.start()
        try:
            report = run_evaluation(tmp_path, "--bars", bar_file, "--cluster", cluster.scheduler_address)
        finally:
            is_finished.set()
            terminator_thread.join()
        assert killed_workers[0] not in cluster.scheduler.workers
    assert report == evaluation[1]
