"""Walk-forward evaluation: Study and Test over folds, seeds and symbols, with one verdict on their sum."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experts.evaluate.experiment import Experiment, load_markets
from experts.evaluate.folds import compute_test_boundaries
from experts.evaluate.jobs import Variant
from experts.evaluate.plan import Plan
from experts.evaluate.runners import Runner, run_locally
from experts.report.metrics import JsonObject
from experts.report.result import Report
from experts.report.writer import reserve_report_directory, write_report
from neuronet.files import StrPath
from trajectory.architectures import build_settings
from trajectory.bars.timeframes import TimeLike
from trajectory.config import apply_overrides
from trajectory.reader import BarSource
from trajectory.terms.symbol_terms import SymbolTerms

DEFAULT_FOLD_COUNT = 3
DEFAULT_SEED_COUNT = 2


def evaluate(
    bars: BarSource | Sequence[BarSource],
    output_directory: StrPath,
    plan: Plan | None = None,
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
    """Run the jobs that `output_directory` does not hold yet, and write the report there.

    `bars` is one series, or a list with one per symbol. Bars before the date `start` only warm up the features.
    `settings` override each architecture's defaults. `terms` is keyed by symbol.
    """
    plan = apply_overrides(plan or Plan(), {}).fill_defaults(DEFAULT_FOLD_COUNT, DEFAULT_SEED_COUNT)
    directory, account = Path(output_directory), (deposit, max_lots, spread)
    variants = [Variant(arch, arch, build_settings(arch, settings)) for arch in plan.architectures]
    markets, terms = load_markets(bars, terms, variants[0].settings.Features)
    experiment = Experiment(markets, directory, start, terms, *account, runner)
    declared_count = plan.count_variants(len(variants))
    gap_bars = max(variant.settings.horizon for variant in variants)
    boundaries = compute_test_boundaries(experiment.bar_times, plan)
    jobs = [job for variant in variants for job in experiment.create_jobs(variant, plan, boundaries, gap_bars)]

    with reserve_report_directory(directory, "evaluate"):
        runs = experiment.run_jobs(jobs)
        logged_count = experiment.record_variants(variants, plan, boundaries)
        if logged_count > declared_count:
            print(f"note: {directory} holds {logged_count} variants that were tested on these bars", file=sys.stderr)

        def write_variant_report(variant: Variant, report_directory: Path, extra_metadata: JsonObject) -> Report:
            description = experiment.describe_runs(variant, plan, gap_bars, runs[variant])
            all_metadata = (metadata or {}) | description | extra_metadata
            return write_report(report_directory, runs[variant], all_metadata, max(declared_count, logged_count))

        if len(variants) == 1:
            return write_variant_report(variants[0], directory, {})
        table = {}
        for variant in variants:
            significance = write_variant_report(variant, directory / variant.name, {})["verdict"]
            table[variant.name] = {key: significance[key] for key in ("net_profit", "p_value", "edge")}
        best = min(variants, key=lambda variant: (table[variant.name]["p_value"], -table[variant.name]["net_profit"]))
        return write_variant_report(best, directory, {"variants": table})
