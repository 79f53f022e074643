"""Resample and max pooling."""

import math

from ....core.errors import UnsupportedError
from ....core.flags import DataType
from ....graph import steps
from ....graph.resampling import Taps
from ..actions import WARP, blocks, vector_width
from ..arguments import LARGEST_INDEX, NULL, Address, Table, divisor, extent, window
from ..frame import Frame, require_short
from ..pieces import Epilogue
from .table import lower

LEAST_TAPS_PER_HELPER = 16
ENOUGH_THREADS = 2**16


@lower.register
def _resample(step: steps.Resample, frame: Frame) -> None:
    x, y, tables = step.x, step.y, [taps.table() for taps in (Taps(1, 1), Taps(1, 1), *step.axes)[-3:]]
    axes = tuple((*map(Table, each[:2]), Table(each.weights.astype(x.dtype.master.storage))) for each in tables)
    width = vector_width(x.dtype, x.channels)
    resampling = axes, *map(extent, step.sizes), divisor(x.channels // width)
    count = math.prod(y.dims) // width
    frame.launch("sampling.resample", x.dtype, blocks(count), resampling, frame[x], frame[y], count, width > 1)


def _find_winners(frame: Frame, step: steps.MaxPool | steps.MaxPoolGradient, y: Address, winners: Address) -> None:
    x, taps = step.x, math.prod(step.window.kernel)
    require_short(step.window)
    if taps > LARGEST_INDEX:  # the kernel counts a window's taps, padding too
        raise UnsupportedError(f"cuda pools at most 2^31 - 1 taps, not {step.window.kernel}. Use a smaller window.")
    count = math.prod(x.dims[:2] + step.window.output)
    useful = min(taps // LEAST_TAPS_PER_HELPER, ENOUGH_THREADS // count)
    helpers = min(WARP, 1 << max(0, useful.bit_length() - 1))
    arguments = window(step.window), step.propagate_nan, frame[x], y, winners, count, divisor(x.channels), helpers
    frame.launch("sampling.max_pool", x.dtype, blocks(count * helpers), *arguments)


@lower.register
def _max_pool(step: steps.MaxPool, frame: Frame) -> None:
    _find_winners(frame, step, frame[step.y], NULL)


@lower.register
def _max_pool_gradient(step: steps.MaxPoolGradient, frame: Frame) -> None:
    dx, count, winners = step.dx, math.prod(step.dx.dims), frame.temporary(math.prod(step.dy.dims), DataType.INT32)
    _find_winners(frame, step, NULL, winners)
    rest = Epilogue(step.addend, step.activation, step.activated).struct(frame, dx)
    arguments = window(step.window), winners, frame[step.dy], rest, count, divisor(dx.channels)
    frame.launch("sampling.max_pool_gradient", dx.dtype, blocks(count), *arguments)
