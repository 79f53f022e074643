"""An error names the layer, what came, and the remedy."""

import re

import numpy as np
import pytest

import cudnngraph as cg
from tests.cases.table import Cube
from tests.networks import DIMS, autoencoder, bound, unchanging
from tests.numerics import noise

IMAGES = noise(*DIMS)


class Forgetful(cg.Module):
    def __init__(self, b):
        self.conv = b.conv(1, 1)


class Shrinking(Cube):
    def forward(self, x):
        return x[:1]


class Blind(Cube):
    def backward(self, dy):
        return dy


def fitted(**options):
    return lambda b, x: unchanging(b, (4, 1), "mse").fit([[1]], [[0]], epochs=1, **options)


def lost_a_row(b, x):
    odd = b.conv(2, (1, 2), name="encode1")(x)
    up = b.deconv(2, 2, stride=2, name="decode1")(b.pool(2)(odd))
    b.concat(name="skip1")(up, odd)


def reused(b, x):
    conv = b.conv(3, 1, name="twice")
    conv(conv(x))


def rebind(role, make):
    return lambda b, x: setattr(bound(b.conv(2, 1, name="c"), IMAGES), role, make(b))


MISTAKES = {
    "concat": (lost_a_row, cg.ShapeError, 'concat "skip1"', '"decode1" is 8x4', '"encode1" is 8x5', "like="),
    "window": (lambda b, x: b.conv(1, 5, dilation=2, name="c")(x), cg.ShapeError, '"c"', "9x9", "8x6", "padding"),
    "groups": (lambda b, x: b.conv(3, 1, groups=2, name="c")(x), cg.ShapeError, '"c"', "groups=2", "2 and 3"),
    "axes": (lambda b, x: b.conv(1, (1, 1, 1), name="c")(x), cg.ShapeError, '"c"', "(1, 1, 1)", "one per axis"),
    "channels": (reused, cg.ShapeError, '"twice"', "(3, 2, 1, 1)", "(3, 3, 1, 1)", "new layer"),
    "stride": (lambda b, x: b.conv(1, 3, stride=0, name="c"), cg.ArgumentError, '"c"', "stride", "not 0"),
    "duplicate": (lambda b, x: b.conv(1, 1, name="input"), cg.ArgumentError, '"input"', "Choose another"),
    "flag": (lambda b, x: cg.Builder("reference", layout="NWHC"), cg.ArgumentError, "'NWHC'", "NCHW, NHWC, CHWN"),
    "flag name": (lambda b, x: setattr(b, "activation", "relu"), cg.ArgumentError, "activation_mode"),
    "array": (lambda b, x: b.conv(1, 1)(IMAGES), cg.ArgumentError, 'conv "conv"', "ndarray", "cg.Network"),
    "stranger": (lambda b, x: cg.Builder("reference").add()(x, x), cg.ArgumentError, "another Builder"),
    "add": (lambda b, x: b.add()(x, b.conv(3, 1)(x)), cg.ShapeError, '"add"', "2 channels", "has 3", "1x1"),
    "split": (lambda b, x: b.split([1, 2])(x), cg.ShapeError, '"split"', "(1, 2)", "2 channels"),
    "flat": (lambda b, x: b.conv(1, 1)(b.dense(4)(x)), cg.ShapeError, '"conv"', "4x4", "Reshape"),
    "far like": (lambda b, x: b.deconv(1, 2, stride=2)(x, like=x), cg.ShapeError, "8x6", "16x12", "level"),
    "like on conv": (lambda b, x: b.conv(1, 1)(x, like=x), cg.ArgumentError, "only a deconvolution"),
    "like and padding": (
        lambda b, x: b.deconv(1, 2, dilation=2, output_padding=1)(x, like=x),
        *(cg.ArgumentError, "output_padding", "only one"),
    ),
    "output_padding": (lambda b, x: b.deconv(1, 2, output_padding=1)(x), cg.ArgumentError, "below the stride"),
    "idle coefficient": (lambda b, x: b.activation("tanh", 2), cg.ArgumentError, "tanh has no coefficient"),
    "even region": (lambda b, x: b.region_conv(1, 4), cg.ArgumentError, "region_conv", "odd", "4"),
    "mask": (lambda b, x: b.region_conv(1, 3)(x, x), cg.ShapeError, "4x2x8x6", "one channel"),
    "even offset": (
        lambda b, x: cg.NeutralModule(b, [1], 4, padding_offset=2, name="m"),
        *(cg.ArgumentError, 'NeutralModule "m"', "odd padding_offset", "not 2"),
    ),
    "negative pad": (
        lambda b, x: cg.CompressionModule(b, [1], padding_offset=-4),
        *(cg.ArgumentError, "padding of -1", "Raise the offset"),
    ),
    "dilations": (lambda b, x: cg.NeutralModule(b, [1, 1], 4, dilations=[1, 2]), cg.ShapeError, "[1, 2]", "all odd"),
    "strided dilations": (
        lambda b, x: cg.DecompressionModule(b, [1, 1], 4, dilations=[1, 2])(x),
        *(cg.ShapeError, "differ in size", "all odd"),
    ),
    "no super": (lambda b, x: Forgetful(b), cg.StateError, "Forgetful", "super().__init__"),
    "lost input": (lambda b, x: cg.Network(x, b.add()(x, b.input(DIMS, name="r"))), cg.ArgumentError, '"r"', "Add it"),
    "idle input": (lambda b, x: cg.Network([x, b.input(DIMS, name="r")], x), cg.ArgumentError, '"r"', "Leave it"),
    "loss": (lambda b, x: cg.Network(x, x, loss="l2"), cg.ArgumentError, "'l2'", "mse, l1"),
    "one class": (lambda b, x: unchanging(b, (2, 1), "cross_entropy"), cg.ShapeError, "binary_cross_entropy"),
    "no loss": (lambda b, x: cg.Network(x, x).train_step(IMAGES, IMAGES), cg.StateError, 'loss="mse"'),
    "layout": (
        lambda b, x: autoencoder(b).predict(noise(4, 8, 6, 2)),
        *(cg.ShapeError, "(4, 8, 6, 2)", "NCHW", "2 channels"),
    ),
    "target": (
        lambda b, x: autoencoder(b).train_step(IMAGES, IMAGES[:, :1]),
        *(cg.ShapeError, '"head"', "(4, 1, 8, 6)", "(4, 2, 8, 6)"),
    ),
    "one-hot": (
        lambda b, x: unchanging(b, DIMS, "cross_entropy").train_step(IMAGES, IMAGES > 0),
        *(cg.ShapeError, "integer labels", "(4, 8, 6)"),
    ),
    "size": (
        lambda b, x: autoencoder(b).train_step(IMAGES[..., :4], IMAGES[..., :4]),
        *(cg.ShapeError, "(4, 2, 8, 4)", "resize()"),
    ),
    "value": (lambda b, x: autoencoder(b).value("code"), cg.ArgumentError, '"code"', "encoder"),
    "prefix": (lambda b, x: autoencoder(b).freeze("tail"), cg.ArgumentError, '"tail"', "head"),
    "rebound shape": (rebind("y", lambda b: b.tensor((1, 2))), cg.ShapeError, '"c"', "(1, 2)", "(4, 2, 8, 6)"),
    "rebound array": (rebind("x", lambda b: IMAGES), cg.ArgumentError, '"c"', "ndarray", "b.tensor"),
    "rebound handle": (rebind("x", lambda b: cg.Builder("reference").tensor(DIMS)), cg.ArgumentError, "handle"),
    "custom shape": (
        lambda b, x: cg.Network(x, b.custom(Shrinking(), name="mine")(x)).predict(IMAGES),
        *(cg.ShapeError, '"mine"', "(1, 2, 8, 6)", "(4, 2, 8, 6)"),
    ),
    "custom arguments": (lambda b, x: b.custom(Blind(), name="mine")(x), cg.ArgumentError, '"mine"', "(dy, x)", "(dy)"),
    "loss arguments": (lambda b, x: cg.Network(x, x, loss=Cube()), cg.ArgumentError, "forward", "(y, target)", "(x)"),
    "module arguments": (
        lambda b, x: cg.OutputModule(b, 1, 1, name="m")(x, like=x),
        *(cg.ArgumentError, '"m"', "takes (x)", "like="),
    ),
    "mask on conv": (lambda b, x: b.conv(1, 1)(x, mask=x), cg.ArgumentError, "only a region"),
    "schedule arguments": (lambda b, x: cg.SGD(lambda: 1), cg.ArgumentError, "schedule", "(step)", "takes ()"),
    "callback arguments": (fitted(callbacks=[lambda log: 0]), cg.ArgumentError, "(network, history)", "(log)"),
    "augment arguments": (fitted(augment=lambda batch: batch), cg.ArgumentError, "(x, target)", "(batch)"),
    "metric arguments": (fitted(metrics=[lambda y: 0]), cg.ArgumentError, "(y, target)", "takes (y)"),
    "metric result": (fitted(metrics=[lambda y, target: [1, 2]]), cg.ShapeError, "one number", "(2,)"),
    "accuracy": (fitted(metrics=["accuracy"]), cg.ArgumentError, "one channel", "binary_cross_entropy"),
    "validation share": (fitted(validation=0.2), cg.ArgumentError, "validation must be (x, target)", "float"),
    "optimizer": (
        lambda b, x: bound(b.conv(1, 1), IMAGES, cg.SGD),
        *(cg.ArgumentError, "SGD", "cg.Adam(1e-3)"),
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_message(mistake):
    make, kind, *phrases = MISTAKES[mistake]
    b = cg.Builder("reference")
    with pytest.raises(kind) as caught:
        make(b, b.input(DIMS))
    assert [each for each in phrases if each not in str(caught.value)] == [], caught.value


def test_every_error_is_also_a_built_in_one():
    kinds = [getattr(cg, name) for name in cg.__all__ if name.endswith("Error") and name != "Error"]
    assert len(kinds) > 5
    for kind in kinds:
        assert issubclass(kind, cg.Error)
        assert issubclass(kind, ValueError | RuntimeError | MemoryError | OSError)


@pytest.mark.parametrize("host", ["reference", "cpu"])
def test_what_cannot_fit_is_refused_before_it_is_allocated(host, monkeypatch):
    b = cg.Builder(host)
    x = b.input((1024, 3, 224, 224))
    net = cg.Network(x, b.global_pool()(b.conv(64, 3, padding=1, name="stem")(x)), loss="mse")
    net.init_hidden_layers()
    monkeypatch.setattr(b.handle._backend, "free_bytes", lambda: 8 * 2**30)
    monkeypatch.setattr(b.handle._backend, "allocate", lambda nbytes: pytest.fail(f"allocated {nbytes}"))
    with pytest.raises((cg.OutOfMemoryError, cg.UnsupportedError), match=re.compile('"stem".*batch', re.DOTALL)):
        net.init_workspace()


def test_a_tensor_too_large_for_the_machine():
    with pytest.raises(cg.OutOfMemoryError, match="free"):
        cg.Builder("reference", dtype=np.float64).tensor((2**20, 2**20))
