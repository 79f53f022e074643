"""Exported files pass the checker, agree in ONNX Runtime and load again, at the planned size and at others."""

import itertools
import warnings

import numpy as np
import pytest

import cudnngraph as cg
from tests.cases.case import Case, Mask, Rig
from tests.cases.table import CASES, IMAGE, LINE, chain, layer, there_and_back, tied_autoencoder, u_net
from tests.graph.random_graphs import random_case
from tests.networks import weights
from tests.numerics import assert_same_bits, noise
from tests.onnx_files.files import assert_agree, fusion, predict

pytestmark = pytest.mark.peer

ONE_SIZE = {"dense", "reshape", "batch_norm_per_activation", "classifier", "several_losses", "losses_and_dy"}
ONE_SIZE |= {f"classifier_{name}" for name in ("nhwc", "chwn", "float64")}
ONE_SIZE |= {"positions"}
SAMPLES_MEET = {"any_axes", "any_axes_3d", "softmax_any_axis"}  # so a free batch is refused on the way back


def samples(case, batch, rows):
    """Inputs that are larger than planned by `rows` on the first spatial axis, by twice that on the second..."""
    xs = []
    for seed, each in enumerate(case.inputs):
        _, channels, *size = getattr(each, "dims", each)
        dims = (batch, channels, *(n + rows * axis for axis, n in enumerate(size, 1)))
        x = noise(*case.layout.from_nchw(dims), seed=seed)
        xs.append(x * (x > 0) if isinstance(each, Mask) else x)
    return xs


@pytest.fixture
def check(onnx, runtime, path):
    def check_case(case, free=True, more_rows=(1, 2, 3), prepare=lambda net: None):
        net = Rig(case, "reference").net
        for name, tensor in net._weights.values.items():
            if ".running_" in name:
                tensor.copy_from(0.5 + np.abs(noise(*tensor.shape, seed=len(name))))
        prepare(net)
        with warnings.catch_warnings(action="ignore" if case.dtype == "float64" else "error"):
            net.export_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        for declared in onnx.load(path).graph.input:
            dims = case.layout.to_nchw([bool(each.dim_param) for each in declared.type.tensor_type.shape.dim])
            assert dims == (True, False, *[free] * (len(dims) - 2))
        if case.name in SAMPLES_MEET:
            with pytest.raises(cg.UnsupportedError, match="whose samples it mixes"):
                cg.load_onnx(path, "reference")
        run, loaded = runtime(path), None if case.name in SAMPLES_MEET else cg.load_onnx(path, "reference")
        for rows in (0, *more_rows * free):
            xs = samples(case, 1 + rows % 3, rows)
            wanted = predict(net, xs)
            assert_agree(run(xs), wanted)
            if loaded:
                assert_agree(predict(loaded, xs), wanted)
        return net, loaded

    return check_case


@pytest.mark.parametrize("case", [case for case in CASES if "custom" not in case.name], ids=str)
def test_the_case_table(case, check):
    larger = () if case.name in SAMPLES_MEET else (1, 2, 3)  # `predict` takes larger images a few at a time
    check(case, free=case.name not in ONE_SIZE, more_rows=larger)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed, check):
    check(random_case(seed))


@pytest.mark.parametrize(("kernel", "stride", "dilation"), list(itertools.product((1, 2, 3, 4), (1, 2, 3, 5), (1, 2))))
def test_windows_at_every_remainder(kernel, stride, dilation, check):
    window = {"stride": stride, "dilation": dilation}

    def build(b, x, like):
        ys = []
        for padding in ("same", 0, ((2, 1),)):
            small = b.conv(2, kernel, padding=padding, **window)(x)
            ys += [small, b.conv(2, kernel, padding=padding, ceil_mode=True, **window)(x)]
            for extra in {0, max(stride, dilation) - 1}:
                ys.append(b.deconv(2, kernel, padding=padding, output_padding=extra, **window)(x))
            ys.append(b.deconv(2, kernel, padding=padding, **window)(small, like=like))
        return ys

    check(Case("windows", [LINE, LINE], build), more_rows=tuple(range(1, stride + 1)))


