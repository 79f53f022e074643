"""The batched matrix product."""

from ....core.integers import ceil_div
from ....graph import steps
from ....graph.operands import Slot
from ..actions import MOST_BLOCKS
from ..arguments import Struct, divisor
from ..frame import Frame
from .table import lower

TILE = 64  # as in kernels/products.cu


def _matrices(slot: Slot, heads: int, sums_channels: bool) -> Struct:
    along, deep = (slot.channels, 1) if sums_channels else (1, slot.channels)
    return slot.channels * slot.pixels, slot.channels // heads, along, deep


@lower.register
def _matmul(step: steps.MatMul, frame: Frame) -> None:
    y, heads = step.y, step.heads
    rows, columns = y.channels // heads, y.pixels
    counts = ceil_div(rows, TILE), ceil_div(columns, TILE), heads
    operands = _matrices(step.a, heads, step.transposed[0]), _matrices(step.b, heads, not step.transposed[1])
    product = *operands, rows, columns, step.depth, *map(divisor, counts)
    tiles = y.dims[0] * heads * counts[0] * counts[1]
    arguments = product, frame[step.a], frame[step.b], frame[y], tiles, float(step.alpha)
    frame.launch("products.matmul", y.dtype, min(tiles, MOST_BLOCKS), *arguments)
