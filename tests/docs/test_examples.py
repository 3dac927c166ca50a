"""Runs the ```python blocks of each page as one script, in a new process and an empty directory.

A comment after a `print(...)` call is its expected output. The files in SAMPLE_FILES exist if the script names them.
"""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from experts.cli import main
from experts.Study import study
from tests.conftest import SMALL_SETTINGS
from tests.docs.pages import PAGES, ROOT, read_page
from trajectory.bars import write_bars
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market

SCRIPTS = {name: "\n".join(re.findall(r"```python\n(.*?)```", read_page(name), re.DOTALL)) for name in PAGES}


def write_m5_bars(path, first_date="2024-10-01", bar_count=30_000):
    bars = synthetic_market("momentum", count=bar_count)
    write_bars(
        replace(bars, time=np.datetime64(first_date, "s").astype(int) + 300 * np.arange(bar_count), timeframe=300), path
    )


def write_agent(path):
    write_m5_bars(bars_path := path.with_name("EURUSD_training.csv"), bar_count=5_000)
    study(read_bars(bars_path), path, settings=SMALL_SETTINGS | {"Samples": 640}, quiet=True)


def write_pool(path):
    write_m5_bars(bars_path := path.with_name("EURUSD_research.csv"), bar_count=1_000)
    assert main(["research", "--bars", str(bars_path), "--trajectories", str(path), "--passes", "2"]) == 0


SAMPLE_FILES = {
    "EURUSD_M5.csv": write_m5_bars,
    "EURUSD_2023.csv": lambda path: write_m5_bars(path, "2023-12-25", 2_016),
    "EURUSD_2024.csv": lambda path: write_m5_bars(path, "2024-01-01", 2_016),
    "eurusd.safetensors": write_agent,
    "pool.safetensors": write_pool,
}


@pytest.mark.parametrize("name", [name for name, script in SCRIPTS.items() if script])
def test_examples_run(name, tmp_path):
    script = SCRIPTS[name]
    for file_name, write_file in SAMPLE_FILES.items():
        if file_name in script:
            write_file(tmp_path / file_name)
    (tmp_path / "example.py").write_text(script, encoding="utf-8")
    process = subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error::DeprecationWarning:__main__", "example.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    for expected_line in re.findall(r"^ *print\(.*\)  # (.*)", script, re.MULTILINE):
        assert expected_line in process.stdout.splitlines()
