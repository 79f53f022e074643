"""The Builder: where tensors, descriptors, inputs and layers come from."""

import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import checks
from ..core.descriptors import ConvolutionDescriptor, FilterDescriptor, TensorDescriptor
from ..core.errors import blaming
from ..core.wording import show_value
from ..runtime.handle import Handle
from ..runtime.manners import Unique
from ..runtime.tensor import Tensor
from ..runtime.weights import Weights
from ..system.memory import DRAWN_BYTES, SMALLER_DATA, require_room
from .arithmetic_methods import ArithmeticMethods
from .block import input_value
from .layer_methods import Padding, Sizes
from .settings import parse_flag
from .spatial_methods import SpatialMethods
from .value import Value


class Builder(ArithmeticMethods, SpatialMethods, Unique):
    """A Builder makes inputs, layers and tensors on one device.

    The methods that make layers infer the input channels. They take a size, such as `kernel` or `stride`, as one int or
    as one for each spatial axis. Their `padding` also takes a (before, after) pair for each axis, or "same", which puts
    any odd row after. Names default to `conv`, `conv_1` and so on. They are unique on a Builder, and contain none of
    `# : + [ ]`.

    Args:
        handle: A `Handle`, or the name of a device to open one on.
        seed: Decides the first weights, random tensors, dropout and shuffling. By default it is random.
        **flags: Values for the attributes of the same names, such as `layout="NHWC"`. A flag is read when something is
            made, so a change affects only what comes after. Strings may be in any letter case.
    """

    def __init__(self, handle: Handle | str = "auto", *, seed: int | None = None, **flags: Any) -> None:
        for name, value in flags.items():
            setattr(self, name, parse_flag(name, value))
        seed = secrets.randbits(63) if seed is None else checks.integer("seed", seed, 0, 2**64 - 1)
        super().__init__(Weights(handle if isinstance(handle, Handle) else Handle(handle), seed))
        self._random = np.random.default_rng(seed)

    @property
    def handle(self) -> Handle:
        """The device that everything from this Builder lives on."""
        return self._weights.handle

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self._weights.seed

    def tensor(self, source: Any) -> Tensor:
        """Make a tensor: zeros from a tuple of dims or a descriptor, or else a copy of an array or nested lists."""
        if isinstance(source, TensorDescriptor):
            return Tensor(self.handle, source)
        if isinstance(source, FilterDescriptor):
            return Tensor(self.handle, TensorDescriptor(source.dims, dtype=source.dtype))
        if isinstance(source, tuple):
            return Tensor(self.handle, self.tensor_descriptor(source))
        with blaming("b.tensor"):
            values = self.handle._backend.source("b.tensor's argument, unless it is a tuple of dims,", source)
            tensor = Tensor(self.handle, self.tensor_descriptor(values.shape))
            tensor.copy_from(values)
        return tensor

    def random_tensor(self, dims: Sequence[int], mean: float = 0, std: float = 1) -> Tensor:
        """Make a tensor of normal noise, drawn from the Builder's seed."""
        mean, std = checks.real("mean", mean), checks.non_negative("std", std)
        with blaming("random_tensor"):
            tensor = Tensor(self.handle, self.tensor_descriptor(dims))
            require_room("drawing it", DRAWN_BYTES * math.prod(tensor.shape), SMALLER_DATA)
            tensor.copy_from(self._random.normal(mean, std, tensor.shape))
        return tensor

    def input(self, dims: Sequence[int], *, grad: bool = False, name: str | None = None) -> Value:
        """Make a value where data enters a network.

        Args:
            dims: The batch, the channels and up to three spatial axes, in the order of the layout.
            grad: Whether a network computes the gradient of this input, `dx`.
        """
        descriptor, grad = self.tensor_descriptor(dims), checks.boolean("grad", grad)
        input_value(self, descriptor, "the input")  # a refusal must not use up the name
        return input_value(self, descriptor, self._names.claim(name, "input"), grad)

    def tensor_descriptor(self, dims: Sequence[int]) -> TensorDescriptor:
        """Describe a tensor in the Builder's layout and dtype."""
        return TensorDescriptor(dims, self.layout, self.dtype)  # type: ignore[arg-type]

    def filter_descriptor(self, dims: Sequence[int]) -> FilterDescriptor:
        """Describe a convolution's weights, (out, in / groups, *kernel), in the Builder's dtype."""
        return FilterDescriptor(dims, self.layout, self.dtype)  # type: ignore[arg-type]

    def convolution_descriptor(
        self, padding: Padding, stride: Sizes, dilation: Sizes, groups: int = 1
    ) -> ConvolutionDescriptor:
        """Describe a convolution under the Builder's `conv_mode`, `math` and `dtype`."""
        sizes: tuple[Any, ...] = (padding, stride, dilation, groups)
        return ConvolutionDescriptor(*sizes, mode=self.conv_mode, math=self.math, dtype=self.dtype)  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"Builder({show_value(self.handle.device)}, seed={self.seed}, layout={self.layout}, dtype={self.dtype})"
