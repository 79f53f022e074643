"""From drafts to a graph: names for the layers, and which of them share their weights."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....core.errors import UnsupportedError
from ....graph import ops
from ....graph.graph import RESERVED, Graph, Node
from ....interchange.arrays import Array
from . import learning
from .call import Context
from .learning import are_tied, weight_of
from .values import Constant, Draft, Value, ancestors


class Assembly:
    def __init__(self, context: Context, outputs: Sequence[Draft]) -> None:
        self._source, inputs = context.source, context.starts
        self.arrays: dict[str, Array] = {}
        self.frozen: set[str] = set()
        self.made: dict[str, tuple[Constant, Draft]] = {}  # what each array came from
        self._trained: dict[str, tuple[Constant, Draft]] = {}
        self._doubts = context.doubts
        self._taken: set[str] = set()
        self._calls: Counter[str] = Counter()
        self._users: dict[str, list[tuple[Draft, Node]]] = {}  # by their weight's tensor in the file
        self._names = {each: self._claim(each.name, "input") for each in inputs}
        assumptions = context.assumptions.values()
        lenders = [draft for each in assumptions for draft in each.lenders]
        nodes = tuple(self._node(draft, draft.op) for draft in ancestors([*outputs, *lenders]) if draft.op)
        ends = tuple(self._names[each] for each in outputs)
        aliases = {_plain(name): end for name, end in zip(self._source.outputs, ends, strict=True)}
        self.graph = Graph(
            tuple(self._names[each] for each in inputs),
            nodes,
            ends,
            context.inputs.layout,
            context.inputs.dtype,
            tuple(self._calls),
            {alias: end for alias, end in aliases.items() if alias and alias not in self._taken},
            tuple(each.condition(self._names) for each in assumptions),
        )

    def name_also(self, named: Mapping[str, Sequence[Value]]) -> None:
        """Add a name that is free, and stands for just one value, which is the output of a layer as it is."""
        aliases = dict(self.graph.aliases)
        for name, values in named.items():
            if len(values) == 1 and values[0] in self._names and _plain(name) not in self._taken:
                aliases[_plain(name)] = self._names[values[0].draft]
        self.graph = replace(self.graph, aliases=aliases)

    @property
    def doubts(self) -> list[str]:
        """Where training may not do what it would to the model behind the file."""
        return [*self._doubts, *learning.doubts(self._trained)]

    def _node(self, draft: Draft, op: ops.Op) -> Node:
        layer, shares = self._layer(draft, op)
        self._calls[layer] += 1
        name = layer + (f"#{self._calls[layer]}" if self._calls[layer] > 1 else "")
        self._names[draft] = name + (f"[{op.index}]" if isinstance(op, ops.Split) else "")
        node = Node(self._names[draft], op, tuple(self._names[each] for each in draft.inputs), layer, shares)
        for role, spec in op.parameters((*draft.inputs, draft)[0].slot).items():
            constant, parameter = draft.parameters[role], node.parameter_name(role)
            _, first = self.made.setdefault(parameter, (constant, draft))
            if bool(first.inputs) != bool(draft.inputs):
                raise UnsupportedError(f'"{parameter}" belongs to a layer, and cannot also be used in arithmetic.')
            self.arrays[parameter] = constant.array
            if spec.is_statistic:
                if constant.fixed and role:
                    self.frozen.add(parameter)
                continue
            if not constant.fixed and learning.is_learned(self._source, constant, draft.user) is not False:
                self._trained.setdefault(parameter, (constant, draft))
            elif isinstance(op, ops.BatchNorm) and self._source.module_tensors is None:
                self._doubts[f'"{parameter}" is a constant, but is trained'] = None
            else:
                self.frozen.add(parameter)
        if draft.parameters and draft.inputs:
            self._users.setdefault(_tensor(draft), []).append((draft, node))
        return node

    def _layer(self, draft: Draft, op: ops.Op) -> tuple[str, str | None]:
        """The layer that a draft calls, and the one whose weight that uses."""
        earlier = self._users.get(_tensor(draft), []) if draft.parameters and draft.inputs else []
        tied = [(other, node) for other, node in earlier if are_tied(self._source, other, draft)]
        for other, node in tied:
            if node.op == op and all(self._agree(other, draft, role) for role in draft.parameters):
                return node.layer, node.shares
        owners = (node for _, node in tied if isinstance(op, ops.Linear) and isinstance(node.op, ops.Linear))
        shares = next((node.shares or node.layer for node in owners), None)
        unused = (stem for stem in _stems(draft) if _plain(stem) not in self._taken)
        return self._claim(next(unused, draft.name), op.kind), shares

    def _agree(self, first: Draft, later: Draft, role: str) -> bool:
        """Whether two drafts with one weight have this parameter in common too."""
        one, other = first.parameters[role], later.parameters[role]
        if first.user and later.user and first.user.arguments != later.user.arguments:
            return False
        return (one.stored or one.name) == (other.stored or other.name) and np.array_equal(one.array, other.array)

    def _claim(self, wanted: str, default: str) -> str:
        name = stem = _plain(wanted) or default
        number = 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def _plain(name: str) -> str:
    """Without the marks that layer names may not have. PyTorch's "/encode/Conv" becomes "encode.Conv"."""
    printable = "".join(filter(str.isprintable, name))
    return re.sub(f"{RESERVED}+", "_", printable).replace("/", ".").strip("._")


def _tensor(draft: Draft) -> str:
    weight = weight_of(draft)
    return weight.stored[0] if weight.stored else weight.name


def _stems(draft: Draft) -> list[str]:
    """Names for a layer from those of its parameters, best first: "down.0" for "down.0.weight"."""
    parts = (each.name.rpartition(".") for each in draft.parameters.values())
    stems = [stem for stem, _, role in parts if role and role in draft.parameters]
    if isinstance(draft.op, ops.SampleNorm) and not stems and draft.parameters and draft.user and draft.user.module:
        return [draft.user.module]
    if not (stems and draft.user and draft.user.module):
        return stems
    # Equal tensors are stored under any one of their names. A folded batch norm lends its module, but no name.
    is_folded = not isinstance(draft.op, ops.BatchNorm) and any("running_" in each for each in draft.user.arguments)
    is_own = weight_of(draft).name in draft.user.arguments and draft.user.module not in stems
    return [*stems, draft.user.module] if is_folded or is_own else [draft.user.module, *stems]
