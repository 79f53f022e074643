"""Copies between host and device that do not wait, through pinned memory."""

import threading
import weakref
from dataclasses import dataclass

import numpy as np

from ...interchange.arrays import Array
from ..interface import aligned
from .nvidia.driver import Event, Stream, pinned_bytes

# A staging buffer has room for this many of the largest write, which is a few steps' worth.
WRITES_PER_BUFFER = 8
LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES = 1 << 20, 256 << 20

MAILBOXES, MAILBOX_BYTES = 256, 1024


@dataclass(frozen=True)
class _Staging:
    bytes: Array
    drained: Event


class Uploader:
    """Fills one buffer while the device drains the other. It waits only when it is both buffers ahead."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._buffers: list[_Staging] = []  # the one being filled comes first
        self._outgrown: list[_Staging] = []  # copies from them may still be under way
        self._capacity = self._used = self._swaps = 0
        # A handle may be dropped with copies under way, into memory that another library shares.
        context, held = stream.context, (stream, self._buffers, self._outgrown)
        context.own(self, lambda held: context.api.cuStreamSynchronize(held[0].raw), held)

    def upload(self, address: int, data: Array) -> None:
        """`data` is flat bytes."""
        self._grow(data.nbytes)
        for first in range(0, data.nbytes, self._capacity):
            part = data[first : first + self._capacity]
            if self._used + part.nbytes > self._capacity:
                self._swap()
            staged = self._buffers[0].bytes[self._used : self._used + part.nbytes]
            staged[:] = part
            self._stream.upload(address + first, staged)
            self._used += aligned(part.nbytes)

    def _grow(self, nbytes: int) -> None:
        wanted = min(max(WRITES_PER_BUFFER * nbytes, LEAST_BUFFER_BYTES), MOST_BUFFER_BYTES)
        if wanted > self._capacity:
            capacity, context = 1 << (wanted - 1).bit_length(), self._stream.context
            larger = [_Staging(pinned_bytes(context, capacity), Event(context)) for _ in range(2)]
            self._outgrown += self._buffers
            self._buffers[:], self._capacity, self._used, self._swaps = larger, capacity, 0, 0

    def _swap(self) -> None:
        self._stream.record(self._buffers[0].drained)
        self._buffers.reverse()
        self._used = 0
        self._swaps += 1
        if self._swaps > 1:  # this one has been filled before
            self._buffers[0].drained.wait()
            self._outgrown.clear()


class EarlyUploader:
    """Copies on a stream of its own, beside the work that `stream` was given since the copy before."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._side = stream, Stream(stream.context)
        self._uploader = Uploader(self._side)
        self._reached, self._arrived = Event(stream.context), Event(stream.context)
        stream.record(self._reached)

    def upload(self, address: int, data: Array) -> None:
        self._side.wait(self._reached)
        self._stream.record(self._reached)
        self._uploader.upload(address, data)
        self._side.record(self._arrived)
        self._stream.wait(self._arrived)


class Download:
    """Bytes on their way to the host. Call it, from any thread, to get them."""

    __slots__ = ("__weakref__", "_arrived", "_bytes", "_lock")

    def __init__(self, pinned: Array, arrived: Event) -> None:
        self._bytes, self._lock = pinned, threading.Lock()
        self._arrived: Event | None = arrived

    def __call__(self) -> Array:
        with self._lock:
            if self._arrived:
                self._arrived.wait()
                self._bytes, self._arrived = self._bytes.copy(), None
            return self._bytes


@dataclass
class _Parcel:
    bytes: Array
    arrived: Event
    tenant: weakref.ref[Download] | None = None


class Downloader:
    """Small results, such as a step's loss, take turns in a ring of mailboxes.

    Large ones, such as gradients for other ranks, come in parcels that are kept, since pinning memory is slow.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._mailboxes: Array = np.empty((0, MAILBOX_BYTES), np.uint8)
        self._events: list[Event] = []
        self._tenants: dict[int, weakref.ref[Download]] = {}
        self._next = 0
        self._parcels: list[_Parcel] = []

    def download(self, address: int, nbytes: int) -> Download:
        context = self._stream.context
        if nbytes > MAILBOX_BYTES:
            parcel = self._free_parcel(nbytes)
            download = self._start(address, parcel.bytes[:nbytes], parcel.arrived)
            parcel.tenant = weakref.ref(download)
            return download
        if not len(self._mailboxes):
            self._mailboxes = pinned_bytes(context, MAILBOXES * MAILBOX_BYTES).reshape(MAILBOXES, -1)
        box = self._next
        if box == len(self._events):
            self._events.append(Event(context))
        elif box in self._tenants and (tenant := self._tenants[box]()):
            tenant()  # still wanted, so it moves out to ordinary memory
        download = self._start(address, self._mailboxes[box, :nbytes], self._events[box])
        self._tenants[box], self._next = weakref.ref(download), (box + 1) % MAILBOXES
        return download

    def _free_parcel(self, nbytes: int) -> _Parcel:
        capacity, context = 1 << (nbytes - 1).bit_length(), self._stream.context
        for parcel in self._parcels:
            if parcel.bytes.nbytes == capacity and not (parcel.tenant and parcel.tenant()):
                return parcel
        self._parcels.append(_Parcel(pinned_bytes(context, capacity), Event(context)))
        return self._parcels[-1]

    def _start(self, address: int, pinned: Array, arrived: Event) -> Download:
        self._stream.download(pinned, address)
        self._stream.record(arrived)
        return Download(pinned, arrived)
