"""Which of Winograd's schemes are worth trying on a pass. Each branch of a group runs alone."""

import dataclasses
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...core.geometry import Geometry
from ...core.integers import ceil_div
from ...graph.steps import ConvData, ConvFilter, ConvGroup, ConvPass
from ..interface import Algorithm, Task
from . import direct, winograd_launches
from .blocking import Blocking
from .machine import Launches, Machine
from .taps import sparse_sum
from .tiling import SCHEMES, Scheme, is_pointwise

LEAST_CHANNELS = 8  # below this the transforms cost more than they save
MOST_TAPS = 1024  # and phases
MOST_REACH = 64  # tiles
DIRECT_WAIT, DIRECT_PACKING = 12, 3  # for a register of activations, and for one weight
NEARLY = 1.2  # a scheme is offered if it should cost at most this many times the best way


@dataclass(frozen=True)
class Winograd:
    scheme: Scheme
    cost: float  # as a share of direct convolution's

    def launches(self, step: ConvPass, task: Task, machine: Machine) -> Launches:
        for index, blocking in enumerate(_blockings(step, self.scheme, machine)):
            yield from winograd_launches.of_branch(step, task, index, blocking)


def algorithms(step: ConvPass, machine: Machine) -> list[Algorithm]:
    group, masked = step.group, direct.output_mask(step) is not None
    on_blocks = all(channels.start % machine.block == 0 for channels in group.channel_ranges)
    # With a mask on dy alone, every pixel of dx needs finishing; and `keep` would cut short a sum of branches.
    masks_suit = len(group.branches) == 1 if masked else not step.mask
    dense = all(each.groups == 1 and min(each.filter_dims[:2]) >= LEAST_CHANNELS for each in group.branches)
    if not (on_blocks and masks_suit and dense and all(map(_is_small, group.branches))):
        return []

    offers = []
    for scheme in SCHEMES:
        blockings = _blockings(step, scheme, machine)
        if all(_suits(each, masked) for each in blockings):
            recipe = Winograd(scheme, sum(each.cost for each in blockings) / _direct_cost(group, machine))
            nbytes = max(each.workspace_bytes(masked) for each in blockings)
            offers.append(Algorithm(_name(scheme), nbytes, recipe=recipe))
    bound = NEARLY * min([1, *(each.recipe.cost for each in offers)])
    may_be_pinned = all(each.window.kernel == (3, 3) and each.window.stride == (1, 1) for each in group.branches)
    return [each for each in offers if each.recipe.cost <= bound or (may_be_pinned and each.name == "winograd")]


def _is_small(branch: Geometry) -> bool:
    return max(math.prod(branch.window.kernel), math.prod(branch.window.stride)) <= MOST_TAPS


def _suits(blocking: Blocking, masked: bool) -> bool:
    """A scheme works along the axes that have taps to save, and a plain one along those that have pixels."""
    problem, (_, taps, square) = blocking.problem, blocking.scheme
    window = problem.group.branches[0].window.lifted(3)
    rows, columns = (ceil_div(*each) for each in zip(window.kernel[1:], window.stride[1:], strict=True))
    if taps == 1:
        fits = square == (problem.lattice[2] > 1 and not is_pointwise(problem))
    else:
        fits = square == (rows > 1) and taps <= columns and (taps > 3 or taps == columns)
    tiles_stand_alone = max(blocking.terms, *blocking.tiling.layers) == 1  # or the inactive ones cannot be dropped
    return fits and max(blocking.tiling.reach) <= MOST_REACH and (tiles_stand_alone or not masked)


def _direct_cost(group: ConvGroup, machine: Machine) -> float:
    """In the units of `Blocking.cost`. It moves its weights one by one, and waits for memory."""
    elements = sum(math.prod(each.x_dims) + math.prod(each.y_dims) for each in group.branches)
    products = sum(each.flops for each in group.branches) / 2
    weights = sum(math.prod(each.filter_dims) for each in group.branches)
    return (products + DIRECT_WAIT * elements) / machine.lanes + DIRECT_PACKING * weights


def _name(scheme: Scheme) -> str:
    """Model files and pins know F(4, 3) by the plain name."""
    return "winograd" if scheme == SCHEMES[0] else "panels" if scheme.taps == 1 else "winograd {},{}".format(*scheme)


def _blockings(step: ConvPass, scheme: Scheme, machine: Machine) -> list[Blocking]:
    return _blockings_of(step.group, isinstance(step, ConvData), scheme, isinstance(step, ConvFilter), machine)


@lru_cache(256)
def _blockings_of(group: ConvGroup, backward: bool, *how: Any) -> list[Blocking]:
    alone = (dataclasses.replace(group, branches=(geometry,)) for geometry in group.branches)
    return [Blocking(sparse_sum(each, backward), *how) for each in alone]
