"""How the tuner chooses, within limits and among faulty candidates."""

import pytest

import cudnngraph as cg
from cudnngraph.runtime.tuning import tuner
from tests.networks import DIMS, autoencoder, weights
from tests.numerics import assert_all_close, noise
from tests.tuning.scripted import USUAL, algorithm, column, one_conv, scripted

IMAGES = noise(*DIMS)
DIRECTIONS = ["forward", "backward_filter", "backward_data"]


def test_the_fastest_wins_and_is_what_runs():
    b, backend = scripted()
    net = one_conv(b)
    report = net.init_workspace()
    assert (column(report, "direction"), report.workspace_bytes) == (DIRECTIONS, 2**20)
    for choice in report.choices:
        assert (choice.layer, choice.algorithm, choice.seconds, choice.source) == ("conv", "roomy", 1e-3, "measured")
        assert [each.algorithm for each in choice.candidates] == ["roomy", "modest", "plain"]
    assert "conv forward roomy float32 1.000 ms 1.0 MiB measured" in " ".join(str(report).split())
    backend.ran.clear()
    net.train_step(IMAGES, IMAGES)
    assert backend.ran == ["roomy"] * 3


@pytest.mark.parametrize(
    ("limit", "winner"),
    [(0, "plain"), (1e3, "plain"), (1023, "plain"), ("1KiB", "modest"), ("1MB", "modest"), ("1 mib", "roomy")],
)
def test_the_search_itself_keeps_within_the_limit(limit, winner):
    b, backend = scripted()
    report = one_conv(b).init_workspace(limit=limit)
    assert column(report, "algorithm") == [winner] * 3
    too_large = [each for each in report.choices[0].candidates if each.workspace_bytes > report.limit]
    assert len(too_large) == ["roomy", "modest", "plain"].index(winner)
    assert all("limit" in each.rejected and each.algorithm not in backend.ran for each in too_large)
    assert (2**20 in backend.allocations) == (winner == "roomy")


@pytest.mark.slow_if_simulated
def test_a_limit_of_zero_trains(device):
    nets = [autoencoder(cg.Builder(each, seed=0, math="strict")) for each in (device, "reference")]
    for net in nets:
        net.init_hidden_layers(cg.SGD(0.1))
        assert net.init_workspace(limit=0).workspace_bytes == 0
        net.train_step(IMAGES, IMAGES)
    assert_all_close(*map(weights, nets), 1e-4)


def test_free_memory_just_above_the_arena_trains():
    dims = (8, 2, 64, 64)
    arena = one_conv(scripted()[0], dims).init_workspace(search="heuristic").arena_bytes
    b, backend = scripted()
    net, images = one_conv(b, dims), noise(*dims)
    backend.capacity = backend.held_bytes() + arena + 5 * images.nbytes + 1024  # x, dx, y, dy and target
    assert net.init_workspace().workspace_bytes == 0
    assert float(net.train_step(images, images)) > 0


def twenty_modules(b):
    x = h = b.input(DIMS, grad=True)
    for _ in range(20):
        h = cg.NeutralModule(b, [1, 1])(h)
    net = cg.Network(x, h, loss="mse")
    net.init_hidden_layers()
    return net


def test_twenty_identical_modules_are_timed_once_and_share_one_workspace():
    b, backend = scripted()
    net = twenty_modules(b)
    report = net.init_workspace(cache=False)
    assert (len(report.choices), report.workspace_bytes) == (60, 2**20)
    problems = {step for step, _ in backend.timed}
    assert len(problems) == 4  # the first data gradient has no activation before it
    assert len(backend.timed) == 4 * 3 * len(USUAL)
    tasks = net._plans.main.step_program(()).tasks
    assert len({task.workspace.address for task in tasks}) == 1


