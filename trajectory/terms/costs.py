"""The spread that an order pays at each bar's open, and its description."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from trajectory.bars.rollover import MAX_MASKED_TIMEFRAME, compute_rollover_mask, compute_window_overlap
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import MINUTE
from trajectory.terms.currencies import QUOTE_UNITS
from trajectory.terms.symbol_terms import SymbolTerms

MIN_SPREAD_COVERAGE = 0.9
# The largest minimum spread of this many bars estimates the opening spread. docs/terms.md has the calibration.
MINUTE_ESTIMATE_BARS, ESTIMATE_BARS = 2, 24
MAX_SPREAD_STEP = 3  # times the previous bar's spread: the most that an outlier passes on to later bars
ROLLOVER_SPREADS = 5  # the least rollover surcharge, in typical spreads
ROLLOVER_MIN_MARKUP = 1.5  # of the spread before the window, so that a wide spread widens too
DIP_FACTOR, DIP_DAYS = 1.5, 20  # the surcharge also covers this multiple of the median dip of so many earlier days
_DESCRIBED_FIELDS = ("digits", "contract_size", "volume_step", "leverage", "currency_profit", "currency")


def compute_spreads(
    bars: Bars, terms: SymbolTerms, fixed_spread: float | None = None, rollover: bool = True
) -> Float64Array:
    """Return the spread, in the points of `terms`, that an order pays at each bar's open. No later price is used.

    `fixed_spread` replaces the recorded spreads. `rollover` adds the surcharge of the daily rollover.
    """
    if fixed_spread is None and bars.exact_spreads:
        return bars.spread * _get_point_ratio(bars, terms)
    typical, is_rollover = _compute_typical_spreads(bars, terms), _find_rollover_bars(bars)
    if fixed_spread is None:
        spreads = _compute_recorded_spreads(bars, terms, typical)
    elif 0 <= fixed_spread * terms.point < bars.high.max(initial=0) or fixed_spread == 0:
        spreads = np.full(len(bars), float(fixed_spread))
    else:
        raise NeuroNetError(f"expected a spread of 0 or more points and below the price, got {fixed_spread:g}")
    if rollover and is_rollover.any():
        typical = typical[is_rollover]
        surcharge = np.maximum(ROLLOVER_SPREADS * typical, DIP_FACTOR * _measure_dips(bars, is_rollover) / terms.point)
        last_regular = np.maximum.accumulate(np.where(is_rollover, 0, np.arange(len(bars))))[is_rollover]
        base = (
            np.maximum(typical, spreads[last_regular] * ~is_rollover[last_regular])
            if fixed_spread is None
            else fixed_spread
        )
        surcharge = np.maximum(surcharge, ROLLOVER_MIN_MARKUP * base)
        spreads[is_rollover] = np.maximum(spreads[is_rollover], base + surcharge.round())
    return spreads


def _get_point_ratio(bars: Bars, terms: SymbolTerms) -> float:
    """Return the points of `terms` in one point of the recorded spreads."""
    if terms.digits > bars.digits and terms.tick_size > 0.999 * bars.point:
        return 1.0  # the tick hides the last digits from the reader, but the terminal counted them
    return 10.0 ** (terms.digits - bars.digits)


def _compute_typical_spreads(bars: Bars, terms: SymbolTerms) -> Float64Array:
    if not terms.spread_price:
        return np.full(len(bars), float(terms.spread))
    min_spread = max(1, round(terms.tick_size / terms.point))
    return np.maximum((terms.spread / terms.spread_price * bars.open).round(), min_spread)


def _find_rollover_bars(bars: Bars) -> NDArray[np.bool_]:
    """Select the bars that overlap the window or, above H4, open in it."""
    if bars.timeframe > MAX_MASKED_TIMEFRAME:
        return compute_window_overlap(bars, bars.time, 1)
    return compute_rollover_mask(bars)


def _merge_recorded_spreads(bars: Bars) -> Float64Array:
    return bars.spread if bars.open_spread is None else np.where(bars.open_spread > 0, bars.open_spread, bars.spread)


def _has_spread_coverage(recorded: Float64Array) -> NDArray[np.bool_]:
    """Return whether nearly all bars up to each one have a spread. A raw-spread account records mostly 0."""
    return np.cumsum(recorded > 0) >= MIN_SPREAD_COVERAGE * np.arange(1, len(recorded) + 1)


def _compute_recorded_spreads(bars: Bars, terms: SymbolTerms, typical: Float64Array) -> Float64Array:
    recorded = _merge_recorded_spreads(bars)
    last_known = np.maximum.accumulate(np.where(recorded > 0, np.arange(len(bars)), 0))
    has_coverage = _has_spread_coverage(recorded)
    spreads = np.where(has_coverage, recorded[last_known], recorded)
    window_length = MINUTE_ESTIMATE_BARS if bars.timeframe <= MINUTE else ESTIMATE_BARS
    regular = np.where(compute_rollover_mask(bars), 0, recorded)
    regular[1:] = np.minimum(regular[1:], MAX_SPREAD_STEP * np.maximum(recorded[last_known[:-1]], 1))
    estimates = spreads.copy()
    for lag in range(1, window_length):
        np.maximum(estimates[lag:], regular[:-lag], out=estimates[lag:])
    if bars.open_spread is not None:
        estimates = np.where(bars.open_spread > 0, spreads, estimates)
    estimates *= _get_point_ratio(bars, terms)
    return np.where(has_coverage, estimates, np.maximum(estimates, typical))


def _measure_dips(bars: Bars, is_rollover: NDArray[np.bool_]) -> Float64Array:
    """Return, for each rollover bar, the median depth of the bid's dip in the earlier windows, in price."""
    rows = np.flatnonzero(is_rollover)
    start_indices = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
    lengths = np.diff(start_indices, append=len(rows))
    before = bars.open[np.maximum(rows[start_indices] - 1, 0)]
    after = bars.open[np.minimum(rows[start_indices] + lengths, len(bars) - 1)]
    # The lowest open's distance below the level, less the highest one's above it, so that noise cancels.
    depths = before + after - np.minimum.reduceat(bars.open[rows], start_indices)
    depths -= np.maximum(np.maximum.reduceat(bars.open[rows], start_indices), (before + after) / 2)
    earlier = sliding_window_view(np.concatenate([np.full(DIP_DAYS - 1, np.nan), [0], depths[:-1]]), DIP_DAYS)
    return np.repeat(np.nanmedian(earlier, axis=1), lengths)


