"""From the paths that a user gives to the files of a task."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import ArgumentError, FileError, FormatError
from ..core.wording import show_dims, show_names
from ..data import folders
from ..data.collection import Collection, Contents, Pixels, Source
from ..data.idx import find_idx, read_idx
from ..formats.checkpoint import MODEL_FILE
from .run_folder import RUN_FILES

Files = tuple[list[Source], Callable[[Source], Contents]]  # with what reads one


class Part(NamedTuple):
    """The images that a user gives to train on, or to validate on."""

    images: Path
    targets: Path | None
    idx_part: str


def joined(training: list[Source], validation: Sequence[Source] = ()) -> list[Source]:
    """Those for validation are marked, and are not trained on even if their folder lies in the other."""
    held = {source.path.resolve() for source in validation}
    if not (kept := [source for source in training if not held or source.path.resolve() not in held]):
        raise ArgumentError("--validation holds all the images, and leaves none to train on. Give it others.")
    return kept + [source._replace(held=True) for source in validation]


def collected(parts: Sequence[Files], show: bool) -> Collection:
    return Collection(joined(*(found for found, _ in parts)), lambda source: parts[source.held][1](source), show)


def listed(path: Path, results: Path | None = None) -> folders.Listing:
    """Without our own pictures: those of any run folder below `path`, and what is in `results` if that is below it."""
    listing = folders.find_images(path)
    runs = {each.parent for each in listing.skipped if each.name == MODEL_FILE}
    ours = {folder / name for folder in runs for name in RUN_FILES}
    below = None
    if results and path.resolve() in results.resolve().parents:
        below = path / results.resolve().relative_to(path.resolve())

    def others(paths: Iterable[Path]) -> list[Path]:
        return [each for each in paths if each not in ours and below not in each.parents]

    listing = dataclasses.replace(listing, files=others(listing.files), skipped=others(listing.skipped))
    if not listing.files:
        raise FileError(f"{path} holds no images but earlier results. Give the folder of your own images.")
    if listing.skipped:
        names = show_names((os.path.relpath(each, path) for each in listing.skipped), most=5)
        warnings.warn(f"skipped {len(listing.skipped)} in {path}, as hidden or not images: {names}", stacklevel=1)
    return listing


def paired(images: Path, targets: Path | None) -> list[Source]:
    assert targets
    return [
        Source(first, target, tuple(more)) for (first, *more), target in folders.pair(listed(images), listed(targets))
    ]


def idx_source(path: Path, part: str, axes: str | None) -> Source | None:
    """The images and labels of the "train" or "test" part, if `path` is a folder of IDX files."""
    parts = find_idx(path) if path.is_dir() else {}
    if parts and part not in parts:
        raise FormatError(f"{path} has IDX files, but none for the {part} set. Add its images and labels.")
    if parts and axes:
        raise ArgumentError(f"{path} has IDX files, whose axes are known. Leave out --axes.")
    return Source(*parts[part]) if parts else None


def read_idx_images(source: Source) -> Contents:
    images = read_idx(source.path)
    if images.ndim not in (3, 4) or not images.size:
        raise FormatError(f"{source.path} is {show_dims(images.shape)}, and not images: (count, height, width).")
    return Contents(
        Pixels(images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2), images.shape[3:] > (4,))
    )
