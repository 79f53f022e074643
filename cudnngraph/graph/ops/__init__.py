"""Every op, defined once: a frozen record with its shape rule, gradient rule and receptive field."""

from ..operands import ParameterSpec
from .arithmetic import Add, Broadcasting, Compare, Divide, Maximum, Minimum, Multiply, Subtract, Where
from .base import Op
from .convolution import Conv, Deconv, FullyConnected, Linear, RegionConv, Sliding
from .custom import Custom
from .elementwise import Activation, Clip, Detach, Dropout, Elementwise, Normal, Power, Scale
from .levelling import Levelling
from .normalising import BatchNorm, Softmax
from .picking import Crop, Expand, Pad, PadAxes, Repeat, Slice, Take
from .pooling import GlobalPool, Pool
from .products import Attention, MatMul
from .rearranging import Concat, Reshape, Split
from .reduction import Reduction
from .resizing import AdaptivePool, Interpolate, Resize, Upsample
from .sample_norms import GroupNorm, InstanceNorm, LayerNorm, SampleNorm
from .sized import ScaleBySize, Sized
from .stored import Constant, Parameter, Stored
from .transposing import Join, PixelShuffle, PixelUnshuffle, Transpose, View

_CONCRETE: tuple[type[Op], ...] = (
    Levelling,
    *(Conv, Deconv, RegionConv, FullyConnected),
    *(Activation, Scale, Elementwise, Power, Clip, Detach, Normal, Dropout),
    *(Add, Subtract, Multiply, Divide, Maximum, Minimum, Compare, Where),
    *(Reduction, GroupNorm, InstanceNorm, LayerNorm, Parameter, Constant),
    *(Concat, Split, Reshape, Pool, GlobalPool, Upsample, Softmax, BatchNorm, Custom),
    *(Pad, Crop, Resize, AdaptivePool, PixelShuffle, PixelUnshuffle, Attention),
    *(View, Transpose, Join, Slice, Take, PadAxes, Expand, Repeat, Interpolate, MatMul, ScaleBySize),
)
OPS = {op.kind: op for op in _CONCRETE}

__all__ = [
    "OPS",
    "Activation",
    "AdaptivePool",
    "Add",
    "Attention",
    "BatchNorm",
    "Broadcasting",
    "Clip",
    "Compare",
    "Concat",
    "Constant",
    "Conv",
    "Crop",
    "Custom",
    "Deconv",
    "Detach",
    "Divide",
    "Dropout",
    "Elementwise",
    "Expand",
    "FullyConnected",
    "GlobalPool",
    "GroupNorm",
    "InstanceNorm",
    "Interpolate",
    "Join",
    "LayerNorm",
    "Levelling",
    "Linear",
    "MatMul",
    "Maximum",
    "Minimum",
    "Multiply",
    "Normal",
    "Op",
    "Pad",
    "PadAxes",
    "Parameter",
    "ParameterSpec",
    "PixelShuffle",
    "PixelUnshuffle",
    "Pool",
    "Power",
    "Reduction",
    "RegionConv",
    "Repeat",
    "Reshape",
    "Resize",
    "SampleNorm",
    "Scale",
    "ScaleBySize",
    "Sized",
    "Slice",
    "Sliding",
    "Softmax",
    "Split",
    "Stored",
    "Subtract",
    "Take",
    "Transpose",
    "Upsample",
    "View",
    "Where",
]
