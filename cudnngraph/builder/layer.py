"""A named op, with the weights that go with it."""

import dataclasses
from typing import Any

from ..core.descriptors import ConvolutionDescriptor, FilterDescriptor
from ..core.errors import ArgumentError, StateError, blaming
from ..core.flags import DataType, Layout
from ..graph import ops
from ..graph.graph import Node, output_dims, require_same_parameter
from ..graph.operands import Slot
from .block import Block
from .registry import Registry
from .value import SERIAL_NUMBERS, Origin, Value


class Layer(Block):
    """A layer is one named operation with its weights. The methods of a `Builder` make them.

    Calling it on values gives a value, and calling it twice shares its weights, which last as long as it does. With
    tensors bound to `x` and `y`, it can also be driven by hand.
    """

    def __init__(
        self,
        builder: Registry,
        name: str,
        op: ops.Op,
        layout: Layout,
        dtype: DataType,
        shares: str | None = None,
    ) -> None:
        super().__init__(builder, name, op.kind)
        self._op = op
        self._layout = layout
        self._dtype = dtype
        self._shares = shares
        self._parameter_name = Node(name, op, (), name, shares).parameter_name
        self._lender = builder._layers[shares] if shares else None
        self._serial = next(SERIAL_NUMBERS)
        self._own_parameters: set[str] = set()
        builder._layers[name] = self

    def __del__(self) -> None:
        # Ctrl-C may have cut __init__ short, and the name of a module that failed may have gone to another.
        if hasattr(self, "_own_parameters") and self._builder._layers.get(self._name, self) is self:
            self._builder._forget(self._own_parameters)

    def __call__(self, *values: Any, like: Value | None = None, mask: Value | None = None) -> Any:
        """The output value; for a split, a list of them. `like` lends its size to a deconvolution, crop or resize."""
        with blaming(self._title):
            inputs = tuple(values[0]) if len(values) == 1 and isinstance(values[0], list | tuple) else values
            if like is not None:
                if not self._op.takes_like:
                    raise ArgumentError("only a deconvolution, a crop or a resize takes like=.")
                inputs = (*inputs, like)
            if mask is not None:
                if not isinstance(self._op, ops.RegionConv):
                    raise ArgumentError("only a region convolution takes mask=.")
                inputs = (*inputs, mask)
            for value in inputs:
                self._check_input(value)
            call = object()
            if isinstance(self._op, ops.Split):
                pieces = (dataclasses.replace(self._op, index=index) for index in range(self._op.count))
                return [self._apply(piece, inputs, call) for piece in pieces]
            if isinstance(self._op, ops.Broadcasting):
                op = self._op.fitted(tuple(each._slot for each in inputs), [each._fixed_axes for each in inputs])
                return self._apply(op, inputs, call)
            return self._apply(self._op, inputs, call)

    @property
    def convolution_descriptor(self) -> ConvolutionDescriptor:
        """The padding, stride and other settings of a convolution or deconvolution."""
        op = self._sliding("convolution_descriptor")
        return ConvolutionDescriptor(op.padding, op.stride, op.dilation, op.groups, op.mode, op.math, self._dtype)

    @property
    def filter_descriptor(self) -> FilterDescriptor:
        """The dims of the weight of a convolution or deconvolution, once it has seen an input."""
        self._sliding("filter_descriptor")
        if self._parameter_name("weight") not in self._builder._specs and self.x is not None:
            self.find_output_dims()
        if known := self._builder._specs.get(self._parameter_name("weight")):
            return FilterDescriptor(known[0].dims, self._layout, self._dtype)
        raise StateError(f"{self._title}: its input channels are not known yet. Call it on a value, or bind x.")

    def __repr__(self) -> str:
        fields = ((each, getattr(self._op, each.name)) for each in dataclasses.fields(self._op))
        settings = (f"{each.name}={value}" for each, value in fields if each.repr and value != each.default)
        return f"{self._title}({', '.join(settings)})"

    def _apply(self, op: ops.Op, inputs: tuple[Value, ...], call: object) -> Value:
        slots = tuple(value._slot for value in inputs)
        stem = f"{self._name}[{op.index}]" if isinstance(op, ops.Split) else self._name
        y = Slot(stem, output_dims(op, slots), self._dtype)
        specs = {self._parameter_name(role): spec for role, spec in op.parameters(slots[0] if slots else y).items()}
        known = self._builder._specs
        for name, spec in specs.items():
            if name in known:
                self._require_own(name)
                require_same_parameter(name, known[name][0].dims, spec.dims)
        for name, spec in specs.items():
            known.setdefault(name, (spec, self._dtype))
            owner = self._lender if self._lender and name == self._parameter_name("weight") else self
            owner._own_parameters.add(name)
        return Value(self._builder, y, self._layout, Origin(self, op, inputs, call))

    def _require_own(self, parameter: str) -> None:
        """A stored value goes by its bare name, which might be that of a layer's parameter."""
        namesake = self._builder._layers.get(parameter)
        if namesake is None or parameter in self._own_parameters or not isinstance(namesake._op, ops.Stored):
            return
        if namesake is self or namesake._own_parameters:
            raise ArgumentError(f'"{parameter}" would name two arrays. Give the parameter or constant another name.')

    def _check_input(self, value: object) -> None:
        if not isinstance(value, Value):
            raise ArgumentError(
                f"it is called on values, from b.input() or another layer, not on {type(value).__name__}. "
                "To run it on data, bind tensors to .x and .y, or make a cg.Network."
            )
        if value._builder is not self._builder:
            raise ArgumentError(f'"{value.name}" comes from another Builder. To extend a network, use its .builder.')
        if (value._layout, value._slot.dtype) != (self._layout, self._dtype):
            raise ArgumentError(
                f'it was made for {self._dtype} {self._layout}, but "{value.name}" is {value._slot.dtype} '
                f"{value._layout}. Set the Builder's flags before making either."
            )

    def _owns(self, parameter: str) -> bool:
        return self._name in (parameter, parameter.rpartition(".")[0]) or parameter == self._parameter_name("weight")

    def _sliding(self, member: str) -> ops.Sliding:
        if not isinstance(self._op, ops.Sliding):
            raise ArgumentError(f"{self._title} has no {member}: only convolutions and deconvolutions do.")
        return self._op
