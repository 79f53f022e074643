"""Programs, and the memory that they take turns in."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..backends.interface import Backend, Memory, Segment, Task
from ..backends.planning import MemoryPlan, make_tasks, plan_memory
from ..core.errors import ShapeError, blaming
from ..graph.steps import Host, Step, Update
from ..interchange import arrays
from .tuning.tuner import Tuner

NO_FORWARD = "backward() needs forward() first."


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


class Arena:
    """The activations' memory and the one workspace. All the plans of a network share them, and they only grow."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.caches: weakref.WeakSet[Any] = weakref.WeakSet()  # each plan's programs, which point into this memory
        self.lost_activations: str | None = NO_FORWARD  # why backward() cannot run, if it cannot
        self.activations = self.workspace = self._nothing = backend.allocate(0)

    def forget_programs(self) -> None:
        for cache in self.caches:
            cache.cache_clear()

    def overwrite(self, call: str) -> None:
        if not self.lost_activations:
            self.lost_activations = f"{call} has overwritten what backward() reads. Call forward() again."

    def release(self) -> None:
        self.forget_programs()
        self.lost_activations = NO_FORWARD
        self.activations = self.workspace = self._nothing

    def reserve(self, activation_bytes: int, workspace_bytes: int, kept_bytes: int = 0) -> None:
        """Grow to these sizes. The first `kept_bytes` of the activations move along."""
        backend = self._backend
        if workspace_bytes > self.workspace.nbytes:
            self.forget_programs()
            self.workspace = self._nothing  # the old one goes before the new one comes
            self.workspace = backend.allocate(workspace_bytes)
        if activation_bytes > self.activations.nbytes:
            self.forget_programs()
            moves = 0 < kept_bytes <= self.activations.nbytes
            kept = backend.read(self.activations.slice(0, kept_bytes)) if moves else None
            self.activations = self._nothing
            self.activations = backend.allocate(activation_bytes)
            if kept is not None:
                backend.write(self.activations.slice(0, kept_bytes), kept)

    def compile(
        self, steps: Sequence[Step], tuner: Tuner, outside: Mapping[str, Memory], kept: MemoryPlan, trains: bool
    ) -> Program:
        """Give the steps their algorithms and memory. If it `trains`, the tuner's schedule for a step may serve."""
        places = plan_memory(self._backend, steps, kept)
        whole = tuner.whole([step for step in steps if not isinstance(step, Update)])
        algorithms = [*whole.algorithms, *[None] * (len(steps) - len(whole.steps))]
        schedule = tuner.schedule(whole) if trains else None
        workspace_bytes = max((each.workspace_bytes for each in (*algorithms, schedule) if each), default=0)
        self.reserve(places.nbytes, workspace_bytes, kept.nbytes)
        tasks = run = make_tasks(steps, algorithms, places, outside, self.activations, self.workspace)
        if schedule:
            scheduled = Task(whole, outside, self.activations, self.workspace, schedule)
            run = [scheduled, *tasks[len(whole.steps) :]]
        return Program(tasks, compile_segments(self._backend, run))


def compile_segments(backend: Backend, tasks: Sequence[Task]) -> list[Segment]:
    """One segment for each run of device steps, and one for each host step between them."""
    segments: list[Callable[[], None]] = []
    for on_host, group in itertools.groupby(tasks, lambda task: isinstance(task.step, Host)):
        run = list(group)
        segments += [partial(_run_on_host, backend, task) for task in run] if on_host else [backend.compile(run)]
    return segments


def _run_on_host(backend: Backend, task: Task) -> None:
    step = task.step
    assert isinstance(step, Host)
    inputs = (arrays.decode(backend.read(task[x].slice(0, x.nbytes)), x.dtype).reshape(x.shape) for x in step.inputs)
    results = step.function(*inputs)
    with blaming(f'custom "{step.layer}"'):
        if len(results) != len(step.outputs):
            raise ShapeError(f"it returned {len(results)} arrays where {len(step.outputs)} were expected.")
        for result, output in zip(results, step.outputs, strict=True):
            array = arrays.real_array("what it returned", result)
            if array.shape != output.shape:
                raise ShapeError(f"it returned shape {array.shape} where {output.shape} was expected.")
            backend.write(task[output].slice(0, output.nbytes), arrays.encode("its result", array, output.dtype))
