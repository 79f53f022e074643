"""The reference back end: a Python loop over NumPy kernels."""

import math
from collections.abc import Sequence

import numpy as np

from ...graph.operands import Slot
from ...graph.steps import ConvPass
from ..host import HostBackend
from ..interface import Algorithm, Segment, Task
from . import convolution, elementwise, normalising, sampling, training  # noqa: F401 (they fill KERNELS)
from .frame import KERNELS, Frame


class ReferenceBackend(HostBackend):
    device = fingerprint = "reference"
    description = f"NumPy {np.__version__}, summing in float64"

    def slot_bytes(self, slot: Slot) -> int:
        return math.prod(slot.dims) * slot.dtype.itemsize

    def algorithms(self, step: ConvPass, workspace_limit: int, measure: bool) -> Sequence[Algorithm]:
        return [Algorithm("numpy")]

    def compile(self, tasks: Sequence[Task]) -> Segment:
        def run() -> None:
            with np.errstate(all="ignore"):  # NaN and infinity pass quietly, as on the other back ends
                for task in tasks:
                    KERNELS[type(task.step)](task.step, Frame(task))

        return run
