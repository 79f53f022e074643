"""Image-by-image scheduling gives what layer by layer does, and is tuned, cached and saved like any algorithm."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu import slices
from cudnngraph.runtime.tuning import tuner
from tests.cases.case import Case, Rig
from tests.cases.table import CASES, chain, each_case, u_net
from tests.numerics import BOUNDS, assert_all_close, assert_same_bits

WHOLE = ("network", "train_step")
U_NET = Case("u_net", (12, 3, 13, 10), u_net, loss="mse")


@pytest.fixture(autouse=True)
def offered_at_any_size(monkeypatch):
    monkeypatch.setattr(slices, "LEAST_ARENA_BYTES", 0)
    monkeypatch.setattr(slices, "LEAST_FLOPS_PER_WEIGHT", 0)
    monkeypatch.setattr(slices, "CACHE_BYTES", (0, 2**40))


def rig_of(case, threads=2):
    return Rig(case, cg.Handle("cpu", threads=threads), loss="mse", optimizer=cg.SGD(0.01))


def schedule_of(report):
    return next((choice for choice in report.choices if (choice.layer, choice.direction) == WHOLE), None)


def offers(case, threads=2):
    schedule = schedule_of(rig_of(case, threads).net.init_workspace(search="heuristic"))
    return [candidate.algorithm for candidate in schedule.candidates[1:]] if schedule else []


def after_two_steps(case, schedule, threads=2, **scalars):
    rig = rig_of(case, threads)
    rig.net.set_scalars(**scalars)
    rig.net.init_workspace(search="heuristic", pin={WHOLE: schedule})
    for round_ in range(2):
        xs, targets = rig.data(round_)
        rig.net.train_step(xs, [target if loss else None for target, loss in zip(targets, rig.losses, strict=True)])
    tensors = rig.destinations() | {f"dy{index}": dy for index, dy in enumerate(rig.net.dy)}
    tensors |= {f"loss{index}": loss for index, loss in enumerate(rig.net.losses) if loss}
    return {name: tensor.numpy() for name, tensor in tensors.items()} | {
        f"new {k}": v for k, v in rig.weights().items()
    }


@each_case()
def test_every_case_that_can_be_sliced(case):
    for schedule in offers(case, threads=1):
        got, wanted = (after_two_steps(case, each, threads=1) for each in (schedule, "layer by layer"))
        assert_all_close(got, wanted, BOUNDS[case.dtype])


def test_a_pin_need_not_be_among_the_offers():
    assert "slices of 4" not in offers(U_NET)
    got, wanted = (after_two_steps(U_NET, each) for each in ("slices of 4", "layer by layer"))
    assert_all_close(got, wanted, BOUNDS["float32"])


def test_schedules_are_timed_even_past_the_budget(monkeypatch):
    monkeypatch.setattr(tuner, "BUDGET_SECONDS", -1)
    assert schedule_of(rig_of(U_NET).net.init_workspace(cache=False)).source == "measured"


def test_most_cases_can_be_sliced():
    assert sum(bool(offers(case, threads=1)) for case in CASES[::6]) > len(CASES[::6]) / 2


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("scalars", [{}, {"forward": (0.5, 0), "backward": (2, 0), "parameters": (0.25, 1)}])
def test_threads_and_scalars(threads, scalars):
    assert offers(U_NET, threads) == ["slices of 1", f"slices of {12 // threads}"]
    wanted = after_two_steps(U_NET, "layer by layer", threads, **scalars)
    for schedule in offers(U_NET, threads):
        got = after_two_steps(U_NET, schedule, threads, **scalars)
        assert_all_close(got, wanted, BOUNDS["float32"])
        assert_same_bits(after_two_steps(U_NET, schedule, threads, **scalars), got)


@pytest.mark.parametrize(
    "case",
    [
        Case("batch_norm", (4, 3, 6, 6), chain(("conv", 4, 3), ("batch_norm",))),
        Case("dropout", (4, 3, 6, 6), chain(("conv", 4, 3), ("dropout", 0.5))),
        Case("ignored_labels", (4, 3, 6, 6), chain(("conv", 4, 3)), loss=cg.CrossEntropy(ignore=1)),
        Case("class_weights", (4, 3, 6, 6), chain(("conv", 2, 3)), loss=cg.CrossEntropy(weights=[1, 3])),
        Case("batch_last", (4, 3, 6, 6), chain(("conv", 4, 3)), layout="CHWN"),
        Case("one_sample", (1, 3, 6, 6), chain(("conv", 4, 3))),
    ],
    ids=repr,
)
def test_samples_that_meet_or_count_unequally_are_not_sliced(case):
    assert offers(case) == []
    with pytest.raises(cg.ArgumentError, match="cannot be pinned to slices of 1"):
        rig_of(case).net.init_workspace(pin={WHOLE: "slices of 1"})


def test_weights_and_a_short_batch_still_train():
    def losses(schedule):
        rig = rig_of(U_NET)
        rig.net.init_workspace(search="heuristic", pin={WHOLE: schedule})
        (x,), (target,) = rig.data()
        weighted = rig.net.train_step(x, target, np.abs(target[:, 0]))
        epoch = rig.net.fit(np.concatenate([x, x[:5]]), np.concatenate([target, target[:5]]), epochs=1)
        return [float(weighted), *epoch["loss"]]

    np.testing.assert_allclose(losses("slices of 6"), losses("layer by layer"), rtol=1e-5)


def test_it_is_measured_cached_limited_and_saved(tmp_path):
    measured, cached = (schedule_of(rig_of(U_NET).net.init_workspace()) for _ in range(2))
    assert (measured.source, cached.source, cached.algorithm) == ("measured", "cached", measured.algorithm)
    assert [each.rejected for each in measured.candidates] == [None] * 3
    assert schedule_of(rig_of(U_NET).net.init_workspace(limit=0)).algorithm == "layer by layer"

    net = rig_of(U_NET).net
    net.init_workspace(pin={WHOLE: "slices of 6"})
    net.save(tmp_path / "model.safetensors")
    loaded = schedule_of(cg.load(tmp_path / "model.safetensors", cg.Handle("cpu", threads=2)).init_workspace())
    assert (loaded.source, loaded.algorithm) == ("pinned", "slices of 6")


def test_a_wrong_schedule_is_dropped(monkeypatch):
    monkeypatch.setattr(slices.weights, "sum_copies", lambda *_: [])  # so only the first slices count
    schedule = schedule_of(rig_of(U_NET).net.init_workspace())
    assert schedule.algorithm == "layer by layer"
    assert ["wrong result" in each.rejected for each in schedule.candidates[1:]] == [True] * 2
