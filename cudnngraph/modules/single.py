"""Modules of one convolution."""

from typing import Any

from ..builder import Builder, Value
from ..builder.layer_methods import Padding, Sizes
from ..core.errors import blaming
from .module import Module


class OutputModule(Module):
    """A module of one convolution, named `name.0`, with no activation."""

    _activates = False

    def __init__(
        self,
        b: Builder,
        channels: int,
        kernel: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(b, name)
        with blaming(self._title):
            self.conv = b.conv(channels, kernel, stride=stride, padding=padding, dilation=dilation, name="0")
        self.activation = b.activation() if self._activates else None

    def call(self, x: Value) -> Any:
        return self.activation(self.conv(x)) if self.activation else self.conv(x)


class VanillaModule(OutputModule):
    """A module of one convolution, named `name.0`, and then the Builder's activation."""

    _activates = True
