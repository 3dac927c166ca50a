"""A terms file of format 1, written by release 35ea1b9 with every field different from its default."""

from pathlib import Path

import pytest

from trajectory.terms.symbol_terms import load_terms

FIXTURE = Path(__file__).parent / "data/EURJPY_M5.terms.json"
EXPECTED_FIELDS = {
    "symbol": "EURJPY.m", "digits": 3, "tick_size": 0.002, "contract_size": 50_000, "currency_base": "EUR",
    "currency_profit": "JPY", "conversion": 0.0061, "volume_min": 0.1, "volume_step": 0.05, "volume_max": 80,
    "volume_limit": 120, "stops_level": 12, "freeze_level": 4, "spread": 17, "commission": 6.5, "swap_mode": "money",
    "swap_long": -3.25, "swap_short": 1.5, "swap_rollover3days": 5, "leverage": 30, "margin_initial": 900,
    "margin_hedged": 0.5, "margin_hedged_use_leg": True, "gap_fill": "level", "currency": "CHF", "hedging": False,
    "stop_out": 250, "stop_out_money": True,
}  # fmt: skip


def test_format_1_terms_keep_every_field_and_output():
    saved = load_terms(FIXTURE)
    terms = saved.terms
    assert {name: getattr(terms, name) for name in EXPECTED_FIELDS} == EXPECTED_FIELDS
    assert (saved.source, terms.assumed) == ("EURJPY.m M5 Example-Demo", ())
    assert terms.compute_price_unit_value(160) == pytest.approx(305)
    assert (terms.compute_margin(160, 305), terms.round_lots(0.27), terms.point) == (900, 0.25, 0.001)
