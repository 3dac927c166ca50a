"""Approximate exchange rates, for converting a cross's profit when no source gives its rate."""

from typing import Any

import numpy as np

from trajectory.bars.timeframes import DAY

QUOTE_UNITS = "quote units"  # the currency of a symbol whose profit currency is unknown

# Dollars per unit, rounded, around 2025.
APPROXIMATE_USD_RATES = {
    "USD": 1.0, "EUR": 1.1, "GBP": 1.3, "CHF": 1.15, "CAD": 0.73, "AUD": 0.66, "NZD": 0.6, "JPY": 0.0067,
    "SGD": 0.75, "HKD": 0.128, "CNH": 0.14, "CNY": 0.14, "SEK": 0.1, "NOK": 0.095, "DKK": 0.15, "PLN": 0.26,
    "CZK": 0.044, "HUF": 0.0028, "MXN": 0.055, "ZAR": 0.055, "TRY": 0.03, "RUB": 0.012, "BRL": 0.18, "INR": 0.012,
    "ILS": 0.28, "THB": 0.03, "KRW": 0.0007, "AED": 0.27, "ARS": 0.001, "CLP": 0.001, "COP": 0.00025, "EGP": 0.02,
    "IDR": 0.00006, "KZT": 0.002, "MYR": 0.23, "NGN": 0.00065, "PHP": 0.017, "RON": 0.22, "SAR": 0.27, "TWD": 0.032,
    "UAH": 0.024, "VND": 0.00004, "USDT": 1.0, "USDC": 1.0, "BUSD": 1.0, "FDUSD": 1.0,
}  # fmt: skip

# Approximate yearly averages of each major pair, from 1999 to 2025.
_YEARLY_QUOTES = {
    "EURUSD": "1.07 .92 .90 .95 1.13 1.24 1.24 1.26 1.37 1.47 1.39 1.33 1.39 1.29 1.33 1.33 1.11 1.11 1.13 1.18 1.12 "
    "1.14 1.18 1.05 1.08 1.08 1.13",
    "GBPUSD": "1.62 1.52 1.44 1.50 1.63 1.83 1.82 1.84 2.00 1.85 1.57 1.55 1.60 1.59 1.56 1.65 1.53 1.36 1.29 1.34 "
    "1.28 1.28 1.38 1.24 1.24 1.28 1.32",
    "AUDUSD": ".65 .58 .52 .54 .65 .74 .76 .75 .84 .85 .79 .92 1.03 1.04 .97 .90 .75 .74 .77 .75 .70 .69 .75 .69 .66 "
    ".66 .64",
    "NZDUSD": ".53 .46 .42 .46 .58 .66 .70 .65 .74 .71 .63 .72 .79 .81 .82 .83 .70 .70 .71 .69 .66 .65 .71 .64 .61 "
    ".61 .58",
    "USDJPY": "114 108 122 125 116 108 110 116 118 103 94 88 80 80 98 106 121 109 112 110 109 107 110 131 141 151 150",
    "USDCHF": "1.50 1.69 1.69 1.56 1.35 1.24 1.25 1.25 1.20 1.08 1.09 1.04 .89 .94 .93 .92 .96 .99 .98 .98 .99 .94 "
    ".91 .95 .90 .88 .83",
    "USDCAD": "1.49 1.49 1.55 1.57 1.40 1.30 1.21 1.13 1.07 1.07 1.14 1.03 .99 1.00 1.03 1.10 1.28 1.33 1.30 1.30 "
    "1.33 1.34 1.25 1.30 1.35 1.37 1.40",
}
_YEARLY_USD_RATES = {
    pair.replace("USD", ""): np.array(quotes.split(), np.float64) ** (-1 if pair.startswith("USD") else 1)
    for pair, quotes in _YEARLY_QUOTES.items()
}
_YEAR_MIDPOINTS = (np.arange(1999, 2026) - 1969.5) * 365.2425 * DAY
MAJOR_CURRENCIES = ("USD", *_YEARLY_USD_RATES)


def estimate_usd_rate(currency: str, time: Any = None) -> Any:
    """Return dollars per unit of `currency` at `time`, a timestamp or an array. Only the majors vary with time."""
    if time is None or currency not in _YEARLY_USD_RATES:
        return APPROXIMATE_USD_RATES[currency]
    rate = np.interp(time, _YEAR_MIDPOINTS, _YEARLY_USD_RATES[currency])
    return rate if np.ndim(rate) else float(rate)
