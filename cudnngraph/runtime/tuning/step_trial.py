"""A whole step on random data, with the result of running it layer by layer beside it."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...backends.interface import Algorithm, Backend, Memory, Segment, Task, WholeStep
from ...backends.planning import make_tasks, plan_memory
from ...graph.lowering import LOSS_SCALE
from ...graph.operands import Dense, operands
from ...graph.steps import ConvFilter
from ...interchange import arrays
from ...interchange.arrays import Array
from ...system.memory import SMALLER_DATA, require_room
from .bench import PIECE_BYTES, fill_with_nan
from .trial import TOLERANCES, precision

LAYER_BY_LAYER = Algorithm("layer by layer")
TRIAL_LOSS_SCALE = 1024  # keeps float16 gradients clear of both ends of their range


class StepTrial:
    def __init__(self, backend: Backend, whole: WholeStep, most_workspace: int) -> None:
        self._backend, self._whole = backend, whole
        self._arrays = {
            each.name: each for each in operands(whole.steps) if isinstance(each, Dense) and not each.temporary
        }
        self._memory = {name: backend.allocate(each.nbytes) for name, each in self._arrays.items()}
        plan = plan_memory(backend, whole.steps)
        workspace = backend.allocate(max(each.workspace_bytes if each else 0 for each in whole.algorithms))
        # A schedule that keeps its activations in its workspace takes turns in the arena, so that only one is resident.
        self._shares_arena = not backend.scratch_bytes(whole)
        arena = self._arena = backend.allocate(max(plan.nbytes, most_workspace * self._shares_arena))
        self._plain = backend.compile(make_tasks(whole.steps, whole.algorithms, plan, self._memory, arena, workspace))
        require_room("a trial", sum(each.nbytes for each in self._arrays.values()), SMALLER_DATA)
        self._run(self._plain)
        self._wanted = {name: list(self._read(name)) for name in self._arrays}
        gradients = (each for step in whole.steps if isinstance(step, ConvFilter) for each in step.weights if each)
        self._typical_gradient = max((_typical(self._wanted[each.array.name]) for each in gradients), default=0.0)

    def compile(self, algorithm: Algorithm, workspace: Memory) -> Segment:
        if algorithm == LAYER_BY_LAYER:
            return self._plain
        scratch = self._arena.slice(0, self._backend.scratch_bytes(self._whole))
        fill_with_nan(self._backend, scratch)  # or a launch that ran too soon could find the last run's results
        workspace = self._arena if self._shares_arena else workspace
        return self._backend.compile([Task(self._whole, self._memory, scratch, workspace, algorithm)])

    def tolerance(self, algorithm: Algorithm) -> float:
        return TOLERANCES[precision(self._whole, algorithm)]

    def error(self, segment: Segment, run: Callable[[Segment], None] = operator.call) -> float:
        """Run a candidate, and give the worst relative L2 error among all the arrays."""
        if segment is self._plain:
            run(segment)
            return 0.0
        self._run(lambda: run(segment))
        return max(map(self._error, self._wanted))

    def _error(self, name: str) -> float:
        """A bias before a norm has a gradient of nothing but rounding, so vectors go by the filters' gradients too."""
        missed = _norm(got - wanted for got, wanted in zip(self._read(name), self._wanted[name], strict=True))
        error = missed / max(_norm(self._wanted[name]), 1e-30) if math.isfinite(missed) else math.inf
        size = max(_typical(self._wanted[name]), 1e-30)
        return error if self._arrays[name].dims[1:] else error * size / max(size, self._typical_gradient)

    def _run(self, segment: Segment) -> None:
        """From the same start each time: labels 0, filters at He's scale, and all else from 0 to 1."""
        random = np.random.default_rng(0)
        for name, array in self._arrays.items():
            for memory in self._pieces(name):
                values = random.random(memory.nbytes // array.dtype.itemsize, np.float32) * array.dtype.is_real
                if array.dims[1:] and not array.batched:
                    values = (values - 0.5) * math.sqrt(24 * array.dims[0] / array.size)
                values *= TRIAL_LOSS_SCALE if array == LOSS_SCALE else 1
                self._backend.write(memory, arrays.encode("trial data", values, array.dtype))
        segment()

    def _read(self, name: str) -> Iterator[Array]:
        return (arrays.decode(self._backend.read(each), self._arrays[name].dtype) for each in self._pieces(name))

    def _pieces(self, name: str) -> Iterator[Memory]:
        memory = self._memory[name]
        for start in range(0, memory.nbytes, PIECE_BYTES):
            yield memory.slice(start, min(PIECE_BYTES, memory.nbytes - start))


def _norm(pieces: Iterable[Array]) -> float:
    return math.hypot(*(float(np.linalg.norm(each)) for each in pieces))


def _typical(pieces: list[Array]) -> float:
    return _norm(pieces) / math.sqrt(sum(each.size for each in pieces))
