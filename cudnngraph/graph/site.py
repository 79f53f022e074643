"""What an op's rules see while one node is being lowered."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..core.checks import Dims
from ..core.flags import DataType, Layout
from .graph import Node
from .operands import Dense, Output, Slot
from .ops.base import ParameterSpec, Steps
from .steps import Load, Store

DRAWS = Dense("state:draws", (1,), DataType.INT64)


def parameter_operand(part: str, name: str, spec: ParameterSpec, dtype: DataType) -> Dense:
    """The "value" or "grad" of a parameter, or some state that is shaped like it."""
    return Dense(f"{part}:{name}", spec.dims, dtype.master)


def name_hash(seed: int, name: str) -> int:
    """64 bits that give each name a random stream of its own."""
    return int.from_bytes(hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest(), "little")


@dataclass
class Tape:
    """What all the nodes of one pass share."""

    slots: Mapping[str, Slot]
    parameters: Mapping[str, ParameterSpec]
    frozen: frozenset[str]
    seed: int
    training: bool
    needs_gradient: set[str] = field(default_factory=set)  # values
    destinations: dict[str, Output] = field(default_factory=dict)  # of the wanted parameter gradients


@dataclass
class Site:
    node: Node
    tape: Tape
    contributions: list[tuple[str, Slot]] = field(default_factory=list)  # to the gradients of its inputs

    draws = DRAWS

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def inputs(self) -> tuple[Slot, ...]:
        return tuple(self.tape.slots[name] for name in self.node.data_inputs)

    @property
    def x(self) -> Slot:
        return self.tape.slots[self.node.inputs[0]]

    @property
    def y(self) -> Slot:
        return self.tape.slots[self.name]

    @property
    def training(self) -> bool:
        return self.tape.training

    @property
    def frozen(self) -> bool:
        return self.node.parameter_name("weight") in self.tape.frozen

    @property
    def random_key(self) -> int:
        return name_hash(self.tape.seed, self.name)

    def at(self, node: Node) -> "Site":
        return Site(node, self.tape)

    def slot(self, role: str, dims: Dims) -> Slot:
        """An intermediate of this node. The same role gives the same slot in both passes."""
        return Slot(f"{self.name}:{role}:", dims, self.y.dtype)

    def temporary(self, role: str, dims: Dims, layout: Layout = Layout.NCHW) -> Dense:
        """As `slot`, but dense and of the master type."""
        return Dense(f"{self.name}:{role}:dense", dims, self.y.dtype.master, layout, temporary=True)

    def flattened(self, role: str, slot: Slot) -> Slot:
        """A slot for the elements of `slot` as (batch, features); itself if it is so already."""
        return slot if len(slot.dims) == 2 else self.slot(f"flat {role}", (slot.dims[0], math.prod(slot.dims[1:])))

    def reshape(self, x: Slot, y: Slot) -> Steps:
        """Copy in NCHW order. Slots have no known order, so it goes through a dense array."""
        if x != y:
            staged = self.temporary(f"into {y.name}", x.dims)
            yield Store(self.name, x, Output(staged))
            yield Load(self.name, dataclasses.replace(staged, dims=y.dims), y)

    def parameter(self, role: str) -> Dense:
        name = self.node.parameter_name(role)
        return parameter_operand("value", name, self.tape.parameters[name], self.x.dtype)

    def gradient(self, role: str) -> Output | None:
        """Where a parameter's gradient goes, if it is wanted. Later users of a shared one add to it."""
        name = self.node.parameter_name(role)
        destination = self.tape.destinations.get(name)
        if destination:
            self.tape.destinations[name] = dataclasses.replace(destination, beta=1.0)
        return destination

    def dx(self, index: int = 0) -> Slot | None:
        """A slot for this node's share of an input's gradient, if that is wanted."""
        share = self.slot(f"dx{index}", self.tape.slots[self.node.inputs[index]].dims)
        return share if self.pass_back(index, share) else None

    def pass_back(self, index: int, share: Slot) -> bool:
        """Count an existing slot towards an input's gradient, if that is wanted."""
        wanted = self.node.inputs[index] in self.tape.needs_gradient
        if wanted:
            self.contributions.append((self.node.inputs[index], share))
        return wanted
