"""The tasks whose output is an image: denoising in three ways, and autoencoding."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..builder import Builder, Value
from ..core import checks
from ..core.checks import Dims
from ..core.errors import ArgumentError
from ..data.collection import Collection, Pixels, Source
from ..data.crops import Crops, NoiseLaw, View, Window
from ..data.image_files import NIFTI, TIFF, stored_format
from ..data.images import OVERSHOOT
from ..data.levels import FENCE, Levels
from ..data.sampling import Tickets
from ..formats.model import ModelRecord
from ..graph.graph import Node
from ..graph.ops import Scale
from ..interchange.arrays import Array
from ..modules import Network
from ..runtime.batch import Batch
from . import networks, scores, sources
from .job import Job, Recipe
from .options import Options
from .reading import Reader
from .scaling import warn_of_strays

DEFAULT_SIGMA = 25.0
USUAL_SPREADS = 1e-12, 1e12  # beyond these, the squares of errors would not fit in float32
UNEVEN = 2  # the ratio of two channels' spreads
RESTORED = "restored"  # the model's output


def images_in(path: Path, targets: Path | None, idx_part: str, axes: str | None, reader: Reader) -> sources.Files:
    if not (targets or reader.volumes) and (source := sources.idx_source(path, idx_part, axes)):
        return [source], sources.read_idx_images
    found = sources.paired(path, targets) if targets else map(Source, sources.listed(path).files)
    return reader.in_parts(found), reader.images


def with_noise(clean: Array, sigma: float, ranges: Array, seed: int) -> Array:
    """Gaussian, neither clipped nor rounded. `sigma` is in 255ths of each channel's range."""
    noise = np.random.default_rng(seed).standard_normal(clean.shape, np.float32)
    noisy: Array = clean + (sigma / 255 * ranges).astype(np.float32).reshape(-1, *[1] * (clean.ndim - 1)) * noise
    return noisy


class Restore(Job):
    metric = "psnr"
    validation_samples = 48
    keeps_best = True
    volume_recipes = (
        Recipe(0, 0, (16, 32), (0, 1), rate=3e-3, batch=2, side=20),
        Recipe(3, 10_000, (16, 32, 48), (0, 1, 1), rate=2e-3, batch=2, side=24),
    )

    def __init__(self, collection: Collection, options: Options) -> None:
        if options.levels == "image" and options.start and options.start.task:
            raise ArgumentError(
                f"the model of --from scales each image by its own levels, and {self.name} keeps the images' units. "
                "Start from one that was trained with --levels fixed."
            )
        if options.levels == "image":
            raise ArgumentError(f"{self.name} keeps the images' own units, so it takes only --levels fixed.")
        super().__init__(collection, options)
        self._targets = Levels.joined([each.target_levels for each in collection.surveys], self.channels.number)
        files = zip(collection.sources, collection.surveys, strict=True)
        if ranges := {source.partner: survey.target_levels.full_range for source, survey in files if source.partner}:
            warn_of_strays(ranges)
        # Where one channel is much dimmer, the network's output is stretched so that each counts alike in the loss.
        spread = self._targets.spread
        usual = USUAL_SPREADS[0] < spread.max() < USUAL_SPREADS[1]
        self._balanced = (spread.max() > UNEVEN * spread.min() or not usual) and not options.of_first_release
        self._balanced = (self._balanced or options.narrow) and not options.adopted
        self._unit = float(spread.max()) if usual else 1.0  # the spread of what the loss is taken on
        self._factors = spread / self._unit if self._balanced else np.ones_like(spread)
        self._shares = np.ones_like(spread) if options.of_first_release else self._targets.shares
        self._offsets = self._targets.mean * self._balanced

    def whole_model(self, trained: ModelRecord) -> ModelRecord:
        graph = trained.graph
        if self._balanced:
            op = Scale(factor=tuple(self._factors), shift=tuple(self._offsets))
            nodes = (*graph.nodes, Node(RESTORED, op, graph.outputs, RESTORED))
            graph = replace(graph, nodes=nodes, outputs=(RESTORED,), layers=(*graph.layers, RESTORED))
        return super().whole_model(replace(trained, graph=graph))

    def trained_part(self, whole: ModelRecord) -> ModelRecord:
        graph = whole.graph
        if self._balanced:
            graph = replace(graph, nodes=graph.nodes[:-1], outputs=graph.nodes[-1].inputs, layers=graph.layers[:-1])
        return super().trained_part(replace(whole, graph=graph))

    def network(self, b: Builder, dims: Dims, recipe: Recipe) -> Network:
        x, spread = b.input(dims, name="image"), self._targets.spread
        y = self._body(b, self._standardised(b, x), recipe)
        if self._balanced:
            y = b.scale(self._unit, name="balanced")(y)
        else:
            y = b.scale(spread.tolist(), self._targets.mean.tolist(), name=RESTORED)(y)
        network = Network(x, y, loss="mse")
        # The loss is in the images' own units. Adam's float32 squares need gradients of a usual size.
        network.set_scalars(parameters=(self._unit**-2, 0))
        return network

    def planes(self, image: int, window: Window) -> Array:
        """The pixels, then any clean ones, and last whether all are present, if any may not be."""
        source, page = self.collection.images[image].tolist()
        contents = self.collection[source]
        sides = (contents.images, self.levels), (contents.targets, self._targets)
        planes = np.concatenate([self._tamed(pixels, page, window, levels) for pixels, levels in sides if pixels])
        return np.concatenate([planes, ~np.isnan(planes).any(axis=0, keepdims=True)]) if self._scaling.gaps else planes

    def crops(self, tickets: Tickets, size: Dims, training: bool) -> Crops:
        """Missing pixels get no weight."""
        tickets, (x, target) = self._on_pixels(tickets), self._pair()
        target = replace(target, gain=1 / self._factors, offset=-self._offsets / self._factors)
        weights = self._weights() if self._scaling.gaps else None
        return self._cut(tickets, size, self._scaling.levelled(x, tickets), target, weights)

    def tally(self, batch: Batch, y: Array) -> Array:
        errors = np.moveaxis(y - batch.target[0], 1, -1) * (self._factors / self._shares)
        squares = np.square(errors, dtype=np.float64).mean(axis=-1)
        weight = np.ones_like(squares) if not batch.weight else batch.weight[0]
        assert weight is not None
        return np.array([np.sum(squares * weight), np.sum(weight)])

    def scores(self, tally: Array) -> dict[str, float]:
        return {self.metric: scores.psnr_of(tally[0] / tally[1], self._targets.full_range)}

    def _on_pixels(self, tickets: Tickets) -> Tickets:
        return self._aimed(tickets) if self._scaling.gaps else tickets

    def _tamed(self, pixels: Pixels, page: int, window: Window, levels: Levels) -> Array:
        """A lone pixel far outside the range would outweigh all the others, so a neighbour takes its place."""
        *others, row = window
        start = max(row.start - 1, 0)  # with the neighbours, so that a pixel is the same in every window
        part = self._scaling.floats(pixels.pages[page][:, *others, start : row.stop + 1], pixels)
        far = np.abs(part - levels.mean.astype(np.float32).reshape(-1, *[1] * len(window))) > FENCE * levels.full_range
        if far.any():
            before, after = (
                np.pad(np.arange(part.shape[-1]), 1, "reflect")[side:][: part.shape[-1]] for side in (0, 2)
            )
            part = np.where(far & ~far[..., before] & ~far[..., after], part[..., before], part)
        return part[..., row.start - start : row.stop - start]

    @property
    def _plane_sets(self) -> int:
        """How many planes there are for each channel."""
        return 2 if self.collection.sources[0].partner else 1

    def _weights(self) -> View:
        """1 where all is present."""
        if not self._scaling.gaps:
            return View(range(1), gain=0, offset=1, kind="weights")
        last = self.channels.number * self._plane_sets
        return View(range(last, last + 1), kind="weights")

    def _body(self, b: Builder, x: Value, recipe: Recipe) -> Value:
        y: Value = b.add()(x, self._unet(b, x, recipe, x.shape[1]))
        return y

    def _pair(self) -> tuple[View, View]:
        """The input and the target, in the images' own units."""
        pixels = self._pixels
        return pixels, pixels


