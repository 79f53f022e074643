"""Resize and Upsample."""

from typing import Any

from ....core.errors import FormatError, UnsupportedError
from ....graph import ops
from ....graph.interpolation import Coordinates, ResizeMode, Rounding
from ....graph.ops.resizing import UpsampleMode
from ....graph.polynomials import is_whole
from ....graph.sizes import Formula, Size, bounds, compute
from .. import PRODUCER
from . import lifting
from .call import Call, Rule
from .formulas import now
from .frames import frame_of
from .values import Draft, Value, lent

CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")  # all the same at a whole factor
REPEATING: dict[str, Any] = {
    "mode": ResizeMode.NEAREST,
    "coordinates": Coordinates.ASYMMETRIC,
    "rounding": Rounding.FLOOR,
}


def _resize(call: Call) -> Value:
    value, is_old = lifting.value(call), call.kind == "Upsample" or call.opset < 11
    rank, sampling = len(value.dims), _sampling(call, is_old)
    axes = [call.axis(axis, rank) for axis in call.attribute("axes", range(rank))]
    scales = call.formulas(1 if is_old else 2, "scales")
    if is_old and not scales:
        scales = 1, 1, call.attribute("height_scale"), call.attribute("width_scale")
    if scales:
        given = {axis: compute("add", scale, 0) for axis, scale in zip(axes, scales, strict=True) if scale != 1}
    elif sizes := call.formulas(3, "sizes"):
        wanted = {axis: _untraced(call, value, axis, size) for axis, size in zip(axes, sizes, strict=True)}
        given = {axis: size for axis, size in wanted.items() if size != value.sizes[axis]}
    else:
        raise FormatError("it has neither scales nor sizes.")
    if is_old and call.source.producer != "pytorch" and any(map(_shrinks_unevenly, given.values())):
        raise UnsupportedError("before opset 11, runtimes disagree on which pixels stay. Export with a later opset.")
    if not given:
        return value
    frame = frame_of(call, value, alone=given)
    placed = {frame.axes(axis)[0]: each for axis, each in given.items()}
    return frame.leave(_layer(call, frame.draft(value), placed, bool(scales), sampling))


def _shrinks_unevenly(scale: Size) -> bool:
    """PyTorch then takes the pixel before each place, and ONNX Runtime the one after."""
    return bounds(scale)[0] < 1 and not is_whole(compute("divide", 1, scale))


def _untraced(call: Call, value: Value, axis: int, size: Size) -> Size:
    """Where a file fixes the sizes, an exporter writes the one that it resizes to as a number."""
    own, rows = value.sizes[axis], value.dims[axis]
    if axis == 0 and now(size) == rows:
        if isinstance(size, Formula) or not call.is_traced(own):
            call.assume("its size on axis 0", size, own)
        return own
    if isinstance(size, Formula) or not call.is_traced(own):
        return size
    if (traced := call.input_size(size, axis)) is not None:
        return traced
    if now(size) % rows == 0:
        return own * (now(size) // rows)
    call.assume(f"the size that it resizes on axis {axis}", rows, own)
    return size


def _sampling(call: Call, is_old: bool) -> dict[str, Any]:
    """The settings of `Interpolate`."""
    if is_old:  # runtimes disagree on where the linear ones sample
        call.one_of("mode", "nearest", "nearest")
        return REPEATING
    call.one_of("keep_aspect_ratio_policy", "stretch", "stretch")
    call.pass_over("extrapolation_value")  # of a mode that is refused
    return {
        "mode": call.one_of("mode", "nearest", *map(str, ResizeMode)),
        "coordinates": call.one_of("coordinate_transformation_mode", "half_pixel", *map(str, Coordinates)),
        "rounding": call.one_of("nearest_mode", "round_prefer_floor", *map(str, Rounding)),
        "cubic_a": call.attribute("cubic_coeff_a", -0.75),
        "exclude_outside": bool(call.attribute("exclude_outside")),
        "antialias": bool(call.attribute("antialias")),
    }


def _layer(call: Call, x: Draft, given: dict[int, Size], are_scales: bool, sampling: dict[str, Any]) -> Draft:
    """The most particular of the layers that do it, since those can be tiled and cut."""
    mode, coordinates, rounding = (sampling[name] for name in ("mode", "coordinates", "rounding"))
    is_plain = min(given) > 1 and not sampling.get("antialias") and not sampling.get("exclude_outside")
    space = range(2, len(x.dims))
    ratios = {axis: each if are_scales else compute("divide", each, x.sizes[axis]) for axis, each in given.items()}
    are_whole = all(isinstance(each, int) and each > 0 for each in ratios.values())
    if is_plain and are_whole and (as_upsample := _upsample_mode(mode, coordinates, rounding)):
        return call.layer(ops.Upsample(factor=tuple(now(ratios.get(axis, 1)) for axis in space), mode=as_upsample), x)

    if is_plain and not are_scales and (like := call.like(x, [given.get(axis, x.sizes[axis]) for axis in space])):
        has_rows = min(bounds(size)[0] for size in given.values()) > 1  # the centred ones differ on a single row
        is_pytorchs = coordinates in ("half_pixel", "align_corners") or (coordinates in CENTRED and has_rows)
        if (mode, coordinates, rounding) == tuple(REPEATING.values()):
            return call.layer(ops.Resize(mode=mode), x, like)
        if mode != "nearest" and is_pytorchs and sampling["cubic_a"] == -0.75:
            return call.layer(ops.Resize(mode=mode, align_corners=coordinates == "align_corners"), x, like)

    # PyTorch and ONNX Runtime align with the last whole row, and ONNX's reference with the part after it.
    if are_scales and coordinates == "align_corners" and call.source.producer not in ("pytorch", PRODUCER):
        lengths = [ratio * x.sizes[axis] for axis, ratio in ratios.items()]
        if any(now(compute("ceil", each)) != now(compute("floor", each)) for each in lengths):
            raise UnsupportedError(
                "with align_corners, runtimes disagree on scales that leave part of a row. Give sizes."
            )
    settings, inputs = lent(list(given.values()), x)
    sizes, scales = (None, settings) if are_scales else (settings, None)
    return call.layer(ops.Interpolate(axes=tuple(given), sizes=sizes, scales=scales, **sampling), *inputs)


def _upsample_mode(mode: str, coordinates: str, rounding: str) -> UpsampleMode | None:
    """The one that samples so at a whole factor."""
    if mode == "linear":
        return UpsampleMode.BILINEAR if coordinates in CENTRED else None
    repeats = rounding.startswith("round") if coordinates in CENTRED else rounding == "floor"
    return UpsampleMode.NEAREST if mode == "nearest" and repeats and coordinates != "align_corners" else None


RULES: dict[str, Rule] = dict.fromkeys(("Resize", "Upsample"), _resize)
