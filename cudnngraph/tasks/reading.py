"""Images and masks as the tasks take them: under the axes that a user names, and a part of a large stack at a time."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import Error, ShapeError
from ..core.lazy import cached_property
from ..core.wording import show_dims, show_names
from ..data import lengths
from ..data.channels import Channels
from ..data.collection import Contents, Pixels, Source
from ..data.image_files import NIFTI, TIFF, open_raster, stored_format, with_axes
from ..data.images import shown, to_present
from ..data.mask_files import MaskFile, mask_in
from ..data.raster import ROLES, Raster
from ..interchange.arrays import Array
from ..system.files import as_path
from . import placement

PART_BYTES = 2**27  # of a stack, read at once
LEAST_SLAB = 64  # planes
PLANES = {way: plane for ways, plane in (("LR", "sagittal"), ("AP", "coronal"), ("IS", "axial")) for way in ways}


@dataclass(frozen=True)
class Image:
    """An open image: one file, or one for each channel."""

    files: Sequence[Raster]
    volumes: bool = False  # a network takes its planes along Z together

    @property
    def raster(self) -> Raster:
        """The record of the first file, as its pixels are given: with no palette, and in at least 8 bits."""
        first = self.files[0]
        if (palette := _palette(first)) is not None:
            return first.with_channels(palette.shape[1], palette=None)
        return replace(first, dtype=np.dtype(np.uint8)) if first.dtype == bool else first

    @property
    def channels(self) -> Channels:
        return Channels(
            sum(Image([file]).raster.dims[1] for file in self.files), len(self.files) > 1 or self.raster.stains
        )

    @cached_property
    def samples(self) -> list[range]:
        """The pages that go through a network together."""
        raster, count = self.files[0], self.files[0].dims[0]
        if not self.volumes:
            return [range(page, page + 1) for page in range(count)]
        paging = [each for each in zip(raster.axes, raster.shape, strict=True) if each[0] not in ROLES and each[1] > 1]
        letters = "".join(axis for axis, _ in paging)
        if (at := letters.find("Z") if "Z" in letters else max(map(letters.rfind, "IQ"))) < 0:
            raise ShapeError(f"{raster.path} has no planes along Z, and the network is 3-D. If it has, pass --axes.")
        depth, step = paging[at][1], math.prod(size for _, size in paging[at + 1 :])
        return [range(first, first + depth * step, step) for first in range(count) if first // step % depth == 0]

    @property
    def voxel(self) -> tuple[float, ...] | None:
        first = self.files[0]
        sizes = tuple(lengths.comparable(first.scale.get(axis, 0), first.unit) for axis in "ZYX")
        return sizes if self.volumes and all(0 < size < math.inf for size in sizes) else None

    def pixels(self, pages: range | None = None) -> Pixels:
        """Those pages, or what they make: a part of one volume, or whole ones in a row."""
        if not self.volumes:
            return self._planes(pages)
        depth, planes = len(self.samples[0]), self._planes(pages)
        volumes = planes.pages.reshape(max(1, len(planes.pages) // depth), -1, *planes.pages.shape[1:])
        return planes._replace(pages=np.ascontiguousarray(volumes.swapaxes(1, 2)))

    def page(self, number: int) -> Pixels:
        return self._planes(range(number, number + 1))

    def _planes(self, pages: range | None) -> Pixels:
        parts = [shown(file.pages(pages), _palette(file)) for file in self.files]
        if len(parts) == 1:
            return Pixels(parts[0], self.channels.stains, self.files[0].nodata)
        floats = [to_present(part, file.nodata) for part, file in zip(parts, self.files, strict=True)]
        return Pixels(np.concatenate(floats, axis=1), stains=True, unit=Pixels(parts[0]).one)


class Reader:
    """`axes` hold for every image. `usual` ones, such as a model was trained with, hold where a file names none,
    and where a NIfTI needs them for its channels.

    With `upright` or `volumes`, each NIfTI volume is turned to `orientation`, or else to that of the first. With
    `volumes`, a source is read as volumes, and with `slabs` a large one becomes several.
    """

    def __init__(
        self,
        axes: str | None = None,
        usual: str | None = None,
        upright: bool = False,
        orientation: str | None = None,
        volumes: bool = False,
        slabs: bool = False,
    ) -> None:
        self.volumes, self._slabs = volumes, slabs
        self._axes, self._usual, self._upright, self._orientation = axes, usual, upright, orientation
        self._noted: set[str] = set()

    @contextmanager
    def open(self, source: Source, over: Raster | None = None) -> Iterator[Image]:
        """`over` is the image that this one is a version of."""
        with ExitStack() as stack:
            paths = (source.path, *source.more_channels)
            first, *more = (stack.enter_context(open_raster(as_path(path))) for path in paths)
            first = placement.laid_over(first, over) if over else self._oriented(first)
            files = [self._named(each) for each in (first, *(placement.laid_over(each, first) for each in more))]
            for other in files[1:]:
                _require_same_size(files[0], other)
            yield Image(files, self.volumes)

    def images(self, source: Source) -> Contents:
        """An image, with its clean version if it has one."""
        with self.open(source) as image:
            if not source.partner:
                return Contents(image.pixels(source.pages))
            with self.open(Source(source.partner), image.raster) as clean:
                _require_same_size(image.raster, clean.raster)
                return Contents(image.pixels(source.pages), clean.pixels(source.pages))

    def masked(self, source: Source) -> tuple[Pixels, MaskFile]:
        with self.open(source) as image, self._open_mask(source, image.raster) as mask:
            _require_same_size(image.raster, mask)
            pixels, file = image.pixels(source.pages), mask_in(mask, source.pages)
            return pixels, replace(file, codes=file.codes.reshape(len(pixels.pages), *pixels.pages.shape[2:]))

    def mask(self, source: Source) -> MaskFile:
        with self._open_mask(source) as mask:
            if not (source.pages or mask.assumed):  # or else it depends on the image
                return mask_in(mask)
        return self.masked(source)[1]

    def in_parts(self, sources: Iterable[Source]) -> list[Source]:
        """With each large stack as several sources. Whatever is wrong with a file shows when it is read."""
        parts = []
        for source in sources:
            cut: list[range] = []
            with suppress(Error):
                if stored_format(source.path) in (TIFF, NIFTI):
                    with self.open(source) as image:
                        source, cut = source._replace(voxel=image.voxel), self._parts(image)
            parts += [source._replace(pages=pages) for pages in cut] if len(cut) > 1 else [source]
        return parts

    def _parts(self, image: Image) -> list[range]:
        pages, *page = image.raster.dims
        step = max(1, PART_BYTES // (math.prod(page) * image.raster.dtype.itemsize))
        depth = len(image.samples[0])
        if step >= depth and image.samples[0].step == 1:  # small volumes go together, since each part opens the file
            step -= step % depth
            return [range(pages)[start : start + step] for start in range(0, pages, step)]
        count = -(-depth // max(step, LEAST_SLAB)) if self._slabs else 1
        return [each[depth * n // count : depth * (n + 1) // count] for each in image.samples for n in range(count)]

    @contextmanager
    def _open_mask(self, source: Source, over: Raster | None = None) -> Iterator[Raster]:
        """A mask has its image's axes, usually without the channels."""
        assert source.partner
        with open_raster(as_path(source.partner)) as mask:
            mask = placement.laid_over(mask, over) if over else mask
            if axes := self._axes or (self._usual if mask.assumed else None):
                plain = axes.replace("C", "")
                for choice in (plain + "C" if mask.axes.endswith("S") else axes, plain):
                    with suppress(ShapeError):
                        mask = with_axes(mask, choice)
            if over and mask.assumed and len(mask.shape) == 3 and mask.dims[0] != over.dims[0]:
                # Its planes are what the image leaves them to be: its pages, or a channel for each class.
                mask = with_axes(mask, re.sub("[^YX]", "Z" if over.dims[0] > 1 else "C", mask.axes))
            yield mask

    def _oriented(self, raster: Raster) -> Raster:
        own = placement.orientation(raster)
        wanted = self._orientation = own if self._orientation is None else self._orientation
        if not (self._axes or "XYZ").startswith("XYZ"):  # then it is no volume
            return raster
        if self._upright or self.volumes:
            return placement.turned(raster, wanted)
        if own and wanted and PLANES[own[2]] != PLANES[wanted[2]] and own not in self._noted:
            self._noted.add(own)
            warnings.warn(
                f"{raster.path} is stored in {PLANES[own[2]]} slices, and training began on {PLANES[wanted[2]]} ones. "
                "It is taken as it is stored, and so are others like it. Training with --upright turns all alike.",
                stacklevel=1,
            )
        return raster

    def _named(self, raster: Raster) -> Raster:
        unsure = raster.assumed or (raster.form == "nifti" and self._usual == "XYZC")  # it calls a fourth axis time
        if self._axes or (unsure and self._usual and len(self._usual) == len(raster.shape)):
            return with_axes(raster, self._axes or self._usual or "")
        if raster.assumed and raster.axes not in self._noted:
            self._noted.add(raster.axes)
            pages, channels, *size = raster.dims
            warnings.warn(
                f"{raster.path} holds {show_dims(raster.shape)} values, and does not name its axes. It is taken "
                f"as {pages} page{'s' * (pages > 1)} of {show_dims(size)} pixels with {channels} "
                f"channel{'s' * (channels > 1)}, and so are others like it. If that is wrong, pass --axes.",
                stacklevel=1,
            )
        return raster


