"""Map, Reduce, Load and Store, as the stages of native/kernels/walk.h. Neighbours share one pass over memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...core.flags import DataType, Layout
from ...core.integers import ceil_div
from ...graph.operands import Applied, Dense, Input, Noise, Operand, Output, Slot, Space, map_operands
from ...graph.steps import Combine, Load, Map, Reduce, Step, Store
from ...interchange.arrays import Array
from ..interface import Memory, Task
from .machine import Launch, Launches, Machine, address, indices, launch
from .weights import output_row

RUN, BUFFER_PACKS = 128, 32 * 128  # as in walk.h. No step needs half of the buffers
MOST_STAGES = 32  # beyond which a walk takes no further step
MOST_RESULTS = 4  # of a formula
TALLY_DOUBLES = 3
TALLIES_PER_ITEM = 256  # of a total
STREAMED_BYTES = 2**21  # a smaller array may well be in the cache when it is next read


class Place(NamedTuple):
    """As in walk.h."""

    array: int
    offset: int
    row: int
    block: int
    position: int
    ahead: int = 0


class Access(NamedTuple):
    memory: Memory
    writes: bool
    pattern: object  # accesses of one pattern touch an element in the same run, so they keep their order. Or None

    def collides(self, other: "Access") -> bool:
        a, b = self.memory, other.memory
        overlap = a.address < b.address + b.nbytes and b.address < a.address + a.nbytes
        in_step = self.pattern is not None and (a.address, self.pattern) == (b.address, other.pattern)
        return overlap and (self.writes or other.writes) and not in_step


@dataclass(frozen=True)
class Route:
    """How a step's space is cut up. It depends on nothing else, so that neither does the order of a sum."""

    space: Space
    by_samples: bool  # a row is a sample, and not the whole batch of single pixels
    across_channels: bool  # an item takes every block, and each step is a phase
    folds_channels: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, step: Step) -> "Route | None":
        if not isinstance(step, Map | Load | Store):
            return None
        space = step.space if isinstance(step, Map) else Space.of(step.x)
        pixels, leaves = space._replace(channels=1), step.leaves if isinstance(step, Map) else []
        statistics = any(isinstance(each, Dense) and each.temporary and Space.of(each) == pixels for each in leaves)
        across = (
            statistics and space.pixels > 1 and any(isinstance(each, Slot) for each in leaves)
        )  # as in a layer norm
        if not isinstance(step, Reduce):
            return cls(space, space.pixels > 1, across)
        per_pixel = step.kept == pixels != Space() and step.combine is not Combine.MOMENTS
        return cls(space, space.pixels > 1 or (step.kept.samples > 1 and not per_pixel), per_pixel or across, per_pixel)

    def serves(self, step: Step, own: "Route") -> bool:
        """A Map has no sums, so it can take another route than its own."""
        if self.across_channels and type(step) is Map and self.by_samples == own.by_samples:
            return own.space in (self.space, self.space._replace(channels=1))
        return self == own


def gathered(tasks: Sequence[Task], machines: Mapping[DataType, Machine]) -> Iterator["Task | Walk"]:
    """The tasks in order, with each run of them that can share a walk as one."""
    walk = None
    for task in (_across_lanes(each, machines) for each in tasks):
        route = Route.of(task.step)
        if walk and not (route and walk.route.serves(task.step, route) and walk.can_take(task)):
            yield walk
            walk = None
        if route:
            walk = walk or Walk(route, machines[task.step.writes[0].dtype])
            walk.take(task, route)
        else:
            yield task
    if walk:
        yield walk


def _across_lanes(task: Task, machines: Mapping[DataType, Machine]) -> Task:
    """A loss on one channel would use one lane. Its dense arrays can be seen as having a channel for each."""
    step = task.step
    if not isinstance(step, Reduce) or step.space.channels > 1 or step.kept != Space():
        return task
    block = machines[step.writes[0].dtype].block
    positions, left = divmod(step.space.samples * step.space.pixels, block)
    whole = [each for each in (*step.leaves, *step.outputs) if each is not None and Space.of(each) != Space()]
    orders = {each.broadcast_strides if isinstance(each, Dense) else None for each in whole}
    if left or orders != {step.space.strides()}:
        return task

    def spread(each: Operand) -> Operand:
        if isinstance(each, Dense) and each in whole:
            return replace(each, dims=(1, block, positions), layout=Layout.NHWC)
        return each

    return replace(task, step=map_operands(step, spread))


