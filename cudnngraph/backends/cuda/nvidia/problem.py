"""Tensors and convolutions as both of cuDNN's APIs take them, with the checks that cuDNN leaves out."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Self

from ....core.errors import ArgumentError, ShapeError
from ....core.integers import packed_strides
from .cudnn_abi import ConvolutionMode, DataType


class Pass(Enum):
    """Which of x, w and y a convolution writes. In a backward pass, y and the result are gradients."""

    FORWARD = "Forward"  # y from x and w
    BACKWARD_DATA = "BackwardData"  # x from w and y
    BACKWARD_FILTER = "BackwardFilter"  # w from x and y


@dataclass(frozen=True)
class Layout:
    """A strided array. Dims are N, C, spatial (for a filter K, C, spatial) whatever the order in memory."""

    dtype: DataType
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def __post_init__(self) -> None:
        if len(self.dims) not in (4, 5) or len(self.strides) != len(self.dims):
            raise ShapeError(f"cuDNN needs 4 or 5 dims and as many strides, not {self.dims}, {self.strides}.")
        if min(*self.dims, *self.strides) < 1:
            raise ShapeError(f"cuDNN needs positive dims and strides, not {self.dims}, {self.strides}.")

    @classmethod
    def channels_first(cls, dtype: DataType, dims: tuple[int, ...]) -> Self:
        return cls(dtype, dims, packed_strides(dims))

    @classmethod
    def channels_last(cls, dtype: DataType, dims: tuple[int, ...], pitch: int | None = None) -> Self:
        """NHWC. For a slice of channels, `pitch` is the channel count of the whole."""
        pitch = pitch or dims[1]
        batch, *spatial = (pitch * math.prod(dims[axis:]) for axis in range(2, len(dims) + 1))
        return cls(dtype, dims, (batch, 1, *spatial))

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.dims, self.strides, strict=True))


@dataclass(frozen=True)
class Window:
    """How a filter moves over an image. Each tuple has one entry per spatial axis."""

    pad_before: tuple[int, ...]
    pad_after: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1
    mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION

    def __post_init__(self) -> None:
        if {len(self.pad_before), len(self.pad_after), len(self.stride), len(self.dilation)} not in ({2}, {3}):
            raise ShapeError(f"cuDNN convolves over 2 or 3 axes, but got {self}.")
        if min(*self.pad_before, *self.pad_after) < 0 or min(*self.stride, *self.dilation, self.groups) < 1:
            raise ArgumentError(f"cuDNN needs padding from 0, and the rest from 1, but got {self}.")

    def check(self, x: Layout, w: Layout, y: Layout) -> None:
        """Raise unless convolving x with w gives y. cuDNN would take a narrow filter as more groups."""
        if not len(x.dims) == len(w.dims) == len(self.stride) + 2:
            raise ShapeError(f"{x.dims} and filter {w.dims} do not have {len(self.stride)} spatial axes.")
        if x.dims[1] != w.dims[1] * self.groups or w.dims[0] % self.groups:
            raise ShapeError(f"Filter {w.dims} does not fit {x.dims} in {self.groups} group(s).")
        axes = zip(x.dims[2:], w.dims[2:], self.pad_before, self.pad_after, self.stride, self.dilation, strict=True)
        sizes = (
            (before + size + after - (taps - 1) * dilation - 1) // stride + 1
            for size, taps, before, after, stride, dilation in axes
        )
        expected = (x.dims[0], w.dims[0], *sizes)
        if y.dims != expected:
            raise ShapeError(f"Convolving {x.dims} with {w.dims} gives {expected}, not {y.dims}.")
