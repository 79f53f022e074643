"""Many image files, of which only some are in memory at a time."""

import math
import statistics
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Dims
from ..core.errors import Error, FileError, blaming
from ..core.lazy import cached_property
from ..interchange.arrays import Array
from ..system.progress import progress_bar
from .ahead import map_ahead
from .channels import Channels
from .images import to_float, to_present
from .levels import Levels, Units
from .mask_files import distinct

CACHE_BYTES = 2**30  # of decoded pixels
READERS = 2  # threads


class Source(NamedTuple):
    path: Path
    partner: Path | None = None  # its clean version, mask or labels
    more_channels: tuple[Path, ...] = ()  # where each has a file of its own
    pages: range | None = None  # of a stack too large to be read at once, or of some of its volumes
    voxel: tuple[float, ...] | None = None  # its size along Z, Y and X, if this is a volume that tells
    held: bool = False  # the user gave it for validation

    def page_in_file(self, index: int, size: Dims) -> int:
        """Where one of its pages or volumes of that size begins."""
        planes = index * math.prod(size[:-2])
        return self.pages[planes] if self.pages else planes


class Pixels(NamedTuple):
    pages: Array  # (pages, channels, *space), in the file's own type. A volume is one page.
    stains: bool = False
    nodata: float | None = None
    unit: float | None = None  # a stored 1, where floats have taken the place of that type

    @property
    def one(self) -> float:
        """A stored 1, in the units of `read_image`."""
        return self.unit or float(to_float(np.ones((), self.pages.dtype)))

    def times(self, gain: float) -> "Pixels":
        if gain == 1:
            return self
        return Pixels(to_present(self.pages, self.nodata) * np.float32(gain), self.stains, unit=gain * self.one)

    @property
    def channels(self) -> Channels:
        return Channels(self.pages.shape[1], self.stains)


class Contents(NamedTuple):
    images: Pixels
    targets: Pixels | None = None
    labels: Array | None = None  # for each page: a class, or (*space) of them

    @property
    def arrays(self) -> list[Array]:
        return [
            each for each in (self.images.pages, self.targets and self.targets.pages, self.labels) if each is not None
        ]


@dataclass(frozen=True)
class Survey:
    shape: Dims
    nbytes: int
    checksum: int
    channels: Channels
    nodata: float | None
    dtypes: tuple[np.dtype[Any], np.dtype[Any]]  # of the images and the targets
    levels: Levels
    target_levels: Levels  # of the images themselves, if there are no targets
    classes: list[Array]  # those on each page
    units: tuple[Units, Units]  # of the images and the targets


class Collection:
    """Making one reads every file, so that a bad one is met at once. Its error goes to `failures`, if that is given."""

    def __init__(
        self,
        sources: Sequence[Source],
        read: Callable[[Source], Contents],
        show: bool = True,
        failures: list[Error] | None = None,
    ) -> None:
        from cachetools import LRUCache  # here, so that `doctor` runs where it is missing

        self._read, self._failures, self._lock = read, failures, threading.Lock()
        self.cache_bytes = CACHE_BYTES
        # A batch may span two files, so two always fit.
        self._cache = LRUCache[Source, Contents](CACHE_BYTES, lambda each: min(_nbytes(each), CACHE_BYTES // 2))
        self._gains: dict[Source, list[float]] = {}  # on the images and the targets
        self.sources: list[Source] = []
        self.surveys: list[Survey] = []
        with progress_bar("reading", len(sources), show) as advance:
            for source, survey in zip(sources, map_ahead(self._survey, sources, READERS), strict=True):
                if survey:
                    self.sources.append(source)
                    self.surveys.append(survey)
                advance(source.path.name)
        if failures and not self.sources:
            raise failures.pop()

    def __getitem__(self, index: int) -> Contents:
        source = self.sources[index]
        with self._lock:
            if contents := self._cache.get(source):
                return contents
        contents = self._load(source)
        if _checksum(contents) != self.surveys[index].checksum:
            raise FileError(f"{source.path} changed while it was in use. Restore it, or start anew.")
        return contents

    @cached_property
    def images(self) -> Array:
        """(images, 2): the source and the page of each."""
        return np.array([(index, page) for index, each in enumerate(self.surveys) for page in range(each.shape[0])])

    @cached_property
    def sizes(self) -> Array:
        """(sources, rank): the size of each one's pages."""
        return np.array([survey.shape[2:] for survey in self.surveys])

    @property
    def checksum(self) -> int:
        return zlib.crc32(np.array([survey.checksum for survey in self.surveys], "<u4").tobytes())

    def usual_units(self) -> list[Units]:
        """Those of the images and the targets, in the files of the commonest types."""
        dtypes = statistics.mode(survey.dtypes for survey in self.surveys)
        usual = [survey.units for survey in self.surveys if survey.dtypes == dtypes]
        return list(map(statistics.median_high, zip(*usual, strict=True)))

    def convert(self, wanted: Sequence[Units]) -> list[Path]:
        """From now on, scale the files that are like `wanted` only in their stored values. Gives those."""
        parts = defaultdict(list)
        for source, survey in zip(self.sources, self.surveys, strict=True):
            parts[source.path].append(survey.units)
        own = {path: [max(side) for side in zip(*units, strict=True)] for path, units in parts.items()}
        for index, source in enumerate(self.sources):
            if (gains := list(map(Units.gain_for, wanted, own[source.path]))) != [1, 1]:
                self._gains[source] = gains
                if survey_ := self._survey(source):
                    self.surveys[index] = replace(survey_, dtypes=self.surveys[index].dtypes)
        return list(dict.fromkeys(source.path for source in self._gains))

    def _load(self, source: Source) -> Contents:
        images, targets, labels = self._read(source)
        gains = self._gains.get(source, [1, 1])
        contents = Contents(images.times(gains[0]), targets and targets.times(gains[1]), labels)
        with self._lock:
            self._cache[source] = contents
        return contents

    def _survey(self, source: Source) -> Survey | None:
        try:
            images, targets, labels = contents = self._load(source)
            with blaming(str(source.partner)):
                (targets or images).channels.require_convertible(images.channels)
        except Error as error:
            if self._failures is None:
                raise
            self._failures.append(error)
            return None
        levels = [Levels.of(each.pages, each.nodata) for each in (images, targets) if each]
        classes = (
            [] if labels is None else [np.atleast_1d(each) if each.ndim < 2 else distinct(each) for each in labels]
        )
        dtypes = images.pages.dtype, (targets or images).pages.dtype
        units = Units(images.one, levels[0].peak), Units((targets or images).one, levels[-1].peak)
        facts = images.channels, images.nodata, dtypes, levels[0], levels[-1], classes, units
        return Survey(images.pages.shape, _nbytes(contents), _checksum(contents), *facts)


def _nbytes(contents: Contents) -> int:
    return sum(array.nbytes for array in contents.arrays)


def _checksum(contents: Contents) -> int:
    checksum = 0
    for array in contents.arrays:
        checksum = zlib.crc32(array.ravel("K").data, checksum)
    return checksum
