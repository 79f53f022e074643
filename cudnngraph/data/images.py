"""Images as arrays with the channels first."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.errors import ArgumentError, FormatError, ShapeError
from ..graph.ops.levelling import LARGEST
from ..interchange import arrays
from ..interchange.arrays import Array
from ..system.files import as_path
from .image_files import format_of, open_raster, write_raster
from .raster import Raster, blockwise, widened

OVERSHOOT = 1.0  # how far outside [0, 1] a float may lie and still pass for noise, not for another scale


def read_image(path: str | os.PathLike[str]) -> Array:
    """Read a file of one page as a float32 array of (channels, height, width).

    PNG, JPEG, TIFF (also ImageJ, OME, LSM, STK and GeoTIFF), NIfTI, BMP, GIF and WebP are told apart by their contents.
    Any number of threads may read at once.

    - Integers are divided by their type's maximum, so 12-bit data in a 16-bit file reaches 0.0625, and signed types go
      below 0. Samples of 1, 2 or 4 bits run from 0 to 1, but in a GeoTIFF 2 or 4 bits count as 8.
    - Floats, NaN and nodata stay as they are. A NIfTI's slope and intercept are applied, which gives floats.
    - A palette or CMYK gives RGB. Alpha, or a colour marked as transparent, gives a last channel.
    - The image is turned upright by its EXIF or TIFF orientation, and TIFF integers with white as 0 are inverted.
    - Gamma, colour profiles and display tables are not applied. A display table is any palette of a GeoTIFF, of an
      ImageJ, OME, LSM, STK or 16-bit TIFF, or of a stack from tifffile, and the inverted grey of ImageJ and GeoTIFF.
    - A TIFF's thumbnails, reduced copies and mask bands, and a slide's label, are left out.

    Animations, Lab colour and NIfTI's RGB type are refused. NaN under LERC compression is read as 0, with a warning.
    """
    pages = read_pages(path)
    if len(pages) > 1:
        raise FormatError(f"{os.fspath(path)} is a stack of {len(pages)} pages. Read it with cg.read_stack.")
    return to_float(pages[0])


def read_stack(path: str | os.PathLike[str]) -> Array:
    """Read a whole file as float32 (pages, channels, height, width), each page as `read_image` would give it.

    Every axis but the channels, Y and X counts pages, the last one fastest. A NIfTI of X, Y, Z and T has Z x T pages
    with X as their width, and is never turned. Several images in one OME file count as pages, but each file of a
    multi-file OME set is an image of its own. Pages that differ in size or type are refused. A page that was cut from a
    stack, and still has the stack's description, is read with a warning.
    """
    return to_float(read_pages(path))


def write_image(path: str | os.PathLike[str], image: Any, *, dtype: DTypeLike | None = None) -> None:
    """Write an array of HW, CHW or, to a TIFF, NCHW. The suffix gives the format.

    | Suffix | Channels | `dtype` | Floats by default |
    |---|---|---|---|
    | `.png` | 1 to 4 | uint8, uint16 | uint8 if that holds every value exactly, else uint16 |
    | `.tif`, `.tiff`, `.btf` | Any | Any integer or float | float32, uncompressed |
    | `.jpg`, `.jpeg` | 1, 3 | uint8 | Quality 95, with colours at full resolution |
    | `.webp` | 1 to 4 | uint8 | Lossless; grey comes back as RGB |
    | `.bmp` | 1, 3 | uint8 | |
    | `.gif` | 1 | uint8 | |

    Floats that go into an integer type are clipped to [0, 1], or [-1, 1] if it is signed, and rounded. NaN is then
    refused, and without `dtype` so is an image that goes below -1 or above 2, since it is probably on another scale.

    Integers are written as they are: a type that the format lacks becomes the smallest that holds the values. Booleans
    become 0 and 255.

    The file has no metadata. It is written aside and then renamed, and what the format cannot hold is an error.
    """
    path, pages = as_path(path), _as_pages(arrays.real_array("image", image))
    if pages.dtype == bool:
        pages = widened(pages) if dtype is None else pages.astype(np.float32)
    stored = _default_dtype(path, pages) if dtype is None else parse_dtype(dtype)
    if pages.dtype.kind != "f":
        if not _holds(stored, pages):
            raise ArgumentError(
                f"{path}: {stored} cannot hold the integers from {pages.min()} to {pages.max()}. "
                "Give floats from 0 to 1, or write a .tif without dtype=."
            )
        pages = pages.astype(stored, copy=False)
    elif stored.kind != "f" and np.isnan(pages.min()):
        raise ArgumentError(f"{path}: the image holds NaN, which {stored} cannot. Replace it, or write a float .tif.")
    else:
        pages = from_float(pages, stored)
    write_pages(path, pages)


def read_pages(path: str | os.PathLike[str]) -> Array:
    """(pages, channels, height, width), upright and in the file's own type. It need not be contiguous."""
    with open_raster(as_path(path)) as raster:
        return shown(raster.pages(), raster.palette)


