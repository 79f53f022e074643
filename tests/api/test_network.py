"""A network's tensors, and freezing, cutting, resizing, folding and describing it."""

import re

import numpy as np
import pytest

import cudnngraph as cg
from tests.cases.table import Cube, Quartic, chain, module, residual, tied_autoencoder
from tests.networks import DIMS, autoencoder, gradients, ready, regularised, weights
from tests.numerics import assert_all_close, assert_close, assert_same_bits, noise

pytestmark = pytest.mark.slow_if_simulated

IMAGES = noise(*DIMS)


def changed_by_a_step(net):
    before = weights(net)
    net.train_step(IMAGES, IMAGES)
    return {name.partition(".")[0] for name, now in weights(net).items() if not np.array_equal(now, before[name])}


def test_tensors_are_lists_where_the_values_were(b):
    x, unwatched = b.input((2, 3, 4), grad=True), b.input((2, 3, 4))
    y = b.add()(x, unwatched)
    net = cg.Network([x, unwatched], y, loss="cross_entropy")
    assert [each and each.shape for each in (*net.x, *net.dx)] == [(2, 3, 4)] * 3 + [None]
    assert (net.y.shape, net.target.shape, net.target.dtype) == ((2, 3, 4), (2, 4), np.int32)
    net = cg.Network(unwatched, [b.scale(2)(unwatched)])
    assert (net.x.shape, net.dx, len(net.y), net.target, net.loss) == ((2, 3, 4), None, 1, [None], None)


def test_the_loss_is_the_sum_of_the_losses(b):
    x = b.input((2, 2), grad=True)
    net = ready(cg.Network(x, [x, b.scale(2)(x), b.scale(3)(x)], loss=["l1", None, "MSE"]))
    net.x.fill(1)
    net.dy[1].fill(10)
    net.forward()
    net.backward()
    assert [each and float(each) for each in (net.loss, *net.losses)] == [10, 1, None, 9]
    assert_close(net.dx, np.full((2, 2), 1 / 4 + 20 + 18 / 4))


def test_parameters_come_in_order_of_creation_without_statistics():
    b = cg.Builder("reference")
    late, norm, early = b.conv(2, 1, name="late"), b.batch_norm(), b.conv(2, 1, bias=False, name="early")
    x = b.input(DIMS)
    names = list(cg.Network(x, late(norm(early(x)))).parameters())
    assert names == ["late.weight", "late.bias", "batch_norm.weight", "batch_norm.bias", "early.weight"]


# Freezing


def test_a_frozen_layer_gets_no_update_decay_or_statistics(b):
    net = ready(regularised(b), cg.SGD(0.1, momentum=0.9, l1=0.1, l2=0.1))
    assert changed_by_a_step(net) == {"conv", "batch_norm", "head"}
    net.freeze("batch_norm", "head")
    assert changed_by_a_step(net) == {"conv"}
    net.freeze()
    assert changed_by_a_step(net) == set()
    net.unfreeze("batch")
    net.init_hidden_layers(cg.SGD(0.1))  # decay and momentum would move a weight that gets no gradient
    scale = weights(net)["batch_norm.weight"]
    assert changed_by_a_step(net) == {"batch_norm"}
    assert (weights(net)["batch_norm.weight"] != scale).all()


def test_a_frozen_layer_costs_no_weight_gradient(b):
    net = autoencoder(b)
    net.freeze("encoder", "head")
    net.init_hidden_layers()
    choices = net.init_workspace(search="heuristic").choices
    backward = [(each.layer, each.direction) for each in choices if each.direction.startswith("backward")]
    assert backward == [("head", "backward_data"), ("decoder", "backward_filter")]
    net.unfreeze()
    assert changed_by_a_step(net) == {"encoder", "decoder", "head"}


def test_freezing_one_branch_leaves_the_gradients_of_the_others(device):
    whole, partly = (ready(autoencoder(cg.Builder(device, seed=0, math="strict"))) for _ in range(2))
    partly.freeze("encoder.0", "decoder.1.weight")
    for net in (whole, partly):
        net.train_step(IMAGES, IMAGES)
    frozen = ("encoder.0.weight", "encoder.0.bias", "decoder.1.weight")
    wanted = {name: each * (name not in frozen) for name, each in gradients(whole).items()}
    assert_all_close(gradients(partly), wanted, 1e-5)


def test_a_whole_name_does_not_freeze_longer_ones():
    b = cg.Builder("reference")
    x = b.input(DIMS)
    net = cg.Network(x, chain(("conv", 2, 1), ("conv", 2, 1))(b, x), loss="mse")
    net.freeze("conv")
    assert changed_by_a_step(ready(net)) == {"conv_1"}


# Cutting and extending


