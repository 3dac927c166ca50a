from dataclasses import replace

import pytest

from tests.seal.helpers import FORWARD_BOUNDARY, make_m15_bars, run_seal
from trajectory.bars.series import write_bars


@pytest.fixture(scope="session")
def bar_files(tmp_path_factory):
    """Two M15 markets that revert to their mean, from 2024-01-01 to late April."""
    directory = tmp_path_factory.mktemp("bars")
    paths = [directory / f"{symbol}_M15.csv" for symbol in ("EURUSD", "GBPUSD")]
    for seed, path in enumerate(paths):
        write_bars(
            replace(make_m15_bars("reversion", seed, 8000), synthetic=False), path
        )  # so that the file names the symbol
    return paths


@pytest.fixture(scope="session")
def model_file(bar_files, tmp_path_factory):
    path = tmp_path_factory.mktemp("seal") / "seal.safetensors"
    assert run_seal("train", "--bars", *bar_files, "--to", FORWARD_BOUNDARY, "--model", path) == 0
    return path
