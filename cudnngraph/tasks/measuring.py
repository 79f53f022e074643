"""The sizes and centres of numbered objects, as rows of a table."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..data import lengths
from ..data.raster import row_bands
from ..interchange.arrays import Array
from .reading import Image

OBJECTS_FILE = "objects.csv"


def heading(volumes: bool) -> tuple[str, ...]:
    if volumes:
        return "file", "stack", "object", "volume", "x", "y", "z", "unit"
    return "file", "page", "object", "area", "x", "y", "unit"


def measured(result: Image, pages: Iterable[Array], rows: list[tuple[str, ...]]) -> Iterator[Array]:
    """The pages of that result, unchanged. The objects of each page or volume go into `rows` as they pass."""
    raster, axes = result.raster, "XYZ"[: 2 + result.volumes]
    sizes = [raster.scale[axis] for axis in axes] if raster.scale.keys() >= {*axes} else []
    unit = lengths.symbol(raster.unit) if sizes else "pixel"
    places = {page: (index, planes) for index, planes in enumerate(result.samples) for page in planes}
    sums: dict[int, Array] = {}  # of 1, x, y and z over each object
    for number, page in enumerate(pages):
        index, planes = places[number]
        sums[index] = _added(sums.get(index, np.zeros((4, 1))), page[0], planes.index(number))
        if number == planes[-1]:
            counts, *moments = sums.pop(index)[: 1 + len(axes), 1:]
            figures = counts * math.prod(sizes), *(np.array(moments) / counts * np.array(sizes or [1])[:, None])
            for label, own in enumerate(np.transpose(figures), start=1):
                rows.append((str(raster.path), str(index), str(label), *(f"{each:.7g}" for each in own), unit))
        yield page


def _added(sums: Array, plane: Array, depth: int) -> Array:
    sums = np.pad(sums, ((0, 0), (0, max(0, int(plane.max()) + 1 - sums.shape[1]))))
    for band in row_bands(*plane.shape):
        y, x = np.nonzero(plane[band])
        numbers = plane[band][y, x].astype(int)
        for total, weights in zip(sums, (None, x, y + band.start, np.full(len(x), depth)), strict=True):
            total += np.bincount(numbers, weights, len(total))
    return sums
