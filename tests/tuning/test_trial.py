"""The tuner's check lets right candidates through at any size, and stops those that are subtly wrong."""

import dataclasses

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.interface import Algorithm
from cudnngraph.backends.reference import ReferenceBackend
from cudnngraph.graph.steps import IDENTITY, Activation
from cudnngraph.runtime.tuning import trial
from cudnngraph.runtime.tuning.repeats import Repeats
from tests.cuda.lowerings import passes
from tests.tuning.scripted import USUAL, algorithm, column, one_conv, scripted

BFLOAT16 = trial.TOLERANCES["bfloat16"]


def pass_of(direction, dims, activation="relu", **options):
    """Of the second of two layers."""
    b = cg.Builder("reference")
    h = x = b.input(dims)
    for name in ("first", "second"):
        h = b.activation(activation, **options)(b.conv(dims[1], 3, padding=1, name=name)(h))
    net = cg.Network(x, h, loss="mse")
    return next(step for step in passes(net) if (step.layer, step.direction) == ("second", direction))


def error(step, spoil=lambda bench: None, **changes):
    """Of the reference, once `spoil` has been at the operands, or running a step with those changes."""
    backend = ReferenceBackend()
    attempt = trial.Trial(backend, step)
    attempt._bench._step = dataclasses.replace(step, **changes)
    run = attempt.compile(Algorithm("numpy"), backend.allocate(0))
    return attempt.error(lambda: (spoil(attempt._bench), run()))


@pytest.mark.parametrize("dims", [(2**13, 2, 64, 64), (2**21, 2, 1, 1)], ids=["33 million", "2 million of a pixel"])
def test_a_filters_gradient_stays_within_float16(dims):
    step = pass_of("backward_filter", dims)
    data = trial._random_inputs(step, Repeats(step), 2, np.random.default_rng(0))
    wanted = trial._reference_results(step, Repeats(step), np.full(2, dims[0] // 2), data)
    assert 1 < np.abs(wanted[step.weights[0].array]).max() < np.finfo(np.float16).max


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_filter"])
def test_a_dropped_border_shows_even_in_bfloat16(direction):
    step = pass_of(direction, (2, 4, 8, 2048))
    source = step.x if direction == "forward" else step.dy

    def drop_last_column(bench):
        values = np.concatenate([part for _, part in bench.read(source)])
        values[..., -1] = 0
        bench.write(source, values, np.arange(len(values)))

    assert error(step) < 1e-5
    assert error(step, drop_last_column) > 2 * BFLOAT16


@pytest.mark.parametrize("transposed", [False, True])
def test_repeated_channels_give_the_whole_answer(transposed):
    b = cg.Builder("reference")
    x = b.input((3, 30, 5, 4), grad=True)
    h = cg.NeutralModule(b, [17, 1, 12], transposed=transposed)(x)
    h = b.conv(28, 3, groups=2)(b.activation()(h + x))
    for step in passes(cg.Network(x, b.conv(20, (3, 2))(h), loss="mse")):
        assert error(trial.anonymous(step)) < 1e-5


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_filter"])
@pytest.mark.parametrize("distance", [1, 8, 16, 24, 32])
def test_two_exchanged_channels_show_among_many(direction, distance):
    step = pass_of(direction, (2, 256, 4, 3))
    source = step.x if direction == "forward" else step.dy

    def exchange(bench):
        values = np.concatenate([part for _, part in bench.read(source)])
        values[:, [100, 100 + distance]] = values[:, [100 + distance, 100]]
        bench.write(source, values, np.arange(len(values)))

    assert error(step, exchange) > trial.TOLERANCES["tf32"]


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize("ceiling", [1, 6, 100])
def test_a_forgotten_ceiling_shows(direction, ceiling):
    step = pass_of(direction, (2, 8, 6, 5), "clipped_relu", coefficient=ceiling)
    assert error(step) < 1e-5
    assert error(step, activation=Activation(cg.ActivationMode.RELU)) > 2 * BFLOAT16


@pytest.mark.parametrize("mode", ["tanh", "elu"])
def test_a_forgotten_curve_shows(mode):
    step = dataclasses.replace(pass_of("forward", (2, 8, 6, 5), mode), biases=(None,))
    assert error(step, activation=IDENTITY) > 2 * BFLOAT16


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("ceiling", [0.7, 6])  # bfloat16 rounds the first down
def test_right_candidates_pass_in_16_bits(cuda_device, dtype, ceiling):
    b = cg.Builder(cuda_device, dtype=dtype, deterministic=True)
    h = x = b.input((2, 8, 6, 40), grad=True)
    for _ in range(2):
        h = b.activation("clipped_relu", coefficient=ceiling)(b.conv(8, 3, padding=1)(h))
    net = cg.Network(x, h, loss="mse")
    net.init_hidden_layers()
    assert "wrong result" not in str(net.init_workspace())


def test_a_deterministic_choice_is_checked_once_and_never_timed():
    def tune(offered):
        b, backend = scripted(offered, deterministic=True)
        report = one_conv(b).init_workspace()
        assert (backend.timed, set(column(report, "source")), "Not checked" in str(report)) == (
            [],
            {"heuristic"},
            False,
        )
        return set(column(report, "algorithm")), set(backend.ran)

    assert tune(USUAL) == ({"plain"}, {"plain"})
    assert tune(USUAL) == ({"plain"}, set())
    assert tune([algorithm("bad", 1e-3, fault="wrong"), *USUAL]) == ({"plain"}, {"bad", "plain"})
    assert tune(USUAL[::-1]) == ({"modest"}, {"modest"})  # the rule decides, not the cache


def test_the_report_owns_up_to_unchecked_guesses():
    net = one_conv(scripted()[0])
    report = net.init_workspace(search="heuristic", pin={("conv", "forward"): "plain"})
    assert "Not checked against the reference: 2 of 3 passes" in str(report)
    assert "Not checked" not in str(net.init_workspace())
