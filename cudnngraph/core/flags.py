"""The Builder's flags. Each takes a member or its string, in any letter case."""

from enum import StrEnum
from typing import Any, Self

import numpy as np

from .checks import Dims
from .errors import ArgumentError
from .lazy import cached_property
from .wording import show_value


class Flag(StrEnum):
    @classmethod
    def parse(cls, name: str, value: Any) -> Self:
        if type(value) is cls:
            return value
        for member in cls:
            if isinstance(value, str) and value.lower() == member.lower():
                return member
        raise ArgumentError(f"{name} must be one of {', '.join(cls)}, not {show_value(value)}.")


class Layout(Flag):
    """The order of a tensor's axes is "NCHW", "NHWC" or "CHWN". H and W stand for any one to three spatial axes."""

    NCHW = "NCHW"
    NHWC = "NHWC"
    CHWN = "CHWN"

    def axes(self, rank: int) -> Dims:
        """For each stored axis, its place in NCHW, the library's own order. Without spatial axes, all are alike."""
        if rank < 3 or self is Layout.NCHW:
            return tuple(range(rank))
        spatial = range(2, rank)
        return (0, *spatial, 1) if self is Layout.NHWC else (1, *spatial, 0)

    def from_nchw(self, dims: Dims) -> Dims:
        return tuple(dims[axis] for axis in self.axes(len(dims)))

    def to_nchw(self, shape: Dims) -> Dims:
        axes = self.axes(len(shape))
        return tuple(shape[axes.index(axis)] for axis in range(len(shape)))

    def batch_axis(self, rank: int) -> int:
        return self.axes(rank).index(0)

    def channel_axis(self, rank: int) -> int:
        return self.axes(rank).index(1)


class DataType(Flag):
    """The type of a tensor's elements is "float32", "float64", "float16" or "bfloat16".

    A network in 16 bits needs `cuda`. Its weights, sums and statistics are in float32, and only the value that a layer
    gives is rounded. "int32" and "int64" are for labels and counters only.
    """

    FLOAT32 = "float32"
    FLOAT64 = "float64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT32 = "int32"
    INT64 = "int64"

    @classmethod
    def parse(cls, name: str, value: Any) -> Self:
        if isinstance(value, type) and issubclass(value, np.number):
            value = value.__name__
        return super().parse(name, value.name if isinstance(value, np.dtype) else value)

    @classmethod
    def parse_real(cls, name: str, value: Any) -> Self:
        dtype = cls.parse(name, value)
        if not dtype.is_real:
            raise ArgumentError(f"{name} must be float32, float64, float16 or bfloat16, not {dtype}.")
        return dtype

    @cached_property
    def is_real(self) -> bool:
        return "float" in self

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type that holds the bits; NumPy has no bfloat16."""
        return np.dtype("uint16" if self is DataType.BFLOAT16 else self.value)

    @cached_property
    def itemsize(self) -> int:
        return self.storage.itemsize

    @cached_property
    def master(self) -> "DataType":
        """The type of weights, sums and losses in a network of this type."""
        return DataType.FLOAT64 if self is DataType.FLOAT64 else DataType.FLOAT32


class ConvMode(Flag):
    """A "convolution" flips its kernel. A "cross_correlation" does not, and is what PyTorch computes."""

    CROSS_CORRELATION = "cross_correlation"
    CONVOLUTION = "convolution"


class Math(Flag):
    """How far the convolutions and dense layers of a float32 network may round their factors.

    "default" allows TF32 on a GPU, and "strict" allows no rounding.

    "bfloat16" lets a `cpu` with AVX-512 BF16 round to the nearest bfloat16, which moves results by about 0.2% of their
    size in each layer. Sums, activations, weights and the optimizer stay in float32, so no loss scale is needed. These
    kernels take workspace for a rounded copy of their input. They do not serve depthwise or region convolutions, nor
    the weight gradient of a single sample. On any other device the flag is the same as "default".
    """

    DEFAULT = "default"
    STRICT = "strict"
    BFLOAT16 = "bfloat16"


class ActivationMode(Flag):
    """The activation functions. `c` is the `coefficient` of `Builder.activation`.

    | Mode | Function | Default `c` |
    |---|---|---|
    | `identity`, `relu`, `sigmoid`, `tanh` | As named | |
    | `leaky` | `x` above 0, else `c * x` | 0.01 |
    | `clipped_relu` | `x` clipped to 0 and `c` | 6 |
    | `elu` | `x` above 0, else `c * (exp(x) - 1)` | 1 |
    | `silu` | `x * sigmoid(x)` | |
    | `gelu`, `gelu_tanh` | `x` times the normal distribution function, exact or by way of `tanh` | |
    | `softplus` | `log(1 + exp(x))`, and `x` itself above 20 | |
    | `mish` | `x * tanh(softplus(x))` | |
    | `hard_sigmoid` | `x / 6 + 1 / 2`, clipped to 0 and 1 | |
    | `hard_swish` | `x * hard_sigmoid(x)` | |
    | `prelu` | `leaky` with a slope that each channel learns, starting at `c` | 0.25 |
    | `threshold` | `above * x` where `x > threshold`, else `below * x` | 0.01 |

    `prelu` matches PyTorch's `PReLU(channels)`, and not `PReLU()`. Under `threshold`, each channel learns `above`,
    `threshold` and `below`, from 1, 0 and `c`. A step has no true gradient with respect to its threshold, so that gets
    the sum of `dy`.
    """

    IDENTITY = "identity"
    RELU = "relu"
    LEAKY = "leaky"
    CLIPPED_RELU = "clipped_relu"
    ELU = "elu"
    SIGMOID = "sigmoid"
    TANH = "tanh"
    SILU = "silu"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"
    SOFTPLUS = "softplus"
    MISH = "mish"
    HARD_SWISH = "hard_swish"
    HARD_SIGMOID = "hard_sigmoid"
    PRELU = "prelu"
    THRESHOLD = "threshold"


class PoolingMode(Flag):
    """A window is pooled by "max", "average_exclude_padding" or "average_include_padding"."""

    AVERAGE_EXCLUDE_PADDING = "average_exclude_padding"
    AVERAGE_INCLUDE_PADDING = "average_include_padding"
    MAX = "max"


class BatchNormMode(Flag):
    """A "spatial" batch norm has statistics for each channel, and a "per_activation" one for each element."""

    SPATIAL = "spatial"
    PER_ACTIVATION = "per_activation"


class Direction(Flag):
    """The three passes of a convolution layer, under cuDNN's names; and the schedule of a whole step."""

    FORWARD = "forward"
    BACKWARD_DATA = "backward_data"
    BACKWARD_FILTER = "backward_filter"
    TRAIN_STEP = "train_step"
