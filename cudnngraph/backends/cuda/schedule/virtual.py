"""Lowering against buffers that have no place yet.

A virtual address holds a buffer's number, whether the step may write there, and an offset. So the arguments of a launch
tell what it reads and writes, by what its step declares.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ....core.flags import DataType
from ....graph.operands import Operand, Slot
from ....graph.steps import Step
from ..actions import Action, Convolve, Launch, Repack
from ..arguments import NULL, Address, Table
from ..convolution.catalogue import Recipe
from ..convolution.problem import Operands, Problem
from ..frame import Frame, Share, require_indexable
from ..lowering import lower_step
from ..nvidia.problem import Pass
from ..pieces import NOTHING, spread
from ..repacking import hoisted, launches
from .ordering import Way

Node: TypeAlias = Launch | Convolve

WRITABLE = 1 << 48  # offsets are below it, and the buffer's number above
LARGEST_LASTING_BYTES = 1 << 20  # a larger filter is worth a launch of its own, and is packed when it is needed
RESULTS = {Pass.BACKWARD_DATA: 0, Pass.BACKWARD_FILTER: 1, Pass.FORWARD: 2}  # among `Operands`


@dataclass(frozen=True)
class Buffer:
    nbytes: int
    outside: str | None = None  # the name of an array that has memory of its own


class VirtualFrame(Frame):
    """Serves all the steps. Every temporary and workspace is a buffer of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers = [Buffer(0)]  # for null
        self._numbers: dict[str, int] = {}
        self._shares: dict[Slot, dict[range, Share]] = {}
        self._layer, self._written = "", set[str]()
        self._recipe: Recipe | None = None

    def lower(self, steps: Sequence[Step], recipes: Sequence[Recipe | None]) -> list[Node]:
        """They are lowered last first, so that the writer of a gradient knows what its readers want."""
        lowered = [(step, self._lower(step, recipe)) for step, recipe in zip(steps[::-1], recipes[::-1], strict=True)]
        assert not self._shares, "no step writes these"
        nodes: list[Node] = []
        for action in hoisted(reversed(lowered)):
            assert isinstance(action, Launch | Convolve | Repack)
            nodes += launches([action]) if isinstance(action, Repack) else [action]
        return nodes

    def _lower(self, step: Step, recipe: Recipe | None) -> list[Action]:
        self.actions, self._layer, self._recipe = [], step.layer, recipe
        self._written = {each.name for each in step.writes}
        lower_step(step, self, recipe.draft.form if recipe else None)
        self._written = set()
        for slot in step.writes:
            if isinstance(slot, Slot) and (shares := self.shares_owed(slot)):
                spread(self, [self[slot]], slot.dims, slot, NOTHING, shares, whole=False)
        return self.actions

    def __getitem__(self, operand: Operand | None) -> Address:
        if not operand:
            return NULL
        if operand.name not in self._numbers:
            self._numbers[operand.name] = len(self.buffers)
            nbytes = math.prod(operand.dims) * operand.dtype.itemsize
            self.buffers.append(Buffer(nbytes, None if operand.temporary else operand.name))
        return Address((2 * self._numbers[operand.name] + (operand.name in self._written)) * WRITABLE)

    def temporary(self, count: int, dtype: DataType) -> Address:
        require_indexable("a temporary array", count)
        return self._new(count * dtype.itemsize)

    def lasting(self, count: int, dtype: DataType) -> Address | None:
        return self.temporary(count, dtype) if count * dtype.itemsize <= LARGEST_LASTING_BYTES else None

    def convolve(self, problem: Problem, operands: Operands) -> None:
        assert self._recipe
        engine = self._recipe.engines[problem]
        self.actions.append(Convolve(self._layer, problem, engine, operands, self._new(engine.prepare())))

    def shares(self, dy: Slot, ranges: Sequence[range]) -> Mapping[range, Share]:
        return self._shares.setdefault(dy, {each: Share(each) for each in ranges})

    def shares_owed(self, dx: Slot) -> list[Share]:
        shares = list(self._shares.pop(dx, {}).values())
        return shares if any(each.piece or each.total for each in shares) else []

    def is_read_later(self, slot: Slot) -> bool:
        return slot.name in self._numbers

    def _new(self, nbytes: int) -> Address:
        self.buffers.append(Buffer(nbytes))
        return Address((2 * len(self.buffers) - 1) * WRITABLE) if nbytes else NULL


def buffer_of(address: Address) -> int:
    return address // (2 * WRITABLE)


def addresses(value: Any) -> Iterator[Address]:
    """All those inside an argument."""
    if isinstance(value, Address):
        yield value
    elif isinstance(members := value.rows if isinstance(value, Table) else value, tuple | list):
        for member in members:
            yield from addresses(member)


def uses(node: Node) -> list[tuple[int, Way]]:
    """Its buffers, by number."""
    if isinstance(node, Launch):
        used = [(each, Way.WRITE if each & WRITABLE else Way.READ) for each in addresses(node.arguments)]
    else:
        used = [(each, Way.READ) for each in addresses(node.operands)] + [(node.workspace, Way.WRITE)]
        result, fusion = RESULTS[node.problem.direction], node.problem.fusion
        used[result] = used[result][0], Way.WRITE_PART if fusion else Way.WRITE
    return [(buffer_of(address), way) for address, way in used if buffer_of(address)]


def placed(node: Node, start_of: Callable[[int], int]) -> Node:
    """With real addresses, given where each buffer starts."""

    def real(value: Any) -> Any:
        if isinstance(value, Address):
            return Address(start_of(buffer_of(value)) + value % WRITABLE) if buffer_of(value) else value
        if isinstance(value, Table):
            return Table(real(value.rows))
        return tuple(map(real, value)) if isinstance(value, tuple | list) else value

    if isinstance(node, Launch):
        return replace(node, arguments=real(node.arguments))
    return replace(node, operands=Operands(*real(node.operands)), workspace=real(node.workspace))
