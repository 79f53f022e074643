"""The candidates for a convolution pass, and what all of them need."""

import math
from collections.abc import Mapping, Sequence

from ...core.errors import UnsupportedError
from ...core.flags import DataType
from ...graph.operands import operands
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..interface import Algorithm, Task
from . import direct, winograd
from .machine import Launches, Machine, lowers

MOST_WEIGHTS = 2**28  # packed positions are 32-bit, and padding may take eight times the room
MOST_TABLE_ROWS = 2**26
POSITION_BYTES = 4


def scratch_bytes(step: ConvPass, machine: Machine) -> int:
    _require_small_tables(step, machine)
    return machine.slot_bytes(step.mask) if isinstance(step, ConvData) and step.mask and not step.keep else 0


def program_bytes(passes: Sequence[ConvPass], machines: Mapping[DataType, Machine]) -> int:
    """About what a program holds outside the arena: packed weights and their positions, with room to work those out."""
    weights = [0]
    for step in passes:
        machine = machines[next(operands(step)).dtype]
        weights.append(_table_sizes(step, machine)[0] * (machine.dtype.itemsize + POSITION_BYTES))
    return sum(weights) + max(weights)


def algorithms(step: ConvPass, machine: Machine) -> list[Algorithm]:
    plain, fast = list(direct.algorithms(step, machine)), list(winograd.algorithms(step, machine))
    return fast + plain if fast and winograd.is_likelier(step) else plain + fast


@lowers(ConvForward, ConvData, ConvFilter)
def _convolve(step: ConvPass, task: Task, machine: Machine) -> Launches:
    assert task.algorithm
    yield from task.algorithm.recipe.launches(step, task, machine)


def _table_sizes(step: ConvPass, machine: Machine) -> tuple[int, int]:
    """About how many packed weights and rows of taps a pass has."""
    weights = rows = 0
    for branch in step.group.branches:
        window, taps = branch.window, math.prod(branch.window.kernel)
        cells = math.prod(
            min(size, kernel * len(step.group.branches) + stride)
            for size, kernel, stride in zip(window.input, window.kernel, window.stride, strict=True)
        )
        weights += taps * max(branch.out_channels, machine.block) * max(branch.filter_dims[1], machine.block)
        rows += cells * taps * machine.blocks(max(branch.filter_dims[1], branch.out_channels // branch.groups))
    return weights, rows


def _require_small_tables(step: ConvPass, machine: Machine) -> None:
    weights, rows = _table_sizes(step, machine)
    if weights > MOST_WEIGHTS or rows > MOST_TABLE_ROWS:
        raise UnsupportedError(
            f"the cpu kernels take up to 2^28 weights and 2^26 rows of tap tables, but {step.group.branches[0]} "
            f"needs {weights:,} and {rows:,}. Use fewer channels, or a smaller kernel or stride."
        )
