"""A whole step on several streams: its numbers, its edges, and that its faults are caught."""

import itertools
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import cudnngraph as cg
from benchmarks import counts, workloads
from benchmarks.counts import PARALLEL, PLAIN
from benchmarks.workloads import batch
from cudnngraph.backends.cuda import segment
from cudnngraph.backends.cuda.actions import Seat
from cudnngraph.backends.cuda.convolution.engines import GraphEngine
from cudnngraph.backends.cuda.nvidia.driver import Event, Stream
from cudnngraph.backends.cuda.schedule import ordering, virtual
from cudnngraph.backends.cuda.schedule.ordering import Way
from cudnngraph.runtime.tuning.tuner import WHOLE
from tests.cuda.lowerings import encoder_decoder, needs_fusion, pins, weights
from tests.cuda.rig import Rig
from tests.numerics import assert_all_close, assert_same_bits
from tests.simulated_gpu import needs_simulator, simulate
from tests.simulated_gpu.graphs import ancestors
from tests.simulated_gpu.state import Counts


def simulated(test):
    return pytest.mark.simulated_gpu(needs_simulator(test))


def trained(net, schedule=None, *lowerings, steps=2):
    """All that some steps leave behind. Each has other data, so no launch can live on an earlier step's results."""
    net.init_workspace(search="heuristic", pin=(pins(net, *lowerings) | {WHOLE: schedule}) if schedule else None)
    losses = [float(net.train_step(*batch(net, seed=step))) for step in range(steps)]
    gradients = {f"d {name}": each.grad.numpy() for name, each in net.parameters().items() if each.grad}
    return {"losses": np.array(losses), **weights(net), **gradients}


def small(device, **flags):
    return encoder_decoder(device, cg.SGD(0.02), **({"math": "strict"} | flags))


@pytest.mark.parametrize(
    "lowering",
    [
        *("search", "graph", "pad8", "merged", "split", "direct"),
        pytest.param("fused", marks=[needs_fusion, pytest.mark.slow_if_simulated]),
    ],
)
def test_training_follows_the_reference(lowering, cuda_device):
    math, bound = ("default", 1e-2) if lowering == "fused" else ("strict", 1e-4)
    assert_all_close(trained(small(cuda_device, math=math), PARALLEL, lowering), trained(small("reference")), bound)


def _shared_layer(b, x):
    layer = cg.NeutralModule(b, [4, 4])
    return layer(layer(layer(x)))


def _one_gradient_cut_two_ways(b, x):
    h = b.activation()(b.conv(8, 1)(x))
    parts = (b.concat()(*(b.conv(n, 3, padding=1)(h) for n in widths)) for widths in ([4, 4], [2, 6], [4, 4]))
    return b.conv(2, 1)(b.activation()(b.add()(b.add()(next(parts), next(parts)), b.add()(next(parts), h))))


def _lopsided(b, x):
    for stride in (2, 1):
        x = b.concat()(
            *(b.conv(n, 2, stride=stride, padding=[(lead, 1 - lead)] * 2)(x) for lead, n in enumerate([4, 3]))
        )
        x = b.activation()(x)
    return cg.DecompressionModule(b, [4, 4], 4)(x)


def _many_branches(b, x):
    for _ in range(2):
        x = b.activation()(b.concat()(*(b.conv(1 + index % 2, 1, bias=index != 3)(x) for index in range(10))))
    return x


def _two_heads(b, x):
    return [cg.NeutralModule(b, [4, 4])(cg.NeutralModule(b, [4, 4])(half)) for half in b.split(2)(b.conv(8, 1)(x))]


def _wide(b, x):
    return b.conv(2, 1)(b.activation()(b.conv(72, 1)(x)))


def built(build, device, dims=(2, 8, 9, 7), **flags):
    b = cg.Builder(device, seed=0, math="strict", **flags)
    x = b.input(dims)
    net = cg.Network(x, build(b, x), loss="mse")
    net.init_hidden_layers(cg.SGD(0.02))
    return net


