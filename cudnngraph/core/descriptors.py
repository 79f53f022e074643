"""Frozen, validated descriptions of tensors, filters and convolutions, as in cuDNN."""

import math
from dataclasses import dataclass

from . import checks
from .checks import Dims, Padding, PerAxis
from .errors import ArgumentError, ShapeError
from .flags import ConvMode, DataType, Layout, Math
from .geometry import Geometry, slide
from .wording import show_value


@dataclass(frozen=True)
class TensorDescriptor:
    """A frozen record of a dense tensor. `dims` are in the order of `layout`, and no dims make a scalar."""

    dims: Dims
    layout: Layout = Layout.NCHW
    dtype: DataType = DataType.FLOAT32

    def __post_init__(self) -> None:
        checks.fields(self, layout=Layout.parse, dtype=DataType.parse)
        if not isinstance(self.dims, tuple) or self.dims:
            checks.fields(self, dims=checks.dims)

    @property
    def nbytes(self) -> int:
        """The memory that such a tensor takes."""
        return math.prod(self.dims) * self.dtype.itemsize


@dataclass(frozen=True)
class FilterDescriptor:
    """A frozen record of a convolution's weights. `dims` are (out, in / groups, *kernel) whatever the layout."""

    dims: Dims
    layout: Layout = Layout.NCHW
    dtype: DataType = DataType.FLOAT32

    def __post_init__(self) -> None:
        checks.fields(self, dims=checks.dims, layout=Layout.parse, dtype=DataType.parse_real)
        if len(self.dims) < 3:
            raise ShapeError(f"a filter has dims (out, in / groups, *kernel), not {self.dims}.")


@dataclass(frozen=True)
class ConvolutionDescriptor:
    """A frozen record of how a filter slides over a tensor. A size is one int, or one for each spatial axis."""

    padding: Padding = 0
    stride: PerAxis = 1
    dilation: PerAxis = 1
    groups: int = 1
    mode: ConvMode = ConvMode.CROSS_CORRELATION
    math: Math = Math.DEFAULT
    dtype: DataType = DataType.FLOAT32

    def __post_init__(self) -> None:
        checks.fields(self, padding=checks.padding, stride=checks.per_axis, dilation=checks.per_axis)
        checks.fields(self, groups=checks.integer, mode=ConvMode.parse, math=Math.parse)
        checks.fields(self, dtype=DataType.parse_real)

    def output_dims(self, x: TensorDescriptor, w: FilterDescriptor) -> Dims:
        """Give the dims of the convolution of `x` with `w`, in the layout of `x`."""
        if not isinstance(x, TensorDescriptor) or not isinstance(w, FilterDescriptor):
            raise ArgumentError(
                "output_dims takes b.tensor_descriptor(dims) and b.filter_descriptor(dims), "
                f"not {show_value(x)} and {show_value(w)}."
            )
        if not x.dtype == w.dtype == self.dtype:
            raise ArgumentError(f"x is {x.dtype}, w is {w.dtype} and the convolution {self.dtype}. Use one dtype.")
        dims = x.layout.to_nchw(x.dims)
        if len(dims) != len(w.dims) or dims[1] != w.dims[1] * self.groups:
            raise ShapeError(
                f"filter {w.dims} with groups={self.groups} needs a tensor of {len(w.dims)} axes and "
                f"{w.dims[1] * self.groups} channels, not {x.dims} in {x.layout}."
            )
        axes = len(dims) - 2
        stride, dilation = (checks.spread(name, getattr(self, name), axes) for name in ("stride", "dilation"))
        window = slide(dims[2:], w.dims[2:], stride, dilation, self.padding)
        return x.layout.from_nchw(Geometry(dims[0], dims[1], w.dims[0], window, self.groups).y_dims)
