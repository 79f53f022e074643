"""Losses that are the weighted mean of a term for each element."""

from dataclasses import dataclass

from ...core import checks
from ...interchange.arrays import Array
from ..operands import Output
from ..site import Steps
from .base import Loss, Target, builtin, check_probabilities
from .scoring import Scoring


@dataclass(frozen=True)
class PointwiseLoss(Loss):
    @property
    def _formula(self) -> str:
        return self.name

    @property
    def _coefficient(self) -> float:
        return 0

    def steps(self, scoring: Scoring) -> Steps:
        y, weights, (weight,) = scoring.y, scoring.pixel_weights, scoring.sums
        if weights:
            yield from scoring.reduce("copy", weights, to=[Output(weight, y.dims[1])])
        inputs = y, scoring.target or 0, self._coefficient, weights or 1, scoring.total(None if weights else y.size)
        totals = [scoring.value, None if weights else weight]
        yield from scoring.reduce(self._formula, *inputs, outputs=(scoring.dy,), to=totals)


@builtin
@dataclass(frozen=True)
class MSE(PointwiseLoss):
    """The mean squared error, against a target shaped like the output."""

    name = "mse"


@builtin
@dataclass(frozen=True)
class L1(PointwiseLoss):
    """The mean absolute error, against a target shaped like the output."""

    name = "l1"


@builtin
@dataclass(frozen=True)
class Huber(PointwiseLoss):
    """The mean of a term that is half the squared error up to `delta`, and linear beyond."""

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        checks.fields(self, delta=checks.positive)

    @property
    def _coefficient(self) -> float:
        return self.delta


@builtin
@dataclass(frozen=True)
class BinaryCrossEntropy(PointwiseLoss):
    """The mean cross-entropy of each logit by itself, against a target from 0 to 1 that is shaped like the output."""

    name = "binary_cross_entropy"

    def check_target(self, target: Array, channels: int) -> None:
        check_probabilities(self.name, target)


@builtin
@dataclass(frozen=True)
class Mean(PointwiseLoss):
    """The output's own mean, so that any loss can be written as a graph."""

    name = "mean"
    _formula = "mean_loss"

    def target_for(self, channels: int) -> Target:
        return Target.NONE
