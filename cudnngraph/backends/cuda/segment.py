"""From tasks to a segment: their actions, put in order, bound to memory and captured."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.errors import blaming
from ...core.flags import DataType
from ...graph.operands import Operand
from ..interface import Backend, Memory, Task, WholeStep
from .actions import THREADS, Action, Convolve, Launch, Parallel, Repack, Sparse, Zero
from .arguments import NULL, Address, to_c
from .compiler import Kernels
from .convolution.catalogue import Recipe
from .convolution.problem import Operands, Problem
from .frame import Frame
from .lowering import lower_step
from .nvidia.cudnn import Handle
from .nvidia.driver import Stream
from .repacking import hoisted, launches
from .replay import Call, Forked, Replay, SparseReplay, run_all
from .schedule.placing import Schedule

# A segment keeps packed filters of its own up to the smaller of these, to save a launch for each.
MOST_LASTING_BYTES = 8 << 20
LASTING_SHARE_OF_FREE = 1 / 64


class Queue:
    """A stream, with what no two streams may share: a cuDNN handle, and the counters in our kernels' modules."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.handle, self.kernels = stream, Handle(stream), Kernels(stream.context)


@dataclass(frozen=True)
class CudaSegment:
    parts: Sequence[Call]
    kept: object  # a graph holds addresses, and nothing that keeps their memory alive

    def __call__(self) -> None:
        run_all(self.parts)


class Assembler:
    """Makes one segment."""

    def __init__(self, backend: Backend, queues: list[Queue]) -> None:
        """The first of the `queues` is the back end's own. More are added as they are needed."""
        self._backend, self._queues, self._stream = backend, queues, queues[0].stream
        self._owned: list[Memory] = []
        self._tables: dict[bytes, Address] = {}
        self._spare_bytes = min(MOST_LASTING_BYTES, int(backend.free_bytes() * LASTING_SHARE_OF_FREE))

    def assemble(self, tasks: Sequence[Task]) -> CudaSegment:
        actions = list(hoisted((task.step, self._lower(task)) for task in tasks))
        return CudaSegment(list(self._parts(actions)), (tuple(tasks), self._owned))

    def _bind(self, action: Action, stream: int = 0) -> Call:
        queue = self._queues[stream]
        match action:
            case Launch():
                arguments = [to_c(each, self._upload) for each in action.arguments]
                kernel = queue.kernels.get(action.kernel, action.dtype, action.preamble)
                return partial(kernel.launch, queue.stream, action.grid, THREADS, arguments)
            case Zero():
                return partial(queue.stream.memset, action.address, 0, action.nbytes)
            case Convolve():
                run = action.engine.bound(action.operands, action.workspace)
                call = self._bind(run, stream) if isinstance(run, Launch) else partial(run, queue.handle)
                return partial(_run_for, f'layer "{action.layer}"', call) if action.layer else call
            case Repack():
                return partial(run_all, [self._bind(launch) for launch in launches([action])])
            case Sparse():
                stages = action.before, action.each, action.after, action.dense
                return SparseReplay(self._stream, action, [self._replay(each) for each in stages])
            case Parallel():
                count = 1 + max(seat.stream for seat in action.seats)
                self._queues += [Queue(Stream(self._stream.context)) for _ in range(len(self._queues), count)]
                calls = [self._bind(each, seat.stream) for each, seat in zip(action.nodes, action.seats, strict=True)]
                return Forked([each.stream for each in self._queues[:count]], calls, action.seats)

    def _lower(self, task: Task) -> list[Action]:
        recipe = task.algorithm.recipe if task.algorithm else None
        if isinstance(task.step, WholeStep):
            assert isinstance(recipe, Schedule)
            return [recipe.bound(task)]
        frame = _TaskFrame(task, recipe, self._lasting)
        lower_step(task.step, frame, recipe.draft.form if recipe else None)
        assert frame.scratch_used <= task.scratch.nbytes and frame.workspace_used <= task.workspace.nbytes
        return frame.actions

    def _parts(self, actions: Sequence[Action]) -> Iterator[Call]:
        for needs_host, run in itertools.groupby(actions, lambda action: isinstance(action, Sparse)):
            alike = list(run)
            yield from map(self._bind, alike) if needs_host else [self._replay(alike)]

    def _replay(self, actions: Sequence[Action]) -> Replay:
        return Replay(self._stream, [self._bind(action) for action in actions])

    def _allocate(self, nbytes: int) -> Address:
        self._owned.append(self._backend.allocate(nbytes))
        return Address(self._owned[-1].address)

    def _lasting(self, nbytes: int) -> Address | None:
        if nbytes > self._spare_bytes:
            return None
        self._spare_bytes -= nbytes
        return self._allocate(nbytes)

    def _upload(self, table: bytes) -> Address:
        if table not in self._tables:
            self._tables[table] = self._allocate(len(table))
            self._backend.write(self._owned[-1], np.frombuffer(table, np.uint8))
        return self._tables[table]


class _TaskFrame(Frame):
    def __init__(self, task: Task, recipe: Recipe | None, lasting: Callable[[int], Address | None]) -> None:
        super().__init__(recipe.draft.scratch_bytes if recipe else None)
        self._task, self._recipe, self._lasting = task, recipe, lasting
        self._scratch, self._workspace = Address(task.scratch.address), Address(task.workspace.address)

    def __getitem__(self, operand: Operand | None) -> Address:
        return Address(self._task[operand].address) if operand else NULL

    def lasting(self, count: int, dtype: DataType) -> Address | None:
        return self._lasting(count * dtype.itemsize)

    def convolve(self, problem: Problem, operands: Operands) -> None:
        assert self._recipe
        engine = self._recipe.engines[problem]
        workspace = self._workspace + self._recipe.draft.temporary_bytes if engine.prepare() else NULL
        self.actions.append(Convolve(self._task.step.layer, problem, engine, operands, workspace))


def _run_for(subject: str, call: Call) -> None:
    with blaming(subject):
        call()
