"""Pooling and upsampling."""

import math

from ....core.errors import UnsupportedError
from ....core.flags import DataType, PoolingMode
from ....graph import steps
from ....graph.operands import Slot
from ..actions import WARP, blocks
from ..arguments import LARGEST_INDEX, NULL, Address, Struct, divisor, extent, three_axes, window
from ..frame import Frame
from .elementwise import by_elements
from .table import lower

LEAST_TAPS_PER_HELPER = 16
ENOUGH_THREADS = 2**16


def _pooling(pooling: steps.Pooling) -> Struct:
    if math.prod(pooling.window.kernel) > LARGEST_INDEX:  # the kernels count a window's taps, padding too
        raise UnsupportedError(f"cuda pools at most 2^31 - 1 taps, not {pooling.window.kernel}. Use a smaller window.")
    modes = pooling.mode is PoolingMode.MAX, pooling.mode is PoolingMode.AVERAGE_INCLUDE_PADDING
    return window(pooling.window), three_axes(pooling.after, 0), *modes, pooling.propagate_nan


def _launch_pool(frame: Frame, pooling: steps.Pooling, x: Slot, y: Address, winners: Address) -> None:
    count = math.prod(x.dims[:2] + pooling.window.output)
    useful = min(math.prod(pooling.window.kernel) // LEAST_TAPS_PER_HELPER, ENOUGH_THREADS // count)
    helpers = min(WARP, 1 << max(0, useful.bit_length() - 1))
    arguments = _pooling(pooling), frame[x], y, winners, count, divisor(x.channels), helpers
    frame.launch("sampling.pool", x.dtype, blocks(count * helpers), *arguments)


@lower.register
def _pool(step: steps.Pool, frame: Frame) -> None:
    _launch_pool(frame, step.pooling, step.x, frame[step.y], NULL)


@lower.register
def _pool_gradient(step: steps.PoolGradient, frame: Frame) -> None:
    winners = NULL
    if step.x:
        winners = frame.temporary(math.prod(step.dy.dims), DataType.INT32)
        _launch_pool(frame, step.pooling, step.x, NULL, winners)
    arguments = _pooling(step.pooling), winners, frame[step.dy], frame[step.dx]
    by_elements(frame, "sampling.pool_gradient", step.dx, *arguments)


def _upsampling(small: Slot, large: Slot, linear: bool) -> Struct:
    factors = tuple(n // m for n, m in zip(large.dims[2:], small.dims[2:], strict=True))
    return extent(small.dims[2:]), extent(large.dims[2:]), three_axes(factors), linear


@lower.register
def _upsample(step: steps.Upsample, frame: Frame) -> None:
    upsampling = _upsampling(step.x, step.y, step.linear)
    by_elements(frame, "sampling.upsample", step.y, upsampling, frame[step.x], frame[step.y])


@lower.register
def _upsample_gradient(step: steps.UpsampleGradient, frame: Frame) -> None:
    upsampling = _upsampling(step.dx, step.dy, step.linear)
    by_elements(frame, "sampling.upsample_gradient", step.dx, upsampling, frame[step.dy], frame[step.dx])
