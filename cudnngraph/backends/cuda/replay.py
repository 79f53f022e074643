"""Work that is captured once as a CUDA graph, and then replayed."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ...core.errors import DeviceError, OutOfMemoryError
from ...core.integers import ceil_div
from .actions import Seat, Sparse
from .nvidia.driver import Event, Graph, Stream, pinned_bytes

Call = Callable[[], None]


def run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


class Replay:
    """`calls` only put work on the stream.

    A library may set itself up on first use in a way that no capture allows. So a capture that fails is tried
    once more, after the first run.
    """

    def __init__(self, stream: Stream, calls: Sequence[Call]) -> None:
        self._stream, self._enqueue = stream, partial(run_all, calls)
        self._graph: Graph | None = None
        self._retry = bool(calls)
        with suppress(DeviceError, OutOfMemoryError):
            self._graph = stream.capture(self._enqueue) if calls else None

    def __call__(self) -> None:
        if self._graph:
            self._graph.launch(self._stream)
            return
        self._enqueue()
        if self._retry:
            self._retry = False
            try:
                self._graph = self._stream.capture(self._enqueue)
            except (DeviceError, OutOfMemoryError) as error:
                message = f"CUDA graph capture failed, so the work runs uncaptured, and slower: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)


class Forked:
    """Calls on several streams, in order by events. A capture of the first stream takes in the others."""

    def __init__(self, streams: Sequence[Stream], calls: Sequence[Call], seats: Sequence[Seat]) -> None:
        self._streams, self._nodes = streams, list(zip(calls, seats, strict=True))
        self._done = {node: Event(streams[0].context) for node in {node for seat in seats for node in seat.waits}}
        self._border = Event(streams[0].context)  # a wait takes the latest record, so one serves every fork and join

    def __call__(self) -> None:
        origin, *others = self._streams
        origin.record(self._border)
        try:
            for stream in others:
                stream.wait(self._border)
            for node, (call, seat) in enumerate(self._nodes):
                for parent in seat.waits:
                    self._streams[seat.stream].wait(self._done[parent])
                call()
                if node in self._done:
                    self._streams[seat.stream].record(self._done[node])
        finally:
            for stream in others:
                stream.record(self._border)
                origin.wait(self._border)


class SparseReplay:
    """Waits for the count of a region's pixels, and runs as much as that calls for."""

    def __init__(self, stream: Stream, sparse: Sparse, replays: Sequence[Replay]) -> None:
        self._stream, self._sparse = stream, sparse
        self._before, self._each, self._after, self._dense = replays
        self._count = pinned_bytes(stream.context, 4).view(np.int32)

    def __call__(self) -> None:
        self._stream.download(self._count, self._sparse.count)
        self._stream.synchronize()
        count = int(self._count[0])
        if count > self._sparse.most:
            self._dense()
        else:
            run_all([self._before, *[self._each] * ceil_div(count, self._sparse.chunk), self._after])
