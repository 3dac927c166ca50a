"""The metrics, compared with those that MetaTrader printed for its own deal lists."""

import html
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experts.report.metrics import DEAL_DTYPE, compute_deal_metrics, compute_drawdowns, compute_sharpe_ratios
from experts.report.trading_calendar import TradingCalendar
from trajectory.bars.timeframes import DAY, HOUR, MONTH, WEEK

METRIC_KEYS_BY_LABEL = {
    "Total Net Profit:": ["net_profit"],
    "Gross Profit:": ["gross_profit"],
    "Gross Loss:": ["gross_loss"],
    "Balance Drawdown Absolute:": ["balance_drawdown_absolute"],
    "Balance Drawdown Maximal:": ["balance_drawdown_maximal", "balance_drawdown_maximal_percent"],
    "Balance Drawdown Relative:": ["balance_drawdown_relative_percent", "balance_drawdown_relative"],
    "Profit Factor:": ["profit_factor"],
    "Expected Payoff:": ["expected_payoff"],
    "Z-Score:": ["z_score", "z_score_percent"],
    "AHPR:": ["ahpr"],
    "GHPR:": ["ghpr"],
    "LR Correlation:": ["lr_correlation"],
    "LR Standard Error:": ["lr_standard_error"],
    "Total Trades:": ["trades"],
    "Total Deals:": ["deals"],
    "Short Trades (won %):": ["short_trades", "short_won_percent"],
    "Long Trades (won %):": ["long_trades", "long_won_percent"],
    "Profit Trades (% of total):": ["profit_trades", "profit_trades_percent"],
    "Loss Trades (% of total):": ["loss_trades", "loss_trades_percent"],
    "Largest profit trade:": ["largest_profit_trade"],
    "Largest loss trade:": ["largest_loss_trade"],
    "Average profit trade:": ["average_profit_trade"],
    "Average loss trade:": ["average_loss_trade"],
    "Maximum consecutive wins ($):": ["maximum_consecutive_wins", "maximum_consecutive_wins_money"],
    "Maximum consecutive losses ($):": ["maximum_consecutive_losses", "maximum_consecutive_losses_money"],
    "Maximal consecutive profit (count):": ["maximal_consecutive_profit", "maximal_consecutive_profit_count"],
    "Maximal consecutive loss (count):": ["maximal_consecutive_loss", "maximal_consecutive_loss_count"],
    "Average consecutive wins:": ["average_consecutive_wins"],
    "Average consecutive losses:": ["average_consecutive_losses"],
}
TRUNCATED_LABELS = {  # as they appear in the terminal's spreadsheets
    "Maximum :": "Maximum consecutive wins ($):",
    "Maximal :": "Maximal consecutive profit (count):",
    "Average :": "Average consecutive wins:",
}


def read_rows(path):
    if path.suffix == ".xlsx":
        rows = pytest.importorskip("openpyxl").load_workbook(path, read_only=True).active.values
    else:
        lines = re.findall(r"<tr.*?</tr>", path.read_text("utf-16"), re.S)
        cells = (re.findall(r"<t[dh].*?>(.*?)</t[dh]>", line, re.S) for line in lines)
        rows = ([html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in row] for row in cells)
    return [[str(cell) for cell in row if cell not in ("", None)] for row in rows]


def parse_number(text):
    return float(text.replace(" ", ""))


def parse_deals(rows):
    """The reports name no positions: an exit belongs to the oldest entry of its symbol, side and volume."""
    deposit, *lines = (row for row in rows[rows.index(["Deals"]) + 2 :] if len(row) > 4)
    entries, deals = {}, []
    for time_text, _, symbol, deal_type, direction, lots, price, _, commission, swap, profit, *_ in lines:
        time = np.datetime64(time_text.replace(".", "-"), "s").astype(int)
        closing = direction == "out"
        long = (deal_type == "buy") != closing
        open_times = entries.setdefault((symbol, long, lots), [])
        if not closing:
            open_times.append(time)
        open_time = open_times.pop(0) if closing else time
        amounts = map(parse_number, (lots, price, price, commission, swap, profit))
        deals.append((time, closing, long, open_time, *amounts, 0, 0, 0, 0, 0, 0, False))
    return np.array(deals, DEAL_DTYPE), parse_number(deposit[-1])


