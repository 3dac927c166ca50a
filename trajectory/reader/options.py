"""The caller's choices for one call of the reader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from neuronet.errors import NeuroNetError

BarTime = Literal["open", "close"]


@dataclass(frozen=True)
class ReadOptions:
    symbol: str | None = None
    columns: Sequence[str] = ()  # names for `Bars.extra`
    end: int | None = None
    bar_time: BarTime | None = None
    keep_splits: bool = False
    all_columns: bool = False  # every numeric column without a role goes to `Bars.extra`

    def __post_init__(self) -> None:
        if self.bar_time not in (None, "open", "close"):
            raise NeuroNetError(f"expected bar_time 'open' or 'close', got {self.bar_time!r}")
