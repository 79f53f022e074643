"""What the training run needs to know of a task."""

import dataclasses
import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..builder import Builder, Value
from ..core.checks import Dims
from ..core.errors import FormatError
from ..core.flags import DataType
from ..core.lazy import cached_property
from ..core.wording import show_names
from ..data.collection import Collection
from ..data.crops import Crops, Pages, View, Window
from ..data.images import to_present
from ..data.sampling import Sampler, Tickets, split
from ..formats.model import ModelRecord
from ..graph.cropping import FLIP_X, FLIP_Y, FLIP_Z, SWAP
from ..graph.ends import with_levelling, without_levelling
from ..interchange.arrays import Array
from ..modules import Network
from ..runtime.batch import Batch
from . import networks, voxels
from .budget import Budget
from .options import Options
from .reading import orientation_in
from .scaling import REMEMBERED_PAGES, Scaling

TURNS = {"Z": FLIP_Z, "Y": FLIP_Y, "X": FLIP_X, "swap": SWAP}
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
    dropout: float = 0.0  # of the channels inside each residual block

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
        self.collection, self.options = collection, options
        self._voxel = voxels.usual_voxel(collection.sources) if options.volumes else None
        if options.volumes:
            self.recipes = self.volume_recipes
        self._scaling = scaling = Scaling(collection, options, options.levels or self.usual_levels)
        self.channels, self.levels, self.levelling = scaling.channels, scaling.levels, scaling.op
        self._places = functools.lru_cache(REMEMBERED_PAGES)(self._find_places)

    def facts(self) -> dict[str, Any]:
        """What the model file must tell `predict` and `evaluate`."""
        scaling = self._scaling
        given: dict[str, Any] = {"axes": self.options.axes, "upright": self.options.upright, "units": scaling.units}
        given |= {"orientation": self._orientation, "filled": scaling.filled}
        given |= {"adopted": self.options.adopted, "validation": sum(each.held for each in self.collection.sources)}
        given |= {"voxel": self._voxel, "turns": None if "swap" in self._turns else self._turns}
        given |= {"precision": self.options.dtype is not DataType.FLOAT32 and self.options.dtype}
        facts = {"range": self.levels.full_range, "levels": scaling.mode, "stains": self.channels.stains}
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
        return self._scaling.floats(pixels.pages[page][:, *window], pixels)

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

    @cached_property
    def _orientation(self) -> str | None:
        return self.options.orientation or orientation_in(self.collection.sources)

    @cached_property
    def _turns(self) -> list[str]:
        """The axes that are flipped, and "swap" if Y and X change places, which takes pixels that are square."""
        return [*("ZYX" if self.options.volumes else "YX"), *["swap"] * voxels.is_square(self._voxel)]

    @cached_property
    def _sizes(self) -> Array:
        """(images, rank)."""
        return self.collection.sizes[self.collection.images[:, 0]]

    @property
    def _pixels(self) -> View:
        return View(range(self.channels.number))

    @cached_property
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
        return networks.unet(b, x, recipe.widths, recipe.depths, channels, self._voxel, recipe.dropout)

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
