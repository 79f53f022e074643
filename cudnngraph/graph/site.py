"""What the rules of an op or a loss see while it is being lowered, and what they make their steps with."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..core.checks import MAX_SPATIAL_AXES, Dims
from ..core.flags import DataType, Layout
from ..core.integers import packed_strides
from .activations import Activation
from .operands import Dense, Input, Noise, Operand, Output, ParameterSpec, Slot
from .resampling import Taps
from .steps import Combine, Map, Rearrange, Reduce, Resample, Step

Steps: TypeAlias = Iterator[Step]
Total: TypeAlias = Dense | Output | tuple[Dense | Output | None, ...] | None

PASS_COST = 3  # a pass for each axis pays once it saves this factor in taps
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
    read_in_place: Mapping[str, str]  # values that get no slot, each with the parameter that it is
    needs_gradient: set[str] = field(default_factory=set)  # values
    destinations: dict[str, Output] = field(default_factory=dict)  # of the wanted parameter gradients


@dataclass
class Composer:
    """Makes the primitives of one layer or loss, and the arrays between them."""

    name: str
    part: str
    dtype: DataType

    def slot(self, role: str, dims: Dims) -> Slot:
        """An intermediate of this layer. The same role gives the same slot in both passes."""
        return Slot(f"{self.name}:{role}:", dims, self.dtype)

    def temporary(self, role: str, dims: Dims, layout: Layout = Layout.NCHW, batched: bool = True) -> Dense:
        """As `slot`, but dense and of the master type. With one dim, it has a value for each channel."""
        return Dense(f"{self.name}:{role}:dense", dims, self.dtype.master, layout, True, batched and len(dims) > 1)

    def map(self, formula: str, *inputs: Input, to: Operand) -> Map:
        return Map(self.name, formula, inputs, (to,), part=self.part)

    def reduce(
        self,
        formula: str,
        *inputs: Input,
        to: Sequence[Total],
        combine: Combine = Combine.SUM,
        outputs: tuple[Operand | None, ...] = (),
    ) -> Steps:
        """`to` has the destinations of each total, whose dims say which axes are reduced."""
        several = (each if isinstance(each, tuple) else (each,) for each in to)
        totals = tuple(tuple(Output(d) if isinstance(d, Dense) else d for d in each if d) for each in several)
        if any(totals):
            yield Reduce(self.name, formula, inputs, outputs, totals, combine, part=self.part)
        elif any(outputs):
            yield Map(self.name, formula, inputs, outputs + (None,) * len(totals), part=self.part)

    def resample(self, axes: Sequence[Taps], x: Slot, y: Slot) -> Steps:
        widths = [taps.width * taps.outputs / taps.length for taps in axes]
        if math.prod(widths) <= PASS_COST * sum(widths):
            yield Resample(self.name, tuple(axes), x, y, part=self.part)
            return
        for axis, taps in enumerate(axes):
            dims = (*y.dims[: axis + 3], *x.dims[axis + 3 :])
            result = y if axis == len(axes) - 1 else self.slot(f"axis {axis} of {y.name}", dims)
            alone = tuple(taps if index == axis else Taps(size, size) for index, size in enumerate(dims[2:]))
            yield Resample(self.name, alone, x, result, part=self.part)
            x = result

    def along(self, axes: Sequence[Taps], x: Slot, y: Slot, fill: float = 0.0) -> Steps:
        """As `resample`, with taps for every axis of a slot of any rank. `fill` is for taps that only pick."""
        if axes[0].copies and axes[1].copies and 2 < len(axes) <= MAX_SPATIAL_AXES + 2 and not fill:
            yield from self.resample(axes[2:], x, y)
            return
        summing = [axis for axis, taps in enumerate(axes) if not taps.only_picks]
        for axis in summing:
            dims = (*x.dims[:axis], axes[axis].length, *x.dims[axis + 1 :])
            done = axis == summing[-1] and all(taps.copies for other, taps in enumerate(axes) if other not in summing)
            result = y if done else self.slot(f"axis {axis} of {y.name}", dims)
            yield from self._along_one(axis, axes[axis], x, result)
            x = result
        if x != y:
            rest = (Taps(size, size) if axis in summing else axes[axis] for axis, size in enumerate(x.dims))
            yield Rearrange(
                self.name, tuple(zip(rest, packed_strides(x.dims), strict=True)), x, y, fill, part=self.part
            )

    def _along_one(self, axis: int, taps: Taps, x: Slot, y: Slot) -> Steps:
        if axis > 1:
            before, after = math.prod(x.dims[2:axis]), math.prod(x.dims[axis + 1 :])
            yield Resample(self.name, (Taps(before, before), taps, Taps(after, after)), x, y, part=self.part)
            return
        turned_x, turned_y = (
            self.slot(f"{role} of axis {axis} of {y.name}", (x.dims[1 - axis], x.pixels, length))
            for role, length in (("operand", taps.given), ("result", taps.length))
        )
        yield from self.transpose(x, turned_x, (1 - axis, 2, axis), (*x.dims[:2], x.pixels))
        yield Resample(self.name, (taps,), turned_x, turned_y, part=self.part)
        yield from self.transpose(turned_y, y, (0, 2, 1) if axis else (2, 0, 1))

    def transpose(self, x: Slot, y: Slot, axes: Sequence[int], view: Dims | None = None) -> Steps:
        """y = x.reshape(view).transpose(axes).reshape(y.dims)."""
        view = view or x.dims
        dims = tuple(view[axis] for axis in axes)
        nests = {y.dims[0], y.dims[0] * y.channels} <= {math.prod(dims[:count]) for count in range(len(dims) + 1)}
        moved = y if nests else self.slot(f"view of {y.name}", (*dims, 1)[: max(len(dims), 2)])
        strides = (packed_strides(view)[axis] for axis in axes)
        yield Rearrange(self.name, tuple(zip(map(Taps, dims, dims), strides, strict=True)), x, moved, part=self.part)
        yield from self.reshape(moved, y)

    def reshape(self, x: Slot, y: Slot) -> Steps:
        """Copy in NCHW order."""
        if x != y:
            yield from self.transpose(x, y, range(len(y.dims)), y.dims)

    def activation_gradient(self, activation: Activation, x: Slot, y: Slot, dy: Slot, dx: Slot) -> Map:
        at = y if activation.slope_from_output else x
        return self.map(f"{activation.mode}_gradient", at, dy, activation.on_stored(self.dtype).coefficient, to=dx)


@dataclass
class Site(Composer):
    """One call of a layer, in one pass."""

    tape: Tape
    input_names: tuple[str, ...]
    parameter_name: Callable[[str], str]
    lenders: tuple[str, ...] = ()  # the inputs that lend only their size
    contributions: list[tuple[str, Slot]] = field(default_factory=list)  # to the gradients of its inputs

    @property
    def inputs(self) -> tuple[Slot, ...]:
        return tuple(self.tape.slots[name] for name in self.input_names)

    @property
    def inputs_and_lenders(self) -> tuple[Slot, ...]:
        return tuple(self.tape.slots[name] for name in self.input_names + self.lenders)

    @property
    def x(self) -> Slot:
        return self.tape.slots[self.input_names[0]]

    @property
    def y(self) -> Slot:
        return self.tape.slots[self.name]

    @property
    def training(self) -> bool:
        return self.tape.training

    @property
    def frozen(self) -> bool:
        """Whether its running statistics are."""
        return self.parameter_name("running_mean") in self.tape.frozen

    def holder(self, index: int) -> "Site | None":
        """If that input is a parameter that is read in place, a site that has it under any role."""
        name = self.tape.read_in_place.get(self.input_names[index])
        return None if name is None else dataclasses.replace(self, parameter_name=lambda role: name)

    def noise(self, dims: Dims, stream: str = "") -> Noise:
        """The same numbers in both passes, and new ones at each step."""
        return Noise(dims, name_hash(self.tape.seed, self.name + stream), DRAWS)

    def flattened(self, role: str, slot: Slot) -> Slot:
        """A slot for the elements of `slot` as (batch, features); itself if it is so already."""
        return slot if len(slot.dims) == 2 else self.slot(f"flat {role}", (slot.dims[0], math.prod(slot.dims[1:])))

    def parameter(self, role: str) -> Dense:
        name = self.parameter_name(role)
        return parameter_operand("value", name, self.tape.parameters[name], self.dtype)

    def gradient(self, role: str) -> Output | None:
        """Where a parameter's gradient goes, if it is wanted. Later users of a shared one add to it."""
        name = self.parameter_name(role)
        destination = self.tape.destinations.get(name)
        if destination:
            self.tape.destinations[name] = dataclasses.replace(destination, beta=1.0)
        return destination

    def dx(self, index: int = 0) -> Slot | None:
        """A slot for this node's share of an input's gradient, if that is wanted."""
        share = self.slot(f"dx{index}", self.tape.slots[self.input_names[index]].dims)
        return share if self.pass_back(index, share) else None

    def pass_back(self, index: int, share: Slot) -> bool:
        """Count an existing slot towards an input's gradient, if that is wanted."""
        wanted = self.input_names[index] in self.tape.needs_gradient
        if wanted:
            self.contributions.append((self.input_names[index], share))
        return wanted
