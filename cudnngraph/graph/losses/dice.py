"""The Dice loss.

For one class, 1 - (2 sum(p t) + smooth) / (sum(p + t) + smooth) is `missed` / (`size` + smooth), where
missed = sum(p + t - 2 p t) and size = sum(p + t). In that form nothing cancels, and the parts of a batch add up.
"""

from dataclasses import dataclass

import numpy as np

from ...core import checks
from ...core.checks import Dims
from ...core.errors import ShapeError
from ...interchange.arrays import Array
from ..operands import Dense
from ..site import Steps
from ..steps import Combine
from .base import Loss, Target, builtin, check_probabilities
from .classes import PROBABILITIES, check_ignore, check_labels
from .scoring import Scoring

NO_LABEL = -1


@builtin
@dataclass(frozen=True, kw_only=True)
class Dice(Loss):
    """One minus the mean over classes of `(2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth)`.

    p is the softmax of the output's channels, and t marks the integer labels. With one channel, p is the sigmoid, and
    the target is shaped like the output, from 0 to 1. A pixel's weight multiplies its part in all three sums. In
    `fit`'s figures the sums run over the whole epoch, so its loss is not the mean of the steps' losses.

    Args:
        per_sample: The sums run over each sample, and not over the batch. Samples count alike, whatever their weights.
        background: If False, class 0 is left out of the mean.
        ignore: A label whose pixels count for nothing. It drops pixels and never a class, so `ignore=0` usually goes
            with `background=False`.
    """

    name = "dice"
    per_sample: bool = False
    background: bool = True
    smooth: float = 1e-5
    ignore: int | None = None

    def __post_init__(self) -> None:
        checks.fields(self, per_sample=checks.boolean, background=checks.boolean)
        checks.fields(self, smooth=checks.non_negative, ignore=check_ignore)

    @property
    def is_mean(self) -> bool:
        return self.per_sample

    def sum_sizes(self, channels: int) -> Dims:
        return (1,) if self.per_sample else (channels, channels)

    def figure(self, weighted_value: float, *sums: Array) -> float:
        if self.per_sample:
            return super().figure(weighted_value, *sums)
        size, missed = (each[0 if self.background else 1 :] for each in sums)
        return float(np.mean(missed / np.where(size + self.smooth, size + self.smooth, 1)))

    def target_for(self, channels: int) -> Target:
        return Target.LABELS if channels > 1 else Target.LIKE_OUTPUT

    def check_output(self, dims: Dims) -> None:
        if dims[1] == 1 and not self.background:
            raise ShapeError("dice of one channel scores the foreground alone. Leave out background=False.")

    def check_target(self, target: Array, channels: int) -> None:
        if channels > 1:
            check_labels("Dice", target, channels, self.ignore)
        else:
            check_probabilities(self.name, target, self.ignore)

    def steps(self, scoring: Scoring) -> Steps:
        assert scoring.target
        samples, channels = scoring.y.dims[:2]
        p, dims = scoring.like_y("p"), (samples, channels) if self.per_sample else (channels,)
        slope, offset, *own = (scoring.temporary(role, dims) for role in ("slope", "offset", "size", "missed"))
        size, missed = own if self.per_sample else scoring.sums
        labels, ignore = tuple(range(channels)) if channels > 1 else PROBABILITIES, self.ignore
        pixels = p, scoring.target, labels, NO_LABEL if ignore is None else ignore, scoring.pixel_weights or 1
        yield from _probabilities(scoring, p)
        yield from scoring.reduce("dice_terms", *pixels, to=[size, missed])

        counted, count = (float(self.background), *[1.0] * (channels - 1)), channels - (not self.background)
        total, weight = (scoring.total(samples * count), scoring.sums[0]) if self.per_sample else (count, None)
        whole = scoring.union if scoring.union and not self.per_sample else (size, missed)
        inputs = missed, *whole, self.smooth, counted, total
        slopes = (slope, offset) if scoring.dy else (None, None)
        yield from scoring.reduce("dice", *inputs, outputs=slopes, to=[scoring.value, weight])

        if scoring.dy:
            dp, mean = scoring.like_y("dp"), scoring.per_pixel("mean dp") if channels > 1 else None
            yield from scoring.reduce("dice_gradient", *pixels, slope, offset, outputs=(dp,), to=[mean])
            yield scoring.map("softmax_gradient" if mean else "sigmoid_gradient", p, dp, mean or 0, to=scoring.dy)


def _probabilities(scoring: Scoring, p: Dense) -> Steps:
    y, top, exps = scoring.y, scoring.per_pixel("top"), scoring.per_pixel("exps")
    if y.dims[1] == 1:
        yield scoring.map("sigmoid", y, 0, to=p)
    else:
        yield from scoring.reduce("copy", y, to=[top], combine=Combine.MAX)
        yield from scoring.reduce("softmax", y, top, 1, to=[exps])
        yield scoring.map("softmax", y, top, exps, to=p)
