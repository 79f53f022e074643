"""Fusion: pure passes that hand the back end larger pieces of work."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

from ..core.flags import ActivationMode
from . import ops
from .activations import IDENTITY, Activation
from .fused import Fused
from .graph import Graph, Node
from .operands import Slot, operands
from .steps import ConvData, ConvGroup, Map, MaxPoolGradient, Splice, Step

DataGradient: TypeAlias = ConvData | MaxPoolGradient
GRADIENT_FORMULAS = {f"{mode}_gradient": mode for mode in ActivationMode}


def group_convolutions(graph: Graph, slots: Mapping[str, Slot], fuse: bool = True) -> list[Node]:
    """The live nodes, with every convolution inside a `Fused` op.

    With `fuse`, convolutions that share an input join their concat, a residual add and an activation,
    wherever nothing else reads the values in between.
    """
    nodes: dict[str, Node] = {}
    for node in graph.live_nodes:
        if isinstance(node.op, ops.Linear):
            node = _alone(node, node.op, slots)
        elif fuse:
            absorbable = {
                name: op
                for name in node.data_inputs
                if name in nodes and graph.uses[name] == 1 and isinstance(op := nodes[name].op, Fused)
            }
            if merged := absorbable and _absorb(node, absorbable, nodes, slots):
                node, absorbed = merged
                for name in absorbed:
                    del nodes[name]
        nodes[node.name] = node
    return _labelled(list(nodes.values()), graph)


def _alone(node: Node, op: ops.Linear, slots: Mapping[str, Slot]) -> Node:
    geometry = op.geometry(tuple(slots[name] for name in node.inputs))
    group = ConvGroup((geometry,), op.transposed, op.math, op.deterministic)
    return replace(node, op=Fused(node.name, (node,), group), inputs=node.data_inputs)


def _absorb(
    node: Node, groups: dict[str, Fused], nodes: dict[str, Node], slots: Mapping[str, Slot]
) -> tuple[Node, Sequence[str]] | None:
    """`node` merged with groups that only it reads, and the names of those groups."""
    linear = {name: op for name, op in groups.items() if op.activation == IDENTITY}
    plain = {name: op for name, op in linear.items() if not op.residual and not op.masked}
    first = node.inputs[0]
    match node.op:
        case ops.Concat() if all(name in plain for name in node.inputs):
            sources = {nodes[name].inputs for name in node.inputs}
            if len(sources) == 1 and (joined := _side_by_side([plain[name] for name in node.inputs])):
                return replace(node, op=joined, inputs=sources.pop()), node.inputs
        case ops.Add() if plain and len(node.inputs) == 2 and slots[first].dims == slots[node.inputs[1]].dims:
            name, op = plain.popitem()
            addend = node.inputs[1] if name == first else first
            return replace(node, op=replace(op, residual=True), inputs=(*nodes[name].inputs, addend)), [name]
        case ops.Activation(learned=False) as activation if first in linear:
            if activation.function.suits_masks or not linear[first].masked:
                op = replace(linear[first], activation=activation.function)
                return replace(node, op=op, inputs=nodes[first].inputs), [first]
    return None


def _side_by_side(parts: Sequence[Fused]) -> Fused | None:
    branches = tuple(branch for part in parts for branch in part.branches)
    geometries = tuple(geometry for part in parts for geometry in part.group.branches)
    alike = len({replace(part.group, branches=()) for part in parts}) == 1
    one_stride = len({geometry.window.stride for geometry in geometries}) == 1
    own_weights = len({branch.parameter_name("weight") for branch in branches}) == len(branches)
    if alike and one_stride and own_weights:
        return Fused("+".join(part.label for part in parts), branches, replace(parts[0].group, branches=geometries))
    return None


def _labelled(nodes: list[Node], graph: Graph) -> list[Node]:
    """A group that holds all the convolutions of a module goes by the module's name."""

    def module(branch: Node) -> str:
        parent, _, last = branch.layer.rpartition(".")
        return parent + branch.name.removeprefix(branch.layer) if parent and last.isdigit() else ""

    sizes = Counter(module(node) for node in graph.live_nodes if isinstance(node.op, ops.Linear))
    taken = {node.name for node in graph.nodes} | {""}

    def relabel(node: Node) -> Node:
        if isinstance(node.op, Fused):
            name, *others = {module(branch) for branch in node.op.branches}
            if not others and name not in taken and sizes[name] == len(node.op.branches):
                return replace(node, op=replace(node.op, label=name))
        return node

    return list(map(relabel, nodes))


