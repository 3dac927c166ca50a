"""The journal of a live session. Neither a blocked console nor a failed write delays or ends trading."""

import hashlib
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Full, Queue
from typing import Any

import msgspec

from trajectory.bars.series import COLUMNS, Bars

MAX_QUEUED_LINES = 10_000
CONSOLE_TIMEOUT_SECONDS = 2


class _Console:
    """Prints to stderr from a background thread: selecting text in a Windows console blocks all writes to it."""

    def __init__(self) -> None:
        self._stream, self._lines = sys.stderr, Queue[str | None](MAX_QUEUED_LINES)
        self._thread = threading.Thread(target=self._print_queued_lines, daemon=True)
        self._thread.start()

    def enqueue_line(self, line: str | None) -> None:
        with suppress(Full):
            self._lines.put_nowait(line)

    def close(self) -> None:
        self.enqueue_line(None)
        self._thread.join(CONSOLE_TIMEOUT_SECONDS)

    def _print_queued_lines(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError, ValueError):  # a closed pipe or stream
                print(line, file=self._stream)


class Journal:
    """An append-only file of one JSON object per line. Each event is also printed to stderr."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("a+b", buffering=0)
        self._unwritten = bytearray()
        if self._file.seek(0, 2):
            self._file.seek(-1, 2)
            if self._file.read(1) != b"\n":  # a crash truncated the last line
                self._unwritten += b"\n"
        self._console = _Console()
        self._last_bar_times: dict[str, int] = {}

    def write_event(self, event: str, **fields: Any) -> None:
        self.write_silent_event(event, **fields)
        self._print_line(" ".join([event, *(f"{name}={value}" for name, value in fields.items())]))

    def write_silent_event(self, event: str, **fields: Any) -> None:
        """Write the event to the file only. After a failed write, the line is retried with the next event."""
        record = {"utc": datetime.now(UTC), "event": event} | fields
        self._unwritten += msgspec.json.encode(record, enc_hook=lambda array: array.tolist()) + b"\n"
        self._flush_file()

    def write_new_bars(self, bars: Bars) -> None:
        """Write the rows of `bars`, and of its context, that this session has not written yet."""
        if new_bars := bars[bars.index(self._last_bar_times.get(bars.symbol, 0) + 1) :]:
            context = {symbol: _get_bar_fields(other) for symbol, other in new_bars.context.items()}
            self.write_silent_event("bars", symbol=bars.symbol, **_get_bar_fields(new_bars), context=context)
            self._last_bar_times[bars.symbol] = bars.time.item(-1)

    def close(self) -> None:
        self._flush_file()
        self._file.close()
        self._console.close()

    def _flush_file(self) -> None:
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(bytes(self._unwritten))]
        except OSError as error:
            self._print_line(f"warning: cannot write {self.path} ({error}); its events are kept in memory")

    def _print_line(self, text: str) -> None:
        self._console.enqueue_line(f"{datetime.now(UTC):%H:%M:%S} {text}")


def _get_bar_fields(bars: Bars) -> dict[str, Any]:
    return {"digits": bars.digits, "columns": [getattr(bars, name) for name in COLUMNS]}


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 by which the `start` event identifies a model file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
