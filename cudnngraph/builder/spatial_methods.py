"""The Builder's layers that change the size of an image, or let its pixels meet."""

from collections.abc import Sequence

from ..graph import ops
from .layer import Layer
from .layer_methods import LayerMethods, Sizes


class SpatialMethods(LayerMethods):
    def pad(
        self, padding: int | Sequence[int | Sequence[int]], mode: str = "zeros", *, name: str | None = None
    ) -> Layer:
        """Pad the spatial axes, or crop them by a negative amount. Where an axis has both, the crop comes first.

        Args:
            padding: One number, or for each axis a number or a (before, after) pair. It cannot be "same".
            mode: "zeros", "reflect", "replicate" or "circular". A reflection adds at most one row less than the axis
                has, and circular padding at most as many as it has.
        """
        return self._layer(ops.Pad, name, padding=padding, mode=mode)

    def crop(self, *, name: str | None = None) -> Layer:
        """Keep the centre of `x` at the spatial size of `other`. Call it as `layer(x, like=other)`.

        An odd row is dropped after.
        """
        return self._layer(ops.Crop, name)

    def resize(self, mode: str = "linear", *, align_corners: bool = False, name: str | None = None) -> Layer:
        """Bring `x` to the spatial size of `other`, as PyTorch's `interpolate` does. Call it as `layer(x, like=other)`.

        It goes up or down by any ratio. The mode is "nearest", "linear" or "cubic", for any number of axes.
        """
        return self._layer(ops.Resize, name, mode=mode, align_corners=align_corners)

    def adaptive_pool(self, size: Sizes, *, mode: str | None = None, name: str | None = None) -> Layer:
        """Pool any input to `size`, with PyTorch's windows. By default the mode is the Builder's `pooling_mode`."""
        return self._pooling(ops.AdaptivePool, name, mode, size=size)

    def pixel_shuffle(self, factor: Sizes, *, name: str | None = None) -> Layer:
        """Enlarge by `factor`, making each run of channels a block of pixels in one channel."""
        return self._layer(ops.PixelShuffle, name, factor=factor)

    def pixel_unshuffle(self, factor: Sizes, *, name: str | None = None) -> Layer:
        """Shrink by `factor`, making each block of pixels a run of channels."""
        return self._layer(ops.PixelUnshuffle, name, factor=factor)

    def attention(self, heads: int = 1, *, name: str | None = None) -> Layer:
        """Let each pixel of a query attend to every pixel of a key. Call it as `layer(query, key, value)`.

        The query and key have the same channels, and the key and value the same size. The output has the size of the
        query and the channels of the value. A head is a run of channels, and the scale is 1 / sqrt(channels of a head).
        The layer has no weights, so project with 1x1 convolutions:

        ```python
        query, key, value = b.split(3)(b.conv(24, 1)(x))
        y = x + b.conv(4, 1)(b.attention(heads=2)(query, key, value))
        ```

        Attend at the low levels of a network. There are samples x heads x query pixels x key pixels scores, and more
        than 2^30 are refused: one head on one 128x128 sample makes 1 GiB of them in float32. The layer keeps one such
        array for its backward pass, and uses up to two more while it runs.
        """
        return self._layer(ops.Attention, name, heads=heads)
