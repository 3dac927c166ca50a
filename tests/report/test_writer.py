import csv
import json
import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from experts.report import account_run, backtest_run, printed_summary, write_report
from experts.report.diagnosis import compute_forecast_errors
from experts.report.run import SymbolRun
from neuronet import files
from neuronet.errors import NeuroNetError
from tests.report.runs import START_INDEX, build_reference_run, build_run, run_backtest
from trajectory.backtest.loop import position_policy
from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.features.indicators import compute_moving_mean
from trajectory.orders.broker import BUY, SELL
from trajectory.synthetic import synthetic_market, yardstick_signal
from trajectory.terms.symbol_terms import terms_for

BARS = synthetic_market("walk", 0, 3200)
RANDOM_FRACTIONS = np.random.default_rng(0).uniform(-1, 1, len(BARS))


def read_trades(directory):
    with (directory / "trades.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("hedging", [True, False])
def test_every_breakdown_sums_to_the_simulators_result(tmp_path, hedging):
    policy = position_policy(RANDOM_FRACTIONS, 0.03, 0.03)
    result = run_backtest(BARS, policy, commission=7.0, swap_long=-9.0, swap_short=-4.0, hedging=hedging)
    run = backtest_run(result, BARS)
    report = write_report(tmp_path, [run], {"seed": 3})
    trades, net_profit = read_trades(tmp_path), pytest.approx(result.net_profit, abs=0.005)
    assert json.loads((tmp_path / "report.json").read_text()) == report
    assert report["net_profit"] == net_profit
    assert sum(float(trade["profit"]) for trade in trades) == net_profit
    assert sum(report["profit_by_hour"]) == net_profit
    assert sum(report["profit_by_month"].values()) == net_profit
    assert sum(side["net_profit"] for side in report["sides"].values()) == net_profit
    assert report["trades"] == len(trades) == report["long_trades"] + report["short_trades"]
    assert report["long_trades"] == sum(trade["side"] == "buy" for trade in trades)
    assert report["costs"] == pytest.approx(result.costs, abs=0.011)
    assert min(report["closed_by"][reason] for reason in ("sl", "tp", "order")) > 0
    assert sum(report["reasons"].values()) == len(BARS) - START_INDEX
    assert run.compute_exposure(0) == pytest.approx(result.lots * 100_000)
    assert list(trades[0])[:7] == ["open_time", "close_time", "side", "lots", "open_price", "close_price", "profit"]
    assert trades[0]["open_time"] == report["first"] == "2023-11-14T23:54:00"


def test_higher_costs_equal_a_run_at_a_wider_spread():
    narrow, wide = (write_report(None, [build_run(BARS, RANDOM_FRACTIONS, spread=spread)], {}) for spread in (10, 20))
    for name, row in narrow["comparison"].items():
        assert row["net_profit"]["2x"] == pytest.approx(wide["comparison"][name]["net_profit"]["1x"], abs=0.5)


def test_baselines_equal_the_same_rules_in_the_full_loop():
    comparison = write_report(None, [build_run(BARS, 0.0, max_lots=0.1, swap_long=-9.0)], {})["comparison"]
    sides = np.sign((compute_moving_mean(BARS.close, 20) - compute_moving_mean(BARS.close, 50)).round(9))
    for name, fractions in (("buy and hold", np.ones(len(BARS))), ("moving averages 20/50", sides)):
        full = run_backtest(BARS, position_policy(fractions, 20, 20), max_lots=0.1, swap_long=-9.0)
        assert comparison[name]["net_profit"]["1x"] == pytest.approx(full.net_profit)


@pytest.mark.parametrize(
    ("fractions", "options", "expected"),
    [
        (0.0, {}, ["constant", "saturated"]),
        (0.5, {}, ["constant", "saturated", "one-sided"]),
        (0.4 * RANDOM_FRACTIONS, {"max_lots": 0.02}, ["saturated", "below the minimum lot"]),
        (RANDOM_FRACTIONS, {"leverage": 0.01, "max_lots": 1}, ["saturated", "no free margin"]),
    ],
)
def test_warnings(fractions, options, expected):
    warnings = write_report(None, [build_run(BARS, fractions, **options)], {})["warnings"]
    assert len(warnings) == len(expected)
    assert all(phrase in warning for phrase, warning in zip(expected, warnings, strict=True))


def test_only_stops_within_the_spread_cause_a_warning():
    def collect_warnings(stop):
        def select_action(closed_index, account):
            return 0.5 + RANDOM_FRACTIONS[closed_index] / 3, stop, stop, 0.5, stop, stop

        return write_report(None, [backtest_run(run_backtest(BARS, select_action), BARS)], {})["warnings"]

    assert collect_warnings(0.5) == []
    assert "nearer than the spread" in collect_warnings(0.001)[-1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("bar_count", "fractions"), [(START_INDEX + 1, 1.0), (START_INDEX + 1, 0.0), (500, 0.0)])
def test_runs_with_one_bar_or_no_trade(tmp_path, bar_count, fractions):
    report = write_report(tmp_path, [build_run(BARS[:bar_count], fractions)], {})
    assert len(read_trades(tmp_path)) == report["trades"] == fractions
    assert not report["edge"]
    assert "Synthetic" in printed_summary(report)


def test_a_ruined_account(tmp_path):
    report = write_report(tmp_path, [build_run(BARS, RANDOM_FRACTIONS, max_lots=300, leverage=5000.0)], {})
    assert report["net_profit"] < -9900
    assert {"The account was stopped out.", "The account lost nearly all its deposit."} <= set(report["warnings"])


def test_warns_if_a_baseline_outperforms_an_edge():
    bars = synthetic_market("momentum", 1, 8000)
    report = write_report(None, [build_run(bars, 0.2 * np.sign(yardstick_signal("momentum", bars)))], {})
    assert report["edge"]
    assert report["warnings"][-1] == "A baseline earned more: moving averages 20/50."


def test_a_symbol_is_not_a_spreadsheet_formula(tmp_path):
    write_report(tmp_path, [build_run(replace(BARS[:300], symbol="=1+1;@A;"), 1.0)], {})
    assert read_trades(tmp_path)[0]["symbol"] == "'=1+1;'@A;"


def test_seeds_are_parallel_accounts():
    runs = [replace(build_reference_run("momentum", 0, 2000), seed=seed) for seed in (0, 1)]
    one, two = write_report(None, runs[:1], {}), write_report(None, runs, {})
    assert (two["deposit"], two["bars"]) == (2 * one["deposit"], one["bars"])
    for name, row in two["comparison"].items():
        assert row["net_profit"]["1x"] == pytest.approx(2 * one["comparison"][name]["net_profit"]["1x"], abs=0.02)
    assert two["warnings"][0].startswith("In 2 of 2 runs")


def test_two_symbols_on_one_account(tmp_path):
    markets = {name: replace(synthetic_market("walk", seed, 400), symbol=name) for seed, name in enumerate("AB")}
    symbol_runs = [
        SymbolRun(bars, START_INDEX, terms_for(bars), bars.spread[START_INDEX:], 0.1) for bars in markets.values()
    ]
    simulator, equity = Simulator(1000, *(symbol_run.terms for symbol_run in symbol_runs)), []
    for rows in zip(*(iterate_bar_rows(bars, bars.spread, START_INDEX) for bars in markets.values()), strict=True):
        for name, side, row in zip(markets, (BUY, SELL), rows, strict=True):
            simulator.open_bar(name, *row[:3])
            if not equity:
                simulator.open(name, side, 0.1, 0, 0)
            simulator.close_bar(name, *row[3:], 60)
        equity.append(simulator.compute_equity())
    simulator.close_all()
    run = account_run(symbol_runs, 1000, simulator.deals, np.array(equity), simulator.drawdown, 100, {"held": 600}, "")
    report = write_report(tmp_path, [run], {})
    assert (report["deposit"], report["symbols"], report["bars"]) == (1000, ["A", "B"], 600)
    assert report["net_profit"] == pytest.approx(simulator.balance - 1000)
    assert report["verdict"]["shifted_mean"] == pytest.approx(report["net_profit"])
    assert [(trade["symbol"], trade["side"]) for trade in read_trades(tmp_path)] == [("A", "buy"), ("B", "sell")]


def test_forecast_errors_on_a_ramp():
    features = np.repeat(np.arange(200, dtype=np.float32)[:, None], 9, axis=1)
    errors = compute_forecast_errors(
        lambda rows: features[rows[:, None] + [1, 2, 3]] + 0.5, features, 20, window_length=5, horizon=3
    )
    assert errors["RSI"] == {"model": 0.5, "last_value": 2, "window_mean": 4, "past_mean": 56}


def test_frames_match_the_files(tmp_path):
    pd = pytest.importorskip("pandas")
    run = build_run(BARS[:600], RANDOM_FRACTIONS[:600])
    report = pickle.loads(pickle.dumps(write_report(tmp_path, [run], {})))
    assert json.loads(json.dumps(report)) == report
    for frame, name, index_name in ((report.equity, "equity", "time"), (report.trades, "trades", "close_time")):
        expected = pd.read_csv(tmp_path / f"{name}.csv", index_col=index_name, parse_dates=True)
        assert list(frame.index) == list(expected.index)
        assert list(frame.columns) == list(expected.columns)
        assert frame.select_dtypes("number").to_numpy() == pytest.approx(expected.select_dtypes("number").to_numpy())
    assert report.equity["equity"].to_numpy() == pytest.approx(run.equity)
    signals = pd.read_csv(tmp_path / "signals.csv")
    assert len(signals) > 400
    assert list(report.signals["position"]) == list(signals["position"])


def test_baseline_is_stopped_out_inside_a_bar():
    low = BARS.low.copy()
    low[1501] -= 0.2
    bars = replace(BARS, low=low)
    report = write_report(None, [build_run(bars, 0.0, max_lots=1)], {})
    expected = 100_000 * (low[1501] - bars.open[START_INDEX]) - bars.spread[START_INDEX]
    assert report["comparison"]["buy and hold"]["net_profit"]["1x"] == pytest.approx(expected, abs=0.01)
    assert any(warning.startswith("Data: bars with a price spike") for warning in report["warnings"])


def test_warns_of_exits_in_bars_that_reach_both_levels():
    result = run_backtest(BARS[:600], position_policy(RANDOM_FRACTIONS))
    result.deals[::3] = [msgspec.structs.replace(deal, is_ambiguous=not deal.entry) for deal in result.deals[::3]]
    report = write_report(None, [backtest_run(result, BARS[:600])], {})
    assert report["ambiguous_exits"] == sum(deal.is_ambiguous for deal in result.deals) > 50
    expected = f"In {report['ambiguous_exits'] / report['trades']:.0%} of the exits one bar reached both"
    assert report["warnings"][-1].startswith(expected)


def test_drawdown_is_at_least_that_of_the_worst_run():
    runs = [replace(build_run(BARS, fraction), seed=seed) for seed, fraction in enumerate([1.0, -1.0])]
    report = write_report(None, runs, {})
    for key in ("equity_drawdown_relative_percent", "equity_drawdown_maximal", "balance_drawdown_maximal_percent"):
        assert report[key] == pytest.approx(max(write_report(None, [run], {})[key] for run in runs))


@pytest.mark.parametrize(
    ("fraction", "options", "expected"),
    [(0.0, {}, "chose no position"), (0.3, {"max_lots": 0.01}, "raise --max-lots")],
)
def test_a_run_without_trades_states_the_cause(fraction, options, expected):
    report = write_report(None, [build_run(BARS[:300], fraction, **options)], {})
    assert expected in report["no_trade"]
    assert report["no_trade"] in printed_summary(report)


def test_runs_in_different_currencies_are_rejected():
    runs = [build_run(BARS[:300], 0.0, currency=currency) for currency in ("USD", "EUR")]
    with pytest.raises(NeuroNetError, match="one account currency"):
        write_report(None, runs, {})


def test_a_failed_write_preserves_the_previous_report(tmp_path, monkeypatch):
    write_report(tmp_path, [build_run(BARS[:300], 1.0)], {})
    expected = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def fail_on_large_file(descriptor):
        if files.os.fstat(descriptor).st_size > 100_000:
            raise OSError(27, "File too large")

    monkeypatch.setattr(files.os, "fsync", fail_on_large_file)
    with pytest.raises(NeuroNetError, match=r"report\.html: File too large"):
        write_report(tmp_path, [build_run(BARS[:300], -1.0)], {})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == expected


@pytest.mark.parametrize(("spread", "expected_spread"), [(None, 5), (12, 12)])
def test_buy_and_hold_does_not_enter_at_the_rollover_spread(spread, expected_spread):
    days = np.flatnonzero(np.arange(420) % 7 < 5) + 4  # weekdays, from Monday 1970-01-05
    bars = replace(BARS[:300], time=(days + 7 * 2800) * 86400, timeframe=86400, symbol="EURUSD", synthetic=False)
    run = build_run(bars, 0.0, spread=spread, max_lots=1)
    assert run.symbol_runs[0].spread[0] > 2 * expected_spread
    profit = write_report(None, [run], {})["comparison"]["buy and hold"]["net_profit"]["1x"]
    assert profit == pytest.approx(100_000 * (bars.close[-1] - bars.open[START_INDEX]) - expected_spread)


def test_signals_and_trades_have_the_position_and_its_levels(tmp_path):
    runs = [build_run(BARS[:300], 1.0), replace(build_run(BARS[200:500], 0.0), fold=2)]
    positions = write_report(tmp_path, runs, {}).signals["position"]
    assert (positions.iloc[0], positions.iloc[-1]) == (runs[0].symbol_runs[0].max_lots, 0)
    (trade,) = read_trades(tmp_path)
    assert 0 < float(trade["sl"]) < float(trade["open_price"]) < float(trade["tp"])
