"""One ONNX node, as its rule sees it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from ....core.checks import Dims
from ....core.errors import FormatError, UnsupportedError
from ....core.wording import show_dims
from ....graph import ops
from .source import Source
from .values import Constant, Draft, Value, apply

Item: TypeAlias = Constant | Value
Rule: TypeAlias = Callable[["Call"], Item | Sequence[Item]]


def as_written(number: float) -> float:
    """A float32's shortest decimal: 0.01, and not 0.009999999776."""
    return float(str(np.float32(number)))


class Call:
    """It notes which attributes were asked for, so that no other is passed over."""

    def __init__(self, source: Source, node: onnx.NodeProto, inputs: Sequence[Item | None]) -> None:
        self.source, self.opset = source, source.opset
        self.kind, self.name = node.op_type, node.name or node.output[0]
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

    @property
    def items(self) -> list[Item]:
        return [self.item(index) for index in range(len(self.inputs))]

    def value(self, index: int = 0) -> Value:
        if isinstance(item := self.item(index), Constant):
            raise UnsupportedError(f'its input "{item.name}" is a constant, and must come from the network\'s inputs.')
        return item

    def draft(self, index: int = 0) -> Draft:
        return self.value(index).draft

    @property
    def drafts(self) -> list[Draft]:
        return [self.draft(index) for index in range(len(self.inputs))]

    def constant(self, index: int) -> Constant:
        if not isinstance(item := self.item(index), Constant):
            raise UnsupportedError(f'its input "{item.name}" must be stored in the file, not given at run time.')
        return item

    def optional(self, index: int) -> Constant | None:
        return self.constant(index) if index < len(self.inputs) and self.inputs[index] else None

    def setting(self, index: int, name: str, default: Any = None) -> Any:
        """What is an input in newer opsets and an attribute in older ones: a number, or a tuple of them."""
        if not (given := self.optional(index)):
            return self.attribute(name, default)
        return tuple(given.array.tolist()) if given.dims else given.array.item()

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise FormatError(f"there is no axis {axis} among {rank}.")
        return axis % rank

    def layer(self, op: ops.Op, *inputs: Draft, **parameters: Constant) -> Draft:
        for each in parameters.values():  # it may be one number, spread over the channels
            self.require_room(each.dims)
        return apply(self.name, op, *inputs, **parameters)

    def require_room(self, dims: Sequence[int]) -> Dims:
        """Before an array is made whose size is only claimed by the file."""
        if math.prod(max(size, 1) for size in dims) > self.source.most_elements:
            raise UnsupportedError(f"it would make a constant of {show_dims(dims)}, more than the whole file holds.")
        return tuple(dims)
