"""Long runs that must leave memory flat. Each prints its growth after a warm-up, and fails above a bound.

python -m tests.stress.soak cpu|simulated [STEPS SIZES NETWORKS]
"""

import contextlib
import gc
import os
import sys
import tempfile

import numpy as np

import cudnngraph as cg
from cudnngraph.backends.cuda.nvidia import loading
from tests import simulated_gpu
from tests.networks import ready
from tests.simulated_gpu.driver import Function
from tests.stress.process import MIB, status_bytes, thread_count

DIMS = (2, 1, 6, 6)
IMAGES = np.ones(DIMS, np.float32)
MOST_GROWTH = 4 * MIB


def tiny(b):
    x = b.input(DIMS)
    return ready(cg.Network(x, b.conv(1, 3, padding=1)(x), loss="mse"), cg.Adam(cg.Cosine(1e-3, 10**6)))


def steps(handle):
    net = tiny(cg.Builder(handle(), seed=0))
    return lambda _: float(net.train_step(IMAGES, IMAGES))


def sizes(handle):
    net = tiny(cg.Builder(handle(), seed=0))
    net.predict(np.ones((1, 1, 32, 64)))  # the arena keeps the size of the largest
    return lambda index: net.predict(np.ones((1, 1, 1 + index % 32, 1 + index // 32 % 64)))


def networks(handle):
    return lambda _: float(tiny(cg.Builder(handle(), seed=0)).train_step(IMAGES, IMAGES))


def networks_of_one_builder(handle):
    b = cg.Builder(handle(), seed=0)
    return lambda _: float(tiny(b).train_step(IMAGES, IMAGES))


def forget_records(gpu):
    """The simulator's own: its logs, the kernels of unloaded modules, freed allocations and dead streams."""
    gpu.reset_counts()
    gpu.graphs.clear()
    driver = loading.driver().api
    for records in (driver.memory._sorted, driver._streams):
        records[:] = [each for each in records if each.alive]
    objects = driver._objects
    for handle, each in list(objects.items()):
        if isinstance(each, Function) and not each.module.alive:
            del objects[handle]


def growth(repeat, count, gpu):
    """Of the resident bytes, the threads and the device's bytes, over the last four fifths."""

    def level():
        return np.array([status_bytes("RssAnon"), thread_count(), gpu.live_bytes if gpu else 0])

    for index in range(count):
        if index == count // 5:
            before = level()
        repeat(index)
        if gpu:
            forget_records(gpu)
    return level() - before


def main(device, step_count=100_000, size_count=500, network_count=1000):
    def handle():
        return cg.Handle("cpu", threads=2) if device == "cpu" else cg.Handle("cuda")

    runs = {steps: step_count, sizes: size_count, networks: network_count, networks_of_one_builder: network_count}
    flat = True
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.environ["CUDNNGRAPH_CACHE_DIR"] = folder
        gpu = None if device == "cpu" else stack.enter_context(simulated_gpu.simulate())
        for run, count in runs.items():
            if count:
                gc.collect()
                resident, threads, on_device = growth(run(handle), count, gpu)
                print(f"{count:,} {run.__name__}: {resident / MIB:+.2f} MiB, {threads:+} threads, {on_device:+} B GPU")
                flat &= resident < MOST_GROWTH and threads <= 0 and on_device < MIB / 16
    return int(not flat)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
