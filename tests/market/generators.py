"""Seeded bars on realistic calendars."""

from dataclasses import replace

import numpy as np

from trajectory.bars.series import PRICE_COLUMNS, Bars
from trajectory.bars.timeframes import DAY, HOUR, compute_weekdays, parse_time

START = parse_time("2023-10-02")  # a Monday


def generate_times(count, timeframe=HOUR, start=START, weekends=False):
    times = start + timeframe * np.arange(count if weekends else 2 * count + 2 * DAY // timeframe)
    return times if weekends else times[np.isin(compute_weekdays(times), range(1, 6))][:count]


def generate_bars(
    times, prices=(1.1, 1.1), *, symbol="EURUSD", digits=5, tick=None, volatility=0.001, spread=0, seed=0
):
    """Return a random walk through `prices`: (first open, last close), or a dict from bar index to open."""
    count, steps, tick = len(times), 8, tick or 10.0**-digits
    anchors = prices if isinstance(prices, dict) else {0: prices[0], count: prices[1]}
    walk = np.cumsum(np.random.default_rng(seed).normal(0, volatility / steps**0.5, count * steps + 1))
    positions = steps * np.array(list(anchors))
    walk += np.interp(np.arange(len(walk)), positions, np.log(list(anchors.values())) - walk[positions])
    path = ((np.exp(walk) / tick).round() * tick).round(digits)
    windows = np.column_stack([path[:-1].reshape(count, steps), path[steps::steps]])
    columns = windows[:, 0], windows.max(1), windows.min(1), windows[:, -1]
    timeframe = int(np.diff(times).min())
    return Bars(times, *columns, np.full(count, 100.0), np.full(count, float(spread)), symbol, timeframe, digits)


def set_prices(bars, rows, **prices):
    columns = {name: getattr(bars, name).copy() for name in prices}
    for name, value in prices.items():
        columns[name][rows] = value
    return replace(bars, **columns)


def scale_prices(bars, factors):
    return replace(bars, **{name: (getattr(bars, name) * factors).round(bars.digits) for name in PRICE_COLUMNS})


def shift_hours(bars, hours):
    return replace(bars, time=bars.time + int(hours * HOUR))


def write_export(bars, path, format_time=lambda time: str(np.datetime64(time, "s"))):
    """Write prices with a fixed number of decimals, as the terminal does."""
    lines = ["time,open,high,low,close,tick_volume,spread"]
    for index, time in enumerate(bars.time.tolist()):
        prices = ",".join(f"{getattr(bars, name)[index]:.{bars.digits}f}" for name in PRICE_COLUMNS)
        lines.append(f"{format_time(time)},{prices},{bars.tick_volume[index]:.0f},{bars.spread[index]:.0f}")
    path.write_text("\n".join(lines) + "\n")
    return path


def assert_same_prices(actual, expected):
    for name in ("time", *PRICE_COLUMNS):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)
