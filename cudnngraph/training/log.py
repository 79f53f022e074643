"""A training history as a CSV file."""

import csv
import io
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import FileError, FormatError
from ..system.files import as_path, require_writable, write_atomically
from .callbacks import Checked


@dataclass(frozen=True)
class CsvLog(Checked):
    """This callback writes the history to `path` after every epoch, with a row for each."""

    path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        self._check(())

    def _check(self, figures: Collection[str]) -> None:
        require_writable(as_path(self.path))

    def __call__(self, network: object, history: Mapping[str, Sequence[float]]) -> None:
        write_log(as_path(self.path), {"epoch": range(1, len(history["loss"]) + 1), **history})


def write_log(path: Path, history: Mapping[str, Sequence[float]]) -> None:
    text = io.StringIO()
    rows = ([f"{value:.9g}" for value in row] for row in zip(*history.values(), strict=True))
    csv.writer(text, lineterminator="\n").writerows([list(history), *rows])
    write_atomically(path, text.getvalue().encode(), durable=False)


def read_log(path: Path, names: Sequence[str]) -> dict[str, list[float]]:
    """Those columns, and any others that validation gave. The file may have been through a spreadsheet."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file, skipinitialspace=True) if any(row.values())]
        others = [name for row in rows[:1] for name in row if name and name.startswith("val_")]
        return {name: [float(row[name]) for row in rows] for name in (*names, *others)}
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}.") from error
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is not a log with the columns {', '.join(names)}. Move it away.") from error
