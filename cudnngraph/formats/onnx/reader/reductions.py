"""Reductions and softmax, along any axes."""

from collections.abc import Callable, Collection

from ....core.checks import Dims
from ....core.errors import UnsupportedError
from ....core.flags import PoolingMode
from ....graph import ops
from ....graph.ops.normalising import SoftmaxScope
from ....graph.ops.reduction import ReductionMode
from . import lifting
from .arithmetic import general
from .call import Call, Rule
from .frames import frame_of
from .functions import mapped
from .patterns import scaled
from .values import Draft, Value

POOLINGS = {"mean": PoolingMode.AVERAGE_EXCLUDE_PADDING, "max": PoolingMode.MAX}


def across(call: Call, value: Value, axes: Collection[int], layers: Callable[[Draft, Dims], Draft]) -> Value:
    """`layers` get a draft, and the axes of it that hold these of the value. Those are none if all have size 1."""
    frame = frame_of(call, value, [axis in axes for axis in range(len(value.dims))])
    return frame.leave(layers(frame.draft(value), frame.axes(*axes)))


def reduced(call: Call, x: Draft, over: Dims, mode: str) -> Draft:
    if not over:
        return x
    if mode in POOLINGS and over == tuple(range(2, len(x.dims))):
        return call.layer(ops.GlobalPool(mode=POOLINGS[mode]), x)
    return call.layer(ops.Reduction(mode=ReductionMode(mode), over=over), x)


def squared(call: Call, x: Draft) -> Draft:
    return call.layer(ops.Power(exponent=2), x)


def _less_top(call: Call, x: Draft, over: Dims) -> tuple[Draft, Draft, Draft]:
    """The maximum, x less that, and the log of the sum of the exponentials of those."""
    top = call.layer(ops.Detach(), reduced(call, x, over, "max"))
    gaps = general(call, "Sub", x, top)
    return top, gaps, mapped(call, reduced(call, mapped(call, gaps, "exp"), over, "sum"), "log")


def _reduction(call: Call, x: Draft, over: Dims) -> Draft:
    match kind := call.kind.removeprefix("Reduce"):
        case "Mean" | "GlobalAveragePool":
            return reduced(call, x, over, "mean")
        case "Max" | "GlobalMaxPool":
            return reduced(call, x, over, "max")
        case "Min":
            return scaled(call, reduced(call, scaled(call, x, -1), over, "max"), -1)
        case "LogSumExp":
            top, _, log = _less_top(call, x, over)
            return general(call, "Add", top, log)
    terms = mapped(call, x, "abs") if kind == "L1" else squared(call, x) if kind in ("L2", "SumSquare") else x
    total = reduced(call, terms, over, "sum")
    return mapped(call, total, "sqrt" if kind == "L2" else "log") if kind in ("L2", "LogSum") else total


def _stack_summed(call: Call, value: Value, axes: Collection[int]) -> Value | None:
    """The sum over a stack is that of its terms, which then need not be copied."""
    if call.kind != "ReduceSum" or not (isinstance(value, Draft) and isinstance(value.op, ops.Join)):
        return None
    pieces = value.inputs
    stacked = all(isinstance(x.op, ops.View | ops.Reshape) and x.sizes[value.op.axis] == 1 for x in pieces)
    if axes != {value.op.axis} or not stacked or len(pieces) < 2 or len({x.inputs[0].dims for x in pieces}) > 1:
        return None
    total = general(call, "Add", *(x.inputs[0] for x in pieces))
    return call.reshaped(total, pieces[0].sizes)


def _reduce(call: Call) -> Value:
    value = lifting.value(call)
    if call.is_whole() and call.kind not in ("ReduceSum", "ReduceMax", "ReduceMin"):
        raise UnsupportedError("it is not supported on integers.")
    rank, keeps_axes = len(value.dims), call.attribute("keepdims", 1)
    given = range(2, rank) if call.kind.startswith("Global") else call.setting(1, "axes", ())
    if not call.attribute("noop_with_empty_axes") and given == ():
        given = range(rank)
    axes = {call.axis(axis, rank) for axis in ((given,) if isinstance(given, int) else given)}
    y = _stack_summed(call, value, axes) or across(call, value, axes, lambda x, over: _reduction(call, x, over))
    return y if keeps_axes else call.reshaped(y, [size for axis, size in enumerate(y.sizes) if axis not in axes])


def _softmax(call: Call) -> Value:
    value = lifting.value(call)
    rank = len(value.dims)
    axis = call.axis(call.attribute("axis", 1 if call.opset < 13 else -1), rank)
    axes = range(axis, rank if call.opset < 13 else axis + 1)  # older ones take all the later axes too

    def layers(x: Draft, over: Dims) -> Draft:
        if call.kind == "Softmax" and len(over) == 1:
            return call.layer(ops.Softmax() if over == (1,) else ops.Softmax(axis=over[0]), x)
        if call.kind == "Softmax" and over == tuple(range(1, len(x.dims))):
            return call.layer(ops.Softmax(over=SoftmaxScope.SAMPLE), x)
        logs = general(call, "Sub", *_less_top(call, x, over)[1:])
        return mapped(call, logs, "exp") if call.kind == "Softmax" else logs

    return across(call, value, axes, layers)


KINDS = ("Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
RULES: dict[str, Rule] = {
    **dict.fromkeys((*(f"Reduce{kind}" for kind in KINDS), "GlobalAveragePool", "GlobalMaxPool"), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
}
