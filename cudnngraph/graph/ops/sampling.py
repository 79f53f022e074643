"""Pooling and upsampling."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core import checks
from ...core.checks import Dims, Padding, PerAxis
from ...core.errors import ArgumentError
from ...core.flags import Flag, PoolingMode
from ...core.geometry import pad_pairs, slide
from .. import steps
from ..operands import Slot
from .base import EVERYTHING, Op, Reach, Steps, spatial_size, window_reach

if TYPE_CHECKING:
    from ..site import Site


@dataclass(frozen=True, kw_only=True)
class GlobalPool(Op):
    kind = "global_pool"
    mode: PoolingMode
    propagate_nan: bool = True

    def __post_init__(self) -> None:
        checks.fields(self, mode=PoolingMode.parse, propagate_nan=checks.boolean)

    def pooling(self, x: Slot) -> steps.Pooling:
        size = spatial_size(x)
        ones = (1,) * len(size)
        return steps.Pooling(slide(size, size, ones, ones, 0), (0,) * len(size), self.mode, self.propagate_nan)

    def output_dims(self, inputs: tuple[Slot, ...]) -> Dims:
        return inputs[0].dims[:2] + self.pooling(inputs[0]).window.output

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return (EVERYTHING,) * len(spatial_size(inputs[0]))

    def forward(self, site: "Site") -> Steps:
        yield steps.Pool(site.name, self.pooling(site.x), site.x, site.y)

    def backward(self, site: "Site", dy: Slot) -> Steps:
        if dx := site.dx():
            x = site.x if self.mode is PoolingMode.MAX else None
            yield steps.PoolGradient(site.name, self.pooling(site.x), x, dy, dx)


@dataclass(frozen=True, kw_only=True)
class Pool(GlobalPool):
    kind = "pool"
    window: PerAxis
    stride: PerAxis
    padding: Padding = 0
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, window=checks.per_axis, stride=checks.per_axis)
        checks.fields(self, padding=checks.padding, ceil_mode=checks.boolean)

    def pooling(self, x: Slot) -> steps.Pooling:
        size = spatial_size(x)
        kernel, stride = (checks.spread(name, getattr(self, name), len(size)) for name in ("window", "stride"))
        pairs = pad_pairs(self.padding, size, kernel, stride)
        if any(max(pair) >= span for pair, span in zip(pairs, kernel, strict=True)):
            raise ArgumentError(f"padding {pairs} must be below the window {kernel}, or one holds no pixel.")
        window = slide(size, kernel, stride, (1,) * len(size), pairs, self.ceil_mode)
        # As in PyTorch, ceil mode adds no window that would start past the input.
        axes = zip(window.output, size, window.before, stride, strict=True)
        output = tuple(min(out, (n + before - 1) // s + 1) for out, n, before, s in axes)
        after = tuple(after for _, after in pairs)
        return steps.Pooling(dataclasses.replace(window, output=output), after, self.mode, self.propagate_nan)

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return window_reach(self.pooling(inputs[0]).window)


class UpsampleMode(Flag):
    NEAREST = "nearest"
    BILINEAR = "bilinear"  # linear along each axis, however many there are


@dataclass(frozen=True, kw_only=True)
class Upsample(Op):
    kind = "upsample"
    factor: PerAxis
    mode: UpsampleMode = UpsampleMode.NEAREST

    def __post_init__(self) -> None:
        checks.fields(self, factor=checks.per_axis, mode=UpsampleMode.parse)

    @property
    def linear(self) -> bool:
        return self.mode is UpsampleMode.BILINEAR

    def output_dims(self, inputs: tuple[Slot, ...]) -> Dims:
        x = inputs[0]
        return x.dims[:2] + tuple(n * factor for n, factor in zip(x.dims[2:], self._factors(x), strict=True))

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return tuple(
            Reach(2 * f, f, f // 2, transposed=True) if self.linear and f > 1 else Reach(f, f, transposed=True)
            for f in self._factors(inputs[0])
        )

    def forward(self, site: "Site") -> Steps:
        yield steps.Upsample(site.name, site.x, site.y, self.linear)

    def backward(self, site: "Site", dy: Slot) -> Steps:
        if dx := site.dx():
            yield steps.UpsampleGradient(site.name, dy, dx, self.linear)

    def _factors(self, x: Slot) -> Dims:
        return checks.spread("factor", self.factor, len(spatial_size(x)))
