"""The operands of one step on one back end, reached as NCHW arrays."""

import math
from collections.abc import Iterator

import numpy as np

from ...backends.interface import Algorithm, Backend, Memory, Segment, Task
from ...backends.planning import operand_bytes
from ...graph.operands import Dense, Operand, Output, Slot, operands
from ...graph.steps import Load, Step, Store
from ...interchange import arrays
from ...interchange.arrays import Array

# Copies go in pieces, so that tuning needs no more memory than training.
PIECE_BYTES = 2**21


class Bench:
    def __init__(self, backend: Backend, step: Step) -> None:
        self._backend, self._step = backend, step
        self._memory = {each.name: backend.allocate(operand_bytes(backend, each)) for each in operands(step)}
        self._scratch = backend.allocate(backend.scratch_bytes(step))
        slots = (each for each in operands(step) if isinstance(each, Slot))
        self._staging = backend.allocate(max((_staged(each).nbytes for each in slots), default=0))
        self._conversions: dict[Step, Segment] = {}

    def write(self, operand: Operand, rows: Array, picks: Array) -> None:
        """Fill an operand with `rows[picks]`."""
        staged = _staged(operand)
        for part, memory in self._pieces(operand):
            self._backend.write(memory, arrays.encode("trial data", rows[picks[part]], staged.dtype))
        if isinstance(operand, Slot):
            self._convert(Load("", staged, operand))

    def read(self, operand: Operand) -> Iterator[tuple[slice, Array]]:
        """Ranges of the first axis, with their values."""
        staged = _staged(operand)
        if isinstance(operand, Slot):
            self._convert(Store("", operand, Output(staged)))
        for part, memory in self._pieces(operand):
            yield part, arrays.decode(self._backend.read(memory), staged.dtype).reshape(-1, *operand.dims[1:])

    def spoil(self, operand: Operand) -> None:
        """Fill with NaN, so that what a kernel leaves unwritten shows."""
        fill_with_nan(self._backend, self._memory[operand.name])

    def spoil_temporaries(self, workspace: Memory) -> None:
        """Or one candidate could pass on the results that another left there."""
        fill_with_nan(self._backend, self._scratch)
        fill_with_nan(self._backend, workspace)

    def compile(self, algorithm: Algorithm, workspace: Memory) -> Segment:
        workspace = workspace.slice(0, algorithm.workspace_bytes)
        return self._backend.compile([Task(self._step, self._memory, self._scratch, workspace, algorithm)])

    def _pieces(self, operand: Operand) -> Iterator[tuple[slice, Memory]]:
        memory = self._staging if isinstance(operand, Slot) else self._memory[operand.name]
        count, row_bytes = operand.dims[0], math.prod(operand.dims[1:]) * operand.dtype.master.itemsize
        at_once = max(1, PIECE_BYTES // row_bytes)
        for start in range(0, count, at_once):
            stop = min(start + at_once, count)
            yield slice(start, stop), memory.slice(start * row_bytes, (stop - start) * row_bytes)

    def _convert(self, step: Step) -> None:
        if step not in self._conversions:
            scratch = self._backend.allocate(self._backend.scratch_bytes(step))
            memory = {**self._memory, "staging": self._staging}
            self._conversions[step] = self._backend.compile([Task(step, memory, scratch, scratch.slice(0, 0))])
        self._conversions[step]()


def fill_with_nan(backend: Backend, memory: Memory) -> None:
    nans = np.full(min(memory.nbytes, PIECE_BYTES), 0xFF, np.uint8)
    for start in range(0, memory.nbytes, PIECE_BYTES):
        piece = nans[: memory.nbytes - start]
        backend.write(memory.slice(start, piece.nbytes), piece)


def _staged(operand: Operand) -> Dense:
    return Dense("staging", operand.dims, operand.dtype.master)
