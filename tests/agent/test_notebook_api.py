"""DataFrames and dates, pickling, and `neuronet info`."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experts.cli import main
from experts.Study import study
from experts.StudyOnline import study_online
from experts.Test import run_test
from tests.agent.compare import have_equal_nets
from tests.conftest import SMALL_SETTINGS
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest
from trajectory.bars.series import write_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms.symbol_terms import get_terms_path, save_terms, terms_for

BARS = synthetic_market("momentum", 4, 2500, start=1_800_000_000)
FRAME = BARS.to_frame()
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "data"


def is_test_json(path):
    """Return whether `path` holds a test's expected values rather than a stored file."""
    return path.suffix == ".json" and "terms" not in path.name


def test_a_frame_and_a_date_train_the_same_agent_as_bars_and_an_index():
    agents = []
    for bars, first, second in (BARS, 500, 1500), (FRAME, str(FRAME.index[500]), FRAME.index[1500]):
        agents.append(study(bars[:1500], start=first, settings=SMALL_SETTINGS | {"Samples": 64}, quiet=True))
        study_online(agents[-1], bars, second, quiet=True)
    assert have_equal_nets(*agents)


def test_decisions_and_forecasts_are_indexed_by_their_closed_bar(trained_agent_file):
    agent = Agent.load(trained_agent_file)
    decisions, forecasts = agent.predict(FRAME, FRAME.index[2000]), agent.predict_features(FRAME, FRAME.index[2000])
    expected = backtest(BARS, 2000, agent.create_policy(BARS), agent.metadata.terms, agent.metadata.rule)
    assert decisions.index.equals(FRAME.index[1999:-1]) and isinstance(decisions.index, pd.DatetimeIndex)
    assert np.array_equal(decisions.iloc[:, :6], expected.actions) and np.array_equal(decisions.position, expected.lots)
    assert "traded" in set(decisions.reason)
    assert forecasts.index.equals(FRAME.index[2000:])
    assert forecasts["RSI", 3].iloc[7] == agent.forecast(BARS, [2007])[0, 2, 4]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_is_equal_and_independent(trained_agent_file, clone):
    agent, account = Agent.load(trained_agent_file), np.zeros(13, np.float32)
    expected, agent_copy = agent.decide(BARS, account), clone(agent)
    assert np.array_equal(agent_copy.decide(BARS, account), expected) and agent_copy.metadata == agent.metadata
    study_online(agent_copy, BARS[:1000], quiet=True)
    assert have_equal_nets(agent, Agent.load(trained_agent_file)) and agent.metadata.online_until is None


def test_the_repr_is_one_short_line(trained_agent_file):
    expected = "<Agent lightgts, SYNTHETIC M1, trained 2023-11-14T22:14:00 to 2023-11-28T19:33:00>"
    assert repr(Agent.load(trained_agent_file)) == expected


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(FIXTURE_DIRECTORY.iterdir()) if path.is_file() and not is_test_json(path)],
    ids=lambda path: path.name,
)
def test_info_describes_every_stored_fixture(path, capsys):
    assert main(["info", str(path)]) == 0
    assert f"{path.stat().st_size:,} bytes" in capsys.readouterr().out


def test_info_describes_outputs(trained_agent_file, tmp_path, capsys):
    write_bars(BARS, tmp_path / "bars.csv")
    run_test(trained_agent_file, BARS, tmp_path / "report")
    (tmp_path / "trade.jsonl").write_text('{"utc": "2026-01-05", "event": "decision"}\n{"utc": "2026-01-06", "event"')
    for path, expected in {
        trained_agent_file: "finished: 1,000 of 1,000 steps",
        FIXTURE_DIRECTORY / "agent_interrupted.model": "unfinished: 128 of 256 steps",
        tmp_path / "bars.csv": "2,500 synthetic bars",
        tmp_path / "report": "net_profit",
        tmp_path / "report" / "report.html": "net_profit",
        tmp_path / "report" / "trades.csv": "rows",
        tmp_path / "trade.jsonl": "1 decision, 1 unreadable",
    }.items():
        assert main(["info", str(path)]) == 0
        assert expected in capsys.readouterr().out
    (tmp_path / "notes.txt").write_text("notes")
    assert main(["info", str(tmp_path / "notes.txt")]) == main(["info", str(tmp_path / "absent")]) == 2


def test_a_path_brings_its_terms_file(tmp_path):
    path = tmp_path / "SYNTHETIC_M1.csv"
    write_bars(BARS, path)
    save_terms(terms_for(BARS, {"commission": 7}), get_terms_path(path))
    agent = study(path, settings=SMALL_SETTINGS | {"Samples": 32}, quiet=True)
    assert agent.metadata.terms.commission == 7
    save_terms(terms_for(BARS, {"commission": 9}), get_terms_path(path))
    study_online(agent, path, 2400, quiet=True)
    assert agent.metadata.terms.commission == 9
