"""How the sums of kernels/reduce.cuh are spread over threads."""

from typing import NamedTuple

from ...core.flags import DataType
from .actions import THREADS, WARP, ceil_div
from .arguments import NULL, Address, Struct, divisor
from .frame import Frame

MOST_SUMMING_BLOCKS = 512
MOST_LANES = 64  # columns of a block
UNSPLIT_LANES = 4  # few, to leave most threads for the rows
LEAST_ROWS_PER_THREAD = 8
LEAST_CHANNELS_PER_THREAD = 4


class Columns(NamedTuple):
    partials: Address
    rows: int
    columns: int
    parts: int
    rows_per_part: int
    lanes: Struct
    tiles: Struct

    @property
    def blocks(self) -> int:
        return self.parts * int(self.tiles[0])


def column_sums(
    frame: Frame, rows: int, columns: int, dtype: DataType, sums_per_column: int = 1, split: bool = True
) -> Columns:
    """Without `split`, one block takes all the rows of its columns and no memory is needed."""
    tiles = ceil_div(columns, MOST_LANES if split else UNSPLIT_LANES)
    lanes = ceil_div(columns, tiles)
    most_parts = max(1, MOST_SUMMING_BLOCKS // tiles) if split else 1
    rows_per_part = max(ceil_div(rows, most_parts), THREADS // lanes * LEAST_ROWS_PER_THREAD)
    parts = ceil_div(rows, rows_per_part)
    partials = frame.temporary(parts * sums_per_column * columns, dtype) if parts > 1 else NULL
    return Columns(partials, rows, columns, parts, rows_per_part, divisor(lanes), divisor(tiles))


def team(channels: int) -> int:
    """How many threads share the channels of a pixel, where those lie side by side."""
    return min(WARP, 1 << max(0, (channels // LEAST_CHANNELS_PER_THREAD).bit_length() - 1))
