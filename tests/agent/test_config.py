"""The config file: every name is applied or rejected."""

import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experts.cli import main
from neuronet import NeuroNetError
from trajectory.agent.model import Agent
from trajectory.config import apply_overrides, read_config
from trajectory.settings import SETTING_MUTABILITY, Mutability, Settings
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for


@pytest.mark.parametrize("command", ["study", "study-online", "test"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"commission = 70", "write commission under [terms]"),
        (b"comision = 70", "did you mean commission under [terms]?"),
        (b"[Terms]\ncommission = 70", "unknown table [Terms]; did you mean terms?"),
        (b"learning_rate = 0.1", "did you mean LearningRate?"),
        (b"[evaluate]\nLearningRate = 0.1", "LearningRate is under [evaluate]"),
        (b"Band = 0.1\nBand = 0,2", "syntax error"),
        (b"Samples = " + b"9" * 5000, "too long"),
        ("Band = 0.1".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_config_is_rejected_in_one_line(command, content, message, tmp_path, capsys):
    (tmp_path / "config.toml").write_bytes(content)
    assert main([command, "--model", "absent", "--bars", "absent", "--config", str(tmp_path / "config.toml")]) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert message in error_line


def test_a_repeated_config_flag_is_rejected(capsys):
    assert main(["test", "--model", "m", "--bars", "b", "--config", "first", "--config=second"]) == 2
    assert "more than once" in capsys.readouterr().err


@given(st.text('ab =[]"\n.01,{}#\\', max_size=30))
def test_any_text_is_parsed_as_toml_or_rejected(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "random.toml"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    try:
        expected = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        with pytest.raises(NeuroNetError, match="syntax error"):
            read_config(path)
    else:
        assert read_config(path) == expected


def test_overrides_accept_numpy_values_and_report_invalid_ones():
    assert apply_overrides(Settings(), {"HistoryBars": np.int64(60)}).HistoryBars == 60
    with pytest.raises(NeuroNetError, match=r"HistoryBars.*value: 2"):
        apply_overrides(Settings(), {"HistoryBars": 2})


def test_every_setting_has_a_mutability():
    assert list(SETTING_MUTABILITY) == list(Settings.__struct_fields__)
    assert all(isinstance(flag, Mutability) for flag in SETTING_MUTABILITY.values())


def test_order_rule_settings_are_applied_and_other_changes_rejected(trained_agent_file):
    agent, bars = Agent.load(trained_agent_file), synthetic_market("walk", 0, 500)
    agent.apply_settings({"Band": 0.02, "MaxSL": 50, "HistoryBars": agent.settings.HistoryBars}, Mutability.ORDER_RULE)
    for symbol in bars.symbol, "GBPUSD":
        rule = agent.metadata.fit_order_rule(bars, terms_for(bars, {"symbol": symbol}), 10_000)
        assert (rule.band, rule.max_sl) == (0.02, 50)
    for name, value in {"HistoryBars": 60, "LearningRate": 0.5, "OnlineRate": 0.5}.items():
        with pytest.raises(NeuroNetError, match=f"cannot change {name} from"):
            agent.apply_settings({name: value}, Mutability.ORDER_RULE)
