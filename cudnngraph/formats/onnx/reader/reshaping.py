"""Nodes that change a tensor's shape: reshapes, transposes and repeats."""

import math
from collections.abc import Sequence

import numpy as np

from ....core.checks import Dims
from ....core.errors import FormatError, ShapeError
from ....core.wording import show_dims
from ....graph import ops
from ....graph.sizes import Formula, Size, Sizes, compute
from . import lifting
from .call import Call, Rule
from .formulas import now, product
from .frames import frame_of
from .values import Constant, Empty, Value, lent
from .views import MOST_AXES, Viewed, as_view

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def new_dims(call: Call, dims: Dims) -> Dims:
    """What one of `RESHAPES` makes of a constant."""
    if call.kind == "Reshape":
        keeps_zeros, given = call.attribute("allowzero", 0), np.ravel(call.setting(1, "shape")).astype(int).tolist()
        wanted = [size if size or keeps_zeros else dims[axis] for axis, size in enumerate(given)]
        rest = math.prod(dims) // max(1, math.prod(size for size in wanted if size != -1))
        result = tuple(rest if size == -1 else size for size in wanted)
    else:
        result = tuple(map(now, _regrouped(call, dims)))
    if math.prod(result) != math.prod(dims) or min(result, default=0) < 0:
        raise ShapeError(f"{show_dims(dims)} cannot be reshaped to {show_dims(result)}.")
    return result


def _regrouped(call: Call, sizes: Sizes) -> Sequence[Size]:
    """What Flatten, Squeeze or Unsqueeze makes of them."""
    if call.kind == "Flatten":
        axis = call.attribute("axis", 1)
        return product(sizes[:axis]), product(sizes[axis:])
    given = call.setting(1, "axes")
    axes = (given,) if isinstance(given, int) else given
    if call.kind == "Unsqueeze":
        result = list(sizes)
        for axis in sorted(call.axis(axis, len(sizes) + len(axes)) for axis in axes):
            result.insert(axis, 1)
        return result
    if axes is None:
        axes = [axis for axis, size in enumerate(sizes) if now(size) == 1]
        for axis, size in enumerate(sizes):
            call.assume(f"its test for a size of 1 on axis {axis}", compute("equal", size, 1), int(axis in axes))
    gone = {call.axis(axis, len(sizes)) for axis in axes}
    return [size for axis, size in enumerate(sizes) if axis not in gone]


def _reshape(call: Call) -> Value:
    value = lifting.value(call)
    if call.kind != "Reshape":
        return call.reshaped(value, _regrouped(call, value.sizes))
    keeps_zeros, wanted = call.attribute("allowzero", 0), list[Size | None]()
    for axis, size in enumerate(call.formulas(1, "shape")):
        if (rows := now(size)) < 1:
            call.assume(f"its size on axis {axis}", size, rows)
        wanted.append(None if rows == -1 else value.sizes[axis] if rows == 0 and not keeps_zeros else size)
    if wanted.count(None) > 1:
        raise FormatError("its shape has more than one -1.")
    wanted = _untraced(call, value, wanted)
    return call.reshaped(value, wanted)


def _untraced(call: Call, value: Value, wanted: list[Size | None]) -> list[Size | None]:
    """Where a file fixes sizes they are numbers here. One that spans whole axes of the input follows those."""
    view, result = as_view(value), list(wanted)
    waiting = [view.factors[index] for index in view.order]
    rest = wanted.index(None) if None in wanted else len(wanted)
    for end, axes in ((0, range(rest)), (-1, range(len(wanted) - 1, rest, -1))):
        for axis in axes:
            taken: list[Size] = []
            left = now(size := wanted[axis] or 1)
            while waiting and (left > 1 or (not taken and now(waiting[end]) == 1)):
                if left % now(factor := waiting[end]) == 0:
                    taken.append(waiting.pop(end))
                elif isinstance(factor, int) and factor % left == 0:
                    taken, waiting[end] = [*taken, left], factor // left
                else:
                    return result
                left //= now(taken[-1])
            # A batch of 1 could be part of any axis.
            is_clear = len(taken) == 1 or not any(call.context.reads_batch(each) and now(each) == 1 for each in taken)
            if left == 1 and isinstance(size, int) and is_clear and call.is_traced(product(taken)):
                result[axis] = product(taken)
    return result


def _shape(call: Call) -> Constant:
    item = call.item()
    if isinstance(item, Constant):
        call.follow(0)
        item = lifting.operand(call, 0) if item.held else item
    if call.kind == "Size":
        sizes = np.array(product(item.sizes), object)
    else:
        sizes = np.array(item.sizes[call.attribute("start") : call.attribute("end")], object)
    array = np.array(list(map(now, sizes.flat)), np.int64).reshape(sizes.shape)
    return Constant(call.outputs[0], array, sizes if any(isinstance(each, Formula) for each in sizes.flat) else None)


def _transpose(call: Call) -> Value:
    value = lifting.value(call)
    order = range(len(value.dims))
    perm = call.attribute("perm", order[::-1])
    if sorted(perm) != list(order):
        raise FormatError(f"perm={perm} is not an order of {len(order)} axes.")
    return call.transposed(value, perm)


