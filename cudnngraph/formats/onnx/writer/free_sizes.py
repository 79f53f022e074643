"""Which spatial sizes an exported file leaves free."""

from collections.abc import Sequence

from ....core.checks import Dims
from ....graph import ops
from ....graph.graph import Graph
from ....graph.operands import Slot
from .windows import pools_at_one_size


def free_values(graph: Graph, input_dims: Sequence[Dims]) -> set[str]:
    """The values whose size follows that of inputs which no layer ties to one size."""
    slots = graph.slots(input_dims)
    follows = {name: {name} for name in graph.inputs}
    ties: list[list[set[str]]] = []  # sizes that must fit each other; an empty set is a fixed size
    for node in graph.nodes:
        sizes = [follows[name] for name in node.inputs]
        if _takes_one_size(node.op, slots[node.inputs[0]]):
            sizes.append(set())
        ties.append(sizes)
        follows[node.name] = set() if type(node.op) is ops.GlobalPool else set().union(*sizes)
    free = {name for name in graph.inputs if len(slots[name].dims) > 2}
    for _ in graph.inputs:  # fixing one input may fix another
        for sizes in ties:
            if not all(size & free for size in sizes):
                free = free.difference(*sizes)
    return {name for name, inputs in follows.items() if inputs & free}


def _takes_one_size(op: ops.Op, x: Slot) -> bool:
    match op:
        case ops.FullyConnected() | ops.Reshape():
            return True
        case ops.BatchNorm():
            return op.flattens
        case ops.Deconv():
            return op.size is not None
        case ops.Pool():
            return pools_at_one_size(op, x)
    return False
