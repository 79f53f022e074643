"""Frees a native resource when the object that owns it is collected."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# No lock guards these: a collection can start on any line of any thread, and each step here is atomic.
_pauses: list[None] = []
_due: deque[Callable[[], object]] = deque()


def on_collection(owner: object, release: Callable[[], object]) -> Callable[[], object]:
    """Call `release` once: when `owner` goes, or earlier through the returned function.

    Whatever `release` refers to lives until it has run, and that is what puts releases in order.
    """
    finalizer = weakref.finalize(owner, _schedule, release)
    # At exit the driver may be gone already, and the system takes everything back anyway.
    finalizer.atexit = False
    return finalizer


@contextmanager
def releases_postponed() -> Iterator[None]:
    """Hold releases back: a free in the middle of a stream capture would ruin it."""
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()
        _run_due()


def _schedule(release: Callable[[], object]) -> None:
    _due.append(release)
    _run_due()


def _run_due() -> None:
    while not _pauses:
        try:
            release = _due.popleft()
        except IndexError:
            return
        release()
