"""Convolution and pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....core import checks
from ....core.checks import Dims, Padding
from ....core.errors import FormatError, ShapeError, UnsupportedError
from ....core.flags import PoolingMode
from ....core.geometry import extent, slide_back
from ....graph import ops
from ....graph.ops.base import spatial_size
from ....graph.ops.picking import Padding as PaddingOp
from ....graph.sizes import Sizes, dim
from . import arithmetic, lifting
from .call import Call, Rule
from .computed_filters import UNPADDED, convolved, deconvolved
from .cutting import padded
from .formulas import SizePairs, now, same_padding, seem_equal, unpaired
from .learning import is_invented
from .values import Constant, Draft, Item, Value

Pairs = tuple[tuple[int, int], ...]


def _image(call: Call) -> Draft:
    x = lifting.value(call).draft
    checks.dims("its input", x.dims)
    spatial_size(x.slot)
    return x


def _without_zeros(x: Draft) -> tuple[Draft, SizePairs]:
    """What a `Pad` put zeros round, and how many."""
    if isinstance(x.op, PaddingOp) and x.op.mode == "zeros" and not x.op.fill:
        pairs = x.op.all_pairs(tuple(each.sizes for each in x.inputs))
        if pairs[:2] == UNPADDED and min(map(now, unpaired(pairs))) >= 0:
            return x.inputs[0], pairs[2:]
    return x, ((0, 0),) * len(x.dims[2:])


def _per_axis(call: Call, name: str, axes: int, default: int = 1) -> Dims:
    sizes = checks.per_axis(name, call.attribute(name, default), least=default)
    return checks.spread(name, sizes, axes)


def _pads(call: Call, axes: int) -> Pairs:
    pads = _per_axis(call, "pads", 2 * axes, 0)
    return tuple(zip(pads[:axes], pads[axes:], strict=True))


def _auto_pad(call: Call) -> str:
    mode: str = call.one_of("auto_pad", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode != "NOTSET" and any(call.attribute("pads", ())):
        raise FormatError(f"it has both pads and auto_pad={mode}.")
    return mode


def _padding(call: Call, sizes: Sizes, span: Dims, stride: Dims) -> SizePairs:
    """The node's own."""
    mode = _auto_pad(call)
    if not mode.startswith("SAME"):
        return _pads(call, len(span))
    if any(step > size + 1 for step, size in zip(stride, span, strict=True)):
        raise UnsupportedError(f"auto_pad={mode} is not supported with strides so far over the kernel. Give pads.")
    pairs = same_padding(sizes, span, stride)
    return tuple((b, a) for a, b in pairs) if mode == "SAME_LOWER" else pairs


def _summed(first: SizePairs, second: SizePairs) -> SizePairs:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True))


def _at_present(pairs: SizePairs) -> Pairs:
    return tuple((now(before), now(after)) for before, after in pairs)


def _assume_padding(call: Call, theirs: SizePairs, ours: SizePairs) -> None:
    for index, rows in enumerate(zip(unpaired(theirs), unpaired(ours), strict=True)):
        call.assume(f"its padding {('before', 'after')[index % 2]} axis {index // 2 + 2}", *rows)


def _filters(call: Call, x: Draft) -> tuple[dict[str, Any], Item, Item | None]:
    """The settings that Conv and ConvTranspose have in common, the weight and the bias."""
    weight, bias, axes = lifting.operand(call, 1), lifting.operand(call, 2) if call.has(2) else None, len(x.dims) - 2
    kernel = weight.dims[2:]
    if len(kernel) != axes or call.attribute("kernel_shape", kernel) != kernel:
        raise FormatError(f'its weight "{weight.name}" has shape {weight.dims}, unlike its input or kernel_shape.')
    settings = {
        "kernel": kernel,
        "stride": _per_axis(call, "strides", axes),
        "dilation": _per_axis(call, "dilations", axes),
        "groups": call.attribute("group", 1),
    }
    return settings, weight, None if bias and is_invented(call.source, bias) else bias


def _convolved(call: Call, op: ops.Sliding, x: Draft, weight: Constant, bias: Item | None) -> Value:
    if isinstance(bias, Constant):
        return call.layer(op, x, weight=weight, bias=bias)
    return _with_bias(call, call.layer(replace(op, bias=False), x, weight=weight), bias)


def _with_bias(call: Call, y: Value, bias: Item | None) -> Value:
    return arithmetic.binary(call, "Add", y, arithmetic.from_axis(call, bias, 1, len(y.dims))) if bias else y


