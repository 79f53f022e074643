"""The structural similarity, as a loss.

It is worked out from s = y + target and d = y - target. That takes four blurs in place of five, and what is left of
two nearly equal images is not lost in rounding. s is taken about its mean, so that its variance is not lost either.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core import checks
from ...core.checks import Dims
from ...core.errors import ArgumentError, ShapeError
from ...core.wording import show_dims
from ...interchange.arrays import Array
from ..operands import Input, Output, Slot
from ..resampling import Taps
from ..site import Steps
from ..steps import Map, Step
from .base import Loss, builtin
from .scoring import Scoring

WINDOW, SIGMA = 11, 1.5
K1, K2 = 0.01, 0.03
MOST_RANGE = 1e12  # float32 must hold its square, and the inverse of that


class Box(Taps):
    """The sum of each whole window."""

    width = WINDOW

    def rows(self, output: Array) -> tuple[Array, Array]:
        return output + np.arange(WINDOW), np.tile(self.kernel(), output.shape)

    def kernel(self) -> Array:
        return np.ones(WINDOW)


class Centre(Box):
    def kernel(self) -> Array:
        return np.asarray(np.eye(WINDOW)[WINDOW // 2])


class Gaussian(Box):
    def kernel(self) -> Array:
        bell = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / SIGMA) ** 2)
        return np.asarray(bell / bell.sum())


@builtin
@dataclass(frozen=True)
class SSIM(Loss):
    """One minus the mean structural similarity, under an unpadded Gaussian window of 11 with sigma 1.5.

    The target is shaped like the output, which needs 11 pixels along each axis. Under pixel weights, a window has the
    weight of its centre, or none if it holds a pixel of weight 0.

    Args:
        range: The range of the pixels' values.
    """

    name = "ssim"
    range: float = 1

    def __post_init__(self) -> None:
        checks.fields(self, range=checks.positive)
        if not 1 / MOST_RANGE <= self.range <= MOST_RANGE:
            raise ArgumentError(
                f"range must be from {1 / MOST_RANGE:g} to {MOST_RANGE:g}, not {self.range:g}. Scale the pixels."
            )

    def check_output(self, dims: Dims) -> None:
        if min(dims[2:], default=0) < WINDOW:
            raise ShapeError(
                f"ssim needs at least {WINDOW} pixels along each spatial axis, but the output is {show_dims(dims)}."
            )

    def steps(self, scoring: Scoring) -> Steps:
        self.check_output(scoring.y.dims)  # again, since the size can change
        scoring = replace(scoring, dtype=scoring.dtype.master)  # 16 bits cannot hold a difference of squares
        y, target, weights, blur = scoring.y, scoring.target, scoring.pixel_weights or 1, _axes(Gaussian, scoring)
        assert target
        inner = (*y.dims[:2], *(taps.outputs for taps in blur))

        def slots(dims: Dims, kind: str, roles: Sequence[str]) -> tuple[Slot, ...]:
            return tuple(scoring.slot(f"{kind} {role}", dims) for role in roles)

        roles = "s", "d", "s^2", "d^2"
        terms, means = slots(y.dims, "term", roles), slots(inner, "mean", roles)
        sums = tuple(scoring.temporary(role, y.dims[:2]) for role in ("sum of s", "count of s"))
        centre = scoring.temporary("centre", y.dims[:2])
        yield from scoring.reduce("ssim_centre", y, target, weights, to=sums)
        yield scoring.map("portion", sums[0], 1, sums[1], to=centre)
        yield Map(scoring.name, "ssim_terms", (y, target, weights, centre), terms, part=scoring.part)
        for term, mean in zip(terms, means, strict=True):
            yield from scoring.resample(blur, term, mean)

        weight = yield from _window_weights(scoring, inner)
        total = scoring.total(None if scoring.pixel_weights else math.prod(inner))
        roles_back = "s and d", "s^2", "d^2"
        slopes, spread = slots(inner, "slope", roles_back), slots(y.dims, "spread", roles_back)
        inputs = *means, centre, 2 * (K1 * self.range) ** 2, 2 * (K2 * self.range) ** 2, weight, total
        yield from scoring.reduce("ssim", *inputs, outputs=slopes if scoring.dy else (None,) * 3, to=[scoring.value])
        if scoring.dy:
            for slope, each in zip(slopes, spread, strict=True):
                yield from scoring.resample([taps.gradient() for taps in blur], slope, each)
            yield scoring.map("ssim_gradient", y, target, weights, centre, *spread, to=scoring.dy)


def _axes(kind: type[Box], scoring: Scoring) -> list[Taps]:
    return [kind(size, size - WINDOW + 1) for size in scoring.y.dims[2:]]


def _window_weights(scoring: Scoring, inner: Dims) -> Generator[Step, None, Input]:
    """A window has the weight of its centre, or none if it holds a pixel that has none. Writes their sum."""
    weights, (weight,), per_window = scoring.pixel_weights, scoring.sums, (inner[0], 1, *inner[2:])
    if not weights:
        each = scoring.temporary("windows", (inner[0], 1))
        yield scoring.map("copy", math.prod(inner[1:]), to=each)
        yield from scoring.reduce("copy", each, to=[weight])
        return 1
    pixels = tuple(scoring.slot(role, weights.dims) for role in ("weights", "holes"))
    centres, holes, result = (scoring.slot(role, per_window) for role in ("centres", "window holes", "window weights"))
    yield Map(scoring.name, "ssim_holes", (weights,), pixels, part=scoring.part)
    yield from scoring.resample(_axes(Centre, scoring), pixels[0], centres)
    yield from scoring.resample(_axes(Box, scoring), pixels[1], holes)
    yield from scoring.reduce("ssim_weight", centres, holes, outputs=(result,), to=[Output(weight, inner[1])])
    return result
