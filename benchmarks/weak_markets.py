"""The markets of the weak-signal benchmark: real bars, and weak drifts injected into mirrored real bars."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from trajectory.bars.series import Bars, Float64Array
from trajectory.reader import read_bars

NOISE_FILE = "EURUSD_M1_2018-2019_histdata"
INJECTED_SPREAD, ROLLOVER_SPREAD = 5.0, 60.0
REAL_CASES = {  # the file, the spread in points, and the rollover's first and last hour in the file's time zone
    "eurusd-m1@1": ("EURUSD_M1_2025_mt5", 1, (23.75, 25.1)),
    "eurusd-2018@1": (NOISE_FILE, 1, (15.75, 18.1)),
    "eurusd-2018@3": (NOISE_FILE, 3, (15.75, 18.1)),
    "eurusd-m5@2": ("EURUSD_M5_2023-2024_mt5", 2, (23.75, 25.1)),
    "gold-m1@2": ("XAUUSD_M1_2024_mt5", 2, (23.75, 25.25)),
    "eurgbp-m15@5": ("EURGBP_M15_2025-2026", 5, (20.75, 23.25)),
    "audchf-m15@5": ("AUDCHF_M15_2025-2026", 5, (20.75, 23.25)),
}
DEVELOPMENT_KINDS = "trend", "slow", "hours", "switch", "spike"
HELD_OUT_KINDS = "breakout", "afternoons", "volume", "anchor", "pullback"  # defined after the features were fixed
HELD_OUT_DRIFT_RMS = 0.4  # points per bar, about that of the development kinds
NULL_FILES = (
    *(f"{symbol}_M15_2025-2026" for symbol in ("EURUSD", "GBPUSD", "USDJPY", "AUDUSD", "USDCHF", "EURGBP")),
    *("EURUSD_H4_2007-2023", "EURUSD_M5_2023-2024_mt5", "EURUSD_M1_2025_mt5", "XAUUSD_M1_2024_mt5"),
)


def compute_ema(values: Float64Array, span: float) -> Float64Array:
    return np.asarray(lfilter([1 / span], [1, 1 / span - 1], values))


def compute_drift(kind: str, moves: Float64Array, bars: Bars) -> Float64Array:
    """Return the next bar's expected move in points, as known at each bar's close. `moves` is the noise."""
    volatility, hour, level = compute_ema(np.abs(moves), 60) + 1, bars.time // 3600 % 24, pd.Series(moves.cumsum())
    match kind:
        case "trend":
            return compute_ema(moves, 30) / 6
        case "slow":
            return compute_ema(moves, 600) / 3
        case "hours":
            return np.asarray(0.3 * (np.isin(hour, [3, 4, 5]) * 1.0 - np.isin(hour, [10, 11, 12])))
        case "switch":
            return np.asarray(compute_ema(moves, 30) / 4 * np.where(volatility > compute_ema(volatility, 1440), 1, -1))
        case "spike":
            return -30 * compute_ema(np.sign(moves) * (np.abs(moves) > 4 * volatility), 15)
        case "breakout":  # follows closes beyond the range of the last 100
            is_high, is_low = level >= level.rolling(100).max(), level <= level.rolling(100).min()
            drift = compute_ema((is_high * 1.0 - is_low).to_numpy(), 25)
        case "afternoons":  # up on Tuesday afternoons, down on Thursday afternoons
            weekday = (bars.time // 86400 + 3) % 7
            drift = (hour >= 12) * ((weekday == 1) * 1.0 - (weekday == 3))
        case "volume":  # reverses the moves of bars whose range, a proxy of volume, is unusually large
            bar_range = bars.high - bars.low
            drift = -compute_ema(moves * (bar_range > 2 * compute_ema(bar_range, 200)), 40)
        case "anchor":  # a pull towards the day's opening price
            drift = -(level - level.groupby(bars.time // 86400).transform("first")).to_numpy()
        case "pullback":  # follows the slow trend, but only after a move against it
            slow_side = np.sign(compute_ema(moves, 300))
            drift = slow_side * (slow_side * compute_ema(moves, 20) < 0)
        case _:
            return np.zeros(len(moves))
    return np.asarray(drift * HELD_OUT_DRIFT_RMS / np.sqrt(np.mean(drift**2)))


def inject_drift(real: Bars, kind: str, seed: int) -> tuple[Bars, Float64Array]:
    """Mirror each bar at random, which removes any real predictability, and add a drift. Return it with the bars."""
    sign = np.random.default_rng(seed).choice([-1.0, 1.0], len(real))
    body, above, below = ((prices - real.open) / real.point for prices in (real.close, real.high, real.low))
    drift = np.append(0, compute_drift(kind, sign * body, real)[:-1])
    path = np.cumsum(sign * body + drift)
    first_open = round(max(real.open[0] / real.point if kind == "none" else 110_000, -2 * path.min()))
    closes = (first_open + path).round()
    opens = np.append(first_open, closes[:-1])
    highs = np.maximum.reduce([opens + np.where(sign > 0, above, -below), opens, closes]).round()
    lows = np.minimum.reduce([opens + np.where(sign > 0, below, -above), opens, closes]).round()
    prices = {"open": opens, "high": highs, "low": lows, "close": closes}
    prices = {name: points * real.point for name, points in prices.items()}
    return dataclasses.replace(real, **prices, spread=np.full(len(real), INJECTED_SPREAD), exact_spreads=True), drift


def load_case(case: str, bars_directory: Path, seed: int) -> tuple[Bars, Float64Array | None]:
    """Return the bars of a real case, an injected kind or a null file, and the injected drift if there is one."""
    if case in NULL_FILES:
        return inject_drift(read_bars(bars_directory / f"{case}.csv.xz"), "none", seed + NULL_FILES.index(case))[
            0
        ], None
    if case not in REAL_CASES:
        return inject_drift(read_bars(bars_directory / f"{NOISE_FILE}.csv.xz"), case, seed)
    name, spread, (first_hour, last_hour) = REAL_CASES[case]
    bars = read_bars(bars_directory / f"{name}.csv.xz")
    is_rollover = (bars.time / 3600 - first_hour) % 24 < last_hour - first_hour
    return dataclasses.replace(bars, spread=np.where(is_rollover, ROLLOVER_SPREAD, spread), exact_spreads=True), None
