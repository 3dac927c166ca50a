import json

import numpy as np
import pytest

from experts.cli import main
from experts.report import write_report
from experts.report.comparison import compare_reports
from neuronet.errors import NeuroNetError
from tests.report.runs import build_run
from trajectory.synthetic import synthetic_market, yardstick_signal

BARS = synthetic_market("momentum", 1, 5000)
SIDES = np.sign(yardstick_signal("momentum", BARS))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    for name, fractions, band in (("signal", SIDES, 0.1), ("lagged", np.roll(SIDES, 1), 0.2), ("flat", 0.0, 0.2)):
        run = build_run(BARS, fractions, spread=0)
        write_report(directory / name, [run], {"settings": {"Band": band, "TopK": 2}})
    return directory


def test_command_lists_runs_and_differing_settings(root, tmp_path, capsys):
    assert main(["compare", str(root / "flat"), str(root / "signal"), "--report", str(tmp_path)]) == 0
    comparison = json.loads((tmp_path / "comparison.json").read_text())
    expected = json.loads((root / "signal/report.json").read_text())["net_profit"]
    assert [(run["name"], run["net_profit"]) for run in comparison["runs"]] == [("flat", 0), ("signal", expected)]
    assert comparison["differences"] == {"Band": [0.2, 0.1]}
    assert (comparison["best"], comparison["is_significant"]) == ("signal", True)
    assert f"{expected:,.2f} USD" in capsys.readouterr().out


def test_a_small_lead_is_not_significant(root):
    comparison = compare_reports([root / name for name in ("flat", "signal", "lagged")])
    assert not comparison["is_significant"]
    assert comparison["p_values"]["flat"] < 0.05


def test_random_policies_rarely_differ(tmp_path):
    bars, rng = synthetic_market("walk", 0, 700), np.random.default_rng(0)
    for index in range(16):
        write_report(tmp_path / str(index), [build_run(bars, rng.choice([-1.0, 1.0], 70).repeat(10), spread=0)], {})
    assert sum(compare_reports([tmp_path / str(i), tmp_path / str(i + 1)])["is_significant"] for i in range(15)) <= 2


def test_no_verdict_without_common_bars_or_in_sample(tmp_path):
    write_report(tmp_path / "early", [build_run(BARS[:500], 1.0)], {})
    write_report(tmp_path / "late", [build_run(BARS[600:1100], 1.0)], {})
    write_report(tmp_path / "trained", [build_run(BARS[:500], SIDES[:500])], {}, in_sample=True)
    assert "0 bars in common" in compare_reports([tmp_path / "early", tmp_path / "late"])["text"]
    assert compare_reports([tmp_path / "early", tmp_path / "trained"])["text"].startswith(
        "No verdict: the model of trained"
    )


def test_a_report_without_equity_csv_is_read_from_its_trades(root, tmp_path):
    for name in ("report.json", "trades.csv"):
        (tmp_path / name).write_bytes((root / "signal" / name).read_bytes())
    assert compare_reports([tmp_path, root / "flat"])["is_significant"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.json", "{}", "not a neuronet report"),
        ("equity.csv", "time,equity\nyesterday,1\n", "is damaged"),
        ("equity.csv", "a,b\n1,2\n", "is damaged"),
        ("equity.csv", "time,equity\n2024-01-01 00:00:00,1\n", "does not end at the net profit"),
    ],
)
def test_damaged_reports_are_rejected(root, tmp_path, name, content, message):
    (tmp_path / "report.json").write_bytes((root / "signal/report.json").read_bytes())
    (tmp_path / name).write_text(content)
    with pytest.raises(NeuroNetError, match=message):
        compare_reports([root / "flat", tmp_path])


@pytest.mark.parametrize(
    ("names", "message"),
    [(["flat"], "expected 2 to"), (["flat", "flat"], "more than once"), (["flat", "missing"], "no report.json")],
)
def test_invalid_directories_are_rejected(root, names, message):
    with pytest.raises(NeuroNetError, match=message):
        compare_reports([root / name for name in names])
