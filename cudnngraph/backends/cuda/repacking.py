"""One launch that packs the filters of many layers, and one that unpacks their gradients."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from ...graph.steps import Step
from .actions import MOST_BLOCKS, Action, Launch, Repack, blocks
from .arguments import Table

MOST_PLACEMENTS = 1024  # in one launch


def hoisted(lowered_steps: Iterable[tuple[Step, Sequence[Action]]]) -> Iterator[Action]:
    """The steps' actions, with the filters that last packed as early as they can be, and unpacked as late."""
    actions, movable, written, unfinished = list[Action](), list[Repack](), set[str](), set[str]()
    for step, lowered in lowered_steps:
        reads, writes = ({each.name for each in way if not each.batched} for way in (step.reads, step.writes))
        repacks = [each for each in lowered if isinstance(each, Repack) and each.lasts]
        if unfinished & (reads | writes) or (repacks and written & reads):
            yield from _surrounded(actions, movable)
            actions, movable, written, unfinished = [], [], set(), set()
        written |= writes
        unfinished |= writes if repacks else set()
        movable += repacks
        actions += [each for each in lowered if not (isinstance(each, Repack) and each.lasts)]
    yield from _surrounded(actions, movable)


def _surrounded(actions: Sequence[Action], repacks: Sequence[Repack]) -> Iterator[Action]:
    yield from launches([each for each in repacks if not each.unpacks])
    yield from actions
    yield from launches([each for each in repacks if each.unpacks])


def launches(repacks: Sequence[Repack]) -> Iterator[Launch]:
    for (unpacks, dtype), alike in itertools.groupby(repacks, lambda each: (each.unpacks, each.dtype)):
        sized = [(placement, each.elements) for each in alike for placement in each.placements]
        for first in range(0, len(sized), MOST_PLACEMENTS):
            placements, sizes = zip(*sized[first : first + MOST_PLACEMENTS], strict=True)
            grid = blocks(max(sizes), MOST_BLOCKS // len(placements)), len(placements)
            kernel = "filters.unpack_filters" if unpacks else "filters.pack_filters"
            yield Launch(kernel, dtype, grid, (Table(placements),))
