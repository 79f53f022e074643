"""What can run a problem: an algorithm of cuDNN's perf-search API, a plan of its graph API, or our kernels."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import partial

from ....core.errors import ArgumentError, OutOfMemoryError
from ....core.flags import DataType
from ....core.lazy import cached_property
from ..actions import Launch
from ..arguments import Address
from ..nvidia import legacy, loading
from ..nvidia.cudnn import CudnnError, Handle, NotSupportedError
from ..nvidia.cudnn_abi import HeuristicMode, MathType, NumericalNote
from ..nvidia.driver import DeviceMemory
from ..nvidia.operations import Tensor
from ..nvidia.plans import EngineConfig, OperationGraph, Plan, Target
from . import describing
from .direct import direct_launch
from .errata import errata
from .problem import Operands, Problem

# An algorithm that wants more than both of these, as an FFT may, is not offered even under no limit.
AMPLE_WORKSPACE_BYTES = 1 << 30
AMPLE_WORKSPACE_PER_OPERAND_BYTE = 4

# Neither rounding float32 to float16 nor summing in 16 bits is ever allowed.
IMPRECISE = {NumericalNote.DOWN_CONVERT_INPUTS, NumericalNote.REDUCED_PRECISION_REDUCTION}


class Engine(ABC):
    name: str
    tf32 = False
    deterministic = True
    compiles = False  # preparing it runs a compiler
    is_fallback = False
    runs_alone = False  # never on two streams at once
    erratum: str | None = None  # why it must not run

    @abstractmethod
    def prepare(self) -> int:
        """The workspace in bytes. Raises CudnnError if it turns out that the engine cannot run."""

    @abstractmethod
    def bound(self, operands: Operands, workspace: Address) -> Launch | Callable[[Handle], None]:
        """One of our kernels, or a call to cuDNN."""


class DirectEngine(Engine):
    name = "direct"

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def prepare(self) -> int:
        return 0

    def bound(self, operands: Operands, workspace: Address) -> Launch:
        return direct_launch(self._problem, operands)


class SearchEngine(Engine):
    def __init__(self, search: "Search", algorithm: legacy.Algorithm, deterministic: bool) -> None:
        self._search, self._algorithm = search, algorithm
        self.name, self.deterministic = algorithm.name, deterministic
        self.erratum = search.erratum
        self.tf32 = search.problem.convolution.dtype is DataType.FLOAT32 and algorithm.math != MathType.FMA_MATH

    def prepare(self) -> int:
        return self._search.descriptors.workspace_bytes(self._algorithm)

    def bound(self, operands: Operands, workspace: Address) -> Callable[[Handle], None]:
        arguments = self._algorithm, legacy.Pointers(*operands[:3]), workspace, self.prepare()
        beta = float(self._search.problem.accumulates)
        return partial(self._search.descriptors.run, *arguments, beta=beta)


class Search:
    """The perf-search API's algorithms for one problem."""

    def __init__(self, handle: Handle, problem: Problem, strict: bool) -> None:
        self._handle, self.problem = handle, problem
        known = errata(problem, handle.sm, loading.cudnn().version)
        self.erratum = f"{known[0]}, and the perf-search API may run it unasked" if known else None
        convolution = problem.convolution
        dims = convolution.x_dims, convolution.w_dims, convolution.y_dims
        self._operand_bytes = [math.prod(each) * convolution.dtype.itemsize for each in dims]
        self._ample_bytes = max(AMPLE_WORKSPACE_BYTES, AMPLE_WORKSPACE_PER_OPERAND_BYTE * sum(self._operand_bytes))
        self.descriptors = legacy.Convolution(handle, *describing.layouts(convolution), describing.window(convolution))
        if convolution.dtype is DataType.FLOAT32 and strict:
            self._math = MathType.FMA_MATH
        else:
            self._math = MathType.DEFAULT_MATH if convolution.dtype is DataType.FLOAT64 else MathType.TENSOR_OP_MATH

    @cached_property
    def _guesses(self) -> list[legacy.Ranked]:
        return self.descriptors.heuristic(self.problem.direction, self._math)

    def guessed(self) -> list[Engine]:
        """Best first, by cuDNN's heuristic."""
        return self._engines([each for each in self._guesses if each.workspace_bytes <= self._ample_bytes])

    def found(self, workspace_limit: int) -> list[Engine]:
        """Fastest first, timed by cuDNN on buffers that are freed again."""
        stream = self._handle.stream
        buffers = [DeviceMemory(stream.context, nbytes) for nbytes in self._operand_bytes]
        for buffer in buffers:
            stream.memset(buffer.address, 0, buffer.nbytes)
        pointers = legacy.Pointers(*(buffer.address for buffer in buffers))
        most = min(workspace_limit, self._ample_bytes)
        needs = (each.workspace_bytes for each in self._guesses if not each.failure)
        nbytes = max((need for need in needs if need <= most), default=0)
        while True:
            try:
                return self._engines(self._find(pointers, nbytes))
            except OutOfMemoryError:
                if not nbytes:
                    raise
            nbytes //= 2

    def named(self, name: str) -> Engine | None:
        try:
            algorithm = legacy.Algorithm.named(self.problem.direction, name)
        except ArgumentError:
            return None
        if self._is_imprecise(algorithm):
            return None
        known = [each for each in self._guesses if each.algorithm.index == algorithm.index and not each.failure]
        return SearchEngine(self, algorithm, bool(known) and all(each.deterministic for each in known))

    def _is_imprecise(self, algorithm: legacy.Algorithm) -> bool:
        """As IMPRECISE, for an API that has no notes."""
        sums_in_16_bits = algorithm.adds_atomically and self.problem.convolution.dtype.itemsize == 2
        return sums_in_16_bits or algorithm.math is MathType.TENSOR_OP_MATH_ALLOW_CONVERSION

    def _find(self, pointers: legacy.Pointers, workspace_bytes: int) -> list[legacy.Ranked]:
        workspace = DeviceMemory(self._handle.stream.context, workspace_bytes)
        return self.descriptors.find(self.problem.direction, self._math, pointers, workspace.address, workspace_bytes)

    def _engines(self, ranking: list[legacy.Ranked]) -> list[Engine]:
        working = [each for each in ranking if not (each.failure or self._is_imprecise(each.algorithm))]
        if not working:
            statuses = ", ".join(sorted({each.failure for each in ranking if each.failure}))
            raise NotSupportedError(f"cuDNN's search found no algorithm that works ({statuses}).")
        return [SearchEngine(self, each.algorithm, each.deterministic) for each in working]


