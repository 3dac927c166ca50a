"""Custom features: several columns, look-ahead, look-back, changed code and context symbols."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experts.Study import study
from experts.StudyOnline import study_online
from experts.Test import run_test
from neuronet import NeuroNetError
from tests.conftest import SMALL_SETTINGS
from trajectory import ideas
from trajectory.agent.feature_checks import analyze_features
from trajectory.agent.inputs import compute_feature_statistics, compute_input_features
from trajectory.agent.model import Agent
from trajectory.features.standard import ATR, HIGH, bar_features
from trajectory.reader import read_context
from trajectory.settings import Settings
from trajectory.synthetic import synthetic_market

BARS = read_context(
    synthetic_market("walk", 0, 12_000), [replace(synthetic_market("walk", 1, 12_000), symbol="GBPUSD")]
)
TRAINING_BAR_COUNT = 10_000


def compute_trends(bars):
    close, other_close = pd.Series(bars.close), pd.Series(bars.context["GBPUSD"].close)
    return pd.DataFrame({"slow": close / close.ewm(span=150).mean() - 1, "other": other_close.pct_change(480)})


def mark_pivots(bars):
    close = pd.Series(bars.close)
    return close == close.rolling(401, center=True, min_periods=201).max().where(close.shift(-1).notna())


@pytest.fixture(autouse=True)
def register_feature(monkeypatch):
    monkeypatch.setitem(ideas.feature, "trends", compute_trends)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path, settings = tmp_path_factory.mktemp("features") / "agent", {"Features": ["trends"], "Samples": 64}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(ideas.feature, "trends", compute_trends)
        study(BARS[:TRAINING_BAR_COUNT], path, settings=SMALL_SETTINGS | settings, quiet=True)
    return path


def analyze_function(function, bars=BARS):
    ideas.feature["trends"] = function
    return analyze_features(bars, Settings(Features=("trends",)), ["trends"])


@pytest.mark.parametrize(
    ("function", "expected_names"),
    [
        (lambda bars: bars.close, ["trends"]),
        (lambda bars: np.column_stack([bars.high, bars.low]), ["trends.0", "trends.1"]),
        (lambda bars: {"high": bars.high, "low": bars.low}, ["trends.high", "trends.low"]),
        (compute_trends, ["trends.slow", "trends.other"]),
    ],
)
def test_a_function_may_return_several_columns(function, expected_names):
    assert analyze_function(function).column_names == expected_names


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: pd.Series(bars.context["GBPUSD"].close).pct_change().shift(-1).fillna(0),
        lambda bars: {"causal": bars.close, "future": np.roll(bars.close, -30)},
        mark_pivots,
    ],
)
def test_look_ahead_is_rejected(function):
    with pytest.raises(NeuroNetError, match="looks ahead"):
        analyze_function(function)


def test_every_command_checks_the_current_code(model_path):
    agent = Agent.load(model_path)
    assert agent.validate_bars(BARS) == []
    ideas.feature["trends"] = lambda bars: compute_trends(bars).shift(-1).fillna(0)
    for run_command in run_test, study_online:
        with pytest.raises(NeuroNetError, match="looks ahead"):
            run_command(agent, BARS, start=TRAINING_BAR_COUNT)
    ideas.feature["trends"] = lambda bars: compute_trends(bars) * 100
    warnings = " ".join(agent.validate_bars(BARS))
    assert "code of the feature trends has changed" in warnings and "trends.slow has a standard deviation" in warnings


def test_the_code_checksum_follows_helpers_and_constants_but_not_comments(tmp_path):
    def compute_checksum(window=5, expression="x", comment=""):
        path = tmp_path / f"plugin{len(list(tmp_path.iterdir()))}.py"
        path.write_text(
            f"from trajectory.ideas import feature\nWINDOW = {window}\ndef helper(x):\n    return {expression}\n"
            f"@feature\ndef trends(bars):\n    {comment}\n    return helper(bars.close) * WINDOW\n"
        )
        (tmp_path / "config.toml").write_text(f'Import = ["{path.name}"]')
        ideas.import_plugins(tmp_path / "config.toml")
        return ideas.compute_code_checksum(ideas.feature["trends"])

    expected = compute_checksum()
    assert expected == compute_checksum(comment="# note") == compute_checksum(comment='"""Docstring."""')
    assert expected not in (None, compute_checksum(window=6), compute_checksum(expression="-x"))


def test_the_live_window_reproduces_the_features_of_the_full_history(model_path):
    agent = Agent.load(model_path)
    assert agent.warm_up_bars > 480 and agent.lookback_bars < len(BARS) * 0.7
    history, window_length = BARS[-agent.lookback_bars :], agent.settings.HistoryBars
    agent.validate_live_features(history)
    live, full = (agent.compute_features(bars)[-window_length:, 9:] for bars in (history, BARS))
    assert_allclose(live / full.std(axis=0), full / full.std(axis=0), atol=1e-4)
    with pytest.raises(NeuroNetError, match="load more history"):
        agent.validate_live_features(BARS[-1000:])


def test_a_feature_without_a_finite_look_back_is_rejected_for_live_trading(model_path):
    agent = Agent.load(model_path)
    agent.metadata.feature_lookback = None  # as in a file of format 1
    ideas.feature["trends"] = lambda bars: compute_trends(bars).cumsum()
    with pytest.raises(NeuroNetError, match="depends on where"):
        agent.validate_live_features(BARS)


def test_the_context_must_be_the_models(model_path):
    agent, other_bars = Agent.load(model_path), BARS.context["GBPUSD"]
    assert list(agent.prepare_bars(replace(BARS, context={"GBPUSD.m": other_bars})).context) == ["GBPUSD"]
    with pytest.raises(NeuroNetError, match="needs the bars of GBPUSD"):
        agent.validate_bars(replace(BARS, context={}))
    with pytest.raises(NeuroNetError, match="without the context USDJPY"):
        agent.validate_bars(replace(BARS, context=BARS.context | {"USDJPY": other_bars}))


def test_leading_missing_values_read_as_the_training_mean():
    bars = replace(BARS[:1000], extra={"late": np.where(np.arange(1000) < 600, np.nan, 5.0)})
    features = compute_input_features(bars, Settings(Features=("late",)), [], [0.0] * 9 + [2.0])
    assert features[:, 9].tolist() == [2.0] * 600 + [5.0] * 400


def test_a_feature_that_holds_the_next_move_causes_a_warning(model_path):
    bars = replace(BARS, synthetic=False)
    next_moves = np.append(np.diff(bars.close), 0)  # read from outside `bars`, so truncation cannot reveal it
    ideas.feature["trends"] = lambda bars: compute_trends(bars).assign(other=next_moves[: len(bars)])
    assert any("trends.other has a correlation" in text for text in Agent.load(model_path).validate_bars(bars))


def test_one_outlier_price_does_not_change_the_feature_statistics():
    spiked_bars = replace(BARS, high=np.where(np.arange(len(BARS)) == 5000, 2 * BARS.high, BARS.high))
    actual, expected = (compute_feature_statistics(bar_features(bars)[300:]) for bars in (spiked_bars, BARS))
    assert_allclose(np.array(actual)[:, [HIGH, ATR]], np.array(expected)[:, [HIGH, ATR]], rtol=0.01)
