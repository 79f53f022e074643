"""Numbered objects, in 2-D or 3-D: to and from the three classes that a network learns, and how two sets match."""

import numpy as np

from ..interchange.arrays import Array

BACKGROUND, INSIDE, BORDER, UNLABELLED = range(4)
BORDER_SHARE, WIDEST_BORDER = 0.2, 4  # of an object's radius, and in pixels
LEAST_SEED = 3  # pixels
# The loss weighs the background least, so a little of it is enough. A doubtful inside would join two objects.
SURE_BACKGROUND, SURE_INSIDE = 0.2, 0.8


def components(mask: Array) -> Array:
    """Numbers from 1 for the parts of a boolean mask that are joined by their faces, in the order of their pixels."""
    starts = mask.copy()
    starts[..., 1:] &= ~mask[..., :-1]
    runs = np.cumsum(starts, dtype=np.int32).reshape(mask.shape)  # along the last axis
    runs *= mask
    links = []
    for before, after in map(_neighbours, range(mask.ndim - 1)):
        meet = mask[before] & mask[after] & (starts[before] | starts[after])
        links.append([runs[before][meet], runs[after][meet]])
    pairs, roots = np.concatenate(links, axis=1), np.arange(runs.max() + 1, dtype=np.int32)
    while (pairs := pairs[:, pairs[0] != pairs[1]]).size:
        np.minimum.at(roots, pairs.max(axis=0), pairs.min(axis=0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
        pairs = roots[pairs]
    return np.asarray((np.cumsum(roots == np.arange(len(roots)), dtype=np.int32) - 1)[roots][runs])


def as_classes(objects: Array, coarse: tuple[bool, ...]) -> Array:
    """`objects` count from 1, with -1 for what is not labelled. Each gets a border that suits its size.

    Along a `coarse` axis, one step is so far that only another object makes a border.
    """
    inside, numbers = objects > 0, objects.clip(0)
    areas = np.bincount(numbers.ravel())
    radii = (areas / (np.pi if objects.ndim == 2 else 4)) ** (1 / objects.ndim)
    widths = np.rint(BORDER_SHARE * radii).clip(1, WIDEST_BORDER)
    for depth in range(int(widths[1:].max(initial=0))):
        peeled = np.zeros_like(inside)
        for axis in (axis for axis in range(objects.ndim) if not (coarse[axis] and depth)):
            for own, other in (_neighbours(axis), _neighbours(axis)[::-1]):
                apart = (objects[own] != objects[other]) & (objects[other] >= int(coarse[axis]))
                peeled[own] |= ~inside[other] & (objects[other] > 0) if depth else apart
        left = np.bincount(numbers[inside & ~peeled], minlength=len(areas))
        inside &= ~(peeled & ((widths > depth) & (left >= LEAST_SEED))[numbers])
    classes = np.where(objects > 0, np.uint8(BORDER), np.uint8(BACKGROUND))
    classes[inside], classes[objects < 0] = INSIDE, UNLABELLED
    return classes


def decided(shares: Array) -> Array:
    """The class of each pixel, from the probabilities of the three."""
    return np.select([shares[BACKGROUND] > SURE_BACKGROUND, shares[INSIDE] > SURE_INSIDE], [BACKGROUND, INSIDE], BORDER)


def from_classes(classes: Array, least: int = 1) -> Array:
    """Each inside grows over the border around it. So does a border alone, and what stays under `least` pixels goes."""
    objects = np.pad(_without_small(components(classes == INSIDE), LEAST_SEED), 1)
    free = np.pad((classes == INSIDE) | (classes == BORDER), 1) & (objects == 0)
    numbers, open_, front = objects.ravel(), free.ravel(), np.flatnonzero(objects)
    steps = [way * stride // objects.itemsize for stride in objects.strides[::-1] for way in (1, -1)]
    while front.size:
        reached = []
        for step in steps:
            reached.append(new := front[open_[front + step]] + step)
            numbers[new], open_[new] = numbers[new - step], False
        front = np.concatenate(reached)
    objects[free] = components(free)[free] + objects.max()
    return _without_small(objects[(slice(1, -1),) * objects.ndim], least)


def best_overlaps(truth: Array, found: Array) -> tuple[Array, Array]:
    """For each number of each, the largest IoU with an object of the other. It is NaN for 0, and for unused numbers."""
    areas = [np.bincount(each.ravel()) for each in (truth, found)]
    both = (truth > 0) & (found > 0)
    codes, shared = np.unique(truth[both].astype(np.int64) * len(areas[1]) + found[both], return_counts=True)
    pairs = np.divmod(codes, len(areas[1]))
    ious, best = shared / (areas[0][pairs[0]] + areas[1][pairs[1]] - shared), []
    for sizes, numbers in zip(areas, pairs, strict=True):
        best.append(np.where(sizes > 0, 0.0, np.nan))
        best[-1][0] = np.nan
        np.maximum.at(best[-1], numbers, ious)
    return best[0], best[1]


def _without_small(objects: Array, least: int) -> Array:
    kept = np.bincount(objects.ravel()) >= least
    kept[0] = False
    return np.asarray((np.cumsum(kept, dtype=np.int32) * kept)[objects])


def _neighbours(axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    others = (slice(None),) * axis
    return (*others, slice(None, -1)), (*others, slice(1, None))
