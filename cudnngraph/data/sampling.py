"""Which image each sample comes from, and which part of it: a function of the seed and the sample's number.

So a run resumes with no saved generator, and each rank prepares only its share.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.checks import Dims
from ..graph.cropping import FLIPS
from ..graph.random_numbers import uniform
from ..graph.site import name_hash
from ..interchange.arrays import Array
from .collection import Collection

VALIDATION_SHARE = 0.05
MOST_VALIDATION_IMAGES = 2000
MOST_VALIDATION_SHARE = 0.2  # with those that are there for the sake of a class
MOST_CROPS_A_PASS = 256  # of one image; training on these still takes longer than reading it
_SPLIT, _FILES, _WINDOW = range(3)  # streams of random numbers


@dataclass(frozen=True)
class Tickets:
    """Some samples, with an entry for each in every array."""

    images: Array  # in the collection
    seeds: Array  # 62 random bits, for its crop, flips and noise
    around: Array  # (samples, rank): a pixel that its crop must hold, or -1s

    @classmethod
    def joined(cls, parts: Sequence["Tickets"]) -> "Tickets":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, which: slice | Array) -> "Tickets":
        return Tickets(self.images[which], self.seeds[which], self.around[which])

    def uniform(self, purpose: str, *shape: int) -> Array:
        """(samples, *shape), in [0, 1)."""
        numbers = uniform(self.seeds[:, None], name_hash(0, purpose), np.arange(math.prod(shape)))
        return numbers.reshape(len(self), *shape)

    def places(self, sizes: Array, size: Dims) -> tuple[Array, Array]:
        """The origins and turns of random crops of that size, from pages of those `sizes`."""
        bits, turns = np.divmod(self.seeds, 2 << len(size))
        origins = np.empty_like(self.around)
        for axis, side in enumerate(size):
            # Some overshoot and are pushed back, or the borders would hardly ever be seen.
            room, overshoot, around = np.maximum(sizes[:, axis] - side, 0), side // 4, self.around[:, axis]
            bits, place = np.divmod(bits, np.where(around < 0, room + 2 * overshoot + 1, side))
            origins[:, axis] = np.clip(np.where(around < 0, place - overshoot, around - place), 0, room)
        return origins, turns if size[-2] == size[-1] else turns & FLIPS


def split(classes: Sequence[Array], seed: int, cover: bool = True) -> tuple[Array, Array]:
    """Indices for training and for validation, from the classes in each image. One with none is in neither.

    Every class keeps an image to train on, so the second may be empty. With `cover`, each gets one to validate on too.
    """
    order = np.random.default_rng([seed, _SPLIT]).permutation(len(classes))
    order = order[[len(classes[index]) > 0 for index in order]]
    owners = np.repeat(order, [len(classes[index]) for index in order])
    found = np.concatenate([classes[index] for index in order])
    spare = ~np.isin(owners, owners[np.unique(found, return_index=True)[1]])
    held = order[np.isin(order, owners[spare])][
        : np.clip(round(VALIDATION_SHARE * len(order)), 1, MOST_VALIDATION_IMAGES)
    ]
    while cover and len(held) < max(2, MOST_VALIDATION_SHARE * len(order)):
        if not (lacking := owners[spare & ~np.isin(found, found[np.isin(owners, held)])]).size:
            break
        held = np.append(held, lacking[0])
    return np.setdiff1d(order, held), np.sort(held)


class Sampler:
    """An epoch draws on each of `images` as often as `counts` says, in random order.

    Files that do not all fit in the collection's cache are taken in windows that do, so each is read once a pass.
    A pass is then cut short of an epoch, or a run on large photographs would never get past its first few.
    """

    def __init__(self, collection: Collection, images: Array, counts: Array, seed: int) -> None:
        self._collection, self.images, self._seed = collection, images, seed
        self._sources = collection.images[images, 0]
        self._file_bytes = np.array([survey.nbytes for survey in collection.surveys])
        fits = self._file_bytes.sum() < collection.cache_bytes
        self._window_bytes = collection.cache_bytes // (1 if fits else 3)
        self._counts = counts if fits else np.minimum(counts, MOST_CROPS_A_PASS)
        self.image_count, self.epoch_size = len(images), int(counts.sum())

    def tickets(self, start: int, count: int) -> Iterator[Tickets]:
        """So many at a time, without end, from sample number `start`."""
        first_pass, skip = divmod(start, int(self._counts.sum()))
        waiting: list[Tickets] = []
        lacking, rank = count, self._collection.sizes.shape[1]
        for number in itertools.count(first_pass):
            for window, members in enumerate(self._windows(number)):
                random = np.random.default_rng([self._seed, _WINDOW, number, window])
                drawn = self.images[random.permutation(np.repeat(members, self._counts[members]))]
                rest = Tickets(drawn, random.integers(2**62, size=len(drawn)), np.broadcast_to(-1, (len(drawn), rank)))
                rest, skip = rest[skip:], max(0, skip - len(rest))
                while len(rest) >= lacking:
                    yield Tickets.joined([*waiting, rest[:lacking]])
                    waiting, rest, lacking = [], rest[lacking:], count
                waiting.append(rest)
                lacking -= len(rest)

    def spread(self, most: int) -> Tickets:
        """Up to that many, always the same, from as many images as can be."""
        counts = np.minimum(self._counts, -(-most // self.image_count))
        evenly = Sampler(self._collection, self.images, counts, self._seed)
        return next(evenly.tickets(0, min(most, evenly.epoch_size)))

    def _windows(self, pass_number: int) -> list[Array]:
        order = np.random.default_rng([self._seed, _FILES, pass_number]).permutation(len(self._file_bytes))
        window_of_file = np.empty_like(order)
        window_of_file[order] = np.cumsum(self._file_bytes[order]) // self._window_bytes
        windows = window_of_file[self._sources]
        members = np.argsort(windows, kind="stable")
        return np.split(members, np.flatnonzero(np.diff(windows[members])) + 1)
