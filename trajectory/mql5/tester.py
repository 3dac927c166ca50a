"""The Strategy Tester's .ini and .set files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trajectory.bars.timeframes import DAY, format_time, format_timeframe

EXPERT_DIRECTORY = "neuronet"  # below MQL5\Experts
REAL_TICKS_MODEL = 4


@dataclass(frozen=True)
class StrategyTest:
    symbol: str
    timeframe: int
    period: tuple[int, int] | None  # the first and the last time to include; None keeps the tester's dates
    deposit: float
    currency: str
    leverage: float = 100


def encode_tester_config(name: str, test: StrategyTest) -> bytes:
    """Return the .ini file that runs the expert `name` with the inputs in `name`.set."""
    values: dict[str, object] = {
        "Expert": f"{EXPERT_DIRECTORY}\\{name}.ex5",
        "ExpertParameters": f"{name}.set",
        "Symbol": test.symbol,
        "Period": format_timeframe(test.timeframe),
        "Model": REAL_TICKS_MODEL,
        "ExecutionMode": 0,
        "Optimization": 0,
    }
    if test.period:
        first_time, last_time = test.period
        values |= {"FromDate": _format_date(first_time), "ToDate": _format_date(last_time + DAY)}  # ToDate is excluded
    values |= {
        "Deposit": f"{test.deposit:.2f}".removesuffix(".00"),
        "Currency": test.currency,
        "Leverage": max(round(test.leverage), 1),
        "Report": f"{name}_report",
        "ReplaceReport": 1,
        "ShutdownTerminal": 0,
    }
    return _encode_lines(["[Tester]", *(f"{key}={value}" for key, value in values.items())])


def encode_inputs(source: str, definitions: Mapping[str, object]) -> bytes:
    """Return the .set file with the default of every input in `source`, so that no earlier run's value is reused."""
    lines = []
    for data_type, name, default in re.findall(r"^input (\w+) +(\w+) = (\S+);", source, re.MULTILINE):
        value = definitions.get(default, default)
        lines.append(f"{name}={value}" if data_type == "string" else f"{name}={value}||{value}||1||{value}||N")
    return _encode_lines(lines)


def _format_date(time: int) -> str:
    return format_time(time)[:10].replace("-", ".")


def _encode_lines(lines: list[str]) -> bytes:
    """Encode as the terminal does: UTF-16LE with a byte order mark, and CRLF."""
    text = "".join(f"{' '.join(line.splitlines())}\r\n" for line in lines)
    return f"\ufeff{text}".encode("utf-16-le")
