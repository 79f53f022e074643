"""Cutting a stride-1 convolution into Winograd's tiles, and those into runs. Channels play no part here."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.checks import Dims
from ...core.lazy import cached_property
from ...interchange.arrays import Array
from .machine import count_items, indices, kept_while_used
from .taps import pixel_strides


class Scheme(NamedTuple):
    """F(outputs, taps), on each of three axes."""

    outputs: Dims
    taps: Dims

    @property
    def points(self) -> Dims:
        return tuple(m + r - 1 for m, r in zip(self.outputs, self.taps, strict=True))

    def terms(self, kernel: Dims) -> Dims:
        """A larger kernel is a sum of pieces that lie a tile apart. None will do if they would leave gaps."""
        axes = zip(self.outputs, self.taps, kernel, strict=True)
        return tuple(1 if k <= r else (r >= m) * (1 + count_items(k - r, m)) for m, r, k in axes)


# In the order of kSchemes, in native/kernels/winograd_transforms.h.
SCHEMES = (
    *(Scheme((1, m, m), (1, r, r)) for m, r in ((4, 3), (6, 3), (4, 4), (4, 5))),
    *(Scheme((1, 1, m), (1, 1, r)) for m, r in ((6, 3), (4, 4), (4, 5))),
)


class Runs(NamedTuple):
    """The tiles in equal boxes. A box also holds the inputs of the tiles that its terms reach."""

    box: Dims | None  # tiles along the batch and each axis; None where they are simply taken in turn
    count: int
    span: int  # tiles in each
    length: int  # up to the last that has outputs
    shifts: Dims  # from a tile to each of its terms


@dataclass(frozen=True)
class Tiling:
    scheme: Scheme
    batch: int
    x_size: Dims
    y_size: Dims
    kernel: Dims
    dilation: Dims
    first_offset: Dims  # from an output to its first input

    @cached_property
    def terms(self) -> Dims:
        return self.scheme.terms(self.kernel)

    @cached_property
    def counts(self) -> Dims:
        """Of tiles, along the batch and each axis. A dilation of d interleaves d plain layers."""
        axes = zip(self.y_size, self.scheme.outputs, self.dilation, strict=True)
        return self.batch, *(size // (m * d) * d + min(d, size % (m * d)) for size, m, d in axes)

    @cached_property
    def reach(self) -> Dims:
        """In tiles, from the first term to the last."""
        return 0, *((terms - 1) * gap for terms, gap in zip(self.terms, self.dilation, strict=True))

    def term_taps(self) -> Array:
        """(*kernel): for each tap, its place among the scheme's taps of all the terms."""
        taps = np.indices(self.kernel)
        terms = [
            np.minimum(tap // m, count - 1) for tap, m, count in zip(taps, self.scheme.outputs, self.terms, strict=True)
        ]
        within = [tap - term * m for tap, term, m in zip(taps, terms, self.scheme.outputs, strict=True)]
        return np.asarray(np.ravel_multi_index((*terms, *within), self.terms + self.scheme.taps))


@lru_cache(256)
def runs_of(tiling: Tiling, most: int, sharers: int) -> Runs:
    """Of about `most` tiles at most, and so that they can be shared evenly."""
    total = math.prod(tiling.counts)
    if not any(tiling.reach):
        length = count_items(total, count_items(total, most * sharers) * sharers)
        length = min(total, count_items(length, 12) * 12) if total > 4 * most * sharers else length  # whole panels
        return Runs(None, count_items(total, length), length, length, (0,))

    choices = [np.unique(-(-count // np.arange(count_items(count, most), count + 1))) for count in tiling.counts]
    boxes = np.stack(np.meshgrid(*choices), -1).reshape(-1, 4)
    sides = boxes + tiling.reach
    steps = np.cumprod(sides[:, ::-1], axis=1)[:, ::-1] // sides
    spans, lengths = sides.prod(axis=1), ((boxes - 1) * steps).sum(axis=1) + 1
    counts = (-(-np.array(tiling.counts) // boxes)).prod(axis=1)
    # In tiles' products: besides those, a run transforms its inputs, starts each row of them, and reads the weights.
    costs = -(-counts // sharers) * (lengths + 0.2 * (spans + spans // sides[:, -1]) + 4) * np.maximum(1, spans / most)
    best = costs.argmin()
    shifts = np.indices(tiling.terms).reshape(3, -1).T @ (steps[best, 1:] * tiling.dilation)
    return Runs(
        tuple(boxes[best].tolist()), int(counts[best]), int(spans[best]), int(lengths[best]), tuple(shifts.tolist())
    )


@kept_while_used
def tiles_of(tiling: Tiling, box: Dims | None, block: int) -> Array:
    """Rows of the C++ struct Tile, run by run."""
    counts, box = np.array(tiling.counts), box or tiling.counts
    within = np.indices(np.add(box, tiling.reach)).reshape(4, 1, -1)
    places = (np.indices(-(-counts // box)).reshape(4, -1, 1) * np.reshape(box, (4, 1, 1)) + within).reshape(4, -1)
    has_outputs = np.resize((box > within[:, 0].T).all(axis=1), places.shape[1])

    def squares(size: Dims, sides: Dims, offsets: Dims) -> tuple[Array, Array]:
        steps = pixel_strides(size) * block
        corners, inside = places[0] * steps[0], (places[0] < tiling.batch).astype(np.uint64)
        for axis, (side, gap) in enumerate(zip(sides, tiling.dilation, strict=True)):
            place = places[axis + 1]
            whole, phase = np.divmod(np.arange(place.max() + 1), gap)
            firsts = whole * tiling.scheme.outputs[axis] * gap + phase + offsets[axis]
            pixels = firsts[:, None] + np.arange(side) * gap
            bits = np.uint64(1) << np.arange(side, dtype=np.uint64) * np.uint64(math.prod(sides[axis + 1 :]))
            corners += firsts[place] * steps[axis + 1]
            inside *= (((pixels >= 0) & (pixels < size[axis])) @ bits)[place]
        return corners, inside.view(np.int64)

    y_corners, y_inside = squares(tiling.y_size, tiling.scheme.outputs, (0, 0, 0))
    x_squares = squares(tiling.x_size, tiling.scheme.points, tiling.first_offset)
    return indices(np.stack([*x_squares, y_corners, y_inside * has_outputs], axis=1))