def _blocks(call: Call) -> Value:
    """DepthToSpace and SpaceToDepth. With the channels outermost in a block, the view becomes a pixel shuffle."""
    value, factor = lifting.value(call), call.attribute("blocksize")
    is_shuffle = call.one_of("mode", "DCR", "DCR", "CRD") == "CRD"
    samples, channels, height, width = value.sizes
    if call.kind == "SpaceToDepth":
        split = call.reshaped(value, (samples, channels, height // factor, factor, width // factor, factor))
        moved = call.transposed(split, (0, 1, 3, 5, 2, 4) if is_shuffle else (0, 3, 5, 1, 2, 4))
        return call.reshaped(moved, (samples, channels * factor**2, *moved.sizes[4:]))
    channels //= factor**2
    depth = (channels, factor, factor) if is_shuffle else (factor, factor, channels)
    split = call.reshaped(value, (samples, *depth, height, width))
    moved = call.transposed(split, (0, 1, 4, 2, 5, 3) if is_shuffle else (0, 3, 4, 1, 5, 2))
    return call.reshaped(moved, (samples, channels, height * factor, width * factor))


def expanded(call: Call, value: Value, wanted: Sizes) -> Value:
    """Broadcast against `wanted`."""
    rank = max(len(wanted), len(value.dims))
    value, wanted = call.reshaped(value, with_rank(value.sizes, rank)), with_rank(wanted, rank)
    if 0 in wanted:
        sizes = tuple(other if size == 1 else size for size, other in zip(value.sizes, wanted, strict=True))
        return Empty(call.name, tuple(map(now, sizes)), sizes)
    grown: dict[int, Size] = {}
    for axis, (size, other) in enumerate(zip(value.sizes, wanted, strict=True)):
        if size == 1 != other or now(size) == 1 < now(other):
            call.assume(f"the size that it spreads on axis {axis}", size, 1)
            is_batch = axis == 0 and other == call.context.starts[0].dims[0]
            batch = call.context.starts[0].sizes[0]
            grown[axis] = batch if is_batch and call.is_traced(batch) else other
        elif now(other) not in (1, now(size)):
            raise ShapeError(f"{show_dims(value.dims)} cannot be expanded to {show_dims(map(now, wanted))}.")
        elif isinstance(other, Formula):
            call.assume(f"its size on axis {axis}", other, size if now(other) == now(size) else 1)
    return _repeated(call, value, grown, is_tile=False)


def _repeated(call: Call, value: Value, counts: dict[int, Size], is_tile: bool) -> Value:
    if not counts:
        return value
    if y := _upsampled(call, value, counts):
        return y
    frame = frame_of(call, value, alone=counts)
    placed = {frame.axes(axis)[0]: count for axis, count in counts.items()}
    sizes, inputs = lent([placed.get(axis, 1) for axis in range(len(frame.members))], frame.draft(value))
    return frame.leave(call.layer(ops.Repeat(repeats=sizes) if is_tile else ops.Expand(dims=sizes), *inputs))


def _upsampled(call: Call, value: Value, counts: dict[int, Size]) -> Value | None:
    """Repeats on new axes, each just inside a spatial one, are how Keras and `repeat_interleave` upsample."""
    view = as_view(value)
    x, long = view.x, [axis for axis, size in enumerate(view.x.sizes) if size != 1]
    if view.factors != tuple(x.sizes[axis] for axis in long) or len(x.dims) > MOST_AXES:
        return None
    grown, axes = [1] * len(x.dims), [[(index, False) for index in axis] for axis in view.axes]
    for axis, count in sorted(counts.items()):
        if not (axis and isinstance(count, int) and view.axes[axis - 1]) or view.axes[axis]:
            return None
        if (place := long[view.axes[axis - 1][-1]]) < 2:
            return None
        grown[place], axes[axis] = count, [(view.axes[axis - 1][-1], True)]
    ranked = sorted(each for axis in axes for each in axis)
    sizes = [grown[long[index]] if is_new else view.factors[index] for index, is_new in ranked]
    y = call.layer(ops.Upsample(factor=tuple(grown[2:])), x)
    return Viewed.of(call.name, y, sizes, [list(map(ranked.index, axis)) for axis in axes])


def _tile(call: Call) -> Value:
    value, counts = lifting.value(call), call.formulas(1, "repeats")
    if len(counts) != len(value.dims):
        raise FormatError(f"it has {len(counts)} repeats for {len(value.dims)} axes.")
    return _repeated(call, value, {axis: count for axis, count in enumerate(counts) if count != 1}, is_tile=True)


def filled(call: Call, number: float, sizes: Sizes) -> Value:
    one = Constant(call.name, np.full([1] * len(sizes), number, np.float64), fixed=True)
    return expanded(call, lifting.lifted(call, one), sizes)


def filling(call: Call) -> Constant:
    """The number that a `ConstantOfShape` repeats."""
    tensor = call.attribute("value")
    array = np.zeros(1, np.float32) if tensor is None else call.source.constant(call.outputs[0], tensor).array
    return Constant(call.name, array.reshape(()), fixed=True)


def with_rank(sizes: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(sizes)) + tuple(sizes)


RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("Shape", "Size"), _shape),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    "Identity": lifting.value,
    "Transpose": _transpose,
    "Expand": lambda call: expanded(call, lifting.value(call), call.formulas(1, "shape")),
    "ConstantOfShape": lambda call: filled(call, filling(call).array.item(), call.formulas(0, "shape")),
    "Tile": _tile,
}
