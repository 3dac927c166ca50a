"""The language model's prompts and training responses, and the parser of its replies."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from neuronet.errors import NeuroNetError
from trajectory.bars.series import Bars, format_timeframe
from trajectory.bars.symbols import parse_symbol
from trajectory.bars.timeframes import DAY

SYSTEM_PROMPT = (
    "You are a currency analyst. Call the next 24 hours UP or DOWN. Start a line with each of: "
    "DIRECTION: CONFIDENCE: FORECAST OF THE PRICE AFTER 24H: FULL ANALYSIS FOR 24 HOURS: RESULT:"
)
DIRECTION_PREFIXES = "DIRECTION: UP", "DIRECTION: DOWN"
_HEAD = r"\s*DIRECTION: *(UP|DOWN)\s*\nCONFIDENCE: *(100|[0-9]{1,2}) *%"
_REPLY = re.compile(
    _HEAD + r"\s*\n"
    r"FORECAST OF THE PRICE AFTER 24H: *([0-9]{1,12}(?:\.[0-9]{1,12})?) *\([+-][0-9]+ pips\)\s*\n"
    r"FULL ANALYSIS FOR 24 HOURS: *\n(?:- .*\n)+"
    r"RESULT: *\S"
)


class Reply(NamedTuple):
    direction: str
    confidence: int
    target: float


def validate_horizon(bars: Bars, horizon: int) -> None:
    """Raise unless `horizon` bars are 24 hours, which the prompts state."""
    if bars.timeframe * horizon != DAY:
        raise NeuroNetError(
            f"the language model forecasts 24 hours, which {horizon} {format_timeframe(bars.timeframe)} bars of "
            f"{bars.symbol} are not; use M15 bars, or finer ones with --timeframe M15"
        )


def _get_pip_size(bars: Bars) -> float:
    return bars.point * (10 if bars.digits in (3, 5) else 1)


def format_prompt(bars: Bars, values: Mapping[str, float]) -> str:
    """MACD and ATR are in pips. Values have few digits, because each digit is a token."""
    pip = _get_pip_size(bars)
    return (
        f"{parse_symbol(bars.symbol) or bars.symbol} {values['price']:.{bars.digits}f} "
        f"RSI {values['rsi']:.0f} MACD {values['macd'] / pip:+.1f} "
        f"ATR {values['atr'] / pip:.1f} volume {values['vol_ratio']:.1f} band {values['bb_position']:.1f} "
        f"stochastic {values['stoch_k']:.0f}"
    )


def _classify_level(value: float, low: float, high: float) -> str:
    return "low" if value < low else "high" if value > high else "normal"


def format_response(bars: Bars, values: Mapping[str, float], target: float) -> str:
    """Return the training response for the later price `target`. No trade uses its confidence figure."""
    move = target - values["price"]
    direction = "UP" if move > 0 else "DOWN"
    return "\n".join(
        [
            f"DIRECTION: {direction}",
            f"CONFIDENCE: {min(98, 65 + 200 * abs(move) / values['price']):.0f}%",
            f"FORECAST OF THE PRICE AFTER 24H: {target:.{bars.digits}f} ({move / _get_pip_size(bars):+.0f} pips)",
            "FULL ANALYSIS FOR 24 HOURS:",
            f"- RSI {_classify_level(values['rsi'], 30, 70)}",
            f"- MACD {'positive' if values['macd'] > 0 else 'negative'}",
            f"- ATR {_classify_level(100 * values['atr'] / values['price'], 0.04, 0.1)}",
            f"- volume {_classify_level(values['vol_ratio'], 0.7, 1.5)}",
            f"- band {_classify_level(values['bb_position'], 0.2, 0.8)}",
            f"- stochastic {_classify_level(values['stoch_k'], 20, 80)}",
            f"RESULT: {direction} to {target:.{bars.digits}f}",
        ]
    )


def parse_reply(text: str) -> Reply | None:
    """Return the values in `text`, or None unless it has all five parts in order."""
    match = _REPLY.match(text)
    return Reply(match[1], int(match[2]), float(match[3])) if match else None


def is_unparsable_prefix(text: str) -> bool:
    """Return whether no continuation of `text` can parse."""
    return len("".join(text.split())) >= len("DIRECTION:DOWNCONFIDENCE:100%") and not re.match(_HEAD, text)
