"""The rows of the cpu tables: the workloads, and the plain networks that most people train."""

from collections.abc import Callable, Sequence
from functools import partial

import cudnngraph as cg

from .workloads import WORKLOADS, photo

Build = Callable[[cg.Builder], cg.Network]


def unet(
    b: cg.Builder, dims: tuple[int, ...] = (4, 1, 128, 128), widths: Sequence[int] = (32, 64, 128, 256)
) -> cg.Network:
    def level(h: cg.Value, width: int) -> cg.Value:
        for _ in range(2):
            h = b.activation()(b.conv(width, 3, padding=1)(h))
        return h

    h = x = b.input(dims)
    skips = []
    for width in widths[:-1]:
        skips.append(level(h, width))
        h = b.pool(2, mode="max")(skips[-1])
    h = level(h, widths[-1])
    for width in reversed(widths[:-1]):
        h = level(b.concat()(b.deconv(width, 2, stride=2)(h), skips.pop()), width)
    return cg.Network(x, b.conv(2, 1)(h), loss="mse")


def stack(b: cg.Builder, dims: tuple[int, ...], kernel: int, depth: int) -> cg.Network:
    h = x = b.input(dims)
    for _ in range(depth):
        h = b.activation()(b.conv(32, kernel, padding=kernel // 2)(h))
    return cg.Network(x, b.conv(1, 1)(h), loss="mse")


def dncnn(b: cg.Builder, dims: tuple[int, ...] = (16, 1, 40, 40)) -> cg.Network:
    """Nine layers of 64 channels, without batch norm."""
    h = x = b.input(dims)
    for _ in range(8):
        h = b.activation("relu")(b.conv(64, 3, padding=1)(h))
    return cg.Network(x, b.conv(1, 3, padding=1)(h), loss="mse")


PLAIN: dict[str, Build] = {
    "unet": unet,
    "unet-wide": partial(unet, dims=(2, 1, 128, 128), widths=(64, 128, 256, 512, 1024)),
    "unet-3d": partial(unet, dims=(2, 1, 32, 48, 48), widths=(16, 32, 64)),
    "kernel-5": partial(stack, dims=(8, 3, 64, 64), kernel=5, depth=4),
    "kernel-7": partial(stack, dims=(4, 3, 64, 64), kernel=7, depth=3),
    "dncnn": dncnn,
}
TRAINING: dict[str, Build] = WORKLOADS | {"photo with batch norm": partial(photo, batch_norm=True)} | PLAIN
INFERENCE = {
    "photo": (1, 3, 513, 513),
    "dncnn": (1, 1, 256, 256),
    "unet": (1, 1, 256, 256),
    "unet-3d": (1, 1, 64, 64, 64),
}
