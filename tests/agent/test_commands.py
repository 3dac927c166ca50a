"""The demo, the scripts and the settings page."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from experts.cli import main
from trajectory.features.standard import Indicators
from trajectory.settings import Settings

ROOT = Path(__file__).parents[2]


def read_text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_demo_learns_and_can_be_run_again(tmp_path, capsys):
    reports = []
    for _ in range(2):
        assert main(["demo", "--out", str(tmp_path)]) == 0
        reports.append(json.loads((tmp_path / "report" / "report.json").read_text()))
    assert "synthetic" in capsys.readouterr().out
    assert reports[0]["edge"] and min(reports[0]["long_trades"], reports[0]["short_trades"]) > 100
    assert reports[0]["net_profit"] == reports[1]["net_profit"] > 0


def test_devices_runs_the_self_test(capsys):
    assert main(["devices"]) == 0
    assert "self-test passed (default)" in capsys.readouterr().out


@pytest.mark.parametrize("script", ["Study", "StudyOnline"])
def test_a_script_runs_from_any_directory(script, tmp_path):
    command = [sys.executable, ROOT / "experts" / f"{script}.py", "--model", "absent", "--bars", "absent.csv"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2 and "absent" in process.stderr and len(process.stderr.splitlines()) == 1


def test_every_setting_is_listed_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \|", read_text("docs/settings.md"), re.MULTILINE)
    defaults = json.loads(msgspec.json.encode(Settings()))
    expected = {name: value for name, value in defaults.items() if name not in Indicators.__struct_fields__}
    assert tomllib.loads("\n".join(f"{name} = {value}" for name, value in rows)) == expected


@pytest.mark.parametrize("name", ["agent.safetensors", "tuned.safetensors"])
def test_the_demo_does_not_train_another_model(name, trained_agent_file, tmp_path, capsys):
    model_path = Path(shutil.copy(trained_agent_file, tmp_path / name))
    assert main(["demo", "--out", str(tmp_path)]) == 2 and "demo did not create it" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [model_path] and model_path.read_bytes() == trained_agent_file.read_bytes()
