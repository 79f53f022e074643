"""Starting, stopping, failing and resuming together."""

import itertools

import numpy as np
import pytest

import cudnngraph as cg
from tests.distributed.threads import on_ranks, outcomes
from tests.networks import DIMS, autoencoder, ready, regularised, weights
from tests.numerics import assert_all_close, assert_same_bits, noise

IMAGES = noise(9, *DIMS[1:])


def network(kind=autoencoder, seed=0, optimizer=None):
    return ready(kind(cg.Builder(cg.Handle("cpu", threads=1), seed=seed)), optimizer or cg.SGD(0.02, momentum=0.9))


def rank_of(communicator):
    return communicator.Get_rank() if communicator else 0


def assert_all_as_one_process(size, work):
    first, *others = on_ranks(size, work)
    for each in others:
        assert_same_bits(each, first)
    assert_all_close(first, work(None), 1e-5)


def test_all_start_from_rank_zero():
    def work(communicator):
        if rank_of(communicator):
            net = network(seed=7, optimizer=cg.Adam(0.5))
        else:
            net = network(optimizer=cg.SGD(cg.Cosine(0.02, 8), momentum=0.9))
            net.fit(IMAGES, IMAGES, epochs=1, steps_per_epoch=4)
            net.freeze("head")
        net.fit(IMAGES, IMAGES, epochs=2, communicator=communicator)
        return weights(net)

    assert_all_as_one_process(2, work)


def test_ranks_may_have_drawn_their_weights_in_different_pieces():
    def in_pieces(b):
        net = autoencoder(b)
        cg.Network(net.value("input"), net.value("encoder")).init_hidden_layers()
        return net

    def work(communicator):
        net = network(in_pieces if rank_of(communicator) else autoencoder)
        net.fit(IMAGES, IMAGES, epochs=1, communicator=communicator)
        return weights(net)

    assert_all_as_one_process(2, work)


def test_rank_zero_alone_prints_and_calls_back_and_its_stop_reaches_all(capsys):
    called = []

    def work(communicator):
        def stop_at_two(net, history):
            called.append(rank_of(communicator))
            net.evaluate(IMAGES, IMAGES)  # needs no other rank
            return len(history["loss"]) == 2

        return network().fit(IMAGES, IMAGES, epochs=5, callbacks=[stop_at_two], communicator=communicator)

    assert [len(history["loss"]) for history in on_ranks(3, work)] == [2, 2, 2]
    assert called == [0, 0]
    assert [line.split("  ")[0] for line in capsys.readouterr().err.splitlines()] == ["epoch 1/5", "epoch 2/5"]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.freeze("encoder"),
        lambda net: net.init_hidden_layers(cg.RMSProp(1e-3, l2=0.1)),
        lambda net: net.parameters()["head.bias"].value.fill(3),
    ],
    ids=["freezing", "optimizer", "weights"],
)
def test_what_a_callback_changes_reaches_all(change):
    def work(communicator):
        net, callbacks = network(), [] if rank_of(communicator) else [lambda net, history: change(net)]
        net.fit(IMAGES, IMAGES, epochs=2, callbacks=callbacks, communicator=communicator)
        return weights(net)

    assert_all_as_one_process(2, work)


def resumed(path, steps):
    def work(communicator):
        net = cg.load(path, cg.Handle("cpu", threads=1))
        options = {"steps_per_epoch": steps, "callbacks": [cg.Checkpoint(path)], "communicator": communicator}
        net.fit(IMAGES, IMAGES, epochs=1, **options)
        return weights(net)

    return work


def test_a_file_from_some_ranks_goes_on_with_others(tmp_path):
    path, net = tmp_path / "run.safetensors", network()
    net.save(path)
    for size, steps in ((2, 2), (3, 3), (1, 1), (2, 2)):
        found = on_ranks(size, resumed(path, steps))[-1]
    net.fit(IMAGES, IMAGES, epochs=1, steps_per_epoch=8)
    assert_all_close(found, weights(net), 1e-5)


def test_with_the_same_ranks_a_run_resumes_to_the_bit(tmp_path):
    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    for path in (whole, broken):
        network(regularised).save(path)
    on_ranks(2, resumed(broken, 4))
    assert_same_bits(on_ranks(2, resumed(broken, 3))[1], on_ranks(2, resumed(whole, 7))[1])


def failure(capsys, work, size=2):
    """What a job that must abort has printed."""
    job, _ = outcomes(size, work)
    assert job.status == 1
    return capsys.readouterr().err


def test_a_rank_that_raises_ends_the_job(capsys):
    def work(communicator):
        def augment(x, target):
            return (x[:, :1] if rank_of(communicator) else x), target

        network().fit(IMAGES, IMAGES, epochs=1, augment=augment, communicator=communicator)

    assert 'rank 1: network: input "input" got shape (2, 1, 8, 6)' in failure(capsys, work)


def test_a_loss_that_stays_nan_stops_all_at_the_same_step(capsys):
    def work(communicator):  # rank 1 has no samples, and so no outputs to measure
        endless = itertools.repeat((IMAGES[:1], IMAGES[:1] * np.nan))
        network().fit(endless, epochs=1, steps_per_epoch=50, metrics=["psnr"], communicator=communicator)

    assert 'for 10 steps, which changed no weights. It starts at the target for "head" on rank 0' in failure(
        capsys, work
    )


@pytest.mark.parametrize(
    ("other", "told"),
    [
        ({"x": IMAGES[:8], "target": IMAGES[:8]}, "but rank 1 has 8 samples"),
        ({"x": IMAGES[::-1]}, "Give every rank the same data"),
        ({"validation": (IMAGES[:2], IMAGES[:2])}, "but rank 1 has 2 samples"),
        ({"validation": None}, "no validation"),
        ({"batch": 2}, "rank 0 has batch=4, shuffle=True, but rank 1 has batch=2"),
        ({"epochs": 2}, "but rank 1 has epochs=2"),
    ],
)
def test_ranks_that_disagree_are_told_so(capsys, other, told):
    def work(communicator):
        arguments = {"x": IMAGES, "target": IMAGES, "epochs": 1, "validation": (IMAGES, IMAGES)}
        network().fit(**arguments | (other if rank_of(communicator) else {}), communicator=communicator)

    assert told in failure(capsys, work)


def test_an_iterable_that_ends_early_on_one_rank_is_an_error(capsys):
    def work(communicator):
        network().fit([(IMAGES, IMAGES)] * (2 - rank_of(communicator)), epochs=1, communicator=communicator)

    assert "but rank 1 has no more batches" in failure(capsys, work)


def test_networks_that_differ_are_told_so(capsys):
    def work(communicator):
        net = network(regularised if rank_of(communicator) else autoencoder)
        net.fit(IMAGES, IMAGES, epochs=1, communicator=communicator)

    assert 'rank 0 has "encoder.0.weight" of 3x2x4x4, but rank 1 has "batch_norm.weight" of 4' in failure(capsys, work)
