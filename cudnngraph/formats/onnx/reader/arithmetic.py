"""Nodes that combine tensors element by element, with broadcasting."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.errors import UnsupportedError
from ....core.wording import show_dims
from ....graph import ops
from ....graph.ops.arithmetic import Relation
from ....graph.sizes import Size, compute
from . import lifting, patterns
from .call import Call, Rule
from .formulas import MismatchError, now
from .frames import frame_of, on_elements
from .learning import is_learned, name_in_module
from .patterns import per_channel, scaled
from .reshaping import with_rank
from .values import Constant, Draft, Item, Value, lent

Operand = Draft | Constant
OPS: dict[str, Callable[..., ops.Op]] = {
    "Add": ops.Add,
    "Sub": ops.Subtract,
    "Mul": ops.Multiply,
    "Div": ops.Divide,
    "Max": ops.Maximum,
    "Min": ops.Minimum,
    "Where": ops.Where,
    "Equal": functools.partial(ops.Compare, relation=Relation.EQUAL),
    "Greater": functools.partial(ops.Compare, relation=Relation.GREATER),
    "GreaterOrEqual": functools.partial(ops.Compare, relation=Relation.GREATER_EQUAL),
}
ALIASES = {"Sum": "Add", "Mean": "Add", "And": "Mul", "Or": "Max", "Less": "Greater", "LessOrEqual": "GreaterOrEqual"}


def combined(call: Call, items: Sequence[Item], layers: Callable[..., Draft]) -> Value:
    """`layers` get the operands in the axes of the largest, where that can be done without moving it."""
    rank = max(len(each.dims) for each in items)
    items = [_with_rank(call, each, rank) for each in items]
    sizes, roles = [], []
    for axis in range(rank):
        full = max((each.sizes[axis] for each in items), key=lambda size: (now(size), size != 1))
        spread = tuple(each.sizes[axis] == 1 != full or each.dims[axis] < now(full) for each in items)
        for each in (each for each, is_spread in zip(items, spread, strict=True) if is_spread):
            if each.dims[axis] != 1:
                shown = " and ".join(f'"{each.name}" ({show_dims(each.dims)})' for each in items)
                raise MismatchError(f"{shown} do not fit together.", [each.sizes[axis] - full])
            call.assume(f"the size that it broadcasts on axis {axis}", each.sizes[axis], 1)
        sizes.append(full)
        roles.append(spread)
    largest = max(items, key=lambda each: (isinstance(each, Value), np.prod(each.dims), isinstance(each, Draft)))
    frame = frame_of(call, largest, roles, sizes=tuple(sizes))
    return frame.leave(layers(*map(frame.enter, items)))


def _with_rank(call: Call, item: Item, rank: int) -> Item:
    if isinstance(item, Constant):
        return item.reshaped((1,) * (rank - len(item.dims)) + item.dims)
    return call.reshaped(item, with_rank(item.sizes, rank))


def general(call: Call, kind: str, *operands: Operand) -> Draft:
    """The layer for one of `OPS`, on operands of one rank."""
    inputs = [lifting.lifted(call, each).draft for each in operands]
    axes = range(len(inputs[0].dims))
    larger = [[x for x in inputs if x.sizes[axis] != 1] for axis in axes]

    def is_spread(x: Draft, axis: int) -> bool:
        return x.dims[axis] == 1 and any(x.sizes[axis] == 1 or y.dims[axis] > 1 for y in larger[axis])

    spread = tuple(tuple(axis for axis in axes if is_spread(x, axis)) for x in inputs)
    return call.layer(OPS[kind](broadcast=spread if any(spread) else ()), *inputs)


def binary(call: Call, kind: str, first: Item, second: Item) -> Value:
    return combined(call, (first, second), functools.partial(_binary, call, kind))


def _binary(call: Call, kind: str, a: Operand, b: Operand) -> Draft:
    if isinstance(a, Constant) and isinstance(b, Constant):
        a = lifting.lifted(call, a).draft
    y = None
    if isinstance(a, Draft) and isinstance(b, Draft):
        if kind == "Mul":
            y = patterns.product(call, a, b)
        if kind == "Mul" and call.source.has_our_thresholds:
            y = y or patterns.threshold(call, a, b) or patterns.threshold(call, b, a)
        if kind == "Div":
            y = patterns.quotient(call, a, b)
    elif kind in ("Add", "Sub", "Mul", "Div"):
        x, constant = (a, b) if isinstance(b, Constant) else (b, a)
        assert isinstance(x, Draft) and isinstance(constant, Constant)
        y = _with_constant(call, kind, x, constant, is_first=constant is a)
    return y or general(call, kind, a, b)


def _with_constant(call: Call, kind: str, x: Draft, constant: Constant, is_first: bool) -> Draft | None:
    """Where the constant is one number, or one for each channel, it may be part of a layer."""
    spread = per_channel(constant, x)
    if not spread or not np.isfinite(constant.array).all() or (constant.array.size > 1 and x.sizes[1] != x.dims[1]):
        return None
    if spread.array.size == constant.array.size and kind in ("Add", "Mul") and (y := _absorbed(call, kind, x, spread)):
        return y
    if lifting.is_trained(call, constant):
        return None
    numbers = constant.array.ravel().astype(np.float64)
    if kind == "Div" and (numbers.size > 1 if is_first else not numbers.all()):
        return None
    lifting.note_doubt(call, constant, trained=False)
    match kind:
        case "Mul":
            return scaled(call, x, numbers)
        case "Div" if is_first:
            return call.layer(ops.Power(exponent=-1, factor=numbers[0]), x)
        case "Div":
            return scaled(call, x, 1 / numbers)
        case "Sub":
            return scaled(call, x, -1, numbers) if is_first else scaled(call, x, 1, -numbers)
    return scaled(call, x, 1, numbers)


def _absorbed(call: Call, kind: str, x: Draft, constant: Constant) -> Draft | None:
    """A layer that trains the constant: the one before, as its bias or its norm's weight."""
    op, role = x.op, "bias" if kind == "Add" else "weight"
    lacks_bias = isinstance(op, ops.Linear) and not isinstance(op, ops.RegionConv) and not op.bias and kind == "Add"
    if lacks_bias and not constant.held and is_learned(call.source, constant, call.user) is not False:
        assert isinstance(op, ops.Linear)
        return replace(call.layer(replace(op, bias=True), *x.inputs, **x.parameters, bias=constant), user=x.user)
    lacks_it = isinstance(op, ops.SampleNorm) and not op.bias and role not in x.parameters
    if op and lacks_it and lifting.is_trained(call, constant):
        named = replace(constant, name=name_in_module(constant, call.user))
        changes: dict[str, Any] = {role: True}
        return replace(call.layer(replace(op, **changes), *x.inputs, **x.parameters, **{role: named}), name=x.name)
    return None


