"""The Builder's layer constructors."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ..core import checks
from ..core.errors import ArgumentError, blaming
from ..core.wording import show_value
from ..graph import ops
from ..graph.losses import custom_name
from .layer import Layer
from .registry import Registry
from .settings import Flags

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


class LayerMethods(Flags, Registry):
    """The layers that most networks are made of."""

    def conv(
        self,
        channels: int,
        kernel: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        ceil_mode: bool = False,
        binary: bool = False,
        share: Layer | None = None,
        name: str | None = None,
    ) -> Layer:
        """Convolve with weights of shape (out, in / groups, *kernel).

        An axis of size n comes out as `(n + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1`.

        Args:
            ceil_mode: Rounds the output size up, by extra zeros after the input.
            binary: Convolves with each filter's mean magnitude where a weight is above 0, and with its negative
                elsewhere. The gradient goes unchanged to the real weights, which are the ones trained and saved.
            share: Another convolution or deconvolution whose weight this one uses. The bias is its own.
        """
        window = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._layer(
            ops.Conv, name, share, channels=channels, bias=bias, ceil_mode=ceil_mode, binary=binary, **window
        )

    def deconv(
        self,
        channels: int,
        kernel: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        output_padding: Sizes = 0,
        share: Layer | None = None,
        name: str | None = None,
    ) -> Layer:
        """Apply a transposed convolution, with weights of shape (in, out / groups, *kernel).

        An axis of size n comes out as `(n - 1) * stride - 2 * padding + (kernel - 1) * dilation + 1 + output_padding`.
        Called as `layer(x, like=skip)`, it takes the spatial size of `skip`, at every input size.

        Args:
            share: As for `conv`.
        """
        window = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._layer(
            ops.Deconv, name, share, channels=channels, bias=bias, output_padding=output_padding, **window
        )

    def region_conv(
        self, channels: int, kernel: Sizes, *, dilation: Sizes = 1, bias: bool = True, name: str | None = None
    ) -> Layer:
        """Convolve only where a mask is nonzero, and give exactly 0 elsewhere. Call it as `layer(x, mask)`.

        The kernel is odd, and the output has the size of `x`. The mask has one channel for each sample, may be empty,
        and may change at every step. It gets no gradient, but an inactive pixel that feeds an active one does.
        """
        return self._layer(
            ops.RegionConv, name, channels=channels, kernel=kernel, dilation=dilation, bias=bias, padding="same"
        )

    def dense(self, features: int, *, bias: bool = True, name: str | None = None) -> Layer:
        """Flatten each sample in CHW order and apply a fully connected layer, which gives (batch, features)."""
        return self._layer(ops.FullyConnected, name, channels=features, bias=bias)

    def concat(self, *, name: str | None = None) -> Layer:
        """Join the inputs along the channels."""
        return self._layer(ops.Concat, name)

    def split(self, parts_or_sizes: Sizes, *, name: str | None = None) -> Layer:
        """Cut the channels into a list of values: of those sizes, or that many equal parts.

        Of equal parts, the last takes the remainder.
        """
        if not checks.is_sequence(parts_or_sizes):
            checks.integer("split: parts", parts_or_sizes, most=checks.MAX_BRANCHES)
        return self._layer(ops.Split, name, parts=parts_or_sizes)

    def add(self, *, name: str | None = None) -> Layer:
        """Sum two or more inputs, which broadcast as under a `Value`'s operators."""
        return self._layer(ops.Add, name)

    def multiply(self, *, name: str | None = None) -> Layer:
        """Multiply two inputs, which broadcast as under a `Value`'s operators."""
        return self._layer(ops.Multiply, name)

    def scale(
        self, factor: float | Sequence[float], shift: float | Sequence[float] = 0, *, name: str | None = None
    ) -> Layer:
        """Compute `factor * x + shift`. Each constant is one number, or one for each channel."""
        return self._layer(ops.Scale, name, factor=factor, shift=shift)

    def reshape(self, dims_of_a_sample: Sequence[int], *, name: str | None = None) -> Layer:
        """Give each sample new dims, in the layout's order. Elements keep their CHW order in any layout."""
        sample = list(checks.dims("dims_of_a_sample", dims_of_a_sample))
        sample.insert(self.layout.batch_axis(len(sample) + 1), 1)
        return self._layer(ops.Reshape, name, sample=self.layout.to_nchw(tuple(sample))[1:])

    def activation(
        self, mode: str | None = None, coefficient: float | None = None, *, name: str | None = None
    ) -> Layer:
        """Apply an activation function to each element.

        Args:
            mode: An [`ActivationMode`][cudnngraph.ActivationMode]. By default it is the Builder's `activation_mode`.
            coefficient: The slope, the ceiling or ELU's alpha, for the modes that have one.
        """
        return self._layer(
            ops.Activation, name, mode=self.activation_mode if mode is None else mode, coefficient=coefficient
        )

    def softmax(self, *, over: str = "channels", name: str | None = None) -> Layer:
        """Take the softmax over the "channels" of each pixel, or over all of a "sample"."""
        return self._layer(ops.Softmax, name, over=over)

    def pool(
        self,
        window: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = 0,
        mode: str | None = None,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> Layer:
        """Pool each window. By default the stride is the window, and the mode is the Builder's `pooling_mode`."""
        stride = window if stride is None else stride
        return self._pooling(ops.Pool, name, mode, window=window, stride=stride, padding=padding, ceil_mode=ceil_mode)

    def global_pool(self, *, mode: str | None = None, name: str | None = None) -> Layer:
        """Pool each channel to one pixel: its mean, unless `mode` or the Builder's `pooling_mode` is "max"."""
        return self._pooling(ops.GlobalPool, name, mode)

    def upsample(self, factor: Sizes, mode: str = "nearest", *, name: str | None = None) -> Layer:
        """Enlarge by a whole factor. The mode is "nearest", or "bilinear" as PyTorch's with `align_corners=False`."""
        return self._layer(ops.Upsample, name, factor=factor, mode=mode)

    def batch_norm(self, *, eps: float = 1e-5, momentum: float = 0.1, name: str | None = None) -> Layer:
        """Normalise over the batch, as the Builder's `batch_norm_mode` says. Running statistics are as in PyTorch."""
        return self._layer(ops.BatchNorm, name, mode=self.batch_norm_mode, eps=eps, momentum=momentum)

    def dropout(self, rate: float, *, whole_channels: bool = False, name: str | None = None) -> Layer:
        """In training, zero that share of the elements, or of each sample's channels, and scale up the rest."""
        return self._layer(ops.Dropout, name, rate=rate, whole_channels=whole_channels)

    def custom(self, operation: Any, *, name: str | None = None) -> Layer:
        """Run your own operation on the host, on NumPy arrays in the Builder's layout.

        ```python
        class Square:
            def forward(self, x):
                return x**2

            def backward(self, dy, x):
                return 2 * x * dy

        y = b.custom(Square())(x)
        ```

        Args:
            operation: It has `forward(*xs)` and `backward(dy, *xs)`, which gives a list if there are several inputs. If
                the output is not shaped like the first input, it also has `output_shape(*shapes)`. A model file stores
                only its `name` attribute, by default the name of its class.
        """
        return self._layer(ops.Custom, name, name=custom_name(operation), layout=self.layout, code=operation)

    def _pooling(self, kind: type[ops.Op], name: str | None, mode: str | None, **settings: Any) -> Layer:
        mode = self.pooling_mode if mode is None else mode
        return self._layer(kind, name, mode=mode, propagate_nan=self.propagate_nan, **settings)

    def _layer(self, kind: type[ops.Op], name: str | None, /, share: Layer | None = None, **settings: Any) -> Layer:
        if issubclass(kind, ops.Linear):
            settings |= {"math": self.math, "deterministic": self.deterministic}
        if issubclass(kind, ops.Sliding):
            settings["mode"] = self.conv_mode
        with blaming(kind.kind if name is None else f'{kind.kind} "{name}"'):
            op, shares = kind(**settings), None if share is None else self._weight_owner(share)
            return Layer(self, self._names.claim(name, kind.kind), op, self.layout, self.dtype, shares)

    def _weight_owner(self, layer: object) -> str:
        if not (isinstance(layer, Layer) and isinstance(layer._op, ops.Sliding) and layer.builder is self):
            raise ArgumentError(
                f"share= takes a convolution or deconvolution of the same Builder, not {show_value(layer)}."
            )
        if layer._dtype is not self.dtype:
            raise ArgumentError(f'share= needs one dtype, but "{layer.name}" is {layer._dtype}.')
        return layer._shares or layer.name
