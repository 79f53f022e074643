"""One convolution of channels-last arrays, as an engine is asked for it."""

from dataclasses import dataclass
from typing import NamedTuple

from ....core.checks import Dims
from ....core.flags import ActivationMode, DataType
from ....core.geometry import Window
from ....graph.activations import IDENTITY, Activation
from ..arguments import Address
from ..nvidia.problem import Pass


@dataclass(frozen=True)
class Convolution:
    """A cross-correlation from x to y over 2 or 3 axes, with `after` as its trailing padding."""

    dtype: DataType
    batch: int
    channels: int
    filters: int
    groups: int
    window: Window
    after: Dims

    @property
    def x_dims(self) -> Dims:
        return (self.batch, self.channels, *self.window.input)

    @property
    def w_dims(self) -> Dims:
        return (self.filters, self.channels // self.groups, *self.window.kernel)

    @property
    def y_dims(self) -> Dims:
        return (self.batch, self.filters, *self.window.output)


@dataclass(frozen=True)
class Fusion:
    """What the engine does to the result before it stores it, as a slice of `pitch` channels."""

    pitch: int
    alignment: int  # of the slice, in bytes
    bias: bool = False
    addends: int = 0
    activation: Activation = IDENTITY
    gradient: bool = False  # the activation's slope multiplies the result

    @property
    def is_classic(self) -> bool:
        """A bias and at most a ReLU. cuDNN has precompiled engines for that, if the bias has the result's type."""
        return self.bias and not self.addends and self.activation.mode in (ActivationMode.IDENTITY, ActivationMode.RELU)


@dataclass(frozen=True)
class Problem:
    direction: Pass
    convolution: Convolution
    accumulates: bool = False
    fusion: Fusion | None = None


class Operands(NamedTuple):
    x: Address
    w: Address
    y: Address
    fused: tuple[Address, ...] = ()  # whichever there are of the bias, the addends and the activated values
