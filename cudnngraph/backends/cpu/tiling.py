"""Cutting a convolution into Winograd's tiles, and those into runs. Channels play no part here.

A tile's outputs are a sum of *terms*, each with as many taps as the scheme has. A term reads either a tile further
on, or another *layer*: the same tiles, moved by a few pixels. A stride gives x a layer for each phase if it goes
down, and y one if it goes up. Nothing is transformed across planes, so each depth tap is a term.
"""

import math
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.checks import Dims
from ...core.integers import ceil_div
from ...core.lazy import cached_property
from ...interchange.arrays import Array
from .machine import indices, kept_while_used
from .taps import SparseSum, pixel_strides

PANEL_ROWS = 12  # a matrix product is quickest in multiples of these
RUN_COST = 4  # of fetching the weights, in rows of a matrix product
STRETCH_COST = 0.4  # of starting to read somewhere else, in the reading of tiles


class Scheme(NamedTuple):
    """F(outputs, taps) along the columns; and along the rows too, if it is square."""

    outputs: int
    taps: int
    square: bool

    @property
    def points(self) -> int:
        side = self.outputs + self.taps - 1
        return side * side if self.square else side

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
    tiles: int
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
    pieces = np.minimum(steps // m, max(0, ceil_div(steps.max() + 1 - r, m))) if r >= m else steps // r
    within, shifts = steps - pieces * min(m, r), pieces * gap * (r >= m)
    x_layers, x_layer = np.unique(offsets - leads[phases] - (within * gap + shifts * m) * down, return_inverse=True)
    rows = list(zip(phases.tolist(), x_layer.tolist(), shifts.tolist(), strict=True))
    numbers = {term: number for number, term in enumerate(sorted(set(rows)))}
    whole, rest = divmod(ceil_div(sizes[1], up) + int(leads.max()), m * gap)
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
        return self.batch, *(axis.tiles for axis in self.axes)

    @cached_property
    def reach(self) -> Dims:
        return 0, *(axis.reach for axis in self.axes)

    @cached_property
    def grid(self) -> Dims:
        """The counts, with all those after the last axis that terms reach along taken as one."""
        kept = max((axis + 1 for axis, reach in enumerate(self.reach) if reach), default=0)
        return *self.counts[:kept], math.prod(self.counts[kept:])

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
            own_taps = axis.x.pixels - axis.y.pixels + 1
            places = (places[:, None] * (len(axis.terms), own_taps) + axis.places).reshape(-1, 2)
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
    pairs = zip(zip(*sizes, strict=True), zip(*problem.strides, strict=True), strict=True)
    axes = (_axis(*pair, window.dilation[axis], lines[axis], *schemes[axis]) for axis, pair in enumerate(pairs))
    return Tiling(scheme, batch, tuple(axes))


class Runs(NamedTuple):
    """The tiles in equal boxes of the grid. A box also holds the inputs of the tiles that its terms reach."""

    box: Dims
    number: int
    span: int  # tiles in each
    length: int  # up to the last that has outputs
    steps: Dims  # from tile to tile along each spatial axis that terms reach along


def _sides(count: int, most: int) -> Array:
    """Those of a box that are worth trying: each the least that cuts `count` into so many parts."""
    return np.unique(-(-count // -(-count // np.arange(1, min(count, most) + 1))))


@lru_cache(256)
def runs_of(tiling: Tiling, most: int, sharers: int, input_cost: float) -> Runs:
    """Of about `most` tiles at most, and so that they can be shared evenly. Costs are in a tile's products."""
    grid, reach = np.array(tiling.grid), (*tiling.reach[: len(tiling.grid) - 1], 0)
    choices = [_sides(count, most) for count in tiling.grid]
    boxes = np.stack(np.meshgrid(*choices), -1).reshape(-1, len(grid))
    sides = boxes + reach
    steps = np.cumprod(sides[:, ::-1], axis=1)[:, ::-1] // sides
    spans, lengths = sides.prod(axis=1), ((boxes - 1) * steps).sum(axis=1) + 1
    numbers, rows = (-(-grid // boxes)).prod(axis=1), tiling.scheme.rows
    stretches = spans // sides[:, -1 - (grid[-1] == 1 and len(grid) > 1)]  # of neighbours in memory
    each = (
        lengths + input_cost * (spans + STRETCH_COST * stretches) + (RUN_COST + -lengths * rows % PANEL_ROWS / 8) / rows
    )
    best = (-(-numbers // sharers) * each * np.maximum(1, spans / most)).argmin()
    own_steps = (*steps[best, 1:].tolist(), 0, 0, 0)[:3]
    return Runs(tuple(boxes[best].tolist()), int(numbers[best]), int(spans[best]), int(lengths[best]), own_steps)


@kept_while_used
def tiles_of(tiling: Tiling, runs: Runs, block: int) -> Array:
    """(runs, layers, span) of the C++ struct Tile."""
    rank, box = len(runs.box), np.reshape(runs.box, (-1, 1, 1, 1))
    within = np.indices(tuple(map(operator.add, runs.box, (*tiling.reach[: rank - 1], 0)))).reshape(rank, 1, 1, -1)
    *places, rest = np.indices(tuple(map(ceil_div, tiling.grid, runs.box))).reshape(rank, -1, 1, 1) * box + within
    places += np.unravel_index(rest, (rest.max() + 1, *tiling.counts[rank:]))[: 5 - rank]

    tiles = np.zeros((runs.number, max(tiling.layers), runs.span, 2, 2), np.int64)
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
    tiles[..., 1, 1] *= (within < box).all(axis=0)
    return indices(tiles.reshape(-1, 4))
