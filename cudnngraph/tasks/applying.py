"""A saved model, applied to a page of any size: its levels, tiles and turns."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import Dims
from ..core.errors import FormatError, ShapeError, blaming
from ..core.wording import show_dims
from ..data.channels import with_channels
from ..data.collection import Pixels
from ..data.image_files import TIFF, stored_format
from ..data.images import to_present
from ..data.levels import Levels, Units
from ..formats.model import ModelRecord
from ..graph.ends import without_levelling
from ..graph.ops import Softmax
from ..graph.ops.levelling import Extent, is_mostly_fill, sample_runs
from ..interchange.arrays import Array
from ..modules import saved
from ..runtime.handle import Handle
from ..runtime.lifecycle import plans_of
from ..training import tiled
from .job import TURNS
from .networks import LEAST_SIDE
from .options import channels_of, is_volumetric, parse_axes, parse_orientation
from .reading import Image, Reader, note_converted
from .turning import Pieces, mean_over_turns
from .voxels import LEAST_DEPTH, unlike_voxels

MEASURED_PAGES = 3  # of a stack, for its units and its range
STRIDES = (1, 2, 4, 8, 16, 32, 64)
POOR = "Its result may be poor."


class Trained:
    """The network runs without the model's levelling, which needs the whole page and knows each file's own nodata."""

    def __init__(self, model: ModelRecord, device: Handle | str) -> None:
        self.facts, self.channels = model.task or {}, channels_of(model)
        self.range = checks.optional(checks.positive)("its range", self.facts.get("range"))
        self.axes = checks.optional(parse_axes)("its axes", self.facts.get("axes"))
        self._orientation = checks.optional(parse_orientation)("its orientation", self.facts.get("orientation"))
        self.units = checks.optional(checks.several(_parse_units))("its units", self.facts.get("units"))
        self._graph, self._levelling = without_levelling(model.graph)
        self._network = saved.for_inference(dataclasses.replace(model, graph=self._graph), device)
        self._layout_for = functools.lru_cache(16)(self._choose_layout)
        self._width = self._graph.slots(model.input_dims)[self._graph.outputs[0]].dims[1]
        self.size, self._augment = model.input_dims[0][2:], False
        self._turns = checks.several(checks.text)("its turns", self.facts.get("turns", list(TURNS)))
        self.volumes = is_volumetric(model)
        self._voxel = checks.optional(checks.several(checks.positive))("its voxel", self.facts.get("voxel"))

    def augment(self) -> None:
        """From now on, give the mean over the flips and turns that training used."""
        self._augment = bool(self._turns) and not self.facts.get("upright")
        if not self._augment:
            warnings.warn("this model learned from no flips or turns, so --augment changes nothing.", stacklevel=1)

    def reader(self, axes: str | None) -> Reader:
        return Reader(axes, self.axes, bool(self.facts.get("upright")), self._orientation or "", self.volumes)

    def gain_for(self, image: Image) -> float:
        """The factor that brings an image of another type to the model's units. It is checked on the way."""
        count, gain = image.raster.dims[0], 1.0
        pixels = image.page(count // 2)
        if self.units and pixels.one != self.units[0].one:
            some = map(image.page, range(0, count, -(-count // MEASURED_PAGES)))
            peak = max(Levels.of(each.pages, each.nodata).peak for each in (pixels, *some))
            gain = self.units[0].gain_for(Units(pixels.one, peak))
        note_converted([image.raster.path] * (gain != 1))
        self.check(image.raster.path, pixels.times(gain), image.voxel)
        return gain

    def check(self, path: Path, pixels: Pixels, voxel: Sequence[float] | None) -> None:
        """Refuse what the network cannot take, and warn of what it will do badly."""
        if voxel and self._voxel and len(self._voxel) == len(voxel) and unlike_voxels(voxel, self._voxel):
            ours, theirs = (" x ".join(f"{size:.4g}" for size in each) for each in (self._voxel, voxel))
            warnings.warn(f"{path} has voxels of {theirs}, and the model learned {ours}. {POOR}", stacklevel=1)
        given = pixels.channels
        if not self._takes_each_channel:
            with blaming(str(path)):
                given.require_convertible(self.channels)
            if given.colours != self.channels.colours and stored_format(path) is TIFF:
                warnings.warn(
                    f"{path} has {given.number} channels, and the model {self.channels.number}. {POOR}", stacklevel=1
                )
        if self.facts.get("levels") == "image" and not self.facts.get("filled"):
            if is_mostly_fill(to_present(sample_runs(pixels.pages[0]), pixels.nodata)):
                remedy = "If that is padding, crop it or mark it as nodata or NaN."
                warnings.warn(f"{path} is mostly a flat patch, which sets its levels. {POOR} {remedy}", stacklevel=1)
        elif self.range and self.facts.get("levels") != "image":
            levels = Levels.of(pixels.pages, pixels.nodata)
            if not levels.spans_about(self.range) and np.isfinite(levels.mean).any():
                ratio = levels.full_range / self.range
                warnings.warn(f"{path} spans {ratio:.3g} times the range that the model learned. {POOR}", stacklevel=1)

    @property
    def _takes_each_channel(self) -> bool:
        return False

    def _prepared(self, page: Array, nodata: float | None) -> Any:
        """A function from a part of the page to the network's input. Missing pixels get a usual value."""

        def floats(part: Array) -> Array:
            return with_channels(to_present(part, nodata), self.channels.number)

        if op := self._levelling:
            levels = op.measure(floats(sample_runs(page)))
            return lambda part: op.apply(floats(part), levels)
        usual = functools.cache(lambda: np.nan_to_num(Extent.of(floats(sample_runs(page))).middle))

        def filled(part: Array) -> Array:
            x = floats(part)
            return np.where(missing.T, usual(), x.T).T if (missing := np.isnan(x)).any() else x

        return filled

    def _pieces(self, page: Array, nodata: float | None, finish: Callable[[Array], Array] = np.asarray) -> Pieces:
        """Parts of the output with their places, after `finish`. Without `augment`, only a tile is ever in floats."""
        prepare = self._prepared(page, nodata)

        def run(view: Array) -> Pieces:
            return ((place, finish(piece)) for place, piece in self._tiles(view, prepare))

        if not self._augment:
            return run(page)
        return iter([(..., mean_over_turns(run, page, self._width, self._turns))])

    def _tiles(self, page: Array, prepare: Callable[[Array], Array]) -> Pieces:
        size = page.shape[1:]
        padded, tile = self._layout_for(size)
        if padded != size:
            page = np.pad(page, [(0, 0), *((0, more) for more in np.subtract(padded, size))], "symmetric")

        def read(index: int, window: Any) -> Array:
            return np.asarray(prepare(page[:, *window])[None])

        shape = (1, self.channels.number, *padded)
        for (box,), (output,) in tiled.pieces(plans_of(self._network), [shape], tile, read):
            inside = [slice(max(0, whole - part.start)) for whole, part in zip(size, box, strict=True)]
            kept = output[0][:, *inside]
            if not np.isfinite(kept).all():
                raise FormatError("the model's result for it is not finite. Check its range, and the model's weights.")
            yield (..., *box), kept

    def _choose_layout(self, size: Dims) -> tuple[Dims, int | None]:
        """The size that a page is padded to, and the tile. The network of a run may take only multiples of a stride."""
        least = np.maximum(size, (LEAST_DEPTH if self.volumes else LEAST_SIDE) if self.facts else 1).tolist()
        for stride in STRIDES if self.facts.get("adopted") else ():
            with suppress(ShapeError):
                padded = tuple(-(-side // stride) * stride for side in least)
                return padded, self._choose_tile((1, self.channels.number, *padded))
        return tuple(least), self._choose_tile((1, self.channels.number, *least))

    def _choose_tile(self, shape: Dims) -> int | None:
        size = self._graph.slots([shape])[self._graph.outputs[0]].dims[2:]
        if size != shape[2:]:
            raise ShapeError(
                f"the model turns its {show_dims(shape[2:])} pixels into {show_dims(size)}. "
                "Give its deconvolutions like=, or crop the image."
            )
        return tiled.automatic_tile(plans_of(self._network), [shape])

    def _shares(self, y: Array) -> Array:
        """The probability of each class, from an output with the classes first."""
        odds = y if isinstance(self._graph.live_nodes[-1].op, Softmax) else np.exp(y - y.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))


def _parse_units(name: str, value: Any) -> Units:
    if len(pair := checks.several(checks.non_negative)(name, value)) != 2 or not pair[0]:
        raise FormatError(f"{name} must be pairs of a count's value and a peak, not {value!r}.")
    return Units(*pair)
