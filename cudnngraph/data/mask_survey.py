"""Going through a folder of masks to learn how they code their classes."""

import warnings
from pathlib import Path

import numpy as np

from ..core.errors import ArgumentError, FormatError
from ..core.flags import Flag
from ..core.wording import show_names
from ..interchange.arrays import Array
from .mask_files import GREY_TO_COLOUR, MaskFile, pack_colours

MAX_CLASSES = 256
FEW_CODES = 12  # so few in a lossless file are never taken for blur
SOLID_SHARE = 0.25  # a class has at least this share of pixels that equal their neighbours to the right and below
FULL = (1, 255, 65535)  # the ways to say "yes" in a binary mask


class Kind(Flag):
    GREY = "grey"
    PALETTE = "palette"
    COLOUR = "colour"


class Survey:
    """Files may be read by value (grey levels and indices) or by colour. It keeps both until all have been seen."""

    def __init__(self, ignore: int | None) -> None:
        self._ignore = ignore
        self._nodata: set[int | None] = set()
        self._sets: dict[frozenset[int], Path] = {}  # of the values that occur together
        self._first: Path | None = None
        self._values: set[int] = set()
        self._colours: set[int] = set()
        self._dtypes: set[str] = set()
        self._palette: list[int] = []
        self._used: dict[int, int] = {}  # the colour of each palette index that occurs
        self._all_rgb = True
        self._needs_colour: Path | None = None  # a file whose values say nothing
        self._needs_value: Path | None = None  # a file whose colours do not tell its classes apart

    def add(self, file: MaskFile) -> None:
        require_flat_regions(file)
        values, colours = file.distinct.tolist(), file.distinct_colours().tolist()
        self._nodata.add(file.nodata)
        self._first = self._first or file.path
        self._sets.setdefault(frozenset(values), file.path)
        self._values.update(values)
        self._colours.update(colours)
        self._dtypes.add(file.dtype)
        self._all_rgb &= file.rgb and file.dtype == "uint8"
        if file.palette is not None:
            self._palette += pack_colours(file.palette.T).tolist()[len(self._palette) : 256]
            changed = [self._used.setdefault(index, each) != each for index, each in zip(values, colours, strict=True)]
            if any(changed) and not file.palette_is_a_table:
                self._needs_colour = file.path
        if file.coloured:
            self._needs_colour = file.path
        if -1 in colours or len(set(colours)) < len(colours):
            self._needs_value = file.path
        if len(self._colours if self._needs_colour else self._values) > MAX_CLASSES:
            raise FormatError(
                f"with {file.path} the masks hold over {MAX_CLASSES} different values. "
                "Give each class one value, not each object: save mask > 0, or use `train instances`."
            )

    def conclusion(self) -> tuple[Kind, tuple[int, ...], str, tuple[int, ...]]:
        """The fields of a `MaskCoding`."""
        if self._first is None:
            raise ArgumentError("there are no masks to find the classes in.")
        if self._needs_colour and self._needs_value:
            raise FormatError(
                f"{self._needs_colour} tells its classes by colour, and {self._needs_value} by value. "
                "Save all the masks in one way."
            )
        # With a palette of black and white beside greys of 0 and 255, the indices would make a third class.
        fewer_colours = len(self._colours) < len(self._values) and not self._needs_value
        by_colour = self._needs_colour or self._all_rgb or fewer_colours
        codes = tuple(sorted(self._colours if by_colour else self._values))
        if self._needs_colour and self._palette and len(self._colours) > len(self._values):
            warnings.warn(
                f"{self._needs_colour} has other colours for the same indices, and the classes go by colour. "
                "If the indices are the classes, save the masks without their palettes.",
                stacklevel=1,
            )
        greys = by_colour and not any(code % GREY_TO_COLOUR for code in codes)
        codes = self._classes(codes, [code & 255 for code in codes] if greys else list(codes))
        if len(codes) < 2:
            raise FormatError(
                f"every pixel of every mask, such as {self._first}, has the same value or is ignored, so there is "
                "only one class. Check that these are the masks, and that they mark something."
            )
        if by_colour and (self._all_rgb or any(code % GREY_TO_COLOUR for code in codes)):
            return Kind.COLOUR, codes, "uint8", ()
        if by_colour:
            return Kind.GREY, tuple(code & 255 for code in codes), "uint8", ()
        if self._palette and codes[0] >= 0 and codes[-1] < 256:
            padded = self._palette + [0] * (codes[-1] + 1 - len(self._palette))
            return Kind.PALETTE, codes, "uint8", tuple(self._used.get(*entry) for entry in enumerate(padded))
        dtype = np.result_type(*self._dtypes).name
        return Kind.GREY, codes, "float32" if dtype == "float16" else dtype, ()

    def _classes(self, codes: tuple[int, ...], names: list[int]) -> tuple[int, ...]:
        """Without what is ignored or nodata, and with one coding of a binary mask. A user sees `codes` as `names`."""
        if self._ignore is not None and self._ignore not in names:
            raise ArgumentError(
                f"no mask holds {self._ignore}, the value of --ignore. They hold {show_names(map(str, names))}."
            )
        kept = {name: code for name, code in zip(names, codes, strict=True) if name != self._ignore}
        if len(labelled := {name: code for name, code in kept.items() if name not in self._nodata}) > 1:
            kept = labelled
        marks = [each & kept.keys() - {0} if set(names) == self._values else each - {0} for each in self._sets]
        if len(kept) > 2 and set(kept) <= {0, *FULL} and 0 in kept and max(map(len, marks)) == 1:
            shown = " and ".join(str(name) for name in kept if name)
            warnings.warn(
                f"the masks code one thing in two ways, as {shown}. They are taken as one class.", stacklevel=1
            )
            return kept[0], kept[max(kept)]
        low, high = ([each for each in marks if each and side(each)] for side in (_are_counted, _are_greys))
        if low and high and len(low) + len(high) == sum(map(bool, marks)) and set(names) == self._values:
            warnings.warn(
                f"some masks hold {sorted(low[0])} and others {sorted(high[0])}, but none holds "
                "both. They are taken as different classes. If they are two codings of one thing, save them in one.",
                stacklevel=1,
            )
        return tuple(kept.values())


