"""Writes the expert's source with a model's constants, and the files that the Strategy Tester needs beside it."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_files_atomically
from trajectory.backtest.signals import SIGNAL_HEADER, format_signal_symbol, read_signals
from trajectory.bars.series import Float64Array
from trajectory.bars.symbols import parse_symbol
from trajectory.bars.timeframes import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    WEEK,
    compute_close_times,
    format_time,
    format_timeframe,
)
from trajectory.mql5.decision_log import LOG_VERSION
from trajectory.mql5.tester import StrategyTest, encode_inputs, encode_tester_config
from trajectory.orders.account import AGE_SCALE, DEFAULT_DEPOSIT
from trajectory.orders.fills import PRICE_TOLERANCE
from trajectory.orders.rule import FLAT_THRESHOLD, TICKET_COUNT_THRESHOLD

if TYPE_CHECKING:
    from trajectory.agent.model import Agent

MAX_NAME_LENGTH = 50  # a resource's path is limited to 63 characters
MAX_SAMPLE_COUNT = 8
TEST_PERIOD = 365 * DAY
REPLAY_NAME = "replay"
TIMEFRAMES = (
    *(count * MINUTE for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12)),
    *(DAY, WEEK, MONTH),
)
Definitions = Mapping[str, str | int | float]

# The values of an expert without a model. A model or a signal file overrides some of them.
_BASE_DEFINITIONS: Definitions = {
    "TRADED_SYMBOL": "",
    "TYPICAL_SPREAD": 0.0,
    "COMMISSION": 0.0,
    "BAND": 0.0,
    "TRAIL_AFTER": 0,
    "WINDOW_LENGTH": 0,
    "SIGNAL_FILE": "",
    "SIGNAL_SYMBOL": "",
    "SIGNAL_SEED": 0,
    "SIGNAL_HEADER": SIGNAL_HEADER,
    "LOG_VERSION": LOG_VERSION,
    "AGE_SCALE": AGE_SCALE,
    "FLAT_THRESHOLD": FLAT_THRESHOLD,
    "PRICE_TOLERANCE": PRICE_TOLERANCE,
    "TICKET_COUNT_THRESHOLD": TICKET_COUNT_THRESHOLD,
}


def format_expert_name(text: str) -> str:
    """Return `text` as a name that is valid for a file, an MQL5 resource and a string literal."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:MAX_NAME_LENGTH] or "agent"


