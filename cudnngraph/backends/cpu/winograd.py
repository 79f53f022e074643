"""Winograd convolution, for any kernel, stride, dilation and rank. Each branch of a group runs alone."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.geometry import Geometry
from ...graph.activations import IDENTITY
from ...graph.operands import Slot
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvGroup, ConvPass
from ...interchange.arrays import Array
from ..interface import Algorithm, Task
from . import direct, weights
from .blocking import TILE_BYTES, Blocking
from .machine import Launch, Launches, Machine, address, bits, count_items, indices, launch
from .taps import sparse_sum
from .tiling import SCHEMES, Scheme, is_pointwise, tiles_of

LEAST_CHANNELS = 8  # below this the transforms cost more than they save
MOST_TAPS = 1024  # and phases
DIRECT_WAIT, DIRECT_PACKING = 12, 3  # for a register of activations, and for one weight
NEARLY = 1.2  # a scheme is offered if it should cost at most this many times the best way


@dataclass(frozen=True)
class Winograd:
    scheme: Scheme
    cost: float  # as a share of direct convolution's

    def launches(self, step: ConvPass, task: Task, machine: Machine) -> Launches:
        rules: dict[type, Any] = {ConvForward: _forward, ConvData: _backward_data, ConvFilter: _backward_filter}
        for index, blocking in enumerate(_blockings(step, self.scheme, machine)):
            first_block = step.group.channel_ranges[index].start // machine.block
            yield from rules[type(step)](step, task, index, blocking, first_block)


def algorithms(step: ConvPass, machine: Machine) -> list[Algorithm]:
    """Cheapest first."""
    group, masked = step.group, direct.output_mask(step) is not None
    on_blocks = all(channels.start % machine.block == 0 for channels in group.channel_ranges)
    # With a mask on dy alone, every pixel of dx needs finishing; and `keep` would cut short a sum of branches.
    masks_suit = len(group.branches) == 1 if masked else not step.mask
    dense = all(each.groups == 1 and min(each.filter_dims[:2]) >= LEAST_CHANNELS for each in group.branches)
    if not (on_blocks and masks_suit and dense and all(map(_is_small, group.branches))):
        return []

    offers = []
    for scheme in SCHEMES:
        blockings = _blockings(step, scheme, machine)
        if all(_suits(each, masked) for each in blockings):
            recipe = Winograd(scheme, sum(each.cost for each in blockings) / _direct_cost(group, machine))
            nbytes = max(each.workspace_bytes(masked) for each in blockings)
            offers.append(Algorithm(_name(scheme), nbytes, recipe=recipe))
    offers.sort(key=lambda each: each.recipe.cost)
    bound = NEARLY * min([1, *(each.recipe.cost for each in offers)])
    may_be_pinned = all(each.window.kernel == (3, 3) and each.window.stride == (1, 1) for each in group.branches)
    return [each for each in offers if each.recipe.cost <= bound or (may_be_pinned and each.name == "winograd")]


def _is_small(branch: Geometry) -> bool:
    return max(math.prod(branch.window.kernel), math.prod(branch.window.stride)) <= MOST_TAPS


def _suits(blocking: Blocking, masked: bool) -> bool:
    """A scheme works along the axes that have taps to save, and a plain one along those that have pixels."""
    problem, (_, taps, square) = blocking.problem, blocking.scheme
    window = problem.group.branches[0].window.lifted(3)
    rows, columns = (count_items(*each) for each in zip(window.kernel[1:], window.stride[1:], strict=True))
    if taps == 1:
        fits = square == (problem.lattice[2] > 1 and not is_pointwise(problem))
    else:
        fits = square == (rows > 1) and taps <= columns and (taps > 3 or taps == columns)
    return fits and not (masked and blocking.terms > 1)


def _direct_cost(group: ConvGroup, machine: Machine) -> float:
    """In the units of `Blocking.cost`. It moves its weights one by one, and waits for memory."""
    elements = sum(math.prod(each.x_dims) + math.prod(each.y_dims) for each in group.branches)
    products = sum(each.flops for each in group.branches) / 2
    return (products + DIRECT_WAIT * elements) / machine.lanes + DIRECT_PACKING * sum(
        math.prod(each.filter_dims) for each in group.branches
    )


def _name(scheme: Scheme) -> str:
    """Model files and pins know F(4, 3) by the plain name."""
    return "winograd" if scheme == SCHEMES[0] else "panels" if scheme.taps == 1 else "winograd {},{}".format(*scheme)


def _blockings(step: ConvPass, scheme: Scheme, machine: Machine) -> list[Blocking]:
    return _blockings_of(step.group, isinstance(step, ConvData), scheme, isinstance(step, ConvFilter), machine)


@lru_cache(256)
def _blockings_of(group: ConvGroup, backward: bool, *how: Any) -> list[Blocking]:
    alone = (dataclasses.replace(group, branches=(geometry,)) for geometry in group.branches)
    return [Blocking(sparse_sum(each, backward), *how) for each in alone]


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
    tables = (
        *_terms(blocking),
        tiles,
        indices([runs.number * runs.length if any(blocking.tiling.reach) else blocking.tiles]),
    )
    terms, places, listed, found = (address(task, each) for each in tables)
    if mask := direct.output_mask(step):
        found, chunk = task.workspace.address + blocking.list_start, machine.chunk(blocking.tiles, least=64)
        listed = found + TILE_BYTES
        lists = {"listed": listed, "found": found, "count": blocking.tiles}
        yield launch(
            "FlagTiles",
            count_items(blocking.tiles, chunk),
            scheme=scheme,
            grid=grids[1],
            mask=mask,
            tiles=tiles,
            chunk=chunk,
            **lists,
        )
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
    pieces = blocking.stores_weights * count_items(channels, lanes) * count_items(blocking.widths[1], blocking.strip)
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
    x, finish = (
        _from_block(task, step.dy, first_block, blocking.machine),
        direct.finish_arguments(step, blocking.machine, None),
    )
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
