"""The usual report for a journal of `neuronet trade`, beside the report of Test on the same bars."""

from pathlib import Path

import msgspec
import numpy as np

from experts.report import account_run, write_report
from experts.report.agent_test import run_test
from experts.report.comparison import Comparison, compare_reports
from experts.report.diagnosis import summarize_actions
from experts.report.run import AccountRun, SymbolRun
from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.agent.in_sample import check_in_sample
from trajectory.agent.model import Agent
from trajectory.backtest.ledger import Drawdown, round_to_cents
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import compute_close_times
from trajectory.orders.broker import BUY, Deal
from trajectory.settings import Mutability
from trajectory.terminal.journal import compute_file_checksum
from trajectory.terminal.journal_reader import DealEvent, JournalRecord, read_journal
from trajectory.terms.costs import compute_spreads
from trajectory.terms.symbol_terms import SymbolTerms


def report_journal(
    journal: StrPath,
    output_directory: StrPath,
    model: StrPath | None = None,
    symbol: str | None = None,
    device: Device | str | None = None,
) -> Comparison:
    """Write the reports `live` and `test`, and their comparison, in `output_directory`.

    The default `model` is the file that the journal names, which must be unchanged.
    """
    with lock_output(output_directory, is_directory=True):
        record = read_journal(journal, symbol)
        last_start, rule = record.starts[-1], record.rule
        if model is None:
            model = Path(last_start.model)
            if not model.is_file() or compute_file_checksum(model) != last_start.sha256:
                raise NeuroNetError(f"the journal's model, {model}, has changed or moved: give a file with --model")
        agent = Agent.load(model, device)
        rule_settings = {"MaxTP": rule.max_tp, "MaxSL": rule.max_sl, "Band": rule.band, "TrailAfter": rule.trail_after}
        agent.apply_settings(rule_settings, Mutability.ORDER_RULE)
        bars = record.build_bars()
        start_index = max(bars.index(min(record.decisions) + 1), 1)
        run = _build_run(record, bars, start_index)
        metadata = {"journal": Path(journal).name, "model": Path(model).name}
        directories = Path(output_directory, "live"), Path(output_directory, "test")
        test_report = run_test(
            agent,
            bars,
            directories[1],
            start_index,
            terms=record.terms,
            deposit=run.deposit,
            max_lots=rule.max_lots,
            in_sample=True,
            metadata=metadata,
        )
        run.warnings += agent.validate_bars(bars)
        status = check_in_sample(agent.metadata.trained_periods, [bars[start_index:]], allow_in_sample=True)
        live_metadata = {"model": Path(last_start.model).name, "sha256": last_start.sha256}
        live_metadata["account"] = str(last_start.account) if last_start.sending else "paper"
        write_report(
            directories[0],
            [run],
            test_report["facts"] | live_metadata,
            in_sample=status.is_in_sample,
            has_later_training=status.has_later_training,
        )
        return compare_reports(directories, output_directory)


