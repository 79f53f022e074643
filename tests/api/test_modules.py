"""gocunets' pad and dilation rule, and modules of one's own."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.networks import bound, output_of, ready
from tests.numerics import assert_close, noise


@pytest.fixture
def b():
    return cg.Builder("reference", seed=0)


def parallel(b, stride, transposed, channels, kernel, offset=-1):
    if stride == 1:
        return cg.NeutralModule(b, channels, kernel, padding_offset=offset, transposed=transposed)
    kind = cg.DecompressionModule if transposed else cg.CompressionModule
    return kind(b, channels, kernel, padding_offset=offset)


def size_after(module, size):
    return module(module.builder.input((1, 1, size, size))).shape[-1]


@pytest.mark.parametrize(
    ("kernel", "stride", "offset", "dilations", "pads", "conv_28", "conv_29", "deconv_14"),
    [
        (2, 1, 1, [2, 4, 6], [2, 3, 4], 30, 31, 12),
        (2, 2, -2, [1, 3, 5], [0, 1, 2], 14, 14, 28),
        (3, 1, -1, [1, 2, 3], [1, 2, 3], 28, 29, 14),
        (3, 2, 0, [1, 2, 3], [1, 2, 3], 14, 15, 27),
        (4, 1, -3, [2, 4, 6], [2, 5, 8], 26, 27, 16),
        (4, 2, 2, [1, 3, 5], [3, 6, 9], 16, 16, 24),
        (5, 2, 1, [1, 2, 3], [3, 5, 7], 15, 16, 25),
    ],
)
def test_the_pad_and_dilation_rule(b, kernel, stride, offset, dilations, pads, conv_28, conv_29, deconv_14):
    down, up = (parallel(b, stride, transposed, [1, 2, 3], kernel, offset) for transposed in (False, True))
    for module in (down, up):
        descriptors = [branch.convolution_descriptor for branch in module.branches]
        assert [(each.dilation, each.padding) for each in descriptors] == list(zip(dilations, pads, strict=True))
    assert (size_after(down, 28), size_after(down, 29), size_after(up, 14)) == (conv_28, conv_29, deconv_14)


@pytest.mark.parametrize("kernel", range(1, 8))
def test_the_default_offset_keeps_halves_and_doubles(b, kernel):
    same, same_back, down, up = (parallel(b, s, t, [1] * 4, kernel) for s in (1, 2) for t in (False, True))
    for n in (2, 9, 10):
        assert size_after(same, n) == size_after(same_back, n) == n
        wanted = (-(-n // 2), 2 * n - 1) if kernel % 2 else (n // 2, 2 * n)
        assert (size_after(down, n), size_after(up, n)) == wanted


@pytest.mark.parametrize("kernel", [2, 3, 4, 5])
def test_like_restores_every_size(b, kernel):
    down, up = cg.CompressionModule(b, [1, 1, 1], kernel), cg.DecompressionModule(b, [1, 1, 1], kernel)
    for n in range(2, 12):
        x = b.input((1, 1, n, n + 1))
        assert up(down(x), like=x).shape == (1, 3, n, n + 1)


def test_an_even_dilation_at_stride_2_reaches_one_pixel_in_four(b):
    y = output_of(cg.DecompressionModule(b, [1, 1]), noise(1, 2, 6, 6))
    assert np.count_nonzero(y[0, 1]) == np.count_nonzero(y[0, 1, ::2, ::2]) == 36


def test_a_module_is_its_layers(b):
    x = b.input((2, 3, 7, 8))
    module = cg.NeutralModule(b, [2, 3])
    by_hand = [b.conv(2 + i, 3, padding=1 + i, dilation=1 + i, share=module.branches[i]) for i in range(2)]
    outputs = [module(x), b.activation()(b.concat()([conv(x) for conv in by_hand]))]
    assert_close(*cg.Network(x, outputs).predict(noise(*x.shape)))


def test_the_network_with_two_decoders_of_gocunets(b):
    def through(x, steps, transposed):
        for stride, offset in steps:
            x = parallel(b, stride, transposed, [8, 8, 8], 4, offset)(x)
        return x

    steps = [(1, -1), (2, 2), (2, 2), (1, 1), (2, 2), (2, 2), (1, -3)]
    x = b.input((10, 1, 28, 28))
    code = cg.OutputModule(b, 8, 3, padding=1)(through(x, steps, False))
    ys = [cg.OutputModule(b, 2, 3, padding=1)(through(half, steps[::-1], True)) for half in b.split(2)(code)]
    parameters = cg.Network(x, ys, loss="cross_entropy").parameters()
    assert [code.shape, *(y.shape for y in ys)] == [(10, 8, 4, 4), (10, 2, 28, 28), (10, 2, 28, 28)]
    assert (len(parameters), sum(each.value.numpy().size for each in parameters.values())) == (132, 172_452)


class Residual(cg.Module):
    def __init__(self, b, channels, name=None):
        super().__init__(b, name)
        self.builder = b
        self.inner = cg.NeutralModule(b, [2, 2])
        self.mix, self.add = b.conv(channels, 1), b.add()

    def call(self, x):
        return self.add(x, self.mix(self.inner(x)))


def test_your_own_module_prefixes_its_layers(b):
    x = b.input((1, 3, 5, 5))
    y = b.conv(1, 1, bias=False)(Residual(b, 3)(Residual(b, 3, "first")(x)))
    layers = [name.removesuffix(".weight") for name in cg.Network(x, y).parameters() if "weight" in name]
    inside = ["module.0", "module.1", "conv"]
    assert layers == ["conv", *(f"{outer}.{name}" for outer in ("module", "first") for name in inside)]


def test_your_own_module_has_the_lifecycle_and_is_saved_as_layers(b, tmp_path):
    images = noise(2, 3, 5, 5)
    module = bound(Residual(b, 3), images, cg.SGD(0.01))
    module.forward()
    before = module.y.numpy()
    module.backward()
    module.update()
    module.inference()
    assert np.vdot(module.y, module.dy) < np.vdot(before, module.dy)

    x = b.input(images.shape)
    ready(cg.Network(x, module(x))).save(tmp_path / "model")
    assert_close(cg.load(tmp_path / "model", "reference").predict(images), module.y)


def test_a_module_that_fails_leaves_no_name_or_prefix_behind(b):
    with pytest.raises(cg.ArgumentError):
        Residual(b, 0, "block")
    assert (Residual(b, 1, "block").mix.name, b.conv(1, 1).name) == ("block.conv", "conv")
