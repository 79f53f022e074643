"""The table. Sizes are odd, unequal and no multiple of a vector's width, unless a row is about just that."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.cases import spatial
from tests.cases.arithmetic import ARITHMETIC
from tests.cases.case import Case, Mask

LINE, IMAGE, VOLUME, FLAT = (3, 3, 19), (2, 3, 9, 11), (2, 2, 5, 6, 7), (5, 7)
SIX = (2, 6, 9, 11)  # channels
MASK = (2, 1, 9, 11)


def chain(*layers):
    """Each layer is (the Builder's method, *arguments), perhaps with keywords in a last dictionary."""

    def build(b, x):
        for method, *arguments in layers:
            options = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
            x = getattr(b, method)(*arguments, **options)(x)
        return x

    return build


def layer(method, *arguments, **options):
    return chain((method, *arguments, options))


def module(kind, *arguments, **options):
    # Looked up late, so that the PyTorch twin can stand in.
    return lambda b, x: getattr(cg, kind)(b, *arguments, **options)(x)


def there_and_back(kernel, padding, /, **back):
    def build(b, x):
        h = b.conv(4, kernel, stride=2, padding=padding)(x)
        return b.deconv(2, **{"kernel": kernel, "stride": 2, "padding": padding, **back})(h, like=x)

    return build


def called_twice(b, x):
    conv = b.conv(3, 3, padding=1)
    return conv(b.activation("tanh")(conv(x)))


def tied_autoencoder(b, x):
    encode = b.conv(5, 3, stride=2, padding=1)
    return b.deconv(3, 3, stride=2, padding=1, share=encode)(b.activation()(encode(x)), like=x)


def shared_branches(b, x):
    near = b.conv(4, 3, padding=1)
    return b.concat()(near(x), b.conv(4, 3, padding=2, dilation=2, share=near)(x))


def unlike_branches(b, x):
    point, wide = b.conv(3, 1, bias=False), b.conv(5, (3, 5), padding=(1, 2))
    grouped, binary = b.conv(4, 3, padding=1, groups=2), b.conv(2, 3, padding=1, binary=True)
    return b.activation("relu")(b.concat()(point(x), wide(x), grouped(x), binary(x)))


def residual(b, x):
    h = b.activation()(b.conv(5, 3, padding=1)(x))
    return b.activation("relu")(b.add()(b.conv(5, 3, padding=1)(h), h))


def residual_of_branches(b, x, r):
    branches = [b.deconv(width, 3, padding=gap, dilation=gap)(x) for width, gap in ((2, 1), (4, 2))]
    return b.activation("sigmoid")(b.add()(r, b.concat()(*branches)))


def fan_out(b, x):
    h = b.activation("elu")(b.conv(4, 3, padding=1)(x))
    return [b.conv(2, 3, stride=2)(h), b.deconv(3, 2, stride=2)(h), h]


def swapped_halves(b, x):
    first, second = b.split(2)(x)
    return b.concat()(second, b.activation("tanh")(first), second)


def regions(count, mode="leaky", **options):
    def build(b, x, mask):
        for _ in range(count):
            x = b.activation(mode)(b.region_conv(5, **{"kernel": 3, **options})(x, mask))
        return x

    return build


def u_net(b, x):
    skip = cg.NeutralModule(b, [3, 2])(x)
    h = cg.CompressionModule(b, [4, 5], kernel=4)(skip)
    h = cg.DecompressionModule(b, [2, 3], kernel=4)(h, like=skip)
    return b.conv(2, 3, padding=1)(b.concat()(h, skip))


def two_heads(b, x):
    h = b.activation()(b.conv(4, 3, padding=1)(x))
    return [b.conv(3, 1)(h), b.conv(2, 3)(h), b.dense(2)(h)]


class Cube:
    def forward(self, x):
        return x**3

    def backward(self, dy, x):
        return 3 * x**2 * dy


class Gate:
    """The first channel of one input times that of the other."""

    def output_shape(self, x, gate):
        return (x[0], 1, *x[2:])

    def forward(self, x, gate):
        return x[:, :1] * gate[:, :1]

    def backward(self, dy, x, gate):
        dx, dgate = np.zeros_like(x), np.zeros_like(gate)
        dx[:, :1], dgate[:, :1] = dy * gate[:, :1], dy * x[:, :1]
        return [dx, dgate]


class Quartic:
    def forward(self, y, target):
        return ((y - target) ** 4).mean()

    def backward(self, y, target):
        return 4 * (y - target) ** 3 / y.size


CONVOLUTIONS = [
    Case("conv", IMAGE, layer("conv", 5, 3), quick=True),
    Case("conv_1x1_no_bias", IMAGE, layer("conv", 7, 1, bias=False)),
    Case("conv_one_channel", (3, 1, 8, 7), layer("conv", 1, 3, padding=1)),
    Case("conv_one_pixel", (1, 5, 1, 1), layer("conv", 3, 3, padding=1)),
    Case("conv_to_one_pixel", (9, 5, 4, 4), layer("conv", 10, 4)),
    Case("conv_wide", (2, 35, 6, 21), layer("conv", 67, 3, padding=1)),
    Case("conv_whole_vectors", (4, 32, 8, 16), layer("conv", 32, 3, padding=1)),
    Case("conv_long_rows", (1, 2, 3, 131), layer("conv", 9, 3, padding=1)),
    Case("conv_large_batch", (37, 2, 5, 4), layer("conv", 3, 3)),
    Case("conv_stride_2", IMAGE, layer("conv", 4, 4, stride=2, padding=1)),
    Case("conv_stride_over_kernel", IMAGE, layer("conv", 4, 2, stride=3)),
    Case("conv_7x7", IMAGE, layer("conv", 4, 7, stride=2, padding=3)),
    Case("conv_dilated", IMAGE, layer("conv", 4, 3, dilation=3, padding=2)),
    Case("conv_strided_dilated", IMAGE, layer("conv", 20, 4, stride=2, dilation=3, padding=6)),
    Case("conv_per_axis", IMAGE, layer("conv", 4, (2, 3), stride=(1, 2), dilation=(3, 1), padding=(0, 2))),
    Case("conv_padding_over_kernel", IMAGE, layer("conv", 4, 2, padding=4)),
    Case("conv_asymmetric", IMAGE, layer("conv", 4, 3, padding=((0, 2), (3, 1)))),
    Case("conv_same_even", IMAGE, layer("conv", 4, 4, padding="same")),
    Case("conv_same_strided", (2, 3, 10, 11), layer("conv", 4, 3, stride=2, padding="same")),
    Case("conv_ceil", IMAGE, layer("conv", 4, 4, stride=3, ceil_mode=True)),
    Case("conv_groups", SIX, layer("conv", 10, 3, groups=2, padding=1)),
    Case("conv_depthwise", (2, 19, 7, 6), layer("conv", 19, 3, groups=19, padding=1)),
    Case("conv_depthwise_doubling", SIX, layer("conv", 12, 3, groups=6, stride=2)),
    Case("conv_flipped", IMAGE, layer("conv", 4, (2, 3), stride=2, padding=1), conv_mode="convolution"),
    Case("conv_binary", IMAGE, layer("conv", 4, 3, binary=True), surrogates=["conv.weight"]),
    Case("conv_deterministic", IMAGE, layer("conv", 4, 3), deterministic=True),
    Case("conv_1d", LINE, layer("conv", 5, 4, stride=2, dilation=2, padding=3)),
    Case("conv_3d", VOLUME, layer("conv", 3, (2, 3, 3), stride=(2, 1, 2), padding=1)),
    Case("conv_3d_groups", VOLUME, layer("conv", 4, 2, groups=2, dilation=2), conv_mode="convolution"),
    Case("deconv", IMAGE, layer("deconv", 5, 3)),
    Case("deconv_doubling", IMAGE, layer("deconv", 5, 4, stride=2, padding=1)),
    Case("deconv_one_phase", IMAGE, layer("deconv", 2, 3, stride=2, dilation=2, padding=2)),
    Case("deconv_stride_over_kernel", IMAGE, layer("deconv", 2, 2, stride=3, bias=False)),
    Case("deconv_output_padding", IMAGE, layer("deconv", 2, 3, stride=(3, 2), output_padding=(2, 1))),
    Case("deconv_dilated_output_padding", IMAGE, layer("deconv", 2, 2, dilation=3, output_padding=2)),
    Case("deconv_asymmetric", IMAGE, layer("deconv", 2, 3, stride=2, padding=((0, 2), (3, 1)))),
    Case("deconv_same", IMAGE, layer("deconv", 2, 3, stride=2, padding="same")),
    Case("deconv_groups", SIX, layer("deconv", 9, 3, stride=2, groups=3)),
    Case("deconv_depthwise", SIX, layer("deconv", 6, 4, stride=2, padding=1, groups=6)),
    Case("deconv_flipped", IMAGE, layer("deconv", 2, (3, 2), stride=2), conv_mode="convolution"),
    Case("deconv_wide", (2, 33, 4, 5), layer("deconv", 18, 4, stride=2, padding=1)),
    Case("deconv_1d", LINE, layer("deconv", 2, 5, stride=3, padding=1)),
    Case("deconv_3d", VOLUME, layer("deconv", 3, 2, stride=(2, 1, 2))),
    Case("like_adds_a_row", (2, 3, 10, 11), there_and_back(3, 1)),
    Case("like_drops_a_row", (2, 3, 9, 12), there_and_back(3, 1, kernel=4)),
    Case("like_adds_an_unreached_row", IMAGE, there_and_back(2, 0)),
    Case("like_same", (2, 3, 9, 12), there_and_back(3, "same")),
    Case("dense", IMAGE, layer("dense", 5)),
    Case("dense_twice", FLAT, chain(("dense", 19), ("activation",), ("dense", 3, {"bias": False}))),
    Case("called_twice", IMAGE, called_twice),
    Case("shared_with_deconv", IMAGE, tied_autoencoder),
    Case("shared_between_branches", IMAGE, shared_branches),
    Case("unlike_branches", SIX, unlike_branches, surrogates=["conv_3.weight"]),
    Case("residual", IMAGE, residual),
    Case("residual_of_branches", [IMAGE, SIX], residual_of_branches),
    Case("fan_out", IMAGE, fan_out),
]

REGIONS = [
    Case("region", [IMAGE, Mask(MASK)], lambda b, x, mask: b.region_conv(5, 3)(x, mask), quick=True),
    Case("region_changing", [IMAGE, Mask(MASK, (0.1, 0.6, 0, 1, 0.3))], regions(2, dilation=2)),
    Case("region_empty", [IMAGE, Mask(MASK, (0,))], regions(2)),
    Case("region_full", [IMAGE, Mask(MASK, (1,))], regions(2, kernel=(1, 5), bias=False)),
    Case("region_sigmoid", [IMAGE, Mask(MASK)], regions(2, "sigmoid"), conv_mode="convolution"),
    Case("region_wide", [(2, 35, 9, 11), Mask(MASK)], lambda b, x, mask: b.region_conv(19, 3)(x, mask)),
    Case("region_1d", [LINE, Mask((3, 1, 19))], regions(1, kernel=5)),
    Case("region_3d", [VOLUME, Mask((2, 1, 5, 6, 7))], regions(1)),
    Case("region_nhwc", [IMAGE, Mask(MASK)], regions(1), layout="NHWC", dtype="float64"),
]

MODULES = [
    Case("compression", IMAGE, module("CompressionModule", [3, 5, 1]), quick=True),
    Case("compression_even", IMAGE, module("CompressionModule", [8, 8, 8], 4, padding_offset=2)),
    Case("decompression", IMAGE, module("DecompressionModule", [7, 1, 2])),
    Case("decompression_even", IMAGE, module("DecompressionModule", [8, 8, 8], 4), conv_mode="convolution"),
    Case("neutral", (2, 17, 9, 11), module("NeutralModule", [17, 3, 9, 4])),
    Case("neutral_wide", (1, 17, 9, 11), module("NeutralModule", [16, 19])),  # wide enough for Winograd
    Case("neutral_even", IMAGE, module("NeutralModule", [2, 3], 2, padding_offset=1)),
    Case("neutral_transposed", IMAGE, module("NeutralModule", [2, 3], 4, padding_offset=-3, transposed=True)),
    Case("neutral_dilations", IMAGE, module("NeutralModule", [2, 2], dilations=[7, 1])),
    Case("neutral_prelu", IMAGE, module("NeutralModule", [2, 3]), activation_mode="prelu"),
    Case("compression_1d", LINE, module("CompressionModule", [2, 3], 5)),
    Case("decompression_3d", VOLUME, module("DecompressionModule", [2, 1], 2)),
    Case("vanilla", IMAGE, module("VanillaModule", 5, 3, stride=2, padding=2, dilation=2)),
    Case("output", IMAGE, module("OutputModule", 2, 3, padding=1)),
    Case("u_net", IMAGE, u_net, loss="mse"),
]


LIKE_SILU = ("gelu", "gelu_tanh", "softplus", "mish", "hard_swish", "hard_sigmoid")


def activation_cases(mode):
    """Each is run alone, and fused into the passes of two convolutions. Scaling reaches the ceiling of 6."""
    surrogates = ["activation.threshold"] if mode == "threshold" else []
    alone = chain(("scale", 4), ("activation", mode))
    between = chain(("scale", 3 if mode == "clipped_relu" else 1), ("conv", 5, 3), ("activation",), ("conv", 2, 3))
    yield Case(mode, IMAGE, alone, surrogates=surrogates, costly=mode in LIKE_SILU)
    yield Case(f"{mode}_fused", IMAGE, between, surrogates=surrogates, activation_mode=mode, costly=mode in LIKE_SILU)


ACTIVATIONS = [
    *(case for mode in cg.ActivationMode for case in activation_cases(mode.value)),
    *(
        Case(f"{mode}_coefficient", IMAGE, chain(("conv", 4, 1), ("activation", mode, 0.6)))
        for mode in ("leaky", "clipped_relu", "elu", "prelu")
    ),
    Case("leaky_steep", IMAGE, chain(("conv", 4, 1), ("activation", "leaky", 2.5))),
    Case("prelu_flat", FLAT, layer("activation", "prelu")),
]


def pooling_cases(mode):
    yield Case(f"pool_{mode}", IMAGE, layer("pool", 2), pooling_mode=mode)
    yield Case(f"pool_{mode}_overlapping", IMAGE, layer("pool", 3, stride=2, padding=1, mode=mode))
    yield Case(f"pool_{mode}_ceil", IMAGE, layer("pool", (3, 4), padding=1, ceil_mode=True, mode=mode))
    yield Case(f"pool_{mode}_asymmetric", IMAGE, layer("pool", 3, padding=((0, 2), (1, 0)), mode=mode))
    yield Case(f"pool_{mode}_3d", VOLUME, layer("pool", 2, stride=(1, 2, 3), padding=1, mode=mode))


SAMPLING = [
    *(case for mode in cg.PoolingMode for case in pooling_cases(mode.value)),
    Case("pool_same", IMAGE, layer("pool", 2, stride=1, padding="same", mode="max"), propagate_nan=False),
    Case("pool_wide", (2, 3, 12, 15), layer("pool", (8, 9), stride=1, padding=(4, 3), mode="max")),
    Case("pool_1d", LINE, layer("pool", 3, stride=2)),
    Case("global_pool", (2, 19, 9, 11), layer("global_pool")),
    Case("global_pool_max", VOLUME, layer("global_pool"), pooling_mode="max"),
    Case("upsample", IMAGE, layer("upsample", (2, 3))),
    Case("upsample_3d", VOLUME, layer("upsample", 2)),
    Case("bilinear", IMAGE, layer("upsample", (3, 2), "bilinear")),
    Case("bilinear_1d", LINE, layer("upsample", 4, "bilinear")),
    Case("bilinear_3d", VOLUME, layer("upsample", (2, 1, 2), "bilinear")),
]

OTHER_LAYERS = [
    Case("concat", [IMAGE, (2, 17, 9, 11), SIX], lambda b, *xs: b.concat()(*xs)),
    Case("split_with_remainder", (2, 20, 3, 5), layer("split", 3)),
    Case("split_sizes", SIX, layer("split", [1, 3, 2])),
    Case("split_one_piece_used", SIX, lambda b, x: b.split(3)(x)[1]),
    Case("split_then_concat", SIX, swapped_halves),
    Case("add", [IMAGE, IMAGE], lambda b, x, y: b.add()(x, y, x)),
    Case("multiply", [IMAGE, IMAGE], lambda b, x, y: b.multiply()(x, y)),
    Case("square", IMAGE, lambda b, x: b.multiply()(x, x)),
    Case("scale", IMAGE, layer("scale", [2, -1, 0.5], [0.1, 0, -3])),
    Case("reshape", IMAGE, chain(("reshape", (9, 33)), ("conv", 2, 3))),
    Case("dense_to_image", FLAT, chain(("dense", 24), ("reshape", (2, 3, 4)), ("deconv", 1, 2))),
    Case("softmax", (2, 19, 3, 5), layer("softmax")),
    Case("softmax_flat", FLAT, layer("softmax")),
    Case("softmax_sample", IMAGE, layer("softmax", over="sample")),
    Case("batch_norm", (2, 19, 3, 5), chain(("scale", 2, 1), ("batch_norm",))),
    Case("batch_norm_options", VOLUME, layer("batch_norm", eps=0.1, momentum=0.6)),
    Case("batch_norm_flat", FLAT, layer("batch_norm")),
    Case("batch_norm_per_activation", (6, 3, 2, 5), layer("batch_norm"), batch_norm_mode="per_activation"),
    Case("conv_batch_norm", IMAGE, chain(("conv", 5, 3, {"bias": False}), ("batch_norm",), ("activation",))),
    Case("dropout", (2, 19, 3, 5), layer("dropout", 0.3), in_torch=False),
    Case("dropout_nhwc", IMAGE, chain(("conv", 4, 3), ("dropout", 0.5)), in_torch=False, layout="NHWC"),
    Case("custom", IMAGE, chain(("conv", 4, 3), ("custom", Cube()), ("conv", 2, 1)), custom={"Cube": Cube()}),
    Case("custom_two_inputs", [IMAGE, SIX], lambda b, *xs: b.custom(Gate())(*xs), custom={"Gate": Gate()}),
]

HEAD = layer("conv", 4, 3)
LOSSES = [
    *(Case(name, IMAGE, HEAD, loss=name) for name in ("mse", "l1", "huber", "cross_entropy")),
    Case("binary_cross_entropy", IMAGE, HEAD, loss="binary_cross_entropy"),
    Case("huber_delta", IMAGE, HEAD, loss=cg.Huber(0.3)),
    Case("class_weights_and_ignore", IMAGE, HEAD, loss=cg.CrossEntropy([1, 0.5, 0, 3], ignore=255)),
    Case("probabilities", IMAGE, HEAD, loss=cg.CrossEntropy(probabilities=True)),
    Case("weighted_probabilities", IMAGE, HEAD, loss=cg.CrossEntropy([1, 0.5, 2, 3], probabilities=True)),
    Case("large_logits", IMAGE, layer("scale", 200), loss="cross_entropy"),
    Case("large_binary_logits", IMAGE, layer("scale", 200), loss="binary_cross_entropy"),
    Case("classifier", IMAGE, layer("dense", 10), loss="cross_entropy"),
    Case("mean", IMAGE, HEAD, loss="mean"),
    Case("dice", VOLUME, HEAD, loss=cg.Dice(background=False, smooth=3, ignore=255), layout="NHWC"),
    Case("dice_per_sample", LINE, layer("conv", 19, 3), loss=cg.Dice(per_sample=True, ignore=1), layout="CHWN"),
    Case("dice_one_channel", IMAGE, layer("conv", 1, 3), loss=cg.Dice(ignore=-1)),
    Case("dice_flat", FLAT, layer("dense", 8), loss=cg.Dice() + cg.Dice(per_sample=True, smooth=1)),
    Case("focal", VOLUME, HEAD, loss=cg.Focal(1.5, ignore=-1) / 4, layout="CHWN"),
    Case("ssim", (2, 3, 15, 18), HEAD, loss=cg.SSIM()),
    Case("ssim_1d", LINE, HEAD, loss=cg.SSIM(range=6), layout="CHWN"),
    Case("ssim_3d", (1, 2, 11, 12, 13), layer("conv", 2, 1), loss=cg.SSIM(4), layout="NHWC"),
    Case("dice_and_cross_entropy", IMAGE, HEAD, loss=cg.Dice(ignore=9) + cg.CrossEntropy(ignore=9)),
    Case("three_terms", LINE, HEAD, loss=0.8 * cg.SSIM() + 0.2 * (cg.MSE() + Quartic()), custom={"Quartic": Quartic()}),
    Case("custom_loss", IMAGE, HEAD, loss=Quartic(), custom={"Quartic": Quartic()}),
    Case("several_losses", IMAGE, two_heads, loss=["cross_entropy", "l1", "mse"]),
    Case("losses_and_dy", IMAGE, two_heads, loss=["mse", None, "cross_entropy"]),
]

CLASSIFIER = chain(
    ("conv", 5, 3, {"bias": False}),
    ("batch_norm",),
    ("activation", "prelu"),
    ("pool", 2, {"mode": "max"}),
    ("upsample", 2, "bilinear"),
    ("softmax",),
    ("dense", 4),
)
LAYOUTS_AND_TYPES = [
    case
    for name, flags in (
        ("nhwc", {"layout": "NHWC"}),
        ("chwn", {"layout": "CHWN"}),
        ("float64", {"dtype": "float64"}),
    )
    for case in (
        Case(f"u_net_{name}", IMAGE, u_net, loss="cross_entropy", **flags),
        Case(f"classifier_{name}", IMAGE, CLASSIFIER, loss="cross_entropy", **flags),
        Case(f"groups_1d_{name}", LINE, layer("conv", 6, 3, groups=3), loss="huber", **flags),
        Case(f"residual_3d_{name}", VOLUME, residual, **flags),
        Case(f"split_{name}", SIX, swapped_halves, **flags),
    )
]

CASES = [
    *CONVOLUTIONS,
    *REGIONS,
    *MODULES,
    *ACTIVATIONS,
    *SAMPLING,
    *spatial.PUBLIC,
    *spatial.GENERAL,
    *OTHER_LAYERS,
    *ARITHMETIC,
    *LOSSES,
    *LAYOUTS_AND_TYPES,
]


def each_case(where=lambda case: True):
    """Parametrizes a test by `case`."""

    def marks(case):
        return [pytest.mark.slow_if_simulated] * (not case.quick) + [pytest.mark.costly_to_simulate] * case.costly

    rows = [pytest.param(case, id=case.name, marks=marks(case)) for case in CASES if where(case)]
    return pytest.mark.parametrize("case", rows)
