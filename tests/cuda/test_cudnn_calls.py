"""Both of cuDNN's APIs on the simulated GPU, against a convolution written as a plain loop."""

import ctypes
import json
from dataclasses import replace

import numpy as np
import pytest

from cudnngraph.backends.cuda.nvidia import legacy, plans
from cudnngraph.backends.cuda.nvidia.cudnn import CudnnError, NotSupportedError
from cudnngraph.backends.cuda.nvidia.cudnn_abi import (
    ConvolutionMode,
    DataType,
    HeuristicMode,
    MathType,
    NumericalNote,
    PointwiseMode,
)
from cudnngraph.backends.cuda.nvidia.operations import (
    Activate,
    Activation,
    ActivationGradient,
    Combine,
    Convolve,
    Tensor,
    alignment_of,
)
from cudnngraph.backends.cuda.nvidia.problem import Layout, Pass, Window
from cudnngraph.core.errors import ArgumentError, ShapeError, StateError, UnsupportedError
from tests.cuda.rig import Rig
from tests.simulated_gpu import can_compile_engines, needs_simulator, numerics, simulate

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]
needs_libcuda = pytest.mark.skipif(not can_compile_engines(), reason="needs libcuda.so.1")

FLOAT, FMA = DataType.FLOAT, MathType.FMA_MATH
FIRST, LAST = Layout.channels_first, Layout.channels_last
WRITTEN = {Pass.FORWARD: "y", Pass.BACKWARD_DATA: "x", Pass.BACKWARD_FILTER: "w"}
TOLERANCE = {DataType.DOUBLE: 1e-12, FLOAT: 3e-3, DataType.HALF: 2e-3, DataType.BFLOAT16: 1e-2}
SAME = Window((1, 1), (1, 1), (1, 1), (1, 1))
POINT = Window((0, 0), (0, 0), (1, 1), (1, 1))

# The dims of x, w and y, and the window.
PLAIN = ((2, 8, 5, 4), (8, 8, 3, 3), (2, 8, 5, 4), SAME)
GROUPED = (
    (2, 4, 8, 5),
    (6, 2, 3, 2),
    (2, 6, 4, 3),
    Window((1, 0), (1, 0), (2, 1), (1, 2), groups=2, mode=ConvolutionMode.CONVOLUTION),
)
VOLUME = (
    (1, 2, 3, 4, 5),
    (3, 2, 2, 1, 3),
    (1, 3, 4, 2, 3),
    Window((1, 0, 0), (1, 0, 0), (1, 2, 1), (1, 1, 1)),
)
LOPSIDED = ((2, 3, 5, 6), (4, 3, 2, 3), (2, 4, 5, 3), Window((0, 2), (1, 0), (1, 2), (1, 1)))


@pytest.fixture
def rig():
    with simulate() as gpu:
        yield Rig(gpu)


def by_loop(x, w, y, window):
    """All three passes, one product at a time."""
    results = {"x": np.zeros(x.shape), "w": np.zeros(w.shape), "y": np.zeros(y.shape)}
    for k, c, *offsets in np.ndindex(w.shape):
        flipped = window.mode is ConvolutionMode.CONVOLUTION
        tap = (k, c, *(-1 - offset if flipped else offset for offset in offsets))
        channel = k // (len(w) // window.groups) * w.shape[1] + c
        for out in np.ndindex(y.shape[2:]):
            axes = zip(out, window.stride, offsets, window.dilation, window.pad_before, strict=True)
            at = [o * stride + offset * dilation - pad for o, stride, offset, dilation, pad in axes]
            if all(0 <= i < size for i, size in zip(at, x.shape[2:], strict=True)):
                results["y"][:, k, *out] += x[:, channel, *at] * w[tap]
                results["x"][:, channel, *at] += y[:, k, *out] * w[tap]
                results["w"][tap] += x[:, channel, *at] @ y[:, k, *out]
    return results


