import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SMALL_SETTINGS = {"HistoryBars": 24, "Segments": 4, "Batch": 32}  # one shape for all tests: kernels are built once
# The slowest files start first, so that no pytest-xdist worker runs one of them alone at the end.
SLOW_TEST_PATHS = (
    *("agent/test_learning", "layers/test_layers", "seal/test_language", "forecasting/", "aceformer/", "agent/"),
    *("docs/", "report/test_page", "alpha/", "onnx/", "evaluate/", "terminal/"),
)


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and Python then installs no handler for it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    def get_priority(item):
        matches = (index for index, path in enumerate(SLOW_TEST_PATHS) if item.nodeid.startswith(f"tests/{path}"))
        return next(matches, len(SLOW_TEST_PATHS))

    items.sort(key=get_priority)


@pytest.fixture(scope="session")
def test_data():
    """The directory of real bars and of the original's test vectors, which are not distributed with the project."""
    directory = os.environ.get("NEURONET_TEST_DATA")
    if not directory:
        pytest.skip("NEURONET_TEST_DATA is not set to the directory of real bars and test vectors")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def trained_agent_file(tmp_path_factory, worker_id):
    """A LightGTS agent that trades, trained on the first 20,000 bars of synthetic momentum. Copy it to modify it."""
    from experts.Study import study
    from trajectory.synthetic import synthetic_market

    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "trained_agent"
    path = directory / "agent.safetensors"
    with FileLock(directory.with_suffix(".lock")):  # pytest-xdist workers share the file
        if not path.exists():
            bars = synthetic_market("momentum", count=20_000)
            study(bars, path, settings=SMALL_SETTINGS | {"Samples": 32_000}, quiet=True)
    return path
