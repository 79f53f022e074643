"""Passes and memory that are spared: copies of concat and split, stored norms, and packed weights."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu import winograd
from cudnngraph.backends.cpu.machine import Launch
from cudnngraph.backends.planning import plan_memory
from cudnngraph.graph.operands import operands
from cudnngraph.graph.steps import Map, MaxPoolGradient, Splice
from cudnngraph.runtime.lifecycle import model_of
from tests.cases.case import Case, Rig
from tests.cpu.test_case_table import cpu, each_set_and_count  # noqa: F401
from tests.networks import training_steps
from tests.numerics import BOUNDS, assert_all_close


def after_a_step(case, device):
    rig = Rig(case, device, loss="mse")
    rig.net.init_workspace(search="heuristic")
    xs, targets = rig.data()
    predicted = rig.net.predict(xs)
    rig.net.train_step(xs, targets)
    return {name: each.numpy() for name, each in rig.destinations().items()} | dict(enumerate(predicted))


def tangle(seed):
    """Concats and splits of one another's results, mostly in whole blocks, and some with a part twice."""

    def build(b, x):
        random = np.random.default_rng(seed)
        values = [(b.conv(width, 1)(x), width) for width in (8, 16, int(random.choice([8, 3, 12])))]
        for _ in range(7):
            picked = [values[index] for index in random.integers(len(values), size=random.integers(2, 4))]
            value, width = picked[0]
            if width % 2 == 0 and random.random() < 0.4:
                values += [(part, width // 2) for part in b.split(2)(value)]
            elif random.random() < 0.3:
                values.append((b.activation("tanh")(value), width))
            else:
                values.append((b.concat()(*(each for each, _ in picked)), sum(each for _, each in picked)))
        return [b.conv(2, 1)(value) for value, _ in values[-5:]]

    return Case(f"tangle_{seed}", (3, 2, 5, 7), build)


@each_set_and_count
def test_slots_that_overlap_keep_their_values(cpu):  # noqa: F811
    for case in map(tangle, range(8)):
        assert_all_close(after_a_step(case, cpu), after_a_step(case, "reference"), BOUNDS["float32"])


def dense_block(b, x):
    features = [b.conv(16, 1)(x)]
    for _ in range(3):
        features.append(b.conv(8, 3, padding=1)(b.concat()(*features) if features[1:] else features[0]))
    return b.multiply()(*b.split(2)(b.conv(16, 1)(b.concat()(*features))))


def test_a_dense_block_and_a_gate_copy_nothing():
    net = Rig(Case("dense", (2, 3, 6, 6), dense_block), "cpu", loss="mse").net
    backend, steps = net._plans.model.backend, training_steps(net, [True])
    spans, parts = plan_memory(backend, steps).spans, 0
    for step in (each for each in steps if isinstance(each, Splice)):
        channel_bytes = backend.slot_bytes(step.y) // step.y.channels
        for part in step.parts:
            assert spans[part.x.name][0] + part.start * channel_bytes == spans[step.y.name][0] + part.to * channel_bytes
            parts += 1
    assert parts == 2 * (2 + 3 + 4 + 2)


@pytest.mark.parametrize(
    ("dims", "window", "stride", "padding"),
    [((2, 11, 9, 150), 2, 2, 0), ((3, 3, 7, 9, 6), 3, 2, 1), ((2, 9, 11, 8), 2, 3, 0)],
)
def test_the_gradient_of_a_pool_takes_over_a_skip_and_an_activation(dims, window, stride, padding, fast_device):
    def build(b, x):
        h = b.activation("elu")(x)
        return [b.pool(window, stride=stride, padding=padding, mode="max")(h), b.scale(2)(h)]

    case = Case("skip", dims, build)
    steps = training_steps(Rig(case, "reference", loss="mse").net, [True])
    (pooling,) = (each for each in steps if isinstance(each, MaxPoolGradient))
    assert pooling.addend and pooling.activated
    assert_all_close(after_a_step(case, fast_device), after_a_step(case, "reference"), BOUNDS["float32"])


@pytest.mark.parametrize("mode", ["silu", "prelu"])
def test_what_lies_between_a_norm_and_its_activation_is_not_stored(mode):
    b = cg.Builder("reference")
    x = b.input((2, 4, 5, 5), grad=True)
    net = cg.Network(x, b.activation(mode)(b.batch_norm(name="norm")(x)), loss="mse")
    steps = training_steps(net, [True])
    assert any(isinstance(each, Map) and each.formula.endswith("_gradient") for each in steps)
    assert "norm" not in {each.name for each in operands(steps)}


def test_layers_pack_their_weights_into_the_same_room(monkeypatch):
    monkeypatch.setattr(winograd, "algorithms", lambda step, machine: [])

    def build(b, x):
        for channels in (16, 16, 16, 13):
            x = b.activation("tanh")(b.conv(channels, 1)(x))
        return x

    case = Case("chain", (2, 16, 3, 3), build)
    assert_all_close(after_a_step(case, "cpu"), after_a_step(case, "reference"), BOUNDS["float32"])
    rig = Rig(case, "cpu", loss="mse")
    rig.net.init_workspace(search="heuristic")
    (segment,) = rig.net._plans.main.step_program(()).segments
    packs = [each for each in segment.holds if isinstance(each, Launch) and each.kernel == "PackWeights"]
    first, second, third, padded = (each.arguments["packed"].ctypes.data for each in packs[:4])
    assert first == second == third != padded


def test_a_chain_of_splits_and_concats_does_not_grow_with_its_depth():
    def arena_bytes(depth):
        b = cg.Builder("cpu")
        h = x = b.input((1, 32, 8, 8))
        for _ in range(depth):
            left, right = b.split(2)(h)
            h = b.concat()(right, b.add()(left, b.conv(16, 1)(right)))
        model = model_of(cg.Network(x, h))
        return plan_memory(model.backend, model.lowering.forward(training=False)).nbytes

    assert arena_bytes(40) <= 1.5 * arena_bytes(8)


@pytest.mark.parametrize(("dilation", "tiled"), [(2, True), (22, False)])
def test_depthwise_tiles_are_not_offered_where_they_would_be_mostly_border(dilation, tiled):
    def build(b, x):
        return b.conv(16, 3, padding=dilation, dilation=dilation, groups=16)(x)

    report = Rig(Case("dilated", (1, 16, 64, 64), build), "cpu", loss="mse").net.init_workspace(search="heuristic")
    assert report.choices[0].algorithm.startswith("tiled") == tiled
