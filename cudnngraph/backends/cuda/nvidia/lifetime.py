"""Frees a native resource when the object that owns it is collected."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Reentrant, because a collection can start on any line, including those that hold the lock.
_lock = threading.RLock()
_pauses = 0
_postponed: list[Callable[[], object]] = []


def on_collection(owner: object, release: Callable[[], object]) -> Callable[[], object]:
    """Call `release` once: when `owner` goes, or earlier through the returned function.

    Whatever `release` refers to lives until it has run, and that is what puts releases in order.
    """
    finalizer = weakref.finalize(owner, _release, release)
    # At exit the driver may be gone already, and the system takes everything back anyway.
    finalizer.atexit = False
    return finalizer


@contextmanager
def releases_postponed() -> Iterator[None]:
    """Hold releases back: a free in the middle of a stream capture would ruin it."""
    global _pauses
    with _lock:
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            while _postponed and not _pauses:
                _postponed.pop(0)()


def _release(release: Callable[[], object]) -> None:
    with _lock:
        if _pauses:
            _postponed.append(release)
        else:
            release()
