"""A number for every object. The network tells background, inside and border, and each inside becomes an object."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.errors import ArgumentError, FormatError
from ..data import objects
from ..data.collection import Contents, Source
from ..data.images import to_present
from ..data.mask_files import MISSING
from ..data.mask_survey import Kind, require_flat_regions
from ..data.masks import MaskCoding
from ..interchange.arrays import Array
from ..runtime.batch import Batch
from . import scores
from .job import Recipe
from .options import Options
from .reading import Reader
from .segment import Segment
from .voxels import COARSE

MEASURED_MASKS = 64
LEAST_SHARE, SMALL_PERCENTILE = 0.75, 2  # what is found must have this share of the area of a small object in the masks


def read_objects(reader: Reader, ignore: int | None, source: Source) -> Contents:
    """The labels count the objects of each page from 1, with -1 for what is not labelled or is missing."""
    if ignore == 0:
        raise ArgumentError("0 is the background of numbered objects. Give --ignore another value.")
    images, mask = reader.masked(source)
    require_flat_regions(mask)
    codes = mask.distinct.tolist()
    void = np.array([code in (ignore, mask.nodata, MISSING) for code in codes])
    if (negative := mask.distinct[(mask.distinct < 0) & ~void]).size:
        raise FormatError(f"{mask.path} holds {negative[0]}. If that means not labelled, pass --ignore={negative[0]}.")
    marks = (mask.distinct != 0) & ~void
    labels = np.where(void, -1, np.cumsum(marks) * marks).astype(np.int32)[np.searchsorted(mask.distinct, mask.codes)]
    for numbers, page in zip(labels, images.pages, strict=True):
        if marks.sum() == 1 and (parts := objects.components(numbers > 0)).max() > 1:
            warnings.warn("some masks have only one number, so each patch of it is taken as an object.", stacklevel=1)
            np.copyto(numbers, parts, where=parts > 0)
        numbers[np.isnan(to_present(page, images.nodata)).all(axis=0)] = -1
    return Contents(images, labels=labels)


def _read_classes(reader: Reader, ignore: int | None, source: Source) -> Contents:
    images, _, labels = read_objects(reader, ignore, source)
    assert labels is not None
    voxel = source.voxel or (1.0,) * (labels.ndim - 1)
    coarse = tuple(size >= COARSE * min(voxel) for size in voxel)
    return Contents(images, labels=np.stack([objects.as_classes(page, coarse) for page in labels]))


class Instances(Segment):
    name = "instances"
    metric = "accuracy"
    validation_samples = 64
    anatomical = False
    recipes = (
        Recipe(0, 0, (16, 16, 32, 64), (0, 1, 1, 1), rate=4e-3, batch=4, side=64),
        Recipe(3, 20_000, (16, 32, 64, 96), (1, 1, 1, 1), rate=2e-3, batch=4, side=64),
    )

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"least_object": self._least}

    def describe(self) -> str:
        return f"Finding objects of at least {self._least:,} {'voxel' if self.options.volumes else 'pixel'}s"

    def tally(self, batch: Batch, y: Array) -> Array:
        """On crops, whose true objects are those that their classes give."""
        odds = np.exp(y - y.max(axis=1, keepdims=True))
        pairs = zip(
            np.asarray(batch.target[0]), map(objects.decided, odds / odds.sum(axis=1, keepdims=True)), strict=True
        )
        return np.asarray(np.sum([self._matches(truth, guess) for truth, guess in pairs], axis=0))

    def scores(self, tally: Array) -> dict[str, float]:
        return {self.metric: scores.object_accuracy(tally)[0]}

    def _matches(self, truth: Array, guess: Array) -> Array:
        numbered = np.where(truth == objects.UNLABELLED, -1, objects.from_classes(truth, self._least))
        return scores.matches(numbered, objects.from_classes(guess, self._least))

    @property
    def _names(self) -> list[str]:
        return ["background", "inside", "border"]

    def _reading(
        self, reader: Reader, pairs: Sequence[Source], options: Options
    ) -> tuple[MaskCoding, Callable[[Source], Contents]]:
        return MaskCoding(Kind.GREY, (0, 1, 2), ignore=options.ignore), partial(_read_classes, reader, options.ignore)

    def _examine_masks(self) -> None:
        marked = np.flatnonzero([objects.INSIDE in classes for classes in self._held])
        if not marked.size:
            raise FormatError(f"no mask, such as {self.collection.sources[0].partner}, holds an object. Number some.")
        if self.options.ignore is not None and not self._sparse:
            raise ArgumentError(f"no mask holds {self.options.ignore}, the value of --ignore. Leave it out.")
        some = self.collection.images[marked[:: -(-len(marked) // MEASURED_MASKS)]]
        areas = [np.bincount(objects.from_classes(self._mask(*image)).ravel())[1:] for image in some]
        self._least = max(1, int(LEAST_SHARE * np.percentile(np.concatenate(areas), SMALL_PERCENTILE)))
