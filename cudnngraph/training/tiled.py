"""Prediction in overlapping tiles, for images too large to go through whole."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import Dims
from ..core.errors import UnsupportedError
from ..core.flags import Layout
from ..graph.ends import without_levelling
from ..graph.lowering import Lowering
from ..graph.ops.levelling import Levelling, sample_runs
from ..graph.tiling import Box, Tiling
from ..interchange.arrays import Array, real_array
from ..runtime.batch import Batch
from ..runtime.plans import Plans
from . import batches
from .inference import empty_outputs

LEAST_TILE = 32


def predict(plans: Plans, x: Any, tile: Any) -> list[Array]:
    lowering, layout = plans.lowering, plans.lowering.graph.layout
    side, levelling = checks.integer("tile", tile), without_levelling(lowering.graph)[1]
    inputs = batches.as_inputs(lowering, x, real_array if levelling else plans.source)
    plans.samples_at_once(inputs)  # refuses wrong shapes
    samples, tiling = batches.Samples(lowering, Batch(inputs)), _tiling(lowering, [each.shape for each in inputs])
    at_once = plans.samples_at_once(
        [_window(layout, inputs, index, box) for index, box in enumerate(next(tiling.tiles(side)).windows)]
    )
    sample_dims = [tiling.slots[name].dims[1:] for name in lowering.graph.outputs]
    wholes: list[Array] = []
    for start in range(0, samples.count, at_once):
        which = slice(start, start + at_once)
        given = samples.take(which).x
        read = _levelled_windows(levelling, given[0]) if levelling else partial(_window, layout, given)
        with Levelling.already_applied() if levelling else nullcontext():
            for places, outputs in _run(plans, tiling, side, read):
                wholes = wholes or empty_outputs(layout, samples.count, sample_dims, outputs[0].dtype)
                for whole, place, output in zip(wholes, places, outputs, strict=True):
                    whole[_index(layout, place, which)] = output
    return wholes


def pieces(
    plans: Plans, shapes: Sequence[Dims], tile: int | None, read: Callable[[int, Box], Array]
) -> Iterator[tuple[tuple[Box, ...], list[Array]]]:
    """One sample, a tile at a time, so that neither it nor its outputs need ever be whole as floats.

    `shapes` are those of the whole inputs, as batches of one in the network's layout. `read(index, slices)` gives
    such a batch for a window of one input. Each item has the spatial slices of each whole output, and what goes there.
    Without `tile` there is one item, for any graph.
    """
    if tile is not None:
        return _run(plans, _tiling(plans.lowering, shapes), checks.integer("tile", tile), read)

    def whole(shape: Dims) -> Box:
        return tuple(slice(0, size) for size in plans.lowering.graph.layout.to_nchw(shape)[2:])

    outputs = plans.predict([read(index, whole(shape)) for index, shape in enumerate(shapes)])
    return iter([(tuple(whole(output.shape) for output in outputs), outputs)])


def automatic_tile(plans: Plans, shapes: Sequence[Dims], budget_bytes: int = 256 * 2**20) -> int | None:
    """The largest tile whose inference fits in the budget. None if the whole sample fits, or cannot be tiled."""
    lowering = plans.lowering

    def needed(dims: tuple[Dims, ...]) -> int:
        try:
            return plans.inference_bytes(dims, ("x", "y") * 2)  # each as a tensor, and as an array
        except UnsupportedError:  # more than the device can index
            return budget_bytes + 1

    try:
        tiling = _tiling(lowering, shapes)
    except UnsupportedError:
        return None
    longest = max(tiling.slots[lowering.graph.outputs[0]].dims[2:])
    if needed(tuple(tiling.slots[name].dims for name in lowering.graph.inputs)) <= budget_bytes:
        return None
    # Below the overlap, a smaller tile would cost much time and save little memory.
    sides = range(max(tiling.overlap, LEAST_TILE), max(longest, tiling.overlap, LEAST_TILE) + 1, LEAST_TILE)
    fitting = bisect.bisect_right(sides, budget_bytes, key=lambda side: needed(tiling.tile_dims(side)))
    side = sides[max(fitting - 1, 0)]
    try:
        next(tiling.tiles(side))
    except UnsupportedError:  # a setting that follows from a size is another in a tile
        return None
    return side


def _tiling(lowering: Lowering, shapes: Sequence[Dims]) -> Tiling:
    graph = without_levelling(lowering.graph)[0]
    return Tiling(graph, [(1, *graph.layout.to_nchw(shape)[1:]) for shape in shapes])


def _levelled_windows(op: Levelling, x: Array) -> Callable[[int, Box], Array]:
    """A reader of windows of a batch in NCHW, each under the levels of its whole image."""
    levels = [op.measure(op.marked(sample_runs(image))) for image in x]
    return lambda _, box: np.stack(list(map(op.apply, op.marked(x[_index(Layout.NCHW, box)]), levels)))


def _run(
    plans: Plans, tiling: Tiling, side: int, read: Callable[[int, Box], Array]
) -> Iterator[tuple[tuple[Box, ...], list[Array]]]:
    layout = plans.lowering.graph.layout
    for tile in tiling.tiles(side):
        outputs = plans.predict([read(index, box) for index, box in enumerate(tile.windows)])
        yield tile.places, [_window(layout, outputs, index, box) for index, box in enumerate(tile.kept)]


def _index(layout: Layout, box: Box, samples: slice = slice(None)) -> Box:
    nchw = (samples, slice(None), *box)
    return tuple(nchw[axis] for axis in layout.axes(len(nchw)))


def _window(layout: Layout, arrays: Sequence[Array], index: int, box: Box) -> Array:
    return arrays[index][_index(layout, box)]
