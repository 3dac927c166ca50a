"""Reads the expert's decision log. docs/expert.md lists its records."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Float64Array
from trajectory.orders.rule import REFUSED, TRADED, OrderRule, Reason

LOG_VERSION = 1
DECISION_DTYPE = np.dtype(
    [
        ("time", np.int64),  # the open time of the bar in which the orders were sent
        ("bid", np.float64),
        ("ask", np.float64),
        ("account", np.float64, 10),
        ("action", np.float32, 6),
        ("reason", np.uint8),  # a value of Reason
    ]
)
REQUEST_DTYPE = np.dtype(
    [
        ("time", np.int64),
        ("kind", "U6"),  # open, close or modify
        ("side", np.int8),  # the position's
        ("lots", np.float64),
        ("sl", np.float64),
        ("tp", np.float64),
        ("ticket", np.uint64),  # 0 for an entry
        ("retcode", np.uint32),
    ]
)
_FIELD_COUNTS = {"start": 12, "bar": 6, "decision": 19, "request": 8, "withheld": 2, "outcome": 2}
_MAX_VALUE = 1e30


@dataclass(frozen=True)
class DecisionLog:
    """The scalar fields are those of the expert's first start. A replay has no bars and no decisions."""

    symbol: str
    timeframe: int
    digits: int
    deposit: float
    is_hedging: bool
    window_length: int  # bars per decision; 0 in a replay
    rule: OrderRule
    bars: Float64Array  # (bars, 6), oldest first: time, open, high, low, close, tick volume
    decisions: NDArray[Any]  # of DECISION_DTYPE
    requests: NDArray[Any]  # of REQUEST_DTYPE


def read_decision_log(path: StrPath) -> DecisionLog:
    """Read the log at `path`. An incomplete last line, as a running or killed expert leaves it, is ignored."""
    starts: list[tuple[Any, ...]] = []
    bars: dict[float, list[float]] = {}  # by time, because a restart logs its first window again
    decisions: list[tuple[Any, ...]] = []
    reasons: list[Reason] = []
    requests: list[Any] = []
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        if file.read(6) != "start,":
            raise NeuroNetError(f"{path} is not a decision log of a neuronet expert: expected a start record on line 1")
        file.seek(0)
        for line_number, line in enumerate(file, 1):
            if not line.endswith("\n") or line.isspace():
                continue
            kind, *fields = line.rstrip().split(",")
            try:
                if kind == "start" and fields and int(fields[0]) > LOG_VERSION:
                    raise NeuroNetError(f"{path} has log version {fields[0]}, above {LOG_VERSION}; upgrade neuronet")
                if len(fields) != _FIELD_COUNTS.get(kind):
                    raise ValueError(f"no record is called {kind[:20]!r} and has {len(fields)} fields")
                if kind == "start":
                    starts.append(_parse_start(fields))
                    if starts[-1][:2] != starts[0][:2]:
                        raise ValueError("the symbol or the timeframe differs from that of line 1")
                elif kind == "bar":
                    values = _parse_numbers(fields)
                    bars[values[0]] = values
                elif kind == "decision":
                    values = _parse_numbers(fields)
                    decisions.append((np.int64(fields[0]), values[1], values[2], values[3:13], values[13:]))
                    reasons.append(REFUSED)
                elif kind == "request":
                    requests.append(_parse_request(fields))
                elif kind == "outcome" and reasons and reasons[-1] is not TRADED:  # a retry adds another outcome
                    reasons[-1] = Reason(int(fields[1]))
            except NeuroNetError:
                raise
            except (ValueError, OverflowError) as error:
                raise NeuroNetError(f"{path} is damaged at line {line_number}: {error}") from None
    if not starts:
        raise NeuroNetError(f"{path} is damaged: its start record is incomplete")
    symbol, timeframe, digits, deposit, is_hedging, window_length, rule = starts[0]
    return DecisionLog(
        symbol,
        timeframe,
        digits,
        deposit,
        is_hedging,
        window_length,
        rule,
        np.array([bars[time] for time in sorted(bars)]).reshape(-1, 6),
        np.array([(*decision, reason) for decision, reason in zip(decisions, reasons, strict=True)], DECISION_DTYPE),
        np.array(requests, REQUEST_DTYPE),
    )


def _parse_numbers(fields: list[str]) -> list[float]:
    values = list(map(float, fields))
    if not math.fsum(map(abs, values)) < _MAX_VALUE:
        raise ValueError("a number is not finite or is too large")
    return values


def _parse_start(fields: list[str]) -> tuple[Any, ...]:
    timeframe, digits, deposit, is_hedging, window_length, *rule_values, trail_after = _parse_numbers(fields[2:])
    if timeframe < 1 or not 0 <= digits <= 16 or min(deposit, window_length, trail_after, *rule_values) < 0:
        raise ValueError("a value of the start record is out of range")
    max_lots, max_tp, max_sl, band = rule_values
    rule = OrderRule(max_lots, max_tp, max_sl, band, int(trail_after))
    return fields[1], int(timeframe), int(digits), deposit, bool(is_hedging), int(window_length), rule


def _parse_request(fields: list[str]) -> Any:
    time, kind, side, *values, ticket, return_code = fields
    if kind not in ("open", "close", "modify"):
        raise ValueError(f"expected the request kind open, close or modify, got {kind[:20]!r}")
    integers = np.int8(int(side)), np.uint64(int(ticket)), np.uint32(int(return_code))
    return np.int64(int(time)), kind, integers[0], *_parse_numbers(values), *integers[1:]
