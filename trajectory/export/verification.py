"""Compares an exported model's actions in ONNX Runtime with the engine's."""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from trajectory.agent.model import Agent
from trajectory.bars.series import PRICE_COLUMNS, Bars, Float64Array
from trajectory.export.features import BarColumns
from trajectory.export.model import get_window_length
from trajectory.orders.account import AccountState, compute_account_features
from trajectory.synthetic import START, synthetic_market

SAMPLE_COUNT = 64
TOLERANCE = 1e-4
# Where two scores nearly tie, rounding selects other queries or experts, so a few actions may differ by more.
MIN_MATCHING_FRACTION = 0.9


class DecisionSamples(NamedTuple):
    """Inputs of the ONNX model, and the engine's actions for them."""

    bars: Float64Array  # (samples, window length, 6)
    accounts: Float64Array  # (samples, 10)
    actions: Float32Array  # (samples, 6)


def generate_bars(agent: Agent, count: int) -> Bars:
    """Return `count` random bars with the price level, range, volume and timeframe of the agent's training data."""
    metadata, bars = agent.metadata, synthetic_market("momentum", 0, count)
    profile = metadata.data_profile
    scale = profile.range / profile.price / np.mean(bars.high - bars.low)
    prices = {
        name: (profile.price * np.exp(np.clip((getattr(bars, name) - bars.close[-1]) * scale, -2, 2))).round(
            profile.digits
        )
        for name in PRICE_COLUMNS
    }
    end_time = max((period[1] for period in metadata.trained_periods), default=START) // metadata.timeframe
    return replace(
        bars,
        **prices,
        time=(max(end_time - count, 0) + np.arange(count)) * metadata.timeframe,
        tick_volume=(bars.tick_volume * profile.volume / bars.tick_volume.mean()).round(),
        symbol=profile.symbol,
        timeframe=metadata.timeframe,
        digits=profile.digits,
    )


def compute_samples(agent: Agent, bars: Bars, start: int) -> DecisionSamples:
    """Decide with the engine after every bar from the index `start` on, each time for a random account.

    A window that begins before the first bar is padded with that bar, as the expert pads it.
    """
    window_length, max_lots, rng = get_window_length(agent), agent.metadata.rule.max_lots, np.random.default_rng(0)
    rows = np.arange(start, len(bars))
    balance, previous_balance, previous_equity = agent.metadata.deposit * rng.uniform(0.995, 1.005, (3, len(rows)))
    position = rng.uniform(-1.5, 1.5, len(rows)).clip(-1, 1) * (rng.random(len(rows)) < 0.8)
    lots = np.maximum([position, -position], 0) * max_lots
    profits = lots / max_lots * balance * rng.normal(0, 0.002, len(rows))
    age_penalty = np.abs(profits).sum(0) * rng.random(len(rows))
    equity = balance + profits.sum(0)
    state = AccountState(balance, equity, lots[0], lots[1], profits[0], profits[1], age_penalty, bars.time[rows])
    vectors = compute_account_features(state, previous_balance, previous_equity, max_lots, agent.account_size)
    policy = agent.create_policy(bars)
    actions = np.array([policy(int(row), vector) for row, vector in zip(rows, vectors, strict=True)], np.float32)

    table = np.column_stack([getattr(bars, name) for name in BarColumns._fields]).astype(np.float64)
    padded_table = np.pad(table, ((window_length - 1, 0), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded_table, window_length, 0)[start:].swapaxes(1, 2)
    accounts = [balance, equity, previous_balance, previous_equity, *state[2:-1], np.full(len(rows), max_lots)]
    return DecisionSamples(windows, np.column_stack(accounts), actions)


def measure_differences(model: bytes, samples: DecisionSamples) -> Float32Array:
    """Return each sample's largest absolute difference between the model's actions and the engine's."""
    try:
        import onnxruntime
    except ModuleNotFoundError:
        remedy = "Python 3.14 or earlier" if sys.version_info >= (3, 15) else 'the extra [onnx]: pip install ".[onnx]"'
        raise NeuroNetError(f"export verifies the model with onnxruntime, which needs {remedy}") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    actions = [
        session.run(None, {"bars": bars, "account": account[None]})[0][0]
        for bars, account in zip(samples.bars, samples.accounts, strict=True)
    ]
    return np.asarray(np.abs(actions - samples.actions).max(1), np.float32)


def verify_model(model: bytes, agent: Agent) -> tuple[DecisionSamples, Float32Array]:
    """Raise unless the model reproduces the agent's actions on generated bars. Return the samples and differences."""
    start = get_window_length(agent) - 1
    samples = compute_samples(agent, generate_bars(agent, start + SAMPLE_COUNT), start)
    differences = measure_differences(model, samples)
    mismatch_count = np.count_nonzero(~(differences <= TOLERANCE))
    if mismatch_count > (1 - MIN_MATCHING_FRACTION) * SAMPLE_COUNT or not np.isfinite(differences).all():
        raise NeuroNetError(
            f"the ONNX model differs from the engine by more than {TOLERANCE:g} in {mismatch_count} of {SAMPLE_COUNT} "
            f"decisions, by up to {differences.max():.2g}"
        )
    return samples, differences
