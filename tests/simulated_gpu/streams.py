"""Queues of deferred work, and the order in which a synchronisation runs them."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tests.simulated_gpu.operands import Operand
from tests.simulated_gpu.state import Resource, require

_serials = itertools.count()


@dataclass
class Work:
    label: str
    run: Callable[[], object]
    seconds: float = 0.0
    uses: Sequence[Resource] = ()
    holds: Sequence[Resource] = ()  # nothing that may run beside it may hold them too
    reads: Sequence[Operand] = ()  # known only of cuDNN's calls
    writes: Sequence[Operand] = ()

    def check_alive(self) -> None:
        for resource in self.uses:
            require(resource.alive, f"{self.label} uses {resource.label}, which was freed")


@dataclass(eq=False)
class Capture:
    origin: "Stream"
    relaxed: bool
    thread: int = field(default_factory=threading.get_ident)
    nodes: list[Work] = field(default_factory=list)
    parents: list[frozenset[int]] = field(default_factory=list)  # of each node
    invalidated: bool = False


@dataclass(eq=False)
class Mark:
    """A place in a stream's queue. `clock` is the stream's time there, once it has been reached."""

    stream: "Stream"
    position: int
    clock: float | None = None


@dataclass
class _Entry:
    work: Work | None
    after: Mark | None
    mark: Mark
    serial: int


@dataclass(eq=False)
class Stream(Resource):
    device: int
    capture: Capture | None = None
    frontier: frozenset[int] = frozenset()  # the nodes of that capture which the next must follow
    clock: float = 0.0
    before_last_graph: int = 0  # the position at which the latest graph was launched
    queue: deque[_Entry] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self.end = Mark(self, 0, 0.0)

    def enqueue(self, work: Work | None, after: Mark | None = None) -> None:
        self.end = Mark(self, self.end.position + 1)
        self.queue.append(_Entry(work, after, self.end, next(_serials)))

    def run_next(self) -> None:
        entry = self.queue.popleft()
        if entry.after:
            self.clock = max(self.clock, entry.after.clock)
        if entry.work:
            self.clock += entry.work.seconds
        entry.mark.clock = self.clock
        if entry.work:
            entry.work.run()


def reach(marks: Sequence[Mark]) -> None:
    """Run the work that the marks depend on, and no other.

    Of the streams that may go next, the one whose work was enqueued last does. Work that relies on the
    host's order of calls, without an event, then meets the opposite order.
    """
    goals = _dependencies(marks)
    while behind := [stream for stream, goal in goals.items() if goal.clock is None]:
        heads = [(stream.queue[0], stream) for stream in behind]
        ready = [(head.serial, stream) for head, stream in heads if not head.after or head.after.clock is not None]
        max(ready, key=lambda pair: pair[0])[1].run_next()


def _dependencies(marks: Sequence[Mark]) -> dict[Stream, Mark]:
    """How far each stream must get."""
    goals: dict[Stream, Mark] = {}
    unseen = list(marks)
    while unseen:
        mark = unseen.pop()
        known = goals[mark.stream].position if mark.stream in goals else 0
        if mark.clock is None and mark.position > known:
            goals[mark.stream] = mark
            entries = (entry for entry in mark.stream.queue if known < entry.mark.position <= mark.position)
            unseen += [entry.after for entry in entries if entry.after]
    return goals
