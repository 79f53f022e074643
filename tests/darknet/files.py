"""A small detector, and `.weights` files for it."""

import struct

import numpy as np

import cudnngraph as cg

DETECTOR = """\
[net]
batch=64
subdivisions=8
width=12
height=8
channels=3
learning_rate=0.001

[convolutional]
batch_normalize=1
filters=4
size=3
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=4
size=3
groups=2
padding=1
activation=linear

[dropout]
probability=.25

[shortcut]
from=-3
activation=leaky

[maxpool]
size=2

[convolutional]
filters=6

[yolo]
mask=1
anchors=2,3,4,5
classes=1
num=2

[route]
layers=-4

[upsample]

[route]
layers=-1,0

[convolutional]
filters=6
activation=linear

[yolo]
mask=0
anchors=2,3,4,5
classes=1
num=2
"""
# What its .weights file holds, in order.
DETECTOR_SHAPES = [4, 4, 4, 4, (4, 3, 3, 3), 4, (4, 2, 3, 3), 6, (6, 4, 1, 1), 6, (6, 8, 1, 1)]

NET = "[net]\nwidth=6\nheight=4\nchannels=2\n"


def drawn(shapes):
    """One-axis arrays are positive, since any may be a variance."""
    random = np.random.default_rng(0)
    arrays = (random.uniform(0.5, 1.5, n) if isinstance(n, int) else random.normal(0, 0.3, n) for n in shapes)
    return [array.astype(np.float32) for array in arrays]


def packed(arrays, version=(0, 2, 5), counter="q"):
    return struct.pack(f"<3i{counter}", *version, 64000) + b"".join(array.astype("<f4").tobytes() for array in arrays)


def write(folder, cfg, weights=None):
    paths = folder / "net.cfg", None if weights is None else folder / "net.weights"
    paths[0].write_bytes(cfg if isinstance(cfg, bytes) else cfg.encode())
    if weights is not None:
        paths[1].write_bytes(weights)
    return paths


def load(folder, cfg, weights=None, device="reference", **options):
    return cg.load_darknet(*write(folder, cfg, weights), device, **options)


def predict(net, x):
    """Without timing anything."""
    net.init_hidden_layers()
    net.init_workspace(search="heuristic")
    return net.predict(x)
