"""The roles of the column names in a header."""

import re
import unicodedata
from collections.abc import Sequence

from neuronet.errors import NeuroNetError
from trajectory.bars.series import PRICE_COLUMNS

# Earlier names win. Case, accents, spaces and punctuation are ignored.
_ROLE_NAMES = {
    "open": "open o first opening abertura apertura eroffnung eroffn ouverture ouv откр открытие 开盘 开盘价 始値",
    "high": "high h max highest maxima maximo hoch haut plushaut massimo макс максимум 高 最高 最高价 高値",
    "low": "low l min lowest minima minimo tief bas plusbas мин минимум 低 最低 最低价 安値",
    "close": "close c closing closelast last fechamento cierre ultimo schluss zuletzt dernier закрытие "
    "цена 收盘 收盘价 終値 price",
    "tick_volume": "tickvolume tickvol tickqty ticks totalticks tickcount volume vol v totalvolume volumen realvolume "
    "quantity totaltradedquantity объем 交易量 成交量 出来高",
    "spread": "spread spreadpoints спред",
    "open_spread": "openspread",
    "exact_spread": "exactspread",
    "symbol": "symbol ticker instrument pair",
    "synthetic": "synthetic",
}
TIME_NAME = re.compile(r"time|dat[eaou]|stamp|^(dt|ts|t|day|unix|epoch|hour|hora|zeit|uhrzeit|fecha|дата|время)$|^dty")
TIME_OF_DAY_NAMES = ("time", "hour", "hhmm", "hhmmss", "hora", "zeit", "uhrzeit", "время")
MULTIPLE_SYMBOLS_MESSAGE = "the table has price columns of several symbols ({}); save each symbol in a separate file"


def normalize_name(name: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", name).casefold() if letter.isalnum())


def find_named_columns(header: list[str]) -> dict[str, int]:
    """Map each recognized role to its column index. Bid columns give the prices, and the ask open a spread."""
    names = [
        normalize_name(re.sub(r"^\d+\. |(?<=.)[(\[](?!bid|ask).*?[)\]]", "", label, flags=re.I)) for label in header
    ]
    names = [name.replace("price", "") or name for name in names]

    def find_column(role: str, affixes: Sequence[str]) -> int | None:
        variants = (
            variant
            for word in _ROLE_NAMES[role].split()
            for affix in affixes
            for variant in (affix + word, word + affix)
        )
        return next((names.index(variant) for variant in variants if variant in names), None)

    affixes, ask_affixes = ["bid", "", "mid", "ask"], ["ask"]
    if any(find_column(price, affixes) is None for price in PRICE_COLUMNS):
        # All four names may share an affix: AAPL.Open, PX_OPEN, Open_EURUSD, BO.
        candidates = dict.fromkeys([*(name.replace("open", "") for name in names if "open" in name), "b"])
        complete = [
            affix for affix in candidates if all(find_column(price, [affix]) is not None for price in PRICE_COLUMNS)
        ]
        unadjusted = [affix for affix in complete if "adj" not in affix] or complete
        bid_affixes = [affix for affix in unadjusted if "bid" in affix or affix == "b"]
        if len(bid_affixes or unadjusted) > 1:
            raise NeuroNetError(MULTIPLE_SYMBOLS_MESSAGE.format(", ".join(affix[:20] for affix in unadjusted[:8])))
        affixes = bid_affixes or unadjusted or affixes
        ask_affixes = ["a" if affix == "b" else affix.replace("bid", "ask") for affix in bid_affixes]
    columns = {role: find_column(role, affixes if role in PRICE_COLUMNS else ("", affixes[0])) for role in _ROLE_NAMES}
    if columns["open"] is not None and ask_affixes and columns["open"] == find_column("open", affixes[:1]):
        columns["ask"] = find_column("open", ask_affixes)
    if columns["tick_volume"] is None:  # named with its unit: Volume BTC
        matches = (i for i, label in enumerate(header) if re.fullmatch(r"[Vv]olume[ _][A-Z]{3,5}", label))
        columns["tick_volume"] = next(matches, None)
    return {role: column for role, column in columns.items() if column is not None}
