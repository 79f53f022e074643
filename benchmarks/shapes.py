"""Networks unlike the main workloads, to show that the speed is general."""

from collections.abc import Callable

import cudnngraph as cg

Body = Callable[[cg.Builder, cg.Value], cg.Value]


def _network(dims: tuple[int, ...], body: Body) -> Callable[[cg.Builder], cg.Network]:
    def build(b: cg.Builder) -> cg.Network:
        x = b.input(dims)
        return cg.Network(x, b.conv(dims[1], 1)(body(b, x)), loss="mse")

    return build


def _stack(widths: list[int], kernel: int, dilations: list[int] | None = None) -> Body:
    def body(b: cg.Builder, h: cg.Value) -> cg.Value:
        for width, dilation in zip(widths, dilations or [1] * len(widths), strict=True):
            h = cg.VanillaModule(b, width, kernel, padding=kernel // 2 * dilation, dilation=dilation)(h)
        return h

    return body


def _hourglass(outer: list[int], inner: list[int], kernel: int) -> Body:
    def body(b: cg.Builder, x: cg.Value) -> cg.Value:
        skip = cg.NeutralModule(b, outer, kernel)(x)
        h = cg.NeutralModule(b, inner, kernel)(cg.CompressionModule(b, inner, kernel)(skip))
        return b.concat()(cg.DecompressionModule(b, outer, kernel)(h, like=skip), skip)

    return body


def _separable(b: cg.Builder, x: cg.Value) -> cg.Value:
    h = cg.VanillaModule(b, 32, 3, padding=1)(x)
    for width in (32, 64):
        h = b.activation()(b.conv(width, 3, padding=1, groups=width)(h))
        h = cg.VanillaModule(b, 64, 1)(h)
    return h


def _pooled(b: cg.Builder, h: cg.Value) -> cg.Value:
    for width in (16, 32, 64):
        h = b.pool(2, mode="max")(b.activation()(b.batch_norm()(b.conv(width, 3, padding=1)(h))))
    return h


SHAPES = {
    "kernel 1, 48 channels": _network((8, 3, 64, 64), _stack([48] * 3, 1)),
    "kernel 2 modules, 40x72": _network((8, 1, 40, 72), _hourglass([8] * 3, [16] * 3, 2)),
    "kernel 3, 30 and 50 channels": _network((8, 3, 45, 67), _stack([30, 50, 30], 3)),
    "kernel 4 modules, 5 to 13 channels": _network((8, 3, 52, 36), _hourglass([5, 7, 6], [13, 11, 9], 4)),
    "kernel 5, 12 and 20 channels": _network((8, 3, 48, 80), _stack([12, 20, 12], 5)),
    "kernel 6 modules": _network((4, 1, 48, 48), _hourglass([8] * 2, [12] * 2, 6)),
    "kernel 7, 16 channels": _network((4, 3, 64, 64), _stack([16] * 3, 7)),
    "batch 1 modules, 193x257": _network((1, 3, 193, 257), _hourglass([8] * 4, [16] * 4, 3)),
    "dilated stack 1-2-4-8-1": _network((4, 1, 96, 96), _stack([32] * 5, 3, [1, 2, 4, 8, 1])),
    "depthwise separable": _network((8, 3, 56, 56), _separable),
    "batch norm and max pooling": _network((32, 3, 32, 32), _pooled),
}
