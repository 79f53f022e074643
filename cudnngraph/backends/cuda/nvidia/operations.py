"""What an operation graph is made of: frozen records, each able to describe itself to cuDNN."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .cudnn_abi import (
    Attribute,
    AttributeType,
    DataType,
    DescriptorType,
    NanPropagation,
    PointwiseMode,
)
from .descriptor import Descriptor
from .problem import Layout, Pass, Window


@dataclass(frozen=True)
class Tensor:
    """An edge of the graph. A virtual one has no memory; a by-value one is a scalar on the host."""

    uid: int
    layout: Layout
    alignment: int = 16  # bytes; a promise about every pointer that will be bound to it
    virtual: bool = False
    by_value: bool = False

    def describe(self, api: Any) -> Descriptor:
        attributes = {
            Attribute.TENSOR_UNIQUE_ID: self.uid,
            Attribute.TENSOR_DATA_TYPE: self.layout.dtype,
            Attribute.TENSOR_DIMENSIONS: self.layout.dims,
            Attribute.TENSOR_STRIDES: self.layout.strides,
            Attribute.TENSOR_BYTE_ALIGNMENT: self.alignment,
            Attribute.TENSOR_IS_VIRTUAL: self.virtual,
            Attribute.TENSOR_IS_BY_VALUE: self.by_value,
        }
        return Descriptor(api, DescriptorType.TENSOR, attributes).finalize()


def alignment_of(offset: int, most: int = 16) -> int:
    """The alignment to declare for an address, or for a byte offset into an allocation."""
    return min(offset & -offset, most) if offset else most


# For each pass: the kind of operation, then its attributes for the window, x, w, y, alpha and beta.
_CONVOLUTION_ATTRIBUTES = {
    Pass.FORWARD: (
        DescriptorType.OPERATION_CONVOLUTION_FORWARD,
        Attribute.OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        Attribute.OPERATION_CONVOLUTION_FORWARD_X,
        Attribute.OPERATION_CONVOLUTION_FORWARD_W,
        Attribute.OPERATION_CONVOLUTION_FORWARD_Y,
        Attribute.OPERATION_CONVOLUTION_FORWARD_ALPHA,
        Attribute.OPERATION_CONVOLUTION_FORWARD_BETA,
    ),
    Pass.BACKWARD_DATA: (
        DescriptorType.OPERATION_CONVOLUTION_BACKWARD_DATA,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_DX,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_W,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_DY,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
        Attribute.OPERATION_CONVOLUTION_BWD_DATA_BETA,
    ),
    Pass.BACKWARD_FILTER: (
        DescriptorType.OPERATION_CONVOLUTION_BACKWARD_FILTER,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_X,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_DW,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_DY,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
        Attribute.OPERATION_CONVOLUTION_BWD_FILTER_BETA,
    ),
}


@dataclass(frozen=True)
class Convolve:
    """result = alpha * convolution + beta * result, where `direction` says which tensor is the result."""

    direction: Pass
    x: Tensor
    w: Tensor
    y: Tensor
    window: Window
    alpha: float = 1.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        self.window.check(self.x.layout, self.w.layout, self.y.layout)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.w, self.y

    def describe(self, api: Any, described: Mapping[Tensor, Descriptor]) -> Descriptor:
        precision = self.w.layout.dtype.accumulator
        settings = {  # no groups: cuDNN infers them from the channels
            Attribute.CONVOLUTION_COMP_TYPE: precision,
            Attribute.CONVOLUTION_CONV_MODE: self.window.mode,
            Attribute.CONVOLUTION_SPATIAL_DIMS: len(self.window.stride),
            Attribute.CONVOLUTION_PRE_PADDINGS: self.window.pad_before,
            Attribute.CONVOLUTION_POST_PADDINGS: self.window.pad_after,
            Attribute.CONVOLUTION_FILTER_STRIDES: self.window.stride,
            Attribute.CONVOLUTION_DILATIONS: self.window.dilation,
        }
        kind, window, x, w, y, alpha, beta = _CONVOLUTION_ATTRIBUTES[self.direction]
        operation = Descriptor(api, kind, {x: described[self.x], w: described[self.w], y: described[self.y]})
        operation.set(window, Descriptor(api, DescriptorType.CONVOLUTION, settings).finalize())
        scalar = AttributeType.DOUBLE if precision is DataType.DOUBLE else AttributeType.FLOAT
        return operation.set(alpha, self.alpha, scalar).set(beta, self.beta, scalar).finalize()


@dataclass(frozen=True)
class Activation:
    """A function of one value. ReLU covers the leaky and clipped forms."""

    mode: PointwiseMode  # the forward one, also for a gradient
    slope: float = 0.0  # ReLU, below zero
    ceiling: float | None = None  # ReLU
    alpha: float = 1.0  # ELU

    def describe(self, api: Any, precision: DataType, *, backward: bool) -> Descriptor:
        mode = PointwiseMode[self.mode.name.replace("FWD", "BWD")] if backward else self.mode
        descriptor = _pointwise(api, mode, precision)
        if self.mode is PointwiseMode.RELU_FWD:
            descriptor.set(Attribute.POINTWISE_NAN_PROPAGATION, NanPropagation.PROPAGATE_NAN)
            descriptor.set(Attribute.POINTWISE_RELU_LOWER_CLIP, 0.0)
            descriptor.set(Attribute.POINTWISE_RELU_LOWER_CLIP_SLOPE, float(self.slope))
            if self.ceiling is not None:
                descriptor.set(Attribute.POINTWISE_RELU_UPPER_CLIP, float(self.ceiling))
        elif self.mode is PointwiseMode.ELU_FWD:
            descriptor.set(Attribute.POINTWISE_ELU_ALPHA, float(self.alpha))
        return descriptor.finalize()


@dataclass(frozen=True)
class Combine:
    """y = x + other or x * other, by `mode`. Axes of size 1 in `other` are broadcast."""

    mode: PointwiseMode
    x: Tensor
    other: Tensor
    y: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.other, self.y

    def describe(self, api: Any, described: Mapping[Tensor, Descriptor]) -> Descriptor:
        function = _pointwise(api, self.mode, self.y.layout.dtype.accumulator).finalize()
        attributes = {
            Attribute.OPERATION_POINTWISE_PW_DESCRIPTOR: function,
            Attribute.OPERATION_POINTWISE_XDESC: described[self.x],
            Attribute.OPERATION_POINTWISE_BDESC: described[self.other],
            Attribute.OPERATION_POINTWISE_YDESC: described[self.y],
        }
        return Descriptor(api, DescriptorType.OPERATION_POINTWISE, attributes).finalize()


@dataclass(frozen=True)
class Activate:
    """y = f(x)."""

    activation: Activation
    x: Tensor
    y: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.y

    def describe(self, api: Any, described: Mapping[Tensor, Descriptor]) -> Descriptor:
        function = self.activation.describe(api, self.y.layout.dtype.accumulator, backward=False)
        attributes = {
            Attribute.OPERATION_POINTWISE_PW_DESCRIPTOR: function,
            Attribute.OPERATION_POINTWISE_XDESC: described[self.x],
            Attribute.OPERATION_POINTWISE_YDESC: described[self.y],
        }
        return Descriptor(api, DescriptorType.OPERATION_POINTWISE, attributes).finalize()


@dataclass(frozen=True)
class ActivationGradient:
    """dx = dy * f'(x), where x is the activation's input. A leaky ReLU's output will do: it has x's sign."""

    activation: Activation
    x: Tensor
    dy: Tensor
    dx: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.dy, self.dx

    def describe(self, api: Any, described: Mapping[Tensor, Descriptor]) -> Descriptor:
        function = self.activation.describe(api, self.dx.layout.dtype.accumulator, backward=True)
        attributes = {
            Attribute.OPERATION_POINTWISE_PW_DESCRIPTOR: function,
            Attribute.OPERATION_POINTWISE_XDESC: described[self.x],
            Attribute.OPERATION_POINTWISE_DYDESC: described[self.dy],
            Attribute.OPERATION_POINTWISE_DXDESC: described[self.dx],
        }
        return Descriptor(api, DescriptorType.OPERATION_POINTWISE, attributes).finalize()


Operation: TypeAlias = Convolve | Combine | Activate | ActivationGradient


def _pointwise(api: Any, mode: PointwiseMode, precision: DataType) -> Descriptor:
    attributes = {Attribute.POINTWISE_MODE: mode, Attribute.POINTWISE_MATH_PREC: precision}
    return Descriptor(api, DescriptorType.POINTWISE, attributes)
