"""One small evaluation that the tests share. Its agents train on few samples, because learning is not tested here."""

import pytest

from tests.evaluate.command import BARS, run_evaluation
from trajectory.bars.series import write_bars


@pytest.fixture(scope="package")
def bar_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("bars") / "momentum.csv"
    write_bars(BARS, path)
    return path


@pytest.fixture(scope="package")
def evaluation(bar_file, tmp_path_factory):
    """The directory and the report of two folds and two seeds."""
    directory = tmp_path_factory.mktemp("done")
    return directory, run_evaluation(directory, "--bars", bar_file)
