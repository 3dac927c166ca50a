"""The log of the variants that were tested in a report directory, for the verdict's correction."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from neuronet.errors import NeuroNetError
from neuronet.files import write_atomically


class LoggedVariant(msgspec.Struct):
    key: str  # a hash of the architecture, the settings, the plan, the inputs, the costs and the user's code
    symbols: list[str]
    start_time: int  # of the tested period
    end_time: int

    def has_common_bars(self, other: "LoggedVariant") -> bool:
        has_common_symbol = not set(self.symbols).isdisjoint(other.symbols)
        return has_common_symbol and self.start_time < other.end_time and other.start_time < self.end_time


def record_variants(path: Path, new_entries: Sequence[LoggedVariant]) -> int:
    """Add `new_entries` to the log at `path`. Return the number of distinct variants that share bars with them."""
    try:
        entries = msgspec.json.decode(path.read_bytes(), type=list[LoggedVariant]) if path.exists() else []
    except msgspec.DecodeError as error:
        raise NeuroNetError(f"{path} is damaged ({error}): delete it, and give the count with --variants") from None
    entries += [entry for entry in new_entries if entry not in entries]
    with write_atomically(path) as file:
        file.write(msgspec.json.encode(entries) + b"\n")
    return len({entry.key for entry in entries if entry.has_common_bars(new_entries[0])})
