"""Device and pinned memory, as mappings of the host's with guard bytes and dead pages round each."""

import bisect
import ctypes
import functools
import mmap
import os
from dataclasses import dataclass

import numpy as np

from tests.simulated_gpu.state import Resource, Violation, require

NAN_BYTE = 0xFF  # a NaN in every floating-point type
_GUARD = b"\xad\x7f"  # a signalling NaN in float32, so even `x *= 1` changes it
_FRONT_GUARD = 768  # leaves an address aligned to 256 bytes, as promised, and no better
_BACK_GUARD = 256  # at least: it runs to the end of the page
_DEAD_ZONE = 1 << 20
_NAN_FILE_BYTES = 16 << 20
_MAP_FIXED, _MAP_NORESERVE, _PROT_NONE = 0x10, 0x4000, 0
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


@functools.cache
def _mmap():
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_ssize_t
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function


def _map(address: int, nbytes: int, protection: int, file: int = -1) -> int:
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE
    flags |= (_MAP_FIXED if address else 0) | (mmap.MAP_ANONYMOUS if file < 0 else 0)
    mapped = _mmap()(address, nbytes, protection, flags, file, 0)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), f"The simulated GPU cannot map {nbytes} bytes")
    return mapped


@functools.cache
def _nan_file() -> int:
    """Mapped copy-on-write, it gives gigabytes of NaN that cost nothing until they are written."""
    file = os.memfd_create("nan")
    with open(file, "wb", closefd=False) as writer:
        writer.write(bytes([NAN_BYTE]) * _NAN_FILE_BYTES)
    return file


def host_bytes(address: int, nbytes: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


@dataclass(eq=False)
class Allocation(Resource):
    nbytes: int
    device: int | None  # None for pinned memory

    def __post_init__(self) -> None:
        self._length = -(-(_FRONT_GUARD + self.nbytes + _BACK_GUARD) // mmap.PAGESIZE) * mmap.PAGESIZE
        self._start = _map(0, self._length + 2 * _DEAD_ZONE, _PROT_NONE) + _DEAD_ZONE
        for offset in range(0, self._length, _NAN_FILE_BYTES):
            _map(self._start + offset, min(_NAN_FILE_BYTES, self._length - offset), _READ_WRITE, _nan_file())
        self.address = self._start + _FRONT_GUARD
        self.end = self.address + self.nbytes
        back = self._start + self._length - self.end
        pattern = _GUARD * mmap.PAGESIZE
        self._guards = [
            ((ctypes.c_char * length).from_address(address), pattern[:length])
            for address, length in ((self._start, _FRONT_GUARD), (self.end, back))
        ]
        self._set_guards()

    def _set_guards(self) -> None:
        for memory, guard in self._guards:
            memory.raw = guard

    def check_guards(self, culprit: str) -> None:
        for memory, guard in self._guards:
            if memory.raw != guard:
                self._set_guards()  # so that it is reported once
                raise Violation(f"{culprit} wrote outside {self.label}")

    def unmap(self) -> None:
        """Give the pages back but keep the addresses, so that a stale pointer always faults."""
        self._guards = []
        _map(self._start, self._length, _PROT_NONE)


class Memory:
    """Every allocation of a simulation, freed ones too, by address."""

    def __init__(self) -> None:
        self._sorted: list[Allocation] = []
        self.live: dict[int, Allocation] = {}

    def allocate(self, nbytes: int, device: int | None) -> Allocation:
        kind = "pinned" if device is None else "device"
        allocation = Allocation(f"{kind} allocation {len(self._sorted)} of {nbytes} bytes", nbytes, device)
        bisect.insort(self._sorted, allocation, key=lambda each: each.address)
        self.live[allocation.address] = allocation
        return allocation

    def used(self, device: int) -> int:
        return sum(each.nbytes for each in list(self.live.values()) if each.device == device)

    def containing(self, address: int) -> Allocation | None:
        """The allocation that `address` is in, or just past."""
        index = bisect.bisect_right(self._sorted, address, key=lambda each: each.address)
        return self._sorted[index - 1] if index and address <= self._sorted[index - 1].end else None

    def claim(self, what: str, address: int | None, nbytes: int, device: int | None, alignment: int = 1):
        """The allocation that holds a range, which must be live, aligned, and on that device."""
        allocation = self.containing(address or 0)
        require(allocation, f"{what} is at {address or 0:#x}, in no allocation")
        require(allocation.alive, f"{what} is in {allocation.label}, which was freed")
        require(allocation.device == device, f"{what} is in {allocation.label}, not on device {device}")
        excess = address + nbytes - allocation.end
        require(excess <= 0, f"{what} runs {excess} bytes past the end of {allocation.label}")
        require(address % alignment == 0, f"{what} is at {address:#x}, not aligned to {alignment} bytes")
        return allocation
