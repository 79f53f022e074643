"""What a step comes down to on the stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from ...core.flags import DataType
from ...core.integers import ceil_div
from .arguments import Address, Struct

if TYPE_CHECKING:
    from .convolution.engines import Engine
    from .convolution.problem import Operands, Problem

T = TypeVar("T")

# As in kernels/common.cuh.
THREADS = 256
WARP = 32
MOST_JOBS = 8
VECTOR_BYTES = 16

MOST_BLOCKS = 4096  # enough to fill any GPU. No grid depends on the device, so neither do the bits


@dataclass(frozen=True)
class Launch:
    kernel: str  # as "pieces.join": a file of kernels/, and a function in it
    dtype: DataType
    grid: int | tuple[int, int]
    arguments: tuple[Any, ...]
    preamble: str = ""  # put before the file, for one that is compiled for each use


@dataclass(frozen=True)
class Zero:
    address: Address
    nbytes: int


@dataclass(frozen=True)
class Convolve:
    layer: str  # named in errors
    problem: "Problem"
    engine: "Engine"
    operands: "Operands"
    workspace: Address


@dataclass(frozen=True)
class Repack:
    """Weights into a packed filter or, if `unpacks`, their gradients out of one.

    If the filter `lasts` beyond its step, this may move to the start or the end of the segment, where one
    launch serves every layer.
    """

    unpacks: bool
    dtype: DataType
    placements: tuple[Struct, ...]
    elements: int  # of the largest placement
    lasts: bool


@dataclass(frozen=True)
class Sparse:
    """The host reads the int at `count`. Above `most` it runs `dense`, else `each` once for every `chunk`."""

    count: Address
    chunk: int
    most: int
    before: Sequence["Action"]
    each: Sequence["Action"]
    after: Sequence["Action"]
    dense: Sequence["Action"]


class Seat(NamedTuple):
    stream: int
    waits: tuple[int, ...]  # for these earlier nodes, on other streams


@dataclass(frozen=True)
class Parallel:
    """Actions on several streams, which all start after what came before and end before what follows."""

    nodes: Sequence["Action"]
    seats: Sequence[Seat]


Action: TypeAlias = Launch | Zero | Convolve | Repack | Sparse | Parallel


def blocks(threads: int, most: int = MOST_BLOCKS) -> int:
    """The grid of a grid-stride loop."""
    return max(1, min(ceil_div(threads, THREADS), most))


def vector_width(dtype: DataType, *counts: int) -> int:
    """How many elements can move at once, where every offset is a sum of multiples of `counts`."""
    wide = VECTOR_BYTES // dtype.itemsize
    return 1 if any(count % wide for count in counts) else wide


def by_launch(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one launch takes."""
    return (items[first : first + MOST_JOBS] for first in range(0, len(items), MOST_JOBS))


def jobs(used: Sequence[Struct], filler: Struct) -> Struct:
    """A `Jobs`, whose length is fixed."""
    return *used, *[filler] * (MOST_JOBS - len(used))
