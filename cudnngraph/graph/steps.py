"""The instruction set: everything that a back end may be asked to run.

The `reference` back end is the definition of each step. Parameters, their gradients, statistics and
losses are dense arrays of the master type, float32 or float64; sums are taken in at least that type.
"""

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import accumulate
from typing import ClassVar, Self

from ..core.checks import Dims
from ..core.flags import Direction, Math
from ..core.geometry import Geometry, Window
from ..interchange.arrays import Array
from .activations import IDENTITY, Activation
from .operands import Dense, Input, Leaf, Noise, Operand, Output, Slot, Space, leaves, operands
from .optimizers import UpdateRule
from .resampling import Taps


@dataclass(frozen=True)
class Step:
    """Passes ask a step what it does. One that does not say writes all its operands, and mixes its samples."""

    written: ClassVar[tuple[str, ...] | None] = None  # the fields that hold its destinations
    keeps_samples_apart: ClassVar[bool] = False
    layer: str  # named in errors, reports and profiles
    part: str = field(default="", kw_only=True, compare=False, repr=False)  # of the layer's work, in profiles

    @property
    def destinations(self) -> list[Operand | Output]:
        if self.written is None:
            return list(operands(self))
        return _flattened(tuple(getattr(self, name) for name in self.written))

    @property
    def writes(self) -> list[Operand]:
        return [each.array if isinstance(each, Output) else each for each in self.destinations]

    @property
    def reads(self) -> list[Operand]:
        given = [value for name, value in vars(self).items() if name not in (self.written or ())]
        blended = [
            (each.beta and each.array, each.loss_scale) for each in self.destinations if isinstance(each, Output)
        ]
        return list(operands([given, blended]))

    @property
    def samples_meet(self) -> bool:
        """Whether a sample's results depend on the rest of the batch. Adding up their `batch_sums` does not count."""
        return not self.keeps_samples_apart

    @property
    def batch_sums(self) -> list[Output]:
        """The destinations that get one value for a whole batch."""
        shared = [each for each in self.destinations if isinstance(each, Output) and not each.array.batched]
        return shared if any(each.batched for each in self.reads) else []

    def for_batch(self, samples: int) -> Self:
        """With any batch size that it holds outside its operands changed."""
        return self


def _flattened(value: object) -> list[Operand | Output]:
    if isinstance(value, tuple):
        return [each for item in value for each in _flattened(item)]
    return [value] if isinstance(value, Slot | Dense | Output) else []


# The primitives


@dataclass(frozen=True)
class Map(Step):
    """outputs = formula(*inputs), element by element. backends/reference/formulas.py defines each formula.

    Inputs are broadcast, and outputs fill the `space`. An output that is not wanted is None.
    """

    written: ClassVar[tuple[str, ...]] = ("outputs",)
    formula: str
    inputs: tuple[Input, ...]
    outputs: tuple[Operand | None, ...]

    @property
    def leaves(self) -> list[Leaf]:
        return leaves(self.inputs)

    @property
    def space(self) -> Space:
        return Space(*map(max, Space(), *map(Space.of, (*self.leaves, *self.writes))))

    @property
    def samples_meet(self) -> bool:
        return any(isinstance(each, Noise) for each in self.leaves)  # which depends on the place in the batch


class Combine(enum.IntEnum):
    """As in backends/kernels/tally.h."""

    SUM = 0
    MAX = 1  # NaN wins
    MOMENTS = 2  # of one term, and with two totals: its mean, and its variance about that


@dataclass(frozen=True)
class Reduce(Map):
    """A Map whose formula gives terms after its outputs. Each is combined, in a fixed order, into one of the `totals`.

    A total goes to any number of NCHW arrays, which all have the size `kept`. Either the pixels are reduced, and
    perhaps the samples and channels too; or the channels alone are, by SUM or MAX.
    """

    written = ("outputs", "totals")
    totals: tuple[tuple[Output, ...], ...]
    combine: Combine = Combine.SUM

    def __post_init__(self) -> None:
        per_pixel = self.kept == self.space._replace(channels=1) and self.combine is not Combine.MOMENTS
        assert self.kept.pixels == 1 or per_pixel, "no back end has that reduction"

    @property
    def kept(self) -> Space:
        return Space.of(self.writes[-1])

    @property
    def samples_meet(self) -> bool:
        return super().samples_meet or (self.combine is not Combine.SUM and bool(self.batch_sums))


