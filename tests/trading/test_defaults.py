"""Terms, costs and sizes when the user gives none."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.trading.markets import EURUSD, make_flat_bars
from trajectory.backtest.loop import backtest, position_policy
from trajectory.orders.rule import adapt_rule, default_rule
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.symbol_terms import build_default_terms, get_terms_path, load_terms, save_terms, terms_for


@pytest.mark.parametrize(
    ("symbol", "price", "digits", "price_unit_value", "spread"),
    [
        ("EURUSD", 1.1, 5, 1e5, 10),
        ("eurusd.m", 1.1, 4, 1e5, 1),
        ("USDJPY", 160, 3, 625, 14),
        ("EURJPY", 160, 3, 670, 29),
        ("EURGBP", 0.85, 5, 1.3e5, 15),
        ("XAUUSDm", 2500, 2, 100, 30),
        ("US500", 6000, 1, 1, 9),
        ("GER40", 20_000, 1, 1.1, 30),
        ("EURUSD", 130_584, 0, 1, 39),  # quoted in points
        ("", 150, 2, 100, 4),
    ],
)
def test_default_terms(symbol, price, digits, price_unit_value, spread):
    terms = build_default_terms(symbol, price, digits)
    assert (terms.compute_price_unit_value(price), terms.spread) == (pytest.approx(price_unit_value), spread)


def test_overrides_precede_the_terms_file_which_precedes_the_model(tmp_path):
    bars, source, known = make_flat_bars(3), tmp_path / "EURUSD.m_M1.csv.xz", replace(EURUSD, commission=1.0)
    assert terms_for(bars, None, [source], replace(known, symbol="GBPUSD")).commission == 0
    assert terms_for(bars, None, [source], known).commission == 1
    save_terms(replace(EURUSD, commission=2.0), tmp_path / "EURUSD.m_M1.terms.json")
    assert terms_for(bars, None, [source], known).commission == 2
    assert terms_for(bars, {"commission": 3}, [source], known).commission == 3


@pytest.mark.parametrize("values", [{"comission": 7}, {"volume_step": 0}, {"volume_min": 1e4}, {"spread": np.nan}])
def test_bad_terms_are_rejected(values):
    with pytest.raises(NeuroNetError):
        terms_for(make_flat_bars(3), values)


def test_terms_of_a_newer_release_are_rejected(tmp_path):
    (tmp_path / "a").write_text('{"version": 2, "terms": []}')
    with pytest.raises(NeuroNetError, match="newer"):
        load_terms(tmp_path / "a")


@given(st.integers(0, 700), st.binary(max_size=4))
def test_a_corrupt_terms_file_loads_or_gets_a_clear_error(tmp_path_factory, offset, noise):
    path = get_terms_path(tmp_path_factory.getbasetemp() / "damaged.csv")
    save_terms(EURUSD, path)
    text = path.read_bytes()
    path.write_bytes(text[:offset] + noise + text[offset + 2 :])
    try:
        assert load_terms(path).terms.volume_step > 0
    except NeuroNetError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("recorded", "expected", "description"),
    [
        ([0, 0, 0], [10, 10, 10], "have none"),
        ([0, 2, 0, 30], [10, 10, 10, 30], "50% of the bars give 0"),
        ([4] * 9 + [6, 0], [4] * 9 + [6, 6], "own spread"),
    ],
)
def test_every_bar_pays_a_spread(recorded, expected, description):
    bars = make_flat_bars(len(recorded), spread=recorded)
    assert compute_spreads(bars, EURUSD).tolist() == expected
    assert description in describe_costs(bars, EURUSD)
    assert compute_spreads(bars, EURUSD, 0).tolist() == [0] * len(recorded)


def test_points_follow_the_digits():
    bars, three_digit_terms = make_flat_bars(3, 2000.0, spread=20, digits=2), build_default_terms("XAUUSD", 2000, 3)
    assert compute_spreads(bars, three_digit_terms).tolist() == [200] * 3
    rule = default_rule(bars, two_digit_terms := replace(three_digit_terms, digits=2))
    assert adapt_rule(rule, two_digit_terms, 1e4, bars, three_digit_terms, 1e4).max_sl == 10 * rule.max_sl


def test_the_largest_position_follows_the_deposit_unless_given():
    bars = synthetic_market("walk", 0, 2000)
    small, large = (default_rule(bars, EURUSD, deposit).max_lots for deposit in (None, 1e5))
    assert large == pytest.approx(10 * small, rel=0.05)
    assert default_rule(bars, EURUSD, None, 2).max_lots == 2
    with pytest.raises(NeuroNetError, match="at least 0.01"):
        default_rule(bars, EURUSD, None, 0.001)


@pytest.mark.parametrize(
    "name",
    [
        "bars/EURUSD_H1_2024-2025Q1_mt5export.csv.xz",
        "bars/USDJPY_M15_2025-2026.csv.xz",
        "bars/AUDCHF_M15_2025-2026.csv.xz",
        "bars/XAUUSD_M1_2024_mt5.csv.xz",
        "bars/SPXUSD_M1_2019_histdata.csv.xz",
        "files/mt5_export_daily_EURUSD_D1.csv",
        "files/scaled_points_EURUSD_D1.csv",
    ],
)
def test_default_size_has_ten_steps_and_survives_a_losing_year(test_data, name):
    bars = read_bars(test_data / "data" / name)
    terms = terms_for(bars)
    rule = default_rule(bars, terms)
    assert rule.max_lots >= 10 * terms.volume_step
    bars = bars.resample(max(bars.timeframe, 4 * 3600))
    losing_positions = np.full(len(bars), np.sign(bars.close[0] - bars.close[-1]))
    result = backtest(bars, 1, position_policy(losing_positions), terms, rule)
    assert result.net_profit < 0 < result.costs["spread"]
    assert result.lowest_margin_level > 100
