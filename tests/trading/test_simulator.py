"""Worked examples of each fill rule. One lot of EURUSD gains 1 USD per point; the spread is 10 points."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.trading.markets import EURUSD, MONDAY, make_bars
from trajectory.backtest.ledger import Drawdown
from trajectory.backtest.simulator import Simulator
from trajectory.backtest.state import SimulatorState
from trajectory.bars.timeframes import DAY, parse_time
from trajectory.orders import broker
from trajectory.orders.broker import BUY, DONE, SELL
from trajectory.orders.fills import is_low_first
from trajectory.terms.symbol_terms import build_default_terms


def to_price(points):
    return round(1.1 + points * 1e-5, 5)


class SimulatorDriver(Simulator):
    """A simulator whose prices are given in points from 1.10000."""

    def __init__(self, deposit=10_000, **terms):
        super().__init__(deposit, replace(EURUSD, **terms))
        self.send_quote(0)
        self.positions = self.get_market("EURUSD").positions

    def send_quote(self, points, time=MONDAY, spread=10):
        self.open_bar("EURUSD", time, to_price(points), spread)

    def send_bar(self, open_points, high, low, close, spread=10):
        self.send_quote(open_points, MONDAY + 60, spread)
        self.close_bar("EURUSD", to_price(high), to_price(low), to_price(close), close > open_points, 60)

    def send_order(self, side, lots=1.0, sl=None, tp=None):
        return self.open("EURUSD", side, lots, *(0.0 if level is None else to_price(level) for level in (sl, tp)))

    def get_exits(self):
        return [(deal.reason, deal.profit) for deal in self.deals if not deal.entry]


@pytest.mark.parametrize(
    ("side", "sl", "tp", "bar", "reason", "profit", "second"),
    [
        (BUY, -50, 60, (0, 59, -49, 20), "end", 10, 59),  # bought at the ask, sold at the bid
        (SELL, 60, -50, (0, 49, -59, -20), "end", 10, 59),  # sold at the bid, bought at the ask
        (BUY, -50, 60, (0, 5, -50, 3), "sl", -60, 20),  # touching suffices
        (BUY, -50, 60, (0, 60, -5, 3), "tp", 50, 40),
        (SELL, 60, -50, (0, 50, -5, 3), "sl", -60, 40),  # a sell's levels watch the ask
        (SELL, 60, -50, (0, 5, -60, 3), "tp", 50, 20),
        (BUY, -50, 60, (0, 60, -50, -1), "sl", -60, 20),  # levels at both extremes of the bar: the SL fills
        (SELL, 60, -50, (0, 50, -60, 1), "sl", -60, 20),
        (BUY, -50, 60, (-80, -70, -90, -75), "sl", -90, 0),  # a gap fills at the open, worse or better
        (BUY, -50, 60, (80, 90, 70, 75), "tp", 70, 0),
        (SELL, 60, -50, (80, 90, 70, 75), "sl", -90, 0),
        (SELL, 60, -50, (-80, -70, -90, -75), "tp", 70, 0),
        (SELL, 60, -50, (0, 0, 0, 0, 70), "sl", -70, 0),  # the spread alone can reach a sell's stop
        (BUY, None, None, (0, 900, -900, 20), "end", 10, 59),
    ],
)
def test_stop_fills_match_worked_examples(side, sl, tp, bar, reason, profit, second):
    driver = SimulatorDriver()
    assert driver.send_order(side, 1.0, sl, tp) == DONE
    driver.send_bar(*bar)
    driver.close_all()
    assert driver.get_exits() == [(reason, profit)]
    assert (driver.deals[-1].time, driver.balance) == (MONDAY + 60 + second, 10_000 + profit)


@pytest.mark.parametrize("side", [BUY, SELL])
@pytest.mark.parametrize(("tp", "sl"), [(60, 340), (200, 200), (340, 60), (700, 100)])
def test_bars_that_reach_both_levels_do_not_favour_a_position(side, tp, sl):
    """The profit on each bar's OHLC is compared with that on the random walk inside the bar."""
    paths = np.random.default_rng(0).choice([-20, 20], (4000, 900)).cumsum(1)
    driver, path_profit = SimulatorDriver(1e9), 0
    for index, path in enumerate(paths):
        driver.send_quote(0, MONDAY + 60 * index, 0)
        driver.send_order(side, 1.0, -side * sl, side * tp)
        high, low, close = (to_price(points) for points in (max(path.max(), 0), min(path.min(), 0), path[-1]))
        driver.close_bar("EURUSD", high, low, close, path[-1] > 0, 60)
        driver.close_all()
        gains = side * path
        path_profit += np.append(gains[(gains >= tp) | (gains <= -sl)], gains[-1])[0]
    assert -0.05 < (driver.balance - 1e9 - path_profit) / len(paths) / (tp + sl) < 0.005
    is_ambiguous = ((side * paths).max(1) >= tp) & ((side * paths).min(1) <= -sl)
    assert [deal.is_ambiguous for deal in driver.deals[1::2]] == is_ambiguous.tolist()


