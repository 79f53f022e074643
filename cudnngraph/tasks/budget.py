"""How long a run lasts, and its rate on the way."""

import math
from dataclasses import dataclass
from typing import Literal

from ..core import checks
from ..core.errors import ArgumentError

DEFAULT_MINUTES = 3
WARMUP_STEPS = 60
DECAY_SHARE = 0.7  # the last part of a run, over which the rate falls to zero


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
