"""The benchmark networks. `build(name, builder)` gives one, and `batch(network)` random data for it."""

from collections.abc import Callable
from typing import Any

import numpy as np

import cudnngraph as cg


def digits(b: cg.Builder) -> cg.Network:
    x = b.input((64, 1, 29, 29))
    h = cg.CompressionModule(b, [8] * 3)(x)
    h = cg.CompressionModule(b, [16] * 3)(h)
    h = cg.DecompressionModule(b, [16] * 3)(h)
    h = cg.DecompressionModule(b, [8] * 3)(h)
    return cg.Network(x, b.conv(1, 3, padding=1)(h), loss="mse")


def photo(b: cg.Builder, dims: tuple[int, ...] = (8, 3, 129, 129), batch_norm: bool = False) -> cg.Network:
    h = x = b.input(dims)
    for kind, width in (
        (cg.NeutralModule, 8),
        (cg.CompressionModule, 16),
        (cg.NeutralModule, 16),
        (cg.DecompressionModule, 8),
    ):
        h = kind(b, [width] * 4)(h)
        h = b.batch_norm()(h) if batch_norm else h
    return cg.Network(x, b.conv(3, 3, padding=1)(h), loss="mse")


def dense(b: cg.Builder) -> cg.Network:
    x = b.input((16, 128, 28, 28), grad=True)
    return cg.Network(x, b.conv(128, 3, padding=1)(x), loss="mse")


def classifier(b: cg.Builder) -> cg.Network:
    h = x = b.input((1000, 1, 28, 28))
    for padding in (6, 4, 4):
        h = cg.VanillaModule(b, 20, 4, stride=2, dilation=3, padding=padding)(h)
    return cg.Network(x, cg.OutputModule(b, 10, 4)(h), loss="cross_entropy")


def roman(b: cg.Builder) -> cg.Network:
    """gocunets' encoder with two decoders."""
    b.conv_mode = cg.ConvMode.CONVOLUTION
    steps = [(1, -1), (2, 2), (2, 2), (1, 1), (2, 2), (2, 2), (1, -3)]  # stride and padding offset

    def module(stride: int, offset: int, transposed: bool) -> cg.Module:
        if stride == 1:
            return cg.NeutralModule(b, [8] * 3, 4, padding_offset=offset, transposed=transposed)
        return (cg.DecompressionModule if transposed else cg.CompressionModule)(b, [8] * 3, 4, padding_offset=offset)

    h = x = b.input((10, 1, 28, 28))
    for step in steps:
        h = module(*step, transposed=False)(h)
    outputs = []
    for half in b.split(2)(b.conv(8, 3, padding=1)(h)):
        h = half
        for step in reversed(steps):
            h = module(*step, transposed=True)(h)
        outputs.append(b.conv(2, 3, padding=1)(h))
    return cg.Network(x, outputs, loss="cross_entropy")


def region(b: cg.Builder) -> cg.Network:
    x, mask = b.input((4, 64, 128, 128)), b.input((4, 1, 128, 128), name="mask")
    h = b.region_conv(64, 3, dilation=2)(x, mask)
    for _ in range(2):
        h = b.region_conv(64, 3, dilation=2)(b.activation()(h), mask)
    return cg.Network([x, mask], h, loss="mse")


WORKLOADS: dict[str, Callable[[cg.Builder], cg.Network]] = {
    each.__name__: each for each in (digits, photo, dense, classifier, roman, region)
}


def build(name: str, builder: cg.Builder) -> cg.Network:
    return WORKLOADS[name](builder)


def discs(shape: tuple[int, ...], share: float, rng: np.random.Generator, radius: int = 8) -> np.ndarray:
    """A mask of random discs that cover at least that share of each sample."""
    mask = np.zeros(shape, np.float32)
    rows, columns = np.ogrid[: shape[2], : shape[3]]
    for sample in mask[:, 0]:
        while sample.mean() < share:
            row, column = rng.integers(shape[2]), rng.integers(shape[3])
            sample[(rows - row) ** 2 + (columns - column) ** 2 <= radius**2] = 1
    return mask


def batch(network: cg.Network, active: float = 0.25, seed: int = 0) -> tuple[Any, Any]:
    """Random (x, target) for `train_step`. A second input is a mask with the share `active` set."""
    rng = np.random.default_rng(seed)

    def like(tensor: cg.Tensor, y: cg.Tensor | None = None) -> np.ndarray:
        if y and tensor.dtype == np.int32:
            return rng.integers(y.shape[1], size=tensor.shape, dtype=np.int32)
        return rng.standard_normal(tensor.shape, np.float32)

    x, target, y = network.x, network.target, network.y
    return (
        [like(x[0]), discs(x[1].shape, active, rng)] if isinstance(x, list) else like(x),
        list(map(like, target, y)) if isinstance(target, list) else like(target, y),
    )
