"""Reading a long history from the terminal in pages, while the terminal may still be loading it."""

from collections.abc import Iterator

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.bars.timeframes import DAY, format_time
from trajectory.terminal.connection import (
    BAD_ARGUMENT,
    CALL_FAILED,
    HISTORY_POLL_SECONDS,
    HISTORY_TIMEOUT_SECONDS,
    NOT_FOUND,
    RATES_DTYPE,
    SUCCESS,
    Rates,
    Terminal,
    TerminalUnavailableError,
    get_timeframe_code,
)

PAGE_BARS = 43_200  # 30 days of M1
MAX_GAP_SECONDS = 366 * DAY  # without `start`, a gap this long is treated as the beginning of the history
MAX_PAGE_REQUESTS = 50
LOADING_SECONDS = 10  # how long a range must stay empty before it counts as unavailable
MIN_TIMESTAMP = 1  # for timestamp 0 the package sends an uninitialised value


class HistoryPager:
    """Each page starts from the last bar received, not the last time requested, so a short reply leaves no gap."""

    def __init__(self, terminal: Terminal, symbol: str, timeframe: int) -> None:
        self._terminal, self._symbol, self._timeframe = terminal, symbol, timeframe
        self._span: int = min(PAGE_BARS, terminal.require_connection().maxbars // 2) * timeframe

    def iterate_forward(self, last: int, end: int) -> Iterator[Rates]:
        """Yield the pages after the bar that opened at `last`, oldest first, up to `end`."""
        # History loads newest first: once the bar at `last` is available, all later ones are.
        if last + self._timeframe < end and not self._wait_for_bars(last, last + 1):
            raise NeuroNetError(
                f"the terminal no longer has the file's last bar, {format_time(last)}, so appending would leave a "
                "gap: raise Max bars in chart, or choose another --out"
            )
        start = last + 1
        while start < end:
            page = self._fetch_page(start, min(start + self._span, end))
            start = int(page["time"][-1]) + 1 if len(page) else start + self._span
            if len(page):
                yield page

    def iterate_backward(self, first: int, start: int | None) -> Iterator[Rates]:
        """Yield the pages before the time `first`, newest first, back to `start` or the history's beginning."""
        end, rechecked = first, None
        while True:
            limit = max(first - MAX_GAP_SECONDS if start is None else start, MIN_TIMESTAMP)
            if end <= limit:
                if first - limit <= self._timeframe or not self._wait_for_bars(max(first - self._span, limit), first):
                    return
                end = first
            try:
                page = self._fetch_page(max(end - self._span, limit), end)
            except TerminalUnavailableError as error:
                if error.code != CALL_FAILED:
                    raise
                return  # a lasting failure is also the reply for a range before the history's beginning
            if not len(page):
                end -= self._span
            elif end < first and rechecked != first:
                end = rechecked = first  # history loads newest first, so request the empty range again
            else:
                first = end = int(page["time"][0])
                yield page

    def _wait_for_bars(self, start: int, end: int) -> bool:
        """Return whether [start, end) has a bar now or within LOADING_SECONDS."""
        deadline = self._terminal.get_monotonic_time() + LOADING_SECONDS
        while not len(self._request_rates(start, end, (CALL_FAILED,))):
            if self._terminal.get_monotonic_time() >= deadline:
                return False
            self._terminal.sleep(HISTORY_POLL_SECONDS)
        return True

    def _fetch_page(self, start: int, end: int) -> Rates:
        """Return the bars in [start, end). The terminal replies while loading, so repeat until two replies agree."""
        page = self._retry_request(start, end)
        for _ in range(MAX_PAGE_REQUESTS):
            self._terminal.sleep(HISTORY_POLL_SECONDS)
            previous, page = page, self._retry_request(start, end)
            if len(page) == len(previous):
                break
        return page

    def _retry_request(self, start: int, end: int) -> Rates:
        deadline = self._terminal.get_monotonic_time() + HISTORY_TIMEOUT_SECONDS
        while True:
            try:
                return self._request_rates(start, end)
            except TerminalUnavailableError as error:
                if error.code != CALL_FAILED or self._terminal.get_monotonic_time() >= deadline:
                    raise
            self._terminal.sleep(HISTORY_POLL_SECONDS)

    def _request_rates(self, start: int, end: int, ignored_codes: tuple[int, ...] = ()) -> Rates:
        self._terminal.require_connection()
        try:
            timeframe_code = get_timeframe_code(self._timeframe)
            rates = self._terminal.call_api("copy_rates_range", self._symbol, timeframe_code, start, end - 1)
        except TerminalUnavailableError as error:
            if error.code not in (SUCCESS, NOT_FOUND, BAD_ARGUMENT, *ignored_codes):  # each can mean an empty range
                raise
            return np.empty(0, RATES_DTYPE)
        rates = rates[np.unique(rates["time"], return_index=True)[1]]
        return np.asarray(rates[(start <= rates["time"]) & (rates["time"] < end)], RATES_DTYPE)
