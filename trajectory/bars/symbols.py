"""Symbol names: parsing them from file names, and comparing them across brokers."""

import re
from functools import lru_cache

SYNTHETIC_SYMBOL = "SYNTHETIC"
CURRENCY_PATTERN = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|TRY|ZAR|MXN|SGD|HKD|CNH|CNY|RUB|BRL|INR|ILS|THB|KRW|"
    "AED|ARS|CLP|COP|EGP|IDR|KZT|MYR|NGN|PHP|RON|SAR|TWD|UAH|VND"
)
STABLECOIN_PATTERN = "USDT|USDC|BUSD|FDUSD"
_METAL = "XAU|XAG|XPT|XPD"
_CODE = f"{CURRENCY_PATTERN}|{_METAL}|XTI|XBR|XNG|BTC|ETH|LTC|XRP|SOL|BNB|ADA|SPX|NSX|GRX|UKX|JPX|WTI|BCO"
# A broker's suffix is in lower case: BTCUSDc is BTCUSD, and BTCUSDC is not.
_PAIR = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]{{6}}))((?i:{_CODE}))[-_/ ]?({STABLECOIN_PATTERN}|(?i:USDT|{_CODE}))"
)
# A month code after an arbitrary root would match a ticker and a timeframe, as in AAPLM5.
_FUTURE = re.compile(
    r"(?:([A-Z\d]{2,4})(?:[$@][A-Z]?|[ _](?:0[1-9]|1[0-2])-\d\d|=F|\d!)"
    r"|(WIN|IND|WDO|DOL|M?ES|M?NQ|M?YM|RTY|M2K|M?CL|M?GC|SI|NG|6[A-Z]|FDAX|FESX)[FGHJKMNQUVXZ]\d\d?)(?![A-Za-z\d-])"
)
_INDEX = r"GOLD|SILVER|BRENT|(?:US|USA|NAS|SPX|SP|GER|DE|DAX|UK|JP|JPN|FRA|AUS|HK|EU)(?:30|40|50|100|200|225|500|2000)"
_TIMEFRAME = r"[-_, ]+(?:PERIOD_)?(?:[MH]\d\d?|D1|W1|MN1|Daily|Weekly|Monthly|1D|\d\d?[mhdw]|\d\d?min)(?![A-Za-z\d])"
_NAME_PATTERNS = (
    re.compile(rf"(?<![A-Za-z])({_INDEX})(?![a-z\d])", re.IGNORECASE),
    re.compile(rf"^([A-Z][\w().-]{{0,20}}(?: [\w().-]{{1,20}}){{0,4}}? [A-Z][a-z]+)(?:{_TIMEFRAME}|(?<=Index)\.)"),
    re.compile(rf"(?:^|[_ ])([A-Z][A-Za-z\d.$@#]{{1,15}}){_TIMEFRAME}"),  # the terminal's export
    re.compile(r"^(\d{4,6}\.[A-Z]{1,2})(?![A-Za-z])"),  # a numeric ticker with its exchange: 7203.T
    re.compile(r"^([A-Z]{2,6}(?:\.[ABC](?=\.))?)\.[A-Za-z]"),  # a bare ticker
)
_GENERIC_WORDS = {"DATA", "BARS", "RATES", "EXPORT", "HISTORY", "PRICES", "TRAIN", "TEST", "OHLC", "OHLCV", "PERIOD"}
_BROKER_AFFIX = re.compile(r"^[#._]|(?<=[A-Z\d]{2})(?:[a-z]{1,5}|[._-](?![ABC]$)[A-Za-z]{1,5}|\.?[+#!.])$")
_ALIASES = {
    "XAUUSD": "GOLD",
    "XAGUSD": "SILVER",
    "XTIUSD": "WTI WTIUSD USOIL USOUSD",
    "XBRUSD": "BRENT BCOUSD UKOIL UKOUSD",
    "US500": "SPX SPX500 SP500 USA500 SPXUSD",
    "US30": "USA30 DJ30 DJI30 WS30",
    "US100": "NAS100 USA100 NSXUSD USTEC USATECH NDX100",
    "DE40": "DE30 GER30 GER40 DAX30 DAX40 GRXEUR",
    "FR40": "FRA40",
    "EU50": "STOXX50 EUSTX50",
    "UK100": "FTSE FTSE100 UKXGBP",
    "JP225": "JPN225 JPXJPY",
}
_CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


def parse_symbol(name: str) -> str:
    """Return the pair, future, index or ticker in a file name, without a broker's suffix; empty if there is none."""
    if pair := _PAIR.search(name):
        return (pair[1] + pair[2]).upper()
    if future := _FUTURE.match(name):
        return future[0]
    matches = (match[1] for pattern in _NAME_PATTERNS for match in pattern.finditer(name))
    symbols = (match if " " in match else match.upper() for match in matches)
    return next((symbol for symbol in symbols if _GENERIC_WORDS.isdisjoint(symbol.upper().split())), "")


def parse_future_root(symbol: str) -> str:
    """Return `ES` for `ES 03-25`, `ESH25`, `ES=F` or `ES1!`; empty unless `symbol` is written as a futures contract."""
    match = _FUTURE.match(symbol)
    return match[1] or match[2] if match else ""


@lru_cache(maxsize=1024)
def normalize_symbol(symbol: str) -> str:
    """Return one name for all brokers' names of an instrument: `XAUUSD` for `xauusd.m` and for `GOLD#`."""
    symbol = symbol.strip()
    pair = _PAIR.search(symbol)
    name = (pair[1] + pair[2] if pair else _BROKER_AFFIX.sub("", symbol)).upper()
    if name not in _CANONICAL_NAMES and (index := re.match(rf"({_INDEX})(?:$|[._#]|CASH|MICRO|M$)", name)):
        name = index[1]
    return _CANONICAL_NAMES.get(name, name)


def is_same_symbol(first: str, second: str) -> bool:
    return normalize_symbol(first) == normalize_symbol(second)


def is_forex_symbol(symbol: str) -> bool:
    """Return whether `symbol` is a currency pair or a spot metal."""
    return bool(re.fullmatch(f"({CURRENCY_PATTERN}|{_METAL})({CURRENCY_PATTERN})", normalize_symbol(symbol)))


def is_stock_symbol(symbol: str) -> bool:
    """Return whether `symbol` may be a share: its name is not that of a pair, a coin, an index or a future."""
    name = normalize_symbol(symbol)
    is_quoted = re.fullmatch(rf".{{3,}}({STABLECOIN_PATTERN}|{CURRENCY_PATTERN})|.* INDEX", name)
    return not (
        is_quoted or name in _ALIASES or re.fullmatch(_INDEX, name) or _PAIR.match(name) or _FUTURE.match(symbol)
    )


def is_near_parity(symbol: str) -> bool:
    """Return whether `symbol` is a pair of currencies whose rate has always been between 0.1 and 10."""
    return bool(re.fullmatch(r"(USD|EUR|GBP|CHF|CAD|AUD|NZD){2}", normalize_symbol(symbol)))
