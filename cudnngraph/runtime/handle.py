"""A device, opened."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from ..backends.interface import Backend
from ..backends.registry import open_backend
from ..core import checks
from ..core.errors import StateError, UnsupportedError
from ..core.flags import DataType
from .manners import Unique

MAX_THREADS = 1024
FORK_PATIENCE = 2.0  # seconds. The call that a fork waits for might itself be waiting for the fork.

CLOSED = "is closed. Use it before close(), or build on a new one."
BUSY_AT_FORK = "was in the middle of another thread's call when this process was forked. Load the model anew here."
GPU_AT_FORK = 'was opened before this process was forked, which CUDA forbids. Start processes with "spawn".'


class Handle(Unique):
    """A handle is an open device: a cuDNN handle with its stream, or a pool of threads.

    Calls on one handle take turns. As a context manager, it closes itself.

    Args:
        device: "cuda" or "cuda:N" runs on cuDNN, and "cpu" on the library's own SIMD kernels. "reference" is plain
            NumPy: slow, and the definition that the others are checked against. "auto" takes a GPU if one is usable,
            and warns when it passes one over.
        threads: The most threads that the library's own kernels use. By default, one for each core that this process
            may use.
    """

    def __init__(self, device: str = "auto", *, threads: int | None = None) -> None:
        most = None if threads is None else checks.integer("threads", threads, most=MAX_THREADS)
        self._backend = open_backend(device, most)
        self._lock = threading.RLock()
        self._unusable: str | None = None  # why
        _HANDLES[id(self)] = self

    @property
    def device(self) -> str:
        """The name of the device that was opened, such as "cuda:0" or "cpu"."""
        return self._backend.device

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""
        with using(self) as backend:
            backend.synchronize()

    def close(self) -> None:
        """Release the device. Whatever was made on this handle then raises `StateError`."""
        with self._lock:
            if not self._unusable:
                self._unusable = CLOSED
                self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Handle({self.device!r}: {'closed' if self._unusable else self._backend.description})"


@contextmanager
def using(handle: Handle) -> Iterator[Backend]:
    """The handle's back end, for this thread alone."""
    with handle._lock:
        if handle._unusable:
            raise StateError(f"its {handle.device} handle {handle._unusable}")
        yield handle._backend


def require_dtype(backend: Backend, dtype: DataType) -> None:
    if dtype.is_real and dtype not in backend.dtypes:
        offered = " or ".join(sorted(backend.dtypes))
        raise UnsupportedError(f"{backend.device} has no {dtype}. Use {offered}, or another device.")


def _before_fork() -> None:
    """Let the calls of other threads end, so that the child finds no network in the middle of a step."""
    deadline = time.monotonic() + FORK_PATIENCE
    _forking.held = []
    for handle in _open_handles():
        if handle._lock.acquire(timeout=max(0, deadline - time.monotonic())):
            _forking.held.append(handle)


def _after_fork() -> None:
    for handle in vars(_forking).pop("held"):
        handle._lock.release()


def _after_fork_in_child() -> None:
    held = set(_forking.held)
    for handle in _open_handles():
        if handle._backend.gpu is not None:
            handle._unusable = handle._unusable or GPU_AT_FORK
        if handle not in held:
            handle._lock = threading.RLock()  # its owner does not exist here
            handle._unusable = handle._unusable or BUSY_AT_FORK
    _after_fork()


def _open_handles() -> list[Handle]:
    # `valuerefs` takes one step, so another thread may open a handle meanwhile.
    return [handle for reference in _HANDLES.valuerefs() if (handle := reference())]


_HANDLES: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
_forking = threading.local()
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
