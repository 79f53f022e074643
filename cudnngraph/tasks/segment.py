"""A class for every pixel."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..builder import Builder
from ..core.checks import Dims
from ..core.errors import FormatError
from ..core.lazy import cached_property
from ..core.wording import show_names
from ..data.collection import Collection, Contents, Source
from ..data.crops import Crops, Pages, View, Window
from ..data.images import to_present
from ..data.masks import MaskCoding
from ..data.sampling import Sampler, Tickets
from ..data.warps import Warps
from ..graph.losses import CrossEntropy, Dice
from ..graph.ops.levelling import sample_runs
from ..interchange.arrays import Array
from ..modules import Network
from ..runtime.batch import Batch
from . import scores, sources, voxels
from .job import Job, Recipe
from .mask_notices import warn_of_other_meanings
from .options import Options
from .reading import Reader

COUNTED_CROPS = 256  # for the classes' shares
RARITY_POWER = 0.3  # a class weighs its share to minus this power, since IoU counts a rare class as much as any
AIMED_SHARE = 0.4  # of the crops of volumes
JITTER = 0.25  # of contrast, and of brightness in standard deviations
# These shares of the crops are levelled by themselves, as a small or an empty image is.
OWN_LEVELS_SHARE, EMPTY_OWN_LEVELS_SHARE = 0.1, 0.75
UNEVEN_LIGHT = 0.2  # the most across an empty crop, as a share of the usual contrast
NOTICED_MASKS = 16


def read_masked(reader: Reader, coding: MaskCoding, source: Source, with_gaps: bool = True) -> Contents:
    """A pixel that is missing in every channel counts as not labelled."""
    images, mask = reader.masked(source)
    labels, ignored = coding.labels(mask), len(coding.codes)
    if with_gaps and (images.nodata is not None or images.pages.dtype.kind == "f"):
        labels = labels.astype(np.min_scalar_type(ignored), copy=False)
        for plane, page in zip(labels, images.pages, strict=True):
            plane[np.isnan(to_present(page, images.nodata)).all(axis=0)] = ignored
    return Contents(images, labels=labels)


class Segment(Job):
    name = "segment"
    metric = "iou"
    validation_samples = 32
    usual_levels = "image"
    anatomical = True  # in a NIfTI volume, the classes are parts of a body
    recipes = (
        Recipe(0, 0, (16, 16, 32, 64), (0, 1, 1, 1), rate=4e-3, batch=2, side=96),
        Recipe(2, 10_000, (16, 32, 64, 96), (0, 1, 1, 1), rate=2e-3, batch=4, side=96),
    )
    volume_recipes = (
        Recipe(0, 0, (8, 16, 32, 64), (0, 1, 1, 1), rate=2e-3, batch=1, side=36),
        Recipe(3, 10_000, (16, 32, 48, 64), (0, 1, 1, 1), rate=1.5e-3, batch=2, side=36, l2=4e-4, dropout=0.25),
    )

    def __init__(self, parts: Sequence[sources.Part], options: Options, show: bool) -> None:
        reader = options.reader()
        pairs = reader.in_parts(sources.joined(*(sources.paired(*part[:2]) for part in parts)))
        self._coding, read = self._reading(reader, pairs, options)
        self._classes = len(self._coding.names)  # which is also the label of an ignored pixel
        super().__init__(Collection(pairs, read, show), options)
        self._sparse = any(self._classes in page for each in self.collection.surveys for page in each.classes)
        self._examine_masks()
        if not options.earlier:
            self._require_classes_to_learn()

    def facts(self) -> dict[str, Any]:
        files = 1 + len(self.collection.sources[0].more_channels)
        return super().facts() | {"masks": self._coding.to_json()} | ({"channel_files": files} if files > 1 else {})

    def describe(self) -> str:
        files = self.facts().get("channel_files")
        joined = f", from {files} files for each image" if files else ""
        return f"Segmenting into {self._classes} classes ({show_names(self._coding.names)}){joined}"

    def network(self, b: Builder, dims: Dims, recipe: Recipe) -> Network:
        x = b.input(dims, name="image")
        y = self._unet(b, self._standardised(b, x), recipe, self._classes)
        ignore = self._classes if self._sparse else None
        if self.anatomical and self.options.volumes:
            return Network(x, y, loss=CrossEntropy(ignore=ignore) + Dice(background=False, ignore=ignore))
        sampler, _ = self.samplers(dims[2:], b.seed)
        counts = self._counts(sampler.spread(COUNTED_CROPS), dims[2:])
        weights = np.maximum(counts / counts.sum(), 1e-3) ** -RARITY_POWER
        return Network(x, y, loss=CrossEntropy(tuple(weights.tolist()), ignore))

    def planes(self, image: int, window: Window) -> Array:
        labels = self._mask(*self.collection.images[image])[window]
        return np.concatenate([super().planes(image, window), labels[None]], dtype=np.float32)

    def crops(self, tickets: Tickets, size: Dims, training: bool) -> Crops:
        tickets, op = self._on_labels(tickets), self.levelling
        crops = self._cut(tickets, size, self._scaling.levelled(self._pixels, tickets), self._labels)
        if not training:
            return crops
        x = self._some_alone(crops) if op and op.contrast else crops.x
        mean, spread = (0, 1) if op else (self.levels.mean, self.levels.spread)
        contrast, brightness = (JITTER * (2 * tickets.uniform(each, 1) - 1) for each in ("contrast", "brightness"))
        offset = x.offset + contrast * np.subtract(x.offset, mean) + brightness * spread
        slope = (1 + contrast[..., None]) * x.slope
        if self._warps:  # but not those whose levels were measured on their very pixels
            usual = np.broadcast_to(x.gain == crops.x.gain, (len(tickets), self.channels.number))
            crops = self._warps.moved(crops, np.asarray(usual.all(axis=1)))
        return replace(crops, x=replace(x, gain=(1 + contrast) * x.gain, offset=offset, slope=slope))

    @property
    def pages(self) -> Pages:
        return self._warps.pages if self._warps else super().pages

    def validation_tickets(self, sampler: Sampler, size: Dims) -> Tickets:
        """With a crop for each class that the images hold and the others miss."""
        self._warn_of_unvalidated(self._names, [self._held[image] for image in sampler.images])
        parts = [tickets := super().validation_tickets(sampler, size)]
        lacking = set(np.flatnonzero(self._counts(tickets, size) == 0).tolist())
        for image in sampler.images:
            for label in lacking.intersection(self._held[image].tolist()):
                parts.append(self._aimed(replace(tickets[-1:], images=np.array([image])), np.array([label])))
                lacking.remove(label)
        return Tickets.joined(parts)

    def tally(self, batch: Batch, y: Array) -> Array:
        assert batch.target[0] is not None
        return scores.confusion(batch.target[0], y.argmax(axis=1), self._classes)

    def scores(self, tally: Array) -> dict[str, float]:
        each = zip(self._coding.names, scores.iou(tally).tolist(), strict=True)
        return {self.metric: scores.mean_iou(tally)} | {f"{self.metric}_{name}": share for name, share in each}

    @cached_property
    def _turns(self) -> list[str]:
        """A body has a top and a front, so only its left and right change places."""
        if not (self.anatomical and self.options.volumes and self._orientation):
            return super()._turns
        return [axis for axis, way in zip("XYZ", self._orientation, strict=True) if way in "LR"]

    @cached_property
    def _warps(self) -> Warps | None:
        """Thin strokes and borders would not survive them."""
        if self._sparse or not (self.anatomical and self.options.volumes):
            return None
        voxel = self._voxel or (1.0, 1.0, 1.0)
        fine = [size < voxels.COARSE * min(voxel) for size in voxel]
        return Warps(super().pages, self.channels.number + 1, voxel, fine)

    @property
    def _names(self) -> list[str]:
        return self._coding.names

    def _reading(
        self, reader: Reader, pairs: Sequence[Source], options: Options
    ) -> tuple[MaskCoding, Callable[[Source], Contents]]:
        """The classes, and what reads a pair with those as its labels."""
        if "masks" in options.earlier_facts:
            coding = MaskCoding.from_json(options.earlier_facts["masks"])
        else:
            coding = MaskCoding.of(map(reader.mask, pairs), options.ignore)
        return coding, partial(read_masked, reader, coding, with_gaps=not options.of_first_release)

    def _examine_masks(self) -> None:
        if not self.options.earlier:
            some = self.collection.images[:: -(-len(self.collection.images) // NOTICED_MASKS)]
            pages = (self._mask(*image) for image in some)
            warn_of_other_meanings(self._coding, (np.where(mask < self._classes, mask, 0) for mask in pages))

    def _require_classes_to_learn(self) -> None:
        """The masks of --validation count among the classes, but teach none."""
        files = zip(self.collection.sources, self.collection.surveys, strict=True)
        found = np.concatenate([page for source, survey in files if not source.held for page in survey.classes])
        lacking = [self._names[label] for label in np.setdiff1d(np.arange(self._classes), found)]
        complaint = f"no mask to train on holds the class {show_names(lacking, 5)}"
        if self._classes - len(lacking) < 2:
            raise FormatError(f"{complaint}, so there is nothing to tell apart. Check the masks of --targets.")
        if lacking:
            warnings.warn(f"{complaint}, so the model cannot learn it.", stacklevel=1)

    @cached_property
    def _held(self) -> list[Array]:
        """The classes in each image."""
        return [page[page < self._classes] for survey in self.collection.surveys for page in survey.classes]

    @cached_property
    def _classes_of_images(self) -> list[Array]:
        return [np.zeros(1, int)] * len(self._held) if self.options.of_first_release else self._held

    @property
    def _labels(self) -> View:
        return View(range(self.channels.number, self.channels.number + 1), kind="labels")

    def _on_labels(self, tickets: Tickets) -> Tickets:
        """In a volume, a class may be far too rare for random crops. So some hold one of their volume's, by lot."""
        if self.options.volumes:
            chances, held = tickets.uniform("class", 2), [self._held[image] for image in tickets.images]
            labels = np.array(
                [each[-1 - int(lot * (len(each) - 1))] for each, lot in zip(held, chances[:, 0], strict=True)]
            )
            tickets = self._aimed(tickets, labels, (chances[:, 1] < AIMED_SHARE) & (tickets.around[:, 0] < 0))
        return self._aimed(tickets, where=tickets.around[:, 0] < 0) if self._sparse else tickets

    def _some_alone(self, crops: Crops) -> View:
        """Their input, with some levelled by themselves. This reads those crops' pixels on the host."""
        op, tickets, rank = self.levelling, crops.tickets, len(crops.size)
        assert op and op.contrast
        gain, offset = np.array(crops.x.gain), np.array(crops.x.offset)
        slope, chances = np.zeros((*gain.shape, rank)), tickets.uniform("own levels").tolist()
        tilts = (2 * tickets.uniform("light", rank) - 1) / np.maximum(np.array(crops.size) - 1, 1)
        for index, (image, window) in enumerate(zip(tickets.images.tolist(), crops.windows(self.pages), strict=True)):
            if chances[index] >= EMPTY_OWN_LEVELS_SHARE:
                continue
            empty = not self._mask(*self.collection.images[image])[window].any()
            if empty or chances[index] < OWN_LEVELS_SHARE:
                crop = super().planes(image, window)
                if empty:  # the light is then all that varies, and its bright side must not pass for an object
                    steps = np.nan_to_num(np.abs(np.diff(crop))).reshape(len(crop), -1).mean(axis=1)
                    slope[index] = np.outer(UNEVEN_LIGHT * steps * op.contrast, tilts[index])
                    crop = crop + np.tensordot(slope[index], np.indices(crop.shape[1:]), 1).astype(np.float32)
                centre, spread = op.measure(sample_runs(crop)).astype(float)
                gain[index], offset[index] = 1 / spread, -centre / spread
        return replace(crops.x, gain=gain, offset=offset, slope=slope * gain[..., None])

    def _wanted(self, source: int, page: int, label: int | None) -> Array:
        mask = self._mask(source, page)
        return np.asarray(mask < self._classes if label is None else mask == label)

    def _mask(self, source: int, page: int) -> Array:
        labels = self.collection[source].labels
        assert labels is not None
        return np.asarray(labels[page])

    def _counts(self, tickets: Tickets, size: Dims) -> Array:
        """The pixels of each class in those crops."""
        labels = self._shown(self._on_labels(tickets), size, self._labels)
        return np.bincount(labels.ravel(), minlength=self._classes)[: self._classes]
