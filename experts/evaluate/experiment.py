"""What `evaluate` and `search` share: the markets and the account, and the cached execution of jobs on them."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from tqdm import tqdm

from experts.evaluate.cache import load_run, save_job_result
from experts.evaluate.folds import WalkForwardFold, split_folds
from experts.evaluate.jobs import (
    RUNS_DIRECTORY_NAME,
    EvaluationJob,
    Variant,
    compute_input_digest,
    compute_json_digest,
    compute_plugin_digest,
)
from experts.evaluate.plan import Plan
from experts.evaluate.runners import Runner
from experts.evaluate.variant_log import LoggedVariant, record_variants
from experts.report.metrics import JsonObject
from experts.report.run import AccountRun, merge_times
from neuronet.errors import NeuroNetError
from trajectory import ideas
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import TimeLike, TimestampArray, convert_time, format_timeframe
from trajectory.learning.actor_critic.online import compute_min_bar_count
from trajectory.reader import BarSource, convert_bars
from trajectory.terms.symbol_terms import SymbolTerms, get_explicit_fields, terms_for


def load_markets(
    bars: BarSource | Sequence[BarSource], terms: Mapping[str, SymbolTerms] | None, features: Sequence[str]
) -> tuple[dict[str, Bars], dict[str, SymbolTerms]]:
    """Return the bars and the terms by symbol. `bars` is one series, or a list with one per symbol.

    A symbol without an entry in `terms` gets those that are saved beside its file, or the defaults.
    """
    sources = list(bars) if isinstance(bars, list | tuple) else [bars]
    series = [convert_bars(source, [name for name in features if name not in ideas.feature]) for source in sources]
    symbols = [market.symbol for market in series]
    if not series or len(set(symbols)) < len(series):
        raise NeuroNetError(f"expected one series for each symbol, got {symbols}; a frame's is its attrs['symbol']")
    if len(timeframes := sorted({market.timeframe for market in series})) > 1:
        names = [format_timeframe(timeframe) for timeframe in timeframes]
        raise NeuroNetError(f"the symbols have {' and '.join(names)} bars: give --timeframe {names[-1]}")
    all_terms = dict(terms or {})
    if unknown_symbols := sorted(all_terms.keys() - symbols):
        raise NeuroNetError(f"terms has the symbols {unknown_symbols}, but the bars have {symbols}")
    for source, market in zip(sources, series, strict=True):
        if isinstance(source, str | os.PathLike) and market.symbol not in all_terms:
            all_terms[market.symbol] = terms_for(market, sources=[source])
    return dict(sorted(zip(symbols, series, strict=True))), all_terms


@dataclass(frozen=True)
class Experiment:
    markets: dict[str, Bars]
    output_directory: Path
    start: TimeLike | None  # earlier bars only warm up the features
    terms: Mapping[str, SymbolTerms]  # by symbol; a missing symbol has the default terms
    deposit: float | None
    max_lots: float | None
    spread: float | None
    runner: Runner

    @cached_property
    def start_time(self) -> int:
        """`start` as a timestamp. An integer below the first symbol's bar count is an index into its bars."""
        time, first_bars = convert_time(0 if self.start is None else self.start), next(iter(self.markets.values()))
        return int(first_bars.time[time]) if 0 < time < len(first_bars) else time

    @cached_property
    def bar_times(self) -> TimestampArray:
        """The union of the symbols' bar times from `start_time` on."""
        times = merge_times(bars.time[bars.index(self.start_time) :] for bars in self.markets.values())
        if not len(times):
            raise NeuroNetError("there is no bar from --from on")
        return times

    @cached_property
    def _input_digests(self) -> dict[str, str]:
        return {symbol: compute_input_digest(bars) for symbol, bars in self.markets.items()}

    def create_jobs(self, variant: Variant, plan: Plan, boundaries: list[int], gap_bars: int) -> list[EvaluationJob]:
        """Return a job for each symbol, fold and seed."""
        jobs = []
        for symbol, bars in self.markets.items():
            shared_inputs = self.deposit, self.max_lots, self.spread, self._input_digests[symbol]
            for fold in split_folds(bars, bars.index(self.start_time), boundaries, gap_bars, plan):
                terms, seeds = self._resolve_terms(symbol, fold), range(plan.seed, plan.seed + (plan.seeds or 1))
                jobs += [EvaluationJob(variant, symbol, fold, seed, terms, *shared_inputs) for seed in seeds]
        if len(currencies := sorted({job.terms.currency for job in jobs})) > 1:
            raise NeuroNetError(f"the symbols have different account currencies, {currencies}: set one under [terms]")
        return jobs

    def _resolve_terms(self, symbol: str, fold: WalkForwardFold) -> SymbolTerms:
        """Return the given terms, with the assumed values derived from the fold's last training bar."""
        terms = self.terms.get(symbol)
        if terms is not None and not terms.assumed:
            return terms
        return terms_for(self.markets[symbol], known=terms, start=fold.gap_start - 1)

    def run_jobs(
        self, jobs: Sequence[EvaluationJob], error_handler: Callable[[Variant, NeuroNetError], None] | None = None
    ) -> dict[Variant, list[AccountRun]]:
        """Return each variant's runs, in the order of `jobs`. Only jobs that are not in the cache are executed.

        A job's error is raised, or passed to `error_handler` if there is one; its variant is then not in the result.
        """
        _warn_of_short_online_periods(jobs)
        runs = {job.cache_key: run for job in jobs if (run := self._load_cached_run(job))}
        pending_jobs = list({job.cache_key: job for job in jobs if job.cache_key not in runs}.values())
        print(f"{len(pending_jobs)} of {len(jobs)} runs to do.", file=sys.stderr)
        start_seconds = time.monotonic()
        for count, (job, result) in enumerate(self.runner(pending_jobs, self.markets) if pending_jobs else (), 1):
            if isinstance(result, NeuroNetError):
                if error_handler is None:
                    raise result
                for variant in dict.fromkeys(other.variant for other in jobs if other.cache_key == job.cache_key):
                    error_handler(variant, result)
                outcome = f"failed: {result}"
            else:
                save_job_result(result, self._get_run_path(job))
                runs[job.cache_key] = run = load_run(self._get_run_path(job), self.markets[job.symbol])
                outcome = f"net profit {run.profit.sum():z,.2f}"
            remaining = tqdm.format_interval((time.monotonic() - start_seconds) * (len(pending_jobs) - count) / count)
            print(f"Run {count} of {len(pending_jobs)}, {job}: {outcome}. About {remaining} left.", file=sys.stderr)
        cache_keys = defaultdict(list)
        for job in jobs:
            cache_keys[job.variant].append(job.cache_key)
        return {
            variant: [runs[key] for key in keys] for variant, keys in cache_keys.items() if runs.keys() >= set(keys)
        }

    def _get_run_path(self, job: EvaluationJob) -> Path:
        return self.output_directory / RUNS_DIRECTORY_NAME / f"{job.cache_key}.run"

    def _load_cached_run(self, job: EvaluationJob) -> AccountRun | None:
        path = self._get_run_path(job)
        if not (path.exists() and path.with_suffix(".safetensors").exists()):
            return None
        try:
            return load_run(path, self.markets[job.symbol])
        except NeuroNetError as error:
            print(f"note: repeating the job {job}: {error}", file=sys.stderr)
            return None

    def record_variants(self, variants: Sequence[Variant], plan: Plan, boundaries: list[int]) -> int:
        """Log `variants` as tested on `boundaries`. Return how many the directory has tested on these bars in all."""
        # More seeds or a declared count of variants do not make another strategy.
        schedule = msgspec.structs.replace(plan, arch="", seeds=None, variants=1)
        markets = [
            (
                symbol,
                bars.timeframe,
                sorted(bars.context),
                get_explicit_fields(self.terms[symbol]) if symbol in self.terms else {},
            )
            for symbol, bars in self.markets.items()
        ]
        common = schedule, markets, self.deposit, self.max_lots, self.spread, compute_plugin_digest()
        entries = [
            LoggedVariant(
                compute_json_digest((variant.arch, variant.settings, *common)),
                list(self.markets),
                boundaries[0],
                boundaries[-1],
            )
            for variant in variants
        ]
        return record_variants(self.output_directory / RUNS_DIRECTORY_NAME / "variants.json", entries)

    def describe_runs(self, variant: Variant, plan: Plan, gap_bars: int, runs: Sequence[AccountRun]) -> JsonObject:
        """Return the report's metadata for the `runs` of `variant`."""
        terms = {run.symbol_runs[0].terms.symbol: run.symbol_runs[0].terms for run in runs}
        return {
            "architecture": variant.arch,
            "data": [str(bars[bars.index(self.start_time) :]) for bars in self.markets.values()],
            "plan": msgspec.to_builtins(plan) | {"gap_bars": gap_bars},
            "device": sorted({run.metadata["device"] for run in runs}),
            "settings": msgspec.to_builtins(variant.settings),
            "terms": msgspec.to_builtins(list(terms.values())),
            "account": {"deposit": runs[0].deposit, "max_lots": self.max_lots, "spread": self.spread},
        }


def _warn_of_short_online_periods(jobs: Sequence[EvaluationJob]) -> None:
    sizes = [(job.fold.gap_start - job.fold.online_start, compute_min_bar_count(job.variant.settings)) for job in jobs]
    if too_short := [(actual, required) for actual, required in sizes if 0 < actual < required]:
        print(
            f"warning: StudyOnline learns nothing in {len(too_short)} of {len(jobs)} runs: it gets {too_short[0][0]:,} "
            f"bars and needs {too_short[0][1]:,}. Raise online_share, or give more bars.",
            file=sys.stderr,
        )
