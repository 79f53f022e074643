"""The files of a training run. See docs/tasks.md."""

import dataclasses
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import checks
from ..core.errors import ArgumentError, Error, FileError, FormatError, StateError
from ..formats.checkpoint import MODEL_FILE
from ..training.log import read_log
from .budget import Budget

LOG_FILE, CURVES_FILE, SAMPLES_FILE = "log.csv", "curves.png", "samples.png"
COLUMNS = ("step", "seconds", "loss", "val_loss")  # of the log, before the task's scores
BEST_FILE = "best.safetensors"
RUN_FILES = (MODEL_FILE, BEST_FILE, LOG_FILE, CURVES_FILE, SAMPLES_FILE)
LEFTOVERS = (f".{'[0-9a-f]' * 16}.partial", ".tmp??????")  # of a killed save: ours, and that of safetensors


@dataclass(frozen=True)
class Settings:
    """What `--resume` needs beside the network. It is kept in the model file, so the two cannot part."""

    budget: Budget
    batch: int
    rate: float
    data: int  # a checksum
    seconds: float = 0.0  # spent; kept only where time is the budget, so that other runs repeat byte for byte

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, entry: Any) -> "Settings":
        try:
            settings = cls(**{**entry, "budget": Budget(**entry["budget"])})
            checks.fields(settings, batch=checks.integer, rate=checks.positive, seconds=checks.non_negative)
        except (Error, TypeError, KeyError) as error:
            raise FormatError(f"its record of the run is damaged ({error}). Train anew.") from error
        return settings


def check_usable(folder: Path, resume: bool) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise FileError(f"{folder} is a file. Give --out a folder.")
    if resume and not folder.is_dir():
        raise ArgumentError(f"there is no run to resume in {folder}. Check the path, or leave out --resume.")
    taken = [name for name in RUN_FILES if os.path.lexists(folder / name)]
    if taken and not (resume and MODEL_FILE in taken):
        resuming = "Pass --resume to go on with it, or choose" if MODEL_FILE in taken else "Choose"
        raise ArgumentError(f"{folder} already has a run ({taken[0]}). {resuming} another --out.")


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """The folder, made if need be, for this process alone. The system lets go of it if the process is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise FileError(f"cannot make {folder}: {error.strerror}. Choose another --out.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"another process is training in {folder}. Stop it, or choose another --out.") from None
        except OSError:
            pass  # some cluster file systems have no locks
        check_usable(folder, resume)  # again, since reading the images took a while
        for leftover in (path for pattern in LEFTOVERS for path in folder.glob(pattern)):
            with suppress(OSError):
                leftover.unlink()
        yield
    finally:
        os.close(descriptor)


def history_until(folder: Path, step: int) -> dict[str, list[float]]:
    """The log is written before the model, so a killed run may have left a row too many."""
    if not (folder / LOG_FILE).exists():
        return {name: [] for name in COLUMNS}
    history = read_log(folder / LOG_FILE, COLUMNS)
    rows = sum(logged <= step for logged in history["step"])
    return {name: values[:rows] for name, values in history.items()}
