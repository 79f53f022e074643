"""Copies, and steps that work on each element alone."""

import ctypes
import math
from typing import Any

import numpy as np

from ....core.errors import UnsupportedError
from ....core.flags import DataType
from ....graph import steps
from ....graph.operands import Dense, Slot
from ..actions import VECTOR_BYTES, blocks, ceil_div
from ..arguments import NULL, Struct, Table, divisor
from ..frame import Frame
from ..pieces import Epilogue, Piece, function, join
from ..sums import column_sums
from .table import lower

TILED_FROM_CHANNELS = 16
ELEMENTS_PER_TILE_THREAD = 4


def _edge(dense: Dense, slot: Slot) -> tuple[int, Struct]:
    """The grid, and an `Edge`."""
    if dense.dtype not in (slot.dtype, DataType.FLOAT32, DataType.FLOAT64):
        raise UnsupportedError(f"cuda does not convert between {dense.dtype} and {slot.dtype}.")
    sample_stride, channel_stride, *spatial = dense.strides
    tiled = channel_stride > 1 and slot.channels >= TILED_FROM_CHANNELS
    sizes = slot.dims[0] * slot.pixels, dense.dtype.itemsize, tiled
    strides = sample_stride, channel_stride, spatial[-1] if spatial else 0
    grid = blocks(dense.size // (ELEMENTS_PER_TILE_THREAD if tiled else 1))
    return grid, (*sizes, divisor(slot.channels), divisor(slot.pixels), *strides)


@lower.register
def _load(step: steps.Load, frame: Frame) -> None:
    grid, edge = _edge(step.x, step.y)
    arguments = frame[step.x], frame[step.y], edge, float(step.alpha), frame[step.loss_scale]
    frame.launch("edges.load_slot", step.y.dtype, grid, *arguments)


@lower.register
def _store(step: steps.Store, frame: Frame) -> None:
    grid, edge = _edge(step.y.array, step.x)
    frame.launch("edges.store_slot", step.x.dtype, grid, frame[step.x], frame.output(step.y), edge)


@lower.register
def _splice(step: steps.Splice, frame: Frame) -> None:
    pieces, covered = [], 0
    for part in step.parts:
        pieces.append(Piece(NULL, step.y.dims, range(covered, part.to)))
        covered = part.to + part.count
        pieces.append(Piece(frame[part.x], part.x.dims, range(part.to, covered), part.start))
    pieces.append(Piece(NULL, step.y.dims, range(covered, step.y.channels)))
    join(frame, [piece for piece in pieces if piece.channels], step.y)


@lower.register
def _mask(step: steps.Mask, frame: Frame) -> None:
    join(frame, [Piece(frame[step.x], step.x.dims, range(step.x.channels))], step.y, Epilogue(mask=step.mask))


def _by_vectors(frame: Frame, kernel: str, slots: tuple[Slot, ...], *settings: Any) -> None:
    dtype = slots[0].dtype
    vectors = ceil_div(math.prod(slots[0].dims) * dtype.itemsize, VECTOR_BYTES)
    addresses = (frame[slot] for slot in slots)
    frame.launch(f"elementwise.{kernel}", dtype, blocks(vectors), *settings, *addresses, vectors)


@lower.register
def _add(step: steps.Add, frame: Frame) -> None:
    _by_vectors(frame, "add", (step.a, step.b, step.y))


@lower.register
def _multiply(step: steps.Multiply, frame: Frame) -> None:
    _by_vectors(frame, "multiply", (step.a, step.b, step.y))


@lower.register
def _activate(step: steps.Activate, frame: Frame) -> None:
    _by_vectors(frame, "activate", (step.x, step.y), function(step.activation))


@lower.register
def _activate_gradient(step: steps.ActivateGradient, frame: Frame) -> None:
    _by_vectors(frame, "activate_gradient", (step.y, step.dy, step.dx), function(step.activation))


def by_elements(frame: Frame, kernel: str, slot: Slot, *arguments: Any) -> None:
    """Launch a kernel whose last parameters are the slot's size and channels."""
    count = math.prod(slot.dims)
    frame.launch(kernel, slot.dtype, blocks(count), *arguments, count, divisor(slot.channels))


@lower.register
def _scale(step: steps.Scale, frame: Frame) -> None:
    factor, shift = (Table(np.array(each, step.x.dtype.master.storage)) for each in (step.factor, step.shift))
    by_elements(frame, "elementwise.scale", step.y, frame[step.x], frame[step.y], factor, shift)


@lower.register
def _dropout(step: steps.Dropout, frame: Frame) -> None:
    chance = float(step.rate), ctypes.c_ulonglong(step.key), frame[step.draws]
    arguments = frame[step.x], frame[step.y], *chance, divisor(step.x.pixels)
    by_elements(frame, "elementwise.dropout", step.y, *arguments)


def _slopes(frame: Frame, slopes: steps.Slopes) -> Struct:
    return frame[slopes.below], frame[slopes.above], frame[slopes.threshold]


@lower.register
def _threshold(step: steps.Threshold, frame: Frame) -> None:
    arguments = _slopes(frame, step.slopes), frame[step.x], frame[step.y]
    by_elements(frame, "elementwise.threshold", step.y, *arguments)


@lower.register
def _threshold_gradient(step: steps.ThresholdGradient, frame: Frame) -> None:
    x, outputs = step.x, (step.below, step.above, step.threshold)
    columns = column_sums(frame, x.dims[0] * x.pixels, x.channels, x.dtype.master, len(outputs))
    frame.launch(
        "elementwise.threshold_gradient",
        x.dtype,
        columns.blocks,
        *(_slopes(frame, step.slopes), frame[x], frame[step.dy], frame[step.dx], columns),
        *map(frame.output, outputs),
    )