def _conv(call: Call) -> Value:
    given = _image(call)
    settings, weight, bias = _filters(call, given)
    span, stride = extent(settings["kernel"], settings["dilation"]), settings["stride"]
    own = _padding(call, given.sizes[2:], span, stride)
    if isinstance(weight, Value):
        return _with_bias(
            call, convolved(call, ops.Conv(channels=weight.dims[0], **settings), given, weight, own), bias
        )
    x, outer = _without_zeros(given)
    pairs, same = _summed(own, outer), same_padding(x.sizes[2:], span, stride)
    padding: Padding = _at_present(pairs)
    rounds_up = False
    if padding != pairs:
        rounded = _summed(same, tuple((0, step - 1) for step in stride))
        if ours := next((each for each in (same, rounded) if seem_equal(unpaired(pairs), unpaired(each))), None):
            _assume_padding(call, pairs, ours)
            padding, rounds_up = "same", ours is rounded
        elif own == _at_present(own):
            x, padding = given, _at_present(own)
        else:
            x, padding = padded(call, given, UNPADDED + own), 0
    op = ops.Conv(channels=weight.dims[0], padding=padding, ceil_mode=rounds_up, **settings)
    return _convolved(call, op, x, weight, bias)


def _conv_transpose(call: Call) -> Value:
    x = _image(call)
    settings, weight, bias = _filters(call, x)
    op = ops.Deconv(channels=weight.dims[1] * settings["groups"], **settings)
    axes, stride, mode = len(x.dims) - 2, np.array(op.stride), _auto_pad(call)
    extra = _per_axis(call, "output_padding", axes, 0)
    whole = np.add(slide_back(x.dims[2:], *op.sizes(x.slot), 0).input, extra)
    before, after = np.transpose(_pads(call, axes))
    size = call.attribute("output_shape", x.dims[2:] * stride if mode.startswith("SAME") else None)
    if size is not None:
        total = whole - checks.spread("output_shape", tuple(size), axes)
        # Runtimes, and opsets before 11, differ on where the rows go in these cases.
        unclear = total.min() < -1 or (mode != "NOTSET" and (total.min() < 0 or any(extra)))
        if unclear or (call.opset < 11 and any(np.maximum(total, 0) % 2)):
            raise UnsupportedError(f"output_shape or auto_pad that needs pads of {total} is not supported. Give pads.")
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        after = total - before
    if min(whole - before - after) < 1 or before.min() < 0:
        raise ShapeError("its pads leave nothing of the output.")
    after = after - extra
    if isinstance(weight, Value):
        cut = tuple(zip(before.tolist(), after.tolist(), strict=True))
        y = _with_bias(call, deconvolved(call, op, x, weight, cut), bias)
    else:
        rows = np.where(-after < np.maximum(stride, op.dilation), 0, -after // stride)  # for more output padding
        after += rows * stride
        x = padded(call, x, UNPADDED + tuple((0, each) for each in rows.tolist()))
        pairs = tuple(zip(before.tolist(), np.maximum(after, 0).tolist(), strict=True))
        op = replace(op, padding=pairs, output_padding=tuple(np.maximum(-after, 0).tolist()))
        y = _convolved(call, op, x, weight, bias)
    for axis, rows in enumerate(call.attribute("output_shape", ()), 2):
        if not call.is_traced(y.sizes[axis]):
            call.assume(f"its size on axis {axis}", rows, y.sizes[axis])
        elif (traced := call.input_size(rows, axis)) is not None:
            call.assume(f"its size on axis {axis}", traced, y.sizes[axis])
    return y


def _pool(call: Call) -> Value:
    x = _image(call)
    axes = len(x.dims) - 2
    kernel, stride = _per_axis(call, "kernel_shape", axes), _per_axis(call, "strides", axes)
    call.one_of("dilations", (1,) * axes, (1,) * axes)
    call.pass_over("storage_order")  # that is of the indices
    ceil_mode = bool(call.one_of("ceil_mode", 0, *((0, 1) if _auto_pad(call) == "NOTSET" else (0,))))
    sizes = tuple(dim(x, axis) for axis in range(2, axes + 2))  # its own, so that the condition is in just its cuts
    own, is_same = _padding(call, sizes, kernel, stride), _auto_pad(call) == "SAME_UPPER"
    if not is_same:
        _assume_padding(call, own, _at_present(own))
    counted, uncounted = PoolingMode.AVERAGE_INCLUDE_PADDING, PoolingMode.AVERAGE_EXCLUDE_PADDING
    mode = PoolingMode.MAX if call.kind == "MaxPool" else counted if call.attribute("count_include_pad") else uncounted
    padding: Padding = "same" if is_same else _at_present(own)
    return call.layer(ops.Pool(mode=mode, window=kernel, stride=stride, padding=padding, ceil_mode=ceil_mode), x)


def _adaptive_pool(call: Call) -> Value:
    is_max = call.one_of("mode", "average", "average", "max") == "max"
    mode = PoolingMode.MAX if is_max else PoolingMode.AVERAGE_EXCLUDE_PADDING
    return call.layer(ops.AdaptivePool(size=call.attribute("size"), mode=mode), _image(call))


RULES: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    "cudnngraph.AdaptivePool": _adaptive_pool,
}
