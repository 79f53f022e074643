"""Ops that give an image another size."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np

from ...core import checks
from ...core.checks import MAX_RANK, Dims, PerAxis
from ...core.errors import ArgumentError, ShapeError
from ...core.flags import Flag, PoolingMode
from ...core.geometry import Window, slide
from ..interpolation import Coordinates, Interpolated, ResizeMode, Rounding
from ..operands import Slot
from ..resampling import AdaptiveAverage, AdaptiveWindows, Taps
from ..site import Site, Steps
from ..sizes import Size, Sizes, compute, resolve, setting
from ..steps import MaxPool, MaxPoolGradient
from .base import EVERYTHING, Op, Reach, spatial_size
from .pooling import GlobalPool
from .sized import AxisMap, SizedLike, distinct_axes, require_axes, resolved, whole_settings

MOST_EXACT_FACTOR = 32  # float32 finds the nearest pixel exactly at any whole factor up to 40


@dataclass(frozen=True, kw_only=True)
class Variant:
    """How a resize finds its values."""

    mode: ResizeMode
    coordinates: Coordinates = Coordinates.HALF_PIXEL
    rounding: Rounding = Rounding.ROUND_PREFER_FLOOR
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def axis_taps(self, inputs: int, outputs: int, scale: Fraction) -> Taps:
        if scale == 1:
            return Taps(inputs, outputs)
        first, step = self.coordinates.line(inputs, outputs, float(1 / scale))
        stretch = max(float(1 / scale), 1.0) if self.antialias else 1.0
        filtering = self.mode, self.rounding, self.cubic_a, self.exclude_outside, stretch
        return Interpolated(inputs, outputs, first, step, *filtering)


@dataclass(frozen=True)
class Resizing(AxisMap):
    @property
    def variant(self) -> Variant:
        raise NotImplementedError

    def given_scales(self, inputs: tuple[Sizes, ...]) -> dict[int, Size]:
        """By axis, those that are not the ratio of the sizes."""
        return {}

    def taps(self, inputs: tuple[Dims, ...], output: Dims) -> list[Taps]:
        scales = cast(dict[int, Fraction], self.given_scales(inputs))
        return [
            self.variant.axis_taps(size, length, Fraction(scales.get(axis, Fraction(length, size))))
            for axis, (size, length) in enumerate(zip(inputs[0], output, strict=True))
        ]

    def axis_reach(self, taps: Taps) -> Reach:
        """It is local where the same taps come round again for every input, or for every output."""
        assert isinstance(taps, Interpolated)
        coordinates, grows = self.variant.coordinates, taps.step < 1
        is_special = coordinates is Coordinates.PYTORCH_HALF_PIXEL and taps.outputs == 1
        if is_special or coordinates in (Coordinates.ALIGN_CORNERS, Coordinates.HALF_PIXEL_SYMMETRIC):
            return EVERYTHING
        factor = round(1 / taps.step if grows else taps.step)
        if taps.step != (1 / factor if grows else factor) or (taps.in_float32 and factor > MOST_EXACT_FACTOR):
            return EVERYTHING
        output = np.arange(factor if grows else 1)[:, None]
        sources, weights = taps.unbounded_rows(output)
        places = (output - sources * factor if grows else sources)[weights != 0]
        return Reach(int(places.max() - places.min()) + 1, factor, -int(places.min()), transposed=grows)


class UpsampleMode(Flag):
    NEAREST = "nearest"
    BILINEAR = "bilinear"  # linear along each axis, however many there are


@dataclass(frozen=True, kw_only=True)
class Upsample(Resizing):
    kind = "upsample"
    arity = (1, 1)
    factor: PerAxis
    mode: UpsampleMode = UpsampleMode.NEAREST

    def __post_init__(self) -> None:
        checks.fields(self, factor=checks.per_axis, mode=UpsampleMode.parse)

    @property
    def linear(self) -> bool:
        return self.mode is UpsampleMode.BILINEAR

    @property
    def variant(self) -> Variant:
        return Variant(mode=ResizeMode.LINEAR if self.linear else ResizeMode.NEAREST)

    def output_sizes(self, inputs: tuple[Sizes, ...]) -> Sizes:
        x = inputs[0]
        factors = checks.spread("factor", self.factor, len(x) - 2)
        return x[:2] + tuple(size * factor for size, factor in zip(x[2:], factors, strict=True))

    def output_dims(self, inputs: tuple[Slot, ...]) -> Dims:
        spatial_size(inputs[0])
        return super().output_dims(inputs)


@dataclass(frozen=True, kw_only=True)
class Resize(SizedLike, Resizing):
    """PyTorch's `interpolate`, to a size."""

    kind = "resize"
    mode: ResizeMode = ResizeMode.LINEAR
    align_corners: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, mode=ResizeMode.parse, align_corners=checks.boolean)
        if self.align_corners and self.mode is ResizeMode.NEAREST:
            raise ArgumentError('align_corners is for "linear" and "cubic". Leave it out for "nearest".')

    @property
    def variant(self) -> Variant:
        if self.mode is ResizeMode.NEAREST:
            return Variant(mode=self.mode, coordinates=Coordinates.ASYMMETRIC, rounding=Rounding.FLOOR)
        return Variant(
            mode=self.mode, coordinates=Coordinates.ALIGN_CORNERS if self.align_corners else Coordinates.HALF_PIXEL
        )


