"""The validated geometry of a convolution, and the size rules that lead to it."""

import math
from dataclasses import dataclass
from functools import lru_cache

from . import checks
from .checks import Dims, Padding
from .errors import ShapeError
from .wording import show_dims


@dataclass(frozen=True)
class Window:
    """A window sliding over spatial axes; each field has one entry per axis.

    Output position o reads the inputs `o * stride - before + k * dilation` for each k below `kernel`.
    Positions outside the input are padding.
    """

    input: Dims
    output: Dims
    kernel: Dims
    stride: Dims
    dilation: Dims
    before: Dims

    @property
    def extent(self) -> Dims:
        return extent(self.kernel, self.dilation)

    @property
    def after(self) -> Dims:
        """The padding that the last window reaches. Negative where the input's end is never read."""
        axes = zip(self.input, self.output, self.stride, self.extent, self.before, strict=True)
        return tuple((out - 1) * stride + span - size - before for size, out, stride, span, before in axes)

    def lifted(self, axes: int) -> "Window":
        """The same window with leading axes of size 1, so that one kernel serves every rank."""
        ones = (1,) * (axes - len(self.input))
        sizes = (self.input, self.output, self.kernel, self.stride, self.dilation)
        input, output, kernel, stride, dilation = (ones + each for each in sizes)
        return Window(input, output, kernel, stride, dilation, (0,) * len(ones) + self.before)


@dataclass(frozen=True)
class Geometry:
    """One convolution from x to y, with 0 to 3 spatial axes. A deconvolution runs the same one from y to x."""

    batch: int
    in_channels: int
    out_channels: int
    window: Window
    groups: int = 1
    flipped: bool = False

    def __post_init__(self) -> None:
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ShapeError(
                f"groups={self.groups} must divide both channel counts, {self.in_channels} and {self.out_channels}."
            )
        checks.dims("the filter", self.filter_dims)

    @property
    def x_dims(self) -> Dims:
        return (self.batch, self.in_channels, *self.window.input)

    @property
    def y_dims(self) -> Dims:
        return (self.batch, self.out_channels, *self.window.output)

    @property
    def filter_dims(self) -> Dims:
        return (self.out_channels, self.in_channels // self.groups, *self.window.kernel)

    @property
    def flops(self) -> int:
        """Of one pass, counting taps that fall on padding."""
        return 2 * math.prod(self.y_dims) * math.prod(self.filter_dims[1:])

    def __str__(self) -> str:
        window = self.window
        return (
            f"{show_dims(self.x_dims)} to {show_dims(self.y_dims)}, kernel {window.kernel}, "
            f"stride {window.stride}, dilation {window.dilation}, padding {window.before}, groups {self.groups}"
        )


def extent(kernel: Dims, dilation: Dims) -> Dims:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True))


def pad_pairs(padding: Padding, size: Dims, span: Dims, stride: Dims) -> tuple[tuple[int, int], ...]:
    """(before, after) for each axis. "same" gives ceil(size / stride) outputs, with any odd row after."""
    if padding != "same":
        return (
            checks.spread("padding", padding, len(size))
            if isinstance(padding, tuple)
            else (((padding, padding),) * len(size))
        )
    totals = (max(e - 1 - (n - 1) % s, 0) for n, e, s in zip(size, span, stride, strict=True))
    return tuple((total // 2, total - total // 2) for total in totals)


@lru_cache(256)  # planning asks for the same few again and again
def slide(size: Dims, kernel: Dims, stride: Dims, dilation: Dims, padding: Padding, ceil_mode: bool = False) -> Window:
    """The window of a convolution or a pooling over an input of `size`."""
    span = extent(kernel, dilation)
    pairs = pad_pairs(padding, size, span, stride)
    output = []
    for n, e, s, (before, after) in zip(size, span, stride, pairs, strict=True):
        room = n + before + after - e
        output.append((-(-room // s) if ceil_mode else room // s) + 1)
    if min(output, default=1) < 1:
        raise ShapeError(
            f"the window spans {show_dims(span)}, more than the {show_dims(size)} input with padding {pairs}. "
            "Use a larger input or more padding, or a smaller kernel or dilation."
        )
    return Window(size, tuple(output), kernel, stride, dilation, tuple(before for before, _ in pairs))


def slide_back(size: Dims, kernel: Dims, stride: Dims, dilation: Dims, padding: Padding) -> Window:
    """The window whose output is `size`: its input is what a deconvolution gives, and may be empty."""
    span = extent(kernel, dilation)
    scaled = tuple(n * s for n, s in zip(size, stride, strict=True))
    pairs = pad_pairs(padding, scaled, span, stride)
    grown = tuple((n - 1) * s + e - sum(pair) for n, s, e, pair in zip(size, stride, span, pairs, strict=True))
    before = tuple(before for before, _ in pairs)
    return Window(scaled if padding == "same" else grown, size, kernel, stride, dilation, before)
