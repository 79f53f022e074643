"""Copies of slots in pairs of bfloat16, for the direct kernel. A pair must lie along an axis that is summed.

So the gather kernel pairs neighbouring channels, and a weight gradient pairs the two halves of the batch.
"""

import math
import os

from ...core.errors import DeviceError
from ...core.flags import DataType, Math
from ...core.integers import ceil_div
from ...graph.operands import Slot
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..interface import Memory, aligned
from .machine import Launch, Machine, Product, launch, positions

LEAST_CHUNK = 16384  # elements
COPY_FLOPS = 30  # that could be done in the time of copying one element


def pair_product(has_instruction: bool) -> Product | None:
    """How pairs are multiplied, if at all."""
    choices = {"": Product.PAIRS if has_instruction else None, "emulate": Product.EMULATED_PAIRS, "off": None}
    setting = os.environ.get("CUDNNGRAPH_CPU_BFLOAT16", "")
    if setting not in choices:
        raise DeviceError(f"CUDNNGRAPH_CPU_BFLOAT16 is {setting!r}. Make it emulate or off, or leave it unset.")
    return choices[setting]


def product_for(step: ConvPass, machine: Machine) -> Product | None:
    """None where pairs may not or cannot serve. A region's cost must follow its size, which a whole copy's does not."""
    masked = step.mask or (isinstance(step, ConvData) and step.keep)
    lone_sample = isinstance(step, ConvFilter) and step.group.branches[0].batch == 1
    allowed = step.group.math is Math.BFLOAT16 and machine.dtype is DataType.FLOAT32
    return machine.pair_product if allowed and not masked and not lone_sample else None


def likely_cost(step: ConvPass) -> float:
    """As a share of the same kernel's in float32: half of the products, its other work, and the copies."""
    branches = step.group.branches
    elements = math.prod(branches[0].x_dims) + sum(math.prod(each.y_dims) for each in branches)
    return 0.6 + COPY_FLOPS * elements / sum(each.flops for each in branches)


def halved(batch: int) -> int:
    return -(-batch // 2)


def copy_bytes(step: ConvPass, machine: Machine) -> list[int]:
    """Of the copy of each slot that the pass multiplies."""
    if isinstance(step, ConvFilter):
        return [aligned(machine.slot_bytes(_of_half_the_batch(each))) for each in (step.x, step.dy)]
    assert isinstance(step, ConvForward | ConvData)
    return [aligned(machine.slot_bytes(step.x if isinstance(step, ConvForward) else step.dy) // 2)]


def pair_channels(slot: Slot, pairs: Memory, machine: Machine) -> Launch:
    size = machine.slot_bytes(slot) // machine.dtype.itemsize
    chunk = machine.chunk(size, LEAST_CHUNK)
    return launch("PairChannels", ceil_div(size, chunk), slot=slot, pairs=pairs, size=size, chunk=chunk)


def pair_samples(slot: Slot, pairs: Memory, machine: Machine) -> Launch:
    paired = _of_half_the_batch(slot)
    size, half = (positions(each) * machine.block for each in (slot, paired))
    chunk = machine.chunk(half, LEAST_CHUNK)
    sizes = {"size": size, "half": half, "chunk": chunk, "chunks": ceil_div(half, chunk)}
    planes = {"slot_plane": machine.slot_plane(slot), "pairs_plane": machine.slot_plane(paired)}
    items = machine.blocks(slot.channels) * sizes["chunks"]
    return launch("PairSamples", items, slot=slot, pairs=pairs, **sizes, **planes)


def _of_half_the_batch(slot: Slot) -> Slot:
    return Slot(slot.name, (halved(slot.dims[0]), *slot.dims[1:]), slot.dtype)
