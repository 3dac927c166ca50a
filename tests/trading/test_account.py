import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trading.markets import MONDAY
from tests.trading.test_simulator import SimulatorDriver
from trajectory.orders.account import AccountFeatureBuilder, AccountState, compute_account_features, read_account
from trajectory.orders.broker import BUY, SELL


def test_account_features_match_a_worked_example():
    driver = SimulatorDriver()
    driver.send_order(BUY, 1.0), driver.send_order(SELL, 0.5)
    driver.send_quote(110, MONDAY + 3600)
    account = read_account(driver, "EURUSD", 21_600)
    time_features = [math.sin(math.tau / 1460), math.cos(math.tau / 120), math.sin(math.tau / 28), 1]
    common = [0.25, 10_040 / 8000, 0.004, 0.5, 0.25, 100 / 8000, -60 / 8000]
    assert compute_account_features(account, 8000, 10_000, 2.0) == pytest.approx(
        [0.1, *common, 16 / 8000, *time_features]
    )
    assert compute_account_features(account, 8000, 10_000, 2.0, 12) == pytest.approx(
        [*common, 24 / 8000, *time_features]
    )


@pytest.mark.parametrize("size", [12, 13])
def test_batched_account_features_equal_single_ones(size):
    rng = np.random.default_rng(0)
    fields, times = rng.uniform(1, 1e4, (9, 5)), rng.integers(0, 2**32, 5)
    batch = compute_account_features(AccountState(*fields[:7], times), *fields[7:], 3.0, size)
    for row, values, time in zip(batch, fields.T.tolist(), times.tolist(), strict=True):
        np.testing.assert_allclose(
            row, compute_account_features(AccountState(*values[:7], time), *values[7:], 3.0, size), rtol=1e-6
        )


@pytest.mark.parametrize("size", [12, 13])
def test_feature_builder_equals_single_decisions_across_batches(size):
    times, account = MONDAY + 60 * np.arange(5000), AccountState(*range(1, 9))
    builder = AccountFeatureBuilder(times, 2.0, size)
    rows = [builder.compute_features(index, account, index + 1.0, 5.0) for index in range(5000)]
    for index in 0, 1, 4095, 4096, 4999:
        expected = compute_account_features(account._replace(time=times.item(index)), index + 1.0, 5.0, 2.0, size)
        np.testing.assert_array_equal(rows[index], expected)


LEVEL = st.none() | st.integers(1, 400)
STEP = st.one_of(
    st.tuples(st.just("order"), st.sampled_from([BUY, SELL]), st.integers(1, 300), LEVEL, LEVEL),
    st.tuples(st.just("close"), st.integers(0, 9), st.integers(1, 300)),
    st.tuples(st.just("bar"), st.integers(-300, 300), st.integers(0, 400), st.integers(0, 400), st.integers(0, 3)),
)


@settings(max_examples=120, derandomize=True)
@given(st.lists(STEP, min_size=8, max_size=40), st.booleans(), st.sampled_from([1500, 10_000]))
def test_account_invariants_hold_after_random_operations(steps, hedging, deposit):
    driver = SimulatorDriver(
        deposit, hedging=hedging, commission=7.0, swap_long=-6.3, swap_short=1.7, margin_hedged=2.0
    )
    market, points, time = driver.get_market("EURUSD"), 0, MONDAY
    for kind, *numbers in steps:
        if kind == "order":
            side, lots, sl, tp = numbers
            driver.send_order(side, lots / 100, sl and points - side * sl, tp and points + side * tp)
        elif kind == "close" and driver.positions:
            driver.close(driver.positions[numbers[0] % len(driver.positions)], numbers[1] / 100)
        elif kind == "bar":
            gap, up, down, days = numbers
            points, time = points + gap, time + 60 + 86_400 * days
            driver.send_quote(points, time)
            driver.close_bar("EURUSD", market.bid + up * 1e-5, market.bid - down * 1e-5, market.bid, up > down, 60)

        balance, equity, free_margin = driver.get_funds()
        account = read_account(driver, "EURUSD", time)
        floating = account.long_profit + account.short_profit + sum(p.swap for p in driver.positions)
        assert balance == pytest.approx(deposit + sum(d.profit + d.swap + d.commission for d in driver.deals), abs=1e-6)
        assert equity == pytest.approx(balance + floating, abs=0.0051)
        assert equity - free_margin == pytest.approx(
            sum(p.lots * p.price * 1000 for p in driver.positions), rel=0.02, abs=1e-6
        )
        assert sum(d.side * d.lots * (1 if d.entry else -1) for d in driver.deals) == pytest.approx(
            account.long_lots - account.short_lots, abs=1e-9
        )
        assert hedging or len(driver.positions) <= 1
        for position in driver.positions:  # no level was crossed without triggering
            price = market.get_closing_price(position.side)
            assert not position.sl or position.side * (price - position.sl) > 0
            assert not position.tp or position.side * (position.tp - price) > 0

    equity, count = driver.compute_equity(), len(driver.positions)
    driver.close_all()
    assert driver.balance == pytest.approx(equity, abs=0.01 * count + 1e-6)
    assert driver.get_funds() == (driver.balance,) * 3
    flows = sum(d.side * d.lots * d.price * (-1 if d.entry else 1) for d in driver.deals) * 1e5
    assert sum(d.profit for d in driver.deals) == pytest.approx(flows, abs=0.005 * len(driver.deals) + 1e-6)
