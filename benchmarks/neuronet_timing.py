"""The neuronet side of each row, timed through the code that the commands run."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.rows import BAR_COUNT, BenchmarkRow, build_dataset, get_last_window
from benchmarks.scheduler import BenchmarkResult, Measurement, measure_calls
from neuronet.engine.plan import Plan
from trajectory.agent.inference import BatchEncoder
from trajectory.agent.inputs import DeviceHistory
from trajectory.agent.metadata import TrainingRun
from trajectory.agent.model import Agent
from trajectory.learning.actor_critic.offline import OfflineTrainer, create_run


class Workload(NamedTuple):
    call: Callable[[], object]
    run_count: int  # plan runs per call
    plan: Plan


def _create_study_workload(agent: Agent, batch: int) -> Workload:
    """One training round, including the host's work: sampling, the transfer of samples and reading the losses."""
    trainer = OfflineTrainer(agent, build_dataset(agent), TrainingRun(0, batch, 10**6))

    def run_round() -> None:
        losses = trainer.train_round()
        if not np.isfinite(list(losses.values())).all():
            raise ArithmeticError(f"the losses are not finite: {losses}")
        trainer.commit_round(losses)

    return Workload(run_round, trainer.steps.max_step_count, trainer.steps.plan)


def _create_encoder_workload(agent: Agent, batch: int) -> Workload:
    dataset = build_dataset(agent)
    encoder = BatchEncoder(
        agent.nets, DeviceHistory(agent.nets.device, dataset.features, dataset.bars.time), BAR_COUNT, batch=batch
    )
    encoder(dataset.rows[:batch])
    return Workload(encoder.plan.run, 1, encoder.plan)


def _create_decision_workload(agent: Agent, batch: int) -> Workload:
    inputs = get_last_window(agent)
    agent.act(*inputs)
    return Workload(lambda: agent.act(*inputs), 1, agent.act.plan)


WORKLOAD_FACTORIES = {
    "study": _create_study_workload,
    "encoder": _create_encoder_workload,
    "decision": _create_decision_workload,
}


def prepare_measurement(row: BenchmarkRow, path: Path, device: str | None, seconds: float) -> Measurement:
    agent = Agent.load(path, device)
    call, run_count, plan = WORKLOAD_FACTORIES[row.workload](agent, row.batch)
    metadata, default_run = row.get_metadata(), create_run(agent, build_dataset(agent))
    if (row.workload, row.batch) == ("study", default_run.batch_size):
        metadata["default_steps"] = default_run.total_steps

    def run_measurement() -> BenchmarkResult:
        timing = measure_calls(call, agent.nets.device.queue.finish, seconds)
        return metadata | timing | {"seconds": timing["seconds"] / run_count, "launches": plan.launch_count}

    return run_measurement


def prepare_profile(row: BenchmarkRow, path: Path, device: str | None) -> Measurement:
    """Measure each kernel's call count and seconds in one plan run, slowest first."""
    call, _, plan = WORKLOAD_FACTORIES[row.workload](Agent.load(path, device), row.batch)
    call()
    plan.profile_kernels(1)

    def run_measurement() -> BenchmarkResult:
        call_counts, nanoseconds_by_kernel = Counter[str](), Counter[str]()
        for timing in plan.profile_kernels(10):
            call_counts[timing.kernel] += timing.call_count
            nanoseconds_by_kernel[timing.kernel] += round(1e9 * timing.seconds)
        kernels = [
            [name, call_counts[name], nanoseconds / 1e9] for name, nanoseconds in nanoseconds_by_kernel.most_common()
        ]
        return {"kernels": kernels, "launches": plan.launch_count}

    return run_measurement