class _PositionTracker:
    """Completes journaled deals with their positions' entry prices, and values the open positions."""

    def __init__(self, deposit: float, terms: SymbolTerms) -> None:
        self.balance, self._terms = deposit, terms
        self.deals: list[Deal] = []
        self.skipped_count = 0
        self.open_positions: dict[int, Deal] = {}  # by the journal's ticket; `lots` is the open volume

    def add_deal(self, event: DealEvent, spread: float) -> None:
        """`spread`, in points, is used if `event` has no spread cost."""
        position = self.open_positions.pop(event.ticket, None)
        if position is None and not event.entry:
            self.skipped_count += 1
            return
        terms, fields = self._terms, msgspec.structs.asdict(event)
        if event.spread is None:
            is_at_ask = (event.side == BUY) == event.entry
            unit_value = terms.compute_price_unit_value(event.price, event.time)
            fields["spread"] = is_at_ask * event.lots * spread * terms.point * unit_value
        self.balance = round_to_cents(self.balance + event.profit + event.swap + event.commission)
        origin = position if position and not event.entry else None
        fields["ticket"] = position.ticket if position else len(self.deals) + 1
        open_time, open_price = (origin.open_time, origin.open_price) if origin else (event.time, event.price)
        deal = Deal(**fields, symbol=terms.symbol, open_time=open_time, open_price=open_price, balance=self.balance)
        self.deals.append(deal)
        if position is None:
            self.open_positions[event.ticket] = deal
        elif (lots := round(position.lots + (event.lots if event.entry else -event.lots), 8)) > 0:
            mean_price = position.open_price + event.entry * (event.price - position.open_price) * event.lots / lots
            self.open_positions[event.ticket] = msgspec.structs.replace(position, lots=lots, open_price=mean_price)

    def build_exits(self, time: int, bid: float, spread: float) -> list[DealEvent]:
        """Return the deals that would close all open positions at this quote."""
        exits = []
        for ticket, position in self.open_positions.items():
            price = bid if position.side == BUY else bid + spread * self._terms.point
            profit = position.side * (price - position.open_price) * position.lots
            profit = round_to_cents(profit * self._terms.compute_price_unit_value(price, time))
            exits.append(
                DealEvent(
                    time, ticket, 1 if position.side == BUY else -1, False, position.lots, price, profit, 0, 0, "end"
                )
            )
        return exits


def _replay_deals(
    tracker: _PositionTracker, events: list[DealEvent], bars: Bars, spreads: Float64Array
) -> Float64Array:
    """Add `events` to `tracker`, close what is open after the last of `bars`, and return the equity at each close."""
    equity, next_index = np.zeros(len(bars)), 0
    close_times = compute_close_times(bars.time, bars.timeframe)
    exits: list[DealEvent] = []
    for row, (close_time, close, spread) in enumerate(np.column_stack([close_times, bars.close, spreads]).tolist()):
        while next_index < len(events) and events[next_index].time < close_time:
            tracker.add_deal(events[next_index], spread)
            next_index += 1
        exits = tracker.build_exits(int(close_time) - 1, close, spread)
        equity[row] = tracker.balance + sum(event.profit for event in exits)
    for event in exits:
        tracker.add_deal(event, spreads.item(-1))
    return equity.round(2)


def _build_run(record: JournalRecord, bars: Bars, start_index: int) -> AccountRun:
    deposit, terms, traded_bars = record.starts[0].deposit, record.terms, bars[start_index:]
    spreads = compute_spreads(bars, terms)[start_index:]
    tracker, drawdown = _PositionTracker(deposit, terms), Drawdown(deposit)
    equity = _replay_deals(
        tracker, [deal for deal in record.deals if deal.time >= traded_bars.time[0]], traded_bars, spreads
    )
    for value in equity.tolist():
        drawdown.add_value(value)
    source = "the broker's deals" if record.starts[-1].sending else "a paper account on live quotes"
    run = account_run(
        [SymbolRun(bars, start_index, terms, spreads, record.rule.max_lots)],
        deposit,
        tracker.deals,
        equity,
        drawdown,
        np.inf,
        record.count_outcomes(bars.time.item(-1)),
        f"Costs: those of {source}. Equity is measured at bar closes, without the swap of open positions.",
    )
    run.actor_statistics = summarize_actions(np.array([d.action for d in record.decisions.values()], np.float32))
    if undecided_count := sum(time not in record.decisions for time in bars.time[start_index - 1 : -1].tolist()):
        run.warnings.append(f"{undecided_count:,} of {len(traded_bars):,} bars had no decision; Test trades them all.")
    if tracker.skipped_count:
        run.warnings.append(f"{tracker.skipped_count} exits of positions opened before this journal are left out.")
    if len({(start.sha256, start.deposit) for start in record.starts}) > 1 or record.starts[-1].learning:
        run.warnings.append("The model or the deposit changed while it traded; Test uses one of each throughout.")
    return run
