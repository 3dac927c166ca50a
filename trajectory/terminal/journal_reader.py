"""Read back what one account did in one symbol from a journal of `neuronet trade`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import COLUMNS, Bars, concatenate_bars, parse_time
from trajectory.orders.broker import DealReason
from trajectory.orders.rule import OrderRule
from trajectory.terms.symbol_terms import PositiveFloat, SymbolTerms


class StartEvent(msgspec.Struct):
    sending: bool
    account: int
    magic: int
    deposit: PositiveFloat
    timeframe: Annotated[int, msgspec.Meta(ge=1)]
    new_account: bool
    model: str = ""
    sha256: str = ""
    learning: bool = False


class DealEvent(msgspec.Struct):
    time: int
    ticket: int
    side: Literal[1, -1]
    entry: bool
    lots: PositiveFloat
    price: PositiveFloat
    profit: float
    swap: float
    commission: float
    reason: DealReason
    spread: float | None = None  # a server does not report it
    sl: float = 0.0
    tp: float = 0.0


class DecisionEvent(msgspec.Struct):
    bar: str
    action: Annotated[list[float], msgspec.Meta(min_length=6, max_length=6)]
    spread: float


class _ConditionsEvent(msgspec.Struct):
    terms: SymbolTerms
    rule: OrderRule


class _OutcomeEvent(msgspec.Struct):
    bar: str
    reason: str


class _BarsEvent(msgspec.Struct):
    digits: Annotated[int, msgspec.Meta(ge=0, le=10)]
    columns: Annotated[list[list[float | None]], msgspec.Meta(min_length=len(COLUMNS), max_length=len(COLUMNS))]
    context: dict[str, "_BarsEvent"] = {}


class _EventHeader(msgspec.Struct):
    event: str
    symbol: str = ""
    max_lots: dict[str, float] = {}  # in a `start` event, which names its symbols only here


@dataclass
class JournalRecord:
    """Consecutive sessions of one account, symbol and timeframe. `terms` and `rule` are the last session's."""

    terms: SymbolTerms
    rule: OrderRule
    starts: list[StartEvent] = field(default_factory=list)
    deals: list[DealEvent] = field(default_factory=list)
    decisions: dict[int, DecisionEvent] = field(default_factory=dict)  # by the time of the closed bar
    outcomes: dict[int, str] = field(default_factory=dict)
    bar_parts: list[Bars] = field(default_factory=list)

    def count_outcomes(self, end_time: int) -> Counter[str]:
        return Counter(outcome for time, outcome in self.outcomes.items() if time < end_time)

    def build_bars(self) -> Bars:
        """Return the bars that the sessions saw. `open_spread` is that of the quote at each decision."""
        bars = concatenate_bars(self.bar_parts)
        spreads = [self.decisions[time].spread if time in self.decisions else 0.0 for time in bars.time[:-1].tolist()]
        return replace(bars, open_spread=np.array([0.0, *spreads]))


def read_journal(path: StrPath, symbol: str | None = None) -> JournalRecord:
    """Return the record of the account that traded `symbol` last. The default is the last session's symbol."""
    if symbol is None:
        symbols = [header.symbol for _, header, _ in _iterate_events(path) if header.event == "conditions"]
        symbol = symbols[-1] if symbols else ""
    record, conditions = None, None
    for line_number, header, line in _iterate_events(path):
        try:
            if header.event == "conditions" and header.symbol == symbol:
                conditions = msgspec.json.decode(line, type=_ConditionsEvent)
            elif header.event == "start" and symbol in header.max_lots:
                # A start without conditions is from SEAL or from format version 1.
                if conditions is None:
                    record = None
                else:
                    record = _continue_record(record, conditions, msgspec.json.decode(line, type=StartEvent))
                conditions = None
            elif record and header.symbol == symbol:
                _add_event(record, header.event, line)
        except (msgspec.DecodeError, NeuroNetError, RecursionError) as error:
            raise NeuroNetError(f"{path}, line {line_number}: invalid {header.event} event: {error}") from None
    if record is None:
        scope = f" in {symbol}" if symbol else ""
        raise NeuroNetError(f"{path} has no session of `neuronet trade`{scope} that recorded its bars and deals")
    if not (record.decisions and record.bar_parts) or record.bar_parts[-1].time[-1] <= min(record.decisions):
        raise NeuroNetError(f"{path}: no bar of {symbol} has closed since the first decision; run this again later")
    return record


def _iterate_events(path: StrPath) -> Iterator[tuple[int, _EventHeader, bytes]]:
    """Yield (line number, header, line), skipping lines that a crash truncated."""
    decoder = msgspec.json.Decoder(_EventHeader)
    with Path(path).open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                header = decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
            yield line_number, header, line


def _continue_record(record: JournalRecord | None, conditions: _ConditionsEvent, start: StartEvent) -> JournalRecord:
    def get_identity(event: StartEvent) -> tuple[Any, ...]:
        return event.sending, event.account, event.magic, event.timeframe

    if record is None or start.new_account or get_identity(start) != get_identity(record.starts[-1]):
        return JournalRecord(conditions.terms, conditions.rule, [start])
    return replace(record, terms=conditions.terms, rule=conditions.rule, starts=[*record.starts, start])


def _add_event(record: JournalRecord, event: str, line: bytes) -> None:
    if event == "deal":
        record.deals.append(msgspec.json.decode(line, type=DealEvent))
    elif event == "decision":
        decision = msgspec.json.decode(line, type=DecisionEvent)
        record.decisions[parse_time(decision.bar)] = decision
    elif event == "outcome":
        outcome = msgspec.json.decode(line, type=_OutcomeEvent)
        record.outcomes[parse_time(outcome.bar)] = outcome.reason
    elif event == "bars":
        bars = _convert_bars(
            msgspec.json.decode(line, type=_BarsEvent), record.terms.symbol, record.starts[0].timeframe
        )
        if record.bar_parts and bars.context.keys() != record.bar_parts[-1].context.keys():
            record.bar_parts.clear()
        if bars := bars[bars.index(record.bar_parts[-1].time.item(-1) + 1) :] if record.bar_parts else bars:
            record.bar_parts.append(bars)


def _convert_bars(event: _BarsEvent, symbol: str, timeframe: int) -> Bars:
    if len({len(column) for column in event.columns}) > 1 or None in event.columns[0]:
        raise NeuroNetError("expected columns of one length, with a time in every row")
    time, open_price, high, low, close, volume, spread = np.array(event.columns, np.float64)
    context = {name: _convert_bars(other, name, timeframe) for name, other in event.context.items()}
    bars = Bars(time.astype(np.int64), open_price, high, low, close, volume, spread, symbol, timeframe, event.digits)
    return replace(bars, context=context)