@pytest.mark.parametrize("schedule", [PARALLEL, "1 stream"])
@pytest.mark.parametrize(
    "build", [_shared_layer, _one_gradient_cut_two_ways, _lopsided, _many_branches, _two_heads, _wide]
)
def test_awkward_networks(build, schedule, cuda_device):
    got = trained(built(build, cuda_device), schedule, "search")
    assert_all_close(got, trained(built(build, "reference")), 1e-4)


def _normalised(b, x):
    h = cg.NeutralModule(b, [8, 8])(b.batch_norm()(b.conv(8, 1)(x)))
    return b.conv(2, 1)(cg.NeutralModule(b, [8, 8])(h))


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        *(pytest.param(each, marks=pytest.mark.slow_if_simulated) for each in ("float64", "float16", "bfloat16")),
    ],
)
def test_the_tuner_checks_and_times_each_schedule(dtype, cuda_device):
    """The bias before the norm has a gradient of mere rounding, which is no fault of a schedule."""
    net = built(_normalised, cuda_device, dtype=dtype)
    choice = net.init_workspace(pin=pins(net, "search")).choices[-1]
    assert {each.algorithm for each in choice.candidates if each.seconds} == {PLAIN, PARALLEL, "1 stream"}


@simulated
def test_a_parallel_step_is_one_graph_launch_and_is_kept(tmp_path):
    with simulate() as gpu:
        net = small("cuda")
        assert net.init_workspace(pin=pins(net, "search")).choices[-1].algorithm == PARALLEL
        assert gpu.chains[-1] < len(gpu.graphs[-1])
        float(net.train_step(*batch(net)))
        gpu.reset_counts()
        net.train_step(*batch(net))
        assert replace(gpu.counts, copies=0) == Counts(graph_launches=1)
        net.train_step(*(each[:1] for each in batch(net)))
        assert gpu.chains[-1] < len(gpu.graphs[-1])
        net.save(tmp_path / "model.safetensors")
        choice = cg.load(tmp_path / "model.safetensors", "cuda").init_workspace().choices[-1]
        assert (choice.algorithm, choice.source) == (PARALLEL, "pinned")


@simulated
def test_every_order_gives_the_same_bits_and_so_does_no_capture():
    def run(**machine):
        with simulate(**machine):
            return trained(small("cuda"), PARALLEL, "search")

    first = run()
    for seed in (1, 2, 3):
        assert_same_bits(run(seed=seed), first)
    with pytest.warns(RuntimeWarning, match="runs uncaptured"):
        assert_same_bits(run(capture_fails=True), first)


@simulated
def test_a_schedule_keeps_to_the_limit_and_is_not_offered_where_the_host_has_a_part():
    with simulate():
        net = small("cuda")
        with pytest.raises(cg.ArgumentError, match="the limit is 0"):
            net.init_workspace(limit=0, search="heuristic", pin={WHOLE: PARALLEL})
        net = workloads.region(cg.Builder("cuda"))
        net.resize([(1, 64, 8, 8), (1, 1, 8, 8)])
        net.init_hidden_layers()
        with pytest.raises(cg.ArgumentError, match="no such algorithm"):
            net.init_workspace(search="heuristic", pin={WHOLE: PARALLEL})


# Planted faults


def without_wait(number):
    """`seats`, less one of its waits."""

    def seats(parents, streams, sound=ordering.seats):
        numbers = itertools.count()
        return [Seat(s.stream, tuple(w for w in s.waits if next(numbers) != number)) for s in sound(parents, streams)]

    return seats


def _two_modules(b, x):
    return cg.NeutralModule(b, [4, 4])(cg.NeutralModule(b, [4, 4])(x))


@simulated
@pytest.mark.parametrize("wait", [None, 0, 2, 5, 8, 12])
def test_a_missing_edge_gives_wrong_numbers(wait, monkeypatch):
    wanted = trained(built(_two_modules, "reference"), steps=12)
    monkeypatch.setattr(ordering, "seats", without_wait(wait))
    with simulate():
        got = trained(built(_two_modules, "cuda"), PARALLEL, "direct", steps=12)
    with nullcontext() if wait is None else pytest.raises(AssertionError):
        assert_all_close(got, wanted, 1e-4)


