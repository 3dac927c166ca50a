"""Ctrl-C and termination requests, which both end a command through KeyboardInterrupt."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

# SIGHUP is sent when a terminal closes, SIGBREAK by Ctrl-Break on Windows.
TERMINATION_SIGNALS = tuple(
    signal.Signals[name] for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if name in signal.Signals.__members__
)
SignalHandler = Callable[[int, FrameType | None], object]


class TerminationInterrupt(KeyboardInterrupt):
    """Raised by one of TERMINATION_SIGNALS, so that the code that handles Ctrl-C handles them too."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def _raise_interrupt(signal_number: int, frame: FrameType | None = None) -> None:
    raise KeyboardInterrupt if signal_number == signal.SIGINT else TerminationInterrupt(signal_number)


@contextmanager
def _install_handlers(handlers: Mapping[signal.Signals, SignalHandler]) -> Iterator[None]:
    """Install `handlers`, except for a signal that is ignored (as under nohup) or has an application's handler."""
    replaceable_handlers = signal.SIG_DFL, signal.default_int_handler, _raise_interrupt
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handler)
        for number, handler in handlers.items()
        if is_main_thread and signal.getsignal(number) in replaceable_handlers
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def handle_termination() -> Iterator[None]:
    """Raise TerminationInterrupt when the process is asked to terminate."""
    with _install_handlers(dict.fromkeys(TERMINATION_SIGNALS, _raise_interrupt)):
        yield


class DeferredInterrupt:
    """Records a first interrupt for `raise_if_requested`. A repeated one is raised immediately."""

    def __init__(self) -> None:
        self._signal_numbers: list[int] = []

    @property
    def is_requested(self) -> bool:
        return bool(self._signal_numbers)

    def record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        # Supervisors such as `timeout` send SIGTERM twice, so only a second Ctrl-C abandons the checkpoint.
        if signal_number == signal.SIGINT and signal_number in self._signal_numbers:
            _raise_interrupt(signal_number)
        self._signal_numbers.append(signal_number)

    def raise_if_requested(self) -> None:
        if self._signal_numbers:
            _raise_interrupt(self._signal_numbers[0])


@contextmanager
def defer_interrupts() -> Iterator[DeferredInterrupt]:
    """Delay Ctrl-C and termination until `raise_if_requested` is called or the block ends."""
    interrupt = DeferredInterrupt()
    with _install_handlers(dict.fromkeys((signal.SIGINT, *TERMINATION_SIGNALS), interrupt.record_signal)):
        yield interrupt
    interrupt.raise_if_requested()