def orientation_in(sources: Iterable[Source]) -> str | None:
    """That of the first NIfTI volume."""
    for path in (source.path for source in sources if stored_format(source.path) is NIFTI):
        with open_raster(path) as raster:
            if found := placement.orientation(raster):
                return found
    return None


def note_converted(paths: Sequence[Path]) -> None:
    if paths:
        warnings.warn(
            f"another pixel type than the model learned from, so it was scaled to match by its stored values: "
            f"{show_names(map(str, paths), 5)}",
            stacklevel=1,
        )


def _palette(raster: Raster) -> Array | None:
    """A palette of greys gives one channel."""
    palette = raster.palette
    if palette is None or np.ptp(palette[:, :3], axis=1).any():
        return palette
    return np.delete(palette, [1, 2], axis=1)


def _require_same_size(image: Raster, other: Raster) -> None:
    sizes = [(each.dims[0], *each.dims[2:]) for each in (image, other)]
    if sizes[0] != sizes[1]:
        ours, theirs = (f"{w}x{h}" + (f" with {pages} pages" if pages > 1 else "") for pages, h, w in sizes)
        remedy = ", or name their axes with --axes" * (sizes[0][0] != sizes[1][0])
        raise ShapeError(f"{image.path} is {ours}, but {other.path} is {theirs}. Give them the same size{remedy}.")
