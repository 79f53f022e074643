"""What a loss is, how losses add and scale, and how a user's own is run."""

import enum
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from ...core import checks
from ...core.checks import Dims
from ...core.errors import ArgumentError, UnsupportedError
from ...core.wording import show_value
from ...interchange.arrays import Array
from ...interchange.borrowed import Bounds
from ..operands import Dense
from ..site import Steps
from ..steps import Host
from .scoring import Scoring

MAX_TERMS = 64

Kind = TypeVar("Kind", bound=type["Loss"])

BUILTIN_LOSSES: dict[str, type["Loss"]] = {}  # by name


class Target(enum.Enum):
    NONE = "no target"
    LABELS = "integer labels"  # with no channel axis
    LIKE_OUTPUT = "a target shaped like the output"


@dataclass(frozen=True)
class Loss:
    """The base of the library's losses.

    They add and scale, up to 64 terms. The terms share one target, and each has its own options:

    ```python
    loss = cg.Dice(ignore=255) + 0.5 * cg.CrossEntropy(ignore=255)
    ```

    With its default options, a loss also goes by a name: "mse", "l1", "huber", "ssim", "binary_cross_entropy",
    "cross_entropy", "focal" or "dice". The name "mean" trains the output's own mean, and takes no target.

    A loss of your own is any object with `forward(y, target) -> float` and `backward(y, target) -> dy` in NumPy. It can
    be a term of a sum, and takes no pixel weights. Its target is shaped like the output, or is integer labels if it has
    `takes_labels = True`.
    """

    name: ClassVar[str]
    __array_ufunc__ = None  # so that NumPy's numbers leave the product to `__rmul__`

    def __add__(self, other: Any) -> "Loss":
        return Sum(((1, self), (1, other)))

    def __radd__(self, other: Any) -> "Loss":
        starts_sum = isinstance(other, int) and other == 0
        return self if starts_sum else Sum(((1, other), (1, self)))

    def __mul__(self, factor: float) -> "Loss":
        return Sum(((factor, self),))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Loss":
        return self * (1 / checks.positive("a loss's divisor", divisor))

    @property
    def is_mean(self) -> bool:
        """Whether its one sum is of weights, which do not depend on the output."""
        return True

    def sum_sizes(self, channels: int) -> Dims:
        """The length of each of `Scoring.sums`."""
        return (1,)

    def figure(self, weighted_value: float, *sums: Array) -> float:
        """The loss of several batches as one, from the totals of their sums, and of value times sum of weights."""
        return weighted_value / float(sums[0][0]) if sums[0][0] else 0.0

    def target_for(self, channels: int) -> Target:
        return Target.LIKE_OUTPUT

    def check_output(self, dims: Dims) -> None:
        """Refuse an output that this loss makes no sense of."""

    def target_bounds(self, channels: int) -> list[Bounds]:
        """Values within all of these pass `check_target`. A device can test that by itself."""
        checking = [term for _, term in terms_of(self) if type(term).check_target is not Loss.check_target]
        labels = self.target_for(channels) is Target.LABELS
        highest = channels - 1 if labels else 1
        return list(dict.fromkeys(Bounds(0, highest, getattr(term, "ignore", None), labels) for term in checking))

    def check_target(self, target: Array, channels: int) -> None:
        """Refuse values that this loss makes no sense of."""

    def steps(self, scoring: Scoring) -> Steps:
        raise NotImplementedError


def builtin(kind: Kind) -> Kind:
    """Let a loss be asked for by its name."""
    BUILTIN_LOSSES[kind.name] = kind
    return kind


@dataclass(frozen=True, repr=False)
class Sum(Loss):
    """Losses of one output and one target, each with a factor. None of them is a Sum."""

    terms: tuple[tuple[float, Loss], ...]

    def __post_init__(self) -> None:
        checks.fields(self, terms=_flat_terms)

    @property
    def name(self) -> str:  # type: ignore[override]
        return " + ".join(f"{factor:g} * " * (factor != 1) + loss.name for factor, loss in self.terms)

    def __repr__(self) -> str:
        return " + ".join(f"{factor} * " * (factor != 1) + repr(loss) for factor, loss in self.terms)

    def target_for(self, channels: int) -> Target:
        wanted = {loss.target_for(channels): loss.name for _, loss in self.terms}
        wanted.pop(Target.NONE, None)
        if len(wanted) > 1:
            needs = " and ".join(f"{name} needs {target.value}" for target, name in wanted.items())
            raise ArgumentError(f"the terms of a loss share one target, but {needs}. List the output twice.")
        return next(iter(wanted), Target.NONE)

    def check_output(self, dims: Dims) -> None:
        for _, loss in self.terms:
            loss.check_output(dims)
        self.target_for(dims[1])

    def check_target(self, target: Array, channels: int) -> None:
        for _, loss in self.terms:
            loss.check_target(target, channels)