class Array:
    """Random values on the device, with NaN in the gaps of the layout."""

    def __init__(self, rig, layout, seed):
        self.rig, self.layout = rig, layout
        self._offsets = np.tensordot(layout.strides, np.indices(layout.dims), 1)
        self.address = rig.allocate(layout.span * layout.dtype.itemsize)
        self.write(np.random.default_rng(seed).standard_normal(layout.dims))

    def write(self, values):
        self.values = numerics.round_to(np.broadcast_to(values, self.layout.dims), self.layout.dtype.name)
        flat = np.full(self.layout.span, np.nan)
        flat[self._offsets] = self.values
        self.rig.stream.upload(self.address, numerics.encode(flat, self.layout.dtype.name))

    def read(self):
        dtype = self.layout.dtype.name
        flat = numerics.decode(self.rig.get(self.address, self.layout.span, numerics.STORAGE[dtype]), dtype)
        assert np.isnan(np.delete(flat, self._offsets)).all()
        return flat[self._offsets]

    def assert_near(self, expected):
        assert np.linalg.norm(self.read() - expected) <= TOLERANCE[self.layout.dtype] * np.linalg.norm(expected)


class Case:
    def __init__(self, rig, geometry=PLAIN, dtype=FLOAT, pack=LAST, pitch=None):
        self.rig, (*dims, self.window) = rig, geometry
        self.layouts = [pack(dtype, each) for each in dims]
        if pitch:
            self.layouts[2] = LAST(dtype, dims[2], pitch)
        self.x, self.w, self.y = (Array(rig, layout, seed) for seed, layout in enumerate(self.layouts))
        self.pointers = legacy.Pointers(self.x.address, self.w.address, self.y.address)
        self.tensors = [Tensor(uid, layout) for uid, layout in enumerate(self.layouts)]
        self.addresses = dict(zip(self.tensors, self.pointers, strict=True))

    def expected(self, direction=Pass.FORWARD):
        return by_loop(self.x.values, self.w.values, self.y.values, self.window)[WRITTEN[direction]]

    def legacy(self):
        return legacy.Convolution(self.rig.handle, *self.layouts, self.window)

    def graph(self, direction=Pass.FORWARD, **scalars):
        return plans.OperationGraph(self.rig.handle, [Convolve(direction, *self.tensors, self.window, **scalars)])


def first_plan(graph, accept=lambda config: True, with_workspace=False):
    for config in filter(accept, graph.configs(HeuristicMode.A) + graph.configs(HeuristicMode.FALLBACK)):
        try:
            plan = config.build()
        except CudnnError:
            continue
        if plan.workspace_bytes or not with_workspace:
            return plan
    raise AssertionError("No plan builds.")


def run_plan(rig, plan, addresses):
    plan.bind(addresses, rig.allocate(plan.workspace_bytes)).run()


def forward(name, math=FMA):
    return replace(legacy.Algorithm.named(Pass.FORWARD, name), math=math)


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize(
    ("geometry", "dtype", "pack", "pitch"),
    [
        *((GROUPED, dtype, LAST, 9) for dtype in DataType),
        (GROUPED, DataType.DOUBLE, FIRST, None),
        (VOLUME, DataType.DOUBLE, FIRST, None),
        (VOLUME, DataType.DOUBLE, LAST, None),
    ],
)
def test_legacy_passes(rig, direction, geometry, dtype, pack, pitch):
    case = Case(rig, geometry, dtype, pack, pitch)
    result = getattr(case, WRITTEN[direction])
    case.legacy().run(legacy.Algorithm(direction, 0, FMA), case.pointers, alpha=0.3, beta=-2)
    result.assert_near(0.3 * case.expected(direction) - 2 * result.values)


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize(
    ("geometry", "dtype", "pack"),
    [
        *((PLAIN, dtype, LAST) for dtype in DataType),
        *((each, FLOAT, FIRST) for each in (GROUPED, VOLUME, LOPSIDED)),
    ],
)
def test_plan_passes(rig, direction, geometry, dtype, pack):
    case = Case(rig, geometry, dtype, pack)
    result = getattr(case, WRITTEN[direction])
    graph = case.graph(direction, alpha=0.3, beta=1)
    run_plan(rig, first_plan(graph, lambda config: not config.compiles_at_run_time), case.addresses)
    result.assert_near(0.3 * case.expected(direction) + result.values)


