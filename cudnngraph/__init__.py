"""Build, autotune and train convolutional encoder/decoders on cuDNN, or on SIMD kernels where there is no GPU."""

import typing

from .backends.registry import devices
from .builder import Builder, Layer, Value
from .builder.filters import draw_feature_maps, draw_filters, rescale_filters, swap_rgb
from .core.descriptors import ConvolutionDescriptor, FilterDescriptor, TensorDescriptor
from .core.errors import (
    ArgumentError,
    DeviceError,
    DivergenceError,
    Error,
    FileError,
    FormatError,
    OutOfMemoryError,
    ShapeError,
    StateError,
    UnsupportedError,
)
from .core.flags import ActivationMode, BatchNormMode, ConvMode, DataType, Layout, Math, PoolingMode
from .core.version import VERSION as __version__
from .data.images import read_image, read_stack, write_image
from .data.masks import read_mask
from .graph.losses import L1, MSE, SSIM, BinaryCrossEntropy, CrossEntropy, Dice, Focal, Huber, Loss
from .graph.optimizers import SGD, AdaGrad, Adam, AdamW, Optimizer, RMSProp
from .graph.schedules import Cosine, StepDecay, Warmup
from .modules import (
    CompressionModule,
    DecompressionModule,
    Module,
    Network,
    NeutralModule,
    OutputModule,
    VanillaModule,
    from_torch,
    load,
    load_darknet,
    load_onnx,
)
from .runtime.handle import Handle
from .runtime.tensor import Tensor
from .runtime.weights import Parameter
from .training.callbacks import Checkpoint, EarlyStopping
from .training.log import CsvLog

if typing.TYPE_CHECKING:
    from .tasks.python import Run, train
else:

    def __getattr__(name: str) -> object:
        """The tasks are imported when they are first used, so that other programs start sooner."""
        if name not in ("Run", "train"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .tasks import python

        return getattr(python, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "L1",
    "MSE",
    "SGD",
    "SSIM",
    "ActivationMode",
    "AdaGrad",
    "Adam",
    "AdamW",
    "ArgumentError",
    "BatchNormMode",
    "BinaryCrossEntropy",
    "Builder",
    "Checkpoint",
    "CompressionModule",
    "ConvMode",
    "ConvolutionDescriptor",
    "Cosine",
    "CrossEntropy",
    "CsvLog",
    "DataType",
    "DecompressionModule",
    "DeviceError",
    "Dice",
    "DivergenceError",
    "EarlyStopping",
    "Error",
    "FileError",
    "FilterDescriptor",
    "Focal",
    "FormatError",
    "Handle",
    "Huber",
    "Layer",
    "Layout",
    "Loss",
    "Math",
    "Module",
    "Network",
    "NeutralModule",
    "Optimizer",
    "OutOfMemoryError",
    "OutputModule",
    "Parameter",
    "PoolingMode",
    "RMSProp",
    "Run",
    "ShapeError",
    "StateError",
    "StepDecay",
    "Tensor",
    "TensorDescriptor",
    "UnsupportedError",
    "Value",
    "VanillaModule",
    "Warmup",
    "__version__",
    "devices",
    "draw_feature_maps",
    "draw_filters",
    "from_torch",
    "load",
    "load_darknet",
    "load_onnx",
    "read_image",
    "read_mask",
    "read_stack",
    "rescale_filters",
    "swap_rgb",
    "train",
    "write_image",
]
