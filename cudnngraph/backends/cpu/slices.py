"""Image-by-image scheduling: each thread takes a few samples at a time through the whole of forward and backward."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from ...core.lazy import cached_property
from ...graph import slicing, steps
from ...graph.operands import Dense, Operand, Output, operands
from ...interchange.arrays import Array
from ..interface import Algorithm, Backend, Task, WholeStep, aligned
from ..planning import MemoryPlan, make_tasks, plan_memory
from . import weights
from .machine import Launches, Machine, indices, launch

LEAST_ARENA_BYTES = 2**22  # a smaller step is in the cache as it is
CACHE_BYTES = (2**20, 2**22)  # a slice is offered to fit each
LEAST_FLOPS_PER_WEIGHT = 200  # of a slice, which packs every weight anew
MOST_WEIGHT_BYTES = 2**22  # more, and the weights of each slice push its activations out of the cache
MOST_ITEMS_PER_THREAD = 4


@dataclass(frozen=True)
class Slicing:
    whole: WholeStep
    samples: int  # in a slice
    lane: Backend  # with one thread
    threads: int

    @property
    def count(self) -> int:
        return next(operands(self.whole.steps)).dims[0] // self.samples

    @property
    def items(self) -> int:
        return min(self.count, MOST_ITEMS_PER_THREAD * self.threads)

    @cached_property
    def steps(self) -> list[steps.Step]:
        return slicing.sliced(self.whole.steps, self.samples)

    @cached_property
    def algorithms(self) -> list[Algorithm | None]:
        """Those of the whole batch, but for splitting among threads."""

        def alike(step: steps.ConvPass, chosen: Algorithm) -> Algorithm:
            offered = [each for each in self.lane.algorithms(step, 0, False) if each.bfloat16 <= chosen.bfloat16]
            return next((each for each in offered if each.name == chosen.name.replace("split", "direct")), offered[0])

        pairs = zip(self.steps, self.whole.algorithms, strict=True)
        return [alike(step, chosen) if isinstance(step, steps.ConvPass) and chosen else None for step, chosen in pairs]

    @cached_property
    def sums(self) -> list[Output]:
        """What the slices add up to: the parameters' gradients, with their betas, and the losses."""
        return list(slicing.batch_sums(self.steps).values())

    @cached_property
    def edges(self) -> dict[Dense, set[bool]]:
        """The user's arrays with a batch axis. False marks one that a slice takes in, and True one that it gives."""
        found: dict[Dense, set[bool]] = {}
        for step in self.steps:
            for each in filter(_is_edge, step.reads):
                found.setdefault(each, {False})
            for each in filter(_is_edge, step.writes):
                found.setdefault(each, set()).add(True)
        return found

    @cached_property
    def plan(self) -> MemoryPlan:
        """Of one thread's memory: the sums, the edges, then the arena."""
        spans, offset = {}, 0
        for each in (*(output.array for output in self.sums), *self.edges):
            spans[each.name] = offset, each.nbytes
            offset += aligned(each.nbytes)
        return plan_memory(self.lane, self.steps, MemoryPlan(spans, (), offset))

    @property
    def sum_bytes(self) -> int:
        return sum(aligned(output.array.nbytes) for output in self.sums)

    @property
    def lane_bytes(self) -> int:
        return self.plan.nbytes + aligned(max(each.workspace_bytes if each else 0 for each in self.algorithms))

    @property
    def algorithm(self) -> Algorithm:
        nbytes = self.threads * self.lane_bytes + self.items * self.sum_bytes
        return Algorithm(f"slices of {self.samples}", nbytes, recipe=self.samples)

    def lane_tasks(self, task: Task, thread: int) -> list[Task]:
        lane = task.workspace.slice(thread * self.lane_bytes, self.lane_bytes)
        workspace = lane.slice(self.plan.nbytes, lane.nbytes - self.plan.nbytes)
        return make_tasks(self.steps, self.algorithms, self.plan, task.memory, lane, workspace)

    def launches(self, task: Task, bodies: Sequence[int], machine: Machine) -> Launches:
        """`bodies` are the addresses of each thread's compiled `lane_tasks`."""
        size, start = self.sum_bytes // machine.dtype.itemsize, self.threads * self.lane_bytes
        total = task.workspace.slice(start, self.sum_bytes)
        others = task.workspace.slice(start + self.sum_bytes, (self.items - 1) * self.sum_bytes)
        edges = [(each, is_result) for each, ways in self.edges.items() for is_result in ways]
        transfers = [(task[each].address, *self.plan.spans[each.name], is_result) for each, is_result in edges]
        yield launch(
            "Slices",
            self.items,
            bodies=indices(bodies),
            lanes=task.workspace,
            lane_bytes=self.lane_bytes,
            transfers=indices(transfers),
            transfer_count=len(transfers),
            totals=total,
            size=size,
            slices=self.count,
            items=self.items,
        )
        yield from weights.sum_copies(total, others, self.items - 1, machine)
        sums = [(replace(each, alpha=1), self._places(each.array)) for each in self.sums]
        yield weights.move("UnpackGradients", task, total, sums)

    def _places(self, array: Dense) -> Array:
        """Of its elements, among the sums."""
        first = self.plan.spans[array.name][0] // array.dtype.itemsize
        return np.arange(first, first + array.size, dtype=np.int32)


def _is_edge(operand: Operand) -> TypeGuard[Dense]:
    return operand.batched and not operand.temporary


def _sliceable_batch(whole: WholeStep) -> int | None:
    unequal = any(isinstance(step, steps.ConvPass) and step.mask for step in whole.steps)  # in their slices' work
    return None if unequal else slicing.sliceable_batch(whole.steps)


def recall(whole: WholeStep, name: str, lane: Backend, threads: int) -> Algorithm | None:
    batch, named = _sliceable_batch(whole), re.fullmatch("slices of ([1-9][0-9]{0,9})", name)
    if batch and named and batch % (size := int(named[1])) == 0 and size < batch:
        return Slicing(whole, size, lane, threads).algorithm
    return None


def schedules(whole: WholeStep, lane: Backend, threads: int) -> list[Algorithm]:
    batch = _sliceable_batch(whole)
    arena_bytes = plan_memory(lane, whole.steps).nbytes if batch else 0
    filters = {each for step in whole.steps if isinstance(step, steps.ConvForward) for each in step.weights}
    if not batch or arena_bytes < LEAST_ARENA_BYTES or sum(each.nbytes for each in filters) > MOST_WEIGHT_BYTES:
        return []
    branches = [branch for step in whole.steps if isinstance(step, steps.ConvPass) for branch in step.group.branches]
    least = batch * LEAST_FLOPS_PER_WEIGHT * sum(math.prod(each.filter_dims) for each in branches)
    flops = sum(each.flops for each in branches)
    sizes = [
        size
        for size in range(1, batch // threads + 1)
        if batch % size == 0 and size < batch and size * flops >= least and _shares_well(batch // size, threads)
    ]
    fitting = ([size for size in sizes if arena_bytes * size <= cache * batch] or sizes[:1] for cache in CACHE_BYTES)
    return [Slicing(whole, size, lane, threads).algorithm for size in sorted({each[-1] for each in fitting if each})]


def _shares_well(slices: int, threads: int) -> bool:
    return slices % threads == 0 or slices >= MOST_ITEMS_PER_THREAD * threads
