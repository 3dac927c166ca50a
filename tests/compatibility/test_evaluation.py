"""A `.run` file of format version 1, with the values that the release which wrote it read from it."""

import json
from pathlib import Path

import msgspec

from experts.evaluate.cache import load_run
from experts.report import write_report
from trajectory.reader import read_bars

DATA_DIRECTORY = Path(__file__).with_name("data")


def test_version_1_run_keeps_every_field_and_its_report():
    expected = json.loads((DATA_DIRECTORY / "evaluation_v1.json").read_text())
    run = load_run(DATA_DIRECTORY / "evaluation_v1.run", read_bars(DATA_DIRECTORY / "evaluation_bars.csv.xz"))
    (symbol_run,) = run.symbol_runs
    terms, report = msgspec.to_builtins(symbol_run.terms), write_report(None, [run], {})
    column_names = {"leg": "symbol_index", "cause": "reason"}
    assert expected == {
        "deposit": run.deposit,
        "drawdown": run.drawdown,
        "margin_level": run.margin_level,
        "reasons": run.reason_counts,
        "cost_note": run.cost_note,
        "actor": run.actor_statistics,
        "curves": run.training_curves,
        "forecast": run.forecast_errors,
        "warnings": run.warnings,
        "seed": run.seed,
        "fold": run.fold,
        "facts": run.metadata,
        "start": symbol_run.start_index,
        "terms": {name: terms[name] for name in expected["terms"]},
        "max_lots": symbol_run.max_lots,
        "spread": symbol_run.spread.tolist(),
        "equity": run.equity.tolist(),
        "deals": {name: run.deals[column_names.get(name, name)].tolist() for name in expected["deals"]},
        "report": {key: report[key] for key in expected["report"]},
    }
