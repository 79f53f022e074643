"""How much of the input one output element can see."""

import math
from collections.abc import Mapping

from .graph import Graph
from .operands import Slot
from .ops.base import EVERYTHING, Reach


def receptive_fields(graph: Graph, slots: Mapping[str, Slot]) -> dict[str, tuple[int, ...] | None]:
    """For each live value, an upper bound in input pixels along each axis; None if it sees the whole input."""
    reaches: dict[str, tuple[Reach, ...] | None] = {
        name: (Reach(),) * (len(slots[name].dims) - 2) or None for name in graph.inputs
    }
    for node in graph.live_nodes:
        sources = [reaches[name] for name in node.data_inputs]
        own = node.op.reach(slots[node.inputs[0]])
        known = [source for source in sources if source]
        if len(known) < len(sources) or EVERYTHING in own:
            reaches[node.name] = None
        else:
            widest = (max(axis, key=lambda reach: reach.size) for axis in zip(*known, strict=True))
            reaches[node.name] = tuple(
                Reach(before.size + (local.size - 1) * before.step, before.step * local.step)
                for before, local in zip(widest, own, strict=True)
            )
    return {name: tuple(math.ceil(axis.size) for axis in axes) if axes else None for name, axes in reaches.items()}
