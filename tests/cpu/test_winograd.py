"""Every scheme that suits a convolution, whatever it would cost, under each way of cutting up the work."""

import math

import numpy as np
import pytest

from cudnngraph.backends.cpu import blocking, winograd
from cudnngraph.backends.cpu.tiling import SCHEMES
from cudnngraph.graph.steps import ConvPass
from tests.cases import stepwise
from tests.cases.case import Mask, Rig
from tests.cases.test_steps import OPTIMIZER, examples, has_scalars
from tests.cpu.test_case_table import INSTRUCTION_SETS, THREADS, cpu  # noqa: F401
from tests.cpu.test_random_convolutions import case_of, integers, winograd_region

# So that small layers are cut up as wide ones on large or on small images are.
TINY_CACHES = {"RUN_BYTES": 2048, "CHUNK_BYTES": 1, "SUM_BYTES": 1, "MOST_RUN": 16, "MOST_PLAIN_RUN": 48}
BLOCKINGS = [{}, TINY_CACHES | {"FEW_ROWS": 0}, TINY_CACHES | {"FEW_ROWS": math.inf}]


def layer(random, kernel, stride, dilation):
    rank, method = len(kernel), str(random.choice(["conv", "deconv"]))
    channels, outputs = integers(random, 8, 70 if rank < 3 else 36, 2)
    spans = (np.subtract(kernel, 1) * dilation + 1).tolist()
    padding = "same" if method == "deconv" else [integers(random, 0, span, 2) for span in spans]
    size = np.add(integers(random, 0, (0, 90, 14, 5)[rank], rank), spans if method == "conv" else 1).tolist()
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    dims = (int(random.integers(1, 4)), channels, *size)
    return dims, lambda b, x: b.activation()(getattr(b, method)(outputs, kernel, **options)(b.activation()(x)))


def plain(random):
    rank, side = int(random.integers(1, 4)), int(random.choice([1, 2, 3, 3, 4, 5, 7, 9]))
    kernel = (*integers(random, 1, 3, 1), side + int(random.integers(4) == 0), side)[-rank:]
    return layer(random, kernel, (1,) * rank, integers(random, 1, 2 if side < 5 else 1, rank))


def strided(random):
    rank = int(random.integers(1, 4))
    stride = integers(random, 1, 4 if rank < 3 else 2, rank)
    kernel = tuple(max(1, each * int(random.integers(1, 4)) - int(random.integers(2))) for each in stride)
    return layer(random, kernel, stride, (*(1,) * (rank - 1), 1 + int(random.integers(4) == 0)))


def after_a_region(random):
    """The region's mask is fused into the data gradient of whatever follows it."""
    dims, kernel, stride = (
        (2, 16, *integers(random, 5, 20, 2)),
        int(random.choice([1, 1, 3])),
        integers(random, 1, 2, 2),
    )
    inputs = [dims, Mask((2, 1, *dims[2:]), (0.5,))]
    return inputs, lambda b, x, mask: b.conv(24, kernel, stride=stride)(b.region_conv(16, 1)(x, mask))


def candidates(family, seed, handle, dtype="float32"):
    rig = Rig(case_of(family, seed), handle, optimizer=OPTIMIZER, dtype=dtype)
    backend = rig.net._plans.model.backend
    for example in examples(rig) + [each for each in examples(rig, blended=True) if has_scalars(each.step)]:
        for each in stepwise.candidates(backend, example.step) if isinstance(example.step, ConvPass) else ():
            if isinstance(each.recipe, winograd.Winograd):
                yield backend, example, each


@pytest.fixture(autouse=True)
def every_scheme(monkeypatch):
    monkeypatch.setattr(winograd, "NEARLY", math.inf)
    monkeypatch.setattr(winograd, "_blockings_of", winograd._blockings_of.__wrapped__)


@pytest.mark.parametrize("family", [plain, strided, winograd_region, after_a_region])
@pytest.mark.parametrize(
    ("seed", "cpu"),
    [
        pytest.param(
            seed,
            (INSTRUCTION_SETS[seed // 3 % len(INSTRUCTION_SETS)], THREADS[seed // 2 % len(THREADS)]),
            marks=[pytest.mark.slow] * (seed >= 6),
        )
        for seed in range(45)
    ],
    indirect=["cpu"],
)
def test_every_scheme(family, seed, cpu, monkeypatch):  # noqa: F811
    for name, value in BLOCKINGS[seed % 3].items():
        monkeypatch.setattr(blocking, name, value)
    dtype = "float64" if seed % 5 == 4 else "float32"
    assert [fault for each in candidates(family, seed, cpu, dtype) for fault in stepwise.faults(*each, dtype)] == []


@pytest.mark.slow
def test_the_families_reach_every_scheme():
    found = (each for family in (plain, strided) for seed in range(45) for *_, each in candidates(family, seed, "cpu"))
    assert {each.recipe.scheme for each in found} == set(SCHEMES)