def write_expert(
    output_directory: StrPath,
    name: str,
    agent: "Agent",
    sample_bars: Float64Array,
    sample_accounts: Float64Array,
    sample_actions: NDArray[np.float32],
    model: bytes | None = None,
) -> list[Path]:
    """Write the .mq5, .bin, .ini and .set files called `name`, and `model` as the .onnx file if it is given.

    The samples have the shapes (n, window, 6), (n, 10) and (n, 6). The expert checks the model on them in `OnInit`.
    """
    if name != format_expert_name(name):
        raise NeuroNetError(f"the expert's name must be 1 to {MAX_NAME_LENGTH} letters, digits, _ or -, got {name!r}")
    metadata = agent.metadata
    terms, rule, timeframe = metadata.terms, metadata.rule, metadata.timeframe
    if timeframe not in TIMEFRAMES:
        raise NeuroNetError(f"MetaTrader has no {format_timeframe(timeframe)} charts, which this model needs")
    sample_parts = (sample_bars, sample_accounts, sample_actions)
    samples = np.hstack(
        [part[:MAX_SAMPLE_COUNT].reshape(min(len(part), MAX_SAMPLE_COUNT), -1) for part in sample_parts]
    )
    currency = terms.currency if re.fullmatch("[A-Z]{3,4}", terms.currency) else ""
    periods = ", ".join(f"{format_time(first)} to {format_time(last)}" for first, last in metadata.trained_periods)
    definitions: Definitions = {
        "HAS_MODEL": 1,
        "TRAINING_NOTE": f"Trained on {terms.symbol} {format_timeframe(timeframe)}, {periods[:120] or 'no period'}, "
        f"mean tick volume {metadata.data_profile.volume:.0f}. Another feed or time zone changes the actions.",
        "MODEL_TIMEFRAME": timeframe,
        "MODEL_TIMEFRAME_NAME": format_timeframe(timeframe),
        "MODEL_CURRENCY": currency,
        "MODEL_DEPOSIT": float(metadata.deposit),
        "MODEL_DIGITS": terms.digits,
        "MODEL_CONTRACT_SIZE": float(terms.contract_size),
        "MODEL_MAX_LOTS": float(rule.max_lots),
        "MODEL_MAX_TP": float(rule.max_tp),
        "MODEL_MAX_SL": float(rule.max_sl),
        "BAND": float(rule.band),
        "TRAIL_AFTER": rule.trail_after,
        "WINDOW_LENGTH": sample_bars.shape[1],
        "MIN_BAR_COUNT": min(agent.warm_up_bars, sample_bars.shape[1]),
        "SAMPLE_COUNT": len(samples),
        "TRADED_SYMBOL": parse_symbol(terms.symbol) if parse_symbol(terms.symbol) in terms.symbol else terms.symbol,
        "SIGNAL_SYMBOL": format_signal_symbol(terms.symbol),
        "SIGNAL_SEED": metadata.seed,
        "TYPICAL_SPREAD": terms.spread * terms.point,
        "COMMISSION": float(terms.commission),
    }
    period = None
    if metadata.trained_periods:
        last_times = np.array([last for _, last in metadata.trained_periods])
        first_day = -(-int(compute_close_times(last_times, timeframe).max()) // DAY)
        period = first_day * DAY, first_day * DAY + TEST_PERIOD - 1
    leverage = terms.leverage if terms.currency_base else 100  # only a currency pair's margin is the account's leverage
    test = StrategyTest(terms.symbol, timeframe, period, metadata.deposit, currency or "USD", leverage)
    resources = f'#resource "{name}.onnx" as uchar ModelGraph[]\n#resource "{name}.bin" as double ModelSamples[]\n\n'
    contents = {f"{name}.bin": samples.astype("<f8").tobytes()} | ({} if model is None else {f"{name}.onnx": model})
    return _write_files(output_directory, name, definitions, test, contents, resources)


def write_replay_expert(
    output_directory: StrPath, signals_path: StrPath, deposit: float | None = None, currency: str = "USD"
) -> list[Path]:
    """Write an expert without a model, configured to replay the first symbol and seed of the file `signals_path`."""
    content, runs = read_signals(signals_path)
    (symbol, seed), signals = next(iter(runs.items()))
    timeframe = signals["timeframe"].item(0)
    signal_file = f"{REPLAY_NAME}_signals.csv"
    definitions: Definitions = {"SIGNAL_FILE": signal_file, "SIGNAL_SYMBOL": symbol, "SIGNAL_SEED": seed}
    period = signals["time"].item(0), signals["time"].item(-1)
    chart_timeframe = timeframe if timeframe in TIMEFRAMES else MINUTE  # a replay follows the time, not the chart
    test = StrategyTest(symbol, chart_timeframe, period, deposit or DEFAULT_DEPOSIT, currency)
    return _write_files(output_directory, REPLAY_NAME, definitions, test, {signal_file: content})


def _write_files(
    output_directory: StrPath,
    name: str,
    overrides: Definitions,
    test: StrategyTest,
    contents: Mapping[str, bytes],
    resources: str = "",
) -> list[Path]:
    definitions = {"EXPERT_NAME": name, **overrides}
    definitions |= {key: value for key, value in _BASE_DEFINITIONS.items() if key not in overrides}
    header = resources + "\n".join(f"#define {key:<22} {_format_literal(value)}" for key, value in definitions.items())
    template = files("trajectory.mql5").joinpath("expert.mq5").read_text(encoding="ascii")
    all_contents = {
        f"{name}.mq5": template.replace("//$DEFINITIONS", header).replace("\n", "\r\n").encode("ascii"),
        f"{name}.ini": encode_tester_config(name, test),
        f"{name}.set": encode_inputs(template, definitions),
        **contents,
    }
    paths = [Path(output_directory) / file_name for file_name in all_contents]
    write_files_atomically(dict(zip(paths, all_contents.values(), strict=True)))
    return paths


def _format_literal(value: str | int | float) -> str:
    """Return `value` in MQL5 syntax. Characters outside printable ASCII become underscores."""
    return json.dumps(re.sub("[^ -~]", "_", value) if isinstance(value, str) else value)
