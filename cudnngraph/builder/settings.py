"""A Builder's flags, as attributes that check what they are given."""

from collections.abc import Callable
from typing import Any

from ..core import checks
from ..core.errors import ArgumentError
from ..core.flags import ActivationMode, BatchNormMode, ConvMode, DataType, Layout, Math, PoolingMode

FLAGS: dict[str, Callable[[str, Any], Any]] = {
    "layout": Layout.parse,
    "dtype": DataType.parse_real,
    "conv_mode": ConvMode.parse,
    "math": Math.parse,
    "activation_mode": ActivationMode.parse,
    "pooling_mode": PoolingMode.parse,
    "batch_norm_mode": BatchNormMode.parse,
    "propagate_nan": checks.boolean,
    "deterministic": checks.boolean,
}


class Flags:
    """Each is read when something is created, so changing one affects only what comes after."""

    layout = Layout.NCHW
    """The order of the axes in dims and arrays. A network has one layout."""
    dtype = DataType.FLOAT32
    """The type of the activations. A network has one dtype."""
    conv_mode = ConvMode.CROSS_CORRELATION
    """Whether convolutions flip their kernels."""
    math = Math.DEFAULT
    """How far convolutions and dense layers may round their factors."""
    activation_mode = ActivationMode.LEAKY
    """The activation of modules, and the default of `activation`."""
    pooling_mode = PoolingMode.AVERAGE_EXCLUDE_PADDING
    """The default mode of the pooling layers."""
    batch_norm_mode = BatchNormMode.SPATIAL
    """What the statistics of `batch_norm` are taken over."""
    propagate_nan = True
    """If False, max pooling passes over NaN."""
    deterministic = False
    """If True, only deterministic algorithms are used, and they are chosen by rule and not by timing."""

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value if name.startswith("_") else parse_flag(name, value))


def parse_flag(name: str, value: Any) -> Any:
    if name not in FLAGS:
        raise ArgumentError(f'there is no flag "{name}". The flags are {", ".join(FLAGS)}.')
    return FLAGS[name](name, value)
