"""Most tests replace training by a fixed policy that depends on the sampled setting, to run many trials quickly."""

from dataclasses import replace

import numpy as np
import pytest

from experts.evaluate import Plan, SearchPlan, evaluate, search_settings
from experts.evaluate.cache import build_job_result
from experts.evaluate.search_space import DEFAULT_RANGES, parse_search_space
from experts.report import backtest_run
from neuronet.errors import NeuroNetError
from tests.evaluate.command import BARS, build_evaluate_arguments, run_and_read_report
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest, position_policy
from trajectory.features.indicators import compute_decayed_sum
from trajectory.orders.rule import default_rule
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for

RANGES = {"DiscFactor": {"low": 0.3, "high": 0.97}}


class FakeRunner:
    """Follows the trend with the decay DiscFactor. Training fails for a TopK of 3."""

    def __init__(self, max_job_count=None):
        self.jobs, self.bar_counts, self.max_job_count = [], [], max_job_count

    def __call__(self, jobs, markets):
        for job in jobs:
            if len(self.jobs) == self.max_job_count:
                raise KeyboardInterrupt
            self.jobs.append(job)
            self.bar_counts.append(len(markets[job.symbol]))
            if job.variant.settings.TopK == 3:
                yield job, NeuroNetError("training diverged")
                continue
            bars = markets[job.symbol][: job.fold.test_end]
            policy = position_policy(
                np.sign(compute_decayed_sum(bars.close - bars.open, job.variant.settings.DiscFactor))
            )
            result = backtest(bars, job.fold.test_start, policy, job.terms, default_rule(bars, job.terms), spread=0)
            run = backtest_run(result, bars)
            run.fold, run.metadata = job.fold.number, {"device": "none"}
            yield job, build_job_result(run, b"")


def run_search(bars, directory, runner, trial_count=6, ranges=RANGES):
    return search_settings(bars, directory, Plan(folds=1), SearchPlan(trials=trial_count, ranges=ranges), runner=runner)


def test_only_the_best_trial_is_evaluated_on_the_holdout_period(tmp_path):
    bars, runner = synthetic_market("momentum", 0, 12_000), FakeRunner()
    report = run_search(bars, tmp_path, runner)
    result = report["facts"]["search"]
    assert runner.bar_counts == [9000] * 6 + [12_000]
    assert (bars.index(report["first"]), report["bars"]) == (9000, 3000)
    assert result["best_trial"] == max(result["trials"], key=lambda trial: trial["t_value"])["number"]
    assert runner.jobs[-1].variant.settings == runner.jobs[result["best_trial"] - 1].variant.settings
    assert (report["edge"], report["verdict"]["variants"]) == (True, 6)


def test_at_most_one_of_ten_random_walks_has_an_edge(tmp_path):
    reports = [
        run_search(synthetic_market("walk", seed, 2000), tmp_path / str(seed), FakeRunner()) for seed in range(10)
    ]
    assert sum(max(trial["t_value"] for trial in report["facts"]["search"]["trials"]) > 0 for report in reports) >= 5
    assert sum(report["edge"] for report in reports) <= 1


def test_an_interrupted_search_resumes_to_the_same_report(tmp_path):
    expected = run_search(BARS, tmp_path / "complete", complete_runner := FakeRunner(), 14)
    with pytest.raises(KeyboardInterrupt):
        run_search(BARS, tmp_path / "resumed", FakeRunner(max_job_count=11), 14)
    assert run_search(BARS, tmp_path / "resumed", runner := FakeRunner(), 14) == expected
    assert len(runner.jobs) == len(complete_runner.jobs) - 11


def test_a_second_search_counts_the_trials_of_the_first(tmp_path):
    run_search(BARS, tmp_path, FakeRunner(), 3)
    report = run_search(BARS, tmp_path, FakeRunner(), 3, {"Band": {"low": 0.3, "high": 0.9}})
    assert report["verdict"]["variants"] == 5  # the unchanged settings are in both


def test_other_context_symbols_timeframes_and_terms_are_variants(tmp_path):
    def count_variants(bars, **options):
        return evaluate(bars, tmp_path, Plan(folds=1, seeds=1), runner=FakeRunner(), **options)["verdict"]["variants"]

    assert [count_variants(BARS[:1900]), count_variants(BARS)] == [1, 1]
    assert count_variants(replace(BARS, context={"OTHER": BARS})) == 2
    assert count_variants(BARS.resample("M2")) == 3
    assert count_variants(BARS, terms={BARS.symbol: terms_for(BARS, {"commission": 7})}) == 4


def test_a_failed_trial_does_not_end_the_search(tmp_path):
    trials = run_search(BARS, tmp_path, FakeRunner(), 8, {"TopK": [3, 4]})["facts"]["search"]["trials"]
    assert {(trial["settings"].get("TopK"), trial["error"]) for trial in trials} == {
        (None, None),
        (3, "training diverged"),
        (4, None),
    }


def test_default_ranges_are_valid_and_omit_fixed_settings():
    assert parse_search_space({}, {"Band": 0}).keys() == DEFAULT_RANGES.keys() - {"Band"}
    assert "Horizon" not in parse_search_space({}, {"AlphaModel": False})


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"LerningRate": [0.1]}, "did you mean LearningRate"),
        ({"trails": 5}, "unknown field `trails`"),
        ({"Band": 0.5}, "list of choices or a range"),
        ({"Band": []}, "list of choices or a range"),
        ({"Band": [0.1, 7]}, "Band"),
        ({"Band": {"low": 0.5, "high": 0.1}}, "low must be below high"),
        ({"Band": {"low": 0, "high": 0.5, "log": True}}, "low above 0"),
        ({"HistoryBars": {"low": 24, "high": 48, "step": 0.5}}, "step must be"),
    ],
)
def test_invalid_ranges_are_rejected(ranges, message):
    with pytest.raises(NeuroNetError, match=message):
        parse_search_space(ranges, {})


def test_command_trains_agents_with_the_sampled_settings(bar_file, tmp_path, capsys):
    _, *arguments = build_evaluate_arguments(tmp_path)
    with (tmp_path / "small.toml").open("a") as file:
        file.write("[search]\ntrials = 9\nTrailAfter = {low = 6, high = 30, step = 2}\n")
    report = run_and_read_report(tmp_path, "search", *arguments, "--bars", bar_file, "--trials", 2, "--folds", 1)
    result = report["facts"]["search"]
    assert (report["edge"], report["verdict"]["variants"], len(result["trials"])) == (False, 2, 2)
    metadata = Agent.load(tmp_path / report["runs"][0]["model"]).metadata
    assert metadata.rule.trail_after == result["best_settings"].get("TrailAfter", 5)
    assert metadata.trained_periods[-1][1] < BARS.time[1500]
    assert f"Trial {result['best_trial']} is the best" in capsys.readouterr().out