class DenoisePairs(Restore):
    name = "denoise"
    recipes = (
        Recipe(0, 0, (16, 32, 64), (0, 1, 1), rate=3e-3, batch=4, side=48),
        Recipe(1, 5_000, (16, 32, 64), (0, 2, 2), rate=2.5e-3, batch=4, side=48),
        Recipe(6, 20_000, (16, 48, 64), (0, 2, 2), rate=2e-3, batch=4, side=64),
    )

    def facts(self) -> dict[str, Any]:
        """Results take the targets' type, unless that is only another way to hold a picture from 0 to 1."""
        given, wanted = statistics.mode(each.dtypes for each in self.collection.surveys)
        picture = stored_format(self.collection.sources[0].path) not in (TIFF, NIFTI)
        same = given == wanted or (picture and wanted.kind == "f" and self._targets.high.max() <= 1 + OVERSHOOT)
        return super().facts() | ({} if same else {"dtype": wanted.name})

    def describe(self) -> str:
        return "Denoising, with a clean version of each image"

    def _pair(self) -> tuple[View, View]:
        return self._pixels, View(range(self.channels.number, 2 * self.channels.number))


class DenoiseGaussian(DenoisePairs):
    def __init__(self, collection: Collection, options: Options, sigma: float) -> None:
        super().__init__(collection, options)
        full_range = checks.positive("the run's range", options.earlier_facts.get("range", self.levels.full_range))
        self._sigma, self._ranges = sigma, full_range * self._shares

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"sigma": self._sigma}

    def describe(self) -> str:
        return f"Denoising, with Gaussian noise of sigma {self._sigma:g}/255 of the images' range"

    def _pair(self) -> tuple[View, View]:
        return replace(self._pixels, noise=NoiseLaw(self._sigma / 255 * self._ranges)), self._pixels


class Autoencode(Restore):
    name = "autoencode"
    recipes = (Recipe(0, 0, (32, 64), (0, 1), rate=2e-3, batch=8, side=48),)
    code_channels = 2  # for each channel of the image; with two halvings, that is an eighth of its numbers

    def describe(self) -> str:
        return f"Autoencoding, through a code {4 ** len(self.recipes[0].widths) // self.code_channels} times smaller"

    def _body(self, b: Builder, x: Value, recipe: Recipe) -> Value:
        return networks.autoencoder(b, x, recipe.widths, recipe.depths, self.code_channels * x.shape[1])
