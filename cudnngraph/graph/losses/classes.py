"""Cross-entropy and the focal loss, of logits with classes on the channel axis."""

from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...core import checks
from ...core.checks import Dims
from ...core.errors import ArgumentError, ShapeError
from ...interchange.arrays import Array
from ..operands import Dense, Input
from ..site import Steps
from ..steps import Combine, Step
from .base import Loss, Target, builtin, check_probabilities
from .scoring import Scoring

PROBABILITIES = -1  # in place of the channels' labels, it tells a formula that the target holds probabilities


def check_ignore(name: str, label: Any) -> int | None:
    return None if label is None else checks.integer(name, label, -(2**31))


def check_labels(kind: str, target: Array, channels: int, ignore: int | None) -> None:
    if target.min() < 0 or target.max() >= channels:
        wrong = target[((target < 0) | (target >= channels)) & (target != ignore)]
        if wrong.size:
            raise ArgumentError(
                f"label {wrong[0]} is not one of the {channels} classes, 0 to {channels - 1}. "
                f"To skip it, use cg.{kind}(ignore={wrong[0]})."
            )


def _require_classes(name: str, channels: int) -> None:
    if channels == 1:
        raise ShapeError(f'{name} of one channel is always 0. Use two, or "binary_cross_entropy".')


def _softmax_terms(
    scoring: Scoring, ignore: int | None, weights: tuple[float, ...] | None = None, picked: Dense | None = None
) -> Generator[Step, None, tuple[Input, ...]]:
    """Gives the inputs that the formulas of both losses start with. `picked` gets the logit at each pixel's label."""
    assert scoring.target
    y, pixel_weights, classes = scoring.y, scoring.pixel_weights or 1, range(scoring.y.dims[1])
    labelled = not scoring.target.dtype.is_real
    class_weights = tuple(0 if c == ignore else weights[c] if weights else 1 for c in classes)
    truth = scoring.target, tuple(classes) if labelled else PROBABILITIES, class_weights
    top, exps, shares = map(scoring.per_pixel, ("top", "exps", "shares"))
    yield from scoring.reduce("copy", y, to=[top], combine=Combine.MAX)
    if picked:
        yield from scoring.reduce("focal_terms", y, top, *truth, to=[exps, shares, picked])
    else:
        yield from scoring.reduce("class_terms", y, top, *truth, to=[exps, shares])
    yield from scoring.reduce("pixel_weight", pixel_weights, shares, labelled, to=[scoring.sums[0]])
    unequal = scoring.pixel_weights or (labelled and (weights or ignore is not None))
    return y, top, exps, shares, *truth, pixel_weights, scoring.total(None if unequal else shares.size)


@builtin
@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The mean of -log p, where p is the softmax of the output's channels at each pixel's label.

    Labels are integers with no channel axis.

    Args:
        weights: One for each class.
        ignore: A label whose pixels count for nothing.
        probabilities: The target is shaped like the output, and holds probabilities in place of labels.
    """

    name = "cross_entropy"
    weights: tuple[float, ...] | None = None
    ignore: int | None = None
    probabilities: bool = False

    def __post_init__(self) -> None:
        checks.fields(self, weights=checks.optional(checks.several(checks.non_negative)))
        checks.fields(self, ignore=check_ignore, probabilities=checks.boolean)
        if self.probabilities and self.ignore is not None:
            raise ArgumentError("ignore= needs integer labels. With probabilities, give those pixels weight 0.")

    def target_for(self, channels: int) -> Target:
        return Target.LIKE_OUTPUT if self.probabilities else Target.LABELS

    def steps(self, scoring: Scoring) -> Steps:
        inputs = yield from _softmax_terms(scoring, self.ignore, self.weights)
        yield from scoring.reduce(self.name, *inputs, outputs=(scoring.dy,), to=[scoring.value])

    def check_output(self, dims: Dims) -> None:
        _require_classes(self.name, dims[1])
        if self.weights is not None and len(self.weights) != dims[1]:
            raise ShapeError(f"cross_entropy has {len(self.weights)} class weights for {dims[1]} channels.")

    def check_target(self, target: Array, channels: int) -> None:
        if self.probabilities:
            check_probabilities(self.name, target)
        else:
            check_labels("CrossEntropy", target, channels, self.ignore)


@builtin
@dataclass(frozen=True)
class Focal(Loss):
    """The mean of -(1 - p)^gamma log p, with p, the labels and `ignore` as in `CrossEntropy`."""

    name = "focal"
    gamma: float = 2
    _: KW_ONLY
    ignore: int | None = None

    def __post_init__(self) -> None:
        checks.fields(self, gamma=checks.non_negative, ignore=check_ignore)

    def target_for(self, channels: int) -> Target:
        return Target.LABELS

    def steps(self, scoring: Scoring) -> Steps:
        picked = scoring.per_pixel("picked")
        inputs = yield from _softmax_terms(scoring, self.ignore, picked=picked)
        yield from scoring.reduce(self.name, picked, self.gamma, *inputs, outputs=(scoring.dy,), to=[scoring.value])

    def check_output(self, dims: Dims) -> None:
        _require_classes(self.name, dims[1])

    def check_target(self, target: Array, channels: int) -> None:
        check_labels("Focal", target, channels, self.ignore)