@pytest.mark.parametrize(
    ("seconds", "fault", "tried"), [(2e-3, None, False), (1.4e-3, None, True), (2e-3, "wrong", True)]
)
def test_a_family_is_passed_over_only_if_its_first_is_far_too_slow(seconds, fault, tried):
    family = [algorithm("first", seconds, fault=fault, family="a"), algorithm("second", 0.9e-3, family="a")]
    b, backend = scripted([*family, algorithm("other", 1e-3)])
    choice = one_conv(b).init_workspace().choices[0]
    assert (choice.algorithm, "second" in backend.ran) == ("second" if tried else "other", tried)
    assert tried or "not tried, since first" in choice.candidates[-1].rejected


@pytest.mark.parametrize(
    ("seconds", "cost", "fault", "tried"),
    [(2e-3, 0.4, None, False), (2e-3, 0.7, None, True), (2e-3, 0.4, "wrong", True), (2e-4, 0.4, None, True)],
)
def test_an_estimate_spares_only_what_is_far_costlier_than_a_right_candidate(seconds, cost, fault, tried):
    b, backend = scripted([algorithm("lean", seconds, cost=cost, fault=fault), algorithm("plain", 1e-4, cost=1)])
    choice = one_conv(b).init_workspace().choices[0]
    assert (choice.algorithm, "plain" in backend.ran) == ("plain" if tried else "lean", tried)


def test_past_its_budget_the_tuner_stops_timing_and_says_so(monkeypatch):
    monkeypatch.setattr(tuner, "BUDGET_SECONDS", -1)
    b, backend = scripted()
    report = one_conv(b).init_workspace()
    assert (backend.timed, set(column(report, "source")), "Tuning stopped" in str(report)) == ([], {"heuristic"}, True)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("fault", "reason"), [("wrong", "wrong"), ("lazy", "wrong"), ("fails", "EXECUTION_FAILED")])
def test_a_faulty_candidate_is_dropped_and_reported(fault, reason, direction):
    b, _ = scripted([algorithm("plain", 2e-3), algorithm("fast", 1e-3, fault=fault, direction=direction)])
    report = one_conv(b).init_workspace()
    assert column(report, "algorithm") == ["plain" if each == direction else "fast" for each in DIRECTIONS]
    assert reason in report.choices[DIRECTIONS.index(direction)].candidates[-1].rejected
    assert f"conv {direction} uses plain; fast was dropped" in str(report)


def test_a_failed_search_is_an_error_even_after_one_that_succeeded():
    b, _ = scripted([algorithm("only", 1e-3, fault="fails", direction="backward_data")])
    net = one_conv(b)
    with pytest.raises(cg.DeviceError) as caught:
        net.init_workspace()
    for phrase in ('"conv"', "backward_data", "4x2x8x6", "Scripted 1.0", "only: STATUS_EXECUTION_FAILED"):
        assert phrase in str(caught.value)
    with pytest.raises(cg.StateError, match="init_workspace"):
        net.forward()


def test_strict_math_refuses_tf32_and_the_report_shows_it():
    offered = [algorithm("rounding", 1e-3, tf32=True), algorithm("exact", 2e-3)]
    default, strict = (one_conv(scripted(offered, math=each)[0]).init_workspace() for each in ("default", "strict"))
    assert (column(default, "algorithm"), "tf32" in str(default)) == (["rounding"] * 3, True)
    assert (column(strict, "algorithm"), "tf32" in str(strict)) == (["exact"] * 3, False)


def test_deterministic_chooses_by_rule_among_deterministic_algorithms():
    b, backend = scripted([algorithm("atomic", 1e-4, deterministic=False), *USUAL], deterministic=True)
    assert (column(one_conv(b).init_workspace(), "algorithm"), backend.timed) == (["plain"] * 3, [])


