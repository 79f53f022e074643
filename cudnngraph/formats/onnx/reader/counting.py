"""Positions along an axis of any size, as positional encodings need them."""

import numpy as np

from ....core.errors import UnsupportedError
from ....graph import ops
from ....graph.interpolation import Coordinates, ResizeMode
from ....graph.sizes import Size, compute
from . import lifting
from .arithmetic import binary
from .call import Call, Rule
from .formulas import now
from .functions import mapped
from .products import multiplied
from .values import Constant, Value, lent

MOST_POSITIONS = 2**20  # so that float32 rounds each to the right whole number
MOST_SUMMED = 4096  # as the triangle has the square of that


def _positions(call: Call, count: Size) -> Value:
    """0 to count - 1: a line from 0 to 1, stretched and rounded."""
    call.assume(f"its test for a length over {MOST_POSITIONS:,}", compute("greater", count, MOST_POSITIONS), 0)
    ends = lifting.lifted(call, Constant(f"{call.name}.ends", np.array([[[0.0, 1.0]]]), fixed=True)).draft
    sizes, inputs = lent([count], ends)
    line = call.layer(
        ops.Interpolate(axes=(2,), sizes=sizes, mode=ResizeMode.LINEAR, coordinates=Coordinates.ALIGN_CORNERS), *inputs
    )
    (last,), inputs = lent([count - 1], line)
    return call.reshaped(mapped(call, call.layer(ops.ScaleBySize(factor=last, shift=0.5), *inputs), "floor"), [count])


def _range(call: Call) -> Value:
    start, stop, step = (compute("add", call.follow(index).item(), 0) for index in range(3))
    count = compute("ceil", compute("divide", stop - start, step))
    if not 0 < now(count) <= MOST_POSITIONS:
        raise UnsupportedError(f"it must give from 1 to {MOST_POSITIONS:,} numbers.")
    line = call.reshaped(_positions(call, count), (1, 1, count)).draft
    (factor, shift), inputs = lent((step, start), line)
    return call.reshaped(call.layer(ops.ScaleBySize(factor=factor, shift=shift), *inputs), [count])


def _cumulative_sum(call: Call) -> Value:
    """The product with a triangle of ones. An infinity in the input makes its whole line NaN."""
    value = lifting.value(call)
    axis = call.axis(np.ravel(call.setting(1, "axis")).item(), len(value.dims))
    size, order = value.sizes[axis], [*range(axis), *range(axis + 1, len(value.dims)), axis]
    if value.dims[axis] > MOST_SUMMED:
        raise UnsupportedError(f"its axis has {value.dims[axis]:,} elements, and the limit is {MOST_SUMMED:,}.")
    call.assume(f"its test for a length over {MOST_SUMMED:,}", compute("greater", size, MOST_SUMMED), 0)
    places = _positions(call, size)
    pair = call.reshaped(places, (1, size)), call.reshaped(places, (size, 1))
    test = "Greater" if call.attribute("exclusive") else "GreaterOrEqual"
    triangle = binary(call, test, *pair[:: -1 if call.attribute("reverse") else 1])
    return call.transposed(multiplied(call, call.transposed(value, order), triangle), np.argsort(order).tolist())


RULES: dict[str, Rule] = {"Range": _range, "CumSum": _cumulative_sum}
