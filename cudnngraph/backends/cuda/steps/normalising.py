"""Softmax and batch norm."""

from ....core.flags import DataType
from ....graph import steps
from ....graph.operands import Slot
from ..actions import blocks
from ..arguments import NULL
from ..frame import Frame
from ..sums import column_sums, team
from .elementwise import by_elements
from .table import lower


def _by_pixels(frame: Frame, kernel: str, *slots: Slot) -> None:
    x = slots[0]
    pixels, threads = x.dims[0] * x.pixels, team(x.channels)
    addresses = (frame[slot] for slot in slots)
    frame.launch(kernel, x.dtype, blocks(pixels * threads), *addresses, pixels, x.channels, threads)


@lower.register
def _softmax(step: steps.Softmax, frame: Frame) -> None:
    _by_pixels(frame, "normalising.softmax", step.x, step.y)


@lower.register
def _softmax_gradient(step: steps.SoftmaxGradient, frame: Frame) -> None:
    _by_pixels(frame, "normalising.softmax_gradient", step.y, step.dy, step.dx)


@lower.register
def _batch_norm(step: steps.BatchNorm, frame: Frame) -> None:
    x, used = step.x, frame[step.used]
    running = frame[step.running_mean], frame[step.running_variance]
    statistics = *running, used, float(step.eps), float(step.momentum), x.channels
    if step.from_batch:
        columns = column_sums(frame, x.dims[0] * x.pixels, x.channels, DataType.FLOAT64, 2)
        frame.launch("normalising.batch_statistics", x.dtype, columns.blocks, statistics, frame[x], columns)
    else:
        frame.launch("normalising.running_statistics", x.dtype, blocks(x.channels), statistics)
    arguments = frame[x], frame[step.y], used, frame[step.scale], frame[step.shift]
    by_elements(frame, "normalising.batch_norm", x, *arguments)


@lower.register
def _batch_norm_gradient(step: steps.BatchNormGradient, frame: Frame) -> None:
    x, dy, used = step.x, frame[step.dy], frame[step.used]
    means = frame.temporary(2 * x.channels, x.dtype.master)
    if step.from_batch or step.dscale or step.dshift:
        columns = column_sums(frame, x.dims[0] * x.pixels, x.channels, x.dtype.master, 2)
        sums = columns, means, frame.output(step.dshift), frame.output(step.dscale)
        frame.launch("normalising.batch_norm_sums", x.dtype, columns.blocks, frame[x], dy, used, *sums)
    if step.dx:
        arguments = frame[x], dy, frame[step.dx], used, frame[step.scale], means if step.from_batch else NULL
        by_elements(frame, "normalising.batch_norm_gradient", x, *arguments)