def _by_size(call: Call, index: int) -> Value | None:
    """Arithmetic with one number that follows from sizes."""
    number, value = call.item(index), call.item(1 - index)
    if not (isinstance(number, Constant) and isinstance(value, Value) and number.formulas is not None):
        return None
    if number.array.size > 1 or len(number.dims) > len(value.dims) or (call.kind, index) == ("Div", 0):
        return None
    size: Size = call.follow(index).item()
    pair: tuple[Size, Size]  # the factor and the shift
    match call.kind:
        case "Add" | "Sub":
            sign = -1 if call.kind == "Sub" else 1
            pair = (1, sign * size) if index else (sign, size)
        case _:
            pair = size if call.kind == "Mul" else compute("divide", 1, size), 0

    def layer(x: Draft) -> Draft:
        (factor, shift), inputs = lent(pair, x)
        return call.layer(ops.ScaleBySize(factor=factor, shift=shift), *inputs)

    return on_elements(call, value, layer)


def _arithmetic(call: Call) -> Value:
    kind = ALIASES.get(call.kind, call.kind)
    if kind == "Div" and call.is_whole():
        raise UnsupportedError("division of integers is supported only on sizes and constants.")
    really_divides = kind == "Div" and call.outputs[0] in call.source.rounded  # as 41 * (1 / 41) is below 1
    if (
        call.kind in ("Add", "Sub", "Mul", "Div")
        and not really_divides
        and (y := _by_size(call, 1) or _by_size(call, 0))
    ):
        return y
    items = lifting.operands(call)[:: -1 if call.kind.startswith("Less") else 1]
    call.pass_over("broadcast")  # of opset 6, as is `axis`
    if (axis := call.attribute("axis")) is not None:
        items[1] = from_axis(call, items[1], axis, len(items[0].dims))
    if really_divides or (kind == "Add" and len(items) > 2 and all(isinstance(each, Value) for each in items)):
        y = combined(call, items, functools.partial(general, call, kind))
    else:
        y = lifting.lifted(call, functools.reduce(functools.partial(binary, call, kind), items))
    return on_elements(call, y, lambda x: scaled(call, x, 1 / len(items))) if call.kind == "Mean" else y


def from_axis(call: Call, item: Item, axis: int, rank: int) -> Item:
    """Shaped so that its first axis meets that one of a tensor of this rank."""
    ones = (1,) * (rank - call.axis(axis, rank) - len(item.dims))
    return item.reshaped(item.dims + ones) if isinstance(item, Constant) else call.reshaped(item, item.sizes + ones)


def _where(call: Call) -> Value:
    def layer(*operands: Operand) -> Draft:
        test, chosen, other = (lifting.lifted(call, each).draft for each in operands)
        return patterns.region_convolution(call, test, chosen, other) or general(call, "Where", test, chosen, other)

    return combined(call, lifting.operands(call), layer)


RULES: dict[str, Rule] = {**dict.fromkeys((*OPS, *ALIASES), _arithmetic), "Where": _where}
