"""One ONNX node, as its rule sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from ....core.checks import Dims
from ....core.errors import FormatError, UnsupportedError
from ....core.wording import show_dims
from ....graph import ops
from ....graph.sizes import Formula, Size, Sizes, dims_in
from ....interchange.arrays import Array
from . import views
from .formulas import Assumption, exactly_now
from .inputs import Inputs
from .messages import kind_of, title
from .source import Source
from .values import Constant, Draft, Item, Value, apply

Rule: TypeAlias = Callable[["Call"], Item | Sequence[Item]]


@dataclass(frozen=True)
class Context:
    """One reading of a file, and what its rules note for the whole of it."""

    source: Source
    inputs: Inputs
    starts: Sequence[Draft]  # the inputs' drafts
    assumptions: dict[Size, Assumption] = field(default_factory=dict)  # by the gap that must be 0
    doubts: dict[str, None] = field(default_factory=dict)  # on what should be trained, in order
    parameters: dict[object, Draft] = field(default_factory=dict)  # the layers that hold learned tensors, by those
    by_size: dict[Sizes, Draft] = field(default_factory=dict)  # the first draft of each batch and spatial size
    masks: set[Draft] = field(default_factory=set)  # dropout of ones
    factors: dict[Draft, tuple[Value, Value]] = field(default_factory=dict)  # of each matrix product, still as views
    whole: set[str] = field(default_factory=set)  # the values that the file has as integers or truths

    def assume(self, assumption: Assumption) -> None:
        if assumption.theirs != assumption.ours:
            self.assumptions.setdefault(assumption.theirs - assumption.ours, assumption)

    def reads_batch(self, *sizes: Size) -> bool:
        return (self.starts[0], 0) in dims_in(*sizes)

    def note(self, draft: Draft) -> Draft:
        self.by_size.setdefault((draft.sizes[0], *draft.sizes[2:]), draft)
        return draft


def as_written(number: float) -> float:
    """A float32's shortest decimal: 0.01, and not 0.009999999776."""
    return float(str(np.float32(number)))


