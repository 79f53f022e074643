"""One convolution pass on random data, with the right answer beside it."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np

from ...backends.interface import Algorithm, Backend, Memory, Segment, Task
from ...backends.reference import ReferenceBackend
from ...core import arrays
from ...core.arrays import Array
from ...core.flags import DataType
from ...graph.operands import Dense, Operand, Output, Slot, map_operands, operands
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass, Load, Step, Store
from ..program import operand_bytes

# The relative L2 error above which a candidate counts as wrong.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tf32": 3e-3, "float16": 5e-3, "bfloat16": 3e-2}

# The batch repeats this many samples, so the reference need compute only those to check all of it.
DISTINCT_SAMPLES = 2
ACTIVE_SHARE = 0.25  # of a region convolution's pixels


def anonymous(step: ConvPass) -> ConvPass:
    """The problem alone, with no names or scalars: equal for passes that one algorithm serves equally well."""
    numbers = itertools.count()

    def renamed(operand: Operand) -> Operand:
        name = str(next(numbers))
        return (
            Slot(name, operand.dims, operand.dtype)
            if isinstance(operand, Slot)
            else Dense(name, operand.dims, operand.dtype)
        )

    if isinstance(step, ConvFilter):
        weights, biases = (
            tuple(each and Output(each.array) for each in outputs) for outputs in (step.weights, step.biases)
        )
        step = dataclasses.replace(step, weights=weights, biases=biases)
    return dataclasses.replace(map_operands(step, renamed), layer="")


def precision(step: ConvPass, algorithm: Algorithm) -> str:
    return "tf32" if algorithm.tf32 else str(_slots(step)[0].dtype)


def _slots(step: ConvPass) -> list[Slot]:
    return [each for each in operands(step) if isinstance(each, Slot)]


def _results(step: ConvPass) -> list[Operand]:
    if isinstance(step, ConvFilter):
        return list(operands(step.weights + step.biases))
    assert isinstance(step, ConvForward | ConvData)
    return [step.y if isinstance(step, ConvForward) else step.dx]


class Bench:
    """The operands of one step on one back end, reached as NCHW arrays."""

    def __init__(self, backend: Backend, step: Step) -> None:
        self._backend, self._step = backend, step
        self._memory = {each.name: backend.allocate(operand_bytes(backend, each)) for each in operands(step)}
        self._scratch = backend.allocate(backend.scratch_bytes(step))
        self._staging = backend.allocate(max(self._staged(each).nbytes for each in operands(step)))

    def write(self, operand: Operand, array: Array) -> None:
        staged = self._staged(operand)
        memory = self._staging if isinstance(operand, Slot) else self._memory[operand.name]
        self._backend.write(memory.slice(0, staged.nbytes), arrays.encode("trial data", array, staged.dtype))
        if isinstance(operand, Slot):
            self._convert(Load("", staged, operand))

    def read(self, operand: Operand) -> Array:
        staged = self._staged(operand)
        if isinstance(operand, Slot):
            self._convert(Store("", operand, Output(staged)))
        memory = self._staging if isinstance(operand, Slot) else self._memory[operand.name]
        return arrays.decode(self._backend.read(memory.slice(0, staged.nbytes)), staged.dtype).reshape(operand.dims)

    def spoil(self, operand: Operand) -> None:
        """Fill with NaN, so that what a kernel leaves unwritten shows."""
        memory = self._memory[operand.name]
        self._backend.write(memory, np.full(memory.nbytes, 0xFF, np.uint8))

    def compile(self, algorithm: Algorithm, workspace: Memory) -> Segment:
        workspace = workspace.slice(0, algorithm.workspace_bytes)
        return self._backend.compile([Task(self._step, self._memory, self._scratch, workspace, algorithm)])

    @staticmethod
    def _staged(operand: Operand) -> Dense:
        return Dense("staging", operand.dims, operand.dtype.master)

    def _convert(self, step: Step) -> None:
        scratch = self._backend.allocate(self._backend.scratch_bytes(step))
        memory = {**self._memory, "staging": self._staging}
        self._backend.compile([Task(step, memory, scratch, scratch.slice(0, 0))])()


class Trial:
    def __init__(self, backend: Backend, step: ConvPass) -> None:
        self._step = step
        self.bench = Bench(backend, step)
        random = np.random.default_rng(0)
        batch = step.group.branches[0].batch
        distinct = min(batch, DISTINCT_SAMPLES)
        self._picks = random.permutation(batch) % distinct
        data = _random_inputs(step, distinct, random)
        for operand, array in data.items():
            self.bench.write(operand, array[self._picks] if isinstance(operand, Slot) else array)
        if isinstance(step, ConvFilter):  # a sum over the batch, in which each sample counts as often as it came
            data[step.dy] = (data[step.dy].T * np.bincount(self._picks)).T
        self._wanted = _reference_results(step, distinct, data)

    def error(self, segment: Segment) -> float:
        """Run a candidate, and give the worst relative error among its results."""
        results = _results(self._step)
        for result in results:
            self.bench.spoil(result)
        segment()
        return max(map(self._error, results, self._wanted))

    def _error(self, result: Operand, wanted: Array) -> float:
        got = self.bench.read(result)
        wanted = wanted.astype(got.dtype)
        return arrays.relative_error(got, wanted[self._picks] if isinstance(result, Slot) else wanted)


def _random_inputs(step: ConvPass, batch: int, random: np.random.Generator) -> dict[Operand, Array]:
    masks = (step.mask, step.keep if isinstance(step, ConvData) else None)
    dtype, results = _slots(step)[0].dtype, _results(step)
    data: dict[Operand, Array] = {}
    for operand in operands(step):
        if operand in results:
            continue
        dims = (batch, *operand.dims[1:]) if isinstance(operand, Slot) else operand.dims
        values = random.random(dims, np.float32)
        if operand in masks:
            values = (values < ACTIVE_SHARE).astype(np.float32)
        else:
            # Off centre, so that no sum cancels to nothing; scaled, so that no activation saturates.
            values = (values - 0.45) / (1 if isinstance(operand, Slot) else math.sqrt(math.prod(dims[1:])))
        data[operand] = arrays.decode(arrays.encode("trial data", values, dtype), dtype)
    if step.mask and isinstance(step, ConvData | ConvFilter):
        data[step.dy] = data[step.dy] * data[step.mask]
    return data


def _reference_results(step: ConvPass, batch: int, data: Mapping[Operand, Array]) -> list[Array]:
    def smaller(operand: Operand) -> Operand:
        dims = (batch, *operand.dims[1:]) if isinstance(operand, Slot) else operand.dims
        return Dense(operand.name, dims, DataType.FLOAT64)

    branches = tuple(dataclasses.replace(each, batch=batch) for each in step.group.branches)
    small = dataclasses.replace(map_operands(step, smaller), group=dataclasses.replace(step.group, branches=branches))
    reference = ReferenceBackend()
    bench = Bench(reference, small)
    for operand, array in data.items():
        bench.write(smaller(operand), array)
    bench.compile(Algorithm("numpy"), reference.allocate(0))()
    return [bench.read(smaller(result)) for result in _results(step)]
