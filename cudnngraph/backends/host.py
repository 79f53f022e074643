"""Memory and timing for the back ends that run on the host."""

import time
from collections.abc import Callable

import numpy as np

from ..core.errors import OutOfMemoryError
from ..core.flags import DataType
from ..core.wording import show_bytes
from ..interchange.arrays import Array
from ..system.memory import SMALLER_DATA, free_host_bytes, zero_pages
from .interface import ALIGNMENT, Backend, Memory, Segment

# From this size on, an allocation is checked against free memory and gets pages of its own.
LARGE_BYTES = 2**21
MOST_DATA_BYTES = 2**28  # the images are on the host already, so a second copy saves little


class HostBackend(Backend):
    dtypes = frozenset({DataType.FLOAT32, DataType.FLOAT64})

    def allocate(self, nbytes: int) -> Memory:
        try:
            block = self._map(nbytes) if nbytes >= LARGE_BYTES else np.zeros(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, OSError):
            raise OutOfMemoryError(
                f"{show_bytes(nbytes)} is needed, but {show_bytes(self.free_bytes())} is free. {SMALLER_DATA}"
            ) from None
        start = -block.ctypes.data % ALIGNMENT
        aligned = block[start : start + nbytes]
        return Memory(block.ctypes.data + start, nbytes, (block.ctypes.data + start, aligned))

    def _map(self, nbytes: int) -> Array:
        # The system would promise more than it has, and kill the process on first use.
        if nbytes > self.free_bytes():
            raise MemoryError
        return zero_pages(nbytes)

    def free_bytes(self) -> int:
        return free_host_bytes()

    def room_for_data(self) -> int:
        return min(super().room_for_data(), MOST_DATA_BYTES)

    def write(self, memory: Memory, array: Array) -> None:
        host_view(memory)[:] = array.reshape(-1).view(np.uint8)

    def read_later(self, memory: Memory) -> Callable[[], Array]:
        copy = host_view(memory).copy()
        return lambda: copy

    def time(self, segment: Segment) -> float:
        start = time.perf_counter()
        segment()
        return time.perf_counter() - start


def host_view(memory: Memory) -> Array:
    """The bytes themselves."""
    start, block = memory.owner
    raw: Array = block[memory.address - start :][: memory.nbytes]
    return raw
