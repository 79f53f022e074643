"""An edge of the graph."""

import itertools
import numbers
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from ..core import checks
from ..core.checks import Dims
from ..core.errors import ArgumentError
from ..core.flags import Layout
from ..core.wording import show_value
from ..graph import ops
from ..graph.operands import Slot
from ..graph.ops import Op
from ..graph.size_conditions import SizeCondition
from ..runtime.manners import Unique
from .registry import Registry

SERIAL_NUMBERS = itertools.count()  # the order in which values and layers are made
Other: TypeAlias = "Value | float"


class Maker(Protocol):
    """What tracing needs to know of the layer that made a value."""

    _serial: int
    _shares: str | None
    _lender: "Maker | None"  # the layer of that name
    _own_parameters: set[str]

    @property
    def name(self) -> str: ...
    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Origin:
    """The call that made a value. The pieces of one split share `call`."""

    layer: Maker
    op: Op
    inputs: tuple["Value", ...]
    call: object


class Value(Unique):
    """A value is an edge of a graph: it has a shape and no memory. `Builder.input` and layers make them.

    The operators `+ - * /` take two values, or a value and a number on either side. Like `-x` and `x ** number`, each
    adds an ordinary layer.

    Values of one rank broadcast along an axis that is 1 at every input size. That is a single channel; an axis left by
    `reduce`, `global_pool`, `adaptive_pool` or `reshape`; an axis of a parameter or constant; or a spatial axis that
    `Builder.input` was given as 1. A map that merely happens to shrink to one pixel is a mismatch.
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave the operators to us

    def __init__(
        self, builder: Registry, slot: Slot, layout: Layout, origin: Origin | None = None, grad: bool = True
    ) -> None:
        self._builder = builder
        self._slot = slot
        self._layout = layout
        self._origin = origin
        self._grad = grad  # whether a network that starts here computes dx
        self._aliases: list[str] = []  # of the modules whose output this is
        self._serial = next(SERIAL_NUMBERS)
        self._conditions: dict[SizeCondition, tuple[int, ...]] = {}  # with the serials of the values that they read
        # The axes whose size is the same at every input size. An input that is given one pixel is taken to keep it.
        self._fixed_axes = frozenset([1, *(axis for axis, size in enumerate(slot.dims) if axis > 1 and size == 1)])
        if origin:
            slots, fixed = tuple(x._slot for x in origin.inputs), tuple(x._fixed_axes for x in origin.inputs)
            self._fixed_axes = origin.op.fixed_axes(slots, fixed).intersection(range(len(slot.dims)))

    @property
    def name(self) -> str:
        """The name of the input or layer that gives this value."""
        return self._slot.name

    @property
    def shape(self) -> Dims:
        """The dims, in the order of the layout."""
        return self._layout.from_nchw(self._slot.dims)

    def __repr__(self) -> str:
        return f'Value("{self.name}", {self.shape})'

    def __add__(self, other: Other) -> "Value":
        return self._with(ops.Add(), other) if isinstance(other, Value) else self._scaled(1, self._number("+", other))

    def __sub__(self, other: Other) -> "Value":
        if isinstance(other, Value):
            return self._with(ops.Subtract(), other)
        return self._scaled(1, -self._number("-", other))

    def __rsub__(self, other: float) -> "Value":
        return self._scaled(-1, self._number("-", other))

    def __mul__(self, other: Other) -> "Value":
        return self._with(ops.Multiply(), other) if isinstance(other, Value) else self._scaled(self._number("*", other))

    def __truediv__(self, other: Other) -> "Value":
        if isinstance(other, Value):
            return self._with(ops.Divide(), other)
        if self._number("/", other) == 0:
            raise ArgumentError(f'"{self.name}" cannot be divided by 0.')
        return self._scaled(1 / float(other))

    def __rtruediv__(self, other: float) -> "Value":
        return self._with(ops.Power(exponent=-1, factor=self._number("/", other)))

    def __pow__(self, exponent: float) -> "Value":
        if isinstance(exponent, Value):
            return exponent.__rpow__(self)
        return self._with(ops.Power(exponent=checks.real(f'"{self.name}" **: the exponent', exponent)))

    def __rpow__(self, base: Other) -> "Value":
        raise ArgumentError(
            f'an exponent must be a number, not the value "{self.name}". Write exp(y * log(x)) with b.elementwise.'
        )

    def __neg__(self) -> "Value":
        return self._scaled(-1)

    __radd__, __rmul__ = __add__, __mul__

    def _with(self, op: Op, *others: "Value") -> "Value":
        result: Value = self._builder._operate(op, self, *others)
        return result

    def _scaled(self, factor: float, shift: float = 0) -> "Value":
        return self._with(ops.Scale(factor=(factor,), shift=(shift,)))

    def _number(self, symbol: str, other: object) -> float:
        if not isinstance(other, numbers.Real):
            raise ArgumentError(
                f'"{self.name}" {symbol} takes a value or a number, not {show_value(other)}. '
                "Make an array into a value with b.constant, or call a layer to get one."
            )
        return checks.real(f'"{self.name}" {symbol}: the operand', other)
