"""The tuner's candidates for a whole step: an order for its launches, and a place for each of their buffers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....graph.arena import Lifetime, pack
from ....graph.steps import ConvPass, Host
from ...interface import Algorithm, Task, WholeStep, aligned
from ..actions import Convolve, Launch, Parallel
from ..convolution.catalogue import Catalogue
from . import ordering
from .ordering import Way
from .virtual import Buffer, Node, VirtualFrame, placed, uses

STREAMS = 8  # each has a cuDNN handle, and its own copy of the kernels that it runs
REST = 2  # turns before a buffer's memory is used again, so that its next user seldom has to wait


@dataclass(frozen=True)
class Schedule:
    """Buffers lie in the arena, which is the task's scratch, and overflow into its workspace."""

    nodes: Sequence[Node]
    streams: int
    buffers: Sequence[Buffer]
    offsets: Mapping[int, int]  # by buffer, if it is not an array outside
    arena_bytes: int

    @property
    def overflow(self) -> range:
        """The offsets that the workspace stands for."""
        spans = [(offset, offset + aligned(self.buffers[number].nbytes)) for number, offset in self.offsets.items()]
        starts, stops = zip(*[span for span in spans if span[1] > self.arena_bytes] or [(0, 0)], strict=True)
        return range(min(starts), max(stops))

    def bound(self, task: Task) -> Parallel:
        """The edges come from the real addresses, so they hold however memory is shared."""
        assert task.scratch.nbytes >= self.arena_bytes and task.workspace.nbytes >= len(self.overflow)
        starts = {n: task.memory[each.outside].address for n, each in enumerate(self.buffers) if each.outside}
        beyond = task.workspace.address - self.overflow.start
        for number, offset in self.offsets.items():
            fits = offset + aligned(self.buffers[number].nbytes) <= self.arena_bytes
            starts[number] = offset + (task.scratch.address if fits else beyond)
        spans = {number: (start, start + self.buffers[number].nbytes) for number, start in starts.items()}
        ranks = {edge: rank for rank, edge in enumerate(sorted({edge for span in spans.values() for edge in span}))}

        def used(node: Node) -> Iterator[tuple[Hashable, Hashable]]:
            for number, way in set(uses(node)):
                for stretch in range(*(ranks[edge] for edge in spans[number])):
                    yield stretch, (way, number) if way is Way.WRITE_PART else way
            if isinstance(node, Convolve) and node.engine.runs_alone:
                yield node.engine, Way.WRITE

        seats = ordering.seats(ordering.dependencies(map(used, self.nodes)), self.streams)
        return Parallel([placed(node, starts.__getitem__) for node in self.nodes], seats)


def schedules(whole: WholeStep, catalogue: Catalogue, arena_bytes: int) -> list[Algorithm]:
    """None if the host has a part in the step."""
    if any(isinstance(step, Host) or (isinstance(step, ConvPass) and step.mask) for step in whole.steps):
        return []
    pairs = zip(whole.steps, whole.algorithms, strict=True)
    frame = VirtualFrame()
    nodes = frame.lower(whole.steps, [catalogue.apart(step, each.recipe) if each else None for step, each in pairs])
    used = list(map(uses, nodes))
    # Copies and packed filters that were made early would only take up memory.
    levels = ordering.levels(ordering.dependencies(used), late=[isinstance(node, Launch) for node in nodes])

    def candidate(name: str, streams: int, turns: Sequence[tuple[int, int]], rest: int) -> Algorithm:
        order, lives = sorted(range(len(nodes)), key=turns.__getitem__), dict[int, Lifetime]()
        for node in order:
            for number, _ in used[node]:
                if not (buffer := frame.buffers[number]).outside:
                    first = lives[number].first if number in lives else turns[node][0]
                    lives[number] = Lifetime(aligned(buffer.nbytes), first, turns[node][0] + rest)
        offsets = dict(zip(lives, pack(list(lives.values()))[0], strict=True))
        schedule = Schedule([nodes[node] for node in order], streams, frame.buffers, offsets, arena_bytes)
        chosen = [each for each in whole.algorithms if each]
        flags = any(each.tf32 for each in chosen), all(each.deterministic for each in chosen)
        return Algorithm(name, len(schedule.overflow), *flags, recipe=schedule)

    in_order = [(node, node) for node in range(len(nodes))]
    return [candidate(f"{STREAMS} streams", STREAMS, levels, REST), candidate("1 stream", 1, in_order, 0)]