@pytest.mark.parametrize(("rollover_day", "nights"), [(7, [1] * 7), (0, [1] * 7), (5, [1, 1, 1, 1, 3, 0, 0])])
def test_every_week_has_seven_swap_nights(rollover_day, nights):
    driver = SimulatorDriver(swap_mode="money", swap_long=-10.0, swap_rollover3days=rollover_day)
    for day in range(7):
        driver.send_order(BUY)
        driver.send_quote(0, MONDAY + (day + 1) * DAY)
        driver.close_all()
    assert [deal.swap for deal in driver.deals[1::2]] == [-10 * count for count in nights]


def test_a_gap_can_fill_at_the_level_as_in_the_tester():
    driver = SimulatorDriver(gap_fill="level")
    driver.send_order(BUY, sl=-50)
    driver.send_bar(-80, -70, -90, -75)
    assert driver.get_exits() == [("sl", -60)]


def test_doji_inverts_the_previous_bars_tick_order():
    bars = make_bars([(2, 3, 1, close) for close in (3, 2, 2, 1, 2, 1)])
    assert is_low_first(bars).tolist() == [True, False, True, False, True, False]


@pytest.mark.parametrize("lots", [0.0, 0.05, 0.15, 5.1, -0.1, float("nan")])
def test_volume_must_be_a_step_multiple_within_limits(lots):
    driver = SimulatorDriver(volume_min=0.1, volume_step=0.1, volume_max=5.0)
    assert (driver.send_order(BUY, lots), driver.send_order(BUY, 0.3)) == (broker.INVALID_VOLUME, DONE)


def test_the_volume_limit_counts_one_side():
    driver = SimulatorDriver(volume_limit=1.5)
    assert [driver.send_order(side) for side in (BUY, BUY, SELL)] == [DONE, broker.VOLUME_LIMIT, DONE]


@pytest.mark.parametrize(
    ("level", "side", "sl", "tp", "valid"),
    [
        (0, BUY, -1, 1, True),
        (0, BUY, 0, 50, False),  # below the entry, but not below the bid
        (0, SELL, 10, -50, False),
        (20, BUY, -20, 20, True),
        (20, BUY, -19, 20, False),
        (20, BUY, -20, 19, False),
        (20, SELL, 30, -10, True),
        (20, SELL, 29, -10, False),
        (20, SELL, 30, -9, False),
    ],
)
def test_the_stops_level_counts_from_the_closing_price(level, side, sl, tp, valid):
    assert SimulatorDriver(stops_level=level).send_order(side, 1.0, sl, tp) == (DONE if valid else broker.INVALID_STOPS)


def test_a_position_near_its_level_is_frozen():
    driver = SimulatorDriver(freeze_level=5)
    driver.send_order(BUY, sl=-50)
    driver.send_quote(-45)
    assert (
        driver.close(driver.positions[0], 1.0) == driver.modify(driver.positions, to_price(-90), None) == broker.FROZEN
    )
    driver.send_quote(-44)
    assert driver.modify(driver.positions, to_price(-90), None) == driver.close(driver.positions[0], 1.0) == DONE


def test_hedged_positions_have_separate_levels_and_a_moved_stop_triggers():
    driver = SimulatorDriver()
    driver.send_order(BUY, sl=-50), driver.send_order(BUY, sl=-90), driver.send_order(SELL, sl=200)
    driver.modify(driver.positions[1:2], to_price(-20), None)
    driver.send_bar(0, 0, -30, -25)
    assert driver.get_exits() == [("sl", -30)]
    assert [position.ticket for position in driver.positions] == [1, 3]


