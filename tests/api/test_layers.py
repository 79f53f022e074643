"""Flags, names, first weights, and what each layer gives on numbers that can be checked by eye."""

import math

import numpy as np
import pytest

import cudnngraph as cg
from tests.networks import bound, output_of, ready
from tests.numerics import assert_close, noise

pytestmark = pytest.mark.slow_if_simulated


@pytest.fixture
def host():
    return cg.Builder("reference", seed=0)


def with_weight(layer, x, weight):
    bound(layer, x).parameters()[f"{layer.name}.weight"].value.copy_from(weight)
    layer.forward()
    return layer.y.numpy()


def test_the_default_flags(host):
    defaults = {
        "layout": "NCHW",
        "dtype": "float32",
        "conv_mode": "cross_correlation",
        "math": "default",
        "activation_mode": "leaky",
        "pooling_mode": "average_exclude_padding",
        "batch_norm_mode": "spatial",
        "propagate_nan": True,
        "deterministic": False,
    }
    assert {name: getattr(host, name) for name in defaults} == defaults


def test_a_flag_is_read_when_a_layer_is_made(host):
    leaky = host.activation()
    host.activation_mode = "ReLU"
    assert output_of(leaky, [[-100]]).item() == pytest.approx(-1)
    assert output_of(host.activation(), [[-100]]).item() == 0


def test_default_names_count_up_and_step_round_given_ones(host):
    names = [host.conv(1, 1, name=name).name for name in (None, "conv_2", None, None)]
    assert names == ["conv", "conv_2", "conv_1", "conv_3"]


def test_a_refused_layer_does_not_use_up_its_name(host):
    with pytest.raises(cg.ArgumentError):
        host.conv(0, 3, name="first")
    assert host.conv(1, 3, name="first").name == "first"


@pytest.mark.parametrize(
    ("make", "dims", "shape"),
    [
        (lambda b: b.conv(2, 11, stride=4), (1, 3, 224, 224), (1, 2, 54, 54)),
        (lambda b: b.conv(2, 11, stride=4, ceil_mode=True), (1, 3, 224, 224), (1, 2, 55, 55)),
        (lambda b: b.conv(2, 4, stride=3, padding="SAME"), (1, 3, 10, 9), (1, 2, 4, 3)),
        (lambda b: b.conv(2, 3, padding=(1, 2)), (1, 3, 5, 5), (1, 2, 5, 7)),
        (lambda b: b.conv(2, 3, padding=[(1, 2)]), (1, 3, 5), (1, 2, 6)),
        (lambda b: b.deconv(2, (2, 1), dilation=(2, 1)), (1, 3, 6, 1), (1, 2, 8, 1)),
        (lambda b: b.deconv(2, 3, stride=2, padding=1, output_padding=1), (1, 3, 6, 5), (1, 2, 12, 10)),
        (lambda b: b.pool(2, padding=1, ceil_mode=True), (1, 3, 5, 6), (1, 3, 3, 4)),
        (lambda b: b.global_pool(), (2, 3, 5, 6), (2, 3, 1, 1)),
        (lambda b: b.dense(4), (2, 3, 5, 6), (2, 4)),
    ],
)
def test_output_sizes(host, make, dims, shape):
    assert make(host)(host.input(dims)).shape == shape


def test_the_last_part_of_a_split_takes_the_remainder(host):
    assert [piece.shape[1] for piece in host.split(3)(host.input((1, 11, 2)))] == [3, 3, 5]


@pytest.mark.parametrize(
    ("make", "shape", "fan_in"),
    [
        (lambda b: b.conv(64, 3, groups=2), (64, 16, 3, 3), 16 * 9),
        (lambda b: b.deconv(64, 4, stride=2, groups=2), (32, 32, 4, 4), 16 * 16 / 4),
        (lambda b: b.dense(64), (64, 32 * 25), 32 * 25),
    ],
)
def test_weights_start_as_he_normal_and_biases_as_zero(make, shape, fan_in):
    b = cg.Builder("reference", seed=0, layout="NHWC")
    layer = make(b)
    layer(b.input((1, 5, 5, 32)))
    weight, bias = (each.value.numpy() for each in layer.parameters().values())
    assert weight.shape == shape
    assert weight.std() == pytest.approx(math.sqrt(2 / fan_in), rel=0.03)
    assert abs(weight.mean()) < 0.05 * weight.std()
    assert not bias.any()


def test_the_seed_alone_decides_the_weights(device):
    def drawn(device, seed):
        layer = bound(cg.Builder(device, seed=seed).conv(2, 3), noise(1, 1, 3, 3))
        return layer.parameters()["conv.weight"].value.numpy().tobytes()

    assert drawn(device, 1) == drawn("reference", 1)
    assert len({drawn("reference", seed) for seed in (1, 2, None, None)}) == 4


@pytest.mark.parametrize(("mode", "wanted"), [("cross_correlation", 321), ("convolution", 123)])
def test_convolution_flips_the_kernel(b, mode, wanted):
    b.conv_mode = mode
    assert with_weight(b.conv(1, 3), [[[1, 2, 3]]], [[[1, 10, 100]]]).item() == wanted


def test_strict_math_is_exact(b):
    x = np.full((2, 16, 8, 8), 1 + 2**-12, np.float32)
    assert np.array_equal(with_weight(b.conv(16, 1), x, np.eye(16).reshape(16, 16, 1, 1)), x)


