"""The checkpoint with the least validation loss, to go back to if a run ends worse."""

import dataclasses
import math
import warnings
from pathlib import Path

from ..core import checks
from ..core.errors import blaming
from ..formats import checkpoint
from ..formats.model import ModelRecord
from ..modules import Network
from .run_folder import BEST_FILE

SETBACK = 1.01  # a loss this many times the least is worse by more than chance


class Best:
    def __init__(self, folder: Path) -> None:
        self._path, self._loss = folder / BEST_FILE, math.inf
        if self._path.exists():
            facts = checkpoint.read(self._path, custom=None).task or {}
            with blaming(str(self._path)):
                self._loss = checks.non_negative("its val_loss", facts.get("val_loss"))

    def offer(self, model: ModelRecord, loss: float) -> None:
        if loss < self._loss:
            self._loss = loss
            facts = {**(model.task or {}), "val_loss": loss}
            checkpoint.write(self._path, dataclasses.replace(model, task=facts, training=None))

    def restore_if_better(self, network: Network, loss: float) -> None:
        if loss > SETBACK * self._loss:
            network.load_state_dict(checkpoint.read(self._path, custom=None).arrays)
            warnings.warn(
                f"val_loss ended at {loss:.4g}, so the model goes back to the weights that had {self._loss:.4g}.",
                stacklevel=1,
            )
