import numpy as np
import pytest

from experts.pretrain import pretrain
from trajectory.bars.series import Bars, parse_time
from trajectory.bars.timeframes import DAY, HOUR

SMALL = {"HistoryBars": 48, "NForecast": 12, "EmbeddingSize": 8, "Layers": 1, "Heads": 2, "StateSize": 4}
SETTINGS = {"mamba4cast": SMALL | {"Samples": 16_384}, "lightgts": {"arch": "lightgts"}}


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    """Model files by architecture: a small Mamba4Cast and a default LightGTS."""
    directory = tmp_path_factory.mktemp("forecasters")
    for arch, settings in SETTINGS.items():
        pretrain(directory / arch, settings, quiet=True)
    return {arch: directory / arch for arch in SETTINGS}


def generate_weekday_bars(count=1200, timeframe=HOUR):
    """Return a random walk with a daily volume cycle, starting on a Monday and skipping weekends."""
    rng, time = np.random.default_rng(0), parse_time("2024-01-01") + timeframe * np.arange(2 * count)
    time = time[(time // DAY + 3) % 7 < 5][:count]
    close = (1.1 + 0.0005 * rng.normal(size=count).cumsum()).round(5)
    opens = np.append(close[0], close[:-1])
    volume = (1000 + 600 * np.sin(2 * np.pi * time / DAY) + rng.normal(0, 100, count)).round()
    high, low = np.maximum(opens, close), np.minimum(opens, close)
    return Bars(time, opens, high, low, close, volume, np.zeros(count), "EURUSD", timeframe)