def _accesses(task: Task, route: Route) -> list[Access]:
    step = task.step
    totals = [each.array for total in step.totals for each in total] if isinstance(step, Reduce) else []

    def pattern(operand: Operand) -> object:
        whole = Space.of(operand) == route.space and operand not in totals
        per_pixel = route.across_channels and Space.of(operand) == route.space._replace(channels=1)
        return (Slot if isinstance(operand, Slot) else operand.broadcast_strides) if whole or per_pixel else None

    touched = (False, step.reads), (True, step.writes)
    return [Access(task[each], writes, pattern(each)) for writes, operands in touched for each in operands]


class Walk:
    """The stages of some steps that have one route."""

    def __init__(self, route: Route, machine: Machine) -> None:
        self.route, self.machine = route, machine
        self._stages: list[Launch] = []
        self._phases: list[tuple[int, int]] = []  # the first stage of each, and its channels
        self._totals: list[Launch] = []  # these follow the walk
        self._accesses: list[Access] = []
        self._delivered: dict[Dense, tuple[Place, int]] = {}  # still in the cache; with the number of the stage
        self._constants: list[Array] = []
        self._packs = 0  # of the buffers, taken so far
        samples, self._channels, pixels = route.space
        rows, self._length = (samples, pixels) if route.by_samples else (1, samples)
        self._item_blocks = machine.blocks(self._channels) if route.across_channels else 1
        chunk = machine.chunk(samples * pixels, least=max(1, 16 * RUN // self._item_blocks))
        self._segment_length = ceil_div(self._length, ceil_div(self._length, chunk) * RUN) * RUN
        self._segments = rows * ceil_div(self._length, self._segment_length)
        self._item_segments = max(1, chunk // self._length)

    def can_take(self, task: Task) -> bool:
        has_room = self._packs <= BUFFER_PACKS // 2 and len(self._stages) < MOST_STAGES
        return has_room and not any(new.collides(old) for new in _accesses(task, self.route) for old in self._accesses)

    def take(self, task: Task, own: Route) -> None:
        self._accesses += _accesses(task, self.route)
        if self.route.across_channels or not self._phases:
            self._channels, self._packs, self._delivered = own.space.channels, 0, {}
            self._phases.append((len(self._stages), self._channels))
        match step := task.step:
            case Load() if step.x in self._delivered:
                self._map(Map(step.layer, "multiply", (step.x, step.alpha), (step.y,)), task)
            case Load():
                self._strided("Fetch", self._destination(step.y, task), step.x, array=task[step.x], alpha=step.alpha)
            case Store():
                self._deliver(self._slot(step.x, task), step.y, task)
            case Reduce():
                fold = self._fold_channels if own.folds_channels else self._fold_positions
                fold(step, self._map(step, task), task)
            case Map():
                self._map(step, task)

    def launches(self) -> Launches:
        blocks, (firsts, channels) = self.machine.blocks(self.route.space.channels), zip(*self._phases, strict=True)
        phases = indices(list(zip(firsts, (*firsts[1:], len(self._stages)), channels, strict=True)))
        names = "length", "segment_length", "segments", "item_segments", "item_blocks"
        sizes = {name: getattr(self, f"_{name}") for name in names} | {"blocks": blocks, "phase_count": len(phases)}
        items = ceil_div(self._segments, self._item_segments) * blocks // self._item_blocks
        yield Launch("Walk", items, sizes | {"phases": phases}, self._constants, self._stages)
        yield from self._totals

    def _map(self, step: Map, task: Task) -> list[Place]:
        """Gives the places of the terms that follow the outputs."""
        sources = [self._source(each, task) for each in step.inputs]
        if step.formula == "copy" and not step.outputs:
            return sources
        terms = step.totals[: 1 if step.combine is Combine.MOMENTS else None] if isinstance(step, Reduce) else ()
        results = [self._destination(each, task) if isinstance(each, Slot) else self._buffer() for each in step.outputs]
        results += [self._buffer() for _ in terms]
        unwanted = Place(0, (BUFFER_PACKS - RUN) * self.machine.block, 0, 0, self.machine.block)
        self._stage(step.formula, *sources, *results, *[unwanted] * MOST_RESULTS)
        for output, place in zip(step.outputs, results, strict=False):
            if isinstance(output, Dense):
                self._deliver(place, Output(output), task)
        return results[len(step.outputs) :]

    def _fold_channels(self, step: Reduce, terms: Sequence[Place], task: Task) -> None:
        sizes = {"length": self._length, "channels": self._channels}
        for term, destinations in zip(terms, step.totals, strict=True):
            for each in destinations:
                output = {"total": task[each.array], "alpha": each.alpha, "beta": each.beta}
                self._stage(f"FoldChannels {step.combine.name}", term, self._buffer(), **output, **sizes)

    def _fold_positions(self, step: Reduce, terms: Sequence[Place], task: Task) -> None:
        kept, rows, doubles = step.kept, [], replace(self.machine, dtype=DataType.FLOAT64)
        tally_segments = 1 if kept.samples > 1 else self._item_segments
        parts, blocks = ceil_div(self._segments, tally_segments) // kept.samples, self.machine.blocks(self._channels)
        for index, destinations in enumerate(step.totals):
            is_variance = index == len(terms)
            if not is_variance and (destinations or step.combine is Combine.MOMENTS):
                tallies = doubles.zeros(kept.samples * parts * blocks * TALLY_DOUBLES * self.machine.block)
                arguments = {"tallies": tallies, "tally_segments": tally_segments, "blocks": blocks}
                self._stage(f"FoldPositions {step.combine.name}", terms[index], **arguments)
            rows += [(*output_row(task, each), address(task, tallies), is_variance) for each in destinations]
        count, chunk = kept.samples * self.machine.blocks(kept.channels), ceil_div(TALLIES_PER_ITEM, parts)
        sizes = {"count": count, "parts": parts, "channels": self._channels, "keeps_channels": kept.channels > 1}
        table = {"destinations": indices(rows), "destination_count": len(rows), "combine": step.combine}
        self._totals.append(launch("Totals", ceil_div(count, chunk), chunk=chunk, **sizes, **table))

    def _source(self, value: Input, task: Task) -> Place:
        if isinstance(value, Applied):
            sources, result = [self._source(each, task) for each in value.inputs], self._buffer()
            self._stage(value.formula, *sources, result)
            return result
        block, size = self.machine.block, Space.of(value)
        if isinstance(value, Slot) and size.channels == self._channels:
            return self._slot(value, task)
        if isinstance(value, Dense) and value in self._delivered:
            place, number = self._delivered[value]
            stage, streams = self._stages[number], value.nbytes >= STREAMED_BYTES
            self._stages[number] = replace(stage, arguments={**stage.arguments, "streams": streams})
            return place
        if not isinstance(value, Slot | Dense | Noise):
            with np.errstate(over="ignore"):
                self._constants.append(np.resize(value, size.channels + block).astype(self.machine.dtype.storage))
            return Place(address(task, self._constants[-1]), 0, 0, block * (size.channels > 1), 0)
        row, channel, position = self._strides(value)
        if isinstance(value, Dense) and value.dtype.is_real and (channel, position, size.channels % block) == (1, 0, 0):
            return Place(task[value].address, 0, row, block, 0)  # it is in Packs as it lies
        place = self._buffer(varies=position != 0)
        if isinstance(value, Noise):
            self._strided("Draw", place, value, key=np.uint64(value.key).view(np.int64), draws=task[value.draws])
        else:
            self._strided("Fetch" if value.dtype.is_real else "FetchLabels", place, value, array=task[value], alpha=1)
        return place

    def _destination(self, slot: Slot, task: Task) -> Place:
        """The arena may have given it the memory of a slot that was delivered."""
        place = self._slot(slot, task)
        self._delivered = {array: kept for array, kept in self._delivered.items() if kept[0] != place}
        return place

    def _deliver(self, place: Place, output: Output, task: Task) -> None:
        self._delivered.pop(output.array, None)
        if (output.alpha, output.beta) == (1, 0):
            self._delivered[output.array] = place, len(self._stages)
        scalars = {"alpha": output.alpha, "beta": output.beta, "streams": False}
        self._strided("Deliver", place, output.array, array=task[output.array], **scalars)

    def _slot(self, slot: Slot, task: Task) -> Place:
        row, _, position = self._strides(slot)
        plane = self.machine.slot_plane(slot)
        ahead = plane if self._item_blocks > 1 else RUN * position
        return Place(task[slot].address, 0, row, plane, position, ahead * (position > 0))

    def _buffer(self, varies: bool = True) -> Place:
        place = Place(0, self._packs * self.machine.block, 0, 0, self.machine.block * varies)
        self._packs += RUN if varies else self.machine.lanes // self.machine.block
        return place

    def _strides(self, value: Operand | Noise) -> tuple[int, int, int]:
        """Of a row, a channel and a position. A slot's channels are either read as Packs, or only one."""
        size = Space.of(value)
        if isinstance(value, Slot):
            sample, channel, pixel = (self.machine.block * each for each in size._replace(channels=1).strides())
        else:
            sample, channel, pixel = value.broadcast_strides if isinstance(value, Dense) else size.strides()
        return (sample, channel, pixel) if self.route.by_samples else (0, channel, sample)

    def _strided(self, kernel: str, place: Place, value: Operand | Noise, /, **arguments: Any) -> None:
        strides = dict(zip(("row", "channel", "position"), self._strides(value), strict=True))
        self._stage(kernel, place, **strides, **arguments)

    def _stage(self, kernel: str, /, *places: Place, **arguments: Any) -> None:
        self._stages.append(launch(kernel, 0, places=indices(list(places)), **arguments))
