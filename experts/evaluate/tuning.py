"""A search for settings with Optuna. Trials see only the bars before a holdout period, on which the best is tested.

The sampler is seeded and trials are requested in batches of a fixed size, so a repeated search requests the same
jobs and finds the finished ones in the cache. That is how it resumes: Optuna stores nothing.
"""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from experts.evaluate.experiment import Experiment, load_markets
from experts.evaluate.folds import compute_test_boundaries
from experts.evaluate.jobs import Variant
from experts.evaluate.plan import OpenFraction, Plan
from experts.evaluate.runners import Runner, run_locally
from experts.evaluate.search_space import SearchSpace, list_feature_choices, parse_search_space, sample_settings
from experts.report.metrics import JsonObject
from experts.report.portfolio import Portfolio
from experts.report.result import Report
from experts.report.run import AccountRun
from experts.report.significance import MAX_VARIANTS, MIN_BARS, sum_blocks
from experts.report.writer import reserve_report_directory, write_report
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.architectures import build_settings
from trajectory.bars.timeframes import TimeLike, format_time
from trajectory.config import apply_overrides
from trajectory.reader import BarSource
from trajectory.terms.symbol_terms import SymbolTerms

DEFAULT_FOLD_COUNT = 2
DEFAULT_SEED_COUNT = 1


