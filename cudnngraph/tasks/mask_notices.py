"""Masks whose values seem to mean something other than classes. Only their maker knows, so each gets a warning."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from ..data.masks import MaskCoding
from ..interchange.arrays import Array

MANY_VALUES = 8
MOST_TOPS = 2.5  # for each value in a mask of objects: a round one has one, and a ragged one a few
STROKE_REACH = 4  # hardly any pixel of a stroke has marked ones this far off on all sides
VOID = "255"


def warn_of_other_meanings(coding: MaskCoding, pages: Iterable[Array]) -> None:
    """`pages` are some masks, as class indices."""
    planes = (page if page.ndim == 2 else max(page, key=np.count_nonzero) for page in pages)
    names, marked = coding.names, [plane for plane in planes if plane.any()]
    if len(names) < 3 or not marked:
        return
    if _are_numbered_objects(marked, len(names)):
        notice = (
            f"the masks look like numbered objects (instance labels), but each of the {len(names)} numbers is trained "
            "as a class of its own. Use `train instances`; or, to segment them all as one class, save mask > 0."
        )
    elif coding.ignore is None and names[-1] == VOID and names[-2].isdigit() and int(names[-2]) < 2 * len(names):
        notice = f"{VOID} is trained as a class. If it marks pixels that are not labelled, pass --ignore {VOID}."
    elif coding.ignore is None and _are_scribbles(marked):
        notice = f"the masks look like scribbles. If {names[0]} means not labelled, pass --ignore '{names[0]}'."
    else:
        return
    warnings.warn(notice, stacklevel=1)


def _are_numbered_objects(pages: Sequence[Array], classes: int) -> bool:
    """Each value is one patch. They are many, or each mask counts up from 1 to a number of its own."""
    counts, tops = [len(np.unique(page)) - 1 for page in pages], 0
    for page in pages:
        framed = np.pad(page, 1)
        earlier = (framed[:-2, :-2], framed[:-2, 1:-1], framed[:-2, 2:], framed[1:-1, :-2])
        tops += int(np.all([page != other for other in (0 * page, *earlier)], axis=0).sum())
    counted = len(set(counts)) > 2 and all(page.max() == count for page, count in zip(pages, counts, strict=True))
    return (classes > MANY_VALUES or counted) and tops <= MOST_TOPS * sum(counts)


def _are_scribbles(pages: Sequence[Array]) -> bool:
    """Little is marked, and all of it is thin."""
    marked = deep = 0
    for page in pages:
        around = [np.roll(page, way * STROKE_REACH, axis) for axis in (0, 1) for way in (1, -1)]
        marked += int(np.count_nonzero(page))
        deep += int(np.all([page, *around], axis=0).sum())
    return marked < 0.25 * sum(page.size for page in pages) and deep < 0.03 * marked
