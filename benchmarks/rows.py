"""The benchmark's rows, and the bars and samples that both sides use."""

import functools
import tomllib
from typing import NamedTuple

import numpy as np

from neuronet.engine.device import Device
from trajectory.agent.model import Agent
from trajectory.architectures import build_settings
from trajectory.bars.series import Bars
from trajectory.features.standard import bar_features
from trajectory.learning.dataset import TrainingDataset
from trajectory.orders.account import DEFAULT_DEPOSIT
from trajectory.orders.rule import default_rule
from trajectory.synthetic import synthetic_market
from trajectory.terms.costs import compute_spreads
from trajectory.terms.symbol_terms import terms_for

WORKLOADS = "study", "encoder", "decision"
OTHER_SIZES = "HistoryBars=60", "HistoryBars=480", "EmbeddingSize=32"
BAR_COUNT = 200_000


class ModelSpec(NamedTuple):
    arch: str
    overrides: str = ""  # settings, as "HistoryBars=60,EmbeddingSize=32"

    def __str__(self) -> str:
        return f"{self.arch} {self.overrides}".strip()

    def create_agent(self, device: Device | str | None) -> Agent:
        bars, settings = (
            get_benchmark_bars(),
            build_settings(self.arch, tomllib.loads(self.overrides.replace(",", "\n"))),
        )
        terms = terms_for(bars)
        arguments = bars, bar_features(bars, settings), terms, default_rule(bars, terms), DEFAULT_DEPOSIT
        return Agent.create(self.arch, settings, *arguments, device=device)


class BenchmarkRow(NamedTuple):
    model: ModelSpec
    workload: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}: {self.workload}" + f", batch {self.batch}" * (self.workload != "decision")

    def get_metadata(self) -> dict[str, str | int]:
        return {"model": str(self.model), "work": self.workload, "batch": self.batch}


def get_default_batch_sizes(model: ModelSpec, workload: str, is_gpu: bool) -> list[int]:
    """Batch size 1 of the Study step is the baseline for StudyOnline."""
    if workload == "decision":
        return [1]
    if workload == "training" or model.arch == "chimera":
        return [1, 256]
    if is_gpu:
        return [256, 1024 if model.arch == "aceformer" else 4096]  # for all rows to fit 80 GB together
    if workload == "encoder":
        return [256]
    return [1, 32, 256] if model == ModelSpec("lightgts") else [32, 256]


@functools.cache
def get_benchmark_bars() -> Bars:
    return synthetic_market("momentum", 0, BAR_COUNT)


def build_dataset(agent: Agent) -> TrainingDataset:
    bars = get_benchmark_bars()
    rows = np.arange(agent.warm_up_bars, BAR_COUNT - agent.horizon)
    return TrainingDataset(
        bars, agent.compute_features(bars), compute_spreads(bars, agent.metadata.terms, None), rows, []
    )


def get_last_window(agent: Agent) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one decision's inputs: an account vector, and the newest bars' features and times."""
    bars = get_benchmark_bars()[-agent.warm_up_bars :]
    newest = slice(-1, -agent.settings.HistoryBars - 1, -1)
    account = np.full(agent.account_size, 0.1, np.float32)
    return account, agent.compute_features(bars)[newest].copy(), bars.time[newest].astype(np.uint32)
