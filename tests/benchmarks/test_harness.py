import os
import time

import pytest

from benchmarks.scheduler import BenchmarkJob, run_jobs
from benchmarks.tables import format_tables, list_failures


def create_measurement(behaviour):
    if behaviour == "raise":
        raise ValueError("no such size")
    if behaviour == "die":
        os._exit(1)
    return lambda: {"behaviour": behaviour, "process": os.getpid()}


def test_failed_job_does_not_stop_other_jobs():
    jobs = [
        BenchmarkJob(f"{__name__}:create_measurement", (behaviour,)) for behaviour in ("first", "raise", "die", "last")
    ]
    first, raised, exited, last = run_jobs(jobs, 3, 100)
    assert (first["behaviour"], last["behaviour"]) == ("first", "last")
    assert len({first["process"], last["process"], os.getpid()}) == 3
    assert (raised["error"], exited["error"]) == ("ValueError: no such size", "the process terminated")


def test_job_setup_times_out():
    assert list(run_jobs([BenchmarkJob(f"{time.__name__}:sleep", (1000,))], 1, 0)) == [{"error": "timeout"}]


def create_timing(seconds, others=0.0):
    row = {"model": "lightgts", "work": "encoder", "batch": 1, "launches": 1}
    return row | {"seconds": seconds, "range": 0.0, "others": others}


def test_ratio_uses_fastest_mode():
    results = {"row": {"ours": create_timing(1), "eager": create_timing(9), "compile": create_timing(3)}}
    assert "| 3.0x " in format_tables(results)
    assert not list_failures(results)


@pytest.mark.parametrize("compiled", [{"error": "timeout"}, create_timing(30, others=0.5)])
def test_no_ratio_if_a_mode_failed_or_was_disturbed(compiled):
    results = {"row": {"ours": create_timing(1), "eager": create_timing(9), "compile": compiled}}
    assert "9.0x" not in format_tables(results)
    assert len(list_failures(results)) == 1


@pytest.mark.parametrize("difference", [0.01, float("nan")])
def test_differing_outputs_are_a_failure(difference):
    assert len(list_failures({"lightgts": {"check": {"differences": {"actor": 1e-6, "critic": difference}}}})) == 1
