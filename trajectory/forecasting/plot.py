"""Plot a forecast. The x axis is the bar index, as in the terminal, so a weekend leaves no gap."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from neuronet.files import StrPath, write_atomically
from trajectory.bars.series import Bars, format_time
from trajectory.forecasting.outlook import ForecastResult

HISTORY_HORIZON_COUNT = 4
TICK_LABEL_COUNT = 7


def write_plot(path: StrPath, title: str, bars: Bars, result: ForecastResult) -> None:
    """Write the plot to `path`, in the format of its suffix."""
    history_length = min(len(bars), max(100, HISTORY_HORIZON_COUNT * len(result.time)))
    time, future_indices = (
        np.append(bars.time[-history_length:], result.time),
        history_length - 1 + np.arange(len(result.time) + 1),
    )
    mean, low, high = (np.append(result.history[-1], array) for array in (result.mean, result.low, result.high))
    figure = Figure((10, 4.5), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(result.history[-history_length:], color="#1c2330", linewidth=1, label="known")
    axes.plot(future_indices, mean, color="#1d5fd1", label="forecast")
    axes.fill_between(
        future_indices, low, high, color="#1d5fd1", alpha=0.18, lw=0, label=f"{100 * result.level:g}% interval"
    )
    tick_indices = np.linspace(0, len(time) - 1, TICK_LABEL_COUNT).astype(np.int64)
    axes.set_xticks(tick_indices, [format_time(time[index])[:16].replace("T", "\n") for index in tick_indices])
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    with write_atomically(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120)
