"""The launches of one branch of a Winograd pass, and the tables that they take."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.integers import ceil_div
from ...graph.activations import IDENTITY
from ...graph.operands import Slot
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ...interchange.arrays import Array
from ..interface import Task
from . import direct, weights
from .blocking import TILE_BYTES, Blocking
from .machine import Launch, Launches, Machine, address, bits, indices, launch
from .tiling import SCHEMES, tiles_of


def of_branch(step: ConvPass, task: Task, index: int, blocking: Blocking) -> Launches:
    rules: dict[type, Any] = {ConvForward: _forward, ConvData: _backward_data, ConvFilter: _backward_filter}
    first_block = step.group.channel_ranges[index].start // blocking.machine.block
    yield from rules[type(step)](step, task, index, blocking, first_block)


def _from_block(task: Task, slot: Slot, block: int, machine: Machine) -> int:
    return address(task, slot) + block * machine.slot_plane(slot) * machine.dtype.itemsize


def _grids(blocking: Blocking) -> Array:
    """The C++ struct Grid, for x and for y."""
    machine, (_, rows, columns) = blocking.machine, blocking.tiling.axes
    return indices(
        [
            (machine.plane(count), down.stride * rows.gap * across.size, across.stride * columns.gap)
            for count, down, across in zip(blocking.problem.positions, rows[:2], columns[:2], strict=True)
        ]
    ) * (1, machine.block, machine.block)


def _terms(blocking: Blocking) -> tuple[Array, Array]:
    """Rows of the C++ struct Term, and the places of their taps."""
    terms, taps = blocking.tiling.terms(blocking.runs.steps)
    y_layer, x_layer, shift = terms.T
    starts = np.column_stack([x_layer * blocking.runs.span + shift, y_layer * blocking.runs.length])
    return indices(starts * blocking.scheme.rows), indices(taps * blocking.machine.lanes)


def _on_tiles(step: ConvPass, task: Task, blocking: Blocking, *launches: Launch) -> Launches:
    """Gives them the C++ struct WinogradPass; with a mask, of only the tiles that have an active pixel."""
    problem, machine, runs = blocking.problem, blocking.machine, blocking.runs
    scheme, grids = SCHEMES.index(blocking.scheme), _grids(blocking)
    tiles = tiles_of(blocking.tiling, runs, machine.block)
    count = runs.number * runs.length if any(blocking.tiling.reach) else blocking.tiles
    tables = *_terms(blocking), tiles, indices([count])
    terms, places, listed, found = (address(task, each) for each in tables)
    if mask := direct.output_mask(step):
        found, chunk = task.workspace.address + blocking.list_start, machine.chunk(blocking.tiles, least=64)
        listed = found + TILE_BYTES
        lists = {"listed": listed, "found": found, "count": count, "chunk": chunk}
        yield launch("FlagTiles", ceil_div(count, chunk), scheme=scheme, grid=grids[1], mask=mask, tiles=tiles, **lists)
        yield launch("ListTiles", 1, **lists)
    taps = len(problem.taps)
    steps = (problem.channels[1] * taps, taps) if problem.upward else (taps, problem.channels[0] * taps)
    fields = indices(
        *(scheme, *grids.flat, *problem.channels, *steps, taps, blocking.terms, terms, places, listed, found),
        *(*blocking.tiling.layers, runs.length, runs.span, blocking.strip, blocking.chunk, *blocking.point_steps),
        *(*blocking.parts, task.workspace.address + blocking.shared_size * machine.dtype.itemsize, *blocking.scratch),
    )
    for each in launches:
        yield dataclasses.replace(each, arguments={"pass": fields, **each.arguments}, holds=tables)


def _gather(step: ConvForward | ConvData, task: Task, index: int, blocking: Blocking, **arguments: Any) -> Launches:
    lanes, runs, channels = blocking.machine.lanes, blocking.runs, blocking.problem.channels[0]
    (x_rows, y_rows), (starts, y_starts) = blocking.rows, _terms(blocking)[0].T
    firsts, terms = np.arange(0, channels, lanes)[:, None], np.arange(blocking.terms)
    fields = firsts * x_rows + starts * lanes, (firsts % blocking.chunk * blocking.terms + terms * lanes) * lanes
    stretches = np.stack(np.broadcast_arrays(*fields, np.minimum(lanes, channels - firsts)), axis=-1)
    first_terms = np.searchsorted(y_starts, np.linspace(0, y_rows, blocking.tiling.layers[1] + 1))
    by_layer = np.concatenate([each.reshape(-1, 3) for each in np.split(stretches, first_terms[1:-1], axis=1)])
    arguments |= {"stretches": indices(by_layer), "first_terms": indices(first_terms)}
    arguments |= {"weight": step.weights[index], "transformed": task.workspace if blocking.stores_weights else None}
    pieces = blocking.stores_weights * ceil_div(channels, lanes) * ceil_div(blocking.widths[1], blocking.strip)
    yield from direct.clear_inactive(step, blocking.machine)
    yield from _on_tiles(
        step,
        task,
        blocking,
        launch("WinogradFilters", pieces, **arguments),
        launch("WinogradGather", runs.number * blocking.part_count, **arguments),
    )


def _forward(step: ConvForward, task: Task, index: int, blocking: Blocking, first_block: int) -> Launches:
    machine, channels, bias = blocking.machine, step.group.channel_ranges[index], None
    if step.biases[index]:
        bias = machine.zeros(machine.blocks(channels.stop) * machine.block)
        yield weights.move("PackWeights", task, bias, [(step.biases[index], np.array(channels, np.int32))])
    finish = direct.finish_arguments(step, machine, bias)
    yield from _gather(step, task, index, blocking, x=step.x, first_block=first_block, **finish)


def _backward_data(step: ConvData, task: Task, index: int, blocking: Blocking, first_block: int) -> Launches:
    """Each branch adds to what the one before left in dx, and the last applies the activation's slope."""
    if index:
        step = dataclasses.replace(step, addend=step.dx)
    if index < len(step.weights) - 1:
        step = dataclasses.replace(step, activation=IDENTITY, activated=None)
    x = _from_block(task, step.dy, first_block, blocking.machine)
    finish = direct.finish_arguments(step, blocking.machine, None)
    yield from _gather(step, task, index, blocking, x=x, first_block=0, **finish)


