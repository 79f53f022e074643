"""Winograd convolution, for kernels at stride 1 with any dilation and rank. Each branch of a group runs alone."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ...graph.activations import IDENTITY
from ...graph.operands import Slot
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvGroup, ConvPass
from ...interchange.arrays import Array
from ..interface import Algorithm, Task
from . import direct, weights
from .blocking import TILE_BYTES, Blocking
from .machine import Launch, Launches, Machine, address, bits, count_items, indices, launch
from .taps import pixel_strides, sparse_sum
from .tiling import SCHEMES, Scheme, tiles_of

LEAST_CHANNELS = 16  # below this the transforms cost more than they save
MOST_TERMS = 256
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
    plain = all(
        set(each.window.stride) == {1} == {each.groups} and min(each.filter_dims[:2]) >= LEAST_CHANNELS
        for each in group.branches
    )
    kernels = {each.window.lifted(3).kernel for each in group.branches}
    if not (on_blocks and masks_suit and plain):
        return []

    offers, direct_cost = [], sum(each.flops for each in group.branches) / 2 / machine.lanes
    for scheme in SCHEMES:
        terms = [math.prod(scheme.terms(kernel)) for kernel in kernels]
        fits = all((kernel[1] > 1) == (scheme.taps[1] > 1) and kernel[2] >= scheme.taps[2] for kernel in kernels)
        if fits and min(terms) >= 1 and max(terms) <= (1 if masked else MOST_TERMS):
            blockings = _blockings(step, scheme, machine)
            recipe = Winograd(scheme, sum(each.cost for each in blockings) / direct_cost)
            offers.append(
                Algorithm(_name(scheme), max(each.workspace_bytes(masked) for each in blockings), recipe=recipe)
            )
    offers.sort(key=lambda each: each.recipe.cost)
    bound = NEARLY * min([1, *(each.recipe.cost for each in offers)])
    return [each for each in offers if each.recipe.cost <= bound or each.name == "winograd"]


def _name(scheme: Scheme) -> str:
    """Model files and pins know F(4, 3) by the plain name."""
    return "winograd" if scheme == SCHEMES[0] else f"winograd {scheme.outputs[2]},{scheme.taps[2]}"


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
    problem, machine, gaps = blocking.problem, blocking.machine, blocking.tiling.dilation[1:]
    pairs = zip(problem.positions, problem.sizes, strict=True)
    return indices([(machine.plane(count), *pixel_strides(size)[2:] * gaps * machine.block) for count, size in pairs])


def _tap_places(blocking: Blocking) -> Array:
    """For each of the scheme's taps in each term: which of a dense filter's it is, or -1."""
    problem, tiling = blocking.problem, blocking.tiling
    taps = (problem.taps[problem.links[0].tap, 3:] - tiling.first_offset) // tiling.dilation
    places = np.full(blocking.terms * math.prod(blocking.scheme.taps), -1)
    places[tiling.term_taps()[*taps.T]] = np.arange(len(taps))
    return places


def _on_tiles(step: ConvPass, task: Task, blocking: Blocking, *launches: Launch) -> Launches:
    """Gives them the C++ struct Winograd; with a mask, of only the tiles that have an active pixel."""
    problem, machine, runs = blocking.problem, blocking.machine, blocking.runs
    scheme, grids = SCHEMES.index(blocking.scheme), _grids(blocking)
    tiles = tiles_of(blocking.tiling, runs.box, machine.block)
    tables = (
        indices(runs.shifts * np.array(machine.lanes)),
        indices(_tap_places(blocking) * machine.lanes),
        tiles,
        indices([len(tiles)]),
    )
    shifts, places, listed, found = (address(task, each) for each in tables)
    if mask := direct.output_mask(step):
        found, chunk = task.workspace.address + blocking.list_start, machine.chunk(len(tiles), least=64)
        listed = found + TILE_BYTES
        lists = {"listed": listed, "found": found, "count": len(tiles)}
        yield launch(
            "FlagTiles",
            count_items(len(tiles), chunk),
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
        *(scheme, *grids.flat, *problem.channels, *steps, taps, blocking.terms, shifts, places, listed, found),
        *(runs.length, runs.span, blocking.strip, blocking.chunk, *blocking.point_steps, blocking.chunk_size),
        *(*blocking.parts, task.workspace.address + blocking.shared_size * machine.dtype.itemsize, *blocking.scratch),
    )
    for each in launches:
        yield dataclasses.replace(each, arguments={"winograd": fields, **each.arguments}, holds=tables)


def _gather(step: ConvForward | ConvData, task: Task, index: int, blocking: Blocking, **arguments: Any) -> Launches:
    lanes, runs, channels = blocking.machine.lanes, blocking.runs, blocking.problem.channels[0]
    stretches = [
        (first * runs.span + shift * lanes, min(lanes, channels - first))
        for first in range(0, channels, lanes)
        for shift in runs.shifts
    ]
    arguments |= {"weight": step.weights[index], "transformed": task.workspace if blocking.stores_weights else None}
    pieces = blocking.stores_weights * count_items(channels, lanes) * count_items(blocking.widths[1], blocking.strip)
    yield from direct.clear_inactive(step, blocking.machine)
    yield from _on_tiles(
        step,
        task,
        blocking,
        launch("WinogradFilters", pieces, **arguments),
        launch("WinogradGather", runs.count * blocking.part_count, stretches=indices(stretches), **arguments),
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