def test_only_init_workspace_and_resize_time_anything():
    b, backend = scripted()
    net = one_conv(b)
    assert set(column(net.init_workspace(search="HEURISTIC"), "source")) == {"heuristic"}
    assert backend.timed == []
    net.init_workspace()
    backend.timed.clear()
    net.predict(noise(1, 2, 5, 5))
    net.evaluate(IMAGES[:3], IMAGES[:3])
    net.fit(IMAGES[:3], IMAGES[:3], epochs=1)
    assert backend.timed == []
    net.resize((1, 2, 5, 5))
    assert backend.timed != []


def test_a_pin_holds_at_every_size():
    b, backend = scripted()
    net = one_conv(b)
    report = net.init_workspace(pin={("conv", "Forward"): "modest"})
    assert [(each.algorithm, each.source) for each in report.choices[:2]] == [
        ("modest", "pinned"),
        ("roomy", "measured"),
    ]
    backend.ran.clear()
    net.predict(noise(1, 2, 5, 5))
    assert backend.ran == ["modest"]


@pytest.mark.parametrize(
    ("place", "name", "phrase"),
    [
        (("conv", "forward"), "roomy", "limit is 0 B"),
        (("conv", "forward"), "magic", "plain, roomy, modest"),
        (("conv_1", "forward"), "plain", r"\(conv, forward\)"),
        (("conv", "backward"), "plain", "backward_data"),
    ],
)
def test_a_pin_that_cannot_hold_is_an_error(place, name, phrase):
    with pytest.raises(cg.ArgumentError, match=phrase):
        one_conv(scripted()[0]).init_workspace(limit=0, pin={place: name})


@pytest.mark.slow_if_simulated
def test_no_real_candidate_is_dropped_and_every_choice_can_be_pinned(fast_device):
    net = autoencoder(cg.Builder(fast_device))
    net.init_hidden_layers()
    report = net.init_workspace()
    assert "wrong result" not in str(report)
    pins = {(each.layer, each.direction): each.algorithm for each in report.choices}
    again = net.init_workspace(pin=pins)
    assert (column(again, "algorithm"), set(column(again, "source"))) == (list(pins.values()), {"pinned"})


def test_a_saved_choice_that_no_longer_fits_is_tuned_again(tmp_path):
    b, _ = scripted()
    net = one_conv(b)
    net.init_workspace()
    net.save(tmp_path / "model")
    report = cg.load(tmp_path / "model", b.handle).init_workspace(limit="1KiB")
    assert (column(report, "algorithm"), "was saved with roomy" in str(report)) == (["modest"] * 3, True)


def test_a_guess_for_lack_of_time_is_not_saved_as_a_pin(monkeypatch, tmp_path):
    b, _ = scripted()
    net = one_conv(b)
    with monkeypatch.context() as patch:
        patch.setattr(tuner, "BUDGET_SECONDS", -1)
        net.init_workspace(pin={("conv", "forward"): "modest"})
    net.save(tmp_path / "model")
    report = cg.load(tmp_path / "model", b.handle).init_workspace()
    assert column(report, "source") == ["pinned", "measured", "measured"]
    assert column(report, "algorithm") == ["modest", "roomy", "roomy"]


def test_a_run_goes_on_with_the_guesses_that_it_trained_with(monkeypatch, tmp_path):
    b, _ = scripted()
    net = one_conv(b)
    with monkeypatch.context() as patch:
        patch.setattr(tuner, "BUDGET_SECONDS", -1)
        guesses = column(net.init_workspace(), "algorithm")
    net.train_step(noise(*net.x.shape), noise(*net.y.shape))
    net.save(tmp_path / "model")
    assert column(cg.load(tmp_path / "model", b.handle).init_workspace(), "algorithm") == guesses != ["roomy"] * 3


def test_a_deterministic_choice_does_not_follow_the_clock(monkeypatch):
    monkeypatch.setattr(tuner, "BUDGET_SECONDS", -1)
    b, _ = scripted([algorithm("first", 1e-4, fault="wrong"), *USUAL], deterministic=True)
    report = one_conv(b).init_workspace()
    assert (report.choices[0].algorithm, "Tuning stopped" in str(report)) == ("plain", False)
