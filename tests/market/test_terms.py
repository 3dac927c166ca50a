"""Resolution of symbol terms: order, provenance, digits and currencies."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuronet.errors import NeuroNetError
from tests.market.generators import generate_bars, generate_times, write_export
from trajectory.bars.symbols import is_same_symbol, parse_symbol
from trajectory.bars.timeframes import DAY, parse_time
from trajectory.reader import read_bars
from trajectory.terms import SymbolTerms, terms_for
from trajectory.terms.costs import compute_spreads, describe_costs
from trajectory.terms.currencies import APPROXIMATE_USD_RATES, estimate_usd_rate
from trajectory.terms.symbol_terms import build_default_terms, get_terms_path, load_terms, save_terms, select_sources

TIMES = generate_times(400)
YEN = generate_bars(TIMES, (150, 150), symbol="USDJPY", digits=3)


def write_terms(bar_path, **fields):
    get_terms_path(bar_path).write_text(json.dumps({"version": 1, "terms": fields}))
    return [bar_path]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("EURUSD.m", "eurusd", True),
        ("GOLD#", "XAUUSDm", True),
        ("USOIL", "XTIUSD", True),
        ("GER40.cash", "DE40", True),
        ("#ACME", "ACME.US", True),
        ("BTCUSDc", "BTCUSD", True),
        ("BTCUSD", "BTCUSDT", False),
        ("BRK.A", "BRK.B", False),
        ("SBER", "SBERP", False),
        (parse_symbol("Boom 500 Index_M1.csv"), parse_symbol("Boom 1000 Index_M1.csv"), False),
    ],
)
def test_symbol_comparison(first, second, expected):
    assert is_same_symbol(first, second) == is_same_symbol(second, first) == expected


@pytest.mark.parametrize(
    ("symbol", "price", "digits", "currency", "price_unit_value"),
    [
        ("USDINR", 80, 3, "USD", 1250),
        ("EURTRY", 2, 5, "USD", 1e5 / 2 * 1.29),
        ("GBPJPY", 125, 3, "USD", 1e5 / 80),
        ("ETHJPY", 3e5, 0, "USD", 1 / 80),
        ("XAUEUR", 1300, 2, "USD", 129),
        ("WINZ24", 130_000, 0, "BRL", 0.2),
        ("ES=F", 1400, 2, "USD", 50),
        ("HK50", 20_000, 0, "HKD", 1),
        ("SOLUSDT", 150, 2, "USDT", 100),
        ("SBER", 250, 2, "quote units", 10),
    ],
)
def test_amounts_are_in_their_true_currency_at_the_rate_of_the_time(symbol, price, digits, currency, price_unit_value):
    terms = build_default_terms(symbol, price, digits)
    assert terms.currency == currency
    assert terms.compute_price_unit_value(price, parse_time("2012-07-02")) == pytest.approx(price_unit_value, rel=0.01)


def test_yearly_euro_rates_match_real_bars(test_data):
    bars = read_bars(test_data / "data/bars/EURUSD_H4_2007-2023.csv.xz")
    assert np.mean(np.abs(estimate_usd_rate("EUR", bars.time) / bars.close - 1)) < 0.03


@given(st.sampled_from(["EURUSD", "USDJPY", "EURJPY", "USDINR"]), *[st.sampled_from(list(APPROXIMATE_USD_RATES))] * 2)
def test_converting_money_there_and_back_is_the_identity(symbol, first, second):
    price = APPROXIMATE_USD_RATES[symbol[:3]] / APPROXIMATE_USD_RATES[symbol[3:]] * 1.1
    accounts = [
        SymbolTerms(currency_base=symbol[:3], currency_profit=symbol[3:], currency=code) for code in (first, second)
    ]
    assert accounts[0].convert_money(accounts[1].convert_money(100, first, price), second, price) == pytest.approx(100)


def test_each_field_records_whether_it_was_given(tmp_path):
    sources = write_terms(tmp_path / "USDJPY_H1.CSV", commission=7)
    terms = terms_for(YEN, {"currency": "usd ", "leverage": 30}, sources)
    assert (terms.commission, terms.currency, terms.compute_price_unit_value(125)) == (7, "USD", 800)
    assert {"commission", "currency", "leverage"}.isdisjoint(terms.assumed) and "contract_size" in terms.assumed
    assert "contract_size 100,000" in describe_costs(YEN, terms) and "leverage" not in describe_costs(YEN, terms)
    sources[0].touch()
    (tmp_path / "GBPUSD_H1.CSV").touch()
    assert terms_for(YEN, None, [tmp_path / "USDJPY_*.CSV"]).commission == 7
    assert select_sources([tmp_path / "*.CSV"], "USDJPY.m") == sources
    save_terms(terms, path := tmp_path / "saved.json")
    assert terms_for(YEN, known=load_terms(path).terms).leverage == 30


def test_a_models_given_terms_survive_a_terms_file_and_other_digits(tmp_path):
    known = terms_for(YEN, {"commission": 70, "spread": 20, "swap_long": -5})
    save_terms(SymbolTerms("USDJPY", 3, swap_long=-8.0), get_terms_path(path := tmp_path / "USDJPY_H1.csv"))
    terms = terms_for(YEN, None, [path], known)
    assert (terms.commission, terms.swap_long) == (70, -8)
    coarse = terms_for(replace(YEN, digits=2), known=known)
    assert (coarse.digits, coarse.spread, coarse.swap_long) == (2, 2, -0.5)
    assert terms_for(YEN, {"currency": "JPY"}, known=terms).commission == pytest.approx(70 / 0.0067)


def test_terms_of_another_symbol_are_rejected(tmp_path):
    with pytest.raises(NeuroNetError, match="terms of EURJPY, but the bars are of USDJPY"):
        terms_for(YEN, None, write_terms(tmp_path / "a.csv", symbol="EURJPY"))
    assert terms_for(replace(YEN, symbol="MYDATA"), None, [tmp_path / "a.csv"]).symbol == "EURJPY"


def test_a_syntax_error_in_a_terms_file_names_its_line(tmp_path):
    (tmp_path / "a").write_text('{"version": 1,\n"terms": {\n"commission": 7,}}')
    with pytest.raises(NeuroNetError, match="line 3"):
        load_terms(tmp_path / "a")


def test_a_coarse_tick_does_not_change_the_spreads_unit(tmp_path):
    original = generate_bars(TIMES, (900, 900), symbol="CORN", digits=3, tick=0.1, spread=200)
    trimmed, path = read_bars(original.to_frame()), write_export(original, tmp_path / "CORN_H1.csv")
    sources = write_terms(tmp_path / "other.csv", digits=3)
    for bars, terms in (
        (read_bars(path), terms_for(read_bars(path))),
        (trimmed, terms_for(trimmed, {"digits": 3})),
        (trimmed, terms_for(trimmed, None, sources)),
        (trimmed, terms_for(trimmed, known=terms_for(trimmed, {"digits": 3}))),
    ):
        assert (terms.digits, terms.tick_size) == (3, 0.1)
        assert set(compute_spreads(bars, terms, rollover=False)) == {200}


def test_assumed_spread_and_lot_follow_the_price():
    bars = generate_bars(
        generate_times(900, DAY), {0: 0.2, 600: 100, 900: 400}, symbol="ACME", digits=4, volatility=0.02
    )
    early = terms_for(bars)
    late = terms_for(bars, known=early, start=str(np.datetime64(int(bars.time[601]), "s")))
    assert (early.contract_size, late.contract_size, late.spread) == (100_000, 100, pytest.approx(300, rel=0.05))
    for terms in (early, late):
        assert compute_spreads(bars, terms)[[0, 600]].tolist() == [1, 300]
    assert set(compute_spreads(bars, terms_for(bars, {"spread": 9}))) == {9}


@pytest.mark.parametrize("code", ["", "USD.", "US dollar", "ＵＳＤ"])
def test_an_invalid_currency_is_rejected_by_name(code):
    with pytest.raises(NeuroNetError, match="currency code such as USD for the term currency"):
        terms_for(YEN, {"currency": code})


def test_a_models_assumed_terms_do_not_drift_with_the_start():
    bars = generate_bars(TIMES, (140, 160), symbol="USDJPY", digits=3)
    known = terms_for(bars)
    assert terms_for(bars, known=known, start=399) == known != terms_for(bars, start=399)