def test_binary_filters(b):
    layer = b.conv(1, 4, binary=True, bias=False)
    assert with_weight(layer, [[[1, 10, 100, 1000]]], [[[5, -1, 0, 2]]]).item() == 2 * (1 - 10 - 100 + 1000)
    layer.init_hidden_layers(cg.SGD(0.01))
    layer.dy.fill(1)
    layer.backward()
    assert layer.dx.numpy().tolist() == [[[2, -2, -2, 2]]]
    assert layer.parameters()["conv.weight"].grad.numpy().tolist() == [[[1, 10, 100, 1000]]]
    layer.update()
    layer.forward()
    assert_close(layer.y.numpy().item(), (4.99 + 1.1 + 1 + 8) / 4 * (1 - 10 - 100 - 1000))


def test_a_region_is_exactly_zero_outside_and_feeds_its_neighbours(b):
    x, mask = b.input((1, 1, 5), grad=True), b.input((1, 1, 5))
    net = ready(cg.Network([x, mask], b.region_conv(1, 3)(x, mask)))
    for parameter in net.parameters().values():
        parameter.value.fill(1)
    net.x[0].copy_from([[[1, 2, 3, 4, 5]]])
    net.x[1].copy_from([[[0, -0.5, 0, 0, 0]]])
    net.dy.fill(1)
    net.forward()
    net.backward()
    assert net.y.numpy().tolist() == [[[0, 7, 0, 0, 0]]]
    assert net.dx[0].numpy().tolist() == [[[1, 1, 1, 0, 0]]]


@pytest.mark.parametrize("size", [(9, 10), (8, 7)])
@pytest.mark.parametrize("padding", [1, "same"])
def test_a_tied_deconvolution_is_the_adjoint(b, size, padding):
    x, conv = b.input((1, 2, *size), grad=True), b.conv(3, 3, stride=2, padding=padding, bias=False)
    code = conv(x)
    back = b.deconv(2, 3, stride=2, padding=padding, bias=False, share=conv)(code, like=x)
    image, (encoded, decoded) = noise(*x.shape), ready(cg.Network(x, [code, back])).predict(noise(*x.shape))
    assert_close(np.vdot(image, decoded), np.vdot(encoded, encoded))


def test_a_layer_called_twice_has_one_set_of_weights(host):
    x, conv = host.input((1, 2, 5)), host.conv(2, 1)
    assert list(cg.Network(x, conv(conv(x))).parameters()) == ["conv.weight", "conv.bias"]


@pytest.mark.parametrize("layout", list(cg.Layout))
def test_dense_flattens_in_chw_order(b, layout):
    b.layout = layout
    x = np.arange(24).reshape(2, 3, 2, 2)
    assert np.array_equal(with_weight(b.dense(12), x.transpose(layout.axes(4)), np.eye(12)), x.reshape(2, 12))


@pytest.mark.parametrize(("propagate", "wanted"), [(True, [np.nan, np.nan, 4]), (False, [1, -2, 4])])
def test_max_pooling_and_nan(b, propagate, wanted):
    b.propagate_nan = propagate
    y = output_of(b.pool(2, mode="max"), [[[np.nan, 1, -2, np.nan, 3, 4]]])
    assert np.array_equal(y, [[wanted]], equal_nan=True)


def test_the_gradient_of_a_tie_goes_to_one_pixel(b):
    layer = bound(b.pool(2, mode="max"), np.ones((1, 1, 2, 2)))
    layer.dy.fill(1)
    layer.forward()
    layer.backward()
    assert layer.dx.numpy().tolist() == [[[[1, 0], [0, 0]]]]


@pytest.mark.parametrize("mode", list(cg.ActivationMode))
def test_no_activation_hides_nan_or_makes_it(b, mode):
    y = output_of(b.activation(mode), [[np.nan, -1e30, 1e30, -200, 200, 0]])
    assert np.isnan(y).tolist() == [[True] + [False] * 5]


def test_softmax_of_large_numbers(b):
    assert_close(output_of(b.softmax(), [[1000, 1000, -1000]]), [[0.5, 0.5, 0]])


def test_batch_norm_far_from_zero(b):
    x = 1000 + noise(8, 2, 16, 16)
    wide = x.astype(np.float64)
    wanted = (wide - wide.mean((0, 2, 3), keepdims=True)) / np.sqrt(wide.var((0, 2, 3), keepdims=True) + 1e-5)
    assert_close(output_of(b.batch_norm(), x), wanted, 1e-4)


def test_dropout(b):
    layer = b.dropout(0.25)
    first = output_of(layer, np.ones((4, 5, 20, 20)))
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02)
    layer.forward()
    assert ((layer.y.numpy() == 0) & (first == 0)).mean() == pytest.approx(0.25**2, abs=0.02)
    layer.backward()
    assert_close(layer.dx, layer.dy.numpy() * layer.y.numpy())


def test_two_dropouts_draw_apart(b):
    x = b.input((1, 1, 4000))
    net = ready(cg.Network(x, b.dropout(0.5)(b.dropout(0.5)(x))))
    net.x.fill(1)
    net.forward()
    assert (net.y.numpy() != 0).mean() == pytest.approx(0.25, abs=0.03)


def test_a_mask_may_be_passed_by_name(b):
    x, mask = b.input((1, 1, 2)), b.input((1, 1, 2))
    y = cg.Network([x, mask], b.region_conv(1, 1)(x, mask=mask)).predict([[[[1, 1]]], [[[0, 1]]]])
    assert (y != 0).tolist() == [[[False, True]]]
