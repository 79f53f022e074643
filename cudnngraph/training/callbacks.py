"""Ready-made callbacks for `fit`. A callback is called with (network, history) after each epoch."""

import math
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError
from ..formats.checkpoint import read_score
from ..interchange.arrays import Array
from ..runtime.lifecycle import model_of
from ..runtime.model import Score
from ..system.files import as_path, require_writable
from .metrics import BUILTIN_METRICS

History = Mapping[str, Sequence[float]]


class Checked:
    """A callback that `fit` checks before the first step, so that a mistake costs no epoch."""

    def _check(self, figures: Collection[str]) -> None:
        """Refuse what would fail after an epoch that gave figures of these names."""

    def _finish(self, network: Any) -> bool:
        """Called after the last epoch. Gives whether it has changed the network."""
        return False


@dataclass(frozen=True, kw_only=True)
class Monitor(Checked):
    monitor: str | None = None
    maximize: bool | None = None

    def __post_init__(self) -> None:
        checks.fields(self, monitor=checks.optional(checks.text), maximize=checks.optional(checks.boolean))

    def _check(self, figures: Collection[str]) -> None:
        self._watched(figures)

    def _watched(self, figures: Collection[str]) -> tuple[str, int]:
        """The figure's name, and the sign that makes it a cost."""
        name = self.monitor or ("val_loss" if "val_loss" in figures else "loss")
        if name not in figures:
            raise ArgumentError(f'there is no figure "{name}" to monitor. There are: {", ".join(figures)}.')
        is_merit = name.removeprefix("val_").rpartition(".")[2] in BUILTIN_METRICS
        return name, -1 if (is_merit if self.maximize is None else self.maximize) else 1

    def _epochs_since_best(self, history: History) -> int:
        name, sign = self._watched(history)
        costs = np.nan_to_num(np.multiply(history[name], sign), nan=np.inf)
        return len(costs) - 1 - int(costs.argmin())


@dataclass(frozen=True)
class EarlyStopping(Monitor):
    """This callback stops `fit` after `patience` epochs without a new best.

    Args:
        monitor: The figure to watch. By default it is `val_loss`, or `loss` if there is none.
        maximize: Whether higher is better. By default it is for accuracy and PSNR, and not for the rest.
        restore: Makes `fit` end with the parameters and running statistics of the best epoch, whether it stops early or
            not. The optimizer's state and means stay those of the last.
    """

    patience: int = 5
    _: KW_ONLY
    restore: bool = False
    _best: dict[str, Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, patience=checks.integer, restore=checks.boolean)

    def _check(self, figures: Collection[str]) -> None:
        super()._check(figures)
        self._best.clear()  # of a fit that an error ended

    def __call__(self, network: Any, history: History) -> bool:
        waited = self._epochs_since_best(history)
        if self.restore and not waited:
            self._best.clear()
            self._best.update(network.state_dict())
        if waited >= self.patience:
            self._finish(network)  # here too, for a callback that wraps this one
        return waited >= self.patience

    def _finish(self, network: Any) -> bool:
        if restores := bool(self._best):
            network.load_state_dict(self._best)
            self._best.clear()
        return restores


@dataclass(frozen=True)
class Checkpoint(Monitor):
    """This callback saves the network to `path` after every epoch. A path that cannot be written is refused early.

    Args:
        best_only: Saves only after a new best, as `EarlyStopping` judges it by `monitor` and `maximize`. The file
            records its figure. A later `fit` that watches the same figure under the same losses replaces it only when
            it does at least as well, and warns until then. So after changing the validation data, delete the file.
    """

    path: str | os.PathLike[str]
    best_only: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, best_only=checks.boolean)
        require_writable(as_path(self.path))
        if (self.monitor or self.maximize is not None) and not self.best_only:
            raise ArgumentError("monitor and maximize choose the best epoch, so they need best_only=True.")

    def _check(self, figures: Collection[str]) -> None:
        super()._check(figures)
        require_writable(as_path(self.path))

    def __call__(self, network: Any, history: History) -> None:
        if not self.best_only:
            network.save(self.path)
        elif self._epochs_since_best(history) == 0:
            self._save_best(network, history)

    def _save_best(self, network: Any, history: History) -> None:
        model, (name, sign) = model_of(network), self._watched(history)
        value, losses = history[name][-1], ", ".join(loss.name for loss in model.lowering.losses if loss)
        held = read_score(as_path(self.path))
        if held and (held.figure, held.losses) == (name, losses) and not sign * value <= sign * held.value:
            message = f"{self.path} is kept until its {name} of {held.value:.4g} is beaten. To start anew, delete it."
            warnings.warn(message, stacklevel=7)
            return
        model.score = None if math.isnan(value) else Score(name, float(np.nan_to_num(value)), losses)
        try:
            network.save(self.path)
        finally:
            model.score = None
