"""A captured graph: which of its nodes may run side by side, and an order to run them in."""

import dataclasses
import heapq
import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tests.simulated_gpu.state import Resource, require
from tests.simulated_gpu.streams import Work


@dataclass(eq=False)
class Graph(Resource):
    nodes: Sequence[Work]
    parents: Sequence[frozenset[int]]  # each is earlier than its child
    device: int

    def longest(self, cost=lambda node: 1):
        """Of all chains of dependent nodes."""
        ends = []
        for node, parents in zip(self.nodes, self.parents, strict=True):
            ends.append(cost(node) + max((ends[parent] for parent in parents), default=0))
        return max(ends, default=0)

    def check_races(self) -> None:
        """Nodes run one at a time here, so what they would do to each other in mid-run is looked for beforehand."""
        for later, before in enumerate(ancestors(self.parents)):
            if before.bit_count() < later:
                for earlier in (each for each in range(later) if not before >> each & 1):
                    _require_apart(self.nodes[earlier], self.nodes[later])

    def shuffled(self, seed: int) -> list[Work]:
        """By random priority, so that a node may lag far behind. Together they take as long as the slowest chain."""
        rank, waiting = random.Random(seed).random, [len(each) for each in self.parents]
        children: list[list[int]] = [[] for _ in self.nodes]
        for node, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(node)
        ready, order = sorted((rank(), node) for node, count in enumerate(waiting) if not count), []
        while ready:
            _, node = heapq.heappop(ready)
            seconds = 0.0 if order else self.longest(lambda work: work.seconds)
            order.append(dataclasses.replace(self.nodes[node], seconds=seconds))
            for child in children[node]:
                waiting[child] -= 1
                if not waiting[child]:
                    heapq.heappush(ready, (rank(), child))
        return order


def ancestors(parents: Sequence[frozenset[int]]) -> list[int]:
    """Of each node, as bits."""
    found: list[int] = []
    for own in parents:
        found.append(0)
        for parent in own:
            found[-1] |= found[parent] | 1 << parent
    return found


def _require_apart(a: Work, b: Work) -> None:
    racing = f"nothing orders {a.label} and {b.label}"
    for resource in a.holds:
        require(resource not in b.holds, f"{racing}, which both use {resource.label}")
    for writer, other in ((a, b), (b, a)):
        for written, used in itertools.product(writer.writes, (*other.writes, *other.reads)):
            shared = np.shares_memory(written.stored, used.stored)
            require(not shared, f"{racing}, and {written.name} overlaps {used.name}")
