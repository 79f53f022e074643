"""Constants as values of the network: those that are learned, that follow from sizes, or that a layer cannot hold."""

from dataclasses import replace

import numpy as np

from ....core.errors import UnsupportedError
from ....graph import ops
from ....graph.sizes import Size
from ....interchange.arrays import Array
from .call import Call
from .learning import is_learned_factor, is_named, name_in_module
from .values import Constant, Draft, Item, Value, lent
from .views import MOST_AXES


def is_trained(call: Call, constant: Constant) -> bool:
    """Whether a constant in arithmetic becomes a parameter."""
    if constant.fixed or (said := is_learned_factor(call.source, constant, call.user)) is False:
        return False
    if call.source.is_plain and constant.array.size == max(constant.dims, default=1):
        return constant.array.size > 1 and call.kind in ("Add", "Mul") and (said or is_named(constant))
    return said or is_named(constant) or call.kind not in ("Sub", "Div")


def operand(call: Call, index: int) -> Item:
    """An input, as a value if its array would not do: at other sizes, or once what it is made of has been trained."""
    item = call.item(index)
    if isinstance(item, Value):
        return item
    is_learned = not (item.origin or call.source.is_plain) and bool(item.recipe) and is_trained(call, item)
    if not is_learned and not item.varies:
        return item
    try:
        value = _computed(call, item)
    except UnsupportedError:
        if is_learned and call.source.module_tensors is not None:
            raise
        return item
    call.replaced(index)
    return value


def operands(call: Call) -> list[Item]:
    return [operand(call, index) for index in range(len(call.inputs)) if call.has(index)]


def value(call: Call, index: int = 0) -> Value:
    return lifted(call, operand(call, index))


def _computed(call: Call, constant: Constant) -> Value:
    if constant.formulas is not None and constant.array.size == 1 and not constant.held:
        return call.reshaped(_size_as_value(call, constant.formulas.item()), constant.dims)
    if not constant.recipe:
        raise UnsupportedError(f'"{constant.name}" is supported only as a size.')
    return lifted(call, constant.recipe())


def _size_as_value(call: Call, size: Size) -> Draft:
    zero = call.holder("zero", ops.Constant(dims=(1, 1)), Constant("zero", np.zeros((1, 1)), fixed=True))
    (shift,), inputs = lent([size], zero)
    return call.layer(ops.ScaleBySize(shift=shift), *inputs)


def lifted(call: Call, item: Item) -> Value:
    """A value as it is, and a constant as the layer that holds its array."""
    if isinstance(item, Value):
        return item
    flat = item if 2 <= len(item.dims) <= MOST_AXES else item.reshaped((1, item.array.size))
    if not is_trained(call, item):
        note_doubt(call, item, trained=False)
        return call.reshaped(_fixed(call, flat), item.dims)
    note_doubt(call, item, trained=True)
    name, held = name_in_module(item, call.user), call.context.parameters
    # Exporters store equal tensors once, so one number repeated may stand for several parameters.
    is_distinct = call.source.is_exact or (call.user and call.user.arguments) or np.ptp(item.array) or is_named(item)
    key = name, item.stored
    if item.origin and is_distinct and (first := held.get(key)) and (earlier := first.parameters[""].origin):
        whole = call.reshaped(first, [earlier.shape[axis] for axis in earlier.axes])
        return call.reshaped(call.transposed(whole, [earlier.axes.index(axis) for axis in item.origin.axes]), item.dims)
    draft: Draft = call.holder(name, ops.Parameter(dims=flat.dims), flat)
    if item.origin:
        held[key] = draft
    return call.reshaped(draft, item.dims)


def _fixed(call: Call, constant: Constant) -> Draft:
    """A mask's infinities are held as 1 / 0, so that a `state_dict` that is not finite always means a fault."""

    def holder(array: Array) -> Draft:
        return call.holder(constant.name, ops.Constant(dims=array.shape), replace(constant, array=array, fixed=True))

    array = constant.array.astype(np.float64)
    if not (is_infinite := np.isinf(array)).any():
        return holder(array)
    return call.layer(ops.Divide(), holder(np.where(is_infinite, np.sign(array), array)), holder(1.0 - is_infinite))


def note_doubt(call: Call, constant: Constant, trained: bool) -> None:
    said = is_learned_factor(call.source, constant, call.user)
    if said is not trained and not constant.fixed:
        kept = f"{'is' if said else 'may be'} learned, but stays a constant"
        doubt = "may be a constant, but is trained unless you freeze it" if trained else kept
        call.doubt(f'"{name_in_module(constant, call.user)}" of {call.title} {doubt}')
