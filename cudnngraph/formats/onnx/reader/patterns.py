"""Runs of general layers that one faster layer replaces. Each looks back from the last of them, and is optional."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....core.checks import Padding
from ....core.errors import ArgumentError, ShapeError
from ....core.flags import ActivationMode, PoolingMode
from ....core.geometry import pad_pairs
from ....graph import ops
from ....graph.ops.elementwise import Function
from ....graph.sizes import Size, Sizes, resolve
from .call import Call
from .formulas import now, same_padding, seem_equal
from .values import Constant, Draft

ROUNDING = 3e-7  # of a few float32 constants multiplied together


def is_near(number: float, wanted: float) -> bool:
    return math.isclose(number, wanted, rel_tol=ROUNDING)


def scaled(call: Call, x: Draft, factor: ArrayLike, shift: ArrayLike = 0) -> Draft:
    """factor * x + shift, as one layer with any that scaled x."""
    factor, shift = np.ravel(factor).astype(np.float64), np.ravel(shift).astype(np.float64)
    if (factor == 1).all() and not shift.any():
        return x
    if isinstance(x.op, ops.Scale) and ((factor == 1).all() or not any(x.op.shift)):
        merged = factor * x.op.factor
        cancels = merged.size == 1 and factor[0] != 1 and is_near(merged[0], 1)
        return scaled(call, x.inputs[0], 1 if cancels else merged, x.op.shift + shift)
    return call.layer(ops.Scale(factor=tuple(factor.tolist()), shift=tuple(shift.tolist())), x)


def _affine(y: Draft) -> tuple[float, float, Draft]:
    """y as factor * x + shift."""
    if isinstance(y.op, ops.Scale) and len(y.op.factor) == len(y.op.shift) == 1:
        return y.op.factor[0], y.op.shift[0], y.inputs[0]
    return 1, 0, y


def multiple(y: Draft) -> tuple[float, Draft]:
    factor, shift, x = _affine(y)
    return (1, y) if shift else (factor, x)


def _before(y: Draft | None, op: ops.Op) -> Draft | None:
    return y.inputs[0] if y and y.op == op else None


def _activation(mode: ActivationMode) -> ops.Op:
    return ops.Activation(mode=mode)


def _gates(gate: Draft) -> Iterator[tuple[ActivationMode, float, Draft | None]]:
    """Each mode, factor and x for which x * gate may be factor * mode(x)."""
    yield ActivationMode.SILU, 1, _before(gate, _activation(ActivationMode.SIGMOID))
    yield ActivationMode.HARD_SWISH, 1, _before(gate, _activation(ActivationMode.HARD_SIGMOID))
    softened = _before(gate, _activation(ActivationMode.TANH))
    yield ActivationMode.MISH, 1, _before(softened, _activation(ActivationMode.SOFTPLUS))
    if (shifted := _before(gate, _activation(ActivationMode.CLIPPED_RELU))) and _affine(shifted)[:2] == (1, 3):
        yield ActivationMode.HARD_SWISH, 6, shifted.inputs[0]
    factor, shift, rise = _affine(gate)
    if factor == shift and (inner := _before(rise, ops.Elementwise(function=Function.ERF))):
        slope, x = multiple(inner)
        yield ActivationMode.GELU, 2 * factor, x if is_near(slope, math.sqrt(0.5)) else None
    if factor == shift and (inner := _before(rise, _activation(ActivationMode.TANH))):
        slope, cubic = multiple(inner)
        if is_near(slope, math.sqrt(2 / math.pi)) and cubic.op == ops.Add() and len(cubic.inputs) == 2:
            x, (weight, cube) = cubic.inputs[0], multiple(cubic.inputs[1])
            fits = is_near(weight, 0.044715) and _before(cube, ops.Power(exponent=3)) is x
            yield ActivationMode.GELU_TANH, 2 * factor, x if fits else None


def product(call: Call, a: Draft, b: Draft) -> Draft | None:
    """a * b, if that is a gated activation, a norm or dropout."""
    for first, second in ((a, b), (b, a)):
        (weight, bare), (other_weight, gate) = multiple(first), multiple(second)
        for mode, factor, x in _gates(gate):
            if x is first or x is bare:
                return scaled(
                    call, call.layer(_activation(mode), x), factor * other_weight * (1 if x is first else weight)
                )
        if (root := _before(second, ops.Power(exponent=-1))) and (y := quotient(call, first, root)):
            return y
        if (variance := _before(second, ops.Power(exponent=-0.5))) and (y := _norm(call, first, variance)):
            return y
        if op := _dropout(call, bare, gate):
            return scaled(call, scaled(call, call.layer(op, bare), weight), other_weight)
    return None


def _dropout(call: Call, x: Draft, mask: Draft) -> ops.Op | None:
    if mask not in call.context.masks or not isinstance(mask.op, ops.Dropout) or not call.source.reads_alone(call.node):
        return None
    kept = next((axes for axes in (len(x.dims), 2, 1) if mask.sizes == (*x.sizes[:axes], *[1] * len(x.dims[axes:]))), 0)
    return replace(mask.op, whole_channels=kept == 2 < len(x.dims), whole_samples=kept == 1) if kept else None


def quotient(call: Call, a: Draft, b: Draft) -> Draft | None:
    variance = _before(b, ops.Elementwise(function=Function.SQRT))
    return variance and _norm(call, a, variance)


def _norm(call: Call, gap: Draft, shifted: Draft) -> Draft | None:
    """gap / sqrt(shifted), where that is (x - mean) / sqrt(variance + eps)."""
    (factor, eps, variance), (x, over) = _affine(shifted), _centred(gap)
    if not x or factor != 1 or eps <= 0 or _mean_axes(variance) != over:
        return None
    squares = variance.inputs[0]
    is_square = squares.op == ops.Power(exponent=2) or (squares.op == ops.Multiply() and len({*squares.inputs}) == 1)
    if not is_square or _centred(squares.inputs[0]) != (x, over) or not isinstance(x.sizes[1], int):
        return None
    space = tuple(range(2, len(x.dims)))
    bare: dict[str, Any] = {"eps": eps, "weight": False, "bias": False}
    if over == (1,):
        return call.layer(ops.LayerNorm(**bare), x)
    if over == space:
        return call.layer(ops.InstanceNorm(**bare), x)
    return call.layer(ops.GroupNorm(groups=1, **bare), x) if over == (1, *space) else None


def _centred(gap: Draft) -> tuple[Draft | None, tuple[int, ...]]:
    """x and the axes, if it is x less its mean."""
    if (
        isinstance(gap.op, ops.Subtract)
        and (over := _mean_axes(mean := gap.inputs[1]))
        and mean.inputs[0] is gap.inputs[0]
    ):
        return gap.inputs[0], over
    return None, ()


def _mean_axes(y: Draft) -> tuple[int, ...]:
    if isinstance(y.op, ops.Reduction) and y.op.mode == "mean":
        return tuple(y.op.axes(y.inputs[0].slot))
    return tuple(range(2, len(y.dims))) if y.op == ops.GlobalPool(mode=PoolingMode.AVERAGE_EXCLUDE_PADDING) else ()


def per_channel(constant: Constant, x: Draft) -> Constant | None:
    """A constant of the rank of x as one number for each channel, if it has no more."""
    if any(size != 1 for axis, size in enumerate(constant.dims) if axis != 1) or constant.dims[1] not in (1, x.dims[1]):
        return None
    if constant.array.size == x.dims[1]:
        return constant.reshaped([x.dims[1]])
    return replace(constant, array=np.broadcast_to(constant.array.ravel(), x.dims[1]), computed=True, origin=None)


def threshold(call: Call, x: Draft, slopes: Draft) -> Draft | None:
    """x * Where(x > threshold, above, below), as `export_onnx` writes that activation."""
    test = slopes.inputs[0] if isinstance(slopes.op, ops.Where) else None
    if not (test and isinstance(test.op, ops.Compare) and test.op.relation == "greater" and test.inputs[0] is x):
        return None
    held = dict(zip(("above", "below", "threshold"), (*slopes.inputs[1:], test.inputs[1]), strict=True))
    arrays = {role: per_channel(each.parameters[""], x) for role, each in held.items() if "" in each.parameters}
    found = {role: replace(each, fixed=False) for role, each in arrays.items() if each}
    return call.layer(_activation(ActivationMode.THRESHOLD), x, **found) if len(found) == 3 else None


def region_convolution(call: Call, test: Draft, chosen: Draft, other: Draft) -> Draft | None:
    """Where(mask == 0, 0, a convolution), as `export_onnx` writes it."""
    op, compare = other.op, test.op
    if type(op) is not ops.Conv or not isinstance(compare, ops.Compare) or compare.relation != "equal":
        return None
    zeros = all(isinstance(x.op, ops.Constant) and not x.parameters[""].array.any() for x in (chosen, test.inputs[1]))
    mask, window = test.inputs[0], op.geometry((other.inputs[0].slot,)).window
    centred = op.padding in ("same", pad_pairs("same", window.input, window.extent, window.stride))
    plain = {*window.stride, op.groups} == {1} and all(size % 2 for size in window.kernel)
    if not (zeros and centred and plain and mask.dims == (other.dims[0], 1, *other.dims[2:])):
        return None
    settings = {**vars(op), "stride": 1, "padding": "same"}
    return call.layer(ops.RegionConv(**settings), other.inputs[0], mask, **other.parameters)


def deconvolution_like(call: Call, y: Draft) -> Draft | None:
    """A deconvolution that is sliced to another value's size, with that as `like=`."""
    x, cuts = y, dict[int, tuple[Size, Size]]()
    while isinstance(x.op, ops.Slice) and {*x.op.steps} == {1} and min(x.op.axes) > 1 and not cuts.keys() & x.op.axes:
        inputs = [each.sizes for each in x.inputs]
        for axis, start, stop in zip(x.op.axes, x.op.starts, x.op.stops, strict=True):
            cuts[axis] = resolve(start, inputs), resolve(stop, inputs)
        x = x.inputs[0]
    if not isinstance(op := x.op, ops.Deconv) or len(x.inputs) > 1:
        return None
    bounds = [cuts.get(axis, (0, size)) for axis, size in enumerate(x.sizes)][2:]
    like = call.like(x, [stop - start for start, stop in bounds])
    if not like or like is y or like.dims[2:] != y.dims[2:] or min(now(start) for start, _ in bounds) < 0:
        return None
    source, window = x.inputs[0], op.geometry((x.inputs[0].slot,)).window
    if isinstance(source.op, ops.Pad) and source.op.mode == "zeros":
        pairs = source.op.all_pairs((source.dims,))
        source = source.inputs[0] if all(before == 0 <= now(after) for before, after in pairs) else source
    starts: Sizes = tuple(before + start for before, (start, _) in zip(window.before, bounds, strict=True))
    ours: Sizes = tuple(map(now, starts))
    padding: Padding = tuple((now(a), max(b, 0)) for a, b in zip(starts, window.after, strict=True))
    if ours != starts:
        padding, ours = "same", tuple(rows for rows, _ in same_padding(like.sizes[2:], window.extent, window.stride))
    with suppress(ShapeError, ArgumentError):
        if seem_equal(starts, ours):
            result = call.layer(replace(op, padding=padding, output_padding=0), source, like, **x.parameters)
            for axis, (start, our_start) in enumerate(zip(starts, ours, strict=True), 2):
                call.assume(f"its start on axis {axis}", start, our_start)
                call.assume(f"its size on axis {axis}", y.sizes[axis], result.sizes[axis])
            return replace(result, name=x.name, user=x.user, node=x.node)
    return None