def test_the_halves_of_a_network_share_its_trained_weights(b):
    net = ready(autoencoder(b))
    x, code, y = map(net.value, ("input", "encoder", "head"))
    encoder, decoder = ready(cg.Network(x, code)), ready(cg.Network(code, y))
    assert changed_by_a_step(net)
    assert_close(decoder.predict(encoder.predict(IMAGES)), net.predict(IMAGES))
    assert [*encoder.parameters(), *decoder.parameters()] == list(net.parameters())


def test_a_like_outside_the_network_keeps_its_size():
    net = autoencoder(cg.Builder("reference"), (1, 2, 9, 7))
    decoder = cg.Network(net.value("encoder"), net.value("head"))
    assert decoder.predict(noise(3, 5, 4, 3)).shape == (3, 2, 9, 7)


def test_a_loaded_network_can_be_cut_and_extended(b, tmp_path):
    original = autoencoder(b)
    original.save(tmp_path / "model")
    net = cg.load(tmp_path / "model", b.handle)
    head = net.builder.conv(2, 1)(net.builder.upsample(2)(net.value("encoder")))
    extended = cg.Network(net.value("input"), head, loss="mse")
    extended.freeze("encoder")
    assert changed_by_a_step(ready(extended)) == {"conv"}
    assert_same_bits(weights(net), weights(original))


def test_a_skipped_step_keeps_what_another_network_taught_a_shared_layer(b):
    first = ready(regularised(b))
    second = ready(cg.Network(first.value("input"), first.value("head"), loss="mse"))
    first.train_step(IMAGES, IMAGES)
    taught = weights(first)
    second.train_step(IMAGES * np.nan, IMAGES)
    assert_same_bits(weights(first), taught)


# Resizing


def test_resize_keeps_the_weights_and_the_optimizer(device):
    small, large = (3, 2, 5, 4), (2, 2, 9, 11)
    resized, built = (autoencoder(cg.Builder(device, seed=0), dims) for dims in (small, large))
    for net in (resized, built):
        ready(net, cg.SGD(0.1, momentum=0.9))
    resized.resize(large)
    for net in (resized, built):
        net.train_step(noise(*large), noise(*large))
    resized.resize(small)
    resized.resize(large)
    for net in (resized, built):
        net.train_step(noise(*large), noise(*large))
    assert (resized.y.shape, resized.value("encoder").shape) == (large, (2, 5, 4, 5))
    assert_all_close(weights(resized), weights(built), 1e-6)


@pytest.mark.parametrize("dims", [(4, 2, 9, 9), (4, 3, 8, 6), (4, 2, 8), (4, 2, 1, 1), (2**22, 2, 8, 6)])
def test_a_refused_resize_changes_nothing(dims, monkeypatch):
    b = cg.Builder("reference")
    monkeypatch.setattr(b.handle._backend, "free_bytes", lambda: 2**28)
    x = b.input(DIMS)
    net = cg.Network(x, b.dense(2)(b.conv(2, 3)(x)))
    wanted, tensor = net.predict(IMAGES), net.x
    with pytest.raises((cg.ShapeError, cg.OutOfMemoryError)):
        net.resize(dims)
    assert (net.x, net.value("input")) == (tensor, x)
    net.x.copy_from(IMAGES)
    net.inference()
    assert_close(net.y, wanted)


def test_several_inputs_are_resized_by_a_list():
    b = cg.Builder("reference", layout="NHWC")
    x, mask = b.input((1, 4, 4, 3)), b.input((1, 4, 4, 1))
    net = cg.Network([x, mask], b.region_conv(2, 3)(x, mask))
    net.resize([(2, 5, 6, 3), (2, 5, 6, 1)])
    assert net.y.shape == (2, 5, 6, 2)


# Folding

NORM = ("batch_norm", {"eps": 0.1, "momentum": 0.5})


def branches_then_norm(b, x):
    return b.batch_norm()(b.concat()(b.conv(2, 1)(x), b.conv(3, 3, padding=1, bias=False)(x)))


def read_twice(b, x):
    h = b.conv(2, 1)(x)
    return b.add()(b.batch_norm()(h), h)


