"""The perf-search API: scripted algorithms over the real descriptors."""

import ctypes
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.simulated_gpu import numerics
from tests.simulated_gpu.driver import Driver
from tests.simulated_gpu.handles import Handle, stream_of
from tests.simulated_gpu.numerics import Convolution
from tests.simulated_gpu.operands import Operands
from tests.simulated_gpu.real_cudnn import (
    ALLOCATION_FAILED,
    EXECUTION_FAILED,
    NOT_SUPPORTED,
    SUCCESS,
    Failure,
    RealCudnn,
)
from tests.simulated_gpu.state import Algorithm, require
from tests.simulated_gpu.streams import Work

_DEFAULT_MATH, _TENSOR_OP_MATH, _CONVERTING_MATH, _FMA_MATH = range(4)
_PERFORMANCE = struct.Struct("iifNii3i0N")  # algo, status, time, memory, determinism, math type, reserved
_PASSES = {"Forward": "forward", "BackwardData": "backward_data", "BackwardFilter": "backward_filter"}
_ROLES = {"forward": "xwy", "backward_data": "wyx", "backward_filter": "xyw"}  # the last is written


def _dense_2d(conv: Convolution) -> bool:
    return conv.stride == conv.dilation == (1, 1)


def _dense_3x3(conv: Convolution) -> bool:
    return _dense_2d(conv) and conv.w[2:] == (3, 3)


def _never(conv: Convolution) -> bool:
    return False


def _small(conv: Convolution) -> int:
    return 256 + 4 * math.prod(conv.w)


def _columns(conv: Convolution) -> int:
    return 4 * math.prod(conv.y) // conv.y[1] * math.prod(conv.w[1:])


def _huge(conv: Convolution) -> int:
    return (3 << 30) + 64 * math.prod(conv.x)


@dataclass(frozen=True)
class Script:
    name: str
    time: float = 1.0  # relative
    workspace: Callable[[Convolution], int] = lambda conv: 0
    supports: Callable[[Convolution], bool] = lambda conv: True
    deterministic: bool = True
    tensor_ops: bool = False  # whether it has a faster variant under a tensor-op math type


# In the order of cuDNN's enums. The fastest need a workspace or are nondeterministic, so that limits bite.
_SCRIPTS = {
    "forward": [
        Script("implicit_gemm", 1.6),
        Script("implicit_precomp_gemm", 1.0, _small, tensor_ops=True),
        Script("gemm", 2.0, _columns),
        Script("direct", supports=_never),
        Script("fft", 0.8, _huge, _dense_2d),
        Script("fft_tiling", 3.0, _huge, _dense_2d),
        Script("winograd", 0.9, _small, _dense_3x3),
        Script("winograd_nonfused", 1.3, _columns, _dense_3x3, tensor_ops=True),
    ],
    "backward_data": [
        Script("algo_0", 1.1, deterministic=False),
        Script("algo_1", 1.0, _small, tensor_ops=True),
        Script("algo_fft", 0.8, _huge, _dense_2d),
        Script("algo_fft_tiling", 3.0, _huge, _dense_2d),
        Script("algo_winograd", 0.9, _small, _dense_3x3),
        Script("algo_winograd_nonfused", 1.3, _columns, _dense_3x3, tensor_ops=True),
    ],
    "backward_filter": [
        Script("algo_0", 1.2, deterministic=False),
        Script("algo_1", 1.4, _small, tensor_ops=True),
        Script("algo_fft", 2.5, _huge, _dense_2d),
        Script("algo_3", 1.0, _columns, deterministic=False),
        Script("algo_winograd", supports=_never),
        Script("algo_winograd_nonfused", 1.5, _columns, _dense_3x3, tensor_ops=True),
        Script("algo_fft_tiling", 3.0, _huge, _dense_2d),
    ],
}


