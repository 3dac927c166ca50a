"""Typical contract specifications of retail brokers and exchanges, by symbol name."""

import math
import re
from typing import NamedTuple

from trajectory.bars.symbols import (
    CURRENCY_PATTERN,
    STABLECOIN_PATTERN,
    is_forex_symbol,
    normalize_symbol,
    parse_future_root,
)
from trajectory.terms.currencies import APPROXIMATE_USD_RATES, MAJOR_CURRENCIES

MAX_UNKNOWN_LOT_VALUE = 20_000


class Contract(NamedTuple):
    currency_profit: str  # empty if unknown
    contract_size: float  # 0 if unknown
    leverage: float = 20
    spread_basis_points: float = 3
    tick_size: float = 0  # set for futures, which trade in whole lots
    currency_base: str = ""


_CONTRACTS = {  # by the start of the normalized name
    "XAUUSD": Contract("USD", 100, 100, 1.2),
    "XAGUSD": Contract("USD", 5000, 50, 10),
    "XTIUSD|XBRUSD|U[SK]OIL": Contract("USD", 100, 20, 5),
    r"(US500|US30|US100|US2000|USA500|USA30|USATECH|USTEC|NAS100|SPX500)(?!\d)": Contract("USD", 1, 20, 1.5),
    "DE40|FR40|EU50": Contract("EUR", 1, 20, 1.5),
    "UK100": Contract("GBP", 1, 20, 1.5),
    "JP225": Contract("JPY", 100, 20, 2.5),
    "AUS200": Contract("AUD", 1, 20, 2.5),
    "HK50": Contract("HKD", 1, 20, 3),
}
_FUTURES = {  # root: currency, point value, tick size
    "WIN": ("BRL", 0.2, 5), "IND": ("BRL", 1, 5), "WDO": ("BRL", 10, 0.5), "DOL": ("BRL", 50, 0.5),
    "ES": ("USD", 50, 0.25), "MES": ("USD", 5, 0.25), "NQ": ("USD", 20, 0.25), "MNQ": ("USD", 2, 0.25),
    "YM": ("USD", 5, 1), "MYM": ("USD", 0.5, 1), "RTY": ("USD", 50, 0.1), "M2K": ("USD", 5, 0.1),
    "CL": ("USD", 1000, 0.01), "MCL": ("USD", 100, 0.01), "NG": ("USD", 10_000, 0.001), "GC": ("USD", 100, 0.1),
    "MGC": ("USD", 10, 0.1), "SI": ("USD", 5000, 0.005), "6E": ("USD", 125_000, 0.00005),
    "FDAX": ("EUR", 25, 1), "FESX": ("EUR", 10, 1),
}  # fmt: skip
_QUOTED_ASSET = re.compile(rf"([A-Z\d]{{3,}}?)[-_/]?({STABLECOIN_PATTERN}|{CURRENCY_PATTERN}|BTC|ETH)")


def find_contract(symbol: str, price: float) -> Contract:
    """Return the typical contract of `symbol`. Its `currency_profit` is empty if the name is not recognized."""
    name = normalize_symbol(symbol)
    if future := _FUTURES.get(parse_future_root(symbol.upper())):
        return Contract(future[0], future[1], spread_basis_points=0.1, tick_size=future[2])
    if contract := next((contract for pattern, contract in _CONTRACTS.items() if re.match(pattern, name)), None):
        return contract
    base, profit = name[:3], name[3:]
    if is_forex_symbol(name) and base in APPROXIMATE_USD_RATES:
        is_major = base in MAJOR_CURRENCIES and profit in MAJOR_CURRENCIES
        ratio = price * APPROXIMATE_USD_RATES[profit] / APPROXIMATE_USD_RATES[base]
        if not (1 / 50 < ratio < 50 or not is_major and 1 / 1000 < ratio < 50):  # quoted in points, for example
            return Contract("", 0)
        spread = 6 if not is_major else 0.9 if name in ("EURUSD", "USDJPY", "GBPUSD") else 1.8
        return Contract(profit, 100_000, 100, spread, currency_base=base)
    if not (asset := _QUOTED_ASSET.fullmatch(name)):
        return Contract("", 0)
    if metal := _CONTRACTS.get(f"{asset[1]}USD"):
        return metal._replace(currency_profit=asset[2])
    is_major_coin = asset[1] in ("BTC", "ETH") and asset[2] in APPROXIMATE_USD_RATES
    return Contract(asset[2], 1, 5, 6) if is_major_coin else Contract(asset[2], 0)


def estimate_contract_size(price: float) -> float:
    """Return the power of ten, at least 1, that makes a lot worth a tenth of `MAX_UNKNOWN_LOT_VALUE` or more."""
    return 10.0 ** max(0, math.floor(math.log10(MAX_UNKNOWN_LOT_VALUE / price)))