class Call:
    """It notes which attributes were asked for, so that no other is passed over; and likewise for formulas."""

    def __init__(self, context: Context, node: onnx.NodeProto, inputs: Sequence[Item | None]) -> None:
        self.context, self.source, self.opset = context, context.source, context.source.opset
        self.node, self.title, self.user = node, title(node), self.source.signature.user(node)
        self._followed: set[int] = set()
        self._replaced: set[int] = set()
        self.kind, self.name = kind_of(node), node.name or node.output[0]
        self.inputs, self.outputs = inputs, list(node.output)
        self._attributes = {each.name: each for each in node.attribute}
        self.unread = set(self._attributes)

    def attribute(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        if name not in self._attributes:
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, float):
            return as_written(value)
        return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value

    def pass_over(self, *names: str) -> None:
        """Allow attributes that cannot change the result."""
        self.unread.difference_update(names)

    def one_of(self, name: str, default: Any, *supported: Any) -> Any:
        if (value := self.attribute(name, default)) not in supported:
            raise UnsupportedError(f"{name}={value!r} is not supported, only {' or '.join(map(repr, supported))}.")
        return value

    def item(self, index: int = 0) -> Item:
        if index >= len(self.inputs) or not (item := self.inputs[index]):
            raise FormatError(f"its input {index} is missing.")
        return item

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def is_whole(self, index: int = 0) -> bool:
        """Whether the file has this input as integers or truths. Layers hold those as reals."""
        item = self.item(index)
        return (
            item.array.dtype.kind != "f" if isinstance(item, Constant) else self.node.input[index] in self.context.whole
        )

    def constant(self, index: int) -> Constant:
        if not isinstance(item := self.item(index), Constant):
            raise UnsupportedError(f'its input "{item.name}" must be stored in the file, not given at run time.')
        return item

    def optional(self, index: int) -> Constant | None:
        return self.constant(index) if self.has(index) else None

    def setting(self, index: int, name: str, default: Any = None) -> Any:
        """What is an input in newer opsets and an attribute in older ones: a number, or a tuple of them."""
        if not (given := self.optional(index)):
            return self.attribute(name, default)
        return tuple(given.array.tolist()) if given.dims else given.array.item()

    def formulas(self, index: int, name: str, default: Any = None) -> Any:
        """A setting as a tuple that is right at any size."""
        return tuple(self.follow(index).ravel()) if self.has(index) else self.attribute(name, default)

    def follow(self, index: int) -> Array:
        """The formulas of a constant, or else its numbers."""
        self._followed.add(index)
        given = self.constant(index)
        return given.array.astype(object) if given.formulas is None else given.formulas

    def replaced(self, index: int) -> None:
        """Note that layers compute this constant, so that nothing is assumed of it."""
        self._replaced.add(index)

    def unfollowed(self) -> list[Assumption]:
        """That each constant stays as it is now, as far as the rule did not ask how it changes."""
        found: list[Assumption] = []
        for index, given in enumerate(self.inputs):
            if isinstance(given, Constant) and index not in self._replaced:
                found += given.held
                if given.formulas is not None and index not in self._followed:
                    subject = f'{self.title}: an element of "{given.name}"'
                    varying = (each for each in dict.fromkeys(given.formulas.flat) if isinstance(each, Formula))
                    found += [Assumption(subject, each, exactly_now(each)) for each in varying]
        return list(dict.fromkeys(found))

    def assume(self, what: str, theirs: Size, ours: Size) -> None:
        """The layer is right only at the sizes where the file's number is ours."""
        self.context.assume(Assumption(f"{self.title}: {what}", theirs, ours))

    def is_traced(self, size: Size) -> bool:
        """Whether the file fixes this size, so that an exporter may have written it as a plain number."""
        inputs = self.context.inputs
        return all(not (inputs.has_free_size if axis else inputs.has_free_batch) for _, axis in dims_in(size))

    def input_size(self, size: Size, axis: int) -> Size | None:
        """In a file with fixed sizes, a number that equals an input's size on this spatial axis stands for that."""
        starts = (x for x in self.context.starts if 2 <= axis < len(x.dims) and x.dims[axis] == size)
        return next((x.sizes[axis] for x in starts if self.is_traced(x.sizes[axis])), None)

    def like(self, x: Draft, size: Sequence[Size]) -> Draft | None:
        """A draft with the batch of x, and this spatial size at every size of the inputs."""
        return self.context.by_size.get((x.sizes[0], *size))

    def doubt(self, text: str) -> None:
        self.context.doubts[text] = None

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise FormatError(f"there is no axis {axis} among {rank}.")
        return axis % rank

    def reshaped(self, value: Value, sizes: Sequence[Size | None]) -> Value:
        return views.reshaped(self.name, value, sizes, self.assume)

    def transposed(self, value: Value, order: Sequence[int]) -> Value:
        return views.transposed(self.name, value, order)

    def layer(self, op: ops.Op, *inputs: Draft, **parameters: Constant) -> Draft:
        for each in parameters.values():  # it may be one number, spread over the channels
            self.require_room(each.dims)
        return self.context.note(replace(apply(self.name, op, *inputs, **parameters), user=self.user, node=self.node))

    def holder(self, name: str, op: ops.Op, array: Constant) -> Draft:
        """A layer without inputs, whose output is its array."""
        self.require_room(array.dims)
        return replace(apply(name, op, **{"": array}), user=self.user, node=self.node)

    def require_room(self, dims: Sequence[int]) -> Dims:
        """Before an array is made whose size is only claimed by the file."""
        if math.prod(max(size, 1) for size in dims) > self.source.most_elements:
            raise UnsupportedError(f"it would make a constant of {show_dims(dims)}, more than the whole file holds.")
        return tuple(dims)
