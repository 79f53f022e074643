"""The Builder's functions, reductions, norms of a sample, and stored values."""

from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, ShapeError, blaming
from ..core.wording import show_value
from ..graph import ops
from ..graph.ops.elementwise import PUBLIC_FUNCTIONS
from ..graph.ops.reduction import Scope
from ..interchange.arrays import real_array
from ..runtime.handle import using
from .layer import Layer
from .layer_methods import LayerMethods
from .value import Value


class ArithmeticMethods(LayerMethods):
    def elementwise(self, function: str, *, name: str | None = None) -> Layer:
        """Apply "exp", "log", "sqrt", "abs", "sin", "cos" or "erf" to each element."""
        if not isinstance(function, str) or function.lower() not in PUBLIC_FUNCTIONS:
            raise ArgumentError(
                f"elementwise: function must be one of {', '.join(PUBLIC_FUNCTIONS)}, not {show_value(function)}. "
                "Others are modes of b.activation."
            )
        return self._layer(ops.Elementwise, name, function=function)

    def clip(self, low: float | None = None, high: float | None = None, *, name: str | None = None) -> Layer:
        """Keep each element between the bounds. The gradient passes at a bound, and not beyond it."""
        return self._layer(ops.Clip, name, low=low, high=high)

    def reduce(self, mode: str, *, over: str, name: str | None = None) -> Layer:
        """Take the "mean", "sum" or "max" over "space", "channels" or a whole "sample".

        The reduced axes stay, with size 1. Equal maxima share the gradient.
        """
        with blaming(ops.Reduction.kind):
            scope = Scope.parse("over", over)
        return self._layer(ops.Reduction, name, mode=mode, over=scope)

    def group_norm(self, groups: int, *, eps: float = 1e-5, affine: bool = True, name: str | None = None) -> Layer:
        """Normalise each of `groups` runs of a sample's channels. `affine` gives each channel a weight and a bias."""
        return self._norm(ops.GroupNorm, name, affine, groups=groups, eps=eps)

    def instance_norm(self, *, eps: float = 1e-5, affine: bool = True, name: str | None = None) -> Layer:
        """Normalise each channel of each sample. `affine` gives each channel a weight and a bias."""
        return self._norm(ops.InstanceNorm, name, affine, eps=eps)

    def layer_norm(self, *, eps: float = 1e-5, affine: bool = True, name: str | None = None) -> Layer:
        """Normalise the channels of each pixel. `affine` gives each channel a weight and a bias."""
        return self._norm(ops.LayerNorm, name, affine, eps=eps)

    def normal(self, *, name: str | None = None) -> Layer:
        """Give standard normal noise shaped like the input in training, and zeros in inference. No gradient passes."""
        return self._layer(ops.Normal, name)

    def detach(self, *, name: str | None = None) -> Layer:
        """Give the input, and pass no gradient back."""
        return self._layer(ops.Detach, name)

    def parameter(self, array: Any, *, name: str | None = None) -> Value:
        """Make a learned value. `parameters`, `freeze` and `state_dict` know it by its name.

        Args:
            array: Its first values, in the Builder's layout, with the rank of what it meets and a batch of 1. An array
                of more than one pixel ties the network to its size.
        """
        return self._stored(ops.Parameter, name, array)

    def constant(self, array: Any, *, name: str | None = None) -> Value:
        """Make a fixed value from an array, as `parameter` takes it.

        It is saved with the network, and is in `state_dict` as a buffer is in PyTorch.
        """
        return self._stored(ops.Constant, name, array)

    def _norm(self, kind: type[ops.Op], name: str | None, affine: bool, **settings: Any) -> Layer:
        affine = checks.boolean(f"{kind.kind}: affine", affine)
        return self._layer(kind, name, weight=affine, bias=affine, **settings)

    def _stored(self, kind: type[ops.Stored], name: str | None, source: Any) -> Value:
        with blaming(kind.kind if name is None else f'{kind.kind} "{name}"'):
            array = real_array("its array", source)
            if not 2 <= array.ndim <= checks.MAX_SPATIAL_AXES + 2 or self.layout.to_nchw(array.shape)[0] != 1:
                example = self.layout.from_nchw((1, 8, 1, 1))
                raise ShapeError(
                    f"its array has shape {array.shape}, but needs the rank of what it meets and a batch of 1, "
                    f"such as {example} for the 8 channels of an image."
                )
            with np.errstate(over="ignore"):
                array = array.transpose(np.argsort(self.layout.axes(array.ndim))).astype(self.dtype.master.storage)
            if kind is ops.Parameter and not np.isfinite(array).all():
                raise ArgumentError(f"its array must be finite in {self.dtype.master}, or no step could be taken.")
        value: Value = self._layer(kind, name, dims=array.shape)()
        with using(self._weights.handle):
            self._weights.draw_missing({value.name: self._specs[value.name][0]}, self.dtype, {value.name: array})
        return value

    def _operate(self, op: ops.Op, *values: Value) -> Value:
        x = values[0]  # the Builder's flags may have changed since it was made
        result: Value = Layer(self, self._names.claim(None, op.kind), op, x._layout, x._slot.dtype)(*values)
        return result
