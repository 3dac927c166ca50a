import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.seal.helpers import FORWARD_BOUNDARY, run_seal

WITHOUT_EXTRA = """
import sys
from importlib.machinery import PathFinder
find, hidden = PathFinder.find_spec, {"torch", "transformers", "peft", "ollama", "httpx"}
PathFinder.find_spec = staticmethod(lambda name, *rest: None if name in hidden else find(name, *rest))
from experts.cli import main
sys.exit(main(sys.argv[1:]))
"""


def run_without_extra(*arguments):
    command = [sys.executable, "-c", WITHOUT_EXTRA, "seal", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


def test_a_forward_test_needs_no_llm_extra(bar_files, model_file, tmp_path):
    process = run_without_extra(
        "test", "--bars", *bar_files, "--from", FORWARD_BOUNDARY, "--model", model_file, "--report", tmp_path
    )
    assert process.returncode == 0, process.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    trades = list(csv.DictReader((tmp_path / "trades.csv").read_text().splitlines()))
    assert report["net_profit"] > 0 and not report["in_sample"] and (tmp_path / "report.html").is_file()
    assert {trade["symbol"] for trade in trades} == {"EURUSD", "GBPUSD"}
    assert min(trade["open_time"] for trade in trades) >= FORWARD_BOUNDARY


def test_finetune_names_the_extra_that_it_needs(tmp_path):
    process = run_without_extra("finetune", "--llm", tmp_path)
    assert process.returncode == 2 and "[llm]" in process.stderr and len(process.stderr.splitlines()) == 1


def test_training_bars_are_tested_only_on_request_and_get_no_verdict(bar_files, model_file, tmp_path, capsys):
    arguments = "test", "--bars", bar_files[0], "--from", "2024-03-25", "--model", model_file, "--report", tmp_path
    assert run_seal(*arguments) == 2 and "--in-sample" in capsys.readouterr().err
    assert run_seal(*arguments, "--in-sample") == 0 and "No verdict" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test --bars {bars}", "name a SEAL --model"),
        ("test --bars {bars} --model {bars}", "model"),
        ("test --bars {bars} --llm {tmp}", "seal finetune"),
        ("test --bars {bars} --model {model} --ollama x", "requires --llm"),
        ("test --bars {bars} --model {model} --symbol USDCAD", "not on USDCAD"),
        ("test --bars {bars} --model {model} --from 2024-04-08 --timeframe H1", "trained on M15"),
        ("test --bars {bars} --model {model} --from 2030-01-01", "no bar from --from"),
        ("train --bars {bars} --model {tmp}/new --to 2024-01-05", "too few bars"),
        ("train --bars {bars} --model {bars}", "model"),
        ("dataset --bars {bars} --dataset {bars}", "is not replaced"),
    ],
)
def test_invalid_input_gives_one_error_line_and_changes_no_file(
    bar_files, model_file, tmp_path, capsys, arguments, message
):
    bars = Path(shutil.copy(bar_files[0], tmp_path))
    before = bars.read_bytes()
    assert run_seal(*(word.format(bars=bars, model=model_file, tmp=tmp_path) for word in arguments.split())) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert bars.read_bytes() == before


@pytest.mark.parametrize(
    ("step", "config", "message"),
    [("train", "Band = 0.1", "does not use the setting Band"), ("test", "[seal]\nHIDDEN = 8", "HIDDEN from 32 to 8")],
)
def test_settings_that_would_be_ignored_are_rejected(bar_files, model_file, tmp_path, capsys, step, config, message):
    (tmp_path / "config.toml").write_text(config)
    assert run_seal(step, "--bars", *bar_files, "--model", model_file, "--config", tmp_path / "config.toml") == 2
    assert message in capsys.readouterr().err


def test_the_eight_real_pairs_train_and_test(test_data, tmp_path):
    pairs = "EURUSD", "GBPUSD", "USDCHF", "USDCAD", "AUDUSD", "NZDUSD", "EURGBP", "AUDCHF"
    bars = "--bars", *(test_data / f"data/bars/{pair}_M15_2025-2026.csv.xz" for pair in pairs)
    model, config = ("--model", tmp_path / "model"), tmp_path / "c.toml"
    config.write_text("[seal]\nMIN_PROB = 0\nGENERATIONS = 2\n")
    assert run_seal("train", *bars, *model, "--from", "2026-01-02", "--to", "2026-02-01", "--config", config) == 0
    assert run_seal("test", *bars, *model, "--from", "2026-02-01", "--report", tmp_path) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert sorted(report["symbols"]) == sorted(pairs) and report["trades"] > 50 and report["costs"]["spread"] > 0
