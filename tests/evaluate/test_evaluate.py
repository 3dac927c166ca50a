import shutil
from dataclasses import replace

import pytest

from experts.evaluate import Plan, evaluate, runners
from experts.evaluate.jobs import compute_input_digest
from neuronet.errors import NeuroNetError
from tests.conftest import SMALL_SETTINGS
from tests.evaluate.command import BARS, build_evaluate_arguments, run_and_read_report, run_command, run_evaluation
from trajectory import ideas
from trajectory.agent.model import Agent
from trajectory.architectures import lightgts
from trajectory.bars.series import PRICE_COLUMNS, format_time, write_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for

SINGLE_RUN_FLAGS = "--folds", 1, "--seeds", 1


@pytest.fixture
def started_jobs(monkeypatch):
    """The jobs that run in this process."""
    jobs, run_job = [], runners.run_job
    monkeypatch.setattr(
        runners, "run_job", lambda job, *args, **kwargs: jobs.append(job) or run_job(job, *args, **kwargs)
    )
    return jobs


def test_folds_and_seeds_sum_to_one_verdict(evaluation):
    directory, report = evaluation
    runs = report["runs"]
    assert [(run["fold"], run["seed"]) for run in runs] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert (report["first"], report["bars"], report["deposit"]) == (format_time(BARS.time[1000]), 1000, 2e6)
    assert len({run["net_profit"] for run in runs}) == 4
    assert report["net_profit"] == pytest.approx(sum(run["net_profit"] for run in runs))
    assert report["verdict"]["net_profit"] == pytest.approx(report["net_profit"])
    assert report["edge"] is (report["verdict"]["p_value"] < 0.05)
    assert len(report["comparison"]) == 5  # no ridge baseline without an alpha model
    for run in runs:
        agent = Agent.load(directory / run["model"])
        assert agent.metadata.trained_periods == [
            [BARS.time[0], BARS.time[BARS.index(run["first"]) - agent.horizon - 1]]
        ]


def test_bars_from_the_gap_on_do_not_reach_training(evaluation, tmp_path):
    directory, report = evaluation
    gap = 1000 - report["facts"]["plan"]["gap_bars"]
    other = synthetic_market("walk", 1, len(BARS))
    columns = {name: getattr(other, name).copy() for name in (*PRICE_COLUMNS, "tick_volume")}
    for name, column in columns.items():
        column[:gap] = getattr(BARS, name)[:gap]
    write_bars(replace(BARS, **columns), tmp_path / "changed.csv")
    (changed,) = run_evaluation(tmp_path, "--bars", tmp_path / "changed.csv", *SINGLE_RUN_FLAGS)["runs"]
    assert (tmp_path / changed["model"]).read_bytes() == (directory / report["runs"][0]["model"]).read_bytes()


def test_an_interrupted_evaluation_resumes_to_the_same_report(
    evaluation, bar_file, tmp_path, started_jobs, monkeypatch
):
    with monkeypatch.context() as patch:
        run_job = runners.run_job

        def run_or_interrupt(*args, **kwargs):
            if len(started_jobs) == 3:
                raise KeyboardInterrupt
            return run_job(*args, **kwargs)

        patch.setattr(runners, "run_job", run_or_interrupt)
        assert run_command(*build_evaluate_arguments(tmp_path), "--bars", bar_file, "--report", tmp_path) == 130
    run_evaluation(tmp_path, "--bars", bar_file)
    assert len(started_jobs) == 4
    for name in ("report.json", "report.html", "trades.csv", "signals.csv"):
        assert (tmp_path / name).read_bytes() == (evaluation[0] / name).read_bytes()


def test_cached_runs_are_reused_only_for_the_same_inputs(evaluation, bar_file, tmp_path, started_jobs):
    shutil.copytree(evaluation[0], tmp_path, dirs_exist_ok=True)
    assert run_evaluation(tmp_path, "--bars", bar_file, "--seeds", 1, "--variants", 7)["verdict"]["variants"] == 7
    assert started_jobs == []
    assert run_evaluation(tmp_path, "--bars", bar_file, "--seeds", 1)["verdict"]["variants"] == 1
    assert run_evaluation(tmp_path, "--bars", bar_file, "--seeds", 1, "--samples", 352)["verdict"]["variants"] == 2
    assert len(started_jobs) == 2
    assert run_evaluation(tmp_path, "--bars", bar_file)["verdict"]["variants"] == 2


def test_a_damaged_run_is_repeated(evaluation, bar_file, tmp_path, started_jobs):
    shutil.copytree(evaluation[0], tmp_path, dirs_exist_ok=True)
    path = min(tmp_path.glob("runs/*.run"))
    path.write_bytes(path.read_bytes()[:1000])
    assert run_evaluation(tmp_path, "--bars", bar_file) == evaluation[1]
    assert len(started_jobs) == 1


