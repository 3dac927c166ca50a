"""Seeded M1 markets with an injected signal, and for each a causal reference strategy that knows the market's kind.

They show whether an agent can learn at all. They say nothing about real markets, and are always labelled synthetic.
"""

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.symbols import SYNTHETIC_SYMBOL
from trajectory.features.indicators import compute_decayed_sum
from trajectory.reader import BarSource, convert_bars

KINDS = ("walk", "momentum", "reversion", "cycle", "flip", "stops")
START = 1_700_000_040

# Distances are in points.
START_PRICE, DIGITS, SPREAD, NOISE, SUBSTEPS, GAMMA = 110_000, 5, 5, 15, 8, 0.9
PERSISTENCE, DRIFT = 0.98, 3
REVERSION_RATE, MEAN_UPDATE_RATE = 0.05, 0.01
OMEGA, CYCLE_AMPLITUDE, PHASE_NOISE = 2 * np.pi / 40, 5, 0.03
TREND, REVERSAL_PROBABILITY, JUMP_SIZE, JUMP_PROBABILITY, REFERENCE_STOP_DISTANCE = 6, 0.01, 240, 0.025, 45


def synthetic_market(kind: str, seed: int = 0, count: int = 50_000, start: int = START) -> Bars:
    """`count` bars from time `start`, with a spread of 5 points.

    walk: noise alone. momentum: a slowly changing drift. reversion: a pull to the slow average. cycle: a 40-bar wave.
    flip: momentum, then from the middle bar reversion. stops: trends, whose whole gain is reversed by sudden jumps
    within one bar, so that following them pays only with a stop REFERENCE_STOP_DISTANCE points away.
    """
    _validate_kind(kind)
    if count < 2 or seed < 0:
        raise NeuroNetError(f"a synthetic market needs count >= 2 and seed >= 0, got count {count} and seed {seed}")
    rng = np.random.default_rng([KINDS.index(kind), seed])
    steps = rng.normal(0, NOISE / SUBSTEPS**0.5, (count, SUBSTEPS))
    steps += _generate_drift(kind, rng, steps.sum(1))[:, None] / SUBSTEPS
    path = START_PRICE + np.cumsum(steps)
    # Millions of bars can wander to zero. Below a floor the price shrinks in proportion instead of in points.
    floor = START_PRICE / 5
    low = path < floor
    path[low] = floor**2 / (2 * floor - path[low])
    prices = path.round().reshape(count, SUBSTEPS) / 10**DIGITS
    opens = np.append(START_PRICE / 10**DIGITS, prices[:-1, -1])
    return Bars(
        time=start + 60 * np.arange(count, dtype=np.int64),
        open=opens,
        high=np.maximum(opens, prices.max(1)),
        low=np.minimum(opens, prices.min(1)),
        close=prices[:, -1].copy(),
        tick_volume=rng.poisson(60, count).astype(np.float64),
        spread=np.full(count, float(SPREAD)),
        symbol=SYNTHETIC_SYMBOL,
        digits=DIGITS,
        synthetic=True,
    )


def yardstick_signal(kind: str, bars: BarSource) -> Float64Array:
    """Return the reference strategy's forecast of the discounted move after each bar, in points.

    `bars` must be a complete market of this `kind`, from its first bar.
    """
    _validate_kind(kind)
    bars = convert_bars(bars)
    move: Float64Array = ((bars.close - bars.open) / bars.point).round()
    if kind == "momentum":  # an exponential average of the moves
        return compute_decayed_sum(0.025 * move, 0.955) / (1 - GAMMA * PERSISTENCE)
    if kind == "reversion":  # the distance to the slow average
        return (
            -REVERSION_RATE
            * compute_decayed_sum((1 - MEAN_UPDATE_RATE) * move, 1 - MEAN_UPDATE_RATE)
            / (1 - GAMMA * (1 - MEAN_UPDATE_RATE) * (1 - REVERSION_RATE))
        )
    if kind == "cycle":  # a resonator at 40 bars
        turn = np.exp(1j * OMEGA)
        wave = compute_decayed_sum(0.02 * move.astype(np.complex128), 0.99 * turn)
        return np.asarray(np.real(wave * turn / (1 - GAMMA * turn)))
    if kind == "flip":
        return _join_halves(yardstick_signal("momentum", bars), yardstick_signal("reversion", bars))
    if kind == "stops":  # the trend, ignoring the jumps; to be traded with a stop at REFERENCE_STOP_DISTANCE
        regular_moves: Float64Array = np.where(np.abs(move) < JUMP_SIZE / 2, move, 0)
        return compute_decayed_sum(0.07 * regular_moves, 0.92) / (1 - GAMMA)
    return np.zeros(len(bars))


def _generate_drift(kind: str, rng: np.random.Generator, noise: Float64Array) -> Float64Array:
    count = len(noise)
    if kind == "momentum":
        return compute_decayed_sum(rng.normal(0, DRIFT * (1 - PERSISTENCE**2) ** 0.5, count), PERSISTENCE)
    if kind == "reversion":
        return np.append(
            0,
            -REVERSION_RATE
            * compute_decayed_sum((1 - MEAN_UPDATE_RATE) * noise, (1 - MEAN_UPDATE_RATE) * (1 - REVERSION_RATE))[:-1],
        )
    if kind == "cycle":  # the phase is a random walk, so the timestamp does not predict it
        return np.asarray(CYCLE_AMPLITUDE * np.cos(np.cumsum(rng.normal(OMEGA, PHASE_NOISE, count))))
    if kind == "flip":
        return _join_halves(_generate_drift("momentum", rng, noise), _generate_drift("reversion", rng, noise))
    if kind == "stops":
        side = (-1.0) ** (rng.integers(2) + np.cumsum(rng.random(count) < REVERSAL_PROBABILITY))
        return np.asarray(side * (TREND - JUMP_SIZE * (rng.random(count) < JUMP_PROBABILITY)))
    return np.zeros(count)


def _join_halves(first: Float64Array, second: Float64Array) -> Float64Array:
    return np.append(first[: len(first) // 2], second[len(first) // 2 :])


def _validate_kind(kind: str) -> None:
    if kind not in KINDS:
        raise NeuroNetError(f"there is no synthetic market {kind!r}: choose from {', '.join(KINDS)}")
