"""The ready-made networks."""

from collections.abc import Sequence

import numpy as np

from ..builder import Builder, Layer, Value
from ..builder.filters import rescale_filters
from ..builder.layer_methods import Sizes
from ..data.levels import Levels
from ..modules import CompressionModule, DecompressionModule, Module, NeutralModule, OutputModule
from .voxels import windows

LEAST_SIDE = 16  # of an image, for four halvings
# Adam moves every weight at about the same pace, so those that start below He's scale are learned sooner.
START_SCALE, LAST_SCALE = 0.5, 0.1


class Residual(Module):
    """x + convolution(parallel dilated convolutions of x). It starts near the identity, and needs no batch norm."""

    def __init__(self, b: Builder, width: int, name: str, kernel: Sizes = 3, dropout: float = 0.0) -> None:
        super().__init__(b, name)
        self.look = NeutralModule(b, [width // 2, width // 2], kernel, name="look")
        self.mix = OutputModule(b, width, kernel, padding=(np.array(kernel) // 2).tolist(), name="mix")
        self.drop = b.dropout(dropout, whole_channels=True) if dropout else None
        self.add = b.add()

    def call(self, x: Value) -> Value:
        h = self.look(x)
        y: Value = self.add(x, self.mix(self.drop(h) if self.drop else h))
        for branch in self.look.branches:
            rescale_filters(branch, START_SCALE)
        rescale_filters(self.mix.conv, START_SCALE * LAST_SCALE)
        return y


def standardised(b: Builder, x: Value, levels: Levels) -> Value:
    y: Value = b.scale((1 / levels.spread).tolist(), (-levels.mean / levels.spread).tolist(), name="standardised")(x)
    return y


def unet(
    b: Builder,
    x: Value,
    widths: Sequence[int],
    depths: Sequence[int],
    channels: int,
    voxel: Sequence[float] | None = None,
    dropout: float = 0.0,
) -> Value:
    """`widths` and `depths` give each level's channels and residual blocks on each way, from full size down."""
    kernels, strides = windows(voxel, len(widths))
    h = NeutralModule(b, [widths[0] // 2] * 2, kernels[0], name="stem")(x)
    skips = []
    for level, (width, stride) in enumerate(zip(widths[1:], strides, strict=False)):
        skips.append(_residuals(b, h, depths[level], f"encode{level}", kernels[level], dropout))
        h = _scaled(b.conv(width, stride, stride=stride, name=f"down{level}"), START_SCALE, skips[-1])
    h = _residuals(b, h, depths[-1], "middle", dropout=dropout)
    for level, skip in reversed(list(enumerate(skips))):
        up = b.deconv(widths[level], strides[level], stride=strides[level], name=f"up{level}")
        h = b.add()(_scaled(up, START_SCALE, h, like=skip), skip)
        h = _residuals(b, h, depths[level], f"decode{level}", kernels[level], dropout)
    return _head(b, b.activation()(h), channels)


def autoencoder(b: Builder, x: Value, widths: Sequence[int], depths: Sequence[int], code_channels: int) -> Value:
    """All passes through the value "code", which is halved once for each width."""
    h, sizes = x, []
    for level, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        sizes.append(h)
        h = CompressionModule(b, [width // 2] * 2, kernel=4, name=f"down{level}")(h)
        h = _residuals(b, h, depth, f"encode{level}")
    h = OutputModule(b, code_channels, 3, padding=1, name="code")(h)
    h = NeutralModule(b, [widths[-1] // 2] * 2, name="expand")(h)
    for level, size in reversed(list(enumerate(sizes))):
        h = _residuals(b, h, depths[level], f"decode{level}")
        width = widths[level - 1] if level else 16
        h = DecompressionModule(b, [width // 2] * 2, kernel=4, name=f"up{level}")(h, like=size)
    return _head(b, h, x.shape[1])


def classifier(b: Builder, x: Value, widths: Sequence[int], depths: Sequence[int], classes: int) -> Value:
    """Each width is a stage, at half the size of the one before."""
    h = x
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for index in range(depth):
            h = NeutralModule(b, [width // 2] * 2, name=f"stage{stage}_{index}")(h)
            if index == depth - 1 and stage < len(widths) - 1:
                h = b.pool(2, mode="max", ceil_mode=True)(h)
            h = b.batch_norm()(h)
    y: Value = b.dense(classes, name="logits")(b.dropout(0.1)(b.global_pool()(h)))
    return y


def _residuals(b: Builder, h: Value, count: int, name: str, kernel: Sizes = 3, dropout: float = 0.0) -> Value:
    for index in range(count):
        h = Residual(b, h.shape[1], f"{name}_{index}", kernel, dropout)(h)
    return h


def _head(b: Builder, h: Value, channels: int) -> Value:
    return _scaled(b.conv(channels, 3, padding=1, name="head"), LAST_SCALE, h)


def _scaled(layer: Layer, scale: float, x: Value, like: Value | None = None) -> Value:
    y: Value = layer(x, like=like)
    rescale_filters(layer, scale)
    return y
