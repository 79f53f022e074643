"""How long a run lasts, and its rate on the way."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from ..core import checks
from ..core.errors import ArgumentError
from ..training.ranks import Ranks

DEFAULT_MINUTES = 3
WARMUP_STEPS = 60
DECAY_SHARE = 0.7  # the last part of a run, over which the rate falls to zero
LEAST_CHECKPOINTS = 10
CHECKPOINT_SECONDS = 30.0  # the most that a kill can lose


@dataclass(frozen=True)
class Budget:
    unit: Literal["minutes", "steps", "epochs"] = "minutes"
    amount: float = DEFAULT_MINUTES

    def __post_init__(self) -> None:
        if self.unit not in ("minutes", "steps", "epochs"):
            raise ArgumentError(f"a budget is in minutes, steps or epochs, not {self.unit!r}.")
        checks.positive(self.unit, self.amount)

    @property
    def timed(self) -> bool:
        return self.unit == "minutes"

    def in_steps(self, epoch_size: int, batch: int) -> "Budget":
        """With epochs counted out as steps."""
        return Budget("steps", math.ceil(self.amount * epoch_size / batch)) if self.unit == "epochs" else self

    def share_spent(self, steps: int, seconds: float) -> float:
        """From 0 to 1, once epochs have been counted out."""
        return min((seconds / 60 if self.timed else steps) / self.amount, 1)

    def rate_factor(self, steps: int, seconds: float) -> float:
        """A short rise, a plateau and a straight fall."""
        spent = self.share_spent(steps, seconds)
        rise = max((steps + 1) / WARMUP_STEPS, spent / (1 - DECAY_SHARE))
        return min(rise, 1, (1 - spent) / DECAY_SHARE)

    def __str__(self) -> str:
        return f"{self.amount:,.10g} {self.unit.removesuffix('s') if self.amount == 1 else self.unit}"


class Clock:
    """How much of its budget a run has spent. All ranks go by rank 0's time, so they take the same rates and steps."""

    def __init__(self, budget: Budget, steps: int, seconds: float, ranks: Ranks) -> None:
        self.budget, self.steps, self.seconds, self._ranks = budget, steps, seconds, ranks
        self.stopping = False
        self.at_mark = False  # this checkpoint is at a set share of the budget, and so one that every such run has
        self.start()

    def start(self) -> None:
        self._zero, self._at_start = time.monotonic() - self.seconds, (self.spent, self.seconds)

    @property
    def spent(self) -> float:
        return self.budget.share_spent(self.steps, self.seconds)

    @property
    def running(self) -> bool:
        return self.spent < 1 and not self.stopping

    def until_checkpoint(self, stop_requested: Callable[[], bool]) -> Iterator[float]:
        """The factor on the rate for each step up to the next checkpoint. It counts the steps as they are made."""
        end = min(math.floor(self.spent * LEAST_CHECKPOINTS + 1e-9) + 1, LEAST_CHECKPOINTS) / LEAST_CHECKPOINTS
        deadline = self.seconds + CHECKPOINT_SECONDS
        while self.running and self.spent < end and self.seconds < deadline:
            yield self.budget.rate_factor(self.steps, self.seconds)
            times, stops = zip(*self._ranks.gather((time.monotonic() - self._zero, stop_requested())), strict=True)
            self.steps, self.seconds, self.stopping = self.steps + 1, times[0], any(stops)
            self.at_mark = self.spent >= end

    def time_left(self) -> str:
        spent, seconds = self.spent - self._at_start[0], self.seconds - self._at_start[1]
        return f"{timedelta(seconds=round((1 - self.spent) * seconds / spent))} left" if spent else ""
