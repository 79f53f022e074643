"""The candidates for a convolution pass, and what all of them need."""

import math

from ...core.errors import UnsupportedError
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..interface import Algorithm, Task
from . import direct, winograd
from .machine import Launches, Machine, lowers

MOST_WEIGHTS = 2**28  # packed positions are 32-bit, and padding may take eight times the room
MOST_TABLE_ROWS = 2**26


def scratch_bytes(step: ConvPass, machine: Machine) -> int:
    _require_small_tables(step, machine)
    return machine.slot_bytes(step.mask) if isinstance(step, ConvData) and step.mask and not step.keep else 0


def algorithms(step: ConvPass, machine: Machine) -> list[Algorithm]:
    plain, fast = list(direct.algorithms(step, machine)), list(winograd.algorithms(step, machine))
    return fast + plain if fast and winograd.is_likelier(step) else plain + fast


@lowers(ConvForward, ConvData, ConvFilter)
def _convolve(step: ConvPass, task: Task, machine: Machine) -> Launches:
    assert task.algorithm
    yield from task.algorithm.recipe.launches(step, task, machine)


def _require_small_tables(step: ConvPass, machine: Machine) -> None:
    weights = rows = 0
    for branch in step.group.branches:
        window, taps = branch.window, math.prod(branch.window.kernel)
        cells = math.prod(
            min(size, kernel * len(step.group.branches) + stride)
            for size, kernel, stride in zip(window.input, window.kernel, window.stride, strict=True)
        )
        weights += taps * max(branch.out_channels, machine.block) * max(branch.filter_dims[1], machine.block)
        rows += cells * taps * machine.blocks(max(branch.filter_dims[1], branch.out_channels // branch.groups))
    if weights > MOST_WEIGHTS or rows > MOST_TABLE_ROWS:
        raise UnsupportedError(
            f"the cpu kernels take up to 2^28 weights and 2^26 rows of tap tables, but {step.group.branches[0]} "
            f"needs {weights:,} and {rows:,}. Use fewer channels, or a smaller kernel or stride."
        )
