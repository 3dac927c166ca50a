import dataclasses

import numpy as np
import pytest
from msgspec.structs import astuple, replace

from neuronet.errors import NeuroNetError
from tests.trading.markets import EURUSD, MONDAY
from tests.trading.test_simulator import SimulatorDriver, to_price
from trajectory.bars.series import PRICE_COLUMNS
from trajectory.orders.broker import BUY, SELL
from trajectory.orders.rule import TICKET_COUNT_THRESHOLD, OrderRule, Reason, adapt_rule, default_rule, place_orders
from trajectory.synthetic import synthetic_market

RULE = OrderRule(1.0, 1000.0, 1000.0, trail_after=0)


def apply_action(driver, fraction, tp=0.5, sl=0.3, **rule):
    action = (fraction, tp, sl, 0, 0.9, 0.9) if fraction > 0 else (0, 0.9, 0.9, -fraction, tp, sl)
    return place_orders(driver, "EURUSD", replace(RULE, **rule), action, 60)


def list_positions(driver):
    return [(p.side * p.lots, round((p.tp - 1.1) * 1e5), round((p.sl - 1.1) * 1e5)) for p in driver.positions]


def list_lots(driver):
    return [position.side * position.lots for position in driver.positions]


def test_the_sides_are_netted_and_levels_count_from_the_entry_price():
    driver = SimulatorDriver()
    assert place_orders(driver, "EURUSD", replace(RULE, max_lots=2.0), (0.7, 0.5, 0.3, 0.2, 1, 1), 60) is Reason.TRADED
    assert list_positions(driver) == [(1.0, 510, -290)]
    apply_action(driver, -0.254)
    assert list_positions(driver) == [(-0.25, -500, 300)]
    assert [deal.entry for deal in driver.deals] == [True, False, True]


@pytest.mark.parametrize(
    ("fraction", "tp", "sl", "max_lots", "reason"),
    [
        (0.009, 0.5, 0.5, 1.0, Reason.CHOSE_FLAT),
        (0.4, 0.5, 0.5, 0.02, Reason.BELOW_MINIMUM_LOT),
        (1, 0.022, 0.5, 1.0, Reason.BAD_STOPS),
        (1, 0.5, 0.011, 1.0, Reason.BAD_STOPS),
        (1, 0.5, 0, 1.0, Reason.BAD_STOPS),
        (-1, 200, 0.5, 1.0, Reason.BAD_STOPS),  # a TP below a price of 0
        (1, 0.023, 0.012, 1.0, Reason.TRADED),
    ],
)
def test_invalid_action_reports_its_reason_and_closes_the_position(fraction, tp, sl, max_lots, reason):
    driver = SimulatorDriver()
    assert apply_action(driver, fraction, tp, sl, max_lots=max_lots) is reason
    apply_action(driver, 0.5)
    apply_action(driver, fraction, tp, sl, max_lots=max_lots)
    assert bool(driver.positions) == (reason is Reason.TRADED)


def test_one_step_resize_is_executed_and_the_oldest_position_closes_first():
    driver = SimulatorDriver()
    for fraction in 0.02, 0.03, 0.1:
        apply_action(driver, fraction)
    assert list_lots(driver) == [0.02, 0.01, 0.07]
    assert apply_action(driver, 0.104) is Reason.HELD
    apply_action(driver, 0.05)
    assert list_lots(driver) == [0.05]
    assert [deal.lots for deal in driver.deals[3:]] == [0.02, 0.01, 0.02]


def test_no_remainder_under_the_minimum_lot_is_left():
    driver = SimulatorDriver(volume_min=0.1)
    apply_action(driver, 0.25), apply_action(driver, 0.5), apply_action(driver, 0.3)
    assert list_lots(driver) == [0.1, 0.25]


def test_rounding_never_exceeds_max_lots():
    driver = SimulatorDriver()
    apply_action(driver, 3.0, max_lots=0.026)
    assert list_lots(driver) == [0.02]