def test_beta_zero_does_not_read(rig):
    case = Case(rig)
    expected = case.expected()
    case.y.write(np.nan)
    case.legacy().run(forward("implicit_gemm"), case.pointers)
    case.y.assert_near(expected)
    case.y.write(np.nan)
    run_plan(rig, first_plan(case.graph()), case.addresses)
    case.y.assert_near(expected)


@pytest.mark.parametrize("strict", [True, False])
def test_only_strict_maths_keeps_every_bit(rig, strict):
    case = Case(rig, ((2, 8, 4, 4), (8, 8, 1, 1), (2, 8, 4, 4), POINT))
    case.x.write(1 + 2**-12)
    case.w.write(np.eye(8).reshape(8, 8, 1, 1))
    expected = 1 + 2**-12 if strict else 1
    case.legacy().run(forward("implicit_gemm", FMA if strict else MathType.DEFAULT_MATH), case.pointers)
    assert (case.y.read() == expected).all()
    case.y.write(0)
    plan = first_plan(case.graph(), lambda config: (NumericalNote.TENSOR_CORE in config.notes) != strict)
    run_plan(rig, plan, case.addresses)
    assert (case.y.read() == expected).all()


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_find_keeps_to_its_workspace_and_its_entries_run(rig, direction, limit):
    case = Case(rig)
    convolution, workspace, expected = case.legacy(), rig.allocate(limit), case.expected(direction)
    result = getattr(case, WRITTEN[direction])
    ranking = convolution.find(direction, MathType.TENSOR_OP_MATH, case.pointers, workspace, limit)
    working = [entry for entry in ranking if entry.failure is None]
    assert 0 < len(working) < len(ranking)
    assert working == sorted(working, key=lambda entry: entry.seconds)
    assert np.isnan(result.read()).all()
    for entry in working:
        assert entry.workspace_bytes == convolution.workspace_bytes(entry.algorithm) <= limit
        assert legacy.Algorithm.named(direction, entry.algorithm.name) == entry.algorithm
        convolution.run(entry.algorithm, case.pointers, workspace, entry.workspace_bytes)
        result.assert_near(expected)


def test_a_strict_heuristic_offers_only_strict_algorithms(rig):
    convolution = Case(rig).legacy()
    working = [entry for entry in convolution.heuristic(Pass.BACKWARD_FILTER, FMA) if not entry.failure]
    assert {(entry.algorithm.math, entry.seconds) for entry in working} == {(FMA, None)}
    assert all(entry.workspace_bytes == convolution.workspace_bytes(entry.algorithm) for entry in working)
    assert {entry.deterministic for entry in working} == {True, False}
    assert max(entry.workspace_bytes for entry in working) > 1 << 30
    assert rig.gpu.counts.find_calls == 0
    with pytest.raises(NotSupportedError, match="direct does not support"):
        convolution.workspace_bytes(forward("direct"))