def terms_of(loss: Loss | None) -> tuple[tuple[float, Loss], ...]:
    return loss.terms if isinstance(loss, Sum) else ((1.0, loss),) if loss else ()


def _flat_terms(name: str, terms: Any) -> tuple[tuple[float, Loss], ...]:
    flat = tuple(
        (checks.real("a loss's factor", checks.real("a loss's factor", outer) * factor), loss)
        for outer, given in terms
        for factor, loss in terms_of(_parse_loss(given))
    )
    if not 0 < len(flat) <= MAX_TERMS:
        raise ArgumentError(f"a loss can have from 1 to {MAX_TERMS} terms, not {len(flat)}.")
    return flat


@dataclass(frozen=True)
class CustomLoss(Loss):
    """A user's object with `forward(y, target) -> float` and `backward(y, target) -> dy`, in NumPy.

    It is taken to be a mean over samples.
    """

    name: str  # type: ignore[misc]
    code: Any = field(compare=False, repr=False)

    def target_for(self, channels: int) -> Target:
        return Target.LABELS if getattr(self.code, "takes_labels", False) else Target.LIKE_OUTPUT

    def steps(self, scoring: Scoring) -> Steps:
        if scoring.pixel_weights:
            raise UnsupportedError(f'loss "{self.name}" takes no weight=. Put the weights in its target.')
        assert scoring.target
        y, value, samples = scoring.y, scoring.temporary("value", (1,)), scoring.y.dims[0]
        dy = scoring.like_y("whole dy") if scoring.dy and scoring.union else scoring.dy
        yield scoring.map("copy", samples, to=scoring.sums[0])
        yield Host(self.name, partial(self._run, y, bool(dy)), (y, scoring.target), (value, dy) if dy else (value,))
        yield from scoring.reduce("portion", value, samples, scoring.total(samples), to=[scoring.value])
        if dy and scoring.dy and scoring.union:
            yield scoring.map("portion", dy, samples, scoring.total(), to=scoring.dy)

    def _run(self, edge: Dense, with_gradient: bool, y: Array, target: Array) -> list[Array]:
        if self.target_for(edge.dims[1]) is Target.LABELS:
            target = target.squeeze(edge.layout.channel_axis(y.ndim))
        value = np.array([checks.one_number(f'loss "{self.name}": forward', self.code.forward(y, target))])
        return [value, self.code.backward(y, target)] if with_gradient else [value]


def custom_name(code: Any) -> str:
    """The name under which a model file asks for a user's object."""
    return str(getattr(code, "name", None) or getattr(code, "__name__", type(code).__name__))


def is_custom(code: Any) -> bool:
    methods = (getattr(code, name, None) for name in ("forward", "backward"))
    return all(map(callable, methods)) and not isinstance(code, type)


def parse_losses(loss: Any, outputs: int) -> tuple[Loss | None, ...]:
    losses = loss if isinstance(loss, list | tuple) else [loss] * outputs
    if len(losses) != outputs:
        raise ArgumentError(f"there are {len(losses)} losses for {outputs} outputs. Give one, or one or None for each.")
    return tuple(None if each is None else _parse_loss(each) for each in losses)


def _parse_loss(loss: Any) -> Loss:
    if is_custom(loss):
        for method in ("forward", "backward"):
            checks.function(f"a loss's {method}", getattr(loss, method), "y", "target")
        return CustomLoss(custom_name(loss), loss)
    if isinstance(loss, Loss) and hasattr(loss, "name"):
        return loss
    if isinstance(loss, str) and loss.lower() in BUILTIN_LOSSES:
        return BUILTIN_LOSSES[loss.lower()]()
    raise ArgumentError(
        f"loss must be one of {', '.join(BUILTIN_LOSSES)}, an object such as cg.CrossEntropy(), or your own "
        f"with forward(y, target) and backward(y, target); not {show_value(loss)}."
    )


def check_probabilities(name: str, target: Array, ignore: int | None = None) -> None:
    if target.min() < 0 or target.max() > 1:
        wrong = target[((target < 0) | (target > 1)) & (target != ignore)]
        if wrong.size:
            raise ArgumentError(f"{name} needs targets from 0 to 1, but got {wrong[0]}. Scale them first.")
