"""The candidates for a convolution pass, and what all of them need."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from ...core.errors import UnsupportedError
from ...core.flags import DataType
from ...graph.operands import operands
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..interface import Algorithm, Task
from . import bfloat16, depthwise, direct, winograd
from .machine import Launches, Machine, lowers

MOST_WEIGHTS = 2**28  # packed positions are 32-bit, and padding may take eight times the room
MOST_TABLE_ROWS = 2**26
POSITION_BYTES = 4


def scratch_bytes(step: ConvPass, machine: Machine) -> int:
    _require_small_tables(step, machine)
    return machine.slot_bytes(step.mask) if isinstance(step, ConvData) and step.mask and not step.keep else 0


def packs_weights(task: Task) -> bool:
    return not (task.algorithm and isinstance(task.algorithm.recipe, winograd.Winograd))


def program_bytes(passes: Sequence[ConvPass], machines: Mapping[DataType, Machine]) -> int:
    """About what a program holds outside the arena: packed weights and their positions, with room to work those out."""
    weights = [0]
    for step in passes:
        machine = machines[next(operands(step)).dtype]
        weights.append(_packed_weights(step, machine) * (machine.dtype.itemsize + POSITION_BYTES))
    return sum(weights) + max(weights)


def algorithms(step: ConvPass, machine: Machine) -> list[Algorithm]:
    """Their costs are shares of the direct kernel's. Under a mask those depend on it, so the tuner is not told."""
    offers = [(1.0, each) for each in direct.algorithms(step, machine)]
    offers += [(each.recipe.cost, each) for each in winograd.algorithms(step, machine)]
    offers += [(depthwise.COST, each) for each in depthwise.algorithms(step, machine)]
    if product := bfloat16.product_for(step, machine):
        offers += [(bfloat16.likely_cost(step), each) for each in direct.algorithms(step, machine, product)]
    masked = step.mask or direct.output_mask(step)
    return [each if masked else replace(each, cost=cost) for cost, each in sorted(offers, key=itemgetter(0))]


@lowers(ConvForward, ConvData, ConvFilter)
def _convolve(step: ConvPass, task: Task, machine: Machine) -> Launches:
    assert task.algorithm
    yield from task.algorithm.recipe.launches(step, task, machine)


def _packed_weights(step: ConvPass, machine: Machine) -> int:
    """About how many weights a pass has, with the zeros that fill their blocks."""
    sizes = (branch.filter_dims for branch in step.group.branches)
    return sum(math.prod(each[2:]) * max(each[0], machine.block) * max(each[1], machine.block) for each in sizes)


def _table_rows(step: ConvPass, machine: Machine) -> int:
    """About how long a pass's grid of taps and its segments are. Unlike dilations multiply the grid's sides."""
    branches = step.group.branches
    window = branches[0].window
    shapes = {(each.window.kernel, each.window.dilation, each.window.before) for each in branches}
    positions = math.prod(map(sum, zip(*(kernel for kernel, _, _ in shapes), strict=True)))
    channels = max(max(each.filter_dims[1], each.out_channels // each.groups) for each in branches)
    return positions * machine.blocks(channels) + sum(map(min, window.input, window.stride))


def _require_small_tables(step: ConvPass, machine: Machine) -> None:
    weights, rows = _packed_weights(step, machine), _table_rows(step, machine)
    if weights > MOST_WEIGHTS or rows > MOST_TABLE_ROWS:
        raise UnsupportedError(
            f"the cpu kernels take up to 2^28 weights and 2^26 rows of tap tables, but {step.group.branches[0]} "
            f"needs {weights:,} and {rows:,}. Use fewer channels, or a smaller kernel or stride."
        )