def test_legacy_mistakes(rig):
    case = Case(rig)
    convolution, gemm = case.legacy(), forward("gemm")
    needed = convolution.workspace_bytes(gemm)
    workspace = rig.put(np.zeros(needed, np.uint8))
    for pattern, pointers, space in [
        ("needs a workspace", case.pointers, (workspace, needed - 1)),
        ("workspace runs 16 bytes past", case.pointers, (workspace + 16, needed)),
        ("y overlaps x", case.pointers._replace(y=case.pointers.x), (workspace, needed)),
        ("x overlaps the workspace", case.pointers._replace(x=workspace), (workspace, needed)),
        ("w runs", case.pointers._replace(w=case.pointers.w + 4), (workspace, needed)),
    ]:
        with rig.gpu.expect_violation(pattern):
            convolution.run(gemm, pointers, *space)
    with rig.gpu.expect_violation("captured"):
        rig.stream.capture(lambda: convolution.find(Pass.FORWARD, FMA, case.pointers, 0, 0))
    convolution.run(gemm, case.pointers, workspace, needed)
    assert np.isnan(rig.get(workspace, needed // 4)).all()


def test_a_double_for_a_float_alpha_gives_wrong_numbers(rig):
    case = Case(rig)
    convolution = case.legacy()
    convolution._dtype = DataType.DOUBLE
    convolution._convolutions[FMA] = convolution._convolutions[MathType.DEFAULT_MATH]
    convolution.run(forward("implicit_gemm"), case.pointers)
    assert (case.y.read() == 0).all()


def test_what_cudnn_would_accept_is_refused(rig):
    x, w, y = (LAST(FLOAT, dims) for dims in PLAIN[:3])
    with pytest.raises(ArgumentError, match="differ in type"):
        legacy.Convolution(rig.handle, x, replace(w, dtype=DataType.HALF), y, SAME)
    with pytest.raises(ShapeError, match="1 group"):
        legacy.Convolution(rig.handle, x, LAST(FLOAT, (8, 4, 3, 3)), y, SAME)
    with pytest.raises(UnsupportedError, match="both sides alike"):
        legacy.Convolution(rig.handle, x, w, y, replace(SAME, pad_before=(0, 1), pad_after=(2, 1)))
    with pytest.raises(UnsupportedError, match="smaller batch"):
        huge = LAST(FLOAT, (1024, 8, 512, 512))
        legacy.Convolution(rig.handle, huge, w, huge, SAME)
    with pytest.raises(ArgumentError, match="share a UID"):
        plans.OperationGraph(rig.handle, [Convolve(Pass.FORWARD, Tensor(1, x), Tensor(1, w), Tensor(2, y), SAME)])


def test_an_error_carries_cudnns_reason(rig):
    tensor = Tensor(1, LAST(FLOAT, (1, 1, 1, 1)), alignment=3)
    with pytest.raises(CudnnError, match=r"cudnnBackend\w+ failed with CUDNN_STATUS_\w+: .+"):
        tensor.describe(rig.handle.api)


def test_injected_faults(rig):
    case = Case(rig)
    convolution, algorithm, graph = case.legacy(), forward("implicit_gemm"), case.graph()
    plan = first_plan(graph)
    rig.gpu.wrong = lambda algorithm: True
    for run in (
        lambda: convolution.run(algorithm, case.pointers),
        lambda: run_plan(rig, plan, case.addresses),
    ):
        run()
        case.y.assert_near(numerics.spoil(case.expected()))
    rig.gpu.fails = lambda algorithm: True
    assert all(entry.failure for entry in convolution.find(Pass.FORWARD, FMA, case.pointers, 0, 0))
    with pytest.raises(CudnnError, match="EXECUTION_FAILED: implicit_gemm was made to fail"):
        convolution.run(algorithm, case.pointers)
    with pytest.raises(NotSupportedError, match="made to fail"):
        plan.config.build()


def test_plan_mistakes(rig):
    case = Case(rig, pitch=16)
    plan = first_plan(case.graph(), lambda config: not config.compiles_at_run_time, with_workspace=True)
    assert [alignment_of(offset) for offset in (0, 4, 24, 256)] == [16, 4, 8, 16]
    with rig.gpu.expect_violation("not aligned to 16"):
        run_plan(rig, plan, case.addresses | {case.tensors[0]: rig.allocate(4096) + 4})
    with rig.gpu.expect_violation("workspace runs 1 bytes past"):
        plan.bind(case.addresses, rig.allocate(plan.workspace_bytes - 1)).run()
    with pytest.raises(ArgumentError, match="needs tensors"):
        plan.bind({})


def test_a_graph_keeps_its_plans(rig):
    case = Case(rig)
    plan = first_plan(case.graph())
    waiting = [plan.bind(case.addresses, rig.allocate(plan.workspace_bytes))]
    del plan
    graph = rig.stream.capture(lambda: waiting.pop().run())
    graph.launch(rig.stream)
    case.y.assert_near(case.expected())
    graph._used.clear()
    with rig.gpu.expect_violation("execution plan, which was freed"):
        graph.launch(rig.stream)


@pytest.mark.parametrize("name", ["a100", "h100"])
def test_plans_for_a_target_need_no_simulator(name):
    tensors = [Tensor(uid, LAST(DataType.HALF, dims)) for uid, dims in enumerate(PLAIN[:3])]
    target = plans.Target.named(name)
    plan = first_plan(plans.OperationGraph(target, [Convolve(Pass.FORWARD, *tensors, SAME)]))
    assert json.loads(plan.json())["GPUProfile"]["deviceVer"] == target.properties["deviceVer"]
    with pytest.raises(StateError, match="cannot run"):
        plan.bind({})


def test_a_device_describes_itself(rig):
    assert plans.Target(plans.describe_device(rig.handle)).properties["multiProcessorCount"] == 132


ACTIVATIONS = [
    (Activation(PointwiseMode.RELU_FWD, slope=0.1), lambda x: np.maximum(x, 0.1 * x)),
    (Activation(PointwiseMode.RELU_FWD, ceiling=1.5), lambda x: np.clip(x, 0, 1.5)),
    (Activation(PointwiseMode.ELU_FWD, alpha=0.5), lambda x: np.where(x > 0, x, 0.5 * (np.exp(x) - 1))),
    (Activation(PointwiseMode.SIGMOID_FWD), lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
    (Activation(PointwiseMode.TANH_FWD), np.tanh),
]


@needs_libcuda
@pytest.mark.parametrize(("activation", "function"), ACTIVATIONS)
def test_fused_forward_into_a_slice(rig, activation, function):
    case, bias = Case(rig, pitch=16), Array(rig, LAST(FLOAT, (1, 8, 1, 1)), seed=5)
    x, w, y = case.tensors
    convolved, scaled, biased = (Tensor(uid, x.layout, virtual=True) for uid in (10, 11, 12))
    b, factor = Tensor(13, bias.layout), Tensor(14, LAST(FLOAT, (1, 1, 1, 1)), by_value=True)
    operations = [
        Convolve(Pass.FORWARD, x, w, convolved, SAME),
        Combine(PointwiseMode.MUL, convolved, factor, scaled),
        Combine(PointwiseMode.ADD, scaled, b, biased),
        Activate(activation, biased, y),
    ]
    plan = first_plan(plans.OperationGraph(rig.handle, operations))
    run_plan(rig, plan, case.addresses | {b: bias.address, factor: ctypes.c_float(0.25)})
    case.y.assert_near(function(0.25 * case.expected() + bias.values))
    assert [algorithm.fused for algorithm in rig.gpu.algorithms] == [True]


@needs_libcuda
def test_fused_data_gradient(rig):
    case = Case(rig)
    dx, w, dy = case.tensors
    before = Array(rig, dx.layout, seed=5)
    x, convolved = Tensor(10, dx.layout), Tensor(11, dx.layout, virtual=True)
    operations = [
        Convolve(Pass.BACKWARD_DATA, convolved, w, dy, SAME),
        ActivationGradient(Activation(PointwiseMode.RELU_FWD, slope=0.1), x, convolved, dx),
    ]
    run_plan(rig, first_plan(plans.OperationGraph(rig.handle, operations)), case.addresses | {x: before.address})
    case.x.assert_near(case.expected(Pass.BACKWARD_DATA) * np.where(before.values > 0, 1, 0.1))


@pytest.mark.parametrize(("activation", "function"), ACTIVATIONS)
def test_simulated_gradients_match_finite_differences(activation, function):
    node = {
        "pointwiseMode": activation.mode.name.replace("FWD", "BWD"),
        "lowerClip": 0,
        "lowerClipSlope": activation.slope,
        "upperClip": activation.ceiling or np.inf,
        "alpha": activation.alpha,
    }
    x = np.linspace(-2.05, 1.95, 11)
    slope = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(numerics.pointwise(node, x, 3), 3 * slope, atol=1e-7)
