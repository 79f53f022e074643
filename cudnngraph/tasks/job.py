"""What the training run needs to know of a task."""

import dataclasses
import functools
import statistics
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..builder import Builder, Value
from ..core.checks import Dims
from ..core.errors import ArgumentError, FormatError, blaming
from ..core.flags import DataType
from ..core.wording import show_names
from ..data.channels import Channels, with_channels
from ..data.collection import Collection, Pixels
from ..data.crops import Crops, Pages, View, Window
from ..data.images import to_float, to_present
from ..data.levels import RANGE_TOLERANCE, Levels
from ..data.sampling import Sampler, Tickets, split
from ..formats.model import ModelRecord
from ..graph.cropping import FLIP_X, FLIP_Y, FLIP_Z, SWAP
from ..graph.ends import with_levelling, without_levelling
from ..graph.ops.levelling import CEILING, Extent, Levelling, is_mostly_fill, sample_runs, without_fill
from ..interchange.arrays import Array
from ..modules import Network
from ..runtime.batch import Batch
from . import networks, voxels
from .budget import Budget
from .options import Options, channels_of
from .reading import note_converted, orientation_in

MEASURED_IMAGES = 256  # for what is usual in an image's levels
REMEMBERED_PAGES = 2**16
TURNS = {"Z": FLIP_Z, "Y": FLIP_Y, "X": FLIP_X, "swap": SWAP}
MOST_OFFSET = 16  # times the spread of unscaled images. Rounding them to bfloat16 then adds noise of 4% of it
PLACES = 128  # of a page, around which crops are taken where most of it is of no use


@dataclass(frozen=True)
class Recipe:
    """A network and its training, for runs of at least `minutes` or `steps`."""

    minutes: float
    steps: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    rate: float
    batch: int
    side: int = 0  # of a crop, or of a cube with as many voxels
    l2: float = 0.0

    def suits(self, budget: Budget) -> bool:
        return budget.amount >= (self.minutes if budget.timed else self.steps)


