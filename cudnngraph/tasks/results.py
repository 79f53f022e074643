"""What a model makes of a whole image, in the form of that image."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.errors import UnsupportedError
from ..data.image_files import NIFTI, TIFF, stored_format
from ..data.raster import Raster
from ..data.tiff_forms import as_ome
from ..interchange.arrays import Array
from . import placement
from .reading import Image
from .trained import Finder, Restorer, Segmenter

MOST_OBJECTS = 2**16 - 1
IMAGEJ_LOOKS = ("mode", "Labels", "LUTs")  # the rest of what it says of channels is ranges and a calibration
GDAL_UNITS = re.compile(r'\s*<Item [^>]*role="(?:scale|offset)".*?</Item>')


def result_of(
    model: Restorer | Segmenter, image: Image, gain: float, probabilities: bool = False
) -> tuple[Raster, Iterable[Array]]:
    """The record of an image's result, and its pages, which are made as they are asked for."""
    given = map(image.pixels, image.samples)
    scaled = ((each.pages[0], each.nodata) for each in (pixels.times(gain) for pixels in given))
    results: Iterable[Array]
    if isinstance(model, Restorer):
        kept = raster = _in_type(image.raster, model.dtype)
        results = (model.restore(each, kept.dtype, kept.nodata, gain) for each in given)
    elif probabilities:
        raster = image.raster.with_stains(len(model.coding.codes), np.dtype(np.float32))
        results = (model.probabilities(*each) for each in scaled)
    elif isinstance(model, Finder):
        raster, results = _numbered(image.raster, (model.objects(*each) for each in scaled))
    else:
        raster, coded = model.coding.result(image.raster)
        results = (coded(model.label(*each)) for each in scaled)
    raster, pages = placement.turned_back(raster, _planes(image.samples, results) if model.volumes else results)
    return as_ome(raster) if probabilities and raster.form == "nifti" else raster, pages


def _planes(samples: Sequence[range], volumes: Iterable[Array]) -> Iterator[Array]:
    """In the order of the file's pages."""
    waiting, due = dict[int, Array](), 0
    for numbers, volume in zip(samples, volumes, strict=True):
        waiting.update(zip(numbers, volume.swapaxes(0, 1), strict=True))
        while due in waiting:
            yield waiting.pop(due)
            due += 1


def _numbered(image: Raster, results: Iterator[Array]) -> tuple[Raster, Iterator[Array]]:
    """In 16 bits, unless the first has so many objects that it or another might have too many."""
    first, dtype, most = next(results), np.dtype("uint16"), MOST_OBJECTS
    if first.max() > most // (1 if image.dims[0] == 1 else 4) and stored_format(image.path) in (TIFF, NIFTI):
        dtype, most = np.dtype("float32" if image.form == "imagej" else "int32"), 2**24

    def stored(objects: Array) -> Array:
        if objects.max() > most:
            raise UnsupportedError(f"its result cannot number {objects.max():,} objects. Save it as a TIFF of its own.")
        return objects.astype(dtype)[None]

    return image.with_channels(1, dtype=dtype, palette=None), map(stored, itertools.chain([first], results))


def _in_type(raster: Raster, dtype: np.dtype[np.generic] | None) -> Raster:
    """What the file says of its values does not hold in another type."""
    if dtype is None or dtype == raster.dtype:
        return raster
    if raster.form in ("nifti", "imagej", "ome") and dtype == np.float16:
        dtype = np.dtype(np.float32)
    limits = np.finfo(dtype.name) if dtype.kind == "f" else np.iinfo(dtype.name)
    nodata = raster.nodata and float(np.clip(np.nan_to_num(raster.nodata), limits.min, limits.max).astype(dtype))
    channels = dict(raster.details.get("channels", {}))
    if "metadata" in channels:
        channels["metadata"] = {key: value for key, value in channels["metadata"].items() if key in IMAGEJ_LOOKS}
    if "gdal" in channels:
        channels["gdal"] = GDAL_UNITS.sub("", channels["gdal"])
    return replace(raster, dtype=dtype, nodata=nodata, details={**raster.details, "channels": channels})