def write_pages(path: str | os.PathLike[str], pages: Array) -> None:
    """The way back from `read_pages`. What the format cannot hold is refused."""
    path, (count, channels, *size) = as_path(path), pages.shape
    pages = pages.astype(pages.dtype.newbyteorder("="), copy=False)
    raster = Raster(path, "IYX", (count, *size), pages.dtype, pages.__getitem__).with_channels(channels)
    write_raster(path, replace(raster, stains=channels > 4), pages)


def shown(pixels: Array, palette: Array | None) -> Array:
    """(..., channels, height, width), with a palette's colours in place of its indices, and one bit as 0 and 255."""
    if palette is None:
        return widened(pixels)
    return np.concatenate([levels[pixels] for levels in palette.T], axis=-3)


def to_float(pixels: Array) -> Array:
    with np.errstate(over="ignore"):
        values = np.array(pixels, np.float32, order="C")
    if pixels.dtype.kind in "iu":
        values /= np.float32(np.iinfo(pixels.dtype).max)
    return values


def from_float(values: Array, dtype: DTypeLike) -> Array:
    """The way back from `to_float`. For integers it rounds and clips, and NaN becomes 0."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype.name)
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)  # which rounds up as a float

    def convert(block: Array) -> Array:
        scaled = np.clip(block, -2, 2).astype(np.float64) * limits.max
        scaled[np.isnan(scaled)] = 0
        return np.clip(np.rint(scaled, out=scaled), limits.min, highest, out=scaled)

    return blockwise(convert, values, dtype)


def _as_pages(image: Array) -> Array:
    channels_last = image.ndim > 2 and image.shape[-1] <= 4 < image.shape[-3]
    if not 2 <= image.ndim <= 4 or channels_last:
        raise ShapeError(
            f"the image has shape {image.shape}. Give (height, width), (channels, height, width) or "
            "(pages, channels, height, width); np.moveaxis(image, -1, -3) brings the channels forward."
        )
    return image.reshape((1,) * (4 - image.ndim) + image.shape)


def parse_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        if np.dtype(dtype).kind in "iuf" and np.dtype(dtype).itemsize <= 8:
            return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ArgumentError(f'dtype must be an integer or float type, such as "uint8" or "float32", not {dtype!r}.')


def _default_dtype(path: Path, pages: Array) -> np.dtype[Any]:
    choices = [np.dtype(name) for name in format_of(path).dtypes or ()]
    if pages.dtype.kind != "f":
        if not choices or pages.dtype.name in ("uint8", "uint16"):
            return pages.dtype
        return next((each for each in choices if _holds(each, pages)), choices[-1])
    if not choices:
        return np.dtype(np.float32)
    if pages.min() < -OVERSHOOT or pages.max() > 1 + OVERSHOOT:
        raise ArgumentError(
            f"{path}: the image runs from {pages.min():.4g} to {pages.max():.4g}, and only 0 to 1 would be kept. "
            "Scale it, or write a .tif, or pass dtype= to have it clipped."
        )
    return choices[0] if len(choices) == 1 or blockwise(_is_8_bit_level, pages, bool).all() else choices[-1]


def _is_8_bit_level(values: Array) -> Array:
    levels = np.clip(values, 0, 1).astype(np.float32) * 255
    close: Array = np.abs(levels - np.rint(levels)) < 1e-3  # a 16-bit step is 4e-3 of an 8-bit one
    return close


def _holds(dtype: np.dtype[Any], integers: Array) -> bool:
    if np.can_cast(integers.dtype, dtype) and dtype.kind != "f":
        return True
    exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 0
    least, most = (-exact, exact) if exact else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(least <= int(integers.min()) and int(integers.max()) <= most)


def to_present(pixels: Array, nodata: float | None) -> Array:
    """As `to_float`, with NaN for all that is missing: also infinities, and the ends of the floats' range."""
    values = to_float(pixels)
    if pixels.dtype.kind == "f":
        values[np.abs(values) >= LARGEST] = np.nan
    if nodata is not None and abs(nodata) < LARGEST:
        values[pixels == nodata] = np.nan
    return values
