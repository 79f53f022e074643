"""Steps that share one pass over memory give what they would one after another."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu import walk
from cudnngraph.backends.cpu.machine import Launch
from cudnngraph.backends.host import host_view
from cudnngraph.backends.interface import Task
from cudnngraph.graph.operands import Dense, Output, Slot
from cudnngraph.graph.steps import Load, Map, Reduce, Store
from tests.cases.case import Case, Mask, Rig
from tests.cases.table import layer
from tests.cpu.test_case_table import cpu, each_set_and_count  # noqa: F401
from tests.numerics import BOUNDS, assert_all_close

CASES = [
    Case("mse", (3, 2, 35, 41), layer("conv", 11, 3), loss="mse"),
    Case("l1", (2, 2, 34, 34), layer("conv", 16, 3), loss="l1", dtype="float64"),
    Case("huber", (5, 2, 3, 5), layer("conv", 3, 3), loss="huber"),
    Case("binary", (7, 5), layer("dense", 9), loss="binary_cross_entropy"),
    Case("masked", [(2, 3, 21, 33), Mask((2, 1, 21, 33))], lambda b, x, mask: b.region_conv(9, 3)(x, mask), loss="mse"),
]


def after_a_step(case, device, alpha):
    rig = Rig(case, device)
    rig.net.set_scalars(forward=(alpha, 0))
    rig.net.init_workspace(search="heuristic")
    rig.net.train_step(*rig.data())
    return rig, {name: tensor.numpy() for name, tensor in (rig.destinations() | {"dy": rig.net.dy[0]}).items()}


@each_set_and_count
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_an_output_its_loss_and_its_gradient_are_one_walk(case, cpu, monkeypatch):  # noqa: F811
    monkeypatch.setattr(walk, "STREAMED_BYTES", 0)
    for alpha in (1, 0.5):
        rig, got = after_a_step(case, cpu, alpha)
        (segment,) = rig.net._plans.main.step_program(()).segments
        walks = [[stage.kernel for stage in each.stages] for each in segment.holds if isinstance(each, Launch)]
        (stages,) = (each for each in walks if case.loss in each)
        assert (stages.count("Deliver"), stages.count("Fetch") - stages.count("mask")) == (2, 1 if alpha == 1 else 2)
        assert_all_close(got, after_a_step(case, "reference", alpha)[1], BOUNDS[case.dtype])


@each_set_and_count
@pytest.mark.parametrize("dims", [(2, 19, 23, 25), (3, 40, 131), (2, 1, 9, 9), (5, 12)], ids=str)
def test_the_passes_of_a_layer_norm_are_phases_of_a_walk(dims, cpu):  # noqa: F811
    def build(b, x):
        h = b.scale(2)(x)
        return b.add()(b.activation("gelu")(b.layer_norm()(h)), h)

    case = Case("layer_norm", dims, build, loss="mse")
    rig, got = after_a_step(case, cpu, 1)
    (segment,) = rig.net._plans.main.step_program(()).segments
    phases = [each.arguments.get("phase_count", 0) for each in segment.holds if isinstance(each, Launch)]
    assert max(phases) >= 3
    assert_all_close(got, after_a_step(case, "reference", 1)[1], BOUNDS[case.dtype])


@each_set_and_count
@pytest.mark.parametrize("function", ["sin", "cos"])
def test_waves_are_accurate_near_their_zeros_and_far_from_the_origin(function, cpu):  # noqa: F811
    random = np.random.default_rng(0)
    rows = [random.normal(size=4000) * size for size in (1e-3, 1, 100, 2e4, 1e9)] + [np.arange(4000) * np.pi / 2]
    x, b = np.float32(rows).reshape(6, 8, 500), cg.Builder(cpu)
    given = b.input(x.shape)
    got = cg.Network(given, b.elementwise(function)(given)).predict(x)
    np.testing.assert_allclose(got, getattr(np, function)(np.float64(x)), rtol=3e-7, atol=1e-11)


def test_random_steps_in_overlapping_memory():
    """The arena may give a step's output the memory of any array that an earlier step has finished with."""
    backend, dims, real = cg.Handle("cpu")._backend, (2, 11, 30, 50), cg.DataType.FLOAT32
    size = backend.slot_bytes(Slot("", dims, real))
    arena, nothing, shared = backend.allocate(4 * size + 256), backend.allocate(0), 0
    for seed in range(60):
        random, tasks = np.random.default_rng(seed), []
        live, start = Slot("start", dims, real), 0
        mean = Dense("mean", dims[1:2], real)
        memory = {"start": arena.slice(0, size), "mean": arena.slice(4 * size, 256)}
        for name in "abcdef":
            start = random.choice([each for each in range(0, 3 * size + 1, size // 2) if abs(each - start) >= size])
            memory[name], y = arena.slice(int(start), size), Slot(name, dims, real)
            choices = [Map("", "scale", (live, 0.5, mean), (y,)), Map("", "tanh", (live, 0), (y,))]
            choices += [Reduce("", "softmax", (live, mean, 1e4), (), ((Output(mean),),))] * (name == "a")
            if isinstance(live, Dense):
                choices = [*choices[:2], Load("", live, y)]
            else:
                choices.append(Store("", live, Output(Dense(name, dims, real))))
            step = choices[random.integers(len(choices))]
            if isinstance(step, Reduce):
                start = 0
            else:
                (live,) = step.writes
            tasks.append(Task(step, dict(memory), nothing, nothing))
        shared += len(list(walk.gathered(tasks, backend._machines))) < len(tasks)
        results = []
        for segments in ([tasks], [[task] for task in tasks]):
            host_view(arena).view(np.float32)[:] = np.random.default_rng(0).normal(size=arena.nbytes // 4)
            for segment in segments:
                backend.compile(segment)()
            results.append(host_view(memory[live.name]).view(np.float32)[: np.prod(dims)].copy())
        np.testing.assert_array_equal(*results, f"seed {seed}")
    assert shared > 30


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "CHWN"])
@pytest.mark.parametrize("loss", ["l1", "binary_cross_entropy", cg.Dice(), cg.Dice(per_sample=True)], ids=str)
@pytest.mark.parametrize("samples", [1, 3, 8])
def test_a_loss_on_one_channel_may_spread_over_the_lanes(samples, loss, layout):
    shape = cg.Layout(layout).from_nchw((samples, 1, 3, 8 if samples == 1 else 5))
    x, target, weight = np.random.default_rng(0).random((3, *shape))

    def outcome(device):
        b = cg.Builder(device, seed=0, layout=layout, dtype="float64")
        given = b.input(shape, grad=True)
        net = cg.Network(given, b.scale(2)(given), loss=loss)
        return [each for w in (None, weight) for each in (float(net.train_step(x, target, w)), net.dx.numpy())]

    for got, wanted in zip(outcome("cpu"), outcome("reference"), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-12)