def test_netting_averages_reduces_and_reverses():
    driver = SimulatorDriver(hedging=False)
    driver.send_order(BUY, 1.0, -50, 500)
    driver.send_quote(40)
    driver.send_order(BUY, 3.0, -20)
    (position,) = driver.positions
    assert (position.lots, position.price, position.sl, position.tp) == (
        4,
        pytest.approx(to_price(40)),
        to_price(-20),
        0,
    )
    driver.send_quote(50)
    driver.send_order(SELL, 1.0)
    assert (position.lots, position.sl) == (3, to_price(-20))
    driver.send_order(SELL, 5.0, 90)
    assert [(p.side, p.lots, p.price, p.sl) for p in driver.positions] == [(SELL, 2, to_price(50), to_price(90))]
    assert driver.get_exits() == [("order", 10), ("order", 30)]


def test_commission_is_paid_on_entry_and_a_partial_close_pays_proportional_swap():
    driver = SimulatorDriver(commission=7.0, swap_long=-4.0)
    driver.send_order(BUY, 2.0)
    assert driver.balance == 9986
    driver.send_quote(110, MONDAY + DAY)
    assert driver.get_funds()[:2] == (9986, 9986 + 200 - 8)
    assert driver.close(driver.positions[0], 2.5) == broker.INVALID_VOLUME
    driver.close(driver.positions[0], 0.5)
    assert (driver.deals[-1].profit, driver.deals[-1].swap, driver.balance) == (50, -2, 10_034)


@pytest.mark.parametrize(("open_day", "close_day", "nights"), [(0, 0, 0), (0, 1, 1), (2, 3, 3), (4, 7, 1), (0, 7, 7)])
def test_wednesday_night_counts_three_times_and_the_weekend_once(open_day, close_day, nights):
    driver = SimulatorDriver(swap_short=2.0)
    driver.send_quote(0, MONDAY + open_day * DAY + 100)
    driver.send_order(SELL)
    driver.send_quote(0, MONDAY + close_day * DAY + 200)
    driver.close_all()
    assert driver.deals[-1].swap == 2 * nights


@pytest.mark.parametrize(
    ("mode", "swap"),
    [("points", 3.6), ("money", 3.6), ("base", 4.32), ("profit", 3.6), ("percent", 12.0), ("percent_open", 11.0)],
)
def test_swap_modes(mode, swap):
    driver = SimulatorDriver(swap_mode=mode, swap_long=3.6)
    driver.send_order(BUY)
    driver.send_quote(10_000, MONDAY + DAY - 1)
    driver.send_quote(0, MONDAY + DAY)
    driver.close_all()
    assert driver.deals[-1].swap == swap


def test_order_beyond_the_free_margin_is_rejected():
    driver = SimulatorDriver(1200)
    assert (driver.send_order(BUY, 1.1), driver.send_order(BUY, 1.0)) == (broker.NO_MONEY, DONE)
    assert driver.get_funds() == pytest.approx((1200, 1190, 1190 - 1100.1))


@pytest.mark.parametrize(
    ("terms", "margin"),
    [
        ({}, 3000),
        ({"margin_hedged": 0.0}, 2000),
        ({"margin_hedged": 2.0}, 4000),
        ({"margin_hedged_use_leg": True}, 3000),
    ],
)
def test_margin_of_opposite_positions(terms, margin):
    driver = SimulatorDriver(margin_initial=1000.0, **terms)
    driver.send_order(BUY, 3.0), driver.send_order(SELL, 1.0)
    assert driver.get_funds()[1] - driver.get_funds()[2] == pytest.approx(margin)


def test_stop_out_closes_the_largest_loss_first_until_the_level_is_restored():
    driver = SimulatorDriver(3100, margin_initial=1000.0)
    driver.send_order(BUY, 1.0), driver.send_order(BUY, 2.0)
    driver.send_bar(0, 0, -523, -500)
    assert driver.get_exits() == []
    driver.send_bar(-500, -400, -524, -450)
    assert driver.get_exits() == [("stop out", -1068)]
    assert driver.lowest_margin_level == pytest.approx(100 * 1498 / 3000)


