"""The package's test image, what our own engine makes of it, and the cover that shows both."""

from pathlib import Path

import numpy as np

from ...core.checks import Dims
from ...core.errors import ArgumentError, blaming
from ...data.channels import with_channels
from ...data.collection import Pixels, Source
from ...data.images import from_float, to_float, to_present
from ...data.levels import Levels
from ...graph import ops
from ...graph.graph import Graph
from ...interchange.arrays import Array
from .. import pictures
from ..classify import resized
from ..trained import Classifier, Restorer, Segmenter
from .units import Stored, result_storage

Model = Restorer | Segmenter | Classifier
BALLS, NOISE = 12, 0.25  # the latter in standard deviations of the image
USUAL_MEAN, USUAL_SPREAD = 0.4, 0.2


def made_up(graph: Graph, channels: int, size: Dims, stored: Stored) -> Array:
    """(channels, *size) of noisy discs or balls, about as bright as the training images."""
    random, places = np.random.default_rng(0), np.moveaxis(np.indices(size), 0, -1)
    shapes = np.zeros((channels, *size))
    for centre, share in zip(random.random((BALLS, len(size))) * size, random.uniform(1, 2, BALLS), strict=True):
        inside = np.linalg.norm(places - centre, axis=-1) < share * min(size) * len(size) / 36
        shapes[:, inside] = random.uniform(0.6, 1, (channels, 1))
    scores = (shapes - shapes.mean()) / (shapes.std() or 1) + random.normal(0, NOISE, shapes.shape)
    mean, spread = _learned_levels(graph)
    return from_float((scores.T * spread + mean).T.astype(np.float32), stored.dtype)


def from_file(path: Path, trained: Model, size: Dims) -> tuple[Array, Stored]:
    """The middle of its first page or volume, mirrored where that is too small. A classifier's is stretched."""
    with blaming(str(path)), trained.reader(None).open(Source(path)) as image:
        gain, pixels = trained.gain_for(image), image.pixels(image.samples[0])
        pixels.channels.require_convertible(trained.channels)
        stored = Stored(pixels.pages.dtype, gain)
        pixels = resized(pixels, size) if isinstance(trained, Classifier) else pixels
        spare = np.subtract(pixels.pages.shape[2:], size)
        middle = [slice(start, start + side) for start, side in zip(spare.clip(0) // 2, size, strict=True)]
        floats = with_channels(to_present(pixels.pages[0][:, *middle], pixels.nodata), trained.channels.number)
        if np.isnan(floats).any():
            raise ArgumentError("it has missing pixels, which a test image may not. Give --example another.")
    floats = np.pad(floats, [(0, 0), *((0, more) for more in (-spare).clip(0))], "reflect")  # no halo looks so
    return from_float(floats, stored.dtype), stored


def result_for(page: Array, stored: Stored, trained: Model) -> Array:
    """As `predict` works it out, before it rounds values or chooses classes."""
    pixels = Pixels(page[None], trained.channels.stains).times(stored.gain)
    if isinstance(trained, Classifier):
        return np.asarray(trained.probabilities(pixels)[0])
    if isinstance(trained, Segmenter):
        return trained.probabilities(pixels.pages[0], None)
    result = result_storage(trained, stored)
    values = trained.restore(pixels, np.dtype(np.float32))[: trained.channels.colours] / result.one
    if result.dtype.kind == "f":
        return values
    return values.clip(np.iinfo(result.dtype.name).min, np.iinfo(result.dtype.name).max)


def cover(page: Array, result: Array, trained: Model, caption: str) -> bytes:
    """Of a volume, the middle plane."""
    if trained.volumes:
        page, result = (each[:, page.shape[1] // 2] for each in (page, result))
    given = _viewable(to_float(page[: trained.channels.colours]))
    if isinstance(trained, Classifier):
        return pictures.sheet([[(f"{caption}\n{trained.classes[result.argmax()]}, {result.max():.0%}", given)]])
    if isinstance(trained, Segmenter):
        shown = np.einsum("kc,k...->c...", trained.coding.colours() / 255, result).clip(0, 1)
        return pictures.sheet([[(caption, given), ("probabilities", shown)]])
    return pictures.sheet([[(caption, given), ("result", _viewable(result))]])


def _viewable(image: Array) -> Array:
    return pictures.viewable(image, Levels.of(image[None]))


def _learned_levels(graph: Graph) -> tuple[Array, Array]:
    """The mean and spread of each channel, as far as the graph's first layers tell."""
    for node in graph.nodes[:2]:
        if isinstance(node.op, ops.Levelling) and any(node.op.centre):
            return np.array(node.op.centre), np.array(node.op.spread)
        if isinstance(node.op, ops.Scale) and node.name == "standardised":
            return -np.divide(node.op.shift, node.op.factor), np.reciprocal(node.op.factor)
    return np.array(USUAL_MEAN), np.array(USUAL_SPREAD)
