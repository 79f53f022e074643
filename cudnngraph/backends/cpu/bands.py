"""Cutting a lattice into bands: pieces that fit the cache, and enough of them for the threads."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from ...core.checks import Dims
from .machine import Machine
from .taps import SparseSum

T = TypeVar("T")

BAND_BYTES = 256 * 1024  # of x and y together; half of a small L2 cache
LEAST_FLOPS = 1_000_000  # for an item: a few microseconds, well above the cost of handing it out
LEAST_PLACES = 48  # for a band, so that its tiles are mostly full
ITEMS_PER_THREAD = 4  # so that one that is held up is not waited for


def wanted_items(problem: SparseSum, machine: Machine) -> int:
    if machine.threads == 1 or problem.flops < LEAST_FLOPS:
        return 1
    worthwhile = problem.flops // (4 * LEAST_FLOPS * machine.threads)
    return machine.threads * max(1, min(ITEMS_PER_THREAD, worthwhile))


def boxes(problem: SparseSum, machine: Machine, at_least: int) -> list[Dims]:
    """Rows of the C++ struct Box that tile the lattice: `at_least` that many, unless they would be tiny."""
    pairs = zip(problem.positions, problem.channels, strict=True)
    nbytes = sum(count * machine.blocks(channels) for count, channels in pairs) * machine.block * machine.dtype.itemsize
    parts = max(at_least, -(-nbytes // BAND_BYTES))
    parts = max(1, min(parts, math.prod(problem.lattice) // LEAST_PLACES))
    if parts > machine.threads:
        parts -= parts % machine.threads
    ranges = []
    for size in problem.lattice:
        cuts = min(size, parts)
        ranges.append(list(itertools.pairwise(size * cut // cuts for cut in range(cuts + 1))))
        parts = -(-parts // cuts)
    return [tuple(pair[end] for end in (0, 1) for pair in box) for box in itertools.product(*ranges)]


def shared_out(things: Sequence[T], parts: int) -> list[Sequence[T]]:
    """At most `parts` runs of nearly equal length."""
    parts = min(parts, len(things))
    return [things[len(things) * part // parts : len(things) * (part + 1) // parts] for part in range(parts)]
