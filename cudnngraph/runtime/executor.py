"""One arena, one workspace, and the programs that point into them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from ..backends.interface import Backend, Memory, Segment, Task
from ..backends.planning import MemoryPlan, make_tasks, plan_memory
from ..graph.steps import Step, Update
from .program import compile_segments
from .tuning.tuner import Tuner

MAX_PROGRAMS = 16


@dataclass(frozen=True)
class Source:
    """What a program is made from."""

    steps: Sequence[Step]
    bound: Mapping[str, Memory]  # the operands outside the arena
    kept: MemoryPlan = field(default_factory=MemoryPlan)
    trains: bool = False  # forward, loss and backward, so that the tuner's schedule may serve


@dataclass(frozen=True)
class Program:
    tasks: Sequence[Task]  # layer by layer, whatever the schedule
    segments: Sequence[Segment]

    def run(self, record: Callable[[], None] = lambda: None) -> None:
        """Ctrl-C takes effect when a segment has ended. So once the last has begun, the run is recorded."""
        *others, last = self.segments or [lambda: None]
        for segment in others:
            segment()
        try:
            last()
        except KeyboardInterrupt:
            record()
            raise
        record()


class Executor:
    """The arena and the workspace only grow, and the programs that were used last are kept."""

    def __init__(self, backend: Backend, tuner: Tuner) -> None:
        self._backend = backend
        self._tuner = tuner
        self._programs: OrderedDict[tuple[Hashable, ...], Program] = OrderedDict()
        self._arena = self._workspace = backend.allocate(0)

    def program(self, key: tuple[Hashable, ...], source: Callable[[], Source]) -> Program:
        if key not in self._programs:
            program = self._compile(source())
            if len(self._programs) >= MAX_PROGRAMS:
                self._programs.popitem(last=False)
            self._programs[key] = program
        self._programs.move_to_end(key)
        return self._programs[key]

    def forget_programs(self, owner: object = None) -> None:
        """All of them, or those whose key starts with `owner`, so that the tensors they hold can go."""
        for key in [key for key in self._programs if owner is None or key[0] is owner]:
            del self._programs[key]

    def reserve(self, arena_bytes: int, workspace_bytes: int, kept_bytes: int = 0) -> None:
        """Grow to these sizes. The first `kept_bytes` of the arena move with it."""
        backend = self._backend
        if workspace_bytes > self._workspace.nbytes:
            self._programs.clear()
            self._workspace = backend.allocate(0)  # the old one goes before the new one comes
            self._workspace = backend.allocate(workspace_bytes)
        if arena_bytes > self._arena.nbytes:
            self._programs.clear()
            kept = backend.read(self._arena.slice(0, kept_bytes)) if 0 < kept_bytes <= self._arena.nbytes else None
            self._arena = backend.allocate(0)
            self._arena = backend.allocate(arena_bytes)
            if kept is not None:
                backend.write(self._arena.slice(0, kept_bytes), kept)

    def _compile(self, source: Source) -> Program:
        plan = plan_memory(self._backend, source.steps, source.kept)
        whole = self._tuner.whole([step for step in source.steps if not isinstance(step, Update)])
        algorithms = [*whole.algorithms, *[None] * (len(source.steps) - len(whole.steps))]
        schedule = self._tuner.schedule(whole) if source.trains else None
        workspace_bytes = max((each.workspace_bytes for each in (*algorithms, schedule) if each), default=0)
        self.reserve(plan.nbytes, workspace_bytes, source.kept.nbytes)
        tasks = run = make_tasks(source.steps, algorithms, plan, source.bound, self._arena, self._workspace)
        if schedule:
            scheduled = Task(whole, source.bound, self._arena.slice(0, 0), self._workspace, schedule)
            run = [scheduled, *tasks[len(whole.steps) :]]
        return Program(tasks, compile_segments(self._backend, run))
