"""Training batches, cut on the device from the pages that it holds."""

import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ..backends.interface import Memory, Segment
from ..backends.planning import make_tasks, plan_memory
from ..core.flags import DataType
from ..graph.cropping import Crop, Cutting
from ..graph.operands import Dense
from ..graph.random_numbers import normal_quantiles
from ..interchange.arrays import Array
from ..runtime.batch import Batch, Pending
from ..runtime.handle import Handle, using
from ..runtime.tensor import Tensor
from ..system.cores import usable_cores
from .ahead import map_ahead
from .crops import Crops, Pages
from .sampling import Sampler, Tickets

MOST_HELD = 2**31 - 1  # elements, which a row counts in 32 bits
DESCRIBED_STEPS = 64  # at once, since describing one takes as many calls to NumPy
WORTH_A_THREAD = 0.01  # seconds for those. Less is hidden by the steps that the device has yet to run
MOST_THREADS = 8
UPLOAD_ELEMENTS = 2**20  # pages go to the device in parts of this size, to make few copies and pin little memory


class _Program(NamedTuple):
    rows: Memory
    run: Segment


class Feed:
    """If the pages do not fit on the device, threads pick the parts that each step reads. The batches are the same."""

    def __init__(self, handle: Handle, pages: Pages, sampler: Sampler, describe: Callable[[Tickets], Crops]) -> None:
        self._handle, self._pages, self._sampler, self._describe = handle, pages, sampler, describe
        self._planes = len(pages.planes(sampler.images[0], (slice(0, 1),) * pages.sizes.shape[1]))
        counts = np.zeros(len(pages.sizes), np.int64)
        self._used = np.arange(len(counts)).reshape(pages.copies, -1)[:, np.sort(sampler.images)].ravel()
        counts[self._used] = self._planes * pages.sizes[self._used].prod(axis=1)
        self._starts = np.cumsum(counts) - counts
        self._programs: dict[object, _Program] = {}
        self._parcels: list[Memory] = []  # one is filled while the other is read
        with using(handle) as backend:
            self._backend, self._quantiles = backend, backend.allocate(normal_quantiles().nbytes)
            backend.write(self._quantiles, normal_quantiles())
            fits = counts.sum() <= min(MOST_HELD, backend.room_for_data() // 4)
            self._held = self._hold(int(counts.sum())) if fits else None

    def batches(self, start: int, count: int, own: range) -> Generator[Batch, None, None]:
        """The `own` part of each `count` samples, without end, from sample number `start`."""
        steps = DESCRIBED_STEPS if self._held else 1
        chosen = (np.arange(steps)[:, None] * count + np.array(own, int)).ravel()
        tickets = (each[chosen] for each in self._sampler.tickets(start, steps * count))
        began, described = time.thread_time(), partial(self._described, steps)
        first = described(next(tickets))
        slow = not self._held or time.thread_time() - began > WORTH_A_THREAD
        yield from first
        threads = min(MOST_THREADS, max(usable_cores() - 1, 1))
        with closing(
            map_ahead(described, tickets, threads) if slow else (described(each) for each in tickets)
        ) as coming:
            for batches in coming:
                yield from batches

    def _described(self, steps: int, tickets: Tickets) -> list[Batch]:
        crops, count = self._describe(tickets), len(tickets) // steps
        if self._held:
            pages = crops.tickets.images
            pixels, rows = None, crops.rows(self._starts[pages], self._pages.sizes[pages], crops.origins)
        else:
            pixels, rows = crops.packed(self._pages)
        shapes = {role: view.shape(count, crops.size) for role, view in crops.views.items()}
        cuttings = tuple(crops.cuttings.items())

        def batch(own: slice) -> Batch:
            def values(role: str) -> Array:  # only to explain a loss that is not finite
                return np.asarray(getattr(self._describe(tickets[own]).on_host(self._pages), role)[0])

            pending = {role: [Pending(shape, partial(values, role))] for role, shape in shapes.items()}
            labels = {"target": [crops.target[own]]} if isinstance(crops.target, np.ndarray) else {}
            return Batch(**pending, **labels, make=partial(self._make, cuttings, pixels, rows[own]))

        return [batch(slice(step * count, step * count + count)) for step in range(steps)]

    def _make(
        self,
        cuttings: tuple[tuple[str, Cutting], ...],
        pixels: Array | None,
        rows: Array,
        tensor_for: Callable[[str], Tensor],
    ) -> None:
        """The caller holds the handle's lock."""
        pages = self._held or self._send(pixels, len(rows) * self._planes * math.prod(cuttings[0][1].size))
        tensors = {role: tensor_for(role) for role, _ in cuttings}
        key = pages.address, cuttings, *(each._memory.address for each in tensors.values())
        if not (program := self._programs.get(key)):
            program = self._programs[key] = self._compile(dict(cuttings), pages, rows, tensors)
        self._backend.write(program.rows, rows)
        program.run()

    def _send(self, pixels: Array | None, most: int) -> Memory:
        assert pixels is not None
        if not self._parcels or self._parcels[0].nbytes < 4 * most:
            self._parcels = [self._backend.allocate(4 * most) for _ in range(2)]
            self._backend.synchronize()  # or their zeros might come after the first copies
        self._parcels.reverse()
        self._backend.write_ahead(self._parcels[0].slice(0, pixels.nbytes), pixels)
        return self._parcels[0]

    def _compile(
        self, cuttings: Mapping[str, Cutting], pages: Memory, rows: Array, tensors: Mapping[str, Tensor]
    ) -> _Program:
        backend, memory = self._backend, {role: tensor._memory for role, tensor in tensors.items()}
        memory |= {"pages": pages, "quantiles": self._quantiles, "rows": backend.allocate(rows.nbytes)}
        given = [Dense(name, (memory[name].nbytes // 4,), DataType.FLOAT32) for name in ("pages", "quantiles")]
        table, steps = Dense("rows", (len(rows), rows.itemsize // 4), DataType.INT32), []
        for role, cutting in cuttings.items():
            y = Dense(role, (len(rows), len(cutting.planes), *cutting.size), tensors[role].descriptor.dtype)
            assert y.nbytes == memory[role].nbytes
            steps.append(Crop("crops", given[0], given[1], table, cutting, y))
        nothing = backend.allocate(0)
        tasks = make_tasks(steps, [None] * len(steps), plan_memory(backend, steps), memory, nothing, nothing)
        return _Program(memory["rows"], backend.compile(tasks))

    def _hold(self, elements: int) -> Memory:
        held, filled, waiting = self._backend.allocate(4 * elements), 0, list[Array]()
        for image in self._used.tolist():
            waiting.append(self._pages.planes(image, tuple(map(slice, repeat(0), self._pages.sizes[image].tolist()))))
            end = int(self._starts[image]) + waiting[-1].size
            if end - filled >= UPLOAD_ELEMENTS or end == elements:
                joined = np.concatenate(waiting, axis=None, dtype=np.float32)
                for part in np.split(joined, range(UPLOAD_ELEMENTS, joined.size, UPLOAD_ELEMENTS)):
                    self._backend.write(held.slice(4 * filled, part.nbytes), part)
                    filled += part.size
                waiting = []
        return held