class Problem:
    """One pass of a convolution, as read back from its descriptors."""

    def __init__(self, real: RealCudnn, direction: str, first: int, second: int, window: int, result: int):
        self.direction = direction
        raw = dict(zip(_ROLES[direction], (first, second, result), strict=True))
        x, w, y = real.tensor(raw["x"]), real.filter(raw["w"]), real.tensor(raw["y"])
        settings = real.convolution(window)
        self.tensors, self.dtype, self.math = {"x": x, "w": w, "y": y}, x.dtype, settings["math"]
        require(x.dtype == w.dtype == y.dtype, "x, w and y differ in type")
        require(settings["dtype"] == ("DOUBLE" if x.dtype == "DOUBLE" else "FLOAT"), "wrong compute type")
        require(x.dims[1] == w.dims[1] * settings["groups"], f"filter {w.dims} does not fit {x.dims}")
        expected = real.output_dims(window, raw["x"], raw["w"], len(x.dims))
        require(y.dims == expected, f"y is {y.dims}, but should be {expected}")
        axes = (settings[name] for name in ("padding", "padding", "stride", "dilation"))
        self.conv = Convolution(x.dims, w.dims, y.dims, *axes, settings["flipped"])

    def script(self, index: int) -> Script:
        require(0 <= index < len(_SCRIPTS[self.direction]), f"there is no algorithm {index}")
        script = _SCRIPTS[self.direction][index]
        if not script.supports(self.conv):
            raise Failure(NOT_SUPPORTED, f"{script.name} does not support this convolution")
        return script

    def algorithm(self, script: Script) -> Algorithm:
        rounds = self.dtype == "FLOAT" and self.math != _FMA_MATH
        return Algorithm("legacy", self.direction, script.name, False, script.deterministic, rounds)

    def workspace_bytes(self, script: Script, math_type: int) -> int:
        # The variants differ, so that running under another math type than the winner's runs short.
        return script.workspace(self.conv) * (2 if _uses_tensor_ops(script, math_type) else 1)


def _uses_tensor_ops(script: Script, math_type: int) -> bool:
    return script.tensor_ops and math_type in (_TENSOR_OP_MATH, _CONVERTING_MATH)


