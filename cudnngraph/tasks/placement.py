"""Where an image lies in space: a volume's orientation, and a map's georeference."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ..data.raster import Raster, import_codec
from ..data.tiff_forms import MATRIX, TIE_POINTS
from ..interchange.arrays import Array

PLACING = ("SRS", "GeoTransform", "GCPList")  # what is kept of GDAL's .aux.xml; the rest is about the values


def orientation(raster: Raster) -> str | None:
    """Where the X, Y and Z of a NIfTI volume point in the body, such as "RAS"."""
    is_volume = raster.form == "nifti" and sum(size > 1 for size in raster.shape[-3:]) == 3
    if not is_volume or not np.isfinite(_affine(raster)).all():
        return None
    codes = import_codec("nibabel", raster.path).aff2axcodes(_affine(raster))
    return raster.details.get("turned") or ("".join(codes) if all(codes) else None)


def turned(raster: Raster, wanted: str | None) -> Raster:
    """With a volume's voxels in that orientation. Its header stays as in the file."""
    if not wanted or (own := orientation(raster)) in (None, wanted):
        return raster
    turns = import_codec("nibabel", raster.path).orientations
    turn = turns.ornt_transform(turns.axcodes2ornt(own), turns.axcodes2ornt(wanted))
    return replace(
        raster,
        shape=turns.apply_orientation(np.broadcast_to(0, raster.shape[::-1]), turn).shape[::-1],
        read_frame=lambda _: turns.apply_orientation(raster.stored.T, turn).T,
        frames=1,
        scale={
            "XYZ"[int(to)]: raster.scale[axis]
            for axis, (to, _) in zip("XYZ", turn, strict=True)
            if axis in raster.scale
        },
        details={**raster.details, "turned": wanted},
    )


def turned_back(result: Raster, pages: Iterable[Array]) -> tuple[Raster, Iterable[Array]]:
    """The result of an image that may have been `turned`, as its header says."""
    if "turned" not in result.details:
        return result, pages
    whole = replace(result, read_frame=lambda _: result.in_stored_order(pages), frames=1)
    back = turned(whole, orientation(replace(result, details={"header": result.details["header"]})))
    return back, back.pages()


def laid_over(other: Raster, image: Raster) -> Raster:
    """An image's mask, clean version or further channel, with its pixels in the image's order."""
    if orientation(other) and (wanted := orientation(image)):
        turns, (ours, theirs) = import_codec("nibabel", image.path).orientations, map(_affine, (image, other))
        turn, voxel = turns.ornt_transform(*map(turns.io_orientation, (theirs, ours))), np.abs(ours[:3, :3]).max()
        gaps = np.abs(theirs @ turns.inv_ornt_aff(turn, other.shape[:-4:-1]) - ours) / voxel
        if gaps[:, :3].max() > 0.01 or gaps[:, 3].max() > 0.5:
            # Scripts often save the voxels of a mask under an affine that means nothing.
            _warn_of_other_place(image, other)
            other = replace(other, details={**other.details, "header": image.details["header"]})
        return turned(other, wanted)
    here, there = _ties(image), _ties(other)
    if len(here) == len(there) and not np.allclose(here, there, 0, min(image.scale.values(), default=1e-6)):
        _warn_of_other_place(image, other)
    return other


def sidecars(image: Path, result: Path) -> Iterator[tuple[Path, bytes]]:
    """The files that place the result on a map, from those that lie beside the image."""
    for found, made in zip(_beside(image), _beside(result), strict=True):
        with suppress(OSError, ElementTree.ParseError):
            data = found.read_bytes()
            if made.suffix.lower() == ".xml":
                root = ElementTree.fromstring(data)
                root[:] = [each for each in root if each.tag in PLACING]
                data = ElementTree.tostring(root) if len(root) else b""
            if data:
                yield made, data


def _beside(path: Path) -> list[Path]:
    """A world file under each of its names, a projection, and GDAL's own file."""
    endings = [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld", ".prj"]
    endings = [each.upper() if path.suffix.isupper() else each for each in endings]
    return [path.with_name(path.stem + each) for each in (*endings, f"{path.suffix}.aux.xml")]


def _affine(raster: Raster) -> Array:
    return np.asarray(raster.details["header"].get_best_affine())


def _ties(raster: Raster) -> list[float]:
    return [
        each for code, *_, value in raster.details.get("tags", ()) if code in (TIE_POINTS, MATRIX) for each in value
    ]


def _warn_of_other_place(image: Raster, other: Raster) -> None:
    warnings.warn(
        f"{image.path} and {other.path} lie differently in space, and are paired pixel by pixel.", stacklevel=1
    )