@pytest.mark.parametrize("padding", ["same", 0, 2])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (2, 3), (3, 1), (3, 2), (7, 2)])
def test_like_reaches_as_far_as_the_layer_does(kernel, stride, padding, runtime, path):
    b = cg.Builder("reference", seed=0)
    up, x = b.deconv(1, kernel, stride=stride, padding=padding), b.input((1, 1, 12))
    usual, reach = up(x).shape[2], max(kernel, stride)
    like = b.input((1, 1, usual))
    net = cg.Network([x, like], up(x, like=like))
    net.init_hidden_layers()
    net.parameters()["deconv.bias"].value.fill(0.5)
    net.export_onnx(path)
    run = runtime(path)
    for size in range(usual - reach, usual + reach + 1):
        xs = [noise(1, 1, 12), noise(1, 1, size)]
        assert_agree(run(xs), predict(net, xs))


@pytest.mark.parametrize("mode", list(cg.PoolingMode))
@pytest.mark.parametrize(("window", "stride"), list(itertools.product((1, 2, 3, 4), (1, 2, 3))))
def test_pooling_at_every_remainder(mode, window, stride, check):
    def build(b, x):
        paddings = {"same", 0, window // 2, ((0, window - 1),), ((window - 1, 0),)}
        options = itertools.product(sorted(paddings, key=str), (False, True))
        return [b.pool(window, stride=stride, padding=pad, ceil_mode=ceil, mode=mode)(x) for pad, ceil in options]

    check(Case("pools", LINE, build), free=(window, stride) != (2, 3))


def sized_by_an_unused_layer(b, x):
    return b.deconv(2, 3, stride=2)(b.conv(2, 3, stride=2)(x), like=b.batch_norm()(b.conv(1, 1)(x)))


def sized_from_outside(b, x):
    return b.deconv(2, 3, stride=2, padding="same")(x, like=b.input((2, 1, 21, 19)))


def shared_unlike(b, x):
    plain = b.conv(3, 3)
    binary = b.conv(3, 3, binary=True, share=plain)
    b.conv_mode = "convolution"
    return [plain(x), binary(x), b.conv(3, 3, share=plain)(x)]


def clashing_names(b, x):
    y = b.activation("relu", name="conv.weight")(b.conv(2, 1)(x))
    return [y, x, y]


@pytest.mark.parametrize(
    ("case", "free"),
    [
        (Case("unused lender", IMAGE, sized_by_an_unused_layer), True),
        (Case("outside lender", IMAGE, sized_from_outside), False),
        (Case("shared unlike", IMAGE, shared_unlike), True),
        (Case("names", IMAGE, clashing_names), True),
        (Case("names in NHWC", IMAGE, clashing_names, layout="NHWC"), True),
        (Case("global head", IMAGE, chain(("conv", 4, 3), ("global_pool",), ("dense", 3))), True),
        (Case("decoder", (2, 5), chain(("dense", 12), ("reshape", (2, 3, 2))), layout="CHWN"), True),
        (Case("whole sample", IMAGE, layer("softmax", over="sample"), layout="NHWC"), True),
    ],
    ids=str,
)
def test_awkward_graphs(case, free, check):
    check(case, free)


def test_the_forward_scalars_count_as_in_predict(check):
    check(Case("scaled", IMAGE, there_and_back(3, 1)), prepare=lambda net: net.set_scalars(forward=(-2.5, 0.5)))


@pytest.mark.parametrize("build", [u_net, tied_autoencoder, chain(("conv", 3, 1), ("batch_norm",), ("dropout", 0.3))])
@pytest.mark.parametrize("layout", list(cg.Layout))
def test_a_loaded_export_has_the_same_parameters_and_fusion(build, layout, check):
    net, loaded = check(Case("again", IMAGE, build, layout=layout, math="default"), more_rows=())
    assert_same_bits(weights(loaded), weights(net))
    assert fusion(loaded) == fusion(net)
    assert loaded.x.shape == net.x[0].shape


def test_float64_is_written_as_float32_with_a_warning(onnx, path):
    with pytest.warns(UserWarning, match="model.onnx is written in float32"):
        Rig(Case("wide", IMAGE, u_net, dtype="float64"), "reference").net.export_onnx(path)


@pytest.mark.parametrize("case", [case for case in CASES if case.name in ("custom", "custom_two_inputs")], ids=str)
def test_a_custom_operation_is_refused_by_name(case, onnx, path):
    path.write_text("before")
    with pytest.raises(cg.UnsupportedError, match=r'model.onnx: custom "custom": ONNX cannot express it'):
        Rig(case, "reference").net.export_onnx(path)
    assert path.read_text() == "before"


def test_every_device_exports_before_any_init_step(b, runtime, path):
    x = b.input(IMAGE)
    net = cg.Network(x, u_net(b, x))
    net.export_onnx(path)
    xs = [noise(*IMAGE)]
    assert_agree(runtime(path)(xs), predict(net, xs))