class SearchPlan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[search]` table, as docs/search.md describes it. `ranges` holds its keys that name settings."""

    trials: Annotated[int, msgspec.Meta(ge=1, le=MAX_VARIANTS)] = 20
    holdout_share: OpenFraction = 0.25
    parallel_trials: Annotated[int, msgspec.Meta(ge=1, le=MAX_VARIANTS)] = 4
    ranges: dict[str, Any] = {}


@dataclass
class TrialResult:
    """An element of `facts.search.trials` in report.json. The results are those of the validation folds."""

    number: int
    settings: JsonObject  # the sampled values, and `arch` if several architectures are searched
    t_value: float | None = None
    net_profit: float | None = None
    trades: int | None = None
    error: str | None = None


def search_settings(
    bars: BarSource | Sequence[BarSource],
    output_directory: StrPath,
    plan: Plan | None = None,
    search_plan: SearchPlan | None = None,
    *,
    start: TimeLike | None = None,
    settings: dict[str, Any] | None = None,
    terms: Mapping[str, SymbolTerms] | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
    runner: Runner = run_locally,
    metadata: JsonObject | None = None,
) -> Report:
    """Evaluate each trial by `plan` before the holdout period, and report on the best one's test in that period.

    The other parameters are those of `evaluate`. `settings` apply to every trial, except where a range replaces them.
    """
    plan = apply_overrides(plan or Plan(), {}).fill_defaults(DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT)
    search_plan, settings = apply_overrides(search_plan or SearchPlan(), {}), settings or {}
    space = parse_search_space(search_plan.ranges, settings)
    declared_count = plan.count_variants(search_plan.trials)
    directory, account = Path(output_directory), (deposit, max_lots, spread)
    features = [*build_settings(plan.architectures[0], settings).Features, *list_feature_choices(space)]
    markets, terms = load_markets(bars, terms, features)
    experiment = Experiment(markets, directory, start, terms, *account, runner)

    holdout_plan = msgspec.structs.replace(
        plan, train_share=1 - search_plan.holdout_share, folds=1 if plan.retrain_every is None else None
    )
    boundaries = compute_test_boundaries(experiment.bar_times, holdout_plan)
    if (bar_count := int((experiment.bar_times >= boundaries[0]).sum())) < MIN_BARS:
        raise NeuroNetError(f"the holdout period has {bar_count} bars, and a verdict needs {MIN_BARS}: give more bars")
    validation_markets = {
        symbol: market[: market.index(boundaries[0])] for symbol, market in experiment.markets.items()
    }
    validation = dataclasses.replace(experiment, markets=validation_markets)

    with reserve_report_directory(directory, "search"):
        trials, variants = _run_trials(validation, plan, search_plan, space, settings)
        best = max((trial for trial in trials if trial.number in variants), key=lambda trial: trial.t_value or 0.0)
        variant = variants[best.number]
        print(f"Testing {variant.name} on the holdout period, from {format_time(boundaries[0])}.", file=sys.stderr)
        gap_bars = variant.settings.horizon
        runs = experiment.run_jobs(experiment.create_jobs(variant, holdout_plan, boundaries, gap_bars))[variant]
        logged_count = experiment.record_variants(list(variants.values()), plan, boundaries)
        search_metadata = {
            "holdout_start": format_time(boundaries[0]),
            "ranges": space,
            "best_trial": best.number,
            "best_settings": best.settings,
            "trials": trials,
        }
        description = experiment.describe_runs(variant, plan, gap_bars, runs) | {"search": search_metadata}
        return write_report(directory, runs, (metadata or {}) | description, max(declared_count, logged_count))


def _run_trials(
    experiment: Experiment, plan: Plan, search_plan: SearchPlan, space: SearchSpace, settings: dict[str, Any]
) -> tuple[list[TrialResult], dict[int, Variant]]:
    """Return every trial, and the variants of those that succeeded, by trial number.

    Trial 1 has the unchanged `settings`. It runs first, and its error is raised, because no range can be the cause.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=plan.seed % 2**32, n_startup_trials=max(search_plan.parallel_trials, 8))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    if len(plan.architectures) > 1:
        space = space | {"arch": list(plan.architectures)}
        for arch in plan.architectures:
            build_settings(arch, settings)
    trials = [TrialResult(1, {"arch": plan.architectures[0]} if "arch" in space else {})]
    variants = _run_trial_batch(experiment, plan, settings, trials, allow_errors=False)
    while (batch_size := min(search_plan.parallel_trials, search_plan.trials - len(trials))) > 0:
        requests = [study.ask() for _ in range(batch_size)]
        batch = [
            TrialResult(number, sample_settings(request, space))
            for number, request in enumerate(requests, len(trials) + 1)
        ]
        variants |= _run_trial_batch(experiment, plan, settings, batch, allow_errors=True)
        for request, trial in zip(requests, batch, strict=True):
            study.tell(request, trial.t_value, optuna.trial.TrialState.FAIL if trial.error else None)
        trials += batch
    return trials, variants


def _run_trial_batch(
    experiment: Experiment, plan: Plan, settings: dict[str, Any], trials: list[TrialResult], allow_errors: bool
) -> dict[int, Variant]:
    """Fill in the results of `trials`. Return the variants of those that succeeded, by trial number."""
    boundaries = compute_test_boundaries(experiment.bar_times, plan)
    trials_by_variant, jobs = {}, []
    for trial in trials:
        overrides = settings | trial.settings
        arch = overrides.pop("arch", plan.architectures[0])
        try:
            variant = Variant(f"trial {trial.number}", arch, build_settings(arch, overrides))
            jobs += experiment.create_jobs(variant, plan, boundaries, variant.settings.horizon)
            trials_by_variant[variant] = trial
        except NeuroNetError as error:
            if not allow_errors:
                raise
            trial.error = str(error)

    def record_error(variant: Variant, error: NeuroNetError) -> None:
        trials_by_variant[variant].error = str(error)

    results = experiment.run_jobs(jobs, record_error if allow_errors else None)
    for variant, runs in results.items():
        _score_trial(trials_by_variant[variant], runs)
    return {trials_by_variant[variant].number: variant for variant in results}


def _score_trial(trial: TrialResult, runs: list[AccountRun]) -> None:
    """The objective is the t statistic of the profit, which a larger position does not raise. No trade scores 0."""
    portfolio = Portfolio(runs)
    blocks = sum_blocks(portfolio.profit)
    standard_error = float(blocks.std() * np.sqrt(len(blocks)))
    trial.net_profit = round(float(blocks.sum()), 2)
    trial.t_value = trial.net_profit / standard_error if standard_error else 0.0
    trial.trades = int(portfolio.deals["closing"].sum())