def test_the_band_skips_small_resizes_but_not_an_exit():
    driver = SimulatorDriver()
    reasons = [apply_action(driver, fraction, band=0.2) for fraction in (0.19, 0.2, 0.39, 0.05, 0.0)]
    assert reasons == [Reason.CHOSE_FLAT, Reason.TRADED, Reason.HELD, Reason.HELD, Reason.TRADED]


@pytest.mark.parametrize("side", [BUY, SELL])
def test_a_stop_only_tightens_and_a_target_follows(side):
    driver, entry = SimulatorDriver(), 10 * (side == BUY)
    apply_action(driver, side)
    for move, tp, sl in (50, 550, -250), (-50, 450, -250):
        driver.send_quote(side * move)
        apply_action(driver, side)
        assert list_positions(driver) == [(side, entry + side * tp, entry + side * sl)]


def test_recent_position_keeps_its_levels():
    driver = SimulatorDriver()
    apply_action(driver, 1)
    for minute, sl in (4, -290), (5, -240):
        driver.send_quote(50, MONDAY + 60 * minute)
        apply_action(driver, 1, trail_after=5)
        assert list_positions(driver)[0][2] == sl


def test_adding_on_a_netting_account_does_not_loosen_the_stop():
    driver = SimulatorDriver(hedging=False)
    apply_action(driver, 0.5, sl=0.1), apply_action(driver, 1, sl=0.9)
    assert list_positions(driver) == [(1, 510, -90)]


def test_missing_level_can_be_set_later_and_removes_no_level():
    driver = SimulatorDriver()
    apply_action(driver, -1, 0, 0, optional_stops=True)
    assert (driver.positions[0].sl, driver.positions[0].tp) == (0, 0)
    apply_action(driver, -1, 0, 0.1, optional_stops=True), apply_action(driver, -1, 0.2, 0, optional_stops=True)
    assert list_positions(driver) == [(-1, -200, 100)]


def test_levels_lie_on_whole_ticks():
    driver = SimulatorDriver(tick_size=25e-5)
    apply_action(driver, -1, 0.51, 0.29)
    assert (driver.positions[0].tp, driver.positions[0].sl) == (to_price(-500), to_price(300))


def test_entry_is_limited_by_the_free_margin():
    driver = SimulatorDriver(100)
    assert (apply_action(driver, 1), apply_action(driver, 1)) == (Reason.TRADED, Reason.NO_MARGIN)
    assert list_lots(driver) == [0.09]


def test_gradual_increase_keeps_the_ticket_count_bounded():
    driver = SimulatorDriver(1e6)
    for step in range(1, 2001):
        apply_action(driver, step / 2000, max_lots=20.0)
    assert len(driver.positions) < 7 * TICKET_COUNT_THRESHOLD
    assert sum(list_lots(driver)) > 20 * (1 - 1 / TICKET_COUNT_THRESHOLD)


def test_default_rule_ignores_outliers_and_distant_price_levels():
    bars = synthetic_market("walk", 0, 2000)
    expected = default_rule(bars[1000:], EURUSD)
    spike = np.where(np.arange(2000) == 1500, 1.8, 1.0)
    with_spike = dataclasses.replace(bars, high=bars.high * spike, close=bars.close * spike)[1000:]
    growth = np.where(np.arange(2000) < 1000, 0.01, 1.0)
    with_growth = dataclasses.replace(bars, **{name: getattr(bars, name) * growth for name in PRICE_COLUMNS})
    for variant in with_spike, with_growth:
        assert astuple(default_rule(variant, EURUSD)) == pytest.approx(astuple(expected), rel=0.03)


def test_lots_follow_the_value_of_the_deposit_in_any_currency():
    bars, yen_terms = synthetic_market("walk", 0, 500), replace(EURUSD, currency="JPY", conversion=150.0)
    assert adapt_rule(RULE, EURUSD, 10_000, bars, yen_terms, 1_500_000).max_lots == 1
    assert adapt_rule(RULE, yen_terms, 1_500_000, bars, EURUSD, 20_000).max_lots == 2
    assert default_rule(bars, yen_terms) == default_rule(bars, EURUSD, 1_000_000 / 150)


def test_non_finite_action_is_rejected():
    with pytest.raises(NeuroNetError, match="finite"):
        apply_action(SimulatorDriver(), 1, float("nan"))
