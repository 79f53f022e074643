"""Cutting a convolution into Winograd's tiles, and those into runs. Channels play no part here.

A tile's outputs are a sum of *terms*, each with as many taps as the scheme has. A term reads either a tile further
on, or another *layer*: the same tiles, moved by a few pixels. A stride gives x a layer for each phase if it goes
down, and y one if it goes up. Nothing is transformed across planes, so each depth tap is a term.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.checks import Dims
from ...core.lazy import cached_property
from ...interchange.arrays import Array
from .machine import count_items, indices, kept_while_used
from .taps import SparseSum, pixel_strides

PANEL_ROWS = 12  # every register tile's rows divide this


class Scheme(NamedTuple):
    """F(outputs, taps) along the columns; and along the rows too, if it is square."""

    outputs: int
    taps: int
    square: bool

    @property
    def points(self) -> int:
        return (self.outputs + self.taps - 1) ** (1 + self.square)

    @property
    def rows(self) -> int:
        """That a tile gives a matrix product. With one tap, all its points have the same weights."""
        return self.points if self.taps == 1 else 1


# In the order of kSchemes, in native/kernels/winograd_transforms.h.
SCHEMES = (
    *(Scheme(m, r, True) for m, r in ((4, 3), (6, 3), (4, 1), (4, 2), (4, 4), (4, 5))),
    *(Scheme(m, r, False) for m, r in ((16, 1), (6, 2), (6, 3), (4, 4), (4, 5))),
)


class Side(NamedTuple):
    """Where the squares of x or of y lie along one axis."""

    size: int
    stride: int
    pixels: int  # of a square
    layers: Dims  # the first pixel of each one's first tile


class Axis(NamedTuple):
    x: Side
    y: Side
    gap: int  # the dilation, which interleaves that many rows of tiles
    count: int  # of tiles
    terms: tuple[Dims, ...]  # (y layer, x layer, tiles further on), in order
    places: tuple[Dims, ...]  # for each of the kernel's taps: its term, and which of the scheme's taps it is

    @property
    def reach(self) -> int:
        return max(term[2] for term in self.terms)


def _axis(sizes: Dims, strides: Dims, dilation: int, taps: Array, m: int, r: int) -> Axis:
    """For F(m, r). `taps` are rows of (phase in y, offset in x)."""
    (phases, offsets), (down, up), gap = taps.T, strides, dilation if r > 1 and max(strides) == 1 else 1
    # Each phase of y starts so much earlier that all have the same window in x.
    leads = np.zeros(up, int)
    for phase in set(phases.tolist()) if r > 1 else ():
        leads[phase] = offsets[phases == phase].min() - offsets.min()
    steps = (offsets - leads[phases] - offsets.min()) // (down * gap)
    pieces = np.minimum(steps // m, max(0, count_items(steps.max() + 1 - r, m))) if r >= m else steps // r
    within, shifts = steps - pieces * min(m, r), pieces * gap * (r >= m)
    x_layers, x_layer = np.unique(offsets - leads[phases] - (within * gap + shifts * m) * down, return_inverse=True)
    rows = list(zip(phases.tolist(), x_layer.tolist(), shifts.tolist(), strict=True))
    numbers = {term: number for number, term in enumerate(sorted(set(rows)))}
    whole, rest = divmod(count_items(sizes[1], up) + int(leads.max()), m * gap)
    return Axis(
        Side(sizes[0], down, m + r - 1, tuple(x_layers.tolist())),
        Side(sizes[1], up, m, tuple((np.arange(up) - leads * up).tolist())),
        gap,
        whole * gap + min(gap, rest),
        tuple(numbers),
        tuple(zip(map(numbers.__getitem__, rows), within.tolist(), strict=True)),
    )


@dataclass(frozen=True)
class Tiling:
    scheme: Scheme
    batch: int
    axes: tuple[Axis, ...]

    @cached_property
    def counts(self) -> Dims:
        """Of tiles, along the batch and each axis."""
        return self.batch, *(axis.count for axis in self.axes)

    @cached_property
    def reach(self) -> Dims:
        return 0, *(axis.reach for axis in self.axes)

    @cached_property
    def layers(self) -> tuple[int, int]:
        """Of x and of y."""
        return math.prod(len(each.x.layers) for each in self.axes), math.prod(len(each.y.layers) for each in self.axes)

    @cached_property
    def term_count(self) -> int:
        return math.prod(len(axis.terms) for axis in self.axes)

    def terms(self, steps: Dims) -> tuple[Array, Array]:
        """Rows of (y layer, x layer, tiles further on) in order; and for each, which dense tap its own are, or -1.

        `steps` lead from tile to tile along each axis.
        """
        terms, places = np.zeros((1, 3), int), np.zeros((1, 2), int)
        for axis, step in zip(self.axes, steps, strict=True):
            scales = len(axis.y.layers), len(axis.x.layers), 1
            terms = (terms[:, None] * scales + np.multiply(axis.terms, (1, 1, step))).reshape(-1, 3)
            scales = len(axis.terms), axis.x.pixels - axis.y.pixels + 1
            places = (places[:, None] * scales + axis.places).reshape(-1, 2)
        taps = np.full((len(terms), self.scheme.taps ** (1 + self.scheme.square)), -1)
        taps[*places.T] = np.arange(len(places))
        order = np.argsort(terms[:, 0], kind="stable")
        return terms[order], taps[order]


def is_pointwise(problem: SparseSum) -> bool:
    return problem.sizes[0] == problem.sizes[1] and problem.strides[0] == problem.strides[1] and not problem.taps.any()


@lru_cache(256)
def tiling_of(problem: SparseSum, scheme: Scheme) -> Tiling:
    """Of a problem with one branch. A pointwise one is a single line."""
    window, batch, sizes = problem.group.branches[0].window.lifted(3), problem.batch, problem.sizes
    if is_pointwise(problem):
        batch, sizes = 1, ((1, 1, problem.positions[0]),) * 2
    taps = problem.taps[problem.links[0].tap].reshape(*window.kernel, 2, 3)
    lines = taps[:, 0, 0, :, 0], taps[0, :, 0, :, 1], taps[0, 0, :, :, 2]
    schemes = (1, 1), scheme[:2] if scheme.square else (1, 1), scheme[:2]
    each = zip(
        zip(*sizes, strict=True), zip(*problem.strides, strict=True), window.dilation, lines, schemes, strict=True
    )
    return Tiling(scheme, batch, tuple(_axis(*rest, *own) for *rest, own in each))


class Runs(NamedTuple):
    """The tiles in equal boxes. A box also holds the inputs of the tiles that its terms reach."""

    box: Dims | None  # tiles along the batch and each axis; None where they are simply taken in turn
    count: int
    span: int  # tiles in each
    length: int  # up to the last that has outputs
    steps: Dims  # from tile to tile along each axis


@lru_cache(256)
def runs_of(tiling: Tiling, most: int, sharers: int) -> Runs:
    """Of about `most` tiles at most, and so that they can be shared evenly."""
    total = math.prod(tiling.counts)
    if not any(tiling.reach):
        length = count_items(total, count_items(total, most * sharers) * sharers)
        unit = PANEL_ROWS // math.gcd(PANEL_ROWS, tiling.scheme.rows) if total > 4 * most * sharers else 1
        length = count_items(length, unit) * unit
        return Runs(None, count_items(total, length), length, length, (0, 0, 0))

    choices = [np.unique(-(-count // np.arange(count_items(count, most), count + 1))) for count in tiling.counts]
    boxes = np.stack(np.meshgrid(*choices), -1).reshape(-1, 4)
    sides = boxes + tiling.reach
    steps = np.cumprod(sides[:, ::-1], axis=1)[:, ::-1] // sides
    spans, lengths = sides.prod(axis=1), ((boxes - 1) * steps).sum(axis=1) + 1
    counts = (-(-np.array(tiling.counts) // boxes)).prod(axis=1)
    # In tiles' products: besides those, a run transforms its inputs, starts each row of them, and reads the weights.
    each = lengths + 0.2 * (spans + spans // sides[:, -1]) + 4 / tiling.scheme.rows
    best = (-(-counts // sharers) * each * np.maximum(1, spans / most)).argmin()
    box, own_steps = tuple(boxes[best].tolist()), tuple(steps[best, 1:].tolist())
    return Runs(box, int(counts[best]), int(spans[best]), int(lengths[best]), own_steps)


@kept_while_used
def tiles_of(tiling: Tiling, runs: Runs, block: int) -> Array:
    """(runs, layers, span) of the C++ struct Tile."""
    if runs.box:
        within = np.indices(np.add(runs.box, tiling.reach)).reshape(4, 1, 1, -1)
        box = np.reshape(runs.box, (4, 1, 1, 1))
        places = np.indices(-(-np.array(tiling.counts) // runs.box)).reshape(4, -1, 1, 1) * box + within
        has_outputs = (within < box).all(axis=0)
    else:
        numbers, counts = np.arange(runs.count * runs.span).reshape(-1, 1, runs.span), tiling.counts[1:]
        places, has_outputs = np.array(np.unravel_index(numbers, (numbers.size, *counts))), True

    tiles = np.zeros((runs.count, max(tiling.layers), runs.span, 2, 2), np.int64)
    for which, sides in enumerate(zip(*((axis.x, axis.y) for axis in tiling.axes), strict=True)):
        steps = pixel_strides(tuple(side.size for side in sides)) * block
        layers = np.indices([len(side.layers) for side in sides]).reshape(3, -1, 1)
        corners, inside = places[0] * steps[0], (places[0] < tiling.batch).astype(np.uint64)
        for index, (axis, side, place, layer) in enumerate(zip(tiling.axes, sides, places[1:], layers, strict=True)):
            whole, phase = np.divmod(np.arange(place.max() + 1), axis.gap)
            firsts = np.add.outer(side.layers, (whole * axis.y.pixels * axis.gap + phase) * side.stride)
            pixels = firsts[..., None] + np.arange(side.pixels) * axis.gap * side.stride
            bits = 2 ** (
                np.arange(side.pixels, dtype=np.uint64) * math.prod(each.pixels for each in sides[index + 1 :])
            )
            corners = corners + firsts[layer, place] * steps[index + 1]
            inside = inside * (((pixels >= 0) & (pixels < side.size)) @ bits)[layer, place]
        tiles[:, : corners.shape[1], :, which] = np.stack([corners, inside.view(np.int64)], axis=-1)
    tiles[..., 1, 1] *= has_outputs
    return indices(tiles.reshape(-1, 4))
