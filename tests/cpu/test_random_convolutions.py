"""Seeded convolutions that are large enough to be cut into bands, strips and copies, under every candidate."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.graph.steps import ConvPass
from tests.cases import stepwise
from tests.cases.case import Case, Mask, Rig
from tests.cases.test_steps import all_faults
from tests.cpu.test_case_table import INSTRUCTION_SETS, THREADS, cpu  # noqa: F401
from tests.networks import training_steps


def integers(random, low, high, count):
    return tuple(random.integers(low, high + 1, count).tolist())


def image(random, channels, axes=2):
    return (int(random.integers(1, 6)), channels, *integers(random, 9, {1: 900, 2: 50, 3: 14}[axes], axes))


def any_geometry(random):
    axes, groups = int(random.integers(1, 4)), int(random.choice([1, 1, 2, 3]))
    inputs, outputs = (groups * each for each in integers(random, 1, 36 // groups, 2))
    padding = [integers(random, 0, 3, 2) for _ in range(axes)]
    options = {"stride": integers(random, 1, 3, axes), "dilation": integers(random, 1, 2, axes), "groups": groups}
    kernel, method = integers(random, 1, 4, axes), str(random.choice(["conv", "deconv"]))
    return image(random, inputs, axes), lambda b, x: getattr(b, method)(outputs, kernel, padding=padding, **options)(x)


def wide(random):
    """Enough channels that their packed positions come in patches."""
    inputs, outputs, kernel = *integers(random, 46, 90, 2), integers(random, 1, 3, 2)
    method, stride = str(random.choice(["conv", "deconv"])), int(random.integers(1, 3))
    return (3, inputs, 5, 6), lambda b, x: getattr(b, method)(outputs, kernel, stride=stride)(x)


def depthwise(random):
    channels, axes = int(random.integers(2, 41)), int(random.integers(1, 4))
    kernel, method = integers(random, 1, 5, axes), str(random.choice(["conv", "deconv"]))
    padding = [integers(random, 0, 3, 2) for _ in range(axes)]
    options = {"stride": integers(random, 1, 3, axes), "dilation": integers(random, 1, 2, axes), "padding": padding}

    def build(b, x):
        h = b.activation("clipped_relu")(x)
        return [getattr(b, method)(channels, kernel, groups=channels, **options)(h), b.scale(2)(h)]

    return image(random, channels, axes), build


def winograd(random):
    """Two modules with a skip, so that sums and activation gradients are fused in."""
    widths = [*(8 * each for each in integers(random, 2, 3, random.integers(3))), int(random.integers(16, 41))]
    dilations, transposed = [integers(random, 1, 4, 2) for _ in widths], bool(random.integers(2))
    padding = [integers(random, 0, 2, 2) for _ in range(2)]

    def build(b, x):
        h = b.activation()(b.conv(17, 3, padding=padding)(x))
        return [cg.NeutralModule(b, widths, dilations=dilations, transposed=transposed)(h), b.scale(2)(h)]

    return image(random, int(random.integers(16, 41))), build


def region(random, least=1, kernel=None):
    inputs, outputs = integers(random, least, 40, 2)
    kernel = kernel or tuple(2 * each + 1 for each in integers(random, 0, 2, 2))
    dims, dilation = image(random, inputs), int(random.integers(1, 4))

    def build(b, x, mask):
        h = b.activation()(b.conv(inputs, 1)(x))
        return b.region_conv(least + 2, 3)(
            b.activation()(b.region_conv(outputs, kernel, dilation=dilation)(h, mask)), mask
        )

    return [dims, Mask((dims[0], 1, *dims[2:]), (random.random() ** 2,))], build


def winograd_region(random):
    return region(random, least=16, kernel=3)


def case_of(family, seed):
    random = np.random.default_rng(seed)
    mode = str(random.choice(["convolution", "cross_correlation"]))
    return Case(f"{family.__name__}_{seed}", *family(random), conv_mode=mode)


@pytest.mark.parametrize("family", [any_geometry, wide, depthwise, winograd, region, winograd_region])
@pytest.mark.parametrize(
    ("seed", "cpu"),
    [
        pytest.param(
            seed,
            (INSTRUCTION_SETS[seed % len(INSTRUCTION_SETS)], THREADS[seed // 3 % len(THREADS)]),
            marks=[pytest.mark.slow] * (seed >= 6),
        )
        for seed in range(36)
    ],
    indirect=["cpu"],
)
def test_every_candidate(family, seed, cpu):  # noqa: F811
    assert all_faults(case_of(family, seed), cpu, "float64" if seed % 5 == 4 else "float32") == []


@pytest.mark.parametrize(
    ("family", "seed", "algorithm"),
    [(depthwise, 0, "direct depthwise"), (depthwise, 3, "tiled depthwise 128K"), (winograd, 0, "winograd")],
)
def test_the_families_reach_their_algorithms(family, seed, algorithm):
    net = Rig(case_of(family, seed), "cpu").net
    for step in training_steps(net, [True]):
        if isinstance(step, ConvPass):
            assert algorithm in [each.name for each in stepwise.candidates(net._plans.model.backend, step)]