class Job(ABC):
    """A task and its data.

    The network that trains is the model without its `levelling`, which needs whole images and so is done to the crops.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    recipes: Sequence[Recipe]  # from the smallest up
    volume_recipes: ClassVar[Sequence[Recipe]]
    validation_samples: ClassVar[int]
    usual_levels: ClassVar[str] = "fixed"
    keeps_best: ClassVar[bool] = False  # on a few masks or labels, the least loss need not mark the best model

    def __init__(self, collection: Collection, options: Options) -> None:
        self.collection, self.options, given = collection, options, options.given
        surveys, self._units = collection.surveys, None
        self._voxel = voxels.usual_voxel(collection.sources) if options.volumes else None
        if options.volumes:
            self.recipes = self.volume_recipes
        if self._levels_mode == "fixed" and not options.of_first_release:
            self._units = collection.usual_units()
            note_converted(collection.convert(self._units))
        self.channels = channels_of(given) if given else Channels.common([each.channels for each in surveys])
        for source, survey in zip(collection.sources, surveys, strict=True):
            with blaming(str(source.path)):
                survey.channels.require_convertible(self.channels)
        if all(np.isnan(each.levels.mean).all() or np.isnan(each.target_levels.mean).all() for each in surveys):
            raise FormatError(f"every pixel of {collection.sources[0].path}, and of any others, is NaN or nodata.")
        self.levels = Levels.joined([each.levels for each in surveys], self.channels.number)
        self._page_levels = functools.lru_cache(REMEMBERED_PAGES)(self._measure_page)
        self._places = functools.lru_cache(REMEMBERED_PAGES)(self._find_places)
        gaps = any(each.levels.gaps or each.target_levels.gaps for each in surveys)
        self._gaps = gaps and not options.of_first_release
        self._filled = bool(given and (given.task or {}).get("filled"))  # some images are mostly a flat patch
        self.levelling = without_levelling(given.graph)[1] if given else None
        if not (self.levelling or options.earlier):
            self.levelling = self._new_levelling()
        self._require_enough_bits()
        self._warn_of_odd_files()

    def facts(self) -> dict[str, Any]:
        """What the model file must tell `predict` and `evaluate`."""
        given: dict[str, Any] = {"axes": self.options.axes, "upright": self.options.upright, "units": self._units}
        given |= {"orientation": self._orientation, "filled": self._filled}
        given |= {"adopted": self.options.adopted, "validation": sum(each.held for each in self.collection.sources)}
        given |= {"voxel": self._voxel, "turns": None if "swap" in self._turns else self._turns}
        given |= {"precision": self.options.dtype is not DataType.FLOAT32 and self.options.dtype}
        facts = {"range": self.levels.full_range, "levels": self._levels_mode, "stains": self.channels.stains}
        return facts | {name: value for name, value in given.items() if value}

    @abstractmethod
    def describe(self) -> str:
        """The task in a few words, for the start of the run."""

    @abstractmethod
    def network(self, b: Builder, dims: Dims, recipe: Recipe) -> Network: ...

    @abstractmethod
    def crops(self, tickets: Tickets, size: Dims, training: bool) -> Crops:
        """How samples are made from the `planes`. It is asked for many steps at once, and from any thread."""

    @abstractmethod
    def tally(self, batch: Batch, y: Array) -> Array:
        """Counts that add up over batches."""

    @abstractmethod
    def scores(self, tally: Array) -> dict[str, float]:
        """Columns of the log: the `metric`, and then any for each class."""

    def planes(self, image: int, window: Window) -> Array:
        """All that crops are cut from, in a part of an image: float32, (planes, *space). The pixels come first."""
        source, page = self.collection.images[image].tolist()
        pixels = self.collection[source].images
        return self._floats(pixels.pages[page][:, *window], pixels)

    @property
    def pages(self) -> Pages:
        return Pages(self._sizes, self.planes)

    def batch(self, tickets: Tickets, size: Dims, training: bool) -> Batch:
        """On the host."""
        return self.crops(tickets, size, training).on_host(self.pages)

    def whole_model(self, trained: ModelRecord) -> ModelRecord:
        """The model that takes what `read_image` gives."""
        return dataclasses.replace(trained, graph=with_levelling(trained.graph, self.levelling))

    def trained_part(self, whole: ModelRecord) -> ModelRecord:
        return dataclasses.replace(whole, graph=without_levelling(whole.graph)[0])

    def sample_size(self, recipe: Recipe) -> Dims:
        if not self.options.volumes:
            usual = int(np.median(self.collection.sizes.min(axis=1)))
            return (max(min(recipe.side, usual), networks.LEAST_SIDE),) * 2
        return voxels.crop_size(recipe.side**3, self.collection.sizes, self._voxel, "swap" in self._turns)

    def samplers(self, size: Dims, seed: int) -> tuple[Sampler, Sampler | None]:
        """For training and, unless no image can be spared, for validation."""
        collection = self.collection
        crops = np.maximum(1, np.rint(collection.sizes.prod(axis=1) / np.prod(size))).astype(int)
        training, validation = (
            Sampler(collection, images, crops[collection.images[images, 0]], seed) if len(images) else None
            for images in self._split(seed)
        )
        assert training
        return training, validation

    def validation_tickets(self, sampler: Sampler, size: Dims) -> Tickets:
        return sampler.spread(self.validation_samples)

    @property
    def _levels_mode(self) -> str:
        return self.options.levels or self.usual_levels

    @functools.cached_property
    def _orientation(self) -> str | None:
        return self.options.orientation or orientation_in(self.collection.sources)

    @functools.cached_property
    def _turns(self) -> list[str]:
        """The axes that are flipped, and "swap" if Y and X change places, which takes pixels that are square."""
        return [*("ZYX" if self.options.volumes else "YX"), *["swap"] * voxels.is_square(self._voxel)]

    @functools.cached_property
    def _sizes(self) -> Array:
        """(images, rank)."""
        return self.collection.sizes[self.collection.images[:, 0]]

    @property
    def _pixels(self) -> View:
        return View(range(self.channels.number))

    @functools.cached_property
    def _classes_of_images(self) -> list[Array]:
        """The split leaves each class an image to train on. An image with none is not used."""
        surveys = self.collection.surveys
        kinds = [np.zeros(int(not np.isnan(each.target_levels.mean).all()), int) for each in surveys]
        return [kinds[source] for source in self.collection.images[:, 0]]

    def _split(self, seed: int) -> tuple[Array, Array]:
        classes, sources = self._classes_of_images, self.collection.sources
        held = np.array([source.held for source in sources])[self.collection.images[:, 0]]
        if not held.any():
            return split(classes, seed, cover=not self.options.of_first_release)
        usable = np.array([len(each) > 0 for each in classes])
        for side, purpose in ((~held, "train"), (held, "validate")):
            if not (usable & side).any():
                raise FormatError(f"{sources[-side[-1].item()].path} and its like hold no pixel to {purpose} on.")
        return np.flatnonzero(usable & ~held), np.flatnonzero(usable & held)

    def _warn_of_unvalidated(self, names: Sequence[str], found: Sequence[Array]) -> None:
        if lacking := [names[index] for index in np.setdiff1d(np.arange(len(names)), np.concatenate(found))]:
            warnings.warn(
                f"no image with the class {show_names(lacking, 5)} can be spared for validation, "
                f"so val_{self.metric} says nothing of it.",
                stacklevel=1,
            )

    def _standardised(self, b: Builder, x: Value) -> Value:
        return x if self.levelling else networks.standardised(b, x, self.levels)

    def _unet(self, b: Builder, x: Value, recipe: Recipe, channels: int) -> Value:
        return networks.unet(b, x, recipe.widths, recipe.depths, channels, self._voxel)

    def _floats(self, part: Array, pixels: Pixels) -> Array:
        """A part of a page, with the network's channels and with NaN for what is missing."""
        return with_channels(to_present(part, pixels.nodata) if self._gaps else to_float(part), self.channels.number)

    def _cut(self, tickets: Tickets, size: Dims, x: View, target: View, weight: View | None = None) -> Crops:
        """At random places, flipped and turned."""
        turns = sum(TURNS[each] for each in self._turns)
        origins, drawn = tickets.places(self._sizes[tickets.images], size)
        mirrors = not self.options.upright  # a mirror would show the other side
        return Crops(tickets, size, origins, drawn & turns * mirrors, x, target, weight, mirrors)

    def _shown(self, tickets: Tickets, size: Dims, view: View) -> Array:
        """One view of their crops, on the host."""
        crops = dataclasses.replace(self._cut(tickets, size, view, view), target=np.empty(0))
        return np.asarray(crops.on_host(self.pages).x[0])

    def _levelled(self, x: View, tickets: Tickets) -> View:
        """As the network takes it: each crop under the levels of its whole page."""
        if not (op := self.levelling):
            return x
        if op.anchor is None:
            return dataclasses.replace(x, gain=np.reciprocal(op.spread), offset=-np.divide(op.centre, op.spread))
        levels = [self._page_levels(*each) for each in self.collection.images[tickets.images].tolist()]
        centre, spread = np.array(levels, float).reshape(-1, 2, self.channels.number).swapaxes(0, 1)
        return dataclasses.replace(x, gain=1 / spread, offset=-centre / spread, limit=CEILING)

    def _aimed(self, tickets: Tickets, labels: Array | None = None, where: Array | None = None) -> Tickets:
        """With crops that hold a pixel to learn from, or one of each one's class in `labels`, if the page has any."""
        around, pages = tickets.around.copy(), self.collection.images[tickets.images].tolist()
        for index in range(len(tickets)) if where is None else np.flatnonzero(where).tolist():
            if len(places := self._places(*pages[index], None if labels is None else int(labels[index]))):
                around[index] = places[(tickets.seeds[index] >> 40) % len(places)]
        return dataclasses.replace(tickets, around=around)

    def _wanted(self, source: int, page: int, label: int | None) -> Array:
        """(*space): the pixels that `_aimed` chooses among."""
        pixels = self.collection[source].targets or self.collection[source].images
        return np.asarray(~np.isnan(to_present(pixels.pages[page], pixels.nodata)).any(axis=0))

    def _find_places(self, source: int, page: int, label: int | None) -> Array:
        wanted = self._wanted(source, page, label)
        found = np.flatnonzero(wanted)
        found = np.random.default_rng([source, page]).choice(found, PLACES) if len(found) > PLACES else found
        return np.transpose(np.unravel_index(found, wanted.shape)).astype(np.int32)

    def _runs(self, source: int, page: int) -> Array:
        pixels = self.collection[source].images
        return self._floats(sample_runs(pixels.pages[page]), pixels)

    def _measure_page(self, source: int, page: int) -> Array:
        assert self.levelling
        return self.levelling.measure(self._runs(source, page))

    def _new_levelling(self) -> Levelling | None:
        if self._levels_mode == "fixed" and not (self._gaps or self.options.narrow):
            return None
        marks = [
            to_float(np.array(each.nodata).astype(each.dtypes[0]))
            for each in self.collection.surveys
            if each.levels.gaps and each.nodata is not None
        ]
        nodata = statistics.mode([float(mark) for mark in marks if np.isfinite(mark)] or [None])
        fixed = Levelling(centre=tuple(self.levels.mean), spread=tuple(self.levels.spread), nodata=nodata)
        if self._levels_mode == "fixed":  # a model of --from scales its input itself
            same = {"centre": (0,) * self.channels.number, "spread": (1,) * self.channels.number}
            return dataclasses.replace(fixed, **same) if self.options.start else fixed  # type: ignore[arg-type]
        images, extents = self.collection.images, []
        for image in images[:: -(-len(images) // MEASURED_IMAGES)]:
            extents.append(Extent.of(without_fill(runs := self._runs(*image))))
            self._filled = self._filled or is_mostly_fill(runs)
        return fixed.by_image(Extent(*np.stack(extents, axis=1)))

    def _require_enough_bits(self) -> None:
        op, dtype = self.levelling, self.options.dtype
        if not (self.options.start and dtype and dtype.itemsize == 2) or (op and op.anchor is not None):
            return
        if (abs(self.levels.mean - (op.centre if op else 0)) > MOST_OFFSET * self.levels.spread).any():
            raise ArgumentError(
                f"the model of --from takes the images with their offset, and {dtype} has too few bits to tell "
                "their contrast from that. Leave out --dtype."
            )

    def _warn_of_odd_files(self) -> None:
        files = list(zip(self.collection.sources, self.collection.surveys, strict=True))
        ranges = {source.path: survey.levels.full_range for source, survey in files}
        if self._levels_mode == "fixed":
            warn_of_strays(ranges)
            learned = (self.options.start.task or {}).get("range") if self.options.start else None
            if isinstance(learned, float) and not self.levels.spans_about(learned):
                ratio = self.levels.full_range / learned
                warnings.warn(f"the images span {ratio:.3g} times the range that the model learned.", stacklevel=1)
        unlike = ((source, survey.channels) for source, survey in files if survey.shape[1] != self.channels.number)
        if cut := [source.path.name for source, channels in unlike if channels.colours < channels.number]:
            warnings.warn(f"alpha is left out, since not all images have it: {show_names(cut, 5)}", stacklevel=1)


def warn_of_strays(ranges: Mapping[Path, float]) -> None:
    usual = statistics.median_low(ranges.values())
    if wide := [path.name for path, span in ranges.items() if span > RANGE_TOLERANCE * usual]:
        warnings.warn(
            f"far brighter than the rest, and so setting the range of all: {show_names(wide, 5)}. "
            "Move away any stray, and save all in one type.",
            stacklevel=1,
        )
