"""Rate schedules. Each is called with the number of updates made so far, and is saved with the model."""

import math
from dataclasses import dataclass

from ..core import checks
from ..core.errors import ArgumentError
from .optimizers import Rate, check_rate, rate_at

MAX_WARMUPS = 16  # each calls the next


@dataclass(frozen=True)
class Warmup:
    """The rate rises linearly over `steps` updates to `rate`, which is a number or a schedule that then starts."""

    rate: Rate
    steps: int

    def __post_init__(self) -> None:
        checks.fields(self, rate=check_rate, steps=checks.integer)
        inner = self.rate
        for _ in range(MAX_WARMUPS - 1):
            inner = inner.rate if isinstance(inner, Warmup) else inner
        if isinstance(inner, Warmup):
            raise ArgumentError(
                f"at most {MAX_WARMUPS} warm-ups can follow one another. Write the schedule as a function."
            )

    def __call__(self, step: int) -> float:
        return rate_at(self.rate, max(step - self.steps, 0)) * min((step + 1) / self.steps, 1)


@dataclass(frozen=True)
class Cosine:
    """The rate falls from `rate` to `final` along half a cosine over `steps` updates, and stays there."""

    rate: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        checks.fields(self, rate=checks.non_negative, steps=checks.integer, final=checks.non_negative)

    def __call__(self, step: int) -> float:
        share = (1 + math.cos(math.pi * min(step / self.steps, 1))) / 2
        return self.final + (self.rate - self.final) * share


@dataclass(frozen=True)
class StepDecay:
    """The rate is multiplied by `factor` after each `every` updates."""

    rate: float
    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        checks.fields(self, rate=checks.non_negative, every=checks.integer, factor=checks.fraction)

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (step // self.every)
