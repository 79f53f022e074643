"""Masks: which code stands for which class, and the way back."""

import colorsys
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, FormatError
from ..core.wording import show_names
from ..interchange.arrays import Array
from .mask_files import GREY_TO_COLOUR, MaskFile, read_mask_pages, unpack_colours
from .mask_survey import FULL, MAX_CLASSES, Kind, Survey
from .raster import Raster, blockwise, widened

GREY_DTYPES = ("bool", *(f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)), "float32", "float64")


def read_mask(path: str | os.PathLike[str]) -> Array:
    """Read a mask of one page as integer codes of (height, width).

    - A palette gives its indices, and colours give 0xRRGGBB.
    - Grey, or RGB in which every pixel is grey, gives the values. Fewer than 8 bits are widened, so one bit gives 0 and
      255.
    - Floats must be whole, or in a NIfTI within 0.05 of that. NaN gives -2^31.
    - A binary channel for each class gives 1 for the first, 2 for the second, 4 for the third and so on, and the sum
      where they overlap. Three channels of 8 bits count as colours. Two or four that hold only 0 and 1 are never taken
      to have alpha.
    - Alpha is dropped, with a warning if it marks what the colours do not. But if nothing else varies, or the whole
      image is clear, it is the mask.
    """
    codes = read_mask_pages(path).codes
    if len(codes) > 1:
        raise FormatError(f"{os.fspath(path)} is a stack of {len(codes)} pages. Save each mask as a file of its own.")
    return np.ascontiguousarray(codes[0], np.int32 if np.can_cast(codes.dtype, np.int32) else np.int64)


