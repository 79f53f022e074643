"""The host's time for a step of `train denoise` on cuda, with the device's work left out.

The command runs on the simulated GPU, with a driver whose launches, copies and waits return at once. So this times
our Python, the sampler included, and counts the calls that a real driver would add its own time to.
"""

import argparse
import ctypes
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from cudnngraph import cli
from cudnngraph.backends.cuda.nvidia import loading
from cudnngraph.backends.cuda.nvidia.driver import Context
from cudnngraph.runtime.tuning.settings import Settings
from cudnngraph.tasks.budget import Clock
from cudnngraph.tasks.run import Training
from tests.simulated_gpu import simulate

IDLE_CALLS = (
    *("cuGraphLaunch", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemsetD8Async"),
    *("cuEventRecord", "cuEventQuery", "cuEventSynchronize", "cuStreamWaitEvent"),
)
CONTEXT_CALLS = (
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
)  # needed in the first stretch, to make programs and events


class Meter:
    """Times each stretch of steps between two checkpoints."""

    def __init__(self) -> None:
        self.seconds: list[float] = []  # of a step
        self.counts: Counter[str] = Counter()  # in the last stretch
        self._success, self._ones = (loading.driver().api.CUresult.CUDA_SUCCESS,), np.ones(2**20, np.float32)
        self._ones_at, self._until_checkpoint = self._ones.ctypes.data, Clock.until_checkpoint

    def idling(self, names: tuple[str, ...]) -> Any:
        return mock.patch.multiple(loading.driver().api, **{name: partial(self._idle, name) for name in names})

    def stretch(self, clock: Clock, stop_requested: Callable[[], bool]) -> Iterator[float]:
        steps = self._until_checkpoint(clock, stop_requested)
        yield next(steps)  # which may make a program
        self.counts.clear()
        with Context(), self.idling(CONTEXT_CALLS):  # the calls that are still simulated need a current one
            start = time.perf_counter()
            for factor in steps:
                self.counts["steps"] += 1
                yield factor
            self.seconds.append((time.perf_counter() - start) / self.counts["steps"])

    def _idle(self, name: str, *arguments: Any) -> Any:
        self.counts[name] += 1
        if name == "cuMemcpyHtoDAsync":
            self.counts["bytes"] += arguments[2]
        elif name == "cuMemcpyDtoHAsync":  # so that every loss is finite
            ctypes.memmove(arguments[0], self._ones_at, min(arguments[2], self._ones.nbytes))
        return self._success


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host_time", description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of clean images")
    parser.add_argument("--batch", default="64")
    parser.add_argument("--steps", default="20000")
    options = parser.parse_args()
    with (
        simulate(),
        tempfile.TemporaryDirectory() as folder,
        (meter := Meter()).idling(IDLE_CALLS),
        mock.patch.object(Clock, "until_checkpoint", lambda clock, stop: meter.stretch(clock, stop)),
        mock.patch("cudnngraph.runtime.plans.Settings", partial(Settings, search="heuristic")),  # it checks nothing
        mock.patch.multiple(Training, **dict.fromkeys(("_validate", "_record", "_report"), lambda *_: None)),
    ):
        command = "train", "denoise", str(options.images), "--out", folder, "--device", "cuda"
        if status := cli.main([*command, "--batch", options.batch, "--steps", options.steps]):
            raise SystemExit(status)
    times, steps = [1000 * each for each in meter.seconds[1:]], meter.counts.pop("steps")  # the first makes events
    print(f"\nA step takes the host {statistics.mean(times):.3f} ms (stretches: {min(times):.3f} to {max(times):.3f}).")
    print(f"It uploads {meter.counts.pop('bytes') / steps:,.0f} bytes, and calls the driver this often:")
    for name, count in meter.counts.most_common():
        print(f"  {name:<20}{count / steps:6.2f}")


if __name__ == "__main__":
    main()
