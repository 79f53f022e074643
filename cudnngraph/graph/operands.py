"""What steps read and write. Operands name memory but hold none; dims are always (batch, channels, *spatial)."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..core.checks import Dims
from ..core.flags import DataType, Layout
from ..core.integers import packed_strides

T = TypeVar("T")


@dataclass(frozen=True)
class Slot:
    """An activation or its gradient, in the arena, in whatever layout the back end likes.

    Exactly one step writes a slot, whole, and that step does not read it. It starts as garbage.
    """

    name: str
    dims: Dims
    dtype: DataType

    batched = temporary = True

    @property
    def channels(self) -> int:
        return self.dims[1]

    @property
    def pixels(self) -> int:
        """Of one sample."""
        return math.prod(self.dims[2:])


@dataclass(frozen=True)
class Dense:
    """A packed array with its axes in the order of `layout`: a user's Tensor, or a temporary in the arena."""

    name: str
    dims: Dims
    dtype: DataType
    layout: Layout = Layout.NCHW
    temporary: bool = False
    batched: bool = False  # its first dim counts samples

    @property
    def shape(self) -> Dims:
        """The dims in stored order."""
        return self.layout.from_nchw(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> Dims:
        """In elements, for each of `dims`. In every layout the spatial axes merge into one."""
        return self.layout.to_nchw(packed_strides(self.shape))

    @property
    def broadcast_strides(self) -> Dims:
        """Along the axes of a `Space`. With no spatial axes there is only one order."""
        return Space.of(self).strides(self.layout if len(self.dims) > 2 else Layout.NCHW)


Operand: TypeAlias = Slot | Dense


@dataclass(frozen=True)
class Output:
    """A dense destination: `array = alpha * result / loss_scale[0] + beta * array`. Beta 0 never reads it."""

    array: Dense
    alpha: float = 1.0
    beta: float = 0.0
    loss_scale: Dense | None = None  # float64; only in float16 networks


@dataclass(frozen=True)
class Noise:
    """Uniform numbers in [0, 1), with 24 bits: a function of the key, the draw and each element's index in NCHW."""

    dims: Dims
    key: int  # 64 bits
    draws: Dense  # int64: the number of this forward pass


@dataclass(frozen=True)
class Applied:
    """The one result of a formula, worked out where it is used and stored nowhere."""

    formula: str
    inputs: tuple["Input", ...]


# What a formula takes. A tuple has a constant for each channel.
Leaf: TypeAlias = Operand | Noise | float | tuple[float, ...]
Input: TypeAlias = Leaf | Applied


def leaves(inputs: tuple[Input, ...]) -> list[Leaf]:
    return [leaf for each in inputs for leaf in (leaves(each.inputs) if isinstance(each, Applied) else [each])]


class Space(NamedTuple):
    """The three axes that formulas run over. An array is broadcast along those on which it has size 1."""

    samples: int = 1
    channels: int = 1
    pixels: int = 1

    @classmethod
    def of(cls, value: Leaf) -> "Space":
        """An array with one dim has a value for each channel."""
        dims = (
            value.dims if isinstance(value, Slot | Dense | Noise) else (len(value) if isinstance(value, tuple) else 1,)
        )
        return cls(1, dims[0]) if len(dims) == 1 else cls(dims[0], dims[1], math.prod(dims[2:]))

    def strides(self, layout: Layout = Layout.NCHW) -> Dims:
        """Of a packed array, in elements, and 0 where it is broadcast."""
        packed = Dense("", self, DataType.FLOAT32, layout).strides
        return tuple(stride * (size > 1) for stride, size in zip(packed, self, strict=True))


@dataclass(frozen=True)
class ParameterSpec:
    """An array that an op owns. It starts as `mean` plus `std` times normal noise."""

    dims: Dims
    mean: float = 0.0
    std: float = 0.0
    is_filter: bool = False  # decayed even when biases are spared
    is_statistic: bool = False  # kept up by the forward pass, not by the optimizer
    is_constant: bool = False  # a statistic that never changes


def operands(record: Any) -> Iterator[Operand]:
    """Every operand inside a step, however nested."""
    waiting = [record]
    while waiting:
        item = waiting.pop()
        kind: Any = type(item)
        if kind is Slot or kind is Dense:
            yield item
        elif kind is tuple or kind is list:
            waiting += item[::-1]
        elif _is_record(kind):
            waiting += reversed(vars(item).values())


def map_operands(record: T, change: Callable[[Operand], Operand]) -> T:
    """A copy of a step with `change` applied to every operand inside it."""
    changed: T = _mapped(record, change)
    return changed


def _mapped(item: Any, change: Callable[[Operand], Operand]) -> Any:
    """`item` itself, if it holds no operand."""
    kind: Any = type(item)
    if kind is Slot or kind is Dense:
        return change(item)
    if kind is not tuple and not _is_record(kind):
        return item
    old = item if kind is tuple else vars(item).values()
    new = [_mapped(each, change) for each in old]
    if all(map(operator.is_, old, new)):
        return item
    return tuple(new) if kind is tuple else kind(**dict(zip(vars(item), new, strict=True)))


@functools.lru_cache(256)
def _is_record(kind: type) -> bool:
    return kind.__module__.startswith(__package__) and dataclasses.is_dataclass(kind)