@dataclass(frozen=True)
class MaskCoding:
    kind: Kind
    codes: tuple[int, ...]  # rising, one for each class: grey values, palette indices or 0xRRGGBB
    dtype: str = "uint8"
    palette: tuple[int, ...] = ()  # 0xRRGGBB for each index
    ignore: int | None = None  # the value, index or 0xRRGGBB that means "not labelled"

    def __post_init__(self) -> None:
        checks.fields(
            self,
            kind=Kind.parse,
            ignore=checks.optional(lambda name, each: checks.integer(name, each, -(2**63), 2**64)),
        )
        if self.dtype not in (GREY_DTYPES if self.kind is Kind.GREY else ("uint8",)):
            raise ArgumentError(f"a {self.kind} mask cannot be {self.dtype!r}.")
        if self.kind is Kind.PALETTE or self.palette:
            checks.fields(self, palette=checks.several(lambda name, each: checks.integer(name, each, 0, 0xFFFFFF)))
        checks.fields(self, palette=lambda _, colours: tuple(colours or ()))
        checks.fields(self, codes=checks.several(lambda name, each: checks.integer(name, each, *self._code_range())))
        if not 2 <= len(self.codes) <= MAX_CLASSES or list(self.codes) != sorted(set(self.codes)):
            raise ArgumentError(f"codes must be 2 to {MAX_CLASSES} rising numbers, not {list(self.codes)}.")
        if len(self.palette) > 256 or (self.dtype == "bool" and self.codes != (0, 255)):
            raise ArgumentError("a palette has at most 256 colours, and one bit codes only 0 and 255.")

    @classmethod
    def of(cls, files: Iterable[MaskFile], ignore: int | None = None) -> Self:
        """The coding that these masks share. Only one of them is held at a time."""
        survey = Survey(ignore)
        for file in files:
            survey.add(file)
        return cls(*survey.conclusion(), ignore)

    @property
    def names(self) -> list[str]:
        if self.kind is not Kind.COLOUR:
            return [str(code) for code in self.codes]
        grey = all(code % GREY_TO_COLOUR == 0 for code in self.codes)
        return [str(code & 255) if grey else f"#{code:06x}" for code in self.codes]

    def labels(self, file: MaskFile) -> Array:
        """Class indices, (pages, height, width). The number of classes stands for an ignored pixel."""
        classes: dict[int | None, int] = {code: index for index, code in enumerate(self.codes)}
        full = [code * (GREY_TO_COLOUR if self.kind is Kind.COLOUR else 1) for code in FULL]
        if len(self.codes) == 2 and self.codes[0] == 0 and self.codes[1] in full:
            marks = set(file.distinct.tolist()) - {0, self.ignore, file.nodata}
            classes |= dict.fromkeys(full if len(marks) == 1 else (), 1)
        if file.nodata in file.distinct and file.nodata not in self.codes:
            classes[file.nodata] = len(self.codes)
        ignored = self.ignore
        if ignored is not None:
            grey = self.kind is Kind.COLOUR and ignored < 256 and ignored not in file.distinct_colours()
            classes[ignored * GREY_TO_COLOUR if grey else ignored] = len(self.codes)
        codes = min(self._readings(file), key=lambda reading: sum(code not in classes for code in reading))
        if unknown := [own for own, code in zip(file.distinct, codes, strict=True) if code not in classes]:
            shown = show_names(f"#{code:06x}" if file.coloured else str(code) for code in unknown)
            raise FormatError(
                f"{file.path} holds {shown}, but the classes are {show_names(self.names)}. "
                "Code it as the masks that the model learned from, or leave a value out with --ignore."
            )
        found = np.array([classes[code] for code in codes], np.min_scalar_type(max(classes.values())))
        if file.codes.dtype == np.uint8:  # the usual case, and several times faster than a search
            table = np.zeros(256, found.dtype)
            table[file.distinct] = found
            return blockwise(table.take, file.codes, found.dtype)
        return blockwise(lambda block: found[np.searchsorted(file.distinct, block)], file.codes, found.dtype)

    def result(self, image: Raster) -> tuple[Raster, Callable[[Array], Array]]:
        """The record of that image's mask, and a function from a page's `labels` to its pixels."""
        values = unpack_colours(self.codes).T if self.kind is Kind.COLOUR else np.array([self.codes]).astype(self.dtype)
        palette = unpack_colours(self.palette) if self.kind is Kind.PALETTE else None
        if image.form == "nifti" and self.kind is Kind.COLOUR:  # which has no colours
            values = np.array([self.codes], np.int32)
        if image.form != "plain":  # nor has any of the others a type of one bit
            values = widened(values)
        if image.form in ("imagej", "ome") and values.dtype.name not in ("uint8", "uint16", "float32"):
            values = values.astype(np.uint16 if 0 <= self.codes[0] <= self.codes[-1] < 2**16 else np.int32)
        raster = image.with_channels(len(values), dtype=values.dtype, palette=palette)
        # A missing pixel gets nodata where 0 is free for that, and else the first class.
        marked = image.nodata is not None and self.kind is not Kind.COLOUR and 0 not in self.codes
        values = np.column_stack([values, values[:, 0] * (not marked)])
        return replace(raster, nodata=0 if marked else None), lambda labels: np.stack(
            [blockwise(channel.take, labels, values.dtype) for channel in values]
        )

    def colours(self) -> Array:
        """(classes, 3) of uint8, for drawing: the masks' own where the eye can tell those apart."""
        if self.kind is Kind.PALETTE:
            own = unpack_colours(self.palette)[list(self.codes)]
        else:
            own = unpack_colours(
                self.codes if self.kind is Kind.COLOUR else np.clip(self.codes, 0, 255) * GREY_TO_COLOUR
            )
        gaps = np.abs(own[:, None].astype(int) - own).max(axis=-1)
        if gaps[np.triu_indices(len(own), 1)].min() >= 32:
            return own
        hues = (colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 255 - index % 3 * 40) for index in range(len(own) - 1))
        return np.array([(0, 0, 0), *hues]).astype(np.uint8)

    def to_json(self) -> dict[str, Any]:
        entry = {"kind": self.kind.value, "codes": list(self.codes), "dtype": self.dtype, "palette": list(self.palette)}
        return entry if self.ignore is None else entry | {"ignore": self.ignore}

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        try:
            return cls(**entry)
        except TypeError as error:  # which an ArgumentError is, too
            raise FormatError(f"the coding of the masks is damaged: {error} Use another copy of the model.") from error

    def _code_range(self) -> tuple[int, int]:
        if self.kind is not Kind.GREY:
            return 0, len(self.palette) - 1 if self.kind is Kind.PALETTE else 0xFFFFFF
        limits = np.iinfo("uint8" if self.dtype == "bool" else "int32" if "float" in self.dtype else self.dtype)
        return limits.min, limits.max

    def _readings(self, file: MaskFile) -> list[list[int | None]]:
        """What the file's distinct codes may stand for in this coding, the likeliest first."""
        colours = file.distinct_colours().tolist()
        if self.kind is Kind.COLOUR:
            return [colours]
        shown = [self.palette[code] if self.palette else code * GREY_TO_COLOUR for code in self.codes]
        looks = {colour: code for colour, code in zip(shown, self.codes, strict=True) if shown.count(colour) == 1}
        looks |= {self.ignore * GREY_TO_COLOUR: self.ignore} if self.ignore is not None and not self.palette else {}
        by_colour, by_value = [looks.get(colour) for colour in colours], file.distinct.tolist()
        if file.coloured:
            return [by_colour]
        # An optimiser may renumber a palette, and keeps only the look.
        renumbered = file.palette is not None and len(set(colours)) == len(colours) and not file.palette_is_a_table
        return [by_colour, by_value] if renumbered else [by_value, by_colour]
