"""ResearchRealORL: the trades of an MQL5 Signal, recorded as one pass."""

from dataclasses import replace

import msgspec
import numpy as np

from neuronet.files import StrPath
from trajectory.bars.series import TimeOrIndex
from trajectory.orders.account import get_default_deposit
from trajectory.orders.rule import default_rule
from trajectory.reader import BarSource, convert_bars
from trajectory.replay.collection import CollectionSummary, ResearchSettings, build_feature_series, collect_passes
from trajectory.replay.passes import LOT_COLUMNS, STrajectory
from trajectory.replay.pool import read_pool_terms
from trajectory.replay.record import record_pass
from trajectory.replay.signal import compute_signal_orders, read_signal
from trajectory.terms.symbol_terms import SymbolTerms, terms_for

TRAILING_BAR_COUNT = 120  # bars retained after the last trade, because Study scores a step on the bars that follow it


def replay_signal(
    bars: BarSource,
    path: StrPath,
    signal: StrPath,
    start: TimeOrIndex = 0,
    *,
    settings: ResearchSettings | None = None,
    terms: SymbolTerms | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    spread: float | None = None,
) -> CollectionSummary:
    """Add one pass, from the first trade in the file `signal` to its last, to the pool at `path`.

    The Signal's own volumes are traded.
    """
    bars = convert_bars(bars)
    start = bars.resolve_index(start)
    settings, terms = settings or ResearchSettings(), terms or terms_for(bars, known=read_pool_terms(path), start=start)
    initial_balance = get_default_deposit(terms.currency) if deposit is None else deposit
    series, first_index, cost_note = build_feature_series(bars, start, settings, terms, spread)
    orders, notes = compute_signal_orders(
        read_signal(signal, bars.symbol), series.bars, series.bars.spread, terms.point, first_index
    )
    position_rows = np.flatnonzero(orders[:, LOT_COLUMNS].any(1))
    retained_rows = slice(position_rows[0] - first_index, position_rows[-1] + TRAILING_BAR_COUNT)
    series, orders = (
        replace(series, bars=series.bars[retained_rows], features=series.features[retained_rows]),
        orders[retained_rows],
    )

    largest_position = terms.round_lots(float(np.abs(orders[:, 0] - orders[:, 3]).max())) or terms.volume_min
    rule = default_rule(series.bars, terms, initial_balance, max_lots or largest_position)
    rule = msgspec.structs.replace(rule, optional_stops=True, trail_after=0)
    actions = orders / ([rule.max_lots, rule.max_tp, rule.max_sl] * 2)

    def record_signal_pass(_: int) -> STrajectory:
        return record_pass(
            series,
            first_index,
            lambda closed_index, _: actions[closed_index + 1],
            terms,
            rule,
            initial_balance,
            settings.DiscFactor,
        )

    return collect_passes(
        path, series, record_signal_pass, 1, settings, terms, initial_balance, rule, [*notes, cost_note]
    )
