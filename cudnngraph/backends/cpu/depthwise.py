"""Depthwise convolution by padded tiles, for native/kernels/depthwise.h."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.geometry import Geometry
from ...core.integers import ceil_div, packed_strides
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ...interchange.arrays import Array
from ..interface import Algorithm, Task
from . import weights
from .direct import finish_arguments, output_mask
from .machine import Launch, Launches, Machine, address, indices

BUFFER_BYTES = 2**15, 2**17  # a tile is offered to fit each: the first cache, and the second
COST = 0.7  # as a share of the direct kernel's time
MOST_PHASES = 64
ITEMS_PER_THREAD = 4


class Axis(NamedTuple):
    """Place l gives y at `l * y_step + phase`. Each tap of that phase reads x at `l * x_step + shift`."""

    x_size: int
    y_size: int
    x_step: int
    y_step: int
    phases: tuple[tuple[tuple[int, int], ...], ...]  # the shift and the index in the kernel of each tap

    @property
    def places(self) -> int:
        return ceil_div(self.y_size, self.y_step)

    @property
    def shifts(self) -> range:
        found = [shift for taps in self.phases for shift, _ in taps] or [0]
        return range(min(found), max(found) + 1)

    def span(self, places: int) -> int:
        """The pixels of x that they read, padding included."""
        return (places - 1) * self.x_step + len(self.shifts)


def _axes(geometry: Geometry, upward: bool) -> Iterator[Axis]:
    """Taps that only ever fall on padding are left out."""
    yield Axis(geometry.batch, geometry.batch, 1, 1, (((0, 0),),))
    w = geometry.window.lifted(3)
    for size, out, kernel, stride, gap, before in zip(*vars(w).values(), strict=True):
        order = range(kernel)[:: -1 if geometry.flipped else 1]
        taps = [(k * gap - before, index) for k, index in enumerate(order)]
        taps = [(at, index) for at, index in taps if -(out - 1) * stride <= at < size]
        if upward:
            phases = (tuple((-(at // stride), i) for at, i in taps if at % stride == phase) for phase in range(stride))
            yield Axis(out, size, 1, stride, tuple(phases))
        else:
            yield Axis(size, out, stride, 1, (tuple(taps),))


@dataclass(frozen=True)
class Tiled:
    axes: tuple[Axis, ...]
    tile: tuple[int, ...]  # in places

    @property
    def spans(self) -> list[int]:
        return list(map(Axis.span, self.axes, self.tile))

    def launches(self, step: ConvPass, task: Task, machine: Machine) -> Launches:
        (geometry,), lanes = step.group.branches, machine.lanes
        x = step.dy if isinstance(step, ConvData) else step.x  # type: ignore[attr-defined]
        tables = self._tables(geometry, machine, machine.slot_plane(x))
        tiles = math.prod(ceil_div(axis.places, size) for axis, size in zip(self.axes, self.tile, strict=True))
        # Weights are packed as (groups, taps + 1, lanes). The last row is for the gradients of the biases.
        groups, rows = ceil_div(x.channels, lanes), math.prod(geometry.window.kernel) + 1
        size, (group, lane) = groups * rows * lanes, np.divmod(np.arange(x.channels)[:, None], lanes)
        places = ((group * rows + np.arange(rows)) * lanes + lane).astype(np.int32)
        of_weights, of_biases = places[:, :-1].flatten(), places[:, -1].flatten()
        sizes = {"buffer_size": math.prod(self.spans) * lanes, "groups": groups, "group_weights": rows * lanes}
        arguments = {"tiling": tables[0], "x": x, "buffers": task.workspace, **sizes}
        if isinstance(step, ConvFilter):
            parts = min(tiles, machine.threads * ceil_div(ITEMS_PER_THREAD, groups))
            copies = machine.zeros(parts * size)
            arguments |= {"dy": step.dy, "dy_plane": machine.slot_plane(step.dy), "tiles": tiles, "parts": parts}
            yield Launch("DepthwiseCorrelate", parts * groups, arguments | {"gradients": copies}, tables)
            yield from weights.sum_copies(copies[:size], copies[size:], parts - 1, machine)
            pairs = zip(step.weights + step.biases, (of_weights, of_biases), strict=True)
            yield weights.move("UnpackGradients", task, copies, pairs)
        else:
            assert isinstance(step, ConvForward | ConvData)
            pack, packed, bias = weights.pack_forward(step, task, machine, size, [of_weights])
            yield pack
            arguments |= {"weights": packed, **finish_arguments(step, machine, bias)}
            yield Launch("DepthwiseGather", tiles * groups, arguments, tables)

    def _tables(self, geometry: Geometry, machine: Machine, x_plane: int) -> list[Array]:
        """The C++ struct PaddedTiles, then what it points to."""
        pitches = packed_strides(self.spans, machine.lanes)
        kernel, lows = (1, *geometry.window.lifted(3).kernel), [axis.shifts.start for axis in self.axes]
        lists, rows = [], []
        for start in itertools.product(*(range(axis.y_step) for axis in self.axes)):
            crossed = itertools.product(*(axis.phases[phase] for axis, phase in zip(self.axes, start, strict=True)))
            shifts, numbers = indices(list(crossed)).reshape(-1, 4, 2).transpose(2, 0, 1)
            columns = (shifts - lows) @ pitches, np.ravel_multi_index(tuple(numbers.T), kernel) * machine.lanes
            lists.append(indices(np.stack(columns, 1)))
            rows.append((*start, *_bounds(lists[-1])))
        phases, axes = indices(rows), []
        for axis, size, pitch in zip(self.axes, self.tile, pitches, strict=True):
            axes += [*axis[:4], axis.shifts.start, len(axis.shifts) - 1, axis.places, size, pitch]
        return [indices(*axes, *_bounds(phases), geometry.groups, x_plane), phases, *lists]


def _bounds(table: Array) -> tuple[int, int]:
    return address(None, table), address(None, table) + table.nbytes


def algorithms(step: ConvPass, machine: Machine) -> Iterator[Algorithm]:
    geometry, *others = step.group.branches
    if others or step.mask or output_mask(step) or math.prod(geometry.window.stride) > MOST_PHASES:
        return
    if not 1 < geometry.groups == geometry.in_channels == geometry.out_channels:
        return
    axes, offered = tuple(_axes(geometry, step.group.transposed != isinstance(step, ConvData))), []
    pixel_bytes = machine.lanes * machine.dtype.itemsize
    for nbytes in reversed(BUFFER_BYTES):
        tiled = _fitted(axes, nbytes // pixel_bytes)
        # Under a wide dilation, a tile would copy more pixels than it multiplies.
        if tiled and tiled not in offered and math.prod(tiled.spans) <= math.prod(tiled.tile + geometry.window.kernel):
            offered.append(tiled)
            workspace = machine.threads * math.prod(tiled.spans) * pixel_bytes
            yield Algorithm(f"tiled depthwise {nbytes // 1024}K", workspace, family="tiled", recipe=tiled)


def _fitted(axes: tuple[Axis, ...], pixels: int) -> Tiled | None:
    """Halves the samples first, and then the longest side. Rows count for a quarter, as they are read in one piece."""
    tiled = Tiled(axes, tuple(axis.places for axis in axes))
    while math.prod(tiled.spans) > pixels:
        tile = list(tiled.tile)
        if max(tile) == 1:
            return None
        axis = 0 if tile[0] > 1 else int(np.argmax((np.array(tile) - 1) * (1, 4, 4, 1)))
        tile[axis] = ceil_div(tile[axis], 2)
        tiled = replace(tiled, tile=tuple(tile))
    return tiled
