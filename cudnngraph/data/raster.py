"""One record for an image file of any format: its pixels as they are stored, their axes, and what else it says."""

import errno
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike

from ..core.checks import Dims
from ..core.errors import Error, FileError, FormatError, OutOfMemoryError
from ..core.lazy import cached_property
from ..core.wording import show_dims
from ..interchange.arrays import Array
from ..system.extras import import_needed

MAX_VALUES = 2**31  # read at once
BLOCK = 2**18  # values converted at a time
MAKER = "cudnngraph"  # as the software that wrote a result
NOT_DAMAGE = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EIO, errno.EMFILE, errno.ESTALE)
ROLES = {"C": 1, "S": 1, "Y": 2, "X": 3}  # places in (pages, channels, height, width); any other axis counts pages


@dataclass(frozen=True)
class Raster:
    path: Path
    axes: str  # in stored order, from TZCYX; S for the samples of a pixel, and I or Q for an axis with no name
    shape: Dims
    dtype: np.dtype[Any]  # bool for one bit
    read_frame: Callable[[int], Array] = field(repr=False)  # one of `frames` equal parts of the stored array
    frames: int = 1
    form: str = "plain"  # of a result: "plain", "shaped", "imagej", "ome" or "nifti"
    details: Mapping[str, Any] = field(default_factory=dict)  # whatever else the writer of that form carries over
    scale: Mapping[str, float] = field(default_factory=dict)  # the size of a pixel, by axis
    unit: str = ""
    stains: bool = False  # the channels are measurements, and not grey or RGB with perhaps alpha
    palette: Array | None = None  # (entries, 3 or 4) of uint8, which the pixels index. Never a mere display table.
    legend: Array | None = None  # likewise, but the colours in which a map shows its values
    nodata: float | None = None
    lossy: bool = False
    assumed: bool = False  # the file does not say what its axes are
    maker: str = ""

    @cached_property
    def dims(self) -> Dims:
        """Pages, channels, height and width."""
        sizes = list(zip(self._roles, self.shape, strict=True))
        return tuple(math.prod(size for role, size in sizes if role == wanted) for wanted in range(4))

    @cached_property
    def stored(self) -> Array:
        """The whole array."""
        require_within_limit(self.path, self.dims)
        return self._stacked(np.arange(self.frames), self.shape)

    def page(self, number: int) -> Array:
        """(channels, height, width). Only the frames that hold it are read."""
        place, lead = self._place(number), self._frame_numbers.ndim
        if self._scattered or self.frames == 1:
            block = self.stored[place]
        else:
            require_within_limit(self.path, self.dims[1:])
            block = self._stacked(self._frame_numbers[place[:lead]])
        return block.transpose(self._order).reshape(self.dims[1:])

    def pages(self, numbers: range | None = None) -> Array:
        """(pages, channels, height, width): by default all. It need not be contiguous."""
        if numbers is None:
            return self.stored.transpose(self._order).reshape(self.dims)
        if len(numbers) == 1:
            return self.page(numbers[0])[None]
        return np.stack([self.page(number) for number in numbers])

    def with_channels(self, count: int, **changes: Any) -> Self:
        """The record of a grey or RGB result with the same pages, such as a mask."""
        kept = {index: axis for index, axis in enumerate(self.axes) if ROLES.get(axis) != 1}
        axes, shape = "".join(kept.values()), tuple(self.shape[index] for index in kept)
        axes, shape = (axes + "S", (*shape, count)) if count > 1 else (axes, shape)
        details = {key: value for key, value in self.details.items() if key != "channels"}
        return replace(self, axes=axes, shape=shape, details=details, stains=False, nodata=None, **changes)

    def with_stains(self, count: int, dtype: np.dtype[Any]) -> Self:
        """Likewise, of a result with so many measurements for each pixel."""
        grey = self.with_channels(1, dtype=dtype, palette=None)
        at = 0 if self.form == "nifti" else min(map(grey.axes.index, "YX"))
        axes, shape = f"{grey.axes[:at]}C{grey.axes[at:]}", (*grey.shape[:at], count, *grey.shape[at:])
        form = "shaped" if self.form == "plain" else self.form  # a plain TIFF could not name the axis
        return replace(grey, axes=axes, shape=shape, stains=True, form=form, assumed=False)

    def in_stored_order(self, pages: Iterable[Array]) -> Array:
        """The way back from `pages`."""
        whole = np.stack(list(pages)).reshape([self.shape[axis] for axis in self._order])
        return whole.transpose(np.argsort(self._order))

    def store(self, file: BinaryIO, parts: list[tuple[int, int]], dtype: np.dtype[Any], pages: Iterable[Array]) -> None:
        """Write each page to its places in the stored array, which lies in parts with those offsets and bytes."""
        lead, ends = min(map(self.axes.index, "YX")), np.cumsum([size for _, size in parts])
        in_order = [self.shape[axis] if self._roles[axis] else 1 for axis in self._order]
        blocks: Iterable[Array] = (page.reshape(in_order).transpose(np.argsort(self._order)) for page in pages)
        if self._counts_pages(lead):  # each page is spread over the whole file
            blocks, lead = [self.in_stored_order(pages)], 0
        planes = np.arange(math.prod(self.shape[:lead])).reshape(self.shape[:lead])
        for number, block in enumerate(blocks):
            for index, plane in np.ndenumerate(planes[self._place(number)[:lead]]):
                values = block[index]
                part = ends.searchsorted(start := plane * values.size * dtype.itemsize, "right")
                file.seek(sum(parts[part]) - ends[part] + start)
                for rows in row_bands(len(values), values[0].size):
                    file.write(values[rows].astype(dtype, copy=False).tobytes())

    @cached_property
    def _roles(self) -> list[int]:
        return [ROLES.get(axis, 0) for axis in self.axes]

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self.axes)), key=self._roles.__getitem__)

    @cached_property
    def _frame_numbers(self) -> Array:
        """Shaped as the leading axes, where frames divide the array so; else as nothing."""
        leads = (self.shape[:count] for count in range(len(self.shape)) if math.prod(self.shape[:count]) == self.frames)
        return np.arange(self.frames).reshape(lead) if (lead := next(leads, ())) else np.array(0)

    @cached_property
    def _scattered(self) -> bool:
        return self._counts_pages(self._frame_numbers.ndim) or self._frame_numbers.size < self.frames

    def _counts_pages(self, start: int) -> bool:
        return any(size > 1 and not role for role, size in zip(self._roles[start:], self.shape[start:], strict=True))

    def _place(self, number: int) -> tuple[slice, ...]:
        at = np.unravel_index(number, [1 if role else size for role, size in zip(self._roles, self.shape, strict=True)])
        return tuple(slice(None) if role else slice(i, i + 1) for role, i in zip(self._roles, at, strict=True))

    def _stacked(self, numbers: Array, shape: Dims | None = None) -> Array:
        shape = shape or (*numbers.shape, *self.shape[numbers.ndim :])
        with reading(self.path, "an image"):
            if numbers.size == 1:
                return self.read_frame(numbers.item()).reshape(shape).astype(self.dtype, copy=False)
            stack = np.empty(shape, self.dtype)
            for frame, number in zip(stack.reshape(numbers.size, -1), numbers.flat, strict=True):
                frame[...] = self.read_frame(int(number)).ravel()
            return stack


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever goes wrong. Decoders meet damage with exceptions of every type."""
    try:
        yield
    except Error:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{path} does not fit in memory. Cut it into smaller files.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in NOT_DAMAGE:
            raise FileError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
        reason = str(error).rstrip(".") or type(error).__name__
        raise FormatError(
            f"{path} is cut short, damaged or not {kind} ({reason}). Copy or export it again, or remove it."
        ) from error


def import_codec(module: str, path: Path) -> ModuleType:
    return import_needed(module, str(path), f"Run: pip install {module}")


def require_within_limit(path: Path, dims: Iterable[int]) -> None:
    """For the sizes in a header, before anything is allocated."""
    sizes = [int(size) for size in dims]
    if min(sizes, default=0) < 1:
        raise FormatError(f"{path} is empty: its header gives the size {sizes}. Export it again, or remove it.")
    if math.prod(sizes) > MAX_VALUES:
        raise FormatError(
            f"{path} claims {show_dims(sizes)} values, and the limit for one read is 2^31. "
            "If it is not damaged, cut it into smaller files."
        )


def widened(pixels: Array) -> Array:
    """With one-bit pixels as 0 and 255."""
    return pixels * np.uint8(255) if pixels.dtype == bool else pixels


def upright(pixels: Array, orientation: object) -> Array:
    """`orientation` is the tag that EXIF and TIFF share. Any value but 2 to 8 leaves the pixels as they are."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-1, -2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[..., ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[..., ::-1, :]
    return pixels


def row_bands(height: int, width: int) -> Iterator[slice]:
    rows = max(BLOCK // width, 1)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def blockwise(convert: Callable[[Array], Array], source: Array, dtype: DTypeLike) -> Array:
    """An elementwise conversion whose temporaries stay small, whatever the size and strides of `source`."""
    result = np.empty(source.shape, dtype)
    with np.nditer(
        [source, result], ["external_loop", "buffered", "zerosize_ok"], [["readonly"], ["writeonly"]], buffersize=BLOCK
    ) as blocks:
        for given, converted in blocks:
            converted[...] = convert(given)
    return result
