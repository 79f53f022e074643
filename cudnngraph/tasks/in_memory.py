"""Arrays where the tasks take files."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, Error, ShapeError
from ..core.wording import show_value
from ..data.image_files import write_raster
from ..data.raster import Raster, widened
from ..data.tiff_files import MOST_CHANNELS_LAST
from ..interchange import arrays


def as_raster(name: str, given: Any, axes: str | None, usual: str | None, volumes: bool) -> Raster:
    """Without `axes` it has the `usual` ones if they are as many, or else YX or ZYX, and perhaps C."""
    if np.ma.is_masked(given):
        raise ArgumentError(f"{name} is a masked array. Fill its gaps with NaN, which counts as missing.")
    array = widened(arrays.real_array(name, given))
    array = array.astype(float if array.itemsize > 8 else array.dtype.newbyteorder("="), copy=False)
    plain = "ZYX" if volumes else "YX"
    guessed = usual if usual and len(usual) == array.ndim else (plain + "C")[: max(array.ndim, len(plain))]
    letters = axes or guessed
    channels = dict(zip(letters, array.shape, strict=False)).get("C", 1)
    if len(letters) != array.ndim or not array.size or (not axes and channels > MOST_CHANNELS_LAST):
        raise ShapeError(f"{name} has shape {array.shape}, and cannot be {letters}. Give axes= a letter for each axis.")
    colour = letters.endswith("YXC") and channels in (3, 4) and not axes and letters != usual
    letters = letters[:-1] + "S" if colour else letters
    stains = channels > 1 and not colour
    return Raster(Path(name), letters, array.shape, array.dtype, lambda _: array, form="shaped", stains=stains)


def as_location(name: str, value: Any) -> Path:
    """Of a file or a folder."""
    if not isinstance(value, str | os.PathLike) or not (text := os.fsdecode(value)) or "\0" in text:
        raise ArgumentError(f"{name} must be a path, not {show_value(value)}.")
    return Path(text)


@contextmanager
def as_files(
    pairs: Mapping[tuple[str, str], tuple[Any, Any]], classes: bool, axes: str | None, usual: str | None, volumes: bool
) -> Iterator[dict[str, Path | None]]:
    """A path for each of the images and targets in `pairs`, by name. Lists of arrays go into a temporary folder.

    With `classes`, the targets of arrays are a class for each, and become the subfolders.
    """
    with tempfile.TemporaryDirectory() as root:

        def folder(name: str, value: Any, subfolders: list[str] | None = None) -> Path | None:
            if value is None or _is_path(value):
                return None if value is None else as_location(name, value)
            for index, array in enumerate(value):
                own = axes.replace("C", "") if axes and len(axes) > len(getattr(array, "shape", axes)) else axes
                raster = as_raster(f"{name}[{index}]", array, own if "targets" in name else axes, usual, volumes)
                path = Path(root, name, subfolders[index] if subfolders else "", f"{index:07}.tif")
                path.parent.mkdir(parents=True, exist_ok=True)
                write_raster(path, replace(raster, path=path), raster.pages())
            return Path(root, name)

        paths: dict[str, Path | None] = {}
        for (name, partner), (images, targets) in pairs.items():
            counts = [_count(*each) for each in ((name, images), (partner, targets))]
            if counts[0] != counts[1] and (targets is not None or classes):
                raise ArgumentError(f"{name} and {partner} must both be paths, or lists of the same length.")
            if classes and counts[0]:
                paths |= {name: folder(name, images, [_class_name(each) for each in targets]), partner: None}
            else:
                paths |= {name: folder(name, images), partner: folder(partner, targets)}
        try:
            yield paths
        except Error as error:
            if root not in str(error):
                raise
            file = rf"{re.escape(root)}/(\w+)/(?:[^/]+/)??0*(\d+)\.tif"
            raise type(error)(re.sub(file, r"\1[\2]", str(error)).replace(f"{root}/", "")) from None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _count(name: str, value: Any) -> int:
    if value is None or _is_path(value):
        return 0
    if not (checks.is_sequence(value) and len(value)):
        raise ArgumentError(f"{name} must be a path or a list of arrays, not {show_value(value)}.")
    return len(value)


def _class_name(label: Any) -> str:
    if not re.fullmatch(r"[^./\0][^/\0]{0,62}", name := str(label)) or checks.is_sequence(label):
        raise ArgumentError(f"a class is a number, or a name that a folder could have; not {show_value(label)}.")
    return name
