"""A device, opened."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, Self

from ..backends.interface import Backend
from ..backends.registry import open_backend
from ..core import checks
from ..core.errors import StateError, UnsupportedError
from ..core.flags import DataType

MAX_THREADS = 1024


class Handle:
    """Owns a cuDNN handle and its stream, or a pool of threads. Calls on one handle take turns.

    Args:
        device: `auto`, `cuda`, `cuda:N`, `cpu` or `reference`.
        threads: The most threads that the library's own kernels use. By default, the cores this process may use.
    """

    def __init__(self, device: str = "auto", *, threads: int | None = None) -> None:
        most = None if threads is None else checks.integer("threads", threads, most=MAX_THREADS)
        self._backend = open_backend(device, most)
        self._lock = threading.RLock()
        self._closed = False
        _HANDLES.add(self)

    @property
    def device(self) -> str:
        return self._backend.device

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""
        with using(self) as backend:
            backend.synchronize()

    def close(self) -> None:
        """Release the device. Whatever was made on this handle then raises StateError."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("device memory cannot be pickled or deep-copied. Use save() and cg.load(), or numpy().")

    def __repr__(self) -> str:
        return f"Handle({self.device!r}: {'closed' if self._closed else self._backend.description})"


@contextmanager
def using(handle: Handle) -> Iterator[Backend]:
    """The handle's back end, for this thread alone."""
    with handle._lock:
        if handle._closed:
            raise StateError(f"its {handle.device} handle is closed. Use it before close(), or build on a new one.")
        yield handle._backend


def require_dtype(backend: Backend, dtype: DataType) -> None:
    if dtype.is_real and dtype not in backend.dtypes:
        offered = " or ".join(sorted(backend.dtypes))
        raise UnsupportedError(f"{backend.device} has no {dtype}. Use {offered}, or another device.")


def _renew_locks() -> None:
    # The thread that held a lock at the fork does not exist in the child.
    for handle in _HANDLES:
        handle._lock = threading.RLock()


_HANDLES: weakref.WeakSet[Handle] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)
