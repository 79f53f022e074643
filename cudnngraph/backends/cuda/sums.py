"""How the sums of kernels/reduce.cuh are spread over threads."""

from typing import NamedTuple

from ...core.flags import DataType
from ...core.integers import ceil_div
from .actions import THREADS
from .arguments import NULL, Address, Struct, divisor
from .frame import Frame

MOST_SUMMING_BLOCKS = 512
MOST_LANES = 64  # columns of a block
UNSPLIT_LANES = 4  # few, to leave most threads for the rows
LEAST_ROWS_PER_THREAD = 8
# For a kernel that others wait for, whose columns are vectors: a cache line to a row, and short loops.
URGENT_LANES, URGENT_ROWS_PER_THREAD = 8, 2


class Columns(NamedTuple):
    partials: Address
    rows: int
    columns: int
    parts: int
    rows_per_part: int
    lanes: Struct
    tiles: Struct
    rows_adjacent: bool

    @property
    def blocks(self) -> int:
        return self.parts * int(self.tiles[0])


def column_sums(
    frame: Frame,
    rows: int,
    columns: int,
    dtype: DataType,
    sums_per_column: int = 1,
    split: bool = True,
    rows_adjacent: bool = False,
    urgent: bool = False,
) -> Columns:
    """Without `split`, one block takes all the rows of its columns and no memory is needed."""
    if rows_adjacent:
        lanes = max(1, THREADS >> max(0, rows.bit_length() - 2))  # a thread takes 2 or more rows
    else:
        most_lanes = UNSPLIT_LANES if not split else THREADS if rows <= LEAST_ROWS_PER_THREAD else MOST_LANES
        lanes = ceil_div(columns, ceil_div(columns, URGENT_LANES if urgent else most_lanes))
    tiles = ceil_div(columns, lanes)
    most_parts = max(1, MOST_SUMMING_BLOCKS // tiles) if split else 1
    least_rows = THREADS // lanes * (URGENT_ROWS_PER_THREAD if urgent else LEAST_ROWS_PER_THREAD)
    rows_per_part = max(ceil_div(rows, most_parts), least_rows)
    parts = ceil_div(rows, rows_per_part)
    partials = frame.temporary(parts * sums_per_column * columns, dtype) if parts > 1 else NULL
    return Columns(partials, rows, columns, parts, rows_per_part, divisor(lanes), divisor(tiles), rows_adjacent)
