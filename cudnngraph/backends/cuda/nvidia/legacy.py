"""cuDNN's perf-search API: ranking the algorithms of a convolution's passes, and running one."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ....core.errors import ArgumentError, ShapeError, UnsupportedError
from . import cudnn_abi as abi
from .cudnn import Handle, call, status_name
from .cudnn_abi import DataType, MathType, TensorFormat
from .lifetime import on_collection
from .problem import Layout, Pass, Window

LARGEST_SPAN = 2**31 - 1  # elements; these calls index with 32 bits

_ALGORITHMS: dict[Pass, type[IntEnum]] = {
    Pass.FORWARD: abi.ForwardAlgorithm,
    Pass.BACKWARD_DATA: abi.BackwardDataAlgorithm,
    Pass.BACKWARD_FILTER: abi.BackwardFilterAlgorithm,
}
# The order in which each pass takes its operands: two that it reads, then the one that it writes.
_OPERANDS = {Pass.FORWARD: "xwy", Pass.BACKWARD_DATA: "wyx", Pass.BACKWARD_FILTER: "xyw"}
_MATH_SUFFIXES = {
    MathType.DEFAULT_MATH: "",
    MathType.TENSOR_OP_MATH: "+tensor_op",
    MathType.TENSOR_OP_MATH_ALLOW_CONVERSION: "+tensor_op_converted",
    MathType.FMA_MATH: "+fma",
}
_MOST_RESULTS = 32  # more than every algorithm under every math type


class Pointers(NamedTuple):
    """Device addresses, by their place in the forward pass."""

    x: int
    w: int
    y: int


@dataclass(frozen=True)
class Algorithm:
    """What to run: cuDNN picks a kernel by the algorithm and the math type together."""

    direction: Pass
    index: int
    math: MathType

    @property
    def name(self) -> str:
        """Such as "implicit_gemm", "algo_1+tensor_op" or "algo_fft+fma"."""
        return _ALGORITHMS[self.direction](self.index).name.lower() + _MATH_SUFFIXES[self.math]

    @property
    def adds_atomically(self) -> bool:
        """Whether partial sums meet in the result itself, and so in its type."""
        return _ALGORITHMS[self.direction](self.index).name in ("ALGO_0", "ALGO_3")

    @classmethod
    def named(cls, direction: Pass, name: str) -> "Algorithm":
        every = (cls(direction, int(index), math) for index in _ALGORITHMS[direction] for math in MathType)
        for algorithm in every:
            if algorithm.name == name:
                return algorithm
        raise ArgumentError(f'cudnnConvolution{direction.value} has no algorithm "{name}".')


@dataclass(frozen=True)
class Ranked:
    """One entry of a search. If `failure` names a status, the figures mean nothing."""

    algorithm: Algorithm
    failure: str | None
    seconds: float | None  # only Find measures
    workspace_bytes: int
    deterministic: bool


class Convolution:
    """The descriptors of one convolution, which serve its three passes. The filter must be packed."""

    def __init__(self, handle: Handle, x: Layout, w: Layout, y: Layout, window: Window) -> None:
        window.check(x, w, y)
        if not x.dtype == w.dtype == y.dtype:
            raise ArgumentError(f"x, w and y differ in type: {x.dtype.name}, {w.dtype.name}, {y.dtype.name}.")
        if window.pad_before != window.pad_after:
            raise UnsupportedError(
                f"cuDNN's perf-search API pads both sides alike, not by {window.pad_before} before "
                f"and {window.pad_after} after."
            )
        self._handle = handle
        self._window = window
        self._dtype = x.dtype
        self._descriptors = {"x": self._tensor(x), "w": self._filter(w, like=x), "y": self._tensor(y)}
        # One for each math type, so that no pass or search disturbs another's.
        self._convolutions: dict[MathType, ctypes.c_void_p] = {}
        output = _ints([0] * len(y.dims))
        operands = (self._convolution(MathType.DEFAULT_MATH), self._descriptors["x"], self._descriptors["w"])
        call(handle.api, "cudnnGetConvolutionNdForwardOutputDim", *operands, len(output), output)
        if tuple(output) != y.dims:
            raise ShapeError(f"cuDNN expects an output of {tuple(output)}, not {y.dims}.")

    def heuristic(self, direction: Pass, math: MathType) -> list[Ranked]:
        """Rank the algorithms by cuDNN's guess, best first. Nothing runs."""
        count, results = ctypes.c_int(), (abi.AlgorithmPerformance * _MOST_RESULTS)()
        self._handle.call(
            f"cudnnGetConvolution{direction.value}Algorithm_v7",
            *self._problem(direction, math),
            *(len(results), ctypes.byref(count), results),
        )
        return self._ranking(direction, math, results[: count.value], timed=False)

    def find(
        self, direction: Pass, math: MathType, pointers: Pointers, workspace: int, workspace_bytes: int
    ) -> list[Ranked]:
        """Time the algorithms that fit the workspace, fastest first. Blocks, and overwrites the result."""
        count, results = ctypes.c_int(), (abi.AlgorithmPerformance * _MOST_RESULTS)()
        first, second, result = self._operands(direction, pointers)
        self._handle.call(
            f"cudnnFindConvolution{direction.value}AlgorithmEx",
            *(*first, *second, self._convolution(math), *result),
            *(len(results), ctypes.byref(count), results),
            *(workspace, workspace_bytes),
        )
        return self._ranking(direction, math, results[: count.value], timed=True)

    def workspace_bytes(self, algorithm: Algorithm) -> int:
        """What the algorithm needs. Raises `NotSupportedError` if it cannot do this convolution."""
        size = ctypes.c_size_t()
        self._handle.call(
            f"cudnnGetConvolution{algorithm.direction.value}WorkspaceSize",
            *self._problem(algorithm.direction, algorithm.math),
            *(algorithm.index, ctypes.byref(size)),
        )
        return size.value

    def run(
        self,
        algorithm: Algorithm,
        pointers: Pointers,
        workspace: int = 0,
        workspace_bytes: int = 0,
        handle: Handle | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        """Enqueue result = alpha * convolution + beta * result. With beta 0 the result is not read."""
        scalar = ctypes.c_double if self._dtype is DataType.DOUBLE else ctypes.c_float
        first, second, result = self._operands(algorithm.direction, pointers)
        handle = handle or self._handle
        handle.call(
            f"cudnnConvolution{algorithm.direction.value}",
            *(ctypes.byref(scalar(alpha)), *first, *second),
            *(self._convolution(algorithm.math), algorithm.index, workspace, workspace_bytes),
            *(ctypes.byref(scalar(beta)), *result),
        )
        handle.stream.keep_if_capturing(self)

    def _problem(self, direction: Pass, math: MathType) -> tuple[ctypes.c_void_p, ...]:
        first, second, result = (self._descriptors[role] for role in _OPERANDS[direction])
        return first, second, self._convolution(math), result

    def _operands(self, direction: Pass, pointers: Pointers) -> list[tuple[ctypes.c_void_p, int]]:
        return [(self._descriptors[role], getattr(pointers, role)) for role in _OPERANDS[direction]]

    def _ranking(self, direction: Pass, asked: MathType, results: list[Any], *, timed: bool) -> list[Ranked]:
        ranking: dict[Algorithm, Ranked] = {}
        for result in results:
            math = MathType(result.mathType)
            if asked is MathType.FMA_MATH:
                if math not in (MathType.FMA_MATH, MathType.DEFAULT_MATH):
                    continue
                math = asked  # running it under the default type would let TF32 back in
            algorithm = Algorithm(direction, result.algo, math)
            worked = result.status == abi.Status.SUCCESS
            entry = Ranked(
                algorithm,
                failure=None if worked else status_name(self._handle.api, result.status),
                seconds=result.time / 1000 if timed and worked else None,
                workspace_bytes=result.memory,
                deterministic=result.determinism == abi.Determinism.DETERMINISTIC,
            )
            ranking.setdefault(algorithm, entry)
        return list(ranking.values())

    def _create(self, kind: str) -> ctypes.c_void_p:
        api, raw = self._handle.api, ctypes.c_void_p()
        call(api, f"cudnnCreate{kind}Descriptor", ctypes.byref(raw))
        on_collection(self, lambda: getattr(api, f"cudnnDestroy{kind}Descriptor")(raw))
        return raw

    def _tensor(self, layout: Layout) -> ctypes.c_void_p:
        _check_span(layout)
        raw = self._create("Tensor")
        shape = (len(layout.dims), _ints(layout.dims), _ints(layout.strides))
        call(self._handle.api, "cudnnSetTensorNdDescriptor", raw, layout.dtype, *shape)
        return raw

    def _filter(self, layout: Layout, like: Layout) -> ctypes.c_void_p:
        _check_span(layout)
        raw = self._create("Filter")
        shape = (_filter_format(layout, like), len(layout.dims), _ints(layout.dims))
        call(self._handle.api, "cudnnSetFilterNdDescriptor", raw, layout.dtype, *shape)
        return raw

    def _convolution(self, math: MathType) -> ctypes.c_void_p:
        if math not in self._convolutions:
            api, window, raw = self._handle.api, self._window, self._create("Convolution")
            axes = (
                len(window.stride),
                _ints(window.pad_before),
                _ints(window.stride),
                _ints(window.dilation),
            )
            call(api, "cudnnSetConvolutionNdDescriptor", raw, *axes, window.mode, self._dtype.accumulator)
            call(api, "cudnnSetConvolutionGroupCount", raw, window.groups)
            call(api, "cudnnSetConvolutionMathType", raw, math)
            self._convolutions[math] = raw
        return self._convolutions[math]


def _filter_format(w: Layout, x: Layout) -> TensorFormat:
    """The format that w's strides amount to. A 1x1 or one-channel filter is both, and then follows x."""
    packings = [(TensorFormat.NCHW, Layout.channels_first), (TensorFormat.NHWC, Layout.channels_last)]
    if x.strides[1] == 1:
        packings.reverse()
    for tensor_format, pack in packings:
        axes = zip(w.dims, w.strides, pack(w.dtype, w.dims).strides, strict=True)
        if all(size == 1 or stride == packed for size, stride, packed in axes):
            return tensor_format
    raise UnsupportedError(f"cuDNN's perf-search API needs a packed filter, not {w.dims} by {w.strides}.")


def _check_span(layout: Layout) -> None:
    if layout.span > LARGEST_SPAN:
        raise UnsupportedError(
            f"{layout.dims} spans {layout.span:,} elements, and cuDNN's perf-search API stops at "
            f"{LARGEST_SPAN:,}. Use a smaller batch."
        )


def _ints(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int]":
    if max(values) > LARGEST_SPAN:  # ctypes would wrap round in silence
        raise UnsupportedError(f"cuDNN's perf-search API takes 32-bit sizes, not {tuple(values)}.")
    return (ctypes.c_int * len(values))(*values)