def followed_by_norm(build):
    return lambda b, x: b.batch_norm()(build(b, x))


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (chain(("conv", 3, 3), NORM, ("activation",)), 0),
        (chain(("conv", 4, 3, {"bias": False, "groups": 2}), NORM), 0),
        (chain(("deconv", 6, 2, {"stride": 2, "groups": 2}), NORM), 0),
        (chain(("dense", 3), NORM), 0),
        (chain(("conv", 3, 1), NORM, NORM, ("conv", 2, 1), NORM), 0),
        (branches_then_norm, 0),
        (chain(NORM, ("conv", 3, 1)), 1),
        (chain(("conv", 3, 3, {"binary": True}), NORM), 1),
        (read_twice, 1),
        *((followed_by_norm(each), 1) for each in (residual, module("NeutralModule", [1, 2]))),
        (lambda b, x: b.batch_norm()(tied_autoencoder(b, b.conv(3, 1)(x))), 1),
    ],
)
def test_folding_changes_no_prediction(b, build, left, tmp_path):
    x = b.input(DIMS)
    net = ready(cg.Network(x, build(b, x), loss="mse"), cg.Adam(0.1))
    target = noise(*net.y.shape, seed=1)
    for _ in range(3):
        net.train_step(IMAGES + 1, target)
    wanted = net.predict(IMAGES)
    net.fold_batch_norm()
    assert_close(net.predict(IMAGES), wanted)
    assert sum(name.endswith("running_mean") for name in weights(net)) == left

    once = weights(net)
    net.fold_batch_norm()
    assert_same_bits(weights(net), once)
    net.save(tmp_path / "model")
    assert_close(cg.load(tmp_path / "model", b.handle).predict(IMAGES), wanted)
    assert np.isfinite(float(net.train_step(IMAGES, target)))


def test_folding_leaves_other_networks_as_they_were():
    net = regularised(cg.Builder("reference"))
    other = cg.Network(net.value("input"), net.value("head"))
    net.train_step(IMAGES, IMAGES)
    wanted = other.predict(IMAGES)
    net.fold_batch_norm()
    assert np.array_equal(other.predict(IMAGES), wanted)


# Custom code


def test_custom_code_sees_the_builders_layout(b):
    b.layout, shapes = "NHWC", []

    class Spy(Cube):
        def forward(self, x):
            shapes.append(x.shape)
            return super().forward(x)

    x = b.input((1, 4, 5, 3))
    images = noise(*x.shape)
    assert_close(ready(cg.Network(x, b.custom(Spy())(x))).predict(images), images**3)
    assert shapes == [(1, 4, 5, 3)]


def test_a_network_survives_an_exception_in_custom_code(b):
    class Picky(Quartic):
        def forward(self, y, target):
            return super().forward(y, target) if target.any() else 1 // 0

    net = ready(autoencoder(b, loss=Picky()))
    before = weights(net)
    with pytest.raises(ZeroDivisionError):
        net.train_step(IMAGES, 0 * IMAGES)
    assert_same_bits(weights(net), before)
    assert changed_by_a_step(net) == {"encoder", "decoder", "head"}


# Describing


def test_summary():
    b = cg.Builder("reference")
    x = b.input((2, 3, 32, 20))
    layers = ("conv", 4, 3, {"stride": 2}), ("conv", 5, (3, 1), {"dilation": 2}), ("global_pool",)
    net = cg.Network(x, chain(*layers)(b, x))
    net.freeze("conv")
    text = net.summary()
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    assert ["conv", "conv", "2x4x15x9", "112", "3x3"] in rows
    assert ["conv_1", "conv", "2x5x11x9", "65", "11x3"] in rows
    assert ["global_pool", "global_pool", "2x5x1x1", "all"] in rows
    assert "177 parameters, 112 of them frozen" in text
    assert re.search(r"arena [\d.]+ KiB", text)


def test_the_receptive_field_holds_every_pixel_that_matters():
    b = cg.Builder("reference", seed=0)
    x = b.input((1, 1, 200), grad=True)
    deep = cg.CompressionModule(b, [2, 2], 4)(cg.CompressionModule(b, [2, 2], 4)(x))
    net = ready(cg.Network(x, b.conv(1, 3)(b.upsample(2, "bilinear")(cg.DecompressionModule(b, [2, 2], 4)(deep)))))
    promised = int(re.search(r"^conv .* (\d+)$", net.summary(), re.MULTILINE)[1])
    net.forward()
    spans = []
    for pixel in range(100, 104):
        net.dy.copy_from(np.eye(net.y.shape[2])[None, None, pixel])
        net.backward()
        spans.append(np.ptp(np.flatnonzero(net.dx)) + 1)
    assert max(spans) <= promised <= 1.2 * max(spans)


@pytest.mark.parametrize("frozen", ["lender", "borrower"])
def test_a_shared_weight_is_frozen_with_either_layer(frozen):
    b = cg.Builder("reference", seed=0)
    x, lender = b.input(DIMS), b.conv(3, 3, name="lender")
    net = ready(cg.Network(x, b.deconv(2, 3, share=lender, name="borrower")(lender(x)), loss="mse"))
    before = weights(net)
    net.freeze(frozen)
    net.train_step(noise(*DIMS), noise(*DIMS))
    unchanged = {name for name, value in weights(net).items() if np.array_equal(value, before[name])}
    assert unchanged == {"lender.weight", f"{frozen}.bias"}
