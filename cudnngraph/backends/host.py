"""Memory and timing for the back ends that run on the host."""

import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.errors import OutOfMemoryError
from ..core.flags import DataType
from ..core.wording import show_bytes
from .interface import ALIGNMENT, Backend, Memory, Segment

# From this size on, an allocation is checked against free memory and gets pages of its own.
LARGE_BYTES = 2**21


class HostBackend(Backend):
    dtypes = frozenset({DataType.FLOAT32, DataType.FLOAT64})

    def allocate(self, nbytes: int) -> Memory:
        try:
            block = self._map(nbytes) if nbytes >= LARGE_BYTES else np.zeros(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, OSError):
            raise OutOfMemoryError(
                f"{show_bytes(nbytes)} is needed, but {show_bytes(self.free_bytes())} is free. "
                "Use a smaller batch or image."
            ) from None
        start = -block.ctypes.data % ALIGNMENT
        aligned = block[start : start + nbytes]
        return Memory(block.ctypes.data + start, nbytes, (block.ctypes.data + start, aligned))

    def _map(self, nbytes: int) -> Array:
        # The system would promise more than it has, and kill the process on first use.
        if nbytes > self.free_bytes():
            raise MemoryError
        pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
        if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)

    def free_bytes(self) -> int:
        return min(_available_bytes(), cgroup_room())

    def host_view(self, memory: Memory) -> Array:
        return view(memory)

    def write(self, memory: Memory, array: Array) -> None:
        view(memory)[:] = array.reshape(-1).view(np.uint8)

    def read_later(self, memory: Memory) -> Callable[[], Array]:
        copy = view(memory).copy()
        return lambda: copy

    def time(self, segment: Segment) -> float:
        start = time.perf_counter()
        segment()
        return time.perf_counter() - start


def view(memory: Memory) -> Array:
    start, block = memory.owner
    raw: Array = block[memory.address - start :][: memory.nbytes]
    return raw


def _available_bytes() -> int:
    try:
        lines = Path("/proc/meminfo").read_text().splitlines()
        return 1024 * int(next(line for line in lines if line.startswith("MemAvailable")).split()[1])
    except (OSError, StopIteration):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroup_room(root: Path = Path("/sys/fs/cgroup")) -> int:
    """A container's limit, less what it holds and cannot drop; under cgroup version 2 or 1."""
    for folder, limit, held in ((root, "memory.max", "anon"), (root / "memory", "memory.limit_in_bytes", "total_rss")):
        try:
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            return max(0, int((folder / limit).read_text()) - int(usage.get(held, 0)))
        except (OSError, ValueError):  # no such controller, or "max"
            continue
    return 2**62
