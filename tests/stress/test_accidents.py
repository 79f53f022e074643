"""Ctrl-C, a full disk and a closed handle."""

import errno
import os
import signal
import stat
import sys
import threading

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cpu.backend import NativeSegment
from cudnngraph.backends.reference.frame import KERNELS
from cudnngraph.graph import steps
from cudnngraph.runtime.weights import Weights
from cudnngraph.system.files import written_aside
from cudnngraph.system.interrupts import interrupt_postponed
from tests.networks import DIMS, bound, ready, regularised, weights
from tests.numerics import assert_close, assert_same_bits, noise

IMAGES = noise(*DIMS)


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A job in the background starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def ctrl_c(*_, **__):
    signal.raise_signal(signal.SIGINT)


def network(device="cpu", dims=DIMS):
    b = cg.Builder(cg.Handle(device, threads=1), seed=0, deterministic=True)
    return ready(regularised(b, dims), cg.Adam(cg.StepDecay(0.01, 1, 0.5)))


def after(net, count, images=IMAGES):
    for _ in range(count):
        net.train_step(images, images)
    return weights(net)


def test_ctrl_c_in_a_native_call_ends_the_step_and_counts_it():
    images = noise(8, 8, 128, 128)
    net, main = network(dims=images.shape), threading.main_thread().ident
    after(net, 1, images)

    def interrupt():
        # The main thread gives up the interpreter in that function only for the native call.
        while (frame := sys._current_frames()[main]).f_code is not NativeSegment.__call__.__code__ or (
            frame.f_lineno == frame.f_code.co_firstlineno or frame.f_back.f_code.co_name == "write"
        ):
            os.sched_yield()
        signal.pthread_kill(main, signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        after(net, 10_000, images)
    thread.join()
    count = net._plans.model.steps
    assert_same_bits(after(net, 1, images), after(network(dims=images.shape), count + 1, images))


def test_ctrl_c_in_reference_code_ends_the_step_and_counts_it(monkeypatch):
    net, kernel = network("reference"), KERNELS[steps.ConvFilter]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(KERNELS, steps.ConvFilter, lambda *given: (patch.undo(), ctrl_c(), kernel(*given)))
        after(net, 1)
    assert_same_bits(after(net, 1), after(network("reference"), 2))


def test_a_second_ctrl_c_does_not_wait():
    reached = []
    with pytest.raises(KeyboardInterrupt), interrupt_postponed():
        for count in range(3):
            ctrl_c()
            reached.append(count)
    assert reached == [0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_in_tuning_keeps_what_was_measured(monkeypatch):
    net = regularised(cg.Builder(cg.Handle("cpu", threads=1), seed=0))
    net.init_hidden_layers()
    backend, start = net.builder.handle._backend, weights(net)
    time, cache = backend.time, os.environ["CUDNNGRAPH_CACHE_DIR"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backend, "time", lambda segment: ctrl_c() if os.path.isdir(cache) else time(segment))  # noqa: PTH112
        net.init_workspace()
    assert_same_bits(weights(net), start)
    with pytest.raises(cg.StateError, match="init_workspace"):
        net.forward()
    assert [choice.source for choice in net.init_workspace().choices[:2]] == ["cached", "measured"]


def test_ctrl_c_in_resize_keeps_the_old_size(monkeypatch):
    net = network()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(net.builder.handle._backend, "algorithms", ctrl_c)
        net.resize((2, 2, 5, 5))
    assert net.x.shape == net.value("input").shape == DIMS
    assert_same_bits(after(net, 1), after(network(), 1))


def test_ctrl_c_in_folding_keeps_the_weights(monkeypatch):
    net = network()
    trained = after(net, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Weights, "draw_missing", lambda *_, given=None: given and ctrl_c())
        net.fold_batch_norm()
    assert_same_bits(weights(net), trained)


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(("accident", "error"), [(ctrl_c, KeyboardInterrupt), (no_space, cg.FileError)])
def test_a_checkpoint_that_fails_costs_neither_the_last_one_nor_the_run(tmp_path, monkeypatch, accident, error):
    net, path = network(), tmp_path / "model"
    net.save(path)
    earlier = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(os, "fsync", accident)  # where a disk that allocates late says that it is full
        net.fit([(IMAGES, IMAGES)], epochs=2, callbacks=[cg.Checkpoint(path)])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == earlier
    net.save(path)
    assert_same_bits(weights(cg.load(path, net.builder.handle)), after(network(), 1))


def test_a_full_disk_does_not_stop_tuning(monkeypatch, cache_folder):
    net = regularised(cg.Builder(cg.Handle("cpu", threads=1), seed=0))
    net.init_hidden_layers()
    monkeypatch.setattr(os, "replace", no_space)
    assert "No space left" in str(net.init_workspace())
    assert not list(cache_folder.glob("*/*"))


def test_saving_again_keeps_a_file_private(tmp_path):
    net, path = network(), tmp_path / "model"
    net.save(path)
    path.chmod(0o600)
    net.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_failure_of_another_file_is_not_blamed_on_the_one_being_written(tmp_path):
    with pytest.raises(cg.FileError, match=r"^cannot read .*gone\.png"), written_aside(tmp_path / "result"):
        cg.read_image(tmp_path / "gone.png")
    assert not list(tmp_path.iterdir())


def test_every_call_on_a_closed_handle_says_so(tmp_path):
    net, path = network(), tmp_path / "model"
    net.save(path)
    b, earlier, wanted = net.builder, path.read_bytes(), float(network().train_step(IMAGES, IMAGES))
    layer, loss, x = bound(b.conv(1, 1), IMAGES), net.train_step(IMAGES, IMAGES), net.x
    view = np.from_dlpack(x)
    b.handle.close()
    without_arguments = "backward update inference parameters freeze fold_batch_norm init_hidden_layers init_workspace"
    for call in (
        *(getattr(net, name) for name in without_arguments.split()),
        *(layer.forward, layer.parameters, layer.find_output_dims, layer.set_scalars, net.state_dict),
        *(lambda method=method: method(IMAGES, IMAGES) for method in (net.train_step, net.evaluate, net.profile)),
        lambda: net.fit(IMAGES, IMAGES, epochs=1),
        lambda: net.resize(DIMS),
        lambda: net.save(path),
        lambda: net.x,
        lambda: x.fill(0),
        lambda: cg.load(path, b.handle),
        lambda: network().compare(IMAGES, b.handle),
    ):
        with pytest.raises(cg.StateError, match="closed"):
            call()
    assert path.read_bytes() == earlier
    assert float(loss) == wanted
    assert_close(view, IMAGES)
