"""How one branch's Winograd pass is cut up to fit the caches and the threads, and about what it then costs."""

import itertools
import math
from dataclasses import dataclass

from ...core.integers import ceil_div, round_up
from ...core.lazy import cached_property
from .machine import CACHE_LINE, Machine
from .taps import SparseSum
from .tiling import Runs, Scheme, Tiling, runs_of, tiling_of

RUN_BYTES = 512 * 1024  # of a run's transformed tiles, so that they stay in a small L2 cache
CHUNK_BYTES = 160 * 1024  # of weights that are transformed just before their use
PANEL_BYTES = 16 * 1024  # of one product's share of those, for the L1 cache
SUM_BYTES = 2400 * 1024  # of the transformed gradient that one item adds to
LEAST_RUN, MOST_RUN = 24, 96  # rows of a matrix product
MOST_PLAIN_RUN = 256  # where there is only one product
FEW_ROWS = 256  # up to these, transforming the weights for each run costs less than storing them
TILE_BYTES = 32  # of the C++ struct

# Beside one multiplication of registers: transforming one to or from a point, moving one that needs little or no
# arithmetic, and fetching one from a far cache.
TRANSFORM_COST, MOVE_COST, FETCH_COST = 15, 9, 4


@dataclass(frozen=True)
class Blocking:
    problem: SparseSum
    scheme: Scheme
    for_weights: bool
    machine: Machine

    @cached_property
    def tiling(self) -> Tiling:
        return tiling_of(self.problem, self.scheme)

    @cached_property
    def products(self) -> int:
        return self.scheme.points // self.scheme.rows

    @cached_property
    def terms(self) -> int:
        return self.tiling.term_count

    @cached_property
    def tiles(self) -> int:
        return math.prod(self.tiling.counts)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The channels of x and of y, in whole registers."""
        return tuple(round_up(count, self.machine.lanes) for count in self.problem.channels)

    @cached_property
    def strip(self) -> int:
        """Output channels of one matrix product."""
        most = max(shape.vectors for shape in self.machine.tile_shapes)
        # Two suit all but the largest passes; but with few registers, a weight gradient needs three to hide latency.
        most = most if self.stores_weights or (self.for_weights and most == 3) else 2
        return _evenly(self.widths[1], most * self.machine.lanes, self.machine.lanes)

    @cached_property
    def stores_weights(self) -> bool:
        """Whether they are transformed once, into the workspace."""
        return not self.for_weights and (self.tiles * self.scheme.rows > FEW_ROWS or not self._is_wide)

    @cached_property
    def in_place(self) -> bool:
        """Whether each point's sums take the place of the inputs of the point before."""
        return self.stores_weights and self.strip == self.widths[1]

    @cached_property
    def chunk(self) -> int:
        """Input channels whose weights lie together."""
        lanes = self.machine.lanes
        if self.for_weights or self.stores_weights:
            return lanes if self.for_weights else self.widths[0]
        budget = min(CHUNK_BYTES, PANEL_BYTES * self.products)
        return _evenly(self.widths[0], budget // self._bytes(self.terms * self.strip), lanes)

    @cached_property
    def parts(self) -> tuple[int, int]:
        """The channels of x and of y that one item takes."""
        x, y = self.widths
        if self.for_weights:
            x = _evenly(x, math.isqrt(SUM_BYTES // self._bytes(self.terms)), self.machine.lanes)
            y = _evenly(y, SUM_BYTES // self._bytes(self.terms * x), self.strip)
        if not self.stores_weights and self._is_wide:
            y = _evenly(self.widths[1], min(y, ceil_div(self.widths[1], self.machine.threads)), self.strip)
        return x, y

    @cached_property
    def part_count(self) -> int:
        return math.prod(map(ceil_div, self.widths, self.parts))

    @cached_property
    def runs(self) -> Runs:
        x_layers, y_layers = self.tiling.layers
        fitting = RUN_BYTES // self._bytes(self.parts[0] * x_layers + self.strip * y_layers)
        most = MOST_RUN if self.products > 1 else MOST_PLAIN_RUN
        rows = min(max(fitting, most * 3 // 4 if self._is_wide else LEAST_RUN), most)
        input_cost = (TRANSFORM_COST + MOVE_COST) * x_layers / (self.terms * self.parts[1])
        return runs_of(self.tiling, ceil_div(rows, self.scheme.rows), self._sharers, input_cost)

    @property
    def shares(self) -> int:
        """Of a weight gradient: how many sums the runs are divided among."""
        return min(self._sharers, self.runs.number)

    @cached_property
    def cost(self) -> float:
        """In multiplications of registers."""
        runs, (x, y) = self.runs, (width // self.machine.lanes for width in self.widths)
        x_parts, y_parts = map(ceil_div, self.widths, self.parts)
        weights = self.problem.channels[0] * self.terms * y
        x_layers, y_layers = self.tiling.layers
        squares = runs.number * (runs.span * x_layers * x * y_parts + runs.length * y_layers * y * x_parts)
        filters = weights * (self.shares if self.for_weights else 1 if self.stores_weights else runs.number)
        products = runs.number * weights * (runs.length * self.scheme.rows + FETCH_COST * self._is_wide)
        per_point = TRANSFORM_COST if self.scheme.taps > 1 else MOVE_COST
        return self.products * (products + MOVE_COST * filters) + per_point * self.scheme.points * squares

    # Memory, in elements

    @property
    def rows(self) -> tuple[int, int]:
        """Of a run's inputs and outputs, in all their layers."""
        x_layers, y_layers = self.tiling.layers
        return x_layers * self.runs.span * self.scheme.rows, y_layers * self.runs.length * self.scheme.rows

    @cached_property
    def point_steps(self) -> tuple[int, ...]:
        """Of inputs, outputs and weights: an odd number of cache lines, so that points fall into different sets."""
        line = CACHE_LINE // self.machine.dtype.itemsize
        x_rows, y_rows = self.rows
        sizes = x_rows * self.parts[0], y_rows * self.strip, self.terms * self.chunk * self.strip
        sizes = (max(sizes[:2]), max(sizes[:2]), sizes[2]) if self.in_place else sizes
        return tuple((ceil_div(size, line) | 1) * line for size in sizes)

    @property
    def chunk_size(self) -> int:
        return self.products * self.point_steps[2]

    @property
    def keeps_sums(self) -> bool:
        """From run to run of a weight gradient."""
        return self.for_weights and self.runs.number > self.shares

    @cached_property
    def scratch(self) -> tuple[int, ...]:
        """Where a thread's outputs, inputs, dense filters, transformed weights and biases start, and where they end."""
        lanes, (x, y) = self.machine.lanes, self.parts
        chunks = x // lanes * ceil_div(y, self.strip) if self.keeps_sums else not self.stores_weights
        filters = (len(self.problem.taps) + 1) * lanes * lanes
        outputs = (1 if self.in_place else self.products) * self.point_steps[1]
        sizes = outputs, self.products * self.point_steps[0], filters, chunks * self.chunk_size, y
        return 0, *itertools.accumulate(round_up(size, self.machine.lanes) for size in sizes)

    @property
    def shared_size(self) -> int:
        """Of the transformed weights; or of each share's weight and bias gradient, if there are several."""
        if self.for_weights:
            return self.shares * self.share_size if self.shares > 1 else 0
        return self.stores_weights * ceil_div(self.widths[1], self.strip) * self.chunk_size

    @property
    def share_size(self) -> int:
        return round_up((self.problem.channels[0] * len(self.problem.taps) + 1) * self.problem.channels[1], CACHE_LINE)

    @property
    def list_start(self) -> int:
        """In bytes. The workspace holds what is shared, each thread's scratch, then a region's list of tiles."""
        return (self.shared_size + self.machine.threads * self.scratch[-1]) * self.machine.dtype.itemsize

    def workspace_bytes(self, masked: bool) -> int:
        return self.list_start + masked * (1 + self.tiles) * TILE_BYTES

    @property
    def _sharers(self) -> int:
        """Among how many the runs must be shared, so that the items come out even among the threads."""
        threads = self.machine.threads
        return threads // math.gcd(threads, self.part_count) if self.part_count < 4 * threads else 1

    @cached_property
    def _is_wide(self) -> bool:
        return self._bytes(self.terms * math.prod(self.widths)) > 2 * RUN_BYTES

    def _bytes(self, count: int) -> int:
        """Of that many elements at each point."""
        return count * self.products * self.machine.dtype.itemsize


def _evenly(count: int, most: int, unit: int) -> int:
    """The size, in whole units, of as few equal parts as keep to about `most`."""
    return round_up(ceil_div(count, ceil_div(count, max(unit, most // unit * unit))), unit)
