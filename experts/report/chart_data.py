"""The data of report.html's charts. They share one axis of rows; a row is one bar, or several in a long run."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experts.report.columns import ColumnEncoder, sample_indices
from experts.report.metrics import DealTable, JsonObject, compute_running_peak
from experts.report.portfolio import Portfolio
from experts.report.run import CLOSE_REASONS, AccountRun
from trajectory.bars.series import Bars, Float64Array
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, TimestampArray, format_time, format_timeframe

MAX_CANDLES = 400_000  # a year of M1 bars
MAX_TRADES = 400_000
MAX_LINE_POINTS = 20_000  # of each baseline, and of all accounts or all training curves together
RESAMPLING_TIMEFRAMES = (5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY)


class ChartDataBuilder:
    def __init__(self, portfolio: Portfolio, encoder: ColumnEncoder) -> None:
        self.portfolio, self.encoder = portfolio, encoder
        self.timeframe, open_times = portfolio.timeframe, portfolio.time
        for timeframe in RESAMPLING_TIMEFRAMES:
            is_too_long = len(_find_group_starts(open_times)) * len(portfolio.markets) > MAX_CANDLES
            if is_too_long and timeframe % portfolio.timeframe == 0:
                self.timeframe, open_times = timeframe, portfolio.time // timeframe * timeframe
        self.first_bars = _find_group_starts(open_times)
        self.last_bars = np.append(self.first_bars[1:], len(open_times)) - 1
        self.time = open_times[self.first_bars]
        self.account_trades: dict[tuple[str, int], list[DealTable]] = defaultdict(list)
        for run, trades in sorted(zip(portfolio.runs, portfolio.trades, strict=True), key=lambda pair: pair[0].fold):
            for symbol_index, symbol_run in enumerate(run.symbol_runs):
                self.account_trades[symbol_run.terms.symbol, run.seed].append(
                    trades[trades["symbol_index"] == symbol_index]
                )

    def build_data(self) -> JsonObject:
        portfolio = self.portfolio
        loss_names = [name for name, values in portfolio.runs[-1].training_curves.items() if values]
        loss_names = [name for name in loss_names if name != "samples" and "samples" in loss_names]
        baseline_profits = {"agent": portfolio.profit} | {
            name: portfolio.sum_by_bar((result.time, result.profit) for result in results)
            for name, results in portfolio.baselines.items()
        }
        fold_starts = {run.fold: run.time[0] for run in portfolio.runs}
        return {
            "time": self.encoder.add_column(self.time),
            "timeframe": format_timeframe(self.timeframe),
            "curve": self._encode_curves(),
            **self._locate_max_drawdown(),
            "fold_rows": [int(self._find_rows(time)) - 0.5 for time in sorted(fold_starts.values())[1:]],
            "markets": [self._encode_candles(bars) for bars in portfolio.markets.values()],
            "accounts": [self._encode_account(*key) for key in self.account_trades],
            "baselines": [self._encode_profit(*item, MAX_LINE_POINTS) for item in baseline_profits.items()],
            "close_reasons": CLOSE_REASONS,
            "loss_names": loss_names,
            "runs": [self._describe_run(run, loss_names) for run in portfolio.runs],
        }

    def _find_rows(self, time: TimestampArray) -> NDArray[np.int64]:
        return np.searchsorted(self.time, time, "right") - 1

    def _encode_curves(self) -> JsonObject:
        """The drawdown is the worst of the summed equity's and each single run's."""
        portfolio = self.portfolio
        drawdown = np.zeros(len(self.time))
        accounts: list[Portfolio | AccountRun] = [portfolio, *portfolio.runs]
        for account in accounts:
            percent = 100 * (account.equity / compute_running_peak(account.deposit, account.equity) - 1)
            np.minimum.at(drawdown, self._find_rows(account.time), percent)
        return {
            "balance": self.encoder.add_column(portfolio.balance[self.last_bars], 2),
            "equity": self.encoder.add_column(portfolio.equity[self.last_bars], 2),
            "drawdown": self.encoder.add_column(drawdown, 2),
        }

    def _locate_max_drawdown(self) -> JsonObject:
        portfolio = self.portfolio
        depth = compute_running_peak(portfolio.deposit, portfolio.equity) - portfolio.equity
        trough_index = int(depth.argmax())
        peak_index = int(np.flatnonzero(depth[: trough_index + 1] == 0).max(initial=0))
        times = portfolio.time[[peak_index, trough_index]]
        return {
            "max_drawdown": float(depth[trough_index]),
            "max_drawdown_times": [format_time(time) for time in times],
            "max_drawdown_rows": self._find_rows(times).tolist(),
        }

    def _encode_candles(self, bars: Bars) -> JsonObject:
        rows = self._find_rows(bars.time)
        starts = _find_group_starts(rows)
        prices = {
            "open": bars.open[starts],
            "high": np.maximum.reduceat(bars.high, starts),
            "low": np.minimum.reduceat(bars.low, starts),
            "close": bars.close[np.append(starts[1:], len(bars)) - 1],
        }
        columns = {name: self.encoder.add_column(values, bars.digits) for name, values in prices.items()}
        return {"row": self.encoder.add_column(rows[starts]), "digits": bars.digits, **columns}

    def _encode_account(self, symbol: str, seed: int) -> JsonObject:
        portfolio, account_count = self.portfolio, len(self.account_trades)
        all_trades = np.concatenate(self.account_trades[symbol, seed])
        trades, digits = all_trades[: MAX_TRADES // account_count], portfolio.markets[symbol].digits
        columns = {
            "open_time": (trades["open_time"], 0),
            "close_time": (trades["time"], 0),
            "long": (trades["long"], 0),
            "lots": (trades["lots"], _count_decimals(trades["lots"])),
            "open_price": (trades["open_price"], digits),
            "close_price": (trades["price"], digits),
            "closed_by": (trades["reason"], 0),
            "profit": (trades["profit"], 2),
        }
        name = f"{symbol} seed {seed}".strip()
        closed_profit = portfolio.sum_by_bar([(all_trades["time"], all_trades["profit"])])
        return {
            "name": name,
            "market": list(portfolio.markets).index(symbol),
            "is_truncated": len(trades) < len(all_trades),
            "trades": {key: self.encoder.add_column(*column) for key, column in columns.items()},
            "profit": self._encode_profit(name, closed_profit, max(MAX_LINE_POINTS // account_count, 200)),
        }

    def _encode_profit(self, name: str, profit: Float64Array, max_point_count: int) -> JsonObject:
        rows = sample_indices(len(self.time), max_point_count)
        values = profit.cumsum()[self.last_bars[rows]]
        return {"name": name, "rows": self.encoder.add_column(rows), "values": self.encoder.add_column(values, 2)}

    def _describe_run(self, run: AccountRun, loss_names: list[str]) -> JsonObject:
        curves = [run.training_curves.get(name, []) for name in ("samples", *loss_names)]
        indices = sample_indices(min(map(len, curves)), min(max(MAX_LINE_POINTS // len(self.portfolio.runs), 20), 500))
        first_row, last_row = self._find_rows(run.time[[0, -1]]).tolist()
        return {
            "account": list(self.account_trades).index((run.symbol_runs[0].terms.symbol, run.seed)),
            "first_row": first_row,
            "last_row": last_row,
            "samples": [curves[0][index] for index in indices],
            "losses": [[_round_finite(curve[index]) for index in indices] for curve in curves[1:]],
        }


def _find_group_starts(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.flatnonzero(np.diff(values, prepend=values[0] - 1))


def _count_decimals(lots: Float64Array) -> int:
    return next((digits for digits in range(8) if np.allclose(lots, lots.round(digits), 0, 1e-9)), 8)


def _round_finite(value: float) -> float | None:
    return float(f"{value:.4g}") if np.isfinite(value) else None
