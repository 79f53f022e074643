"""Training follows `reference` under each lowering, and each lowering is right on awkward geometries."""

import functools

import numpy as np
import pytest

import cudnngraph as cg
from benchmarks.workloads import batch
from cudnngraph.graph.steps import ConvPass
from cudnngraph.runtime.tuning.trial import anonymous
from tests.cases import stepwise
from tests.cases.case import Case, Mask, Rig
from tests.cuda.lowerings import NO_LIMIT, backend_of, encoder_decoder, lowering_of, needs_fusion, passes, pins, weights
from tests.numerics import assert_all_close
from tests.simulated_gpu import needs_simulator, simulate

STEPS = 20
UNFUSED = ["search", "graph", "pad8", "merged", "merged+pad8", "split", "direct"]
FUSED = [
    pytest.param(name, marks=[needs_fusion, pytest.mark.slow_if_simulated])
    for name in ("fused", "pad8+fused", "merged+fused", "merged+pad8+fused")
]


def trained(device, lowering=None, **flags):
    """The losses of every step, the weights after the last, and the passes that the lowering served."""
    net = encoder_decoder(device, cg.SGD(lambda step: 0.02 / (1 + step % 7), momentum=0.5), **flags)
    # The other passes are pinned too: under TF32, any change of rounding moves some activation across its kink.
    wanted = (lowering, "search") if lowering and "fused" in lowering else (lowering,)
    report = net.init_workspace(search="heuristic", pin=pins(net, *wanted) if lowering else None)
    losses = [net.train_step(*batch(net, seed=step)) for step in range(STEPS)]
    served = {each.direction for each in report.choices[:-1] if lowering_of(each.algorithm) == lowering}
    return {"losses": np.array([float(loss) for loss in losses]), **weights(net)}, served


@functools.cache
def on_reference():
    return trained("reference")[0]


def check_training(lowering):
    fused = "fused" in lowering  # most fused engines are for tensor cores
    got, served = trained("cuda", lowering, math="default" if fused else "strict")
    assert_all_close(got, on_reference(), 1e-2 if fused else 1e-4)
    assert served >= ({"backward_filter"} if lowering == "split" else {"forward"})
    if lowering in ("search", "graph", "pad8", "merged", "direct", "fused"):
        assert served == {"forward", "backward_data", *([] if fused else ["backward_filter"])}


@pytest.mark.parametrize("lowering", UNFUSED + FUSED)
def test_training_follows_the_reference(lowering, cuda_device):
    check_training(lowering)


@needs_simulator
@pytest.mark.simulated_gpu
@pytest.mark.parametrize("lowering", UNFUSED + FUSED)
def test_uncaptured_training_follows_the_reference_and_says_so(lowering):
    with simulate(capture_fails=True) as gpu, pytest.warns(RuntimeWarning, match="runs uncaptured"):
        check_training(lowering)
    assert gpu.counts.graph_launches == 0


def test_every_name_recalls_its_algorithm(cuda_device):
    net = encoder_decoder(cuda_device)
    backend = backend_of(net)
    for step in map(anonymous, passes(net)):
        for offered in backend.algorithms(step, NO_LIMIT, False):
            assert backend.recall(step, offered.name, NO_LIMIT) == offered


@pytest.mark.parametrize(
    "name",
    [
        *("", ":", "eng", "eng99999999999999999999", "eng0,eng0", "eng0,eng0,eng0", "eng0.1", "eng0_k2=-1", ":eng0"),
        *("implicit_gemm,eng0", "eng0,implicit_gemm", "algo_1", "implicit_gemm+tensor_op_converted", "fused"),
        *("fused:direct", "split", "gather:direct", "pad8+merged:eng0", "merged:", "search", "\0", "é" * 10**5),
    ],
    ids=lambda name: ascii(name[:20]),
)
def test_a_name_that_is_not_exactly_one_of_ours_recalls_nothing(name, cuda_device):
    net = encoder_decoder(cuda_device)
    assert backend_of(net).recall(anonymous(passes(net)[0]), name, NO_LIMIT) is None


def random_group(seed: int) -> Case:
    """Branches with their own kernels, dilations and lopsided padding, which agree only in their output size."""
    random = np.random.default_rng(seed)
    axes, transposed = int(random.integers(1, 4)), bool(seed % 2)
    size, stride = random.integers(4, 8, axes), random.integers(1, 4, axes)
    groups, spare = int(random.choice([1, 1, 2])), random.integers(0, 3, axes)
    branches = []
    for _ in range(random.integers(1, 4)):
        kernel, dilation = random.integers(1, 4, axes), random.integers(1, 3, axes)
        total = (kernel - 1) * dilation + spare
        before = random.integers(0, total + 1)
        options = {
            "stride": stride.tolist(),
            "dilation": dilation.tolist(),
            "padding": np.stack([before, total - before], 1).tolist(),
            "groups": groups,
            "bias": bool(random.integers(3)),
        }
        branches.append((groups * int(random.choice([1, 3, 4, 8])), kernel.tolist(), options))

    def build(b, x):
        x = b.activation()(x)
        layers = ((b.deconv if transposed else b.conv)(n, kernel, **options) for n, kernel, options in branches)
        return b.activation()(b.concat()(*(layer(x) for layer in layers)))

    dims = (2, groups * int(random.choice([1, 3, 8])), *size.tolist())
    return Case(f"group {seed}", dims, build, conv_mode=str(random.choice(list(cg.ConvMode))))