@pytest.mark.filterwarnings("ignore:Workbook contains no default style")
@pytest.mark.parametrize("name", ["XAUUSD_H4.html", "multi_H4.xlsx", "XAUUSD_M5.xlsx"])
def test_metrics_equal_metatraders_to_the_printed_digit(test_data, name):
    rows = read_rows(test_data / f"data/oracles/mt5_tester_{name}")
    summary = rows[rows.index(["Results"]) : rows.index(["Orders"])]
    printed = {TRUNCATED_LABELS.get(a, a): b for row in summary for a, b in zip(row[::2], row[1::2], strict=False)}
    metrics = compute_deal_metrics(*parse_deals(rows), TradingCalendar())
    actual, expected = {}, {}
    for label, keys in METRIC_KEYS_BY_LABEL.items():
        for key, text in zip(keys, re.findall(r"-?[\d.]+", printed[label].replace(" ", "")), strict=False):
            actual[key], expected[key] = f"{metrics[key]:.{len(text.partition('.')[2])}f}", text
    for statistic in ("minimal", "maximal", "average"):
        minutes, seconds = divmod(metrics[f"holding_seconds_{statistic}"], 60)
        actual[statistic] = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        expected[statistic] = printed[f"{statistic.title()} position holding time:"]
    # A spreadsheet prints two decimals and stores six. Its correlation differs from ours by up to 6e-5.
    stored = float(expected["lr_correlation"])
    assert name.endswith("html") or metrics["lr_correlation"] == pytest.approx(stored, abs=6e-5)
    actual["lr_correlation"], expected["lr_correlation"] = f"{metrics['lr_correlation']:.2f}", f"{stored:.2f}"
    assert len(actual) == 43
    assert actual == expected


def build_closing_deals(profits):
    deals = np.zeros(len(profits), DEAL_DTYPE)
    deals["closing"], deals["profit"] = True, profits
    return deals


@given(st.lists(st.integers(-50_000, 50_000), max_size=30))
def test_any_deal_list_gives_finite_and_consistent_metrics(cents):
    metrics = compute_deal_metrics(build_closing_deals(np.array(cents) / 100), 1000.0, TradingCalendar())
    assert all(value is None or np.isfinite(value) for value in metrics.values())
    assert metrics["net_profit"] == pytest.approx(sum(cents) / 100)
    assert metrics["profit_trades"] + metrics["loss_trades"] == len(cents)
    assert metrics["balance_drawdown_maximal"] >= -metrics["maximal_consecutive_loss"] - 1e-9


def test_maximal_and_relative_drawdowns_can_differ():
    metrics = compute_drawdowns("equity", 100, np.array([50.0, 1000, 900]))
    assert list(metrics.values()) == [50, 100, 10, 50, 50]


def test_only_the_terminals_sharpe_drops_idle_bars():
    equity = 100 * np.exp(np.cumsum([0.03, 0, 0, -0.01]))
    ratios = compute_sharpe_ratios(np.arange(4, 8) * DAY, equity, 100, TradingCalendar())
    assert ratios["sharpe_ratio"] == pytest.approx(0.01 / 0.02 * 252**0.5)
    assert ratios["daily_sharpe"] == pytest.approx(0.005 / 0.015 * 252**0.5)


def select_hours(first_hour, hour_count):
    """Return ten weeks of hourly times that are open for `hour_count` hours from `first_hour` after Monday 00:00."""
    time = 4 * DAY + np.arange(10 * 168) * HOUR
    return time[(np.arange(len(time)) - first_hour) % 168 < hour_count]


@pytest.mark.parametrize(
    ("time", "timeframe", "weekmask", "periods_per_year"),
    [
        (select_hours(0, 120), HOUR, "1111100", 252),
        (select_hours(-7, 120), HOUR, "1111100", 252),  # the week opens on Sunday at 17:00
        (select_hours(5, 120), HOUR, "1111100", 252),  # it closes on Saturday at 05:00
        (select_hours(-24, 120), HOUR, "1111001", 252),
        (select_hours(0, 168), HOUR, "1111111", 365),
        (select_hours(0, 120)[:30], HOUR, "1111100", 252),
        (np.arange(100) * DAY, DAY, "1111111", 365),
        (np.arange(100) * WEEK, WEEK, "1111100", 52),
        (np.arange(100) * MONTH, MONTH, "1111100", 12),
    ],
)
def test_sharpe_ratio_is_annualized_by_the_trading_calendar(time, timeframe, weekmask, periods_per_year):
    calendar = TradingCalendar.from_times(time, timeframe)
    assert (calendar.weekmask, calendar.periods_per_year) == (weekmask, periods_per_year)
    day_indices = np.unique(calendar.compute_day_indices(time), return_inverse=True)[1]
    returns = np.random.default_rng(0).normal(0.001, 0.01, day_indices[-1] + 1)
    ratios = compute_sharpe_ratios(time, 100 * np.exp(returns.cumsum())[day_indices], 100, calendar)
    assert ratios["daily_sharpe"] == pytest.approx(returns.mean() / returns.std() * periods_per_year**0.5)