@dataclass(frozen=True, kw_only=True)
class Interpolate(Resizing, Variant):
    """ONNX's Resize of some axes, either to `sizes` or by `scales`."""

    kind = "interpolate"
    axes: Dims
    sizes: Sizes | None = None
    scales: tuple[Size | float, ...] | None = None
    mode: ResizeMode = ResizeMode.NEAREST

    def __post_init__(self) -> None:
        checks.fields(self, axes=distinct_axes, sizes=checks.optional(whole_settings))
        checks.fields(self, scales=checks.optional(checks.several(setting, MAX_RANK)), cubic_a=checks.real)
        checks.fields(self, mode=ResizeMode.parse, coordinates=Coordinates.parse, rounding=Rounding.parse)
        checks.fields(self, exclude_outside=checks.boolean, antialias=checks.boolean)
        if bool(self.sizes) == bool(self.scales) or len(self.sizes or self.scales or ()) != len(self.axes):
            raise ArgumentError("it needs either a size or a scale for each of its axes.")

    @property
    def variant(self) -> Variant:
        return self

    def given_scales(self, inputs: tuple[Sizes, ...]) -> dict[int, Size]:
        return {axis: resolve(scale, inputs) for axis, scale in zip(self.axes, self.scales or (), strict=False)}

    def output_sizes(self, inputs: tuple[Sizes, ...]) -> Sizes:
        require_axes(x := inputs[0], *self.axes)
        changed = dict(zip(self.axes, resolved(self.sizes or (), inputs), strict=False))
        for axis, scale in self.given_scales(inputs).items():
            if isinstance(scale, int | Fraction) and not 0 < scale <= checks.MAX_SIZE:
                raise ShapeError(f"a scale must be above 0 and at most {checks.MAX_SIZE:,}, not {float(scale):g}.")
            changed[axis] = compute("floor", compute("float32", x[axis] * scale))
        return tuple(changed.get(axis, size) for axis, size in enumerate(x))


@dataclass(frozen=True, kw_only=True)
class AdaptivePool(AxisMap):
    """Output o of n pools the inputs from floor(o * size / n) up to ceil((o + 1) * size / n)."""

    kind = "adaptive_pool"
    arity = (1, 1)
    size: PerAxis
    mode: PoolingMode
    propagate_nan: bool = True

    def __post_init__(self) -> None:
        checks.fields(self, size=checks.per_axis, mode=PoolingMode.parse, propagate_nan=checks.boolean)

    def output_sizes(self, inputs: tuple[Sizes, ...]) -> Sizes:
        return inputs[0][:2] + checks.spread("size", self.size, len(inputs[0]) - 2)

    def output_dims(self, inputs: tuple[Slot, ...]) -> Dims:
        spatial_size(inputs[0])
        return super().output_dims(inputs)

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return Op.reach(self, inputs)

    def taps(self, inputs: tuple[Dims, ...], output: Dims) -> list[Taps]:
        return [*map(Taps, output[:2], output[:2]), *map(AdaptiveAverage, inputs[0][2:], output[2:])]

    def forward(self, site: Site) -> Steps:
        if self.mode is not PoolingMode.MAX:
            yield from GlobalPool(mode=self.mode).forward(site) if site.y.pixels == 1 else super().forward(site)
            return
        axes, spread, window = self._windows(site)
        if spread != site.x:
            yield from site.resample(axes, site.x, spread)
        yield MaxPool(site.name, window, self.propagate_nan, spread, site.y, part=site.part)

    def backward(self, site: Site, dy: Slot) -> Steps:
        if self.mode is not PoolingMode.MAX:
            yield from GlobalPool(mode=self.mode).backward(site, dy) if dy.pixels == 1 else super().backward(site, dy)
        elif dx := site.dx():
            axes, spread, window = self._windows(site)
            shares = dx if spread == site.x else site.slot("shares", spread.dims)
            yield MaxPoolGradient(site.name, window, self.propagate_nan, spread, dy, shares, part=site.part)
            if shares != dx:
                yield from site.resample([taps.gradient() for taps in axes], shares, dx)

    def _windows(self, site: Site) -> tuple[list[Taps], Slot, Window]:
        """Laid end to end, the windows are those of an ordinary pool."""
        x, counts = site.x, site.y.dims[2:]
        kernel = tuple(each.width for each in map(AdaptiveAverage, x.dims[2:], counts))
        size = tuple(map(math.prod, zip(kernel, counts, strict=True)))
        spread = x if size == x.dims[2:] else site.slot("windows", x.dims[:2] + size)
        window = slide(size, kernel, kernel, (1,) * len(size), 0)
        return list(map(AdaptiveWindows, x.dims[2:], size, counts)), spread, window