@simulated
def test_the_tuner_drops_a_schedule_that_lacks_edges(monkeypatch):
    def seats(parents, streams, sound=ordering.seats):
        return [Seat(each.stream, ()) for each in sound(parents, streams)]

    monkeypatch.setattr(ordering, "seats", seats)
    with simulate():
        net = built(_two_modules, "cuda")
        report = net.init_workspace(pin=pins(net, "direct"))
    assert report.choices[-1].algorithm != PARALLEL and f"{PARALLEL} was dropped: wrong result" in str(report)


def _share_the_workspace(monkeypatch):
    def placed(node, start_of, sound=virtual.placed):
        node = sound(node, start_of)
        if getattr(node, "workspace", 0):
            return replace(node, workspace=first.setdefault(node.engine.prepare(), node.workspace))
        return node

    first = {}
    monkeypatch.setattr("cudnngraph.backends.cuda.schedule.placing.placed", placed)


def _share(part):
    def plant(monkeypatch):
        def init(queue, stream, sound=segment.Queue.__init__):
            sound(queue, stream)
            setattr(queue, part, first.setdefault(part, getattr(queue, part)))

        first = {}
        monkeypatch.setattr(segment.Queue, "__init__", init)

    return plant


@simulated
@pytest.mark.parametrize(
    ("plant", "lowering", "complaint"),
    [
        (_share_the_workspace, "search", "the workspace overlaps the workspace"),
        (_share("kernels"), "direct", "both use a module"),
        (lambda patch: patch.setattr(GraphEngine, "runs_alone", False), "graph", "both use an execution plan"),
    ],
    ids=["workspace", "counters", "plan"],
)
def test_what_parallel_nodes_must_not_share(plant, lowering, complaint, monkeypatch):
    plant(monkeypatch)
    with simulate() as gpu, gpu.expect_violation(complaint):
        trained(built(_two_heads, "cuda"), PARALLEL, lowering)


@simulated
def test_a_fork_must_be_joined():
    with simulate() as gpu:
        rig = Rig(gpu)
        side, event, memory = Stream(rig.context), Event(rig.context), rig.allocate(4)

        def fork():
            rig.stream.record(event)
            side.wait(event)
            side.memset(memory, 0, 4)

        with gpu.expect_violation("has not been joined"):
            rig.stream.capture(fork)


# The order


@pytest.mark.parametrize("streams", [1, 2, 8])
def test_every_conflict_is_ordered(streams):
    random, ways = np.random.default_rng(streams), list(Way)
    nodes = [{int(thing): ways[random.integers(3)] for thing in random.integers(30, size=2)} for _ in range(150)]
    tails, edges = {}, []
    for node, seat in enumerate(ordering.seats(ordering.dependencies(each.items() for each in nodes), streams)):
        edges.append(frozenset([*seat.waits, *tails.get(seat.stream, ())]))
        tails[seat.stream] = [node]
    before = ancestors(edges)
    for (a, first), (b, second) in itertools.combinations(enumerate(nodes), 2):
        if any(way is Way.WRITE or first[thing] is not way for thing, way in second.items() if thing in first):
            assert before[b] >> a & 1
    assert len(tails) == streams


@simulated
@pytest.mark.slow
def test_the_chain_of_roman_is_halved_and_photo_moves_a_quarter_less():
    def both(name):
        for schedule in (PLAIN, PARALLEL):
            with simulate() as gpu:
                yield counts.count(workloads.build(name, cg.Builder("cuda")), gpu, ["search"], schedule)

    (before, after), (plain, parallel) = both("roman"), both("photo")
    assert before.chain == before.launches and after.chain <= before.chain / 2
    assert parallel.our_bytes <= 0.75 * plain.our_bytes and parallel.cudnn_bytes <= plain.cudnn_bytes