@dataclass(frozen=True)
class Resample(Step):
    """A linear map of each channel's pixels, which is the product of one for each of up to three axes."""

    written, keeps_samples_apart = ("y",), True
    axes: tuple[Taps, ...]
    x: Slot
    y: Slot

    @property
    def sizes(self) -> tuple[Dims, Dims]:
        """How it sees the pixels of x and of y. A slot's own axes may be more or fewer."""
        return tuple(taps.given for taps in self.axes), tuple(taps.length for taps in self.axes)


@dataclass(frozen=True)
class MatMul(Step):
    """y = alpha * a @ b, for each sample and head. A head is a run of channels: a matrix of those by the pixels."""

    written, keeps_samples_apart = ("y",), True
    a: Slot
    b: Slot
    y: Slot
    heads: int = 1
    transposed: tuple[bool, bool] = (False, False)  # a, and b
    alpha: float = 1.0

    @property
    def depth(self) -> int:
        """The terms of each sum."""
        return self.a.channels // self.heads if self.transposed[0] else self.a.pixels


# Copies


@dataclass(frozen=True)
class Rearrange(Step):
    """A copy that moves elements between any axes. Both slots are taken flat, in NCHW order.

    Each of `axes` is one of a view of x, with its stride; they come in the order that they have in y. The first few
    make up the samples of y, and the next few its channels. Where taps pick nothing, y gets `fill`.
    """

    written = ("y",)
    axes: tuple[tuple[Taps, int], ...]
    x: Slot
    y: Slot
    fill: float = 0.0

    @property
    def samples_meet(self) -> bool:
        taps = self.axes[0][0]
        stays = taps.copies and taps.length == self.x.dims[0] == self.y.dims[0]
        return not stays or self.axes[0][1] != self.x.channels * self.x.pixels

    def for_batch(self, samples: int) -> Self:
        return replace(self, axes=((Taps(samples, samples), self.axes[0][1]), *self.axes[1:]))


@dataclass(frozen=True)
class Load(Step):
    """y = alpha * loss_scale[0] * x. The two may differ in dtype."""

    written = ("y",)
    x: Dense
    y: Slot
    alpha: float = 1.0
    loss_scale: Dense | None = None

    @property
    def samples_meet(self) -> bool:
        return not self.x.batched  # the rows of a parameter are no samples, though there may be as many


@dataclass(frozen=True)
class Store(Step):
    written, keeps_samples_apart = ("y",), True
    x: Slot
    y: Output


@dataclass(frozen=True)
class Part:
    """`count` channels of `x` from `start`, placed at channel `to`."""

    x: Slot
    start: int
    count: int
    to: int


@dataclass(frozen=True)
class Splice(Step):
    """Concat, split and their gradients. Parts are in order and apart; channels that none covers are 0."""

    written, keeps_samples_apart = ("y",), True
    parts: tuple[Part, ...]
    y: Slot


@dataclass(frozen=True)
class Host(Step):
    """Python code between two segments. The runtime runs it: a back end never sees one."""

    written = ("outputs",)
    function: Callable[..., Sequence[Array]]
    inputs: tuple[Dense, ...]
    outputs: tuple[Dense, ...]


# Convolution


@dataclass(frozen=True)
class ConvGroup:
    """Parallel convolutions of one input, whose outputs are concatenated along the channels.

    Branches share stride, rank and output size. When `transposed`, each runs from its geometry's y to its x.
    """

    branches: tuple[Geometry, ...]
    transposed: bool
    math: Math
    deterministic: bool

    def with_batch(self, batch: int) -> "ConvGroup":
        return replace(self, branches=tuple(replace(each, batch=batch) for each in self.branches))

    @property
    def channel_ranges(self) -> list[range]:
        """Each branch's channels in the concatenated output."""
        counts = [each.in_channels if self.transposed else each.out_channels for each in self.branches]
        return [range(stop - count, stop) for count, stop in zip(counts, accumulate(counts), strict=True)]


