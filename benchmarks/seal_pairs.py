"""The article's experiment, through the commands: `python -m benchmarks.seal_pairs DIRECTORY FILE...`.

The files hold M15 bars of the eight pairs. Models and reports go to DIRECTORY, and a second run reuses the models.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

from experts.cli import main

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Fewer examples and decisions than the defaults, so that one CPU core is enough.
SETTINGS = """[seal]
FINETUNE_SAMPLES = 500
FINETUNE_EPOCHS = 1
FINETUNE_ACCUMULATION = 1
FINETUNE_RATE = 1e-3
DECISION_BARS = 8
"""
TRAINING = "--from", "2026-01-02", "--to", "2026-02-01"
PERIODS = {"back-test": (*TRAINING, "--in-sample"), "forward": ("--from", "2026-02-01", "--to", "2026-02-08")}


def run_seal_command(*arguments: object) -> None:
    start_time = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        if status := main(["seal", *map(str, arguments)]):
            sys.exit(status)
        print(f"seal {arguments[0]} took {time.perf_counter() - start_time:.1f} s")


def run_experiment(directory: Path, files: list[str]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    bars, config = ("--bars", *files), directory / "config.toml"
    dataset = "--dataset", directory / "dataset.jsonl", "--config", config
    model, llm = ("--model", directory / "seal.safetensors"), ("--llm", directory / "llm")
    config.write_text(SETTINGS, encoding="utf-8")
    if not (directory / "llm").exists():
        run_seal_command("dataset", *bars, *TRAINING, *dataset)
        run_seal_command("finetune", "--base", BASE, *llm, *dataset)
    run_seal_command("train", *bars, *TRAINING, *model, "--config", config)
    print("| agent | MIN_PROB | period | trades | net profit | profit factor | drawdown | verdict |")
    for min_prob in (60, 0):
        config.write_text(f"{SETTINGS}MIN_PROB = {min_prob}\n", encoding="utf-8")
        for name, parts in {"SEAL": model, "LLM": llm, "both": (*model, *llm)}.items():
            for period, dates in PERIODS.items():
                report_directory = directory / f"{name}-{min_prob}-{period}"
                run_seal_command("test", *bars, *dates, *parts, "--config", config, "--report", report_directory)
                report = json.loads((report_directory / "report.json").read_bytes())
                factor = "-" if report["profit_factor"] is None else f"{report['profit_factor']:.2f}"
                print(
                    f"| {name} | {min_prob} | {period} | {report['trades']} | {report['net_profit']:,.0f} | {factor} "
                    f"| {report['equity_drawdown_relative_percent']:.1f}% | {report['verdict']['text']} |",
                    flush=True,
                )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    run_experiment(Path(sys.argv[1]), sys.argv[2:])