class GraphEngine(Engine):
    runs_alone = True  # cuDNN does not promise that a plan has no state

    def __init__(
        self, name: str, config: EngineConfig, tensors: list[Tensor], problem: Problem, is_fallback: bool
    ) -> None:
        self._config, self._tensors = config, tensors
        self._failure: str | None = None  # kept where a second try would compile again
        self.name, self.is_fallback, self.compiles = name, is_fallback, config.compiles_at_run_time
        self.tf32 = problem.convolution.dtype is DataType.FLOAT32 and NumericalNote.TENSOR_CORE in config.notes
        self.deterministic = NumericalNote.NONDETERMINISTIC not in config.notes

    @cached_property
    def plan(self) -> Plan:
        if self._failure:
            raise CudnnError(self._failure)
        try:
            return self._config.build()
        except CudnnError as error:
            self._failure = str(error) if self.compiles else None
            raise

    def prepare(self) -> int:
        return self.plan.workspace_bytes

    def bound(self, operands: Operands, workspace: Address) -> Callable[[Handle], None]:
        addresses = dict(zip(self._tensors, map(int, (*operands[:3], *operands.fused)), strict=True))
        return self.plan.bind(addresses, int(workspace)).run


def graph_engines(device: Handle | Target, problem: Problem) -> list[Engine]:
    """What heuristic A suggests, then FALLBACK. "eng7.2" is the second setting of engine 7 among them.

    A name is only ever looked up in this list, so nothing from a file reaches cuDNN.
    """
    operations, tensors = describing.operations(problem)
    graph, seen = OperationGraph(device, operations), Counter[int]()
    faulty = {each.engine: str(each) for each in errata(problem, device.sm, loading.cudnn().version)}
    engines: list[Engine] = []
    for mode in (HeuristicMode.A, HeuristicMode.FALLBACK):
        for config in graph.configs(mode):
            seen[config.index] += 1
            name = f"eng{config.index}" + (f".{seen[config.index]}" if seen[config.index] > 1 else "")
            if not config.notes & IMPRECISE:
                engines.append(GraphEngine(name, config, tensors, problem, mode is HeuristicMode.FALLBACK))
                engines[-1].erratum = faulty.get(config.index)
    return engines