@dataclass(frozen=True)
class ConvPass(Step):
    """One pass of a group: the unit that the tuner picks an algorithm for.

    `mask` makes it a region convolution: one branch, stride 1, same size. The mask has one channel and is
    nonzero at active pixels; the cost must follow their number.
    """

    keeps_samples_apart = True
    direction: ClassVar[Direction]
    group: ConvGroup
    _: KW_ONLY
    mask: Slot | None = None

    @property
    def deterministic(self) -> bool:
        return self.group.deterministic

    def for_batch(self, samples: int) -> Self:
        return replace(self, group=self.group.with_batch(samples))


@dataclass(frozen=True)
class ConvForward(ConvPass):
    """y = activation(concat(conv(x, weight) + bias) + addend), and exactly 0 outside `mask`.

    `unactivated` gets the activation's input, for one whose slope needs it. It never comes with a mask.
    """

    direction, written = Direction.FORWARD, ("y", "unactivated")
    x: Slot
    weights: tuple[Dense, ...]
    biases: tuple[Dense | None, ...]
    y: Slot
    addend: Slot | None = None
    activation: Activation = IDENTITY
    unactivated: Slot | None = None


@dataclass(frozen=True)
class ConvData(ConvPass):
    """dx = (the branches' data gradients + addend) * the slope of `activation`, which it tells from `activated`.

    dx is exactly 0 outside `keep`, a mask. dy is already 0 outside `mask`.
    """

    direction, written = Direction.BACKWARD_DATA, ("dx",)
    dy: Slot
    weights: tuple[Dense, ...]
    dx: Slot
    addend: Slot | None = None
    activation: Activation = IDENTITY
    activated: Slot | None = None
    keep: Slot | None = None


@dataclass(frozen=True)
class ConvFilter(ConvPass):
    """Each branch's weight and bias gradient, in order; None where none is wanted.

    dy is already 0 outside `mask`. Branches never share a destination.
    """

    direction, written = Direction.BACKWARD_FILTER, ("weights", "biases")
    x: Slot
    dy: Slot
    weights: tuple[Output | None, ...]
    biases: tuple[Output | None, ...]


# Max pooling


@dataclass(frozen=True)
class MaxPool(Step):
    """Every window holds at least one real pixel. The first of equals wins."""

    written, keeps_samples_apart = ("y",), True
    window: Window
    propagate_nan: bool
    x: Slot
    y: Slot


@dataclass(frozen=True)
class MaxPoolGradient(Step):
    """The last three fields are as in `ConvData`."""

    written, keeps_samples_apart = ("dx",), True
    window: Window
    propagate_nan: bool
    x: Slot
    dy: Slot
    dx: Slot
    addend: Slot | None = None
    activation: Activation = IDENTITY
    activated: Slot | None = None


# The update


@dataclass(frozen=True)
class Trained:
    value: Dense
    grad: Dense
    moments: tuple[Dense, ...]  # `rule.moments` of them
    updates: Dense  # float64: how many this parameter has had
    decays: bool
    rate_factor: float = 1.0


@dataclass(frozen=True)
class Update(Step):
    """One optimizer step for all parameters, of which there may be none. It never writes NaN or infinity.

    It is skipped if `guard[0]`, a gradient or a running statistic is not finite, and then leaves `guard[0]` not
    finite, unless a lower `loss_scale` may cure it. An element that would overflow stays as it is, with its moments.
    `statistics` pairs each running statistic with its last good copy: a skipped step restores it, any other renews
    the copy.
    """

    rule: UpdateRule
    parameters: tuple[Trained, ...]
    statistics: tuple[tuple[Dense, Dense], ...]
    rate: Dense  # float64
    guard: Dense | None
    loss_scale: Dense | None  # float64: (scale, steps since it changed)
    clear_gradients: bool  # also when skipped
    averages: tuple[tuple[Dense, Dense], ...] = ()  # weights, each with its running mean under `rule.average`