def describe_costs(bars: Bars, terms: SymbolTerms, fixed_spread: float | None = None, start: int = 0) -> str:
    """Describe what the bars from `start` on are charged, and which terms are assumed."""
    paid = compute_spreads(bars, terms, fixed_spread)[start:]
    is_rollover = _find_rollover_bars(bars)[start:] & (fixed_spread is not None or not bars.exact_spreads)
    spread = _describe_spread(bars, terms, fixed_spread, start)
    if is_rollover.any():
        spread += (
            f"; {paid[is_rollover].mean():,.0f} points on the {is_rollover.mean():.0%} of bars at the daily rollover"
        )
    commission = f"{terms.commission:g} {terms.currency} commission a lot" if terms.commission else "no commission"
    swap = "no swap"
    if terms.swap_long or terms.swap_short:
        swap = f"swap {terms.swap_long:g} long and {terms.swap_short:g} short ({terms.swap_mode})"
    gap_fill = "at the open" if terms.gap_fill == "open" else "at their own price"
    assumptions = describe_assumptions(terms, bars[start:])
    return f"Costs: {spread}; {commission}; {swap}. Across a gap, stops fill {gap_fill}. {assumptions}".rstrip()


def _describe_spread(bars: Bars, terms: SymbolTerms, fixed_spread: float | None, start: int) -> str:
    if fixed_spread is not None:
        return f"a fixed spread of {fixed_spread:g} points"
    recorded = _merge_recorded_spreads(bars)
    has_coverage = _has_spread_coverage(recorded)[start:]
    if bars.exact_spreads or has_coverage.mean() > 0.99:
        mean = compute_spreads(bars, terms, rollover=False)[start:].mean()
        text = f"the bars' own spread, {float(f'{mean:.3g}'):g} points on average"
        is_estimated = np.ones(len(has_coverage), bool) if bars.open_spread is None else bars.open_spread[start:] <= 0
        if bars.exact_spreads or is_estimated.mean() < 0.01 or bars.synthetic:
            return text
        window_length = MINUTE_ESTIMATE_BARS if bars.timeframe <= MINUTE else ESTIMATE_BARS
        return f"{text} (a bar records its minimum, so its open is estimated at the largest of {window_length} bars)"
    typical = f"{terms.spread:g} points"
    if terms.spread_price:
        first, last = _compute_typical_spreads(bars[start:], terms)[[0, -1]]
        typical = f"{first:g} points" if first == last else f"{first:g} to {last:g} points, in proportion to the price"
    typical += f", typical of {terms.symbol or 'such a price'}"
    if not recorded.any():
        return f"a spread of {typical}, as the bars have none (--spread sets another)"
    scope = "" if has_coverage.mean() < 0.01 else f" on {1 - has_coverage.mean():.0%} of the bars"
    zero_fraction = np.mean(recorded[start:] <= 0)
    return f"a spread of at least {typical}{scope}, as {zero_fraction:.0%} of the bars give 0 (--spread sets another)"


def describe_assumptions(terms: SymbolTerms, bars: Bars | None = None) -> str:
    """Name the assumed terms that scale profit or sizes, with the conversion rate at the last of `bars`."""
    values = {name: getattr(terms, name) for name in _DESCRIBED_FIELDS if name in terms.assumed}
    if "tick_size" in terms.assumed and terms.tick_size:
        values["tick_size"] = terms.tick_size
    items = [
        f"{name} {value}" if isinstance(value, str) else f"{name} {value:,.10g}"
        for name, value in values.items()
        if value not in ("", QUOTE_UNITS)
    ]
    if terms.uses_estimated_rate:
        conversion = "conversion at an approximate rate"
        if bars is not None and len(bars):
            rate = terms.contract_size / terms.compute_price_unit_value(bars.close[-1], bars.time[-1])
            conversion += f" for the time ({rate:.3g} {terms.currency_profit} per {terms.currency} at the end)"
        items.append(conversion)
    if not terms.currency_profit and "currency_profit" in terms.assumed:
        items.append("amounts in the symbol's quote currency, which is unknown")
    return f"Assumed, unless set under [terms]: {', '.join(items)}." if items else ""
