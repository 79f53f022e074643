"""Slightly tilted and stretched copies of labelled pages, so that a few pages are not learned by heart."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..interchange.arrays import Array
from .crops import Crops, Pages, Window

TILT, STRETCH = 0.15, 0.1  # the most: in radians, and as a share
MOST_COPIES, MOST_ELEMENTS = 16, 2**26  # with the originals. More pixels than that have variety enough
SLAB = 2**16  # pixels that are warped at once


class Warps:
    """`pages` has the originals first, and then each set of copies. A page's last plane holds its labels.

    `pixel` is the size of a pixel along each axis. An axis that is not `fine` is left as it is.
    """

    def __init__(self, originals: Pages, planes: int, pixel: Sequence[float], fine: Sequence[bool]) -> None:
        self._originals, (self._count, rank) = originals, originals.sizes.shape
        copies = int(np.clip(MOST_ELEMENTS // (planes * originals.sizes.prod(axis=1).sum()), 1, MOST_COPIES))
        self.pages = Pages(np.tile(originals.sizes, (copies, 1)), self._planes, copies)
        lots = np.random.default_rng(0).uniform(-1, 1, (copies * self._count, rank, rank))
        lots[: self._count] = 0
        tilts = TILT * np.triu(lots, 1)
        changes = (tilts - tilts.swapaxes(1, 2) + STRETCH * lots * np.eye(rank)) * np.outer(fine, fine)
        # From a place in the copy to that in the original, both counted from the page's centre.
        self._maps = np.eye(rank) + changes * np.outer(np.reciprocal(pixel, dtype=float), pixel)

    def moved(self, crops: Crops, where: Array) -> Crops:
        """With those that `where` marks cut from a copy, by lot, around the same part of the scene."""
        tickets, sizes = crops.tickets, self.pages.sizes[crops.tickets.images]
        pages = tickets.images + self._count * (where * tickets.uniform("copy") * self.pages.copies).astype(int)
        room = sizes - crops.size
        origins = np.linalg.solve(self._maps[pages], (crops.origins - room / 2)[..., None])[..., 0] + room / 2
        origins = np.rint(origins).astype(int).clip(0, room.clip(0))
        return replace(crops, tickets=replace(tickets, images=pages), origins=origins)

    def _planes(self, page: int, window: Window) -> Array:
        if page < self._count:
            return self._originals.planes(page, window)
        first, *others = (np.arange(each.start, each.stop) for each in window)
        slabs = np.array_split(first, min(len(first), -(-len(first) * math.prod(map(len, others)) // SLAB)))
        return np.concatenate([self._warped(page, np.ix_(slab, *others)) for slab in slabs], axis=1)

    def _warped(self, page: int, grid: Sequence[Array]) -> Array:
        """Pixels are interpolated, and labels take a weighted vote. Beyond its edge, the original is mirrored."""
        lasts, window, ends = (self.pages.sizes[page] - 1).tolist(), [], []
        for row, last in zip(self._maps[page], lasts, strict=True):
            terms = (np.float32(part * (each - end / 2)) for part, each, end in zip(row, grid, lasts, strict=True))
            place = (last - np.abs(last - np.abs(sum(terms, np.float32(last / 2))))).clip(0, last)
            low, high = np.floor(place), np.ceil(place)
            window.append(slice(start := int(low.min()), int(high.max()) + 1))
            ends.append([(low.astype(int) - start, 1 - (place - low)), (high.astype(int) - start, place - low)])
        part = self._originals.planes(page % self._count, tuple(window))
        flat, values, weights = part.reshape(len(part), -1), [], []
        for corner in itertools.product(*ends):
            indices, shares = zip(*corner, strict=True)
            values.append(flat.take(np.ravel_multi_index(indices, part.shape[1:]), axis=1))
            weights.append(math.prod(shares))
        pixels = sum(weight * each[:-1] for weight, each in zip(weights, values, strict=True))
        return np.concatenate([pixels, _vote(np.array([each[-1] for each in values]), np.array(weights))[None]])


def _vote(labels: Array, weights: Array) -> Array:
    """Both are (voters, *space)."""
    winners, split = labels[0].copy(), (labels != labels[0]).any(axis=0)
    labels, weights = labels[:, split], weights[:, split]
    support = sum(weight * (labels == label) for label, weight in zip(labels, weights, strict=True))
    winners[split] = np.take_along_axis(labels, np.argmax(support, axis=0)[None], axis=0)[0]
    return np.asarray(winners)
