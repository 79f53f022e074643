"""Nodes that read or write the elements at given indices."""

from itertools import groupby

import numpy as np

from ....core.checks import MAX_BRANCHES
from ....core.errors import ShapeError, UnsupportedError
from ....graph import ops
from ....graph.sizes import Size, compute
from ....interchange.arrays import Array
from . import lifting
from .arithmetic import binary
from .call import Call, Rule
from .cutting import END, joined, sliced
from .formulas import product
from .frames import frame_of
from .products import multiplied
from .reductions import across, reduced
from .resizing import REPEATING
from .values import Constant, Value, lent


def _look_up(call: Call, indices: Value) -> Value:
    """One-hot rows times the table. An index that the table lacks gives NaN, since a layer cannot raise an error."""
    table = lifting.value(call)
    if len(table.dims) != 2 or call.axis(call.attribute("axis", 0), 2) or not isinstance(call.item(0), Constant):
        raise UnsupportedError("with indices given at run time, it can only pick rows of a stored matrix.")
    rows, column = table.dims[0], call.reshaped(indices, (*indices.sizes, 1))
    from_start, from_end = (
        binary(call, "Equal", column, Constant(f"{call.name}.rows", np.arange(first, first + rows, 1.0), fixed=True))
        for first in (0, -rows)
    )
    hot = binary(call, "Add", from_start, from_end)
    found = across(call, hot, [len(indices.dims)], lambda x, over: reduced(call, x, over, "sum"))
    return multiplied(call, binary(call, "Div", hot, found), table)


def _gather(call: Call) -> Value:
    if isinstance(given := call.item(1), Value):
        return _look_up(call, given)
    value, indices = lifting.value(call), call.constant(1)
    axis = call.axis(call.attribute("axis", 0), len(value.dims))
    if indices.array.size and not -value.dims[axis] <= indices.array.min() <= indices.array.max() < value.dims[axis]:
        raise ShapeError(f'its indices "{indices.name}" do not fit an axis of {value.dims[axis]}.')
    if count := _nearest_count(indices, value.sizes[axis]):
        call.replaced(1)
        frame = frame_of(call, value, alone=[axis])
        sizes, inputs = lent([count], frame.draft(value))
        return frame.leave(call.layer(ops.Interpolate(axes=frame.axes(axis), sizes=sizes, **REPEATING), *inputs))
    if (count := _counted_rows(indices)) and len(value.dims) == 1:
        call.replaced(1)
        return call.reshaped(value, (count, *indices.dims[1:]))
    return _taken(call, value, axis, call.follow(1) if indices.array.size == 1 else indices.array)


def _taken(call: Call, value: Value, axis: int, indices: Array) -> Value:
    if indices.size == 1:
        index = indices.item()
        stop = compute("where", compute("equal", index, -1), END, index + 1)
        y = lifting.lifted(call, sliced(call, value, {axis: (index, stop, 1)}))
    else:
        frame = frame_of(call, value, alone=[axis])
        op = ops.Take(axis=frame.axes(axis)[0], indices=tuple(indices.ravel().tolist()))
        y = frame.leave(call.layer(op, frame.draft(value)))
    return call.reshaped(y, (*y.sizes[:axis], *indices.shape, *y.sizes[axis + 1 :]))


def _nearest_count(indices: Constant, size: Size) -> Size | None:
    """m, if they are int(float(range(m)) * (size / m)): `export_onnx` writes a nearest resize so."""
    match indices:
        case Constant(made=("Cast", [Constant(made=("Mul", [Constant(made=("Cast", [places])), ratio]))])):
            kind, bounds = places.made
            if kind == "Range" and ratio.array.dtype == np.float32 and ratio.array.size == 1:
                start, count, step, factor = (
                    (x.array if x.formulas is None else x.formulas).item() for x in (*bounds, ratio)
                )
                fits = (start, step) == (0, 1) and factor == compute("float32", compute("divide", size, count))
                return count if fits and not any(each.held for each in (*bounds, ratio)) else None
    return None


def _counted_rows(indices: Constant) -> Size | None:
    """n, if they count from 0 up in n rows at every size. PyTorch's `as_strided` becomes that, after a global pool."""
    part = indices
    while part.made[0] in ("Add", "Mul", "Unsqueeze") and len(part.dims) in (1, len(indices.dims)):
        varying = [each for each in part.made[1] if each.varies]
        if (
            len(varying) != 1
            or varying[0].dims[:1] != part.dims[:1]
            or (part.made[0] == "Unsqueeze" and 0 in part.made[1][1].array)
        ):
            return None
        part = varying[0]
    match part.made:
        case "Range", [start, count, step] if count.formulas is not None and not (
            count.held or start.varies or step.varies
        ):
            counts_up = np.array_equal(indices.array.ravel(), np.arange(indices.array.size))
            return count.formulas.item() if counts_up and count.array.item() == indices.dims[0] > 1 else None
    return None


def _as_rows(call: Call) -> tuple[Value, Array]:
    """The data of GatherND or ScatterND with the indexed axes made one, and the indices into that."""
    value, indices = lifting.value(call), call.constant(1).array
    count = indices.shape[-1]
    dims = value.dims[:count]
    if count > len(value.dims) or ((indices >= dims) | (indices < np.negative(dims))).any():
        raise ShapeError(f"its indices do not fit the shape {value.dims}.")
    for axis, size in enumerate(value.sizes[:count]):
        if count > 1 or (indices < 0).any():
            call.assume(f"the size that it indexes on axis {axis}", dims[axis], size)
    rows = np.ravel_multi_index(tuple(np.moveaxis(indices % dims, -1, 0)), dims)
    return call.reshaped(value, (product(value.sizes[:count]), *value.sizes[count:])), np.asarray(rows)


def _gather_nd(call: Call) -> Value:
    call.one_of("batch_dims", 0, 0)
    value, rows = _as_rows(call)
    return _taken(call, value, 0, rows)


def _scatter_nd(call: Call) -> Value:
    """An assignment to a slice, as runs of the old rows and of the new."""
    call.one_of("reduction", "none", "none")
    (value, rows), sizes = _as_rows(call), lifting.value(call).sizes
    updates = call.reshaped(lifting.value(call, 2), (rows.size, *value.sizes[1:]))
    new_rows = {row: index for index, row in enumerate(rows.ravel().tolist())}
    if len(new_rows) < rows.size:
        raise UnsupportedError("it writes one place twice, and ONNX leaves the result open.")
    parts, end = [], 0
    for shift, run in groupby(sorted(new_rows), lambda row: new_rows[row] - row):
        for _, block in groupby(enumerate(run), lambda pair: pair[1] - pair[0]):
            first, *others = (row for _, row in block)
            parts += [(value, end, first)] * (first > end)
            end = first + 1 + len(others)
            parts.append((updates, first + shift, end + shift))
    if len(parts) >= MAX_BRANCHES:
        raise UnsupportedError(f"it writes in {len(parts):,} separate runs, and the limit is {MAX_BRANCHES:,}.")
    pieces = [sliced(call, x, {0: (start, stop, 1)}) for x, start, stop in (*parts, (value, end, END))]
    return call.reshaped(joined(call, pieces, 0), sizes)


RULES: dict[str, Rule] = {"Gather": _gather, "GatherND": _gather_nd, "ScatterND": _scatter_nd}
