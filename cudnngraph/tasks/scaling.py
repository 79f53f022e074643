"""How a run's stored pixels become the numbers that its network takes: their channels, units and levels."""

import dataclasses
import functools
import statistics
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core.errors import ArgumentError, FormatError, blaming
from ..core.wording import show_names
from ..data.channels import Channels, with_channels
from ..data.collection import Collection, Pixels
from ..data.crops import View
from ..data.images import to_float, to_present
from ..data.levels import RANGE_TOLERANCE, Levels
from ..data.sampling import Tickets
from ..graph.ends import without_levelling
from ..graph.ops.levelling import CEILING, Extent, Levelling, is_mostly_fill, sample_runs, without_fill
from ..interchange.arrays import Array
from .options import Options, channels_of
from .reading import note_converted

MEASURED_IMAGES = 256  # for what is usual in an image's levels
REMEMBERED_PAGES = 2**16
MOST_OFFSET = 16  # times the spread of unscaled images. Rounding them to bfloat16 then adds noise of 4% of it


class Scaling:
    """`mode` is that of --levels. `op` is the model's levelling, or None where a plain first layer does the scaling."""

    def __init__(self, collection: Collection, options: Options, mode: str) -> None:
        self._collection, self._options, self.mode, given = collection, options, mode, options.given
        surveys, self.units = collection.surveys, None
        if mode == "fixed" and not options.of_first_release:
            self.units = collection.usual_units()
            note_converted(collection.convert(self.units))
        self.channels = channels_of(given) if given else Channels.common([each.channels for each in surveys])
        for source, survey in zip(collection.sources, surveys, strict=True):
            with blaming(str(source.path)):
                survey.channels.require_convertible(self.channels)
        if all(np.isnan(each.levels.mean).all() or np.isnan(each.target_levels.mean).all() for each in surveys):
            raise FormatError(f"every pixel of {collection.sources[0].path}, and of any others, is NaN or nodata.")
        self.levels = Levels.joined([each.levels for each in surveys], self.channels.number)
        self._page_levels = functools.lru_cache(REMEMBERED_PAGES)(self._measure_page)
        gaps = any(each.levels.gaps or each.target_levels.gaps for each in surveys)
        self.gaps = gaps and not options.of_first_release
        self.filled = bool(given and (given.task or {}).get("filled"))  # some images are mostly a flat patch
        self.op = without_levelling(given.graph)[1] if given else None
        if not (self.op or options.earlier):
            self.op = self._new_levelling()
        self._require_enough_bits()
        self._warn_of_odd_files()

    def floats(self, part: Array, pixels: Pixels) -> Array:
        """A part of a page, with the network's channels and with NaN for what is missing."""
        return with_channels(to_present(part, pixels.nodata) if self.gaps else to_float(part), self.channels.number)

    def levelled(self, x: View, tickets: Tickets) -> View:
        """As the network takes it: each crop under the levels of its whole page."""
        if not (op := self.op):
            return x
        if op.anchor is None:
            return dataclasses.replace(x, gain=np.reciprocal(op.spread), offset=-np.divide(op.centre, op.spread))
        levels = [self._page_levels(*each) for each in self._collection.images[tickets.images].tolist()]
        centre, spread = np.array(levels, float).reshape(-1, 2, self.channels.number).swapaxes(0, 1)
        return dataclasses.replace(x, gain=1 / spread, offset=-centre / spread, limit=CEILING)

    def _runs(self, source: int, page: int) -> Array:
        pixels = self._collection[source].images
        return self.floats(sample_runs(pixels.pages[page]), pixels)

    def _measure_page(self, source: int, page: int) -> Array:
        assert self.op
        return self.op.measure(self._runs(source, page))

    def _new_levelling(self) -> Levelling | None:
        if self.mode == "fixed" and not (self.gaps or self._options.narrow):
            return None
        marks = [
            to_float(np.array(each.nodata).astype(each.dtypes[0]))
            for each in self._collection.surveys
            if each.levels.gaps and each.nodata is not None
        ]
        nodata = statistics.mode([float(mark) for mark in marks if np.isfinite(mark)] or [None])
        fixed = Levelling(centre=tuple(self.levels.mean), spread=tuple(self.levels.spread), nodata=nodata)
        if self.mode == "fixed":  # a model of --from scales its input itself
            same = {"centre": (0,) * self.channels.number, "spread": (1,) * self.channels.number}
            return dataclasses.replace(fixed, **same) if self._options.start else fixed  # type: ignore[arg-type]
        images, extents = self._collection.images, []
        for image in images[:: -(-len(images) // MEASURED_IMAGES)]:
            extents.append(Extent.of(without_fill(runs := self._runs(*image))))
            self.filled = self.filled or is_mostly_fill(runs)
        return fixed.by_image(Extent(*np.stack(extents, axis=1)))

    def _require_enough_bits(self) -> None:
        op, dtype = self.op, self._options.dtype
        if not (self._options.start and dtype and dtype.itemsize == 2) or (op and op.anchor is not None):
            return
        if (abs(self.levels.mean - (op.centre if op else 0)) > MOST_OFFSET * self.levels.spread).any():
            raise ArgumentError(
                f"the model of --from takes the images with their offset, and {dtype} has too few bits to tell "
                "their contrast from that. Leave out --dtype."
            )

    def _warn_of_odd_files(self) -> None:
        files = list(zip(self._collection.sources, self._collection.surveys, strict=True))
        ranges = {source.path: survey.levels.full_range for source, survey in files}
        if self.mode == "fixed":
            warn_of_strays(ranges)
            learned = (self._options.start.task or {}).get("range") if self._options.start else None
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
