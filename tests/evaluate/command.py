import json

from experts.cli import main
from tests.conftest import SMALL_SETTINGS
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("momentum", 0, 2000)
ACTIVE_TRADING_SETTINGS = "Band = 0\nMaxTP = 200\nMaxSL = 200\n"


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def run_and_read_report(directory, *arguments):
    assert run_command(*arguments, "--report", directory) == 0
    return json.loads((directory / "report.json").read_text())


def build_evaluate_arguments(directory, has_alpha_model=False):
    """Two folds and two seeds. With no alpha model, Band 0 and near stops, even untrained agents trade.

    Python files in the directory are imported.
    """
    imports = [path.name for path in directory.glob("*.py")]
    settings = "".join(f"{name} = {value}\n" for name, value in SMALL_SETTINGS.items())
    settings += f"AlphaModel = {str(has_alpha_model).lower()}\n"
    (directory / "small.toml").write_text(
        f"{settings}Import = {imports}\n{ACTIVE_TRADING_SETTINGS}[evaluate]\nfolds = 2\nseeds = 2\n"
    )
    return "evaluate", "--config", directory / "small.toml", "--samples", 320, "--max-lots", 20, "--deposit", 1e6


def run_evaluation(directory, *arguments, has_alpha_model=False):
    return run_and_read_report(directory, *build_evaluate_arguments(directory, has_alpha_model), *arguments)