def faults_of(case, device, dtype="float32"):
    """Of each step alone. A pass runs under each candidate that takes no compiling."""
    rig = Rig(case, device, dtype=dtype, optimizer=cg.Adam(0.01, l2=0.1, clip_norm=0.5))
    rig.prefill(blended=True)
    backend, found = backend_of(rig.net), []
    for round_ in range(case.rounds):
        rig.feed(round_)
        for example in stepwise.examples(rig):
            step, algorithms = example.step, [None]
            if isinstance(step, ConvPass):
                algorithms = [backend.recall(step, "gather:direct" if step.mask else "direct", 0)]
                algorithms += [each for each in backend.algorithms(step, NO_LIMIT, False) if not each.failure]
            for algorithm in dict.fromkeys(algorithms):
                found += stepwise.faults(backend, example, algorithm, dtype)
    return found


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow_if_simulated) for seed in range(2, 40))]
)
def test_random_groups(seed, cuda_device):
    assert faults_of(random_group(seed), cuda_device, ("float32", "float32", "float64", "float16")[seed // 2 % 4]) == []


def _normalised(b, x):
    return b.softmax()(b.activation("threshold")(b.batch_norm()(x)))


def _pooled(b, x):
    return [b.global_pool()(x), b.pool((40, 9), stride=(5, 3), padding=2, mode="max")(x)]


def _many_branches(b, x):
    return b.concat()(*(b.conv(1 + index % 3, 1)(x) for index in range(10)))


def _off_vector_boundaries(b, x):
    first, middle, last = b.split([2, 8, 6])(x)
    return [middle, b.concat()(first, middle, last)]


# Sizes at which sums span blocks, threads share a pixel, edges go through tiles and pieces take two launches.
LARGE = [
    Case("sums_span_blocks", (3, 70, 17, 9), _normalised, loss=cg.CrossEntropy(weights=[0.5, 2] * 35, ignore=3)),
    Case("many_classes", (37, 300), lambda b, x: b.dense(150)(x), loss="cross_entropy"),
    Case("off_vector_boundaries", (2, 16, 3, 3), _off_vector_boundaries),
    Case("large_windows", (2, 3, 45, 21), _pooled),
    Case("many_branches", (2, 2, 31, 33), _many_branches, loss="huber", layout="CHWN"),
    Case("long_region", [(2, 4, 23, 29), Mask((2, 1, 23, 29), (0.04,))], lambda b, x, m: b.region_conv(3, 3)(x, m)),
]


@pytest.mark.parametrize("case", LARGE, ids=repr)
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(each, marks=pytest.mark.slow_if_simulated) for each in ("float64", "bfloat16"))]
)
def test_sizes_beyond_one_block(case, dtype, cuda_device):
    assert faults_of(case, cuda_device, dtype) == []


@pytest.mark.slow_if_simulated
def test_sizes_beyond_one_grid(cuda_device):
    """Every grid-stride loop goes round more than once."""

    def build(b, x, mask):
        return b.upsample((1, 2))(b.pool((1, 2))(b.dropout(0.5)(_normalised(b, b.region_conv(5, 1)(x, mask)))))

    case = Case("grid", [(1, 1, 1030, 1030), Mask((1, 1, 1030, 1030))], build, loss="cross_entropy")
    assert faults_of(case, cuda_device) == []


@needs_fusion
@pytest.mark.slow_if_simulated
@pytest.mark.parametrize("mode", ["identity", "relu", "leaky", "clipped_relu", "elu", "sigmoid", "tanh"])
def test_fused_slices_at_any_alignment(mode, cuda_device):
    def build(b, x):
        branches = b.concat()(b.conv(2, 3, padding=1)(x), b.conv(6, 1, bias=False)(x))
        return b.activation(mode, 0.5 if mode in ("leaky", "clipped_relu", "elu") else None)(b.add()(branches, x))

    rig = Rig(Case(mode, (2, 8, 5, 4), build), cuda_device, math="default")
    rig.feed()
    backend = backend_of(rig.net)
    example = next(each for each in stepwise.examples(rig) if isinstance(each.step, ConvPass))
    fused = [each for each in stepwise.candidates(backend, example.step) if "fused" in each.name]
    assert {lowering_of(each.name) for each in fused} == {"fused", "merged+fused"}
    assert [fault for each in fused for fault in stepwise.faults(backend, example, each, "float32")] == []


def test_a_large_mean_does_not_swamp_the_variance(cuda_device):
    b = cg.Builder(cuda_device)
    x = b.input((64, 2, 8, 8))
    net = cg.Network(x, b.batch_norm()(x))
    net.init_hidden_layers()
    net.init_workspace()
    net.x.copy_from(4096 + np.random.default_rng(0).normal(size=x.shape))
    net.forward()
    assert net.y.numpy().std(axis=(0, 2, 3)) == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("binary", [False, True])
def test_a_weight_used_twice_gets_both_gradients(cuda_device, binary):
    def gradients(device):
        b = cg.Builder(device, seed=0, math="strict")
        x, layer = b.input((2, 4, 5, 5)), b.conv(4, 3, padding=1, binary=binary)
        net = cg.Network(x, layer(layer(layer(x))), loss="mse")
        net.init_hidden_layers()
        net.init_workspace(search="heuristic")
        net.train_step(*batch(net))
        return {name: parameter.grad.numpy() for name, parameter in net.parameters().items()}

    assert_all_close(gradients(cuda_device), gradients("reference"), 1e-4)
