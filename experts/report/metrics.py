"""The metrics of MetaTrader's tester report, by its definitions. An undefined metric is None."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experts.report.trading_calendar import BUSINESS_DAYS_PER_YEAR, TradingCalendar
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import DAY, TimestampArray

DealTable = NDArray[np.void]
JsonObject = dict[str, Any]

# `long` is the side of the position, not of the deal. On a closing deal, `open_*` describe the position's entry.
DEAL_DTYPE = np.dtype(
    [("time", "i8"), ("closing", "?"), ("long", "?"), ("open_time", "i8")]
    + [(name, "f8") for name in ("lots", "price", "open_price", "commission", "swap", "profit", "spread", "sl", "tp")]
    + [("ticket", "i8"), ("symbol_index", "i4"), ("reason", "u1"), ("is_ambiguous", "?")]
)


def compute_balance_changes(deals: DealTable) -> Float64Array:
    return np.asarray(deals["profit"] + deals["swap"] + deals["commission"]).round(8)


def compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_correlation(x: Float64Array, y: Float64Array) -> float | None:
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 1 and np.ptp(x) and np.ptp(y) else None


def compute_running_peak(deposit: float, values: Float64Array) -> Float64Array:
    return np.asarray(np.maximum(np.maximum.accumulate(values), deposit))


def compute_drawdowns(curve_name: str, deposit: float, values: Float64Array) -> JsonObject:
    """Return the largest drawdown in money ("maximal") and in percent ("relative"), which can be different ones."""
    curve = np.append(deposit, values)
    peak = compute_running_peak(deposit, curve)
    money = peak - curve
    percent = 100 * money / peak
    maximal_index, relative_index = money.argmax(), percent.argmax()
    return {
        f"{curve_name}_drawdown_absolute": float(deposit - curve.min()),
        f"{curve_name}_drawdown_maximal": float(money[maximal_index]),
        f"{curve_name}_drawdown_maximal_percent": float(percent[maximal_index]),
        f"{curve_name}_drawdown_relative": float(money[relative_index]),
        f"{curve_name}_drawdown_relative_percent": float(percent[relative_index]),
    }


def compute_deal_metrics(deals: DealTable, deposit: float, calendar: TradingCalendar) -> JsonObject:
    """Return the metrics that depend on `deals` alone. A trade is a closing deal; a result of 0 is a win."""
    balance_changes, is_closing = compute_balance_changes(deals), deals["closing"]
    balance = deposit + balance_changes.cumsum()
    trades, profits = deals[is_closing], balance_changes[is_closing]
    is_win, is_long = profits >= 0, trades["long"]
    durations = calendar.compute_trading_seconds(trades["time"]) - calendar.compute_trading_seconds(trades["open_time"])
    gross_profit = float(profits[is_win].sum())
    gross_loss = float(profits[~is_win].sum() + balance_changes[~is_closing].sum())
    net_profit = round(gross_profit + gross_loss, 8)
    return {
        "deposit": deposit,
        "net_profit": net_profit,
        "gross_profit": gross_profit,
        "gross_loss": gross_loss,
        "profit_factor": compute_ratio(gross_profit, -gross_loss),
        "expected_payoff": compute_ratio(net_profit, len(trades)),
        "trades": len(trades),
        "deals": len(deals),
        "long_trades": int(is_long.sum()),
        "long_won_percent": compute_ratio(100 * is_win[is_long].sum(), is_long.sum()),
        "short_trades": int((~is_long).sum()),
        "short_won_percent": compute_ratio(100 * is_win[~is_long].sum(), (~is_long).sum()),
        "lots_traded": float(trades["lots"].sum()),
        "holding_seconds_minimal": int(durations.min()) if len(trades) else None,
        "holding_seconds_maximal": int(durations.max()) if len(trades) else None,
        "holding_seconds_average": int(durations.mean()) if len(trades) else None,
        **compute_drawdowns("balance", deposit, balance),
        **_compute_streaks(profits),
        **_compute_growth(np.append(deposit, balance[is_closing])),
    }


def _compute_streaks(profits: Float64Array) -> JsonObject:
    is_win = profits >= 0
    starts = np.flatnonzero(np.diff(is_win, prepend=~is_win[:1]))
    lengths, sums = np.diff(starts, append=len(profits)), np.add.reduceat(profits, starts)
    metrics: JsonObject = {}
    for outcome, streak_name, sign, mask in (("profit", "wins", 1, is_win), ("loss", "losses", -1, ~is_win)):
        streaks = list(zip(lengths[mask[starts]].tolist(), sums[mask[starts]].tolist(), strict=True))
        longest = max(streaks, key=lambda streak: (streak[0], abs(streak[1])), default=(0, 0.0))
        largest = max(streaks, key=lambda streak: abs(streak[1]), default=(0, 0.0))
        metrics |= {
            f"{outcome}_trades": int(mask.sum()),
            f"{outcome}_trades_percent": compute_ratio(100 * mask.sum(), len(profits)),
            f"largest_{outcome}_trade": float(sign * np.abs(profits[mask]).max(initial=0)) + 0.0,
            f"average_{outcome}_trade": compute_ratio(profits[mask].sum(), mask.sum()),
            f"maximum_consecutive_{streak_name}": longest[0],
            f"maximum_consecutive_{streak_name}_money": longest[1],
            f"maximal_consecutive_{outcome}": largest[1],
            f"maximal_consecutive_{outcome}_count": largest[0],
            f"average_consecutive_{streak_name}": int(mask.sum() / len(streaks) + 0.5) if streaks else 0,
        }
    # The Wald-Wolfowitz runs test, in the notation of MetaTrader's documentation.
    n, p = len(profits), 2 * int(is_win.sum()) * int((~is_win).sum())
    z_score = (n * (len(starts) - 0.5) - p) / math.sqrt(p * (p - n) / (n - 1)) if p > n else None
    # The terminal caps the confidence at three standard deviations, which it prints as 99.74.
    confidence = None if z_score is None else min(99.74, 100 * math.erf(abs(round(z_score, 2)) / math.sqrt(2)))
    return metrics | {"z_score": z_score, "z_score_percent": confidence}


def _compute_growth(balance: Float64Array) -> JsonObject:
    """`balance` holds the deposit, followed by the balance after each trade."""
    trade_count, indices = len(balance) - 1, np.arange(len(balance), dtype=np.float64)
    is_solvent = trade_count > 0 and balance.min() > 0
    standard_error = None
    if trade_count > 1:
        residuals = balance - np.polyval(np.polyfit(indices, balance, 1), indices)
        standard_error = math.sqrt(residuals @ residuals / (trade_count - 1))
    return {
        "ahpr": float((balance[1:] / balance[:-1]).mean()) if is_solvent else None,
        "ghpr": float((balance[-1] / balance[0]) ** (1 / trade_count)) if is_solvent else None,
        "lr_correlation": compute_correlation(indices, balance),
        "lr_standard_error": standard_error,
    }


def compute_sharpe_ratios(
    time: TimestampArray, equity: Float64Array, deposit: float, calendar: TradingCalendar
) -> JsonObject:
    """Return the terminal's Sharpe ratio, which omits bars with unchanged equity, and that of the daily returns."""
    curve = np.append(deposit, equity)
    if curve.min() <= 0:
        return {"sharpe_ratio": None, "daily_sharpe": None}
    bar_returns = np.diff(np.log(curve))
    is_last_of_day = np.append(np.diff(calendar.compute_day_indices(time)) > 0, True)
    daily_returns = np.diff(np.log(np.append(deposit, equity[is_last_of_day])))
    terminal_bars_per_year = BUSINESS_DAYS_PER_YEAR * DAY / calendar.timeframe
    if calendar.timeframe > DAY:
        terminal_bars_per_year = calendar.bars_per_year
    terminal_ratio = _compute_sharpe(bar_returns[bar_returns != 0], terminal_bars_per_year)
    return {
        "sharpe_ratio": None if terminal_ratio is None else max(terminal_ratio, -5.0),
        "daily_sharpe": _compute_sharpe(daily_returns, calendar.periods_per_year),
    }


def _compute_sharpe(returns: Float64Array, periods_per_year: float) -> float | None:
    return compute_ratio(returns.mean() * math.sqrt(periods_per_year), returns.std()) if len(returns) > 1 else None
