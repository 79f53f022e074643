"""One build of the kernels, and how it stores slots."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...core.flags import DataType
from ...core.integers import ceil_div, round_up
from ...graph.operands import Operand, Slot
from ...graph.steps import Step
from ...interchange.arrays import Array
from ..interface import Memory, Task

CACHE_LINE = 64
MOST_CHUNKS = 64  # of one block of a slot
LEAST_CHUNK = 2048  # positions: fewer are not worth another thread


class Product(IntEnum):
    """What a lane multiplies: one number, or a pair of bfloat16."""

    PLAIN = 0
    PAIRS = 1
    EMULATED_PAIRS = 2


class TileShape(NamedTuple):
    """native/kernels/tiles.h explains the terms."""

    fold: int
    depth: int
    vectors: int
    product: int = Product.PLAIN


DEPTHWISE = TileShape(0, 1, 1)


@dataclass(frozen=True)
class Machine:
    dtype: DataType
    lanes: int  # elements in a register
    block: int  # channels that are stored together
    tile_shapes: tuple[TileShape, ...]
    threads: int
    pair_product: Product | None = None

    def blocks(self, channels: int) -> int:
        return -(-channels // self.block)

    def tile_inputs(self, shape: TileShape) -> int:
        """The input channels of one tap."""
        return self.block if shape == DEPTHWISE else shape.fold * shape.depth

    def tile_outputs(self, shape: TileShape) -> int:
        return self.block if shape == DEPTHWISE else shape.vectors * self.lanes // shape.fold

    def plane(self, positions: int) -> int:
        """Elements from one block of a slot to the next."""
        lines = -(-positions * self.block * self.dtype.itemsize // CACHE_LINE)
        if lines > 16:  # an odd number of lines, so that the blocks of one pixel fall into different cache sets
            lines += (5 - lines) % 16
        return lines * CACHE_LINE // self.dtype.itemsize

    def slot_plane(self, slot: Slot) -> int:
        return self.plane(positions(slot))

    def slot_bytes(self, slot: Slot) -> int:
        return self.blocks(slot.channels) * self.slot_plane(slot) * self.dtype.itemsize

    def chunk(self, count: int, least: int = LEAST_CHUNK) -> int:
        """How many of `count` things one item takes. It does not depend on the threads, so neither do sums."""
        return round_up(max(least, ceil_div(count, MOST_CHUNKS)), self.lanes)

    def zeros(self, count: int) -> Array:
        return on_a_line(np.zeros(count + CACHE_LINE, self.dtype.storage), count)


def on_a_line(spare: Array, count: int) -> Array:
    """`count` of its elements, from the start of a cache line."""
    return spare[-spare.ctypes.data % CACHE_LINE // spare.itemsize :][:count]


def positions(slot: Slot) -> int:
    return slot.dims[0] * slot.pixels


@dataclass(frozen=True)
class Launch:
    """A kernel's name and arguments. An operand, memory or an array is passed as its address, and None as null."""

    kernel: str
    items: int
    arguments: Mapping[str, Any]
    holds: object = None  # arrays whose addresses are only in its tables
    stages: Sequence["Launch"] = ()  # kernels that it calls. It gets a table of them, and their count


def launch(kernel: str, items: int, /, **arguments: Any) -> Launch:
    return Launch(kernel, items, arguments)


def address(task: Task | None, value: Operand | Memory | Array | None) -> int:
    if value is None:
        return 0
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, Memory):
        return value.address
    assert task
    return task[value].address


def indices(*values: Any) -> Array:
    """A table for a kernel: C++ structs of Index and pointer fields are rows of int64."""
    return np.ascontiguousarray(values[0] if len(values) == 1 else values, np.int64)


def kept_while_used(compute: Callable[..., Array]) -> Callable[..., Array]:
    """A cache for tables as large as the weights: programs share them, and they go with the last program."""
    tables: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()

    @functools.wraps(compute)
    def cached(*key: object) -> Array:
        table = tables.get(key)
        if table is None:
            table = tables[key] = compute(*key)
        return table

    return cached


def bits(number: float) -> int:
    """A double, for a table of int64."""
    return int(np.float64(number).view(np.int64))


Launches: TypeAlias = Iterator[Launch]
Rule = TypeVar("Rule", bound=Callable[..., Launches])

RULES: dict[type[Step], Callable[[Any, Task, Machine], Launches]] = {}


def lowers(*step_types: type[Step]) -> Callable[[Rule], Rule]:
    """Register a function that gives the launches of a step."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(step_types, rule))
        return rule

    return register
