"""Match the tester's deals with the simulator's, and attribute the difference in net profit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from experts.reconcile.tester_report import ReportedDeal
from trajectory.bars.timeframes import compute_open_times, format_time
from trajectory.orders.broker import BUY, Deal

LOT_TOLERANCE = 1e-7
GroupKey = tuple[int, bool, int]  # the bar's open time, whether the deals are entries, the position's side


@dataclass
class _DealGroup:
    """The sums over the deals of one key. The two sides may split the same volume into different tickets."""

    lots: float = 0.0
    notional: float = 0.0
    profit: float = 0.0
    commission: float = 0.0
    swap: float = 0.0


@dataclass(frozen=True)
class DealComparison:
    """The amounts are the tester's minus the simulator's, and add up to the difference in net profit."""

    prices: float
    commission: float
    swap: float
    unmatched: float
    first_volume_difference: str | None
    first_price_difference: str | None


def _group_deals(deals: Sequence[ReportedDeal | Deal], timeframe: int) -> dict[GroupKey, _DealGroup]:
    groups: dict[GroupKey, _DealGroup] = defaultdict(_DealGroup)
    bar_times = compute_open_times(np.array([deal.time for deal in deals], np.int64), timeframe).tolist()
    for bar_time, deal in zip(bar_times, deals, strict=True):
        group = groups[bar_time, deal.entry, deal.side]
        group.lots += deal.lots
        group.notional += deal.lots * deal.price
        group.profit += deal.profit
        group.commission += deal.commission
        group.swap += deal.swap
    return groups


def _describe_key(key: GroupKey) -> str:
    bar_time, is_entry, side = key
    return (
        f"{'long' if side == BUY else 'short'} {'entry' if is_entry else 'exit'} in the bar of {format_time(bar_time)}"
    )


def compare_deals(
    reported: Sequence[ReportedDeal], simulated: Sequence[Deal], timeframe: int, digits: int, other_charges: float = 0.0
) -> DealComparison:
    """Match by bar, side and direction. Volume that only one side has is unmatched, with its share of each amount."""
    reported_groups, simulated_groups = _group_deals(reported, timeframe), _group_deals(simulated, timeframe)
    differences = {"profit": 0.0, "commission": other_charges, "swap": 0.0, "unmatched": 0.0}
    volume_difference = price_difference = None
    for key in sorted({*reported_groups, *simulated_groups}):
        tester, simulator = reported_groups[key], simulated_groups[key]
        matched_lots = min(tester.lots, simulator.lots)
        for group, sign in (tester, 1), (simulator, -1):
            matched_fraction = matched_lots / group.lots if group.lots else 0.0
            for name in "profit", "commission", "swap":
                differences[name] += sign * getattr(group, name) * matched_fraction
                differences["unmatched"] += sign * getattr(group, name) * (1 - matched_fraction)
        if not volume_difference and abs(tester.lots - simulator.lots) > LOT_TOLERANCE:
            volumes = f"{tester.lots:g} lots in the tester, {simulator.lots:g} in the simulator"
            volume_difference = f"{_describe_key(key)}: {volumes}"
        if not price_difference and matched_lots:
            tester_price, simulator_price = tester.notional / tester.lots, simulator.notional / simulator.lots
            if abs(tester_price - simulator_price) > 0.5 * 10.0**-digits:
                prices = f"{tester_price:.{digits}f} in the tester, {simulator_price:.{digits}f} in the simulator"
                price_difference = f"{_describe_key(key)}: {prices}"
    profit, commission, swap, unmatched = (round(amount, 2) + 0.0 for amount in differences.values())
    return DealComparison(profit, commission, swap, unmatched, volume_difference, price_difference)
