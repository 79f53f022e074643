"""The packed order of a direct convolution's weights, and the sections that its work is cut into."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.integers import round_up
from ...core.lazy import cached_property
from ...interchange.arrays import Array
from .cells import Cells, cells_of
from .machine import DEPTHWISE, Machine, TileShape, indices, kept_while_used
from .taps import SparseSum, pixel_strides
from .weights import Patches, Positions

MOST_LISTED = 2048  # pairs of channels in a plain convolution whose weights' positions are listed one by one


@dataclass(frozen=True)
class Strip:
    """Neighbouring output channels that have the same taps and fit one tile. Their weights lie together."""

    block: int  # the first
    shape: TileShape
    outputs: int
    terms: Array  # (terms, 2): each one's run of input channels, and its tap
    start: int  # in the packed weights
    per_lane: int  # numbers

    @property
    def term_size(self) -> int:
        return max(1, self.shape.fold) * self.shape.depth * self.outputs * self.per_lane

    @property
    def bias(self) -> int:
        """Where its biases follow its weights."""
        return self.start + len(self.terms) * self.term_size


@dataclass(frozen=True)
class Tables:
    sections: Array  # rows of the C++ struct Section
    starts: list[int]  # of each section's weights in the packed order; they run to the next one's
    cells: list[Cells]  # what the sections point into


class Packing:
    """The weights of a sum in the order that tiles of `shape` read them.

    With `per_lane` 2, a lane holds two input channels in bfloat16. Positions count those, but tables count lanes.
    """

    def __init__(self, problem: SparseSum, shape: TileShape, machine: Machine, per_lane: int) -> None:
        self.problem, self.machine = problem, machine
        self._shape, self._per_lane, self._fold = shape, per_lane, max(1, shape.fold) * per_lane
        self._run = machine.tile_inputs(shape) * per_lane  # input channels in a term
        x_channels, y_channels = problem.channels
        linked = np.zeros((len(problem.links), machine.blocks(y_channels), -(-x_channels // self._run)), bool)
        for pairs, links in zip(linked, problem.links, strict=True):
            if self._is_plain:
                pairs[...] = True
            else:
                pairs[*np.broadcast_arrays(links.y_channel // machine.block, links.x_channel // self._run)] = True
        # A block of y numbers only the runs that it reads, so that groups do not make the tables quadratic.
        self._reads: Array = linked.max(axis=0)
        self._ranks = np.cumsum(self._reads, axis=1, dtype=np.int32) - 1
        self._present: Array = np.zeros((len(self._reads), self._ranks.max() + 1, len(problem.taps)), bool)
        for pairs, links in zip(linked, problem.links, strict=True):
            ranked = np.zeros(self._present.shape[:2], bool)
            ranked[np.nonzero(pairs)[0], self._ranks[pairs]] = True
            self._present[..., links.tap] |= ranked[..., None]
        self.strips: list[Strip] = []
        self.size = 0
        for block, blocks, terms in self._runs_of_blocks():
            per_vector = machine.tile_outputs(shape) // shape.vectors
            vectors = -(-min(blocks * machine.block, y_channels - block * machine.block) // per_vector)
            strip = Strip(block, shape._replace(vectors=vectors), vectors * per_vector, terms, self.size, per_lane)
            self.strips.append(strip)
            self.size = strip.bias + round_up(blocks * machine.block, machine.lanes) * per_lane

    @property
    def _is_plain(self) -> bool:
        """Every output has every input and tap."""
        return [each.groups for each in self.problem.group.branches] == [1]

    @property
    def weight_positions(self) -> list[Positions]:
        """For each branch, where each element of its weight lies."""
        if self._is_plain and math.prod(self.problem.channels) > MOST_LISTED:
            return [self._patches]
        return [self._listed(branch) for branch in range(len(self.problem.links))]

    @kept_while_used
    def _listed(self, branch: int) -> Array:
        links, block = self.problem.links[branch], self.machine.block
        starts, widths = self._term_places()
        (run, x), (y_block, y) = np.divmod(links.x_channel, self._run), np.divmod(links.y_channel, block)
        lane = y if self._shape == DEPTHWISE else self._place_in_term(x, y, widths[y_block])
        rank = self._ranks[y_block[..., 0], run[..., 0]]
        return np.ravel(starts[..., links.tap][y_block[..., 0], rank] + lane.astype(np.int32))

    @cached_property
    def _patches(self) -> Patches:
        """A patch is a block of x by a block of y. Its pattern depends only on the width of its strip."""
        block, tap, (starts, widths) = self.machine.block, self.problem.links[0].tap, self._term_places()
        kinds, of_blocks = np.unique(widths, return_inverse=True)
        width, x, y = kinds[:, None, None, None], np.arange(block)[:, None], np.arange(block)[:, None, None]
        term = x // self._run * len(tap) + tap
        patterns = term * self._shape.depth * width + self._place_in_term(x % self._run, y, width)
        corners = starts[:, :: block // self._run, 0]
        patches = np.stack(np.broadcast_arrays(corners, of_blocks[:, None] * patterns[0].size), axis=2)
        if self.problem.upward:  # the rows of the dense weight are channels of x
            patterns, patches = patterns.swapaxes(1, 2), patches.swapaxes(0, 1)
        return Patches(
            *(np.ascontiguousarray(each, np.int32) for each in (patterns.reshape(len(kinds), block, -1), patches))
        )

    def _place_in_term(self, x: Array, y: Array, width: Array) -> Array:
        return np.asarray(x // self._fold * width + y * self._fold + x % self._fold)

    def _term_places(self) -> tuple[Array, Array]:
        """Where each term of each block starts, and the length of a row of each block's terms."""
        fold, block = self._fold, self.machine.block
        starts, widths = np.zeros(self._present.shape, np.int32), np.zeros(len(self._present), np.int32)
        for strip in self.strips:
            for index in range(self.machine.blocks(strip.outputs)):
                first = strip.start + index * block * fold
                places = first + np.arange(len(strip.terms)) * strip.term_size
                starts[strip.block + index][self._present[strip.block]] = places
                widths[strip.block + index] = strip.outputs * fold
        return starts, widths

    @cached_property
    def bias_positions(self) -> Array:
        """For each channel of y, where the sum of its dy lies."""
        block = self.machine.block
        runs = [strip.bias + np.arange(self.machine.blocks(strip.outputs) * block) for strip in self.strips]
        return np.concatenate(runs).astype(np.int32)

    def tables(self, cuts: int = 1, biases: bool = False) -> Tables:
        """Each strip makes `cuts` sections. That suits only a weight gradient, whose taps do not add up."""
        rows, starts, runs_per_block = [], [], self.machine.block // self._run
        known: dict[tuple[int, bytes], Cells] = {}  # strips whose terms differ by whole blocks of x share their cells
        for strip in self.strips:
            x_block = int(strip.terms[0, 0]) // runs_per_block
            terms, shape = strip.terms - (x_block * runs_per_block, 0), self.machine.tile_shapes.index(strip.shape)
            x_start = x_block * self.machine.plane(self.problem.positions[0])
            bounds = sorted({len(terms) * cut // cuts for cut in range(cuts + 1)})
            for first, last in itertools.pairwise(bounds):
                key = strip.term_size, terms[first:last].tobytes()
                if key not in known:
                    taps = self._taps(terms[first:last], strip.term_size)
                    known[key] = cells_of(self.problem, terms[first:last], taps, self.machine.block, cuts)
                starts.append(strip.start + first * strip.term_size)
                bias = strip.bias if biases and last == bounds[-1] else -1
                rows.append(
                    (
                        *known[key].fields,
                        x_start // self._per_lane,
                        starts[-1] // self._per_lane,
                        strip.block,
                        shape,
                        bias,
                    )
                )
        return Tables(indices(rows), starts, list(known.values()))

    def lattice(self) -> Array:
        """As the C++ struct Lattice."""
        pairs = zip(self.problem.sizes, self.problem.strides, strict=True)
        x_steps, y_steps = (pixel_strides(size) * (1, *stride) * self.machine.block for size, stride in pairs)
        return indices(x_steps // self._per_lane, y_steps)

    def _runs_of_blocks(self) -> Iterator[tuple[int, int, Array]]:
        """(first, count, terms): blocks with the same terms, shared evenly among as few tiles as hold them."""
        most = max(1, self.machine.tile_outputs(self._shape) // self.machine.block)

        def key(block: int) -> tuple[bytes, bytes]:
            return self._reads[block].tobytes(), self._present[block].tobytes()

        for _, group in itertools.groupby(range(len(self._present)), key):
            blocks = list(group)
            terms = np.argwhere(self._present[blocks[0]])
            terms[:, 0] = np.flatnonzero(self._reads[blocks[0]])[terms[:, 0]]
            tiles = -(-len(blocks) // most)
            bounds = [blocks[0] + -(-len(blocks) * tile // tiles) for tile in range(tiles + 1)]
            yield from ((first, last - first, terms) for first, last in itertools.pairwise(bounds))

    def _taps(self, terms: Array, term_size: int) -> Array:
        """The terms as rows of the C++ struct Tap."""
        problem, block = self.problem, self.machine.block
        x_block, x_lane = np.divmod(terms[:, 0] * self._run, block)
        tap_offsets = problem.taps[:, 3:] @ pixel_strides(problem.sizes[0])[1:] * block
        inputs = x_block * self.machine.plane(problem.positions[0]) + x_lane + tap_offsets[terms[:, 1]]
        return np.stack([inputs, np.arange(len(terms)) * term_size], axis=1) // self._per_lane
