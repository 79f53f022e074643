"""Nodes that move elements and compute nothing."""

import math

import numpy as np

from ....core.checks import MAX_SPATIAL_AXES, Dims
from ....core.errors import FormatError, ShapeError, UnsupportedError
from ....core.wording import show_dims
from ....graph import ops
from .call import Call, Rule
from .deconvolution import Deconvolved
from .values import Constant, Draft, Flat, Padded, Permuted, Value

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def new_dims(call: Call, dims: Dims) -> Dims:
    """What one of `RESHAPES` makes of a tensor."""
    if call.kind == "Flatten":
        axis = call.attribute("axis", 1)
        return math.prod(dims[:axis]), math.prod(dims[axis:])
    if call.kind == "Reshape":
        keeps_zeros, given = call.attribute("allowzero", 0), call.setting(1, "shape")
        wanted = [size if size or keeps_zeros else dims[axis] for axis, size in enumerate(given)]
        rest = math.prod(dims) // max(1, math.prod(size for size in wanted if size != -1))
        result = tuple(rest if size == -1 else size for size in wanted)
    elif call.kind == "Squeeze":
        ones = [axis for axis, size in enumerate(dims) if size == 1]
        gone = {call.axis(axis, len(dims)) for axis in _as_tuple(call.setting(1, "axes", ones))}
        result = tuple(size for axis, size in enumerate(dims) if axis not in gone)
    else:
        axes, result = _as_tuple(call.setting(1, "axes")), dims
        for axis in sorted(call.axis(axis, len(dims) + len(axes)) for axis in axes):
            result = (*result[:axis], 1, *result[axis:])
    if math.prod(result) != math.prod(dims) or min(result, default=0) < 0:
        raise ShapeError(f"{show_dims(dims)} cannot be reshaped to {show_dims(result)}.")
    return result


def slices(call: Call, rank: int) -> list[slice]:
    """What a `Slice` takes of each axis."""
    starts, ends = call.setting(1, "starts"), call.setting(2, "ends")
    axes, steps = call.setting(3, "axes", range(len(starts))), call.setting(4, "steps", [1] * len(starts))
    taken = {call.axis(axis, rank): slice(*each) for axis, *each in zip(axes, starts, ends, steps, strict=True)}
    return [taken.get(axis, slice(None)) for axis in range(rank)]


def _as_tuple(axes: int | Dims) -> Dims:
    return (axes,) if isinstance(axes, int) else axes


def _shape(call: Call) -> Constant:
    item = call.item()
    dims = item.dims[call.attribute("start") : call.attribute("end")]
    return Constant(call.outputs[0], np.array(dims, np.int64), (item,) if isinstance(item, Value) else item.lenders)


def _reshape(call: Call) -> Value:
    value = call.value()
    x, dims = value.x if isinstance(value, Flat) else value.draft, new_dims(call, value.dims)
    if not 2 <= len(dims) <= MAX_SPATIAL_AXES + 2 or dims[0] != x.dims[0]:
        raise UnsupportedError(
            f"{show_dims(value.dims)} to {show_dims(dims)} is not supported: "
            "the result must keep the batch, and have channels and at most 3 more axes."
        )
    if dims == x.dims:
        return x
    return Flat.of(call.name, x) if len(dims) == 2 else call.layer(ops.Reshape(sample=dims[1:]), x)


def _transpose(call: Call) -> Value:
    value = call.value()
    order = range(len(value.dims))
    x, axes = (value.x, value.axes) if isinstance(value, Permuted) else (value.draft, tuple(order))
    perm = call.attribute("perm", order[::-1])
    if sorted(perm) != list(order):
        raise FormatError(f"perm={perm} is not an order of {len(order)} axes.")
    return Permuted.of(call.name, x, tuple(axes[axis] for axis in perm))


def _require_channel_axis(call: Call, x: Draft) -> None:
    if call.axis(axis := call.attribute("axis", 0), len(x.dims)) != 1:
        raise UnsupportedError(f"axis={axis} is not supported, only that of the channels.")


def _concat(call: Call) -> Value:
    inputs = call.drafts
    _require_channel_axis(call, inputs[0])
    return call.layer(ops.Concat(), *inputs)


def _split(call: Call) -> list[Value]:
    x, count = call.draft(), len(call.outputs)
    _require_channel_axis(call, x)
    call.one_of("num_outputs", count, count)
    each = -(-x.dims[1] // count)
    sizes = call.setting(1, "split", (*[each] * (count - 1), x.dims[1] - each * (count - 1)))
    return [call.layer(ops.Split(parts=sizes, index=index), x) for index in range(len(sizes))]


def _slice(call: Call) -> Value:
    value = call.value()
    samples, channels, *rows = kept = [
        range(size)[each] for size, each in zip(value.dims, slices(call, len(value.dims)), strict=True)
    ]
    if any(each.step != 1 or not each for each in kept) or len(samples) != value.dims[0]:
        raise UnsupportedError("steps other than 1, an empty result and a part of the batch are not supported.")
    if isinstance(value, Deconvolved):
        value = value.cropped(rows, call.optional(1), call.optional(2))
    elif tuple(map(len, rows)) != value.dims[2:]:
        raise UnsupportedError("a crop of the spatial axes is supported only straight after ConvTranspose.")
    if len(channels) == value.dims[1]:
        return value
    parts = tuple(filter(None, (channels.start, len(channels), value.dims[1] - channels.stop)))
    return call.layer(ops.Split(parts=parts, index=int(channels.start > 0)), value.draft)


def _pad(call: Call) -> Value:
    x, pads = call.draft(), call.setting(1, "pads")
    axes = [call.axis(axis, len(x.dims)) for axis in call.setting(3, "axes", range(len(x.dims)))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = tuple(given.get(axis, (0, 0)) for axis in range(len(x.dims)))
    mode, fill = call.attribute("mode", "constant"), call.setting(2, "value", 0)
    if any(pads) and (mode != "constant" or fill not in (0, (0,))):
        raise UnsupportedError(f"mode={mode!r} with the value {fill} is not supported, only constant zeros.")
    if min(pads) < 0 or any((*pairs[0], *pairs[1])):
        raise UnsupportedError(f"pads={pads} is not supported: only the spatial axes can be padded, and not cut.")
    dims, amounts = tuple(size + sum(pair) for size, pair in zip(x.dims, pairs, strict=True)), call.optional(1)
    return Padded(call.name, dims, x, pairs[2:], bool(amounts and amounts.lenders))


RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "Shape": _shape,
    "Identity": Call.value,
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
}
