"""Our own convolution kernels: the launches of kernels/direct.cu."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....core.integers import ceil_div
from ..actions import Launch, blocks, by_launch, jobs
from ..arguments import Struct, divisor, window
from ..frame import Frame
from ..nvidia.problem import Pass
from ..sums import column_sums
from .problem import Convolution, Operands, Problem

FILTERS_PER_THREAD = 8


class FilterGradient(NamedTuple):
    convolution: Convolution
    operands: Operands
    pitches: tuple[int, int]  # the channels of the arrays that x and y are slices of


def direct_launch(problem: Problem, operands: Operands) -> Launch:
    conv = problem.convolution
    pitches = conv.channels, conv.filters
    if problem.direction is Pass.BACKWARD_FILTER:
        return filter_gradients(Frame(), [FilterGradient(conv, operands, pitches)], split=False)[0]
    forward = problem.direction is Pass.FORWARD
    kernel = "direct.direct_forward" if forward else "direct.direct_backward_data"
    grid = blocks(math.prod(conv.y_dims if forward else conv.x_dims))
    return Launch(kernel, conv.dtype, grid, (_struct(conv, operands, pitches), problem.accumulates))


def filter_gradients(frame: Frame, gradients: Sequence[FilterGradient], split: bool) -> list[Launch]:
    """With `split`, tiles of output positions are summed side by side, each into a temporary of its own."""
    launches = []
    for some in by_launch(gradients):
        structs = []
        for conv, operands, pitches in some:
            bundles = ceil_div(conv.filters // conv.groups, FILTERS_PER_THREAD)
            positions = conv.batch * math.prod(conv.window.output)
            count = conv.groups * bundles * math.prod(conv.w_dims[1:])
            columns = column_sums(frame, positions, count, conv.dtype.master, FILTERS_PER_THREAD, split)
            structs.append((_struct(conv, operands, pitches), columns, divisor(bundles)))
        grid = max(columns.blocks for _, columns, _ in structs), len(some)
        launches.append(Launch("direct.direct_backward_filter", conv.dtype, grid, (jobs(structs, structs[0]),)))
    return launches


def _struct(conv: Convolution, operands: Operands, pitches: tuple[int, int]) -> Struct:
    counts = conv.channels, conv.filters, conv.channels // conv.groups, conv.filters // conv.groups
    return *operands[:3], window(conv.window), conv.batch, *pitches, *map(divisor, counts)