def read_in_place(nodes: Sequence[Node], outputs: Sequence[str]) -> dict[str, str]:
    """The stored values of one pixel that only arithmetic reads, each with the name of its array.

    They need no slot, so they and their gradients keep the master type, and do not stop a batch from being sliced.
    """
    in_slots = {name for node in nodes if not isinstance(node.op, ops.Broadcasting) for name in node.data_inputs}
    in_slots.update(outputs)
    return {
        node.name: node.parameter_name("")
        for node in nodes
        if isinstance(node.op, ops.Stored) and math.prod(node.op.dims) == node.op.dims[1] and node.name not in in_slots
    }


def join_splices(backward: Sequence[Step]) -> list[Step]:
    """The gradients of the parts of a split lie side by side, so their sum is one Splice."""
    mentions = Counter(operand.name for operand in operands(list(backward)))
    joined: list[Step | None] = []
    open_ends: dict[object, tuple[int, Splice]] = {}  # by the y that one other step reads
    for step in backward:
        if isinstance(step, Map) and step.formula == "add" and all(each in open_ends for each in step.inputs):
            (first, a), (second, b), (y,) = *(open_ends[each] for each in step.inputs), step.outputs
            parts = sorted(a.parts + b.parts, key=lambda part: part.to)
            apart = all(left.to + left.count <= right.to for left, right in pairwise(parts))
            if apart and isinstance(y, Slot) and a.y.dims == b.y.dims:
                joined[first], joined[second], step = None, None, replace(b, parts=tuple(parts), y=y)
        if isinstance(step, Splice) and mentions[step.y.name] == 2:
            open_ends[step.y] = len(joined), step
        joined.append(step)
    return [step for step in joined if step]


def fuse_gradients(backward: Sequence[Step]) -> list[Step]:
    """Let each data gradient take over the sum, activation gradient and mask that follow it."""
    mentions = Counter(operand.name for operand in operands(list(backward)))
    fused: list[Step | None] = []
    open_ends: dict[str, tuple[int, DataGradient]] = {}  # by the dx that one other step reads
    for step in backward:
        for operand in operands(step):
            if operand.name in open_ends:
                index, earlier = open_ends.pop(operand.name)
                if longer := _extended(earlier, step):
                    fused[index], step = None, longer
                    break
        if isinstance(step, DataGradient) and mentions[step.dx.name] == 2:
            open_ends[step.dx.name] = len(fused), step
        fused.append(step)
    return [step for step in fused if step]


def _extended(data: DataGradient, follower: Step) -> DataGradient | None:
    if (isinstance(data, ConvData) and data.keep) or not isinstance(follower, Map):
        return None
    match follower.formula, follower.inputs, follower.outputs:
        case "add", [Slot() as a, Slot() as b], [Slot() as y] if a.dims == b.dims:
            if not data.addend and not data.activated:
                return replace(data, addend=b if a == data.dx else a, dx=y)
        case "mask", [data.dx, Slot() as mask], [Slot() as y] if isinstance(data, ConvData):
            return replace(data, keep=mask, dx=y)
        case formula, [Slot() as at, data.dx, float(coefficient)], [Slot() as dx] if formula in GRADIENT_FORMULAS:
            if not data.activated:
                return replace(
                    data, activation=Activation(GRADIENT_FORMULAS[formula], coefficient), activated=at, dx=dx
                )
    return None
