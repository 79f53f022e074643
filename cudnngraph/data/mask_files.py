"""The codes in one mask file."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import FormatError
from ..core.lazy import cached_property
from ..graph.ops.levelling import LARGEST
from ..interchange.arrays import Array
from ..system.files import as_path
from .image_files import open_raster
from .raster import Raster, widened

GREY_TO_COLOUR = 0x010101
SPARE_COLOURS = 8
NEARLY_WHOLE = 0.05  # a NIfTI slope may leave a label this far off
MOST_LAYERS = 62  # bits of a code
MISSING = -(2**31)  # the code of NaN, and of the ends of the floats' range


@dataclass(frozen=True)
class MaskFile:
    path: Path
    codes: Array  # (pages, height, width): palette indices, grey values, or 0xRRGGBB if `coloured`
    dtype: str  # of a value in the file; "bool" for one bit
    palette: Array | None = None
    rgb: bool = False  # it has three channels, if only to hold greys
    coloured: bool = False
    lossy: bool = False
    nodata: int | None = None  # a code that the file itself says is no label
    legend: bool = False  # its palette is a map's

    @cached_property
    def distinct(self) -> Array:
        return distinct(self.codes)

    @property
    def palette_is_a_table(self) -> bool:
        """One with many colours to spare shows numbers. One that was fitted to the image may have renumbered them."""
        colours = 0 if self.palette is None else len(np.unique(self.palette, axis=0))
        return self.legend or colours > len(self.distinct) + SPARE_COLOURS

    def distinct_colours(self) -> Array:
        """0xRRGGBB for each of `distinct`, or -1 for a value that is no 8-bit grey."""
        codes = self.distinct.astype(np.int64)
        if self.palette is not None:
            return pack_colours(self.palette[codes].T)
        return codes if self.coloured else np.where((codes >= 0) & (codes < 256), codes * GREY_TO_COLOUR, -1)


def distinct(codes: Array) -> Array:
    flat = codes.ravel("K")
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))  # masks have long runs


def read_mask_pages(path: str | os.PathLike[str]) -> MaskFile:
    with open_raster(as_path(path)) as raster:
        return mask_in(raster)


def mask_in(raster: Raster, pages: range | None = None) -> MaskFile:
    path, pixels, dtype = raster.path, raster.pages(pages), raster.dtype.name
    # Programs that draw shapes into a GeoTIFF often call the background nodata, so 0 is always a label.
    nodata = int(raster.nodata) if raster.nodata and abs(raster.nodata) < -MISSING else MISSING
    if (palette := raster.palette if raster.legend is None else raster.legend) is not None:
        return MaskFile(path, pixels[:, 0], dtype, palette, nodata=nodata, legend=raster.legend is not None)
    planes = _as_integers(path, pixels, NEARLY_WHOLE if raster.form == "nifti" else 0).swapaxes(0, 1)
    ones = len(planes) in (2, 4) and pixels.dtype.kind != "f" and planes.max() == 1  # no picture is that faint
    if ones or (raster.stains and (len(planes) != 3 or planes.dtype != np.uint8)):
        return _layered(path, planes)
    planes = _without_alpha(path, planes)
    if all(np.array_equal(plane, planes[0]) for plane in planes[1:]):
        return MaskFile(path, planes[0], dtype, rgb=len(planes) == 3, lossy=raster.lossy, nodata=nodata)
    if planes.dtype == np.uint16 and not (planes % 257).any():
        planes = planes // 257
    elif planes.dtype != np.uint8:
        raise FormatError(f"{path} has colours in {dtype}. Save a mask as grey, with a palette, or in 8-bit colour.")
    return MaskFile(path, pack_colours(planes), "uint8", rgb=True, coloured=True, lossy=raster.lossy)


def pack_colours(planes: Array) -> Array:
    """From (red, green, blue, ...) along the first axis to 0xRRGGBB."""
    packed: Array = planes[0].astype(np.int32)
    for plane in planes[1:3]:
        packed <<= 8
        packed |= plane
    return packed


def unpack_colours(colours: ArrayLike) -> Array:
    """From a list of 0xRRGGBB to (colours, 3) of uint8."""
    return np.asarray(np.array(colours)[:, None] >> np.array([16, 8, 0]) & 255, np.uint8)


def _layered(path: Path, planes: Array) -> MaskFile:
    """A channel for each class gives a bit for each, so that an overlap is not lost either."""
    if len(planes) > MOST_LAYERS or any(np.count_nonzero(distinct(plane)) > 1 for plane in planes):
        raise FormatError(
            f"{path} has {len(planes)} channels, which are not each a binary mask. "
            "Save a mask as one channel with a value for each class, or name its axes with --axes."
        )
    codes = np.zeros(planes.shape[1:], np.min_scalar_type(2 ** len(planes) - 1))
    for bit, plane in enumerate(planes):
        codes[plane != 0] |= codes.dtype.type(1 << bit)
    return MaskFile(path, codes, codes.dtype.name)


def _as_integers(path: Path, pixels: Array, tolerance: float) -> Array:
    if pixels.dtype.kind != "f":
        return widened(pixels)
    with np.errstate(invalid="ignore"):
        present = np.abs(pixels) < np.float32(LARGEST)  # which half floats could not hold
        integers = np.where(present, np.rint(pixels).astype(np.int32), np.int32(MISSING))
    if (changed := (np.abs(integers - pixels) > tolerance) & present).any():
        raise FormatError(f"{path} holds {pixels[changed][0]:g}, but a mask holds whole numbers. Threshold it first.")
    return integers


def _without_alpha(path: Path, planes: Array) -> Array:
    """Alpha counts only where nothing else varies, as in strokes of one colour on a clear layer."""
    if len(planes) % 2:
        return planes
    flat = [plane.min() == plane.max() for plane in planes]
    if all(flat[:-1]) and (not flat[-1] or not planes[-1].any()):
        return planes[-1:]
    if not flat[-1]:
        colours, clear = pack_colours(planes[:-1]), planes[-1] == 0
        if clear.any() and np.intersect1d(colours[clear], colours[~clear]).size:
            warnings.warn(
                f"{path} marks with its last channel what the others do not, but calls it alpha, so it is left out. "
                "Save the mask as one channel with a value for each class.",
                stacklevel=1,
            )
    return planes[:-1]
