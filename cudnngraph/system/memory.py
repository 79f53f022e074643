"""The host's memory. The system promises more than it has and kills the process later, so we ask first."""

import ctypes
import mmap
import os
import re
import resource
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core.errors import OutOfMemoryError
from ..core.wording import show_bytes
from ..interchange.arrays import Array
from .cgroups import UNLIMITED, cgroup_room
from .files import system_text

LEAST_CHECKED_BYTES = 2**24  # asking takes half a millisecond, which must be small beside the work
RESERVED_BYTES = 2**26  # for all that is too small to be checked
DRAWN_BYTES = 12  # for each random number: NumPy draws it in float64, and it is then converted

SMALLER_DATA = "Use a smaller batch or image."
SMALLER_LAYERS = "Use fewer channels or features, or smaller kernels."

# By address. The system counts a page as free until it is first written.
_unwritten: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_mincore = ctypes.CDLL(None).mincore


def free_host_bytes() -> int:
    """What this process can still take, under the machine's, its cgroups' and its own limits."""
    return max(0, min(physical_room() - _promised_bytes(), _address_room()) - RESERVED_BYTES)


def require_room(what: str, nbytes: int, remedy: str, free_bytes: Callable[[], int] = free_host_bytes) -> None:
    if nbytes >= LEAST_CHECKED_BYTES and nbytes > (free := free_bytes()):
        raise OutOfMemoryError(f"{what} needs {show_bytes(nbytes)}, but {show_bytes(free)} is free. {remedy}")


def zero_pages(nbytes: int) -> Array:
    """Bytes on pages of their own, which count as taken from now on and go back to the system with the array."""
    pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
        pages.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(pages, np.uint8)
    _unwritten[block.ctypes.data] = block
    return block


def physical_room() -> int:
    available = _reported_bytes("/proc/meminfo", "MemAvailable")
    if available is None:
        available = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return min(available, cgroup_room())


def _address_room() -> int:
    """Under `ulimit -v` and `ulimit -d`."""
    room = UNLIMITED
    for kind, field in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            room = min(room, limit - (_reported_bytes("/proc/self/status", field) or 0))
    return room


def _promised_bytes() -> int:
    pages = 0
    for reference in _unwritten.valuerefs():
        if (block := reference()) is not None:
            resident = np.ones(-(-block.nbytes // mmap.PAGESIZE), np.uint8)
            _mincore(block.ctypes, ctypes.c_size_t(block.nbytes), resident.ctypes)
            missing = len(resident) - int(np.count_nonzero(resident & 1))
            if not missing:
                _unwritten.pop(block.ctypes.data, None)
            pages += missing
    return pages * mmap.PAGESIZE


def _reported_bytes(path: str, field: str) -> int | None:
    match = re.search(rf"^{field}:\s*(\d+) kB", system_text(Path(path)), re.MULTILINE)
    return 1024 * int(match[1]) if match else None
