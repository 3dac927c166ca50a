"""A job trains a new agent on one fold, and tests it on the bars that follow."""

import dataclasses
import hashlib
import marshal
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from experts.evaluate.cache import JobResult, build_job_result
from experts.evaluate.folds import WalkForwardFold
from experts.report.agent_test import backtest_agent
from neuronet import __version__
from trajectory import ideas
from trajectory.agent.conditions import resolve_conditions
from trajectory.bars.series import Bars
from trajectory.learning.study import Study
from trajectory.learning.study_online import fine_tune
from trajectory.settings import Settings
from trajectory.terms.symbol_terms import SymbolTerms

RUNS_DIRECTORY_NAME = "runs"


@dataclass(frozen=True, eq=False)
class Variant:
    """Named settings. The name appears in progress messages, and does not affect a job's result or cache key."""

    name: str
    arch: str
    settings: Settings


@dataclass(frozen=True, eq=False)
class EvaluationJob:
    variant: Variant
    symbol: str
    fold: WalkForwardFold
    seed: int
    terms: SymbolTerms
    deposit: float | None
    max_lots: float | None
    spread: float | None
    input_digest: str  # from `compute_input_digest`

    def __str__(self) -> str:
        return " ".join(filter(None, [self.variant.name, self.symbol, f"fold {self.fold.number} seed {self.seed}"]))

    @property
    def cache_key(self) -> str:
        """A file name that changes with everything that can change the job's result."""
        job = dataclasses.replace(self, variant=dataclasses.replace(self.variant, name=self.variant.arch))
        return f"{re.sub('[^A-Za-z0-9]+', '-', str(job))}-{compute_json_digest(job)}"


def compute_json_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def compute_plugin_digest() -> str:
    """Hash the source files of the user's features, rewards and architectures."""
    digest = hashlib.sha256()
    for function in (*ideas.feature.values(), *ideas.reward.values(), *ideas.architecture.values()):
        source_path = Path(function.__code__.co_filename)  # a notebook cell has no file
        digest.update(source_path.read_bytes() if source_path.is_file() else marshal.dumps(function.__code__))
    return digest.hexdigest()


def compute_input_digest(bars: Bars) -> str:
    """Hash `bars`, neuronet's version and the user's plugins."""
    return compute_json_digest([_fingerprint_value(bars), __version__, compute_plugin_digest()])


def _fingerprint_value(value: object) -> object:
    """Return `value` with each array, at any depth of Bars and dictionaries, replaced by its hash."""
    if isinstance(value, Bars):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name != "notes"}
    if isinstance(value, dict):
        return [(key, _fingerprint_value(item)) for key, item in value.items()]
    return hashlib.sha256(value.tobytes()).hexdigest() if isinstance(value, np.ndarray) else str(value)


def run_job(job: EvaluationJob, bars: Bars, device: str | None, quiet: bool = True) -> JobResult:
    """Each phase receives `bars` truncated at its own end, so it cannot read a later bar."""
    fold, variant = job.fold, job.variant
    study = Study(None, variant.arch, variant.settings, job.seed, device, quiet)
    agent = study.train_on_bars(
        bars[: fold.online_start], fold.study_start, job.terms, job.deposit, job.max_lots, job.spread
    )
    if fold.online_start < fold.gap_start:
        fine_tune(agent, bars[: fold.gap_start], fold.online_start, spread=job.spread, quiet=quiet)
    test_bars = bars[: fold.test_end]
    conditions = resolve_conditions(agent.metadata, test_bars, job.terms, spread=job.spread, start=fold.test_start)
    run = backtest_agent(agent, test_bars, fold.test_start, conditions)
    run.fold = fold.number
    run.metadata = {name: run.metadata[name] for name in ("trained_on", "device", "order_rule")}
    run.metadata["model"] = f"{RUNS_DIRECTORY_NAME}/{job.cache_key}.safetensors"
    with tempfile.TemporaryDirectory() as directory:
        agent.save(path := Path(directory) / "agent")
        return build_job_result(run, path.read_bytes())