class LegacyCalls:
    def __init__(self, driver: Driver, real: RealCudnn) -> None:
        self._driver, self._real, self._gpu = driver, real, driver.gpu
        for name, direction in _PASSES.items():
            setattr(self, f"cudnnGetConvolution{name}Algorithm_v7", partial(self._guess, direction))
            setattr(self, f"cudnnGetConvolution{name}WorkspaceSize", partial(self._workspace_size, direction))
            setattr(self, f"cudnnFindConvolution{name}AlgorithmEx", partial(self._find, direction))
            setattr(self, f"cudnnConvolution{name}", partial(self._execute, direction))

    def _guess(self, direction, handle, first, second, window, result, *ranking):
        self._driver.local(handle, Handle)
        self._rank(Problem(self._real, direction, first, second, window, result), None, *ranking)

    def _workspace_size(self, direction, handle, first, second, window, result, index, size):
        self._driver.local(handle, Handle)
        problem = Problem(self._real, direction, first, second, window, result)
        ctypes.c_size_t.from_address(size).value = problem.workspace_bytes(problem.script(index), problem.math)

    def _find(self, direction, handle, first, a, second, b, window, result, c, *rest):
        *ranking, workspace, workspace_bytes = rest
        stream = stream_of(self._driver, handle)
        self._driver.forbid_in_capture(stream)
        problem = Problem(self._real, direction, first, second, window, result)
        operands, (*_, output) = self._operands(problem, stream.device, (a, b, c), workspace, workspace_bytes)
        self._gpu.count("find_calls", f"find {direction}")
        self._driver.synchronize([stream.end])
        operands.scribble()
        output.store(np.full(output.stored.shape, np.nan))  # what the trials leave there is not defined
        self._rank(problem, workspace_bytes, *ranking)
        runs = (script for script in _SCRIPTS[direction] if script.supports(problem.conv))
        self._gpu.lost |= any(self._gpu.crashes(problem.algorithm(script)) for script in runs)

    def _rank(self, problem, limit, room, count, results):
        """Write a search's results. With a limit it is Find, which runs each algorithm; else a guess."""
        entries = []
        for index, script in enumerate(_SCRIPTS[problem.direction]):
            math_types = [_DEFAULT_MATH]
            # The heuristic offers tensor ops whatever the descriptor says.
            if script.tensor_ops and (limit is None or _uses_tensor_ops(script, problem.math)):
                math_types.append(_CONVERTING_MATH if problem.math == _CONVERTING_MATH else _TENSOR_OP_MATH)
            for math_type in math_types:
                nbytes = problem.workspace_bytes(script, math_type)
                status = self._trial_status(problem, script, nbytes, limit)
                seconds = self._seconds(problem, script, math_type)
                time = 1000 * seconds if status == SUCCESS and limit is not None else -1
                entry = (
                    index,
                    status,
                    time,
                    0 if status else nbytes,
                    script.deterministic,
                    math_type,
                    0,
                    0,
                    0,
                )
                entries.append((status != SUCCESS, seconds, entry))
        chosen = sorted(entries)[:room]
        packed = b"".join(_PERFORMANCE.pack(*entry) for *_, entry in chosen)
        ctypes.memmove(results, packed, len(packed))
        ctypes.c_int.from_address(count).value = len(chosen)

    def _trial_status(self, problem, script, nbytes, limit):
        if not script.supports(problem.conv):
            return NOT_SUPPORTED
        if limit is None:
            return SUCCESS
        if nbytes > limit:
            return ALLOCATION_FAILED
        return EXECUTION_FAILED if self._gpu.fails(problem.algorithm(script)) else SUCCESS

    def _seconds(self, problem, script, math_type):
        relative = script.time * (0.7 if _uses_tensor_ops(script, math_type) else 1)
        return problem.conv.seconds() * relative * self._gpu.slowdown(problem.algorithm(script))

    def _operands(self, problem, device, addresses, workspace, workspace_bytes):
        operands = Operands(self._driver.memory, device)
        roles = zip(_ROLES[problem.direction], addresses, strict=True)
        *inputs, output = (operands.tensor(role, problem.tensors[role], address) for role, address in roles)
        operands.workspace(workspace, workspace_bytes)
        for operand in inputs:
            output.require_apart_from(operand)
        return operands, (*inputs, output)

    def _execute(self, direction, handle, alpha, first, a, second, b, window, index, *rest):
        workspace, workspace_bytes, beta, result, c = rest
        stream = stream_of(self._driver, handle)
        problem = Problem(self._real, direction, first, second, window, result)
        script = problem.script(index)
        needed = problem.workspace_bytes(script, problem.math)
        require(workspace_bytes >= needed, f"{script.name} needs a workspace of {needed}, not {workspace_bytes}")
        operands, (*inputs, output) = self._operands(problem, stream.device, (a, b, c), workspace, workspace_bytes)
        scalar = ctypes.c_double if problem.dtype == "DOUBLE" else ctypes.c_float
        alpha, beta = (scalar.from_address(address).value for address in (alpha, beta))
        algorithm = problem.algorithm(script)
        if self._gpu.fails(algorithm):
            raise Failure(EXECUTION_FAILED, f"{script.name} was made to fail")
        wrong = self._gpu.wrong(algorithm)
        precision = "HALF" if problem.math == _CONVERTING_MATH else "TF32"

        @np.errstate(all="ignore")
        def run() -> None:
            operands.scribble()
            values = [operand.load() for operand in inputs]
            if algorithm.rounds_inputs:
                values = [numerics.round_to(each, precision) for each in values]
            computed = alpha * getattr(problem.conv, direction)(*values)
            output.store(output.blend(numerics.spoil(computed) if wrong else computed, beta))

        self._gpu.algorithms.append(algorithm)
        holds = [self._driver.lookup(handle, Handle)]
        needs = [*holds, *operands.allocations], holds, *operands.split([output])
        seconds = self._seconds(problem, script, problem.math)
        work = Work(f"cudnn {direction} {script.name}", self._gpu.run_if_sound(algorithm, run), seconds, *needs)
        self._driver.submit(stream, "cudnn_executions", work)
