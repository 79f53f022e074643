"""Ctrl-C, or a scheduler's SIGTERM, as a request to stop in good order."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether one has come. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handled([signal.SIGINT, signal.SIGTERM], note):
        yield lambda: bool(received)


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """So that it unwinds as Ctrl-C does: partial files go, and the table of the finished ones is written."""
    with _handled([signal.SIGTERM], lambda number, frame: sys.exit(128 + number)):
        yield


@contextmanager
def _handled(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if allowed}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