def _backward_filter(step: ConvFilter, task: Task, index: int, blocking: Blocking, first_block: int) -> Launches:
    """One share writes the gradients themselves. Several each write a copy, and those are then added."""
    outputs = step.weights[index], step.biases[index]
    if not any(outputs):
        return
    machine, itemsize = blocking.machine, blocking.machine.dtype.itemsize
    nbytes, starts = blocking.share_size * itemsize, (0, math.prod(step.group.branches[index].filter_dims))

    def row(share: int) -> Iterator[int]:
        for output, start in zip(outputs, starts, strict=True):
            copy = task.workspace.address + share * nbytes + start * itemsize, bits(1), bits(0)
            yield from (0, 0, 0) if not output else copy if blocking.shares > 1 else weights.output_row(task, output)

    correlate = launch(
        "WinogradCorrelate",
        blocking.shares * blocking.part_count,
        x=step.x,
        dy=_from_block(task, step.dy, first_block, machine),
        shares=indices([list(row(share)) for share in range(blocking.shares)]),
        share_count=blocking.shares,
        keeps_sums=blocking.keeps_sums,
    )
    yield from _on_tiles(step, task, blocking, correlate)
    if blocking.shares > 1:
        total, others = task.workspace.slice(0, nbytes), task.workspace.slice(nbytes, (blocking.shares - 1) * nbytes)
        yield from weights.sum_copies(total, others, blocking.shares - 1, machine)
        pairs = [
            (each, np.arange(start, start + each.array.size, dtype=np.int32))
            for each, start in zip(outputs, starts, strict=True)
            if each
        ]
        yield weights.move("UnpackGradients", task, total, pairs)
