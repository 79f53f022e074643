"""What layers and modules have in common."""

from collections.abc import Sequence
from typing import Any

from ..core import checks
from ..core.descriptors import TensorDescriptor
from ..core.errors import ShapeError
from ..graph.lowering import Lowering
from ..graph.operands import Slot
from ..runtime.handle import using
from ..runtime.lifecycle import Lifecycle
from ..runtime.weights import Parameter
from .registry import Registry
from .tracing import trace
from .value import Value


class Block(Lifecycle):
    """Called on values it adds nodes to a graph. With tensors bound to it, it is a network of its own."""

    builder: Any  # the Builder, whose module imports this one

    def __init__(self, builder: Registry, name: str, kind: str) -> None:
        super().__init__(builder._weights, f'{kind} "{name}"')
        self._builder = builder
        vars(self)["builder"] = builder  # a subclass is free to set this one
        self._name = name
        self._traced: list[Block] = []  # the layers that it runs, and so keeps with their weights

    @property
    def name(self) -> str:
        """The name, with those of the modules that it was made in before it, such as "encode.0"."""
        return self._name

    def __call__(self, *values: Any, **options: Any) -> Any:
        raise NotImplementedError

    def parameters(self) -> dict[str, Parameter]:
        known = self._builder._specs
        names = [name for name in known.copy() if self._owns(name)]
        if self._bound.get("x") or not names:
            return super().parameters()
        with using(self._weights.handle):  # it has only been called on values
            found = (self._weights.parameters({name: known[name][0]}, known[name][1]) for name in names)
            return {name: parameter for each in found for name, parameter in each.items()}

    def _owns(self, parameter: str) -> bool:
        handed = self._builder._names.handed.get(self._name, ())
        return parameter.startswith(f"{self._name}.") or parameter.rpartition(".")[0] in handed or parameter in handed

    def _lower(self, inputs: Sequence[TensorDescriptor]) -> Lowering:
        values = [
            input_value(self._builder, each, "x" if len(inputs) == 1 else f"x[{index}]")
            for index, each in enumerate(inputs)
        ]
        result = self(*values)
        self._listed_outputs = isinstance(result, list | tuple)
        graph, _ = trace(values, checks.as_list(result))
        self._traced = [layer for name in graph.layers if (layer := self._builder._layers[name]) is not self]
        dims = tuple(value._slot.dims for value in values)
        return Lowering(graph, dims, (None,) * len(graph.outputs), self._scalars, seed=self._weights.seed)


def input_value(builder: Registry, descriptor: TensorDescriptor, name: str, grad: bool = False) -> Value:
    if len(descriptor.dims) < 2:
        raise ShapeError(f'"{name}" has shape {descriptor.dims}, but needs a batch axis and a channel axis at least.')
    slot = Slot(name, descriptor.layout.to_nchw(descriptor.dims), descriptor.dtype)
    return Value(builder, slot, descriptor.layout, grad=grad)
