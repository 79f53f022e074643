"""Pooling."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from ...core import checks
from ...core.checks import Dims, Padding, PerAxis
from ...core.errors import ArgumentError
from ...core.flags import PoolingMode
from ...core.geometry import Window, pad_pairs, slide
from ..operands import Output, Slot
from ..resampling import Average, Taps
from ..site import PASS_COST, Site, Steps
from ..steps import Load, MaxPool, MaxPoolGradient
from .base import Axes, Op, Reach, spatial_size, window_reach


class Pooling(NamedTuple):
    window: Window
    after: Dims  # the padding that an average which includes it counts


@dataclass(frozen=True, kw_only=True)
class GlobalPool(Op):
    kind = "global_pool"
    mode: PoolingMode
    propagate_nan: bool = True

    def __post_init__(self) -> None:
        checks.fields(self, mode=PoolingMode.parse, propagate_nan=checks.boolean)

    @property
    def part(self) -> str:
        return "pool"

    def pooling(self, x: Slot) -> Pooling:
        size = spatial_size(x)
        ones = (1,) * len(size)
        return Pooling(slide(size, size, ones, ones, 0), (0,) * len(size))

    def output_dims(self, inputs: tuple[Slot, ...]) -> Dims:
        return inputs[0].dims[:2] + self.pooling(inputs[0]).window.output

    def fixed_axes(self, inputs: tuple[Slot, ...], fixed: tuple[Axes, ...]) -> Axes:
        return fixed[0].union(range(1, len(inputs[0].dims)))

    def forward(self, site: Site) -> Steps:
        if self.mode is PoolingMode.MAX:
            for window, x, y in self._passes(site):
                yield MaxPool(site.name, window, self.propagate_nan, x, y, part=site.part)
        else:
            yield from self._average(site)

    def backward(self, site: Site, dy: Slot) -> Steps:
        if (dx := site.dx()) and self.mode is PoolingMode.MAX:
            for window, x, _ in reversed(self._passes(site)):
                share = dx if x == site.x else site.slot(f"gradient of {x.name}", x.dims)
                yield MaxPoolGradient(site.name, window, self.propagate_nan, x, dy, share, part=site.part)
                dy = share
        elif dx:
            yield from self._average_gradient(site, dy, dx)

    def _passes(self, site: Site) -> list[tuple[Window, Slot, Slot]]:
        """Windows that overlap much take one axis at a time. The last axis goes first, so the same pixel wins."""
        window, x, passes = self.pooling(site.x).window, site.x, []
        reads = [
            min(span, size) * out / size
            for span, size, out in zip(window.kernel, x.dims[2:], window.output, strict=True)
        ]
        if math.prod(reads) <= PASS_COST * sum(reads):
            return [(window, x, site.y)]
        for axis in reversed(range(len(reads))):
            size, ones = x.dims[2:], (1,) * len(reads)
            others = Window(size, size, ones, ones, ones, (0,) * len(size))
            fields = zip(vars(others).values(), vars(window).values(), strict=True)
            alone = Window(*((*rest[:axis], own[axis], *rest[axis + 1 :]) for rest, own in fields))
            y = site.slot(f"axis {axis}", x.dims[:2] + alone.output) if axis else site.y
            passes.append((alone, x, y))
            x = y
        return passes

    def _average(self, site: Site) -> Steps:
        mean = site.temporary("mean", site.y.dims)
        yield from site.reduce("copy", site.x, to=[Output(mean, 1 / site.x.pixels)])
        yield Load(site.name, mean, site.y, part=site.part)

    def _average_gradient(self, site: Site, dy: Slot, dx: Slot) -> Steps:
        yield site.map("multiply", dy, 1 / dx.pixels, to=dx)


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

    def pooling(self, x: Slot) -> Pooling:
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
        return Pooling(dataclasses.replace(window, output=output), after)

    def fixed_axes(self, inputs: tuple[Slot, ...], fixed: tuple[Axes, ...]) -> Axes:
        return fixed[0]

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return window_reach(self.pooling(inputs[0]).window)

    def _average(self, site: Site) -> Steps:
        return site.resample(self._taps(site.x), site.x, site.y)

    def _average_gradient(self, site: Site, dy: Slot, dx: Slot) -> Steps:
        return site.resample([taps.gradient() for taps in self._taps(dx)], dy, dx)

    def _taps(self, x: Slot) -> list[Taps]:
        (window, afters), padded = self.pooling(x), self.mode is PoolingMode.AVERAGE_INCLUDE_PADDING
        axes = zip(window.input, window.output, window.kernel, window.stride, window.before, afters, strict=True)
        return [
            Average(size, outputs, kernel, stride, before, (-before, size + after) if padded else (0, size))
            for size, outputs, kernel, stride, before, after in axes
        ]