def _are_counted(values: frozenset[int]) -> bool:
    return max(values) < 32


def _are_greys(values: frozenset[int]) -> bool:
    return min(values) >= 32


def require_flat_regions(file: MaskFile) -> None:
    """Classes come in patches, or as spots and lines on 0. A photograph or a blurred edge has scattered values."""
    count, codes = len(file.distinct), file.codes
    if count <= (2 if file.lossy else FEW_CODES):
        return
    inner = codes[..., :-1, :-1]
    solid = (inner == codes[..., :-1, 1:]) & (inner == codes[..., 1:, :-1])
    if not file.lossy:  # JPEG leaves lone specks
        solid |= ~_touching(codes)[..., :-1, :-1]
    places = np.searchsorted(file.distinct, inner)
    solid_pixels, pixels = (np.bincount(each, minlength=count) for each in (places[solid], places.ravel()))
    if 2 * np.count_nonzero(solid_pixels <= SOLID_SHARE * pixels) >= count:
        cause = "JPEG has blurred it" if file.lossy else "it is a photograph, or a mask that was blurred or resized"
        raise FormatError(
            f"{file.path} holds {count} different values, most of them scattered: {cause}. "
            "A mask has one exact value for each class. Check the folder, or threshold the masks and save them as PNG."
        )


def _touching(codes: Array) -> Array:
    """The pixels that have a neighbour of another value, with neither being 0."""
    touching, marked = np.zeros(codes.shape, bool), codes != 0
    for before, after in (np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :]):
        meet = (codes[before] != codes[after]) & marked[before] & marked[after]
        touching[before] |= meet
        touching[after] |= meet
    return touching
