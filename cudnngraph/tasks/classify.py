"""A class for every image."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..builder import Builder
from ..core.checks import Dims
from ..core.errors import FormatError
from ..core.lazy import cached_property
from ..core.wording import show_dims, show_names
from ..data.ahead import map_ahead
from ..data.collection import READERS, Contents, Pixels, Source
from ..data.crops import Crops
from ..data.idx import read_idx
from ..data.images import to_present
from ..data.sampling import Sampler, Tickets
from ..interchange.arrays import Array
from ..modules import Network
from ..runtime.batch import Batch
from . import networks, sources
from .job import Job, Recipe
from .options import Options
from .reading import Reader

LONGEST_SIDE = 64  # larger images are shrunk to this
MEASURED_FILES = 64  # for the usual size
SHIFT = 1 / 14  # the most that a training image is moved, as a share of its side
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class Labelled:
    """A folder with a subfolder for each class, or with IDX files. Of those it takes `part`: "train" or "test"."""

    def __init__(self, folder: Path, part: str, axes: str | None, reader: Reader) -> None:
        self._folder, self._idx, self._reader = folder, sources.idx_source(folder, part, axes), reader
        if self._idx:
            self.sources = [self._idx]
            self.classes = [str(label) for label in np.unique(self._idx_labels())]
            return
        self.sources = reader.in_parts(map(Source, sources.listed(folder).files))
        for source in self.sources:
            if len(source.path.relative_to(folder).parts) < 2:
                raise FormatError(f"{source.path} has no class. Put each class's images in a subfolder of its name.")
        self.classes = sorted({self._class_of(source) for source in self.sources})
        nested = all(len(source.path.relative_to(folder).parts) > 2 for source in self.sources)
        if nested and {name.lower() for name in self.classes} <= SPLIT_NAMES:
            raise FormatError(f"{folder} holds {show_names(self.classes)}, which are not classes. Give one of them.")

    def usual_size(self) -> Dims:
        measured = self.sources[:: math.ceil(len(self.sources) / MEASURED_FILES)]
        usual = np.median(
            list(map_ahead(lambda source: self._images(source).pages.shape[2:], measured, READERS)), axis=0
        )
        return tuple(max(1, round(size * min(1, LONGEST_SIDE / usual.max()))) for size in usual)

    def files(self, classes: Sequence[str], size: Dims) -> sources.Files:
        """With images of that size, and labels that count through `classes`."""
        if unknown := [name for name in self.classes if name not in classes]:
            raise FormatError(f'{self._folder} has the class "{unknown[0]}". The model knows: {show_names(classes)}.')
        label_of = {name: label for label, name in enumerate(classes)}

        def read(source: Source) -> Contents:
            images = (pixels := self._images(source)).pages
            labels = np.array([label_of[name] for name in self.classes_in(source, len(images))], np.int32)
            if len(labels) != len(images):
                raise FormatError(f"{source.path} has {len(images)} images, but {source.partner} {len(labels)} labels.")
            return Contents(resized(pixels, size), labels=labels)

        return self.sources, read

    def classes_in(self, source: Source, pages: int) -> list[str]:
        return list(map(str, self._idx_labels().tolist())) if self._idx else [self._class_of(source)] * pages

    def _images(self, source: Source) -> Pixels:
        return (sources.read_idx_images if self._idx else self._reader.images)(source).images

    def _class_of(self, source: Source) -> str:
        return os.fsencode(source.path.relative_to(self._folder).parts[0]).decode(errors="backslashreplace")

    def _idx_labels(self) -> Array:
        assert self._idx and self._idx.partner
        labels = read_idx(self._idx.partner)
        if labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise FormatError(f"{self._idx.partner} is {show_dims(labels.shape)} {labels.dtype}, not a list of labels.")
        return labels


def resized(pixels: Pixels, size: Dims) -> Pixels:
    """Stretched to that height and width: in the same type, unless nodata would be mixed with the rest."""
    from PIL import Image

    if pixels.pages.shape[2:] == size:
        return pixels
    pages = pixels.pages if pixels.nodata is None else to_present(pixels.pages, pixels.nodata)
    planes = (Image.fromarray(plane.astype(np.float32)) for page in pages for plane in page)
    values = np.array([plane.resize((size[1], size[0]), Image.Resampling.BILINEAR) for plane in planes])
    values = (values if pages.dtype.kind == "f" else np.rint(values)).astype(pages.dtype)
    return Pixels(values.reshape(*pages.shape[:2], *size), pixels.stains, unit=pixels.one)


class Classify(Job):
    name = "classify"
    metric = "accuracy"
    validation_samples = 2000
    recipes = (
        Recipe(0, 0, (16, 32, 64), (1, 1, 2), rate=5e-3, batch=64),
        Recipe(2, 5_000, (32, 64, 128), (1, 2, 2), rate=3e-3, batch=64, l2=2e-5),
    )

    def __init__(self, parts: Sequence[sources.Part], options: Options, show: bool) -> None:
        reader, folder = options.reader(), parts[0].images
        data, *held = (Labelled(part.images, part.idx_part, options.axes, reader) for part in parts)
        if len(data.classes) < 2:
            raise FormatError(f'{folder} has only the class "{data.classes[0]}". Give the folder that holds them all.')
        self._classes, self._size = (
            data.classes,
            options.given.input_dims[0][2:] if options.given else data.usual_size(),
        )
        files = [each.files(self._classes, self._size) for each in (data, *held)]
        super().__init__(sources.collected(files, show), options)

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"classes": self._classes}

    def describe(self) -> str:
        return f"Classifying into {len(self._classes)} classes ({show_names(self._classes)})"

    def sample_size(self, recipe: Recipe) -> Dims:
        return self._size

    def network(self, b: Builder, dims: Dims, recipe: Recipe) -> Network:
        x = b.input(dims, name="image")
        if max(self._size) > LONGEST_SIDE // 2:  # one more halving, so that the last stage sees the whole image
            recipe = dataclasses.replace(recipe, widths=(16, *recipe.widths), depths=(1, *recipe.depths))
        y = networks.classifier(b, self._standardised(b, x), recipe.widths, recipe.depths, len(self._classes))
        return Network(x, y, loss="cross_entropy")

    def crops(self, tickets: Tickets, size: Dims, training: bool) -> Crops:
        """Training images are shifted, with their edges repeated, but never flipped: that would turn a b into a d."""
        down, across = (round(SHIFT * side) * training for side in size)
        rest, top = np.divmod(tickets.seeds, 2 * down + 1)
        origins = np.stack([top - down, rest % (2 * across + 1) - across], 1)
        x = self._scaling.levelled(self._pixels, tickets)
        return Crops(tickets, size, origins, np.zeros_like(top), x, self._labels[tickets.images], mirrors=False)

    def validation_tickets(self, sampler: Sampler, size: Dims) -> Tickets:
        self._warn_of_unvalidated(self._classes, [self._classes_of_images[image] for image in sampler.images])
        return super().validation_tickets(sampler, size)

    def tally(self, batch: Batch, y: Array) -> Array:
        """(2, classes): the images that are right, and all."""
        labels = np.asarray(batch.target[0])
        return np.array([np.bincount(labels, each, len(self._classes)) for each in (y.argmax(axis=1) == labels, None)])

    def scores(self, tally: Array) -> dict[str, float]:
        each = zip(self._classes, *tally.tolist(), strict=True)
        shares = {f"{self.metric}_{name}": right / count if count else math.nan for name, right, count in each}
        return {self.metric: float(tally[0].sum() / tally[1].sum())} | shares

    @cached_property
    def _classes_of_images(self) -> list[Array]:
        return [page for survey in self.collection.surveys for page in survey.classes]

    @cached_property
    def _labels(self) -> Array:
        return np.concatenate(self._classes_of_images).astype(np.int32)
