"""Darknet's filter tools: adapt a trained layer to other inputs, and look at what it learned."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, ShapeError, blaming
from ..core.flags import Layout
from ..core.wording import show_value
from ..graph import ops
from ..graph.ops.convolution import binarised
from ..interchange import arrays
from ..interchange.arrays import Array
from ..runtime.tensor import Tensor
from .layer import Layer
from .sheets import draw_sheet

if TYPE_CHECKING:
    from PIL.Image import Image


def swap_rgb(layer: Layer) -> None:
    """Make a convolution or deconvolution that was trained on RGB take BGR, or the other way round.

    Its weights change in place, and the optimizer's state stays as it is. For a module, swap each branch.
    """
    op, weight = _op_and_weight(layer)
    axis = 0 if op.transposed else 1
    if op.groups > 1 or weight.shape[axis] != 3:
        raise ShapeError(
            f"{layer._title}: swap_rgb needs three input channels in one group, but the weight is {weight.shape}"
            f" with groups={op.groups}. Pass the layer that reads the image."
        )
    weight.copy_from(np.flip(weight.numpy(), axis))


def rescale_filters(layer: Layer, scale: float, shift: float = 0) -> None:
    """Make a convolution or deconvolution give for `x` what it gave for `scale * (x + shift)`.

    Its weights and bias change in place, and the optimizer's state stays as it is. A shift needs a convolution with a
    bias, and is exact only away from the padding, whose zeros are not shifted.
    """
    op, weight = _op_and_weight(layer)
    with blaming(layer._title):
        scaled, shift = checks.real("scale", scale) * weight.numpy().astype(np.float64), checks.real("shift", shift)
        if shift and (op.transposed or not op.bias):
            raise ArgumentError("only a convolution with a bias can take in a shift. Put b.scale before this layer.")
        weight.copy_from(scaled)
        if shift:
            bias = layer.parameters()[layer._parameter_name("bias")].value
            bias.copy_from(bias.numpy() + shift * _as_used(op, scaled).reshape(len(scaled), -1).sum(axis=1))


def draw_filters(layer: Layer, *, zoom: int = 8, real: bool = False) -> "Image":
    """Draw a layer's filters as a Pillow image, each scaled to its own largest weight. Mid grey is zero.

    A filter over three input channels is one tile in colour. Any other has a grey tile for each input channel.

    Args:
        zoom: The pixels for each weight.
        real: Draws the real weights that a binary layer trains, and not the binary ones that it uses.
    """
    op, weight = _op_and_weight(layer)
    with blaming(layer._title):
        filters = _finite(weight.numpy())
        filters = filters if checks.boolean("real", real) else _as_used(op, filters)
        if op.transposed:  # (in, out / groups, ...) to (out, in / groups, ...)
            grouped = filters.reshape(op.groups, -1, *filters.shape[1:]).swapaxes(1, 2)
            filters = grouped.reshape(op.channels, *grouped.shape[2:])
        shades = 0.5 + 0.5 * _over_peak(filters)
        inputs = shades.shape[1]
        if inputs in (1, 3):
            return draw_sheet(shades, None, zoom)
        return draw_sheet(shades.reshape(-1, 1, *shades.shape[2:]), inputs, zoom)


@blaming("draw_feature_maps")
def draw_feature_maps(maps: Any, *, sample: int = 0, zoom: int = 1, layout: str | None = None) -> "Image":
    """Draw one sample's channels as a Pillow image, each from black at its least to white at its greatest.

    Three channels are drawn as one tile in colour.

    Args:
        maps: A batch: a Tensor such as `layer.y`, or an array such as `predict` gives.
        layout: That of an array, by default NCHW. A Tensor knows its own.
    """
    own = maps.descriptor.layout if isinstance(maps, Tensor) else Layout.NCHW
    order, batch = own if layout is None else Layout.parse("layout", layout), arrays.real_array("maps", maps)
    if batch.ndim < 3 or not batch.size:
        raise ShapeError(f"maps has shape {batch.shape}. Give a batch with channels and spatial axes.")
    batch = batch.transpose(np.argsort(order.axes(batch.ndim)))
    channels = _finite(batch[checks.integer("sample", sample, 0, len(batch) - 1)])
    tiles = channels[None] if len(channels) == 3 else channels[:, None]
    return draw_sheet(_over_peak(tiles - tiles.min(axis=_within(tiles), keepdims=True)), None, zoom)


def _op_and_weight(layer: Layer) -> tuple[ops.Sliding, Tensor]:
    if not isinstance(layer, Layer):
        raise ArgumentError(
            f"filter tools take a layer, such as net.layer(name) or module.branches[0]; not {show_value(layer)}."
        )
    op = layer._sliding("filters")
    _ = layer.filter_descriptor  # refuses a layer that has seen no input
    return op, layer.parameters()[layer._parameter_name("weight")].value


def _as_used(op: ops.Sliding, filters: Array) -> Array:
    return binarised(filters) if isinstance(op, ops.Conv) and op.binary else filters


def _over_peak(items: Array) -> Array:
    peak = np.abs(items).max(axis=_within(items), keepdims=True)
    return np.asarray(items / np.where(peak > 0, peak, 1))


def _within(items: Array) -> tuple[int, ...]:
    return tuple(range(1, items.ndim))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ArgumentError("NaN and infinity cannot be drawn.")
    return np.asarray(values, np.float64)
