"""The driver bindings on the simulated GPU, and the mistakes that the simulated driver catches."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from cudnngraph.backends.cuda.nvidia import driver, loading
from cudnngraph.backends.cuda.nvidia.driver import Context, DeviceMemory, Event, Stream, pinned_bytes
from cudnngraph.core.errors import ArgumentError, DeviceError, OutOfMemoryError
from tests.cuda.rig import Rig
from tests.simulated_gpu import Violation, needs_simulator, simulate, type_checks

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

ONES = np.ones(4, np.float32)


@pytest.fixture
def rig():
    with simulate() as gpu:
        yield Rig(gpu)


def pinned(rig, value):
    array = pinned_bytes(rig.context, 16).view(np.float32)
    array[:] = value
    return array


def test_devices():
    with simulate(device="a100", device_count=2):
        assert driver.device_count() == 2
        assert driver.device_info(1) == driver.DeviceInfo(1, "NVIDIA A100-SXM4-80GB", 80, 108, 84942979072)
        with pytest.raises(DeviceError, match="no GPU 2"):
            Context(2)


def test_memory_starts_as_nan_however_large(rig):
    address = rig.allocate(8 << 30)
    assert address % 256 == 0
    assert np.isnan(rig.get(address + (7 << 30), 4)).all()


def test_copies_and_memsets(rig):
    source, target = rig.put(np.arange(4, dtype=np.uint32)), rig.allocate(16)
    rig.stream.copy(target, source, 16)
    rig.stream.memset(target, 0xFF, 4)
    rig.stream.memset(target + 4, 0x0102, 2, itemsize=2)
    rig.stream.memset(target + 8, 7, 1, itemsize=4)
    assert rig.get(target, 4, np.uint32).tolist() == [0xFFFFFFFF, 0x01020102, 7, 3]
    with pytest.raises(ArgumentError, match="contiguous"):
        rig.stream.upload(target, ONES[::2])


def test_running_out_of_memory():
    with simulate(total_bytes=1000) as gpu:
        context = Context()
        first = DeviceMemory(context, 600)
        with pytest.raises(OutOfMemoryError, match="600 bytes: 400 of 1,000"):
            DeviceMemory(context, 600)
        del first
        assert DeviceMemory(context, 1000).address
        assert (gpu.counts.allocations, gpu.live_bytes, gpu.peak_bytes) == (2, 0, 1000)


def test_bad_pointers(rig):
    memory = DeviceMemory(rig.context, 16)
    address = memory.address
    with rig.gpu.expect_violation("4 bytes past the end"):
        rig.stream.upload(address + 4, ONES)
    with rig.gpu.expect_violation("not aligned to 4"):
        rig.stream.memset(address + 2, 0, 1, itemsize=4)
    with rig.gpu.expect_violation("in no allocation"):
        rig.stream.memset(ONES.ctypes.data, 0, 1)
    with rig.gpu.expect_violation("overlap"):
        rig.stream.copy(address, address + 4, 8)
    memory.free()
    with rig.gpu.expect_violation("was freed"):
        rig.stream.upload(address, ONES)


def test_arguments_meet_the_real_type_checks(rig):
    if type_checks._has_real_gpu():
        pytest.skip("the checks would reach a real driver")
    with rig.gpu.expect_violation("cuda-python refuses"):
        rig.context.call("cuMemAlloc", "16")
    with rig.gpu.expect_violation("cuda-python refuses"):
        rig.stream.memset(rig.allocate(4), -1, 1, itemsize=4)


def test_a_swallowed_violation_still_fails():
    with pytest.raises(Violation, match="swallowed"), simulate() as gpu, suppress(Exception):
        Rig(gpu).stream.memset(64, 0, 1)


def test_a_download_needs_a_synchronisation(rig):
    result = pinned(rig, 0)
    rig.stream.download(result, rig.put(ONES))
    assert (result == 0).all()
    rig.stream.synchronize()
    assert (result == 1).all()


def test_pinned_memory_is_read_late_and_pageable_at_once(rig):
    early, late = ONES.copy(), pinned(rig, 1)
    addresses = rig.put(early), rig.put(late)
    early[:] = late[:] = 2
    assert [rig.get(address, 1)[0] for address in addresses] == [1, 2]


@pytest.mark.parametrize("waits", [True, False])
def test_reading_what_another_stream_writes(rig, waits):
    other, done, address = Stream(rig.context), Event(rig.context), rig.allocate(16)
    other.upload(address, ONES)
    other.record(done)
    if waits:
        rig.stream.wait(done)
    assert (rig.get(address, 4) == 1).all() == waits


@pytest.mark.parametrize("waits", [True, False])
def test_overwriting_what_another_stream_reads(rig, waits):
    other, read, written = Stream(rig.context), Event(rig.context), Event(rig.context)
    source, target = rig.put(ONES), rig.allocate(16)
    rig.stream.synchronize()
    rig.stream.copy(target, source, 16)
    rig.stream.record(read)
    if waits:
        other.wait(read)
    other.memset(source, 0, 16)
    other.record(written)
    rig.stream.wait(written)
    assert (rig.get(target, 4) == 1).all() == waits


def test_timing_repeats_and_grows_with_the_work(rig):
    def seconds(nbytes):
        start, end = Event(rig.context, timing=True), Event(rig.context, timing=True)
        rig.stream.record(start)
        rig.stream.memset(rig.allocate(nbytes), 0, nbytes)
        rig.stream.record(end)
        return end.seconds_since(start)

    assert 1e-6 < seconds(100) == seconds(100) < seconds(1 << 20) < 1e-3
    with rig.gpu.expect_violation("without timing"):
        Event(rig.context).seconds_since(Event(rig.context))


def test_each_thread_needs_the_context(rig):
    with ThreadPoolExecutor(1) as thread:
        with rig.gpu.expect_violation("no current context"):
            thread.submit(rig.context.api.cuMemAlloc, 16).result()
        assert thread.submit(lambda: rig.get(rig.put(ONES), 4)).result().tolist() == [1] * 4


def test_two_devices_keep_apart():
    with simulate(device_count=2) as gpu:
        first, second = Rig(gpu, 0), Rig(gpu, 1)
        address = first.put(ONES)
        with gpu.expect_violation("not on device 1"):
            second.get(address, 4)
        assert (first.get(address, 4) == 1).all()


def test_a_graph_runs_only_when_launched(rig):
    staging, address = pinned(rig, 1), rig.allocate(16)
    graph = rig.stream.capture(lambda: rig.stream.upload(address, staging))
    assert np.isnan(rig.get(address, 4)).all()
    assert rig.gpu.graphs == [["upload 16"]]
    staging[:] = 5
    rig.gpu.reset_counts()
    graph.launch(rig.stream)
    assert rig.gpu.log == ["graph"]
    assert (rig.get(address, 4) == 5).all()


@pytest.mark.parametrize(
    "forbidden",
    [
        lambda rig, address: rig.allocate(4),
        lambda rig, address: rig.stream.synchronize(),
        lambda rig, address: rig.context.synchronize(),
        lambda rig, address: rig.stream.upload(address, ONES),
        lambda rig, address: rig.stream.download(ONES.copy(), address),
        lambda rig, address: rig.stream.wait(Event(rig.context)),
    ],
)
def test_capture_refuses_and_the_stream_survives(rig, forbidden):
    address = rig.put(ONES)
    with rig.gpu.expect_violation("capture"):
        rig.stream.capture(lambda: forbidden(rig, address))
    assert (rig.get(address, 4) == 1).all()


def test_a_capture_that_the_driver_fails(rig):
    address = rig.put(ONES)
    rig.gpu.capture_fails = True
    with pytest.raises(DeviceError, match="CAPTURE_INVALIDATED"):
        rig.stream.capture(lambda: rig.stream.memset(address, 0, 16))
    assert (rig.get(address, 4) == 1).all()


def test_a_collection_during_capture_waits_for_its_end(rig):
    garbage = [DeviceMemory(rig.context, 16)]
    rig.stream.capture(garbage.clear)
    assert rig.gpu.live_bytes == 0


def test_a_graph_with_a_stale_pointer(rig):
    memory = DeviceMemory(rig.context, 16)
    graph = rig.stream.capture(lambda: rig.stream.memset(memory.address, 0, 16))
    memory.free()
    with rig.gpu.expect_violation("was freed"):
        graph.launch(rig.stream)


def test_simulations_nest_and_objects_outlive_them():
    real = loading.driver
    with simulate() as outer:
        with simulate(device="a100") as inner:
            survivor = Rig(inner)
            survivor.put(ONES)
            survivor.cycle = survivor
        assert driver.device_info(0).sm == 90
        del survivor
        gc.collect()
    assert (inner.live_bytes, inner.violations, outer.log) == (0, [], [])
    assert loading.driver is real


def test_exit_with_everything_alive():
    script = (
        "from tests.cuda.rig import Rig; from tests.simulated_gpu import simulate\n"
        "with simulate() as gpu: rig = Rig(gpu); rig.allocate(8)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
