"""Direct convolution: one gather kernel for forward and data gradient, and its transpose for the weights."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...core.flags import ActivationMode
from ...core.integers import ceil_div
from ...graph.operands import Slot
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass, MaxPoolGradient
from ...interchange.arrays import Array
from ..interface import Algorithm, Memory, Task
from . import bands, bfloat16, weights
from .machine import DEPTHWISE, Launch, Launches, Machine, Product, TileShape, address, indices, launch, positions
from .packing import Packing, Tables
from .taps import SparseSum, pixel_strides, sparse_sum

PLACES_PER_COPY = 2000  # then clearing and adding a copy is about 1% of its work
MOST_SHAPES = 3  # offered for one pass


@lru_cache(256)
def packing_of(problem: SparseSum, shape: TileShape, machine: Machine, per_lane: int = 1) -> Packing:
    return Packing(problem, shape, machine, per_lane)


@lru_cache(256)
def tables_of(packing: Packing, cuts: int, biases: bool) -> Tables:
    return packing.tables(cuts, biases)


def problem_of(step: ConvPass, product: int = Product.PLAIN) -> SparseSum:
    group = step.group
    if product and isinstance(step, ConvFilter):
        group = group.with_batch(bfloat16.halved(group.branches[0].batch))
    return sparse_sum(group, backward=isinstance(step, ConvData))


def _per_lane(step: ConvPass, product: int) -> int:
    """Input channels."""
    return 2 if product and not isinstance(step, ConvFilter) else 1


def finish_arguments(
    step: ConvForward | ConvData | MaxPoolGradient, machine: Machine, bias: Array | None
) -> dict[str, Any]:
    """For the C++ struct Finisher."""
    y, activated = (step.y, None) if isinstance(step, ConvForward) else (step.dx, step.activated)
    places = {"y": y, "y_plane": machine.slot_plane(y), "bias": bias, "addend": step.addend, "activated": activated}
    function = {"mode": list(ActivationMode).index(step.activation.mode), "coefficient": step.activation.coefficient}
    return places | function | {"unactivated": step.unactivated if isinstance(step, ConvForward) else None}


def output_mask(step: ConvPass) -> Slot | None:
    """The one outside which nothing of y counts."""
    return step.keep if isinstance(step, ConvData) else step.mask


def clear_inactive(step: ConvForward | ConvData, machine: Machine) -> Launches:
    if mask := output_mask(step):
        y = step.y if isinstance(step, ConvForward) else step.dx
        count, chunk = positions(y), machine.chunk(positions(y), least=512)
        sizes = {
            "positions": count,
            "chunk": chunk,
            "blocks": machine.blocks(y.channels),
            "plane": machine.plane(count),
        }
        yield launch("ClearInactive", ceil_div(count, chunk), mask=mask, y=y, **sizes)


@dataclass(frozen=True)
class Direct:
    """With `copies`, a weight gradient is split over the pixels; its threads share out the weights otherwise."""

    shape: TileShape
    copies: int = 1

    def packing(self, step: ConvPass, machine: Machine) -> Packing:
        product = self.shape.product
        return packing_of(problem_of(step, product), self.shape, machine, _per_lane(step, product))

    def workspace_sizes(self, step: ConvPass, machine: Machine) -> list[int]:
        """Of any slots in bfloat16, then of the further copies of a gradient."""
        paired = bfloat16.copy_bytes(step, machine) if self.shape.product else []
        size = self.packing(step, machine).size if self.copies > 1 else 0
        return [*paired, (self.copies - 1) * size * machine.dtype.itemsize]

    def launches(self, step: ConvPass, task: Task, machine: Machine) -> Launches:
        sizes = self.workspace_sizes(step, machine)
        *paired, others = (task.workspace.slice(sum(sizes[:index]), size) for index, size in enumerate(sizes))
        if isinstance(step, ConvFilter):
            return _correlate(step, task, self.packing(step, machine), self.copies, paired, others)
        assert isinstance(step, ConvForward | ConvData)
        return _gather(step, task, self.packing(step, machine), paired)


def algorithms(step: ConvPass, machine: Machine, product: int = Product.PLAIN) -> Iterator[Algorithm]:
    problem, per_lane = problem_of(step, product), _per_lane(step, product)
    shapes = likely_shapes(problem, machine, isinstance(step, ConvFilter), product)
    copies = _copies(problem, machine) if isinstance(step, ConvFilter) else 1
    recipes = [Direct(shape, copies) for shape in shapes] + [Direct(shape) for shape in shapes[:1] if copies > 1]
    for recipe in recipes:
        family = "bfloat16 " * bool(product) + ("split" if recipe.copies > 1 else "direct")
        name, nbytes = f"{family} {_name(recipe.shape, machine, per_lane)}", sum(recipe.workspace_sizes(step, machine))
        yield Algorithm(name, nbytes, bfloat16=bool(product), family=family, recipe=recipe)


def _copies(problem: SparseSum, machine: Machine) -> int:
    """Of a split weight gradient: one a thread; or, where they cost little, more, so that none waits for another."""
    wanted = bands.wanted_items(problem, machine)
    cheap = math.prod(problem.lattice) // PLACES_PER_COPY // machine.threads * machine.threads
    return min(
        max(machine.threads, min(2 * wanted, cheap)) if wanted > 1 else 1, len(bands.boxes(problem, machine, wanted))
    )


def _name(shape: TileShape, machine: Machine, per_lane: int) -> str:
    """Input channels by output channels of a tile, and how many inputs share a register."""
    inputs, fold = machine.tile_inputs(shape) * per_lane, shape.fold * per_lane
    size = "depthwise" if shape == DEPTHWISE else f"{inputs}x{machine.tile_outputs(shape)}"
    return f"{size}/{fold}" if fold > 1 else size


@lru_cache(256)
def likely_shapes(
    problem: SparseSum, machine: Machine, for_weights: bool, product: int = Product.PLAIN
) -> list[TileShape]:
    """The few tile shapes that a simple model of wasted lanes and of loads favours."""
    x_channels, y_channels = problem.channels
    if len(problem.group.branches) == 1 and 1 < problem.group.branches[0].groups == x_channels == y_channels:
        return [] if product else [DEPTHWISE]
    widths = [y_channels] if problem.backward else [len(each) for each in problem.group.channel_ranges]
    width = min(y_channels, max(machine.block, max(widths) // problem.group.branches[0].groups))
    registers = 24 if max(shape.vectors for shape in machine.tile_shapes) > 3 else 12
    costs = {}
    for shape in (each for each in machine.tile_shapes if each != DEPTHWISE and each.product == product):
        per_vector, run = (
            machine.lanes // shape.fold,
            shape.fold * shape.depth * (2 if product and not for_weights else 1),
        )
        outputs, needed = shape.vectors * per_vector, -(-width // per_vector)
        if shape.vectors > needed or (outputs % machine.block and (outputs < y_channels or outputs > machine.block)):
            continue
        vectors = needed / -(-needed // shape.vectors)  # in an average tile
        taps = min(12, max(1, registers // (shape.depth * shape.vectors)))
        streams = taps * shape.depth if for_weights else min(12, registers // shape.vectors)
        loads = (streams + vectors * (2 if for_weights else 1)) / (streams * vectors)  # per multiplication
        stalls = max(1, 10 / (streams * vectors)) * (1 + 0.15 * loads + (0 if for_weights else 0.15 / shape.depth))
        folding = 0 if for_weights else 2 * shape.fold.bit_length()
        terms = -(-x_channels // run) * shape.depth * len(problem.links[0].tap)
        costs[shape] = needed * (terms * stalls + folding)
    ranked = sorted(costs, key=lambda shape: costs[shape])
    return [shape for shape in ranked[:MOST_SHAPES] if costs[shape] <= 1.5 * costs[ranked[0]]]


def _launch(kernel: str, items: int, tables: Tables, /, **arguments: Any) -> Launch:
    return Launch(kernel, items, {"sections": tables.sections, **arguments}, holds=tables)


def _gather(step: ConvForward | ConvData, task: Task, packing: Packing, paired: list[Memory]) -> Launches:
    problem, machine, tables = packing.problem, packing.machine, tables_of(packing, 1, False)
    x: Slot | Memory = step.x if isinstance(step, ConvForward) else step.dy
    if paired:
        assert isinstance(x, Slot)
        yield bfloat16.pair_channels(x, paired[0], machine)
        x, packed = paired[0], machine.zeros(packing.size // 2)
        yield weights.move("PackRoundedWeights", task, packed, zip(step.weights, packing.weight_positions, strict=True))
        pack, _, bias = weights.pack_forward(step, task, machine, 0, ())  # the biases alone
    else:
        unread = packing.size - sum(strip.bias - strip.start for strip in packing.strips)
        pack, packed, bias = weights.pack_forward(step, task, machine, packing.size, packing.weight_positions, unread)
    yield pack
    mask: Any = output_mask(step)
    yield from clear_inactive(step, machine)
    if not mask and step.mask:  # dx has something to sum only near the active pixels
        count, mask = problem.positions[1], task.scratch
        offsets, chunk = (
            indices(problem.taps[:, 3:] @ pixel_strides(problem.sizes[0])[1:]),
            machine.chunk(count, least=512),
        )
        sizes = {"offset_count": len(offsets), "positions": count, "chunk": chunk}
        yield launch("SpreadMask", ceil_div(count, chunk), mask=step.mask, reached=mask, offsets=offsets, **sizes)

    wanted = bands.wanted_items(problem, machine)
    boxes = bands.boxes(problem, machine, wanted)
    runs = bands.shared_out(range(len(tables.sections)), -(-wanted // len(boxes)))
    rows = [(*box, run[0], run[-1] + 1) for box, run in itertools.product(boxes, runs)]
    yield _launch(
        "Gather",
        len(rows),
        tables,
        x=x,
        weights=packed,
        lattice=packing.lattice(),
        bands=indices(rows),
        mask=mask,
        finishes_rest=mask is task.scratch,
        **finish_arguments(step, machine, bias),
    )


def _correlate(
    step: ConvFilter, task: Task, packing: Packing, copies: int, paired: list[Memory], others: Memory
) -> Launches:
    problem, machine = packing.problem, packing.machine
    yield from (bfloat16.pair_samples(*each, machine) for each in zip((step.x, step.dy), paired, strict=False))
    x, dy = paired or (step.x, step.dy)
    threads_per_copy = -(-min(machine.threads, bands.wanted_items(problem, machine)) // copies)
    cuts = 1 if len(packing.strips) % threads_per_copy == 0 else threads_per_copy
    tables, packed = tables_of(packing, cuts, any(step.biases)), weights.transient(task, machine, packing.size)
    boxes = bands.boxes(problem, machine, copies)
    if step.mask:  # active pixels come in clumps, so each copy takes bands from everywhere
        boxes = [box for copy in range(copies) for box in boxes[copy::copies]]
    band_rows: list[tuple[int, ...]] = []
    shares = []
    own_boxes = bands.shared_out(boxes, copies)
    for copy, own in enumerate(own_boxes):
        start = others.address + (copy - 1) * packed.nbytes if copy else address(task, packed)
        runs = bands.shared_out(range(len(tables.sections)), threads_per_copy)
        bounds = itertools.pairwise([*(tables.starts[run[0]] for run in runs), packing.size])
        for run, (first, stop) in zip(runs, bounds, strict=True):
            shares.append((len(band_rows), len(band_rows) + len(own), start, first, stop - first))
            band_rows += [(*box, run[0], run[-1] + 1) for box in own]
    yield _launch(
        "Correlate",
        len(shares),
        tables,
        x=x,
        dy=dy,
        dy_plane=machine.plane(problem.positions[1]),
        lattice=packing.lattice(),
        bands=indices(band_rows),
        shares=indices(shares),
        mask=step.mask,
    )
    yield from weights.sum_copies(packed, others, len(own_boxes) - 1, machine)
    places = [*packing.weight_positions, *weights.bias_places(step.group, packing.bias_positions)]
    yield weights.move("UnpackGradients", task, packed, zip(step.weights + step.biases, places, strict=True))
