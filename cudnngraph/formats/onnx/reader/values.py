"""What an ONNX tensor stands for while a file is read: a constant, or a value that layers compute."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import onnx

from ....core.checks import Dims
from ....core.errors import ShapeError, UnsupportedError
from ....core.flags import DataType
from ....core.lazy import cached_property
from ....graph import ops
from ....graph.graph import output_dims
from ....graph.operands import Slot
from ....graph.sizes import Size, Sizes, dim, substitute
from ....interchange.arrays import Array
from ....runtime.torch_state import Place
from .formulas import Assumption, now
from .output_sizes import output_sizes
from .pytorch import User


@dataclass(frozen=True)
class Origin(Place):
    """How an array follows from a tensor of the file. `parameter` names the tensor, until the array is one of ours."""

    def transposed(self, dims: Dims, order: Sequence[int]) -> Self | None:
        """After an array of `dims` is transposed. That must not break up the tensor's own axes."""
        moved = [axis for axis in order if dims[axis] > 1]
        if moved == sorted(moved):
            return self
        long = [axis for axis in self.axes if self.shape[axis] > 1]
        if [self.shape[axis] for axis in long] != [size for size in dims if size > 1]:
            return None
        own = dict(zip(sorted(moved), long, strict=True))
        return replace(self, axes=(*(own[axis] for axis in moved), *(each for each in self.axes if each not in long)))


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor that is known when the file is read."""

    name: str
    array: Array
    formulas: Array | None = None  # how each element follows from sizes, if any does
    held: tuple[Assumption, ...] = ()  # what else must stay as it is now, for the array and formulas to be right
    stored: tuple[str, ...] = ()  # the file's tensors of reals that went into it
    origin: Origin | None = None  # if it is one of those, rearranged
    computed: bool = False  # from those by arithmetic
    fixed: bool = False  # known not to be learned
    made: tuple[str, Sequence["Constant"]] = ("", ())  # the op and its inputs, if it varies
    recipe: Callable[[], "Item"] | None = None  # makes the layers that would compute it

    @property
    def dims(self) -> Dims:
        return self.array.shape

    sizes = dims

    @property
    def varies(self) -> bool:
        return self.formulas is not None or bool(self.held)

    def reshaped(self, dims: Sequence[int]) -> Self:
        return replace(self, array=self.array.reshape(dims), formulas=None, recipe=None)

    def transposed(self, order: Sequence[int]) -> Self:
        origin = self.origin and self.origin.transposed(self.dims, order)
        return replace(self, array=self.array.transpose(order), formulas=None, recipe=None, origin=origin)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that layers compute. `name` and `dims` are those in the file."""

    name: str
    dims: Dims

    @property
    def draft(self) -> "Draft":
        """A layer that gives it, with its axes as they are in the file."""
        raise NotImplementedError

    @property
    def sizes(self) -> Sizes:
        """Its dims, at any size of the inputs."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Draft(Value):
    """An input, or one call of a layer that has no final name yet. Those that reach no output are dropped."""

    known: tuple[Size | None, ...]  # its sizes, where they follow from those of earlier drafts
    op: ops.Op | None = None
    inputs: tuple["Draft", ...] = ()
    parameters: Mapping[str, Constant] = field(default_factory=dict)
    user: User | None = None  # of those parameters
    node: onnx.NodeProto | None = None  # that made it
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def draft(self) -> "Draft":
        return self

    @cached_property
    def sizes(self) -> Sizes:
        return tuple(dim(self, axis) if size is None else size for axis, size in enumerate(self.known))

    @property
    def data(self) -> tuple["Draft", ...]:
        """Its inputs, less those that only lend their dims."""
        return self.inputs[: self.op.data_inputs] if self.op else ()

    @property
    def slot(self) -> Slot:
        return Slot(self.name, self.dims, DataType.FLOAT32)


@dataclass(frozen=True, eq=False)
class Empty(Value):
    """A tensor without elements. It can lend its sizes, and `Concat` leaves it out."""

    shape: Sizes

    @property
    def draft(self) -> Draft:
        raise UnsupportedError(f'"{self.name}" is empty, which is supported only in Shape and Concat.')

    @property
    def sizes(self) -> Sizes:
        return self.shape


Item: TypeAlias = Constant | Value


def apply(name: str, op: ops.Op, *inputs: Draft, **parameters: Constant) -> Draft:
    slots = tuple(each.slot for each in inputs)
    dims = output_dims(op, slots)
    for role, spec in op.parameters(slots[0]).items() if slots else ():
        given = parameters[role]
        if given.formulas is not None:
            raise UnsupportedError(f'its {role} "{given.name}" is worked out from a size. Store it in the file.')
        if given.dims != spec.dims:
            raise ShapeError(f'its {role} "{given.name}" has shape {given.dims}, but its input needs {spec.dims}.')
    sizes = output_sizes(op, slots, tuple(each.sizes for each in inputs), dims)
    known = tuple(None if size is None or now(size) != rows else size for size, rows in zip(sizes, dims, strict=True))
    return Draft(name, dims, known, op, inputs, parameters)


def ancestors(outputs: Sequence[Draft], with_lenders: bool = True) -> list[Draft]:
    """These too, each after its inputs."""
    seen, waiting = set(), list(outputs)
    while waiting:
        if (draft := waiting.pop()) not in seen:
            seen.add(draft)
            waiting += draft.inputs if with_lenders else draft.data
    return sorted(seen, key=lambda draft: draft.serial)


def lent(sizes: Sequence[Size], *data: Draft) -> tuple[Sizes, tuple[Draft, ...]]:
    """Sizes as the settings of an op, and its inputs: `data`, and then any drafts that only lend their dims."""
    inputs = list(data)
    own: dict[Size, Size] = {
        size: dim(0, axis) for x in data[:1] for axis, size in enumerate(x.sizes) if not isinstance(size, int)
    }

    def place(draft: Draft, axis: int) -> Size:
        if dim(draft, axis) in own:
            return own[dim(draft, axis)]
        if draft not in inputs:
            inputs.append(draft)
        return dim(inputs.index(draft), axis)

    return tuple(own[size] if size in own else substitute(size, place) for size in sizes), tuple(inputs)