def test_equity_drawdown_includes_intrabar_extremes():
    driver = SimulatorDriver()
    driver.send_order(BUY)
    driver.send_bar(0, 210, -90, -1)
    assert (driver.drawdown.maximal, driver.drawdown.absolute) == pytest.approx((300, 100))


def test_maximal_and_relative_drawdowns_can_differ():
    drawdown = Drawdown(100)
    for value in 50, 1000, 800:
        drawdown.add_value(value)
    assert (drawdown.maximal, drawdown.maximal_percent, drawdown.relative, drawdown.relative_percent) == (
        200,
        20,
        50,
        50,
    )


@pytest.mark.parametrize(
    ("symbol", "quotes", "profit"),
    [
        ("USDJPY", {"USDJPY": (150, 160)}, 10 * 1e5 / 160),
        (
            "EURGBP",
            {"EURGBP": (0.85, 0.86)},
            1000 * build_default_terms("EURGBP", 0.85, 3).compute_price_unit_value(0.86, MONDAY) / 1e5,
        ),
        ("EURGBP", {"GBPUSD": (1.2, 1.25), "EURGBP": (0.85, 0.86)}, 1000 * 1.25),
        ("AUDCHF", {"USDCHF": (0.9, 0.8), "AUDCHF": (0.55, 0.56)}, 1000 / 0.8),
        ("XAUUSD", {"XAUUSD": (2000, 2001)}, 100),
    ],
)
def test_profit_is_converted_by_a_pair_on_the_account_if_there_is_one(symbol, quotes, profit):
    simulator = Simulator(10_000, *(build_default_terms(name, prices[0], 3) for name, prices in quotes.items()))
    for step in 0, 1:
        for name, prices in quotes.items():
            simulator.open_bar(name, MONDAY + step, prices[step], 0)
        if not step:
            simulator.open(symbol, BUY, 1.0, 0, 0)
    assert simulator.compute_equity() == pytest.approx(10_000 + profit)
    simulator.close_all()
    assert simulator.balance == pytest.approx(10_000 + profit)


def test_cross_converts_at_the_rate_of_each_day():
    simulator = Simulator(1e6, build_default_terms("EURJPY", 100, 3))
    for year in "2012", "2024":
        simulator.open_bar("EURJPY", parse_time(f"{year}-07-02"), 100, 0)
        simulator.open("EURJPY", BUY, 1.0, 0, 0)
        simulator.close_bar("EURJPY", 101, 100, 101, True, 60)
        simulator.close_all()
    assert [1e5 / deal.profit for deal in simulator.deals[1::2]] == pytest.approx([80, 151], rel=0.05)


def test_restored_state_continues_like_the_original():
    original = SimulatorDriver(swap_long=-4.0, commission=7.0)
    original.send_order(BUY, 1.0, sl=-50), original.send_order(SELL, 0.5, sl=300)
    original.send_quote(20, MONDAY + DAY)
    restored = Simulator(1, original.get_market("EURUSD").terms)
    restored.restore_state(msgspec.json.decode(msgspec.json.encode(original.export_state()), type=SimulatorState))
    assert restored.get_funds() == pytest.approx(original.get_funds())
    for simulator in original, restored:
        simulator.open_bar("EURUSD", MONDAY + 2 * DAY, to_price(-80), 10)
        simulator.open("EURUSD", BUY, 0.1, 0, 0)
        simulator.close_all()
    assert restored.deals == original.deals[2:] and (restored.deals[0].reason, restored.deals[0].swap) == ("sl", -8)


def test_symbols_share_the_margin():
    simulator = Simulator(2000, EURUSD, replace(EURUSD, symbol="B"))
    for symbol in "EURUSD", "B":
        simulator.open_bar(symbol, MONDAY, 1.1, 0)
    assert [simulator.open(symbol, BUY, 1.0, 0, 0) for symbol in ("EURUSD", "B")] == [DONE, broker.NO_MONEY]
    with pytest.raises(NeuroNetError, match="one account currency"):
        Simulator(2000, EURUSD, replace(EURUSD, symbol="B", currency="EUR"))
