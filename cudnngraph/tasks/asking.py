"""From the options of `cudnngraph train`, or of `cg.train`, to a run."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..core import checks
from ..core.errors import ArgumentError
from ..core.wording import printable, show_names, show_value
from ..training.ranks import ALONE, world
from . import restore, sources
from .budget import Budget
from .classify import Classify
from .instances import Instances
from .job import Job
from .options import Options
from .run import train
from .segment import Segment
from .self_supervised import DenoiseAlone
from .starting import Request

# The options that not every task takes.
TASKS = {
    "denoise": ("targets", "sigma", "self_supervised", "three_d"),
    "segment": ("targets", "ignore", "three_d"),
    "instances": ("targets", "ignore", "three_d"),
    "autoencode": (),
    "classify": (),
}


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A field for each option of the command."""

    task: str
    images: Path
    out: Path
    targets: Path | None = None
    validation: Path | None = None
    validation_targets: Path | None = None
    from_: Path | None = None
    sigma: float | None = None
    self_supervised: bool = False
    minutes: float | None = None
    steps: int | None = None
    epochs: int | None = None
    batch: int | None = None
    seed: int | None = None
    resume: bool = False
    distributed: bool = False
    device: str = "auto"
    axes: str | None = None
    ignore: int | None = None
    three_d: bool = False
    upright: bool = False
    levels: str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        if checks.text("task", self.task) not in TASKS:
            raise ArgumentError(f"task must be one of {show_names(TASKS)}, not {show_value(self.task)}.")
        amount, count = checks.optional(checks.positive), checks.optional(checks.integer)
        checks.fields(self, sigma=amount, minutes=amount, steps=count, epochs=count, batch=count, device=checks.text)
        checks.fields(self, self_supervised=checks.boolean, resume=checks.boolean, distributed=checks.boolean)
        checks.fields(
            self, three_d=checks.boolean, seed=checks.optional(partial(checks.integer, least=0, most=2**64 - 1))
        )
        if foreign := self._given(
            *(name for names in TASKS.values() for name in names if name not in TASKS[self.task])
        ):
            raise ArgumentError(f"{self.task} takes no {foreign[0]}. Leave it out.")
        for rivals in (self._given("minutes", "steps", "epochs"), self._given("targets", "sigma", "self_supervised")):
            if len(rivals) > 1:
                raise ArgumentError(f"{' and '.join(rivals)} exclude one another. Give one of them.")
        if self.task in ("segment", "instances") and not self.targets:
            raise ArgumentError(f"{self.task} needs targets: a mask for each image.")
        if self.validation_targets and not (self.validation and self.targets):
            raise ArgumentError("--validation-targets goes with --validation and --targets. Give all three.")

    def train(self) -> None:
        ranks = world() if self.distributed else ALONE
        first, units = ranks.rank == 0, self._given("minutes", "steps", "epochs")
        budget = Budget(units[0], getattr(self, units[0])) if units else None  # type: ignore[arg-type]
        how = Options(self.axes, self.ignore, self.upright, self.levels, self.three_d, self.dtype)
        request = Request(self.out, self.device, budget, self.batch, self.seed, self.resume, how, self.from_)
        with ranks.failing_together(), warnings.catch_warnings(action=None if first else "ignore"):
            train(partial(self._job, first), request, ranks, _say if first else lambda line: None)

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None and getattr(self, name) is not False]

    def _job(self, show: bool, how: Options) -> Job:
        parts = [sources.Part(self.images, self.targets, "train")]
        if self.validation:
            parts.append(sources.Part(self.validation, self.validation_targets or self.targets, "test"))
        if self.task in ("segment", "instances"):
            return (Segment if self.task == "segment" else Instances)(parts, how, show)
        if self.task == "classify":
            return Classify(parts, how, show)
        reader = how.reader()
        images = sources.collected([restore.images_in(*part, how.axes, reader) for part in parts], show)
        if self.task == "autoencode":
            return restore.Autoencode(images, how)
        if self.targets:
            return restore.DenoisePairs(images, how)
        if self.self_supervised:
            return DenoiseAlone(images, how)
        return restore.DenoiseGaussian(images, how, self.sigma or restore.DEFAULT_SIGMA)


def _say(line: str) -> None:
    print(printable(line), flush=True)