def test_retraining_interval_replaces_the_folds(bar_file, tmp_path):
    report = run_evaluation(tmp_path, "--bars", bar_file, "--seeds", 1, "--retrain-every", 495)
    assert [BARS.index(run["first"]) for run in report["runs"]] == [1000, 1495, 1990]
    assert report["bars"] == 1000


def test_context_reaches_training_and_is_required_by_test(bar_file, tmp_path, capsys):
    write_bars(replace(synthetic_market("walk", 1, len(BARS)), synthetic=False), path := tmp_path / "GBPUSD_M1.csv")
    (run,) = run_evaluation(tmp_path, "--bars", bar_file, "--context", path, *SINGLE_RUN_FLAGS, has_alpha_model=True)[
        "runs"
    ]
    assert list(Agent.load(tmp_path / run["model"]).metadata.context_symbols) == ["GBPUSD"]
    arguments = "test", "--model", tmp_path / run["model"], "--bars", bar_file, "--from", run["first"]
    assert run_command(*arguments, "--report", tmp_path / "test") == 2
    assert "GBPUSD" in capsys.readouterr().err.splitlines()[-1]
    assert run_and_read_report(tmp_path / "test", *arguments, "--context", path)["net_profit"] == run["net_profit"]


def test_accepts_a_frame_and_a_date_and_rejects_unknown_terms(tmp_path):
    frame, settings = BARS.to_frame(), SMALL_SETTINGS | {"Samples": 64}
    report = evaluate(frame, tmp_path, Plan(folds=1, seeds=1), start=frame.index[400], settings=settings)
    assert report.equity.index[0] == frame.index[1200]
    with pytest.raises(NeuroNetError, match="terms has the symbols"):
        evaluate(frame, tmp_path, terms={"EURUSD": terms_for(BARS)})


def test_context_changes_the_input_digest():
    other = replace(synthetic_market("walk", 1, len(BARS)), symbol="OTHER")
    contexts = {}, {"OTHER": other}, {"OTHER": replace(other, close=other.open)}
    assert len({compute_input_digest(replace(BARS, context=context)) for context in contexts}) == 3


def test_an_edited_feature_changes_the_input_digest(tmp_path, monkeypatch):
    digests = set()
    for body in ("bars.close", "bars.open", "bars.open"):
        (tmp_path / "own.py").write_text(source := f"def own(bars): return {body}")
        exec(compile(source, tmp_path / "own.py", "exec"), names := {})
        monkeypatch.setitem(ideas.feature, "own", names["own"])
        digests.add(compute_input_digest(BARS))
    assert len(digests) == 2


def test_online_takes_the_end_of_the_training_bars(evaluation, bar_file, tmp_path, capsys):
    (run,) = run_evaluation(tmp_path, "--bars", bar_file, *SINGLE_RUN_FLAGS, "--online")["runs"]
    assert "warning: StudyOnline learns nothing in 1 of 1 runs" in capsys.readouterr().err
    agent = Agent.load(tmp_path / run["model"])
    assert agent.metadata.online_until == agent.metadata.trained_periods[-1][1] == BARS.time[1000 - agent.horizon - 1]
    assert agent.metadata.trained_periods[0][1] < agent.metadata.trained_periods[-1][0] < BARS.time[800]


def test_symbols_and_architectures(bar_file, tmp_path, monkeypatch):
    monkeypatch.setitem(ideas.architecture, "twin", lightgts.CreateDescriptions)
    write_bars(replace(synthetic_market("walk", 1, 1900), synthetic=False), tmp_path / "GBPUSD_M1.csv")
    report = run_evaluation(
        tmp_path, "--bars", bar_file, tmp_path / "GBPUSD_M1.csv", *SINGLE_RUN_FLAGS, "--arch", "lightgts", "twin"
    )
    assert report["symbols"] == ["GBPUSD", "SYNTHETIC"]
    assert [run["first"] for run in report["runs"]] == [format_time(BARS.time[1000])] * 2
    assert report["verdict"]["variants"] == 2
    assert list(report["facts"]["variants"]) == ["lightgts", "twin"]
    assert (tmp_path / "twin/report.html").is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", 0], "folds"),
        (["--folds", 90], "fewer folds"),
        (["--retrain-every", "5m"], "retrain_every must be"),
        (["--retrain-every", "1d", "--folds", 2], "give only one"),
        (["--samples", 0], "at least 1"),
        (["--variants", 500], "200 variants"),
        (["--arch", "gpt"], "no architecture 'gpt'"),
        (["--from", "2030-01-01"], "no bar from"),
        (["--to", format_time(BARS.time[700])], "too few bars"),
        (["--device", "abacus"], "abacus"),
        (["--device", "cpu", "--cluster", "x"], "local devices"),
    ],
)
def test_bad_input(bar_file, tmp_path, capsys, arguments, message):
    assert run_command(*build_evaluate_arguments(tmp_path), "--bars", bar_file, "--report", tmp_path, *arguments) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
